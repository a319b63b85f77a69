import numpy as np
import pytest
import xarray as xr
from himalaya.ridge import GroupRidgeCV, RidgeCV
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import meg_xr as mx
from tests.arrays import as_features, problem, targets

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")

GRID = np.logspace(-1, 5, 7)


def by_story(epochs):
    return list(LeaveOneGroupOut().split(epochs.word, groups=epochs.story.values))


def held_out(x, y, train, test, alpha, *steps):
    return make_pipeline(StandardScaler(), *steps, Ridge(alpha)).fit(x[train], y[train]).predict(x[test])


def fold_scores(x, y, splits, alpha, *steps):
    y = y / y.std()
    return [
        r2_score(y[test], held_out(x, y, train, test, alpha, *steps), multioutput="raw_values")
        for train, test in splits
    ]


def flat(array):
    return array.values.reshape(array.sizes["fold"], -1)


def design(kind, n_words):
    rng = np.random.default_rng(1)
    if kind == "one-hot":
        x = np.eye(12)[np.arange(n_words) % 10]  # equal counts give tied eigenvalues
        x[3] = np.eye(12)[10]  # a class that only one story has; the last class never occurs
        return x
    if kind == "collinear":
        return rng.normal(size=(n_words, 3)) @ rng.normal(size=(3, 8)) + 1e-3 * rng.normal(size=(n_words, 8))
    width = {"one": 1, "dense": 40, "wide": n_words + 30}[kind]
    return rng.normal(size=(n_words, width)) * rng.uniform(0.01, 100, width) + 50


SHAPES = [(kind, (60, 80, 70, 90)) for kind in ("one", "dense", "one-hot", "collinear", "wide")]
SHAPES += [(kind, (300, 400, 300, 500)) for kind in ("one", "dense", "one-hot", "collinear")]  # in float32


@pytest.mark.parametrize(("kind", "lengths"), SHAPES)
@pytest.mark.parametrize("unit", [1, 1e-13])
@pytest.mark.parametrize("alpha", [1e-3, 30])
def test_fold_scores_equal_scikit_learn(kind, lengths, unit, alpha):
    epochs, features = problem(lengths, x=design(kind, sum(lengths)))
    epochs = (epochs + 20) * np.float32(unit)
    scores = mx.encode(epochs, {"m": features}, alphas=[alpha])
    expected = fold_scores(features.values, targets(epochs), by_story(epochs), alpha)
    np.testing.assert_allclose(flat(scores.r2_fold), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("kind", "lengths"), SHAPES)
def test_alpha_minimises_the_inner_error_of_refitted_pipelines(kind, lengths):
    epochs, features = problem(lengths, x=design(kind, sum(lengths)), effect=1)
    x, y, story = features.values, targets(epochs), epochs.story.values
    chosen = flat(mx.encode(epochs, features, alphas=GRID).alpha)
    for fold, (train, _) in enumerate(by_story(epochs)):
        inner = [(train[a], train[b]) for a, b in LeaveOneGroupOut().split(train, groups=story[train])]
        errors = [
            sum(((y[b] - held_out(x, y, a, b, alpha)) ** 2).sum(axis=0) for a, b in inner) for alpha in GRID
        ]
        ours = np.take_along_axis(np.array(errors), np.searchsorted(GRID, chosen[fold])[None], axis=0)[0]
        np.testing.assert_allclose(ours, np.min(errors, axis=0), rtol=1e-7)


def standardised_by_story(epochs, features):
    """himalaya does not standardise each split, so give it features for which that changes nothing."""
    grouped = features.assign_coords(story=epochs.story).groupby("story")
    return grouped.map(lambda part: (part - part.mean("word")) / part.std("word"))


def summed_error(y, predicted):
    """himalaya's own loss is a mean, which counts a short story as much as a long one."""
    return -((y - predicted) ** 2).sum(axis=-2)


def test_alphas_agree_with_himalaya():
    epochs, features = problem(n_features=30, sensors=10, times=10, effect=1.5)
    features = standardised_by_story(epochs, features)
    chosen = flat(mx.encode(epochs, features, alphas=GRID).alpha)
    for fold, (train, _) in enumerate(by_story(epochs)):
        inner = list(LeaveOneGroupOut().split(train, groups=epochs.story.values[train]))
        peer = RidgeCV(GRID, fit_intercept=True, cv=inner, solver_params={"score_func": summed_error})
        peer.fit(features.values[train], targets(epochs)[train])
        np.testing.assert_allclose(chosen[fold], peer.best_alphas_, rtol=1e-6)
    assert len(np.unique(chosen)) > 3


