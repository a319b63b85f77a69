import numpy as np
import pytest

from meg_xr import InputError, features, simulate


@pytest.fixture
def words(table):
    return table(a="one two three four", b="five six").assign(
        onset=[1.0, 1.5, 9.0, 9.25, 0.0, 0.5],
        duration=[0.5, 0.25, 0.125, 1.0, 0.25, 0.5],
        sequence_id=[0, 0, 1, 1, 1, 1],
        voice=list("xxyyxx"),
        rate=[200, 200, 150, 150, 200, 200],
    )


def test_timing_of_a_worked_example(words):
    assert features.timing(words).to_pandas().to_dict("list") == {
        "duration": [0.5, 0.25, 0.125, 1, 0.25, 0.5],
        "gap_before": [2, 0.5, 2, 0.25, 2, 0.5],
        "gap_after": [0.5, 2, 0.25, 2, 0.5, 2],
        "position": [0, 1, 0, 1, 0, 1],
    }


def test_timing_offers_what_the_table_allows_and_refuses_the_rest(words):
    bare = words[["text", "onset", "story"]]
    assert list(features.timing(bare)["feature"].values) == ["gap_before", "gap_after"]
    for name, message in [
        ("duration", "lacks the column"),
        ("position", "needs sentences"),
        ("gap", "one of"),
    ]:
        with pytest.raises(InputError, match=message):
            features.timing(bare, [name])


def test_untimed_words_count_for_position_but_not_for_gaps(words):
    aligned = features.align_transcripts(words, {"a": "one and two. three four", "b": "five six"})
    timing = features.timing(aligned).sel(word="a/0001")
    assert timing.values.tolist() == [0.25, 0.5, 2, 2]


def test_columns_are_numbers_or_one_hot(words):
    assert features.columns(words, ["rate", "voice"]).to_pandas().iloc[2].to_dict() == {
        "rate": 150,
        "voice=x": 0,
        "voice=y": 1,
    }
    assert list(features.columns(words, "rate", categorical=["rate"])["feature"].values) == [
        "rate=150",
        "rate=200",
    ]


@pytest.mark.parametrize("value", [np.nan, np.inf, "2OO", ""])
def test_a_gap_or_typo_among_numbers_is_refused_by_word(words, value):
    with pytest.raises(InputError, match="'rate' has no finite number for 1 of the words .first: a/0001"):
        features.columns(words.assign(rate=[1, value, 2, 3, 4, 5]), ["rate"])


def test_words_that_are_each_a_story_have_no_gaps_or_neighbours():
    items = simulate.stories().head(9)
    items = items.assign(story=[f"list#{n}" for n in range(9)]).drop(columns="sequence_id")
    assert features.timing(items).feature.values.tolist() == ["duration"]
    with pytest.raises(InputError, match="story of its own"):
        features.timing(items, ["gap_after"])
    with pytest.raises(InputError, match="story of its own"):
        features.neighbours(features.length(items))
