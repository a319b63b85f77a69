import numpy as np
import pandas as pd
import pytest

from meg_xr import InputError, features
from meg_xr.errors import AnalysisWarning
from meg_xr.features import align_transcripts


def printed(aligned):
    return "".join(aligned["written"] + aligned["separator"])


def test_a_worked_example_keeps_timed_words_and_adds_the_rest(table):
    words = table(a=["mr", "Roy", "dont", "It s", "far-fetched", "colour"])
    text = "Oh , Mr. Lee's son Roy ! Don't . It's a far-fetched color , no ?"
    aligned = align_transcripts(words, text)
    assert printed(aligned) == "Oh, Mr. Lee's son Roy! Don't. It's a far-fetched color, no? "
    assert list(aligned.index[:5]) == ["a/start+1", "a/0000", "a/0000+1", "a/0000+2", "a/0001"]
    pd.testing.assert_frame_equal(aligned.loc[aligned["timed"], list(words)], words)
    assert list(aligned.loc[aligned["onset"].isna(), "text"]) == ["Oh", "Lee's", "son", "a", "no"]
    assert aligned.attrs["alignment"] == {"a": {"timed": 6, "aligned": 6, "added": 5, "share": 1.0}}
    assert list(features.timing(aligned, "position").values.ravel()) == [0, 1, 2, 3, 4, 0, 0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("heard", "text", "written"),
    [
        ("Roy left", "Roy's dog saw Roy, who left", ["Roy", "left"]),
        ("l homme a ri", "L’homme a ri.", ["L", "’homme", "a", "ri"]),
        ("do n't go", "Don't go", ["Don", "'t", "go"]),
        ("王子 笑", "小王子笑了。", ["王子", "笑"]),
        ("हिन्दी है", "हिन्दी भाषा है", ["हिन्दी", "है"]),
    ],
)
def test_words_are_found_however_they_were_split(table, heard, text, written):
    aligned = align_transcripts(table(a=heard), text)
    assert list(aligned.loc[aligned["timed"], "written"]) == written
    assert printed(aligned).strip() == text


@pytest.mark.parametrize("seed", range(8))
def test_dropped_words_return_to_their_places(table, seed):
    rng = np.random.default_rng(seed)
    full = np.array([f"w{number}" for number in rng.zipf(1.2, 600)])
    text = "".join(word + rng.choice([" ", ", ", ". "], p=[0.8, 0.1, 0.1]) for word in full)
    kept = rng.random(600) > 0.2
    aligned = align_transcripts(table(a=list(full[kept])), text)
    assert printed(aligned) == text
    assert list(aligned["text"]) == list(full)
    assert (aligned["timed"] == kept).mean() > 0.95  # repeated words leave a few places undecidable


def test_a_timed_word_that_the_text_lacks_is_kept_and_reported(table):
    words = table(a="um one two three four five six seven eight nine ten")
    with pytest.warns(AnalysisWarning, match="10 of 11 timed words.*a/0000, 'um'"):
        aligned = align_transcripts(words, " ".join(words["text"][1:]))
    assert printed(aligned) == " ".join(words["text"])


def test_a_folders_files_go_to_their_story_in_natural_order(table, tmp_path):
    for name, text in {"Run1_2": "b", "run1_10": "c", "run1_1": "a", "run10": "z", "notes": "?"}.items():
        (tmp_path / f"{name}.txt").write_text(text, encoding="utf-8-sig")
    assert printed(align_transcripts(table(run1="a b c", run10="z"), tmp_path)) == "a b cz"
    with pytest.raises(InputError, match="no file named like 'run2"):
        align_transcripts(table(run2="a"), tmp_path)
    with pytest.raises(InputError, match="Cannot read .*absent.txt"):
        align_transcripts(table(a="a"), {"a": str(tmp_path / "absent.txt")})
    with pytest.raises(InputError, match="lack the story 'b'"):
        align_transcripts(table(a="a", b="b"), {"a": "a a"})


def test_all_real_events_align_where_their_own_numbering_says(masc):
    words, aligned = masc
    assert [story["share"] for story in aligned.attrs["alignment"].values()] == [1, 1, 1, 1]
    assert list(aligned.loc[words.index, "text"]) == list(words["text"])
    assert len(aligned) == pytest.approx(10_288, abs=10)
    # word_index skips pseudo-words and counts a contraction twice, so it cannot agree everywhere.
    within = (np.diff(words["sequence_id"]) == 0) & (np.diff(words["word_index"]) > 0)
    assert (np.diff(np.flatnonzero(aligned["timed"])) == np.diff(words["word_index"]))[within].mean() > 0.96


def test_another_story_a_missing_part_and_a_wrong_order_are_refused(masc, real_data):
    words = masc[0].query("story == 'lw1'")
    files = features.transcript_files(
        real_data / "meg-masc/stimuli/text_with_wordlists", ["lw1", "easy_money"]
    )
    for wrong in (files["easy_money"], files["lw1"][:3], files["lw1"][::-1]):
        with pytest.raises(InputError, match="Give the text that was heard"):
            align_transcripts(words, {"lw1": wrong})


def test_every_feature_is_finite_on_an_aligned_table(masc):
    aligned = masc[1].iloc[750:900]  # across two stories
    small = "sentence-transformers/all-MiniLM-L6-v2"
    vectors = features.contextual(aligned, small, layer=1)
    plain = "length frequency pos dep complexity syntactic_surprisal timing random_vectors"
    spaces = {name: getattr(features, name)(aligned) for name in plain.split()} | {
        "residual": features.residual(vectors, features.contextual(aligned, small, layer=1, context=1)),
        "surprisal": features.surprisal(aligned, "distilbert/distilgpt2", context="sentence"),
        "columns": features.columns(aligned, ["voice", "speech_rate"]),
        "neighbours": features.neighbours(vectors),
        "table": features.from_table(aligned, np.ones(aligned["timed"].sum())),
    }
    together = features.joint(spaces)
    assert list(together["word"].values) == list(aligned.index)
    assert np.isfinite(together).all()
