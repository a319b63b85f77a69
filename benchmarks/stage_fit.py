"""Ridge, both nulls and the cluster test beside their peers, on simulated responses at the study's size."""

import shutil
import time
import warnings
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import Any

import himalaya.ridge
import mne
import numpy as np
import sklearn.linear_model
import xarray as xr
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.preprocessing import StandardScaler

import meg_xr as mx
from benchmarks.inputs import SCRATCH, as_features, bert, real_words
from benchmarks.timing import Row, measure
from meg_xr.encoding.plans import DEFAULT_ALPHAS
from meg_xr.inference import draws
from meg_xr.io.sensors import adjacency

DRAWS, LOOP_DRAWS = 5000, 20


@cache
def full_size() -> xr.DataArray:
    """Taken as high-passed, as real epochs are, since undoing that costs time."""
    effect = mx.simulate.Effect(bert(), strength=0.1)
    made = mx.simulate.epochs(real_words(), effect, evoked_overlap=True)
    sensors = mx.to_evoked(made.isel(word=0)).info
    epochs = mx.from_array(made.values, real_words(), times=made.time.values, sensors=sensors, l_freq=0.5)
    return epochs.assign_attrs(truth=made.attrs["truth"])


def matrix(epochs: xr.DataArray) -> np.ndarray:
    """(word, target), at a scale whose squares float32 can hold."""
    values = epochs.values.reshape(epochs.sizes["word"], -1)
    return values / values[::50].std()


