import json

import numpy as np
import pytest

from meg_xr import InputError
from meg_xr.features import align_transcripts, columns, from_table, joint, length, neighbours, stack


def test_neighbours_never_cross_a_story(table):
    beside = neighbours(from_table(table(a="a b c", b="d e"), np.array([1, 2, 3, 4, 15])), (-1, 0, 2))
    assert beside.values.T.tolist() == [[5, 1, 2, 5, 4], [1, 2, 3, 4, 15], [3, 5, 5, 5, 5]]  # 5 is the mean
    assert list(beside["band"].values) == ["-1", "+0", "+2"]


def test_neighbours_are_the_words_heard_even_if_untimed(table):
    aligned = align_transcripts(table(a="a bb"), "a xxxxx bb")
    assert neighbours(length(aligned), [-1]).sel(word="a/0001").item() == 5


@pytest.mark.parametrize("offsets", [(), (1, 1), 1, (0.5,)])
def test_bad_offsets_are_refused(words, offsets):
    with pytest.raises(InputError, match="offset"):
        neighbours(length(words), offsets)


def test_spaces_join_on_labels_and_keep_their_bands(words, rng):
    values = rng.normal(size=(len(words), 2)).astype(np.float32)
    spaces = {"own": from_table(words, values)[1:], "near": neighbours(length(words))[::-1].T}
    together = joint(spaces)
    np.testing.assert_array_equal(together, np.hstack([values, neighbours(length(words))])[1:])
    assert list(together["band"].values) == ["own", "own", "near:-1", "near:+1"]
    assert list(together["text"].values) == list(words["text"][1:])
    assert stack(spaces).equals(together.drop_vars("band"))
    assert (stack(spaces).attrs["kind"], together.attrs["kind"]) == ("stack", "joint")
    kinds = {name: attrs["kind"] for name, attrs in json.loads(together.attrs["parts"]).items()}
    assert kinds == {"own": "table", "near:-1": "length", "near:+1": "length"}


def test_a_clock_keeps_its_digits_and_units_and_other_columns_stay_float32(words):
    words = words.assign(clock=1.8e9 + 1e7 * (words["story"] == "boat") + words["onset"])
    for clock in (columns(words, "clock"), from_table(words, words[["clock"]])):
        together = stack({"near": neighbours(clock, [0]), "length": length(words)})
        np.testing.assert_array_equal(together[:, 0], words["clock"])
    assert stack({"onset": columns(words, "onset"), "length": length(words)}).dtype == np.float32


def test_a_shared_space_is_repeated_for_each_subject(words):
    own = length(words).expand_dims(subject=["01", "02"])
    assert joint({"own": own, "shared": length(words)}).shape == (len(words), 2, 2)
    with pytest.raises(InputError, match="differ in their subjects"):
        joint({"own": own, "fewer": own[:1]})


def test_spaces_of_different_words_are_refused(words):
    with pytest.raises(InputError, match="Features 'b' lack 1 of the words"):
        joint({"a": length(words[:-1]), "b": length(words[1:])})
