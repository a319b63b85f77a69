import json

import mne
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import convolve, detrend

import meg_xr as mx
from meg_xr.kernels.deconvolution import Events, Track, gram
from meg_xr.kernels.stitching import Stitcher, Terms, needed_terms
from tests.arrays import computed
from tests.speech import features_of, heard, imported, recording, spoken

pytestmark = pytest.mark.filterwarnings("ignore:No p-value can be below")


def marked(tests, name="p_group_fwe"):
    """The significant times, in ms."""
    passed = (tests[name] <= 0.05).any([dim for dim in tests[name].dims if dim != "time"])
    return set(np.round(1000 * tests.time.values[passed.values]).astype(int).tolist())


def only_near(times, latency):
    return latency in times and max(abs(time - latency) for time in times) <= 150


def both(epochs, features, **options):
    return (
        mx.permutation_test(epochs, features, n_permutations=499, deconvolve=deconvolve, **options)
        for deconvolve in (False, "auto")
    )


@pytest.fixture(scope="module")
def words():
    return spoken(1600)


@pytest.fixture(scope="module")
def planted(words):
    return imported(words, heard(words, {0.3: 1}))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), filtered=st.booleans(), levels=st.booleans())
def test_gram_equals_the_explicit_lagged_design(seed, filtered, levels):
    rng, n_samples, n_lags = np.random.default_rng(seed), 150, 7
    starts = np.sort(rng.integers(n_lags, n_samples - 2 * n_lags, 25))
    regressors, instruments = rng.normal(size=(2, 25, 2))
    instruments[::4] = 0
    observed = np.zeros(n_samples, bool)
    observed[starts[1::2, None] + np.arange(1, 5)] = True
    taps = np.array([-0.1, -0.2, 0.8, -0.2, -0.1]) if filtered else np.ones(1)
    edges = np.array([0, 40, 90, n_samples]) if levels else np.zeros(0, int)
    track = Track(n_lags, np.arange(n_lags), observed, [(slice(0, n_samples), taps)] * filtered, edges)

    def lagged(values):
        design = np.zeros((n_samples, n_lags, 2))
        for start, row in zip(starts, values, strict=True):
            design[start + np.arange(n_lags), np.arange(n_lags)] += row
        return design.reshape(n_samples, -1)

    predicted = convolve(lagged(regressors), taps[:, None], "same")
    for stretch in range(len(edges) - 1):
        own = observed & (np.digitize(np.arange(n_samples), edges) == stretch + 1)
        predicted[own] -= predicted[own].sum(axis=0) / max(1, own.sum())
    expected = lagged(instruments)[observed].T @ predicted[observed]
    np.testing.assert_allclose(gram(track, Events(starts, regressors, instruments)), expected, atol=1e-8)


@pytest.mark.parametrize("terms", [Terms(), Terms(common=True), Terms(levels=True, common=True)])
def test_stitching_finds_the_signal_under_a_baseline_or_a_subtracted_average(terms):
    rng = np.random.default_rng(0)
    starts = np.cumsum(rng.integers(3, 15, 300))
    signal = rng.normal(size=(starts[-1] + 30, 3))
    epochs = signal[starts[:, None] + np.arange(30)]
    epochs = epochs - terms.levels * epochs[:, :8].mean(axis=1, keepdims=True)
    epochs = (epochs + terms.common * np.sin(np.arange(30))[:, None]).astype(np.float32)
    assert needed_terms(epochs, starts, len(signal)) == terms
    error = (Stitcher(starts, 30, len(signal), terms)(epochs)[0] - signal)[starts[0] :]
    # With both terms, a ramp in the signal could as well be one in the levels and the common term.
    assert (detrend(error, axis=0) if terms.levels else error).std(axis=0).max() < 0.01
    assert needed_terms(rng.permutation(epochs), starts, len(signal)) is None