def summed_error(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """himalaya's own loss counts a short story as much as a long one. This one is quicker, too."""
    error = predicted - y
    return -np.einsum("...wt,...wt->...t", error, error)


def peer_folds(
    x: np.ndarray, y: np.ndarray, stories: np.ndarray, make: Any, split: Any = lambda x: x, first: int = 0
) -> Iterator[tuple[np.ndarray, Any]]:
    """Each story's held-out R², and the model that ``make(inner splits)`` fitted for it."""
    for train, test in islice(LeaveOneGroupOut().split(x, groups=stories), first, None):
        groups = np.unique(stories[train], return_inverse=True)[1]
        if not groups.max():  # one story to train on: its halves, as in encode
            groups = 2 * np.arange(len(train)) // len(train)
        groups = groups * min(5, groups.max() + 1) // (groups.max() + 1)
        scaled = StandardScaler().fit(x[train]).transform(x).astype(np.float32)
        model = make(list(LeaveOneGroupOut().split(train, groups=groups))).fit(split(scaled[train]), y[train])
        yield r2_score(y[test], model.predict(split(scaled[test])), multioutput="raw_values"), model


def himalaya_ridge(inner: Any) -> Any:
    options = {"score_func": summed_error, "n_targets_batch": 4300, "n_alphas_batch": 6, "warn": False}
    return himalaya.ridge.RidgeCV(DEFAULT_ALPHAS, fit_intercept=True, cv=inner, solver_params=options)


def _agreement(scores: xr.Dataset, peer: list[tuple[np.ndarray, Any]]) -> tuple[np.ndarray, str]:
    """himalaya does not standardise each inner split, so a few near ties go the other way."""
    ours = scores.sortby("fold").isel(model=0, subject=0).stack(target=["sensor", "time"])
    gap = np.abs(ours.r2_fold.values - [r2 for r2, _ in peer])
    if np.mean(gap < 1e-5) < 0.8:
        raise AssertionError(f"only {np.mean(gap < 1e-5):.1%} of the scores agree with himalaya's")
    return gap, f"{np.mean(gap < 1e-5):.1%} of R² within 1e-5"


def ridge_rows() -> list[Row]:
    epochs, features = full_size(), bert()
    x, y, stories = features.values, matrix(epochs), epochs.story.values
    ours = measure(lambda: mx.encode(epochs, features))
    peer = measure(lambda: list(peer_folds(x, y, stories, himalaya_ridge)))
    gap, _ = _agreement(ours.value, peer.value)
    alphas = ours.value.alpha.sortby("fold").values.reshape(gap.shape)
    same = np.isclose(alphas, [model.best_alphas_ for _, model in peer.value], rtol=1e-4)
    agreement = f"{same.mean():.1%} of alphas equal; R² there within {gap[same].max():.0e}"

    def leave_one_out(inner: Any) -> Any:
        return sklearn.linear_model.RidgeCV(DEFAULT_ALPHAS, alpha_per_target=True, gcv_mode="svd")

    other = measure(lambda: next(peer_folds(x, y, stories, leave_one_out)))
    gflop = 2e-9 * y.shape[1] * (x.size + 42 * x.shape[1] ** 2)
    return [
        Row(
            "`encode`",
            "himalaya RidgeCV",
            ours.seconds,
            peer.seconds,
            ours.added_mb,
            peer.added_mb,
            agreement,
            gflop,
        ),
        Row(
            *(
                "`encode`",
                "scikit-learn RidgeCV",
                ours.seconds,
                4 * other.seconds,
                ours.added_mb,
                other.added_mb,
            ),
            *("not compared: it leaves one word out", gflop, "peer: one fold x 4"),
        ),
    ]


def banded_rows() -> list[Row]:
    """BERT and three word properties, with three candidate weightings, on 2,025 targets."""
    words, epochs = real_words(), full_size().isel(sensor=slice(25))
    narrow = mx.features.stack(
        {"a": mx.features.length(words), "b": mx.features.timing(words, ["duration", "gap_before"])}
    )
    joint = mx.features.joint({"bert": bert(), "narrow": narrow})
    candidates = np.array([[0.5, 0.5], [0.99, 0.01], [0.01, 0.99]], np.float32)

    def make(inner: Any) -> Any:
        options = {
            "n_iter": candidates,
            "alphas": DEFAULT_ALPHAS,
            "score_func": summed_error,
            "n_alphas_batch": 6,
        }
        options |= {"progress_bar": False}
        return himalaya.ridge.GroupRidgeCV(
            groups="input", fit_intercept=True, cv=inner, solver_params=options
        )

    ours = measure(lambda: mx.encode(epochs, joint, band_weights=candidates))
    arrays = (joint.values, matrix(epochs), epochs.story.values)
    # The second story is a little longer than the average, so its fold is a little cheaper for the peer.
    peer = measure(lambda: [next(peer_folds(*arrays, make, lambda x: [x[:, :768], x[:, 768:]], first=1))])
    agreement = _agreement(ours.value.sortby("fold").isel(fold=[1]), peer.value)[1]
    gflop = 2e-9 * 2025 * (joint.size + (3 * 30 + 12) * 771**2)
    figures = (
        ours.seconds,
        4 * peer.seconds,
        ours.added_mb,
        peer.added_mb,
        agreement,
        gflop,
        "peer: one fold x 4",
    )
    return [Row("Banded ridge, 3 weightings, 2,025 targets", "himalaya GroupRidgeCV", *figures)]


def shuffle_loop(y: np.ndarray, predicted: np.ndarray, stories: np.ndarray) -> tuple[np.ndarray, float]:
    """The paper's null as one would write it in NumPy: p from ``LOOP_DRAWS`` draws, and seconds per draw."""
    numbers = {story: number for number, story in enumerate(dict.fromkeys(stories))}
    null, seconds = np.zeros((LOOP_DRAWS + 1, y.shape[1])), 0.0
    for story, number in numbers.items():
        own, guess = (array[stories == story] for array in (y, predicted))
        own, guess = own - own.mean(axis=0), guess - guess.mean(axis=0)
        own /= np.einsum("wt,wt->t", own, own)
        n_blocks = len(own) // 10
        own, guess = (array[: 10 * n_blocks].reshape(n_blocks, 10, -1) for array in (own, guess))
        orders = draws.orders(0, range(LOOP_DRAWS), number * (1 + len(numbers)), n_blocks)
        null[0] += np.einsum("bwt,bwt->t", own, guess)
        start = time.perf_counter()
        for draw, order in enumerate(orders, 1):
            if own[0].size < 20_000:
                null[draw] += np.einsum("bwt,bwt->t", own, guess[order])
            else:  # with many targets it is quicker not to copy the shuffled predictions
                null[draw] += sum(
                    np.einsum("wt,wt->t", block, guess[moved])
                    for block, moved in zip(own, order, strict=True)
                )
        seconds += time.perf_counter() - start
    return (null >= null[0]).mean(axis=0), seconds / LOOP_DRAWS


def recommended_nuisance() -> xr.DataArray:
    """That of pipelines/meg_masc.yaml. Nine random columns stand in for the audio's."""
    words, features = real_words(), mx.features
    audio = as_features(words, np.random.default_rng(0).normal(size=(len(words), 9)))
    own = {kind: getattr(features, kind)(words) for kind in ("timing", "length", "frequency")}
    return features.stack(
        own | {"speaker": features.columns(words, ["voice", "speech_rate"]), "audio": audio}
    )


def null_rows() -> list[Row]:
    epochs, features, out = full_size(), bert(), SCRATCH / "nulls"
    shutil.rmtree(out, ignore_errors=True)
    mx.permutation_test(epochs[:, :1], features[:, :1])  # loads the libraries
    tests = {
        "Sign flip, 5,000 draws, `deconvolve=False`": {"deconvolve": False},
        "The same, deconvolved (the default)": {},
        "The same, beyond `meg_masc.yaml`'s nuisance": {"nuisance": recommended_nuisance()},
    }
    flips = {
        name: min(
            (measure(partial(mx.permutation_test, epochs, features, **options)) for _ in range(3)),
            key=lambda run: run.seconds,
        )
        for name, options in tests.items()
    }
    arrays = (matrix(epochs), matrix(mx.predictions(epochs, features, out=out)), epochs.story.values)
    loop = measure(lambda: shuffle_loop(*arrays))
    with warnings.catch_warnings(action="ignore", category=mx.AnalysisWarning):
        few = mx.permutation_test(epochs, features, null="shuffle", n_permutations=LOOP_DRAWS, out=out)
    shuffle = measure(
        lambda: mx.permutation_test(epochs, features, null="shuffle", n_permutations=DRAWS, out=out)
    )
    equal = np.isclose(few.p.values.ravel(), loop.value[0]).mean()
    planted = {"sensor": mx.simulate.truth(epochs).peak_sensor.item(), "time": 0.3}
    found = [run.value.p.sel(planted).item() for run in (*flips.values(), shuffle)]
    if equal < 0.995 or max(found) > 0.001:
        raise AssertionError(f"{equal:.2%} of the shuffle's p agree; at the planted effect, p is {found}")
    n_targets, peer, note = arrays[0].shape[1], DRAWS * loop.value[1], f"peer: {LOOP_DRAWS} draws, scaled"
    drawing = 2e-9 * n_targets * DRAWS * 1390
    flip_gflops = [drawing + 2e-9 * n_targets * (features.size + 768 * 64 * 32)]
    for unknowns in (
        141 * 36,
        141 * 55,
    ):  # the factors, the rows of the inverse, and their product with the sums
        flip_gflops.append(drawing + 2e-9 * unknowns * (unknowns**2 / 3 + 82 * 32 * (unknowns + 64 * 208)))
    table = sum((count // 10) ** 2 for count in real_words()["story"].value_counts())
    shuffle_gflop = 2e-9 * n_targets * (2 * features.size + 8 * 768**2 + 10 * table + DRAWS * 854 / 2)
    return [
        *(
            Row(
                *(name, "NumPy `einsum` loop", flip.seconds, peer, flip.added_mb, loop.added_mb),
                *("another null; both find the planted effect", gflop, note),
            )
            for (name, flip), gflop in zip(flips.items(), flip_gflops, strict=True)
        ),
        Row(
            *(
                "Shuffle, 5,000 draws, given the fit",
                "the same",
                shuffle.seconds,
                peer,
                shuffle.added_mb,
                loop.added_mb,
            ),
            *(f"{equal:.2%} of p equal", shuffle_gflop, note),
        ),
    ]


def cluster_rows() -> list[Row]:
    """Twelve subjects, so that both sides enumerate the same 4,096 flips."""
    maps = full_size().isel(word=slice(0, 1200, 100), subject=0, drop=True)
    maps = (maps - maps.mean("word")).drop_vars(
        [name for name in maps.coords if "word" in maps[name].dims]
    ) * 1e13
    maps = (maps + 0.5 * float(maps.std()) * np.random.default_rng(0).normal(size=maps.shape)).rename(
        word="subject"
    )
    maps[:, :30, 40:55] += maps.std()
    links = adjacency(maps)
    options = {"correction": "cluster", "cluster_threshold": 1.8, "adjacency": links}
    ours = measure(lambda: mx.population_test(maps.to_dataset(name="statistic"), **options))

    def peer(n_jobs: int, n_permutations: int = DRAWS) -> Any:
        values = maps.transpose("subject", "time", "sensor").values
        return mne.stats.spatio_temporal_cluster_1samp_test(
            values,
            1.8,
            n_permutations,
            tail=1,
            adjacency=links,
            n_jobs=n_jobs,
            buffer_size=None,
            verbose="error",
        )

    for n_jobs in (1, 2):
        peer(n_jobs, 10)  # compiles with numba, if that is installed
    best = min(
        (measure(lambda n_jobs=n_jobs: peer(n_jobs)) for n_jobs in (1, 2)), key=lambda run: run.seconds
    )
    gap = np.abs(np.sort(mx.cluster_table(ours.value, max_p=1).p) - np.sort(best.value[2])).max()
    if gap > 2 / 4096:
        raise AssertionError(f"cluster p-values differ from MNE's by {gap}")
    figures = (ours.seconds, best.seconds, ours.added_mb, best.added_mb, f"p within {gap:.0e}")
    return [Row("Cluster test, 4,096 flips", "MNE", *figures, 2e-9 * 2 * 4096 * maps.size)]