def test_banded_ridge_equals_himalaya():
    epochs, features = problem(n_features=20, sensors=6, times=10, effect=1.5)
    features = standardised_by_story(epochs, features).assign_coords(band=("feature", ["a"] * 4 + ["b"] * 16))
    candidates = np.array([[0.5, 0.5], [0.97, 0.03], [0.03, 0.97]])
    scores = mx.encode(epochs, features, alphas=GRID, band_weights=candidates)
    x, y = features.values, targets(epochs)
    for fold, (train, test) in enumerate(by_story(epochs)):
        inner = list(LeaveOneGroupOut().split(train, groups=epochs.story.values[train]))
        options = {"n_iter": candidates, "alphas": GRID, "progress_bar": False, "score_func": summed_error}
        peer = GroupRidgeCV(groups="input", fit_intercept=True, cv=inner, solver_params=options)
        peer.fit([x[train, :4], x[train, 4:]], y[train])
        expected = r2_score(y[test], peer.predict([x[test, :4], x[test, 4:]]), multioutput="raw_values")
        np.testing.assert_allclose(flat(scores.r2_fold)[fold], expected, atol=1e-5)
    assert set(np.unique(scores.candidate)) == {0, 1, 2}


def test_scores_predictions_and_weights_follow_their_definitions():
    epochs, features = problem()
    x, y = features.values, targets(epochs)
    scores = mx.encode(epochs, features, alphas=GRID).isel(model=0, subject=0)
    weights = mx.weights(epochs, features, alphas=GRID).isel(subject=0)
    predicted, baseline, r = np.empty_like(y), np.empty_like(y), 0
    for fold, (train, test) in enumerate(by_story(epochs)):
        model = make_pipeline(StandardScaler(), Ridge(flat(scores.alpha)[fold])).fit(x[train], y[train])
        predicted[test], baseline[test] = model.predict(x[test]), y[train].mean(axis=0)
        r += len(test) / len(y) * np.diag(np.corrcoef(y[test].T, predicted[test].T), y.shape[1])
        np.testing.assert_allclose(
            weights[fold].values.reshape(6, -1), (model[1].coef_ / model[0].scale_).T, atol=1e-6
        )
    r2 = 1 - ((y - predicted) ** 2).sum(axis=0) / ((y - baseline) ** 2).sum(axis=0)
    np.testing.assert_allclose(scores.r2.values.ravel(), r2, atol=1e-6)
    np.testing.assert_allclose(scores.r.values.ravel(), r, atol=1e-6)
    np.testing.assert_allclose(targets(mx.predictions(epochs, features, alphas=GRID)), predicted, atol=1e-5)
    np.testing.assert_allclose(scores.evoked, epochs.mean("word")[..., 0], atol=1e-6)
    evoked = predicted.mean(axis=0).reshape(3, 4)
    np.testing.assert_allclose(scores.rms_predicted, np.sqrt((evoked**2).mean(axis=0)), atol=1e-6)


def test_components_are_fitted_on_training_rows():
    epochs, features = problem(n_features=12)
    scores = mx.encode(epochs, features, alphas=[5], components=3)
    expected = fold_scores(features.values, targets(epochs), by_story(epochs), 5, PCA(3))
    np.testing.assert_allclose(flat(scores.r2_fold), expected, atol=1e-5)


@pytest.mark.parametrize("lengths", [(60, 80, 70, 90), (30,) * 10])
def test_held_out_story_cannot_change_its_own_alpha(lengths):
    epochs, features = problem(lengths, sensors=10)
    changed = epochs.where(epochs.story != "s1", 3 * features.isel(feature=0, drop=True))
    before, after = (mx.encode(data, features).alpha for data in (epochs, changed))
    xr.testing.assert_equal(before.sel(fold="s1"), after.sel(fold="s1"))
    assert not before.equals(after)


@pytest.mark.parametrize("splitter", [KFold(2), KFold(9, shuffle=True, random_state=0), GroupKFold(3)])
def test_splitters_give_their_own_folds(splitter):
    epochs, features = problem()
    groups = epochs.story.values if isinstance(splitter, GroupKFold) else None
    scores = mx.encode(epochs, features, folds=splitter, alphas=GRID)
    x, y = features.values, targets(epochs)
    for fold, split in enumerate(splitter.split(x, groups=groups)):
        expected = fold_scores(x, y, [split], flat(scores.alpha)[fold])[0]
        np.testing.assert_allclose(flat(scores.r2_fold)[fold], expected, atol=1e-5)
    assert (flat(scores.alpha)[:, -1] < GRID[-1]).all()


def test_one_story_gets_contiguous_folds_without_overlapping_epochs():
    epochs, features = problem((200,))
    onsets = np.arange(200) * 0.3
    epochs = epochs.assign_coords(onset=("word", onsets), time=[-0.2, 0.1, 0.4, 0.6])
    tests = np.array_split(np.arange(200), 4)
    splits = [(np.abs(onsets[:, None] - onsets[test]).min(axis=1) > 0.8, test) for test in tests]
    expected = fold_scores(features.values, targets(epochs), splits, 2)
    np.testing.assert_allclose(flat(mx.encode(epochs, features, alphas=[2]).r2_fold), expected, atol=1e-5)