def test_only_the_planted_time_is_marked_and_the_peak_stays(words, planted):
    plain, separated = both(planted, features_of(words), clusters=True, adjacency=np.ones((2, 2)))
    assert not only_near(marked(plain), 300)
    for name in ("p_group_fwe", "p_fwe"):
        assert only_near(marked(separated, name), 300)
    assert 300 in marked(separated, "p_group_cluster")
    assert separated.group_statistic.max() > 0.85 * plain.group_statistic.max()
    assert separated.deconvolved.item() and not plain.deconvolved.item()
    assert json.loads(separated.test)["deconvolution"]["size"]["lags"] == [-0.2, 1.2]


@pytest.mark.parametrize("peaks", [{}, {0.85: 1}], ids=["common response", "late response"])
def test_no_time_is_marked_for_a_response_outside_the_window_or_common_to_all(words, peaks):
    plain, separated = both(imported(words, heard(words, peaks)), features_of(words))
    assert len(marked(plain)) > 5
    assert not marked(separated)


CHANGES = {
    "baseline": lambda epochs: epochs - epochs.sel(time=slice(None, 0)).mean("time"),
    "average subtracted": lambda epochs: epochs - epochs.mean("word"),
    "words selected": lambda epochs: epochs.isel(word=epochs.duration > 0.2),
    "epochs missing": lambda epochs: epochs.where(epochs.word.copy(data=np.arange(1600) % 5 > 0)),
    "window cropped": lambda epochs: epochs.sel(time=slice(0.05, 0.55)),
    "subjects renamed": lambda epochs: epochs.assign_coords(subject=["a", "b", "c"]),
    "subjects averaged": lambda epochs: epochs.mean("subject"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_times_stay_right_after_the_user_changes_the_epochs(words, planted, change):
    tests = mx.permutation_test(CHANGES[change](planted), features_of(words), n_permutations=499)
    assert tests.deconvolved.item()
    assert only_near(marked(tests), 300)


def test_an_effect_in_the_words_left_out_is_not_credited_to_their_neighbours(words):
    words = words.assign(size=words["size"].rolling(2, min_periods=1).sum())
    left_out = np.random.default_rng(2).random(len(words)) < 0.5
    epochs = imported(words, heard(words.assign(size=words["size"] * left_out), {0.3: 2}))
    plain, separated = both(epochs.isel(word=~left_out), features_of(words))
    assert marked(plain) and not marked(separated)


@pytest.mark.parametrize("transcript", [False, True])
def test_words_that_the_aligner_lost_cause_no_effect(words, transcript):
    timed = np.random.default_rng(1).random(len(words)) > 0.17
    timed[::400] = True
    table = words[timed].assign(text=[f"w{n}" for n in np.flatnonzero(timed)])
    epochs = imported(table, heard(words, {}, common=3))
    if transcript:
        texts = {story: " ".join(own["text"]) for story, own in words.groupby("story")}
        table = mx.features.align_transcripts(table, texts)
    features = mx.features.timing(table, ["duration"])
    plain, separated = both(epochs, features)
    assert len(marked(plain)) > 5 and not marked(separated)
    about = json.loads(separated.test)["deconvolution"]["features"]
    assert about["untimed"] == ("transcript" if transcript else "gaps")


def test_a_nuisance_and_its_neighbours_are_not_credited_to_the_model(words, planted):
    size = features_of(words)
    before = mx.features.neighbours(size, [-1]).drop_vars("band")
    plain, separated = both(planted, before, nuisance=size)
    assert marked(plain) and not marked(separated)


def test_a_stack_keeps_its_one_informative_column_beside_a_wide_member(words, planted):
    stack = mx.features.stack({"wide": mx.features.random_vectors(words, 80), "own": features_of(words)})
    tests = mx.permutation_test(planted[..., :1], {"stack": stack}, n_permutations=499)
    assert only_near(marked(tests), 300)
    columns = json.loads(tests.test)["deconvolution"]["stack"]["columns"]
    assert columns == {"wide": [32, 80], "own": [1, 1]}


def test_each_recording_has_its_own_onsets_and_filter_by_every_route(words, tmp_path):
    """The second listener pauses after every tenth word, so the shared table's onsets are not theirs."""
    story = words.assign(story="all", onset=words["onset"] + 150 * (np.arange(1600) // 400))
    tables = {"01": story, "02": story.assign(onset=story["onset"] + 0.35 * (np.arange(1600) // 10))}
    recordings, cut = [], {}
    for seed, (name, table) in enumerate(tables.items()):
        raw = recording(table, {0.3: 1}, rate=200, seed=seed)
        raw.save(tmp_path / f"{name}_raw.fif", verbose="error")
        own = table[["text", "onset", "duration", "story", "size"]].reset_index(drop=True)
        recordings.append(mx.Recording(tmp_path / f"{name}_raw.fif", own, name))
        events = np.c_[np.round(200 * table["onset"]).astype(int), np.zeros((1600, 2), int) + np.r_[0, 1]]
        raw.filter(0.5, 30, verbose="error")
        cut[name] = mne.Epochs(
            raw, events, None, -0.2, 0.6, (None, 0), metadata=own, decim=2, verbose="error"
        )
    features = features_of(mx.read_words(recordings))
    for epochs in (mx.make_epochs(recordings, out=tmp_path / "out"), mx.from_mne(cut)):
        tests = mx.permutation_test(epochs, features, n_permutations=499)
        assert only_near(marked(tests), 300)
        assert (tests.statistic.sel(sensor="Cz", time=0.3) > 20).all()


def test_finely_sampled_epochs_are_solved_in_interleaved_series(words, monkeypatch):
    monkeypatch.setattr("meg_xr.encoding.lagged.MAX_UNKNOWNS", 900)
    raw = recording(words.assign(onset=words["onset"] + 150 * (np.arange(1600) // 400)), {0.3: 1}, rate=300)
    onsets = words["onset"] + 150 * (np.arange(1600) // 400)
    samples = np.round(300 * onsets.to_numpy()).astype(int)[:, None] + np.arange(-60, 182)
    data = raw.filter(0.5, 30, verbose="error").get_data()[:, samples].swapaxes(0, 1)
    epochs = mx.from_array(data, words.assign(onset=onsets), sfreq=300, tmin=-0.2, l_freq=0.5)
    assert only_near(marked(mx.permutation_test(epochs, features_of(words), n_permutations=499)), 300)
    slope = mx.slopes(epochs, features_of(words)).slope[0, 0, 0]
    assert abs(slope.idxmax("time") - 0.3) < 0.02
    assert slope.sel(time=slice(0.29, 0.31)).mean() == pytest.approx(1e-6, rel=0.1)


def test_a_response_that_outlasts_the_model_gets_no_times(words):
    epochs = imported(words, heard(words, {1.22: 2}, subjects=1))
    with pytest.warns(mx.AnalysisWarning, match="Use longer epochs"):
        tests = mx.permutation_test(epochs, features_of(words), n_permutations=99)
    assert tests.p[0, 0, 0].isnull().all()


def test_auto_is_off_without_overlap_or_onsets_and_for_the_shuffle(words, planted):
    features, apart = features_of(words), words.assign(onset=np.arange(1600.0))
    simulated = mx.simulate.epochs(words, n_sensors=2, overlap=False)
    bare = planted.drop_vars("onset").drop_attrs()
    for epochs in (simulated, bare, imported(apart, heard(apart, {}, subjects=1))):
        plain, auto = both(epochs, features)
        xr.testing.assert_identical(plain, auto)
    assert not mx.permutation_test(planted, features, null="shuffle", n_permutations=19).deconvolved.item()
    with pytest.raises(mx.InputError, match="no onsets"):
        mx.permutation_test(bare, features, deconvolve=True)
    with pytest.raises(mx.InputError, match="'auto', True or False"):
        mx.permutation_test(planted, features, deconvolve="yes")


def test_onsets_that_the_data_contradict_support_no_claim_about_time(words, planted):
    shuffled = planted.copy(data=np.random.default_rng(0).permutation(planted.values))
    with pytest.warns(mx.AnalysisWarning, match="not cuts of one signal"):
        tests = mx.permutation_test(shuffled, features_of(words), n_permutations=99)
    assert not tests.deconvolved.item()
    with pytest.raises(mx.InputError, match="not cuts of one signal"):
        mx.slopes(shuffled, features_of(words), deconvolve=True)


def test_stores_devices_and_scales_agree_and_a_changed_neighbour_is_noticed(words, planted, tmp_path):
    epochs, features = planted.isel(word=slice(0, None, 2)), features_of(words)
    expected = mx.permutation_test(epochs, features, n_permutations=99)
    for scale, options in ((1, {"out": tmp_path}), (1, {"device": "torch"}), (1e-9, {})):
        found = mx.permutation_test(epochs * np.float32(scale), features, n_permutations=99, **options)
        np.testing.assert_allclose(found.statistic, expected.statistic, atol=1e-3)
    with computed() as units:
        mx.permutation_test(epochs, features, n_permutations=99, out=tmp_path)
    assert "null" not in units.kinds
    features[1] += 1  # a word without an epoch
    with computed() as units:
        mx.permutation_test(epochs, features, n_permutations=99, out=tmp_path)
    assert units.kinds["null"] == 3


def test_flat_and_missing_sensors_get_nan(words, planted):
    epochs = xr.concat([planted, planted.assign_coords(sensor=["flat", "missing"])], "sensor")
    epochs[:, 2], epochs[:, 3] = 3e-6, np.nan
    tests, alone = (
        mx.permutation_test(one, features_of(words), n_permutations=99) for one in (epochs, planted)
    )
    assert (
        tests.p[:, :, 2:].isnull().all()
        and mx.slopes(epochs, features_of(words)).slope[:, :, 2:].isnull().all()
    )
    np.testing.assert_allclose(tests.statistic[:, :, :2], alone.statistic, atol=1e-3)


def test_noise_alone_is_rejected_at_the_nominal_rate_in_few_words():
    words = mx.simulate.stories().groupby("story").head(80)
    epochs = mx.simulate.epochs(words, subjects=4, n_sensors=32, evoked_overlap=True, noise="white")
    features = mx.features.length(words)
    for nuisance in (None, mx.features.timing(words)):
        tests = mx.permutation_test(epochs, features, nuisance=nuisance, n_permutations=199)
        assert tests.deconvolved.item()
        assert 0.03 < (tests.p <= 0.05).mean() < 0.06
        assert tests.statistic.mean() < 0.03


@pytest.mark.parametrize("period", [0.3, 0.5, 0.7])
def test_evenly_spaced_events_keep_their_power(words, period):
    even = words.assign(onset=4 + period * words.groupby("story").cumcount(), duration=0.25)
    plain, separated = both(imported(even, heard(even, {0.3: 1}, subjects=1)), features_of(even))
    assert only_near(marked(separated), 300)
    assert separated.statistic.max() > 0.85 * plain.statistic.max()


def test_a_feature_that_alternates_at_a_fixed_rate_gets_no_times(words):
    even = words.assign(onset=4 + 0.3 * words.groupby("story").cumcount(), size=[1.0, -1.0] * 800)
    epochs = imported(even, heard(even, {0.3: 1}, subjects=1))
    with pytest.warns(mx.AnalysisWarning, match="repeats too regularly"):
        assert not marked(mx.permutation_test(epochs, features_of(even), n_permutations=99))
    with pytest.warns(mx.AnalysisWarning, match="repeats too regularly"):
        assert mx.slopes(epochs, features_of(even)).slope.isnull().all()


def test_nothing_is_found_beyond_the_features_themselves(words, planted):
    features = features_of(words)
    assert (mx.permutation_test(planted, features, nuisance=2 * features, n_permutations=19).p == 1).all()


def test_subjects_joined_by_xarray_keep_their_own_onsets(words, planted):
    slower = words.assign(onset=(1.2 * words["onset"]).round(2))
    other = imported(slower, heard(slower, {0.3: 1}, subjects=1)).assign_coords(subject=["slow"])
    joined = xr.concat([planted, other], "subject", coords="different", compat="equals")
    found, alone = (
        mx.permutation_test(one, features_of(words), n_permutations=19) for one in (joined, other)
    )
    np.testing.assert_allclose(found.statistic.sel(subject=["slow"]), alone.statistic, atol=1e-3)
