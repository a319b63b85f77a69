import numpy as np
import pytest
import xarray as xr

import meg_xr as mx


@pytest.fixture(scope="session")
def words():
    return mx.simulate.stories()


@pytest.fixture(scope="session")
def features(words):
    values = np.random.default_rng(0).standard_normal((len(words), 3)).astype("float32")
    coords = {"word": words.index.to_numpy(), "text": ("word", words["text"].to_numpy())}
    return xr.DataArray(values, coords, ("word", "feature"))
