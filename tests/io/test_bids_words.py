import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import meg_xr as mx
from meg_xr.errors import AnalysisWarning


def tale(seed, n=60):
    """Words that repeat as a text's do. ``identity`` tells which stimulus word a row is."""
    rng = np.random.default_rng(seed)
    texts = [f"w{k}" for k in rng.integers(0, 8, n) + (rng.random(n) < 0.6) * rng.integers(8, 5000, n)]
    onsets = np.round(np.cumsum(rng.uniform(0.2, 0.6, n)), 3)
    return pd.DataFrame({"onset": onsets, "word": texts, "identity": 1000 * seed + np.arange(n)})


def write(root, subject, name, table):
    folder = root / f"sub-{subject}/meg"
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / f"sub-{subject}_{name}_events.tsv", sep="\t", index=False)


def heard(root, subject):
    return mx.read_words(root, subjects=[subject])["identity"].tolist()


def test_meg_masc_gives_each_word_once_although_its_recordings_are_not_fetched(real_data):
    words = mx.read_words(real_data / "meg-masc")
    assert words.groupby("story", sort=False).size().tolist() == [668, 1503, 2637, 3753]
    assert (words["condition"] == "sentence").sum() == 7745
    assert {"None", "na", "true", "false", "bad", "It s"} <= set(words["text"])
    assert (np.round(words["onset"] * 1000) == words["sample"]).all()
    sentences = mx.read_words(real_data / "meg-masc", where={"condition": "sentence"})
    pd.testing.assert_frame_equal(sentences, words[words["condition"] == "sentence"])


def test_both_forms_of_meg_masc_give_the_same_table(real_data):
    new, old = (
        mx.read_words(real_data / f"meg-masc/sub-{s}/ses-0/meg/sub-{s}_ses-0_task-1_events.tsv")
        for s in ("01", "12")
    )
    own = ["onset", "sample", "value"]
    pd.testing.assert_frame_equal(old.drop(columns=own), new.drop(columns=own), check_like=True)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000), lost=st.lists(st.sets(st.integers(0, 19), max_size=4), min_size=2, max_size=2)
)
def test_a_label_means_one_word_whichever_words_each_subject_lacks(tmp_path_factory, seed, lost):
    root, story = tmp_path_factory.mktemp("bids"), tale(seed)
    # Where two subjects lack neighbouring words, nothing tells their order.
    tables = [
        story.drop(index=[3 * i + k for i in rows if k == 0 or {i, i + 1}.isdisjoint(lost[0])])
        for k, rows in enumerate(lost)
    ]
    for k, table in enumerate(tables):
        write(root, f"0{k}", "task-a", table.assign(onset=table["onset"] + 7 * k))
    for k, table in enumerate(tables):
        assert heard(root, f"0{k}") == table["identity"].tolist()
    assert (np.diff(mx.read_words(root)["onset"]) > 0).all()


def test_time_tells_which_of_two_equal_words_is_missing(tmp_path):
    story = tale(1).assign(word=lambda t: t["word"].mask(t.index.isin([30, 31]), "very"))
    for subject, table in {"01": story, "02": story.drop(index=30), "03": story.drop(index=31)}.items():
        write(tmp_path, subject, "task-a", table)
    assert 1030 not in heard(tmp_path, "02") and 1031 not in heard(tmp_path, "03")


def test_a_different_word_gets_a_label_of_its_own(tmp_path):
    write(tmp_path, "01", "task-a", tale(1))
    write(tmp_path, "02", "task-a", tale(1).assign(word=lambda t: t["word"].mask(t.index == 9, "other")))
    first, second = (mx.read_words(tmp_path, subjects=s) for s in ("01", "sub-02"))
    assert (first.index != second.index).sum() == 1 and second["text"].iloc[9] == "other"
    assert len(mx.read_words(tmp_path)) == 61


