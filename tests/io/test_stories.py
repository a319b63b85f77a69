"""Which words of different recordings are one story, and in what order."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import meg_xr as mx
from meg_xr.encoding.folds import heard_order, make_folds
from meg_xr.epochs.assembly import word_coords
from tests.io.test_bids_words import tale, write


def listed(tables, **options):
    return [mx.Recording(f"{i}_raw.fif", table, str(i), **options) for i, table in enumerate(tables)]


def sentences(seed, mark):
    """Thirty sentences that all begin alike, in an order of this listener's own."""
    rng = np.random.default_rng(seed)
    rows, time = [], 0.0
    for trial, n in enumerate(rng.permutation(30)):
        texts = [
            "the" if mark else f"t{n}",
            f"noun{n % 10}",
            f"verb{n % 7}",
            f"end{n}" + "." * (mark == "stop"),
        ]
        for i, text in enumerate(texts):
            row = {"word": text, "onset": time + 0.3 * i, "truth": 4 * n + i, "rt": rng.random()}
            rows.append(row | ({"trial": trial} if mark == "trial" else {}))
        time += 1.2 + (mark == "pause") * rng.uniform(1, 2)
    return pd.DataFrame(rows)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 999), st.sampled_from(["stop", "trial", "pause", None]), st.integers(0, 29))
def test_sentences_in_any_order_are_stories_of_their_own(seed, mark, lost):
    tables = [sentences(seed + i, mark) for i in range(4)]
    truths = [table.pop("truth") for table in tables]
    if mark in ("stop", "trial"):
        tables[0] = tables[0].drop(index=4 * lost + 1)
    recordings = listed(tables, story="set")
    words = mx.read_words(recordings)
    assert len(words) == 120 and words["story"].value_counts().eq(4).all()
    assert list(words) == ["text", "onset", "story", "item_list", "word_label"]
    meanings = pd.concat(
        truth[table.index].set_axis(mx.read_words(recordings, subjects=str(i)).index)
        for i, (truth, table) in enumerate(zip(truths, tables, strict=True))
    )
    assert meanings.groupby(level=0).nunique().eq(1).all()
    folds = make_folds("story", xr.Dataset(coords=word_coords(words)), np.arange(120), 0.8)
    assert (
        len(folds.labels) == 4
        and words.assign(fold=folds.of_word).groupby("story")["fold"].nunique().max() == 1
    )


def test_items_dealt_over_runs_are_one_list_and_their_columns_tell_twins_apart(tmp_path):
    items = pd.DataFrame({"word": [f"w{i}" for i in range(30)] * 2, "voice": np.repeat(["low", "high"], 30)})
    for subject in range(3):
        order = items.sample(frac=1, random_state=subject).assign(onset=np.tile(np.arange(30.0), 2))
        for run in (0, 1):
            write(tmp_path, subject, f"task-names_run-{run}", order[30 * run : 30 * run + 30])
    words, last = mx.read_words(tmp_path), mx.read_words(tmp_path, subjects="2")
    assert len(words) == 60 and set(words["item_list"]) == {"names"}
    assert last[["text", "voice"]].to_numpy().tolist() == order[["word", "voice"]].to_numpy().tolist()


def test_real_chapters_are_never_taken_for_shuffled_items(real_data):
    book = mx.read_words(real_data / "word-tables/lppEN_word_information.csv")
    chapters = [rows[["text", "onset"]].reset_index(drop=True) for _, rows in book.groupby("story")]
    with pytest.warns(mx.AnalysisWarning, match="different words"):
        assert mx.read_words(listed(chapters[:3], story="book"))["story"].nunique() == 3
    patchy = [chapters[0].sample(frac=0.9, random_state=seed).sort_index() for seed in range(3)]
    assert mx.read_words(listed(patchy, story="book"))["story"].nunique() == 1


def test_a_files_name_neither_joins_two_texts_nor_splits_one(tmp_path):
    for name, seed in {"wolf/x": 1, "lamb/x": 2, "again/x": 1, "first": 1, "second": 1}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tale(seed).to_csv(tmp_path / f"{name}.csv", index=False)

    def sizes(source):
        return mx.read_words(source)["story"].value_counts().to_dict()

    assert sizes([tmp_path / "wolf/x.csv", tmp_path / "lamb/x.csv"]) == {"wolf": 60, "lamb": 60}
    assert sizes([tmp_path / "wolf/x.csv", tmp_path / "again/x.csv"]) == {"x": 60}
    assert sizes(listed([tmp_path / "first.csv", tmp_path / "second.csv"])) == {"first": 60}


def test_a_slip_of_case_or_spaces_makes_no_new_story():
    names = ["Red hen", " red  Hen"]
    recordings = [mx.Recording("a_raw.fif", tale(1), str(i), story=name) for i, name in enumerate(names)]
    assert mx.read_words(recordings)["story"].value_counts().to_dict() == {"Red hen": 60}


def test_words_with_late_numbers_keep_their_place_in_heard_order():
    tables = [tale(1).drop(index=[0, 7]), tale(1).drop(index=[30, 31, 32])]
    recordings = listed(tables, story="a")
    words = mx.read_words(recordings)
    assert words.index[7] == "a/0059"
    assert words["identity"].iloc[heard_order(words.index)].tolist() == tale(1)["identity"].tolist()
    own = {name: mx.read_words(recordings, subjects=name) for name in "01"}
    imported = mx.from_array({name: np.ones(len(table)) for name, table in own.items()}, own, times=[0])
    assert imported["identity"].values.tolist() == tale(1)["identity"].tolist()
