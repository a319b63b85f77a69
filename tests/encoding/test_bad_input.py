import numpy as np
import pytest
from sklearn.model_selection import ShuffleSplit

import meg_xr as mx
from tests.arrays import problem


def spoiled(array, index, value=np.nan):
    array = array.copy()
    array[index] = value
    return array


EPOCHS, FEATURES = problem()
CASES = {
    "word s0/0005, sensor S1, time 0.02": (spoiled(EPOCHS, (5, 1, 2)), FEATURES, {}),
    "infinite value at subject 01, word s0/0007": (spoiled(EPOCHS, 7, np.inf), FEATURES, {}),
    "sensor S1, but not at its other words": (spoiled(EPOCHS, (5, 1)), FEATURES, {}),
    "subject 01 are all NaN": (EPOCHS * np.nan, FEATURES, {}),
    "nan at word s0/0009, feature 2": (EPOCHS, spoiled(FEATURES, (9, 2)), {}),
    r"lack 2 of the epochs' words \(first: s0/0000": (EPOCHS, FEATURES[2:], {}),
    "disagree on 300 words": (EPOCHS, FEATURES.assign_coords(text=FEATURES.text[::-1].variable), {}),
    "no labels on 'word'": (EPOCHS, FEATURES.drop_vars("word"), {}),
    "repeat the word label": (EPOCHS, FEATURES[[0, *range(300)]], {}),
    "must be an xarray.DataArray": (EPOCHS.values, FEATURES, {}),
    "not a coordinate": (EPOCHS, FEATURES, {"folds": "chapter"}),
    "must partition the words": (EPOCHS, FEATURES, {"folds": ShuffleSplit(3, random_state=0)}),
    "between 2 and": (EPOCHS, FEATURES, {"folds": 1}),
    "only one fold": (EPOCHS.where(EPOCHS.story == "s0"), FEATURES, {}),
    "positive, finite": (EPOCHS, FEATURES, {"alphas": [-1]}),
    "device must be": (EPOCHS, FEATURES, {"device": "gpu"}),
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input_is_refused_by_name(message):
    epochs, features, options = CASES[message]
    with pytest.raises(mx.InputError, match=message):
        mx.encode(epochs, {"m": features}, **options)


def test_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(mx.InputError, match="holds other files .*thesis.tex"):
        mx.encode(EPOCHS, FEATURES, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