def test_stories_heard_in_another_order_keep_their_labels(tmp_path):
    for subject, order in {"01": (1, 2), "02": (2, 1)}.items():
        for run, seed in enumerate(order, 1):
            write(tmp_path, subject, f"task-listen_run-{run}", tale(seed))
    words = mx.read_words(tmp_path)
    assert words["story"].value_counts().to_dict() == {"listen_run-1": 60, "listen_run-2": 60}
    assert heard(tmp_path, "02") == heard(tmp_path, "01")


def test_a_story_runs_on_through_its_runs_even_if_a_subject_lacks_one(tmp_path):
    for run in (1, 2, 10):
        write(tmp_path, "02", f"task-a_run-{run}", tale(run).assign(story="long"))
    write(tmp_path, "01", "task-a_run-2", tale(2).assign(story="long"))
    assert heard(tmp_path, "02") == [1000 * run + i for run in (1, 2, 10) for i in range(60)]
    assert mx.read_words(tmp_path, subjects="01").index[[0, -1]].tolist() == ["long/0060", "long/0119"]


def test_other_words_under_the_same_task_are_another_story(tmp_path):
    write(tmp_path, "01", "task-a", tale(1))
    write(tmp_path, "02", "task-a", tale(2))
    with pytest.warns(AnalysisWarning, match="different words"):
        words = mx.read_words(tmp_path)
    assert words["story"].value_counts().to_dict() == {"a": 60, "a~2": 60}


def test_one_text_under_two_names_is_pointed_out(tmp_path):
    for run in (1, 2):
        write(tmp_path, "01", f"task-a_run-{run}", tale(1))
    with pytest.warns(AnalysisWarning, match="same words"):
        assert len(mx.read_words(tmp_path)) == 120


@pytest.mark.parametrize("others", [0, 2])
def test_a_text_heard_twice_does_not_train_its_own_model(tmp_path, others):
    write(tmp_path, "01", "task-clear", tale(1))
    write(tmp_path, "01", "task-noisy", tale(1).drop(index=3))
    for number in range(others):
        write(tmp_path, "01", f"task-other{number}", tale(2 + number))
    with pytest.warns(AnalysisWarning, match="held out together"):
        words = mx.read_words(tmp_path)
    # Each word of the text has a response and a feature of its own, which only memorising could link.
    place = pd.factorize(words["repeat_of"].where(words["repeat_of"] != "", words.index))[0]
    response = np.random.default_rng(0).normal(size=len(words))[place]
    epochs = mx.from_array(response, words, dims=("word",), times=[0.3])
    assert len(set(place)) == len(words) - 59
    assert mx.encode(epochs, mx.features.from_table(words, np.eye(len(words))[place])).r2.item() < 0.01


def test_rest_is_skipped_but_a_story_without_words_is_refused(tmp_path):
    sound = pd.DataFrame({"onset": [1.0], "trial_type": ["sound"]})
    write(tmp_path, "01", "task-rest", sound)
    with pytest.raises(mx.InputError, match="task-rest_events.tsv has no word events"):
        mx.read_words(tmp_path)
    write(tmp_path, "01", "task-a", tale(1))
    assert len(mx.read_words(tmp_path)) == 60
    write(tmp_path, "01", "task-tones", sound)
    with pytest.raises(mx.InputError, match="no word events.*'tones'.*tasks="):
        mx.read_words(tmp_path)
    assert len(mx.read_words(tmp_path, tasks="a")) == 60
    (tmp_path / "sub-01/meg/sub-01_task-tones_events.tsv").unlink()
    write(tmp_path, "02", "task-a", sound)
    with pytest.raises(mx.InputError, match="sub-02_task-a_events.tsv has no word events"):
        mx.read_words(tmp_path)
    failed = {}
    assert len(mx.read_words(tmp_path, on_error=failed.__setitem__)) == 60 and list(failed) == ["02"]


def test_a_folder_that_is_not_bids_is_refused(tmp_path):
    with pytest.raises(mx.InputError, match="not a BIDS dataset"):
        mx.read_words(tmp_path)
    with pytest.raises(mx.InputError, match="Cannot read .*nowhere"):
        mx.read_words(tmp_path / "nowhere")
