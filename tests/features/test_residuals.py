import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from meg_xr import InputError
from meg_xr.features import from_table, residual


@pytest.mark.parametrize("stories", [{"a": 30, "b": 50, "c": 20}, {"a": 100}])
@pytest.mark.parametrize("width", [4, 120])
def test_residual_is_what_scikit_learn_leaves_on_held_out_words(table, rng, stories, width):
    words = table(**{story: ["w"] * size for story, size in stories.items()})
    x = (rng.normal(size=(100, width)) * rng.uniform(0.1, 9, width) + 50).astype(np.float32).astype(float)
    x[20:, 0] = 1  # constant in one training set
    y = rng.normal(size=(100, 3)) + x[:, 1:4]
    removed = from_table(words, x).assign_attrs(context=2)
    left = residual(from_table(words, y).assign_attrs(context=5), removed[::-1], alpha=3.0)
    groups = words["story"].to_numpy() if len(stories) > 1 else np.arange(100) // 20
    for held in (groups == group for group in set(groups)):
        ridge = make_pipeline(StandardScaler(), Ridge(3.0)).fit(x[~held], y[~held])
        np.testing.assert_allclose(left[held], y[held] - ridge.predict(x[held]), atol=1e-4)
    assert left.attrs == {"kind": "residual", "context": 5, "removed_context": 2}


@pytest.mark.parametrize("width", [10, 300])
def test_the_chosen_penalty_removes_what_is_predictable_and_adds_no_noise(table, rng, width):
    words = table(a=["w"] * 200, b=["w"] * 200)
    latent, own = rng.normal(size=(400, 10)), rng.normal(size=(400, 20))
    removed = from_table(words, latent @ rng.normal(size=(10, width)))
    left = residual(from_table(words, own + 3 * latent @ rng.normal(size=(10, 20))), removed)
    assert (left.values - own).var() < 0.1
    unrelated = from_table(words, rng.normal(size=(400, width)))
    assert (residual(from_table(words, own), unrelated).values - own).var() < 0.03


def test_features_of_other_words_are_refused(words):
    values = from_table(words, np.arange(len(words)))
    with pytest.raises(InputError, match="lack 1 of the words .first: mill/0000"):
        residual(values, values[1:])
    with pytest.raises(InputError, match="'x' for the word mill/0000, which is 'The'"):
        residual(values, from_table(words.assign(text="x"), values.values))
    with pytest.raises(InputError, match="not finite at the word mill/0000"):
        residual(values, values.where(values > 0))