def test_subject_who_lacks_words_is_fitted_on_the_rest():
    epochs, features = problem(subjects=2)
    has = (epochs.story != "s2") & (np.arange(300) % 7 > 0)
    scores = mx.encode(epochs.where(has | (epochs.subject == "01")), features)
    alone = mx.encode(epochs.sel(subject=["02"], word=has), features)
    xr.testing.assert_allclose(scores.r2.sel(subject=["02"]), alone.r2, atol=1e-6)
    xr.testing.assert_allclose(scores.r2_fold.sel(subject=["02"]).dropna("fold"), alone.r2_fold, atol=1e-6)


def test_repeated_sessions_are_held_out_with_their_word():
    epochs, features = problem(subjects=2)
    sessions = epochs.rename(subject="session").expand_dims(subject=["01"])
    scores = mx.encode(sessions, features, folds=3, alphas=[4])
    x, y = np.vstack([features] * 2), np.vstack([targets(epochs, 0), targets(epochs, 1)])
    splits = LeaveOneGroupOut().split(x, groups=np.tile(np.arange(300) // 100, 2))
    np.testing.assert_allclose(flat(scores.r2_fold), fold_scores(x, y, splits, 4), atol=1e-5)


def test_features_can_differ_by_subject():
    epochs, features = problem(subjects=2)
    other = as_features(np.random.default_rng(3).normal(size=(300, 6)), epochs)
    both = xr.concat([other, features], xr.DataArray(["02", "01"], dims="subject", name="subject"))
    scores = mx.encode(epochs, both).r2
    np.testing.assert_allclose(scores.sel(subject="01"), mx.encode(epochs, features).r2[:, 0], atol=1e-6)
    np.testing.assert_allclose(scores.sel(subject="02"), mx.encode(epochs, other).r2[:, 1], atol=1e-6)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.permutations(["word", "sensor", "time", "subject"]), st.integers(40, 300), st.integers(1, 40))
def test_result_ignores_dimension_order_chunks_and_feature_order(dims, word_chunk, sensor_chunk):
    epochs, features = problem(sensors=40, times=2, subjects=2)
    rearranged = epochs.transpose(*dims).chunk(word=word_chunk, sensor=sensor_chunk)
    shuffled = features.isel(word=np.random.default_rng(word_chunk).permutation(300)).T
    xr.testing.assert_allclose(mx.encode(rearranged, shuffled), mx.encode(epochs, features), atol=1e-6)


def test_contiguous_folds_follow_the_labels_and_not_the_row_order():
    epochs, features = problem((200,))
    shuffled = epochs.isel(word=np.random.default_rng(0).permutation(200))
    xr.testing.assert_allclose(mx.encode(shuffled, features).r2, mx.encode(epochs, features).r2, atol=1e-6)


def test_constant_features_score_zero():
    epochs, features = problem()
    np.testing.assert_allclose(mx.encode(epochs, features * 0 + 0.1).r2, 0, atol=1e-7)


def test_torch_path_equals_numpy():
    epochs, features = problem((300, 400, 300, 500), x=design("one-hot", 1500))
    features = features.assign_coords(band=("feature", list("aaaaaabbbbbb")))
    for call in (mx.encode, mx.predictions, mx.weights):
        xr.testing.assert_allclose(call(epochs, features, device="torch"), call(epochs, features), atol=1e-5)


def test_narrow_grid_is_reported():
    with pytest.warns(mx.AnalysisWarning, match="smallest alpha"):
        mx.encode(*problem(effect=3), alphas=[1e4, 1e5])


def test_models_are_selected_by_their_description():
    epochs, features = problem()
    grid = [(context, direction) for context in (1, 5) for direction in ("past", "future")]
    models = {f"{d}{c}": features.assign_attrs(context=c, direction=d) for c, d in grid} | {"plain": features}
    scores = mx.encode(epochs, models)
    assert list(mx.select(scores, context=5, direction="past").model.values) == ["past5"]
    assert list(mx.select(scores.r2, context=[1]).model.values) == ["past1", "future1"]


def test_unique_variance_recovers_planted_shares():
    rng = np.random.default_rng(0)
    epochs, _ = problem((2000,) * 4, sensors=5, effect=0)
    a, b, common = rng.normal(size=(3, 8000))
    # Variances: 1 from a alone, none from b, 1 from what both spaces hold, 1 of noise.
    epochs = epochs + xr.DataArray(a + common, dims="word")
    joint = as_features(np.column_stack([a, common, b, common]), epochs).assign_coords(
        band=("feature", list("aabb"))
    )
    parts = mx.partition_variance(epochs, joint).mean(["sensor", "time", "subject"])
    np.testing.assert_allclose(parts.unique, [1 / 3, 0], atol=0.015)
    np.testing.assert_allclose(parts.shared, [1 / 3, 1 / 3], atol=0.015)
