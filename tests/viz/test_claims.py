"""Figures and the report say what was done and found."""

import html
import re

import matplotlib as mpl
import mne
import numpy as np
import pytest

import meg_xr as mx
from meg_xr.viz.summaries import PREDICTION, RESPONSE

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning")
F = mx.features


def texts(figure):
    return " | ".join(text.get_text() for text in figure.findobj(mpl.text.Text))


def prose(results):
    page = re.sub(r"<img[^>]*>", "", mx.viz.report(results))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture(scope="module")
def words():
    return mx.simulate.stories()


@pytest.fixture(scope="module")
def epochs(words):
    effect = mx.simulate.Effect(F.length(words), strength=0.1, weights=[-1])
    return mx.simulate.epochs(words, effect, subjects=7, n_sensors=16)


@pytest.fixture(scope="module")
def effects(words, epochs):
    slopes = mx.slopes(epochs, F.stack({"a": F.length(words), "b": F.random_vectors(words, 1)}))
    return mx.merge_results(slopes, mx.population_test(slopes))


def test_slopes_show_the_waveform_interval_and_head_of_a_significant_feature_only(epochs, effects):
    figure = mx.viz.slopes(effects)
    course, head, other, no_head = figure.axes[:4]
    own = effects.sel(feature="a:length", sensor=mx.simulate.truth(epochs).peak_sensor.item())
    (line,) = (line for line in course.lines if line.get_label() == "a:length")
    np.testing.assert_allclose(line.get_ydata(), 1e15 * own.slope_population_mean)
    band = course.collections[0].get_paths()[0].vertices[:, 1]
    assert band.min() == pytest.approx(1e15 * own.slope_population_low.min())
    (dots,) = (line for line in course.lines if line.get_marker() == "o")
    np.testing.assert_allclose(dots.get_xdata(), 1000 * own.time[own.p_slope_population_corrected <= 0.05])
    assert (dots.get_ydata() < 0).all() and head.images and "fT" in course.get_ylabel()
    assert "nothing significant" in texts(other) and not no_head.axison
    assert RESPONSE in texts(figure)


def test_report_of_slopes_alone_gives_their_direction_and_method(effects):
    text = prose(effects)
    assert re.search(r"a:length [\d,]+ of 1,296 -\d", text) and "b:0 0 of 1,296" in text
    assert "from -200 to 1200 ms" in text and "two-sided" in text and "over the 2 slopes" in text


def test_slopes_without_a_test_that_could_pass_are_not_called_insignificant(words, epochs):
    slopes = mx.slopes(epochs[..., :3], F.length(words), deconvolve=False)
    figure = mx.viz.slopes(mx.merge_results(slopes, mx.population_test(slopes)))
    assert "no test across subjects" in figure.get_label()
    assert "nothing significant" not in texts(figure) and PREDICTION in texts(figure)


@pytest.mark.parametrize("options", [{}, {"deconvolve": False}, {"null": "shuffle"}])
def test_each_figure_over_time_says_what_its_times_mean(words, epochs, options):
    few, models = epochs[..., :2], {"length": F.length(words)}
    results = mx.merge_results(
        mx.encode(few, models), mx.permutation_test(few, models, n_permutations=99, **options)
    )
    for draw in (mx.viz.curves, mx.viz.sensor_time, mx.viz.topographies):
        said = texts(draw(results))
        assert "prediction" in said and ("deconvolved" in said) == (not options)


def test_methods_say_what_the_nuisance_held_and_what_was_not_corrected_or_adjusted(words, epochs):
    few, models = epochs[:, :2, :, :1], {"one": F.frequency(words), "wide": F.random_vectors(words, 70)}
    nuisance = F.stack({"letters": F.length(words), "rhythm": F.timing(words)})
    tests = mx.permutation_test(few, models, nuisance=nuisance, n_permutations=99)
    results = mx.merge_results(mx.encode(few, models), tests)
    text = prose(results)
    for claim in (
        "held letters, rhythm",
        "32 of 70 for wide",
        "corrected over the 2 models",
        "but not R², was adjusted",
    ):
        assert claim in text
    assert "not adjusted for nuisance" in mx.viz.curves(results).get_label()


@pytest.mark.parametrize("baseline", [None, (None, 0)])
def test_methods_state_only_the_baseline_that_is_known(words, baseline):
    data = np.random.default_rng(0).normal(size=(len(words), 1, 3))
    own = mne.EpochsArray(data, mne.create_info(1, 100, "eeg"), tmin=-0.01, baseline=baseline, metadata=words)
    text = prose(mx.encode(mx.from_mne(own), F.length(words)))
    assert "No baseline" not in text and ("from -10 ms to 0 ms was subtracted" in text) == bool(baseline)


def test_a_focal_significant_effect_fills_the_axis(planted):
    diluted = planted.assign(r2=(planted.r2 + 1 / 2000) / 300 - 1 / 2000)
    axes = mx.viz.curves(diluted, models="past5").axes[0]
    (line,) = (line for line in axes.lines if line.get_label() == "past5")
    assert np.ptp(line.get_ydata()) > 0.1 * np.ptp(axes.get_ylim())


def test_midline_electrodes_have_rows_of_their_own(words):
    names = ["F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2", "T7", "T8", "Fz", "Cz", "Pz"]
    info = mne.create_info(names, 100, "eeg").set_montage("easycap-M1")
    data = np.random.default_rng(0).normal(size=(len(words), 13, 1))
    data[:, 10:] += 3 * F.length(words).values[:, None]
    axes = mx.viz.sensor_time(
        mx.encode(mx.from_array(data, words, times=[0.3], sensors=info), F.length(words))
    ).axes[0]
    ticks = {label.get_text(): label.get_position()[1] for label in axes.get_yticklabels()}
    assert ticks == {"left": 2, "mid": 6, "right": 10}
    assert np.flatnonzero(axes.images[0].get_array().ravel() > 0.5).tolist() == [5, 6, 7]


def test_a_difference_between_useless_models_makes_no_cluster(words):
    noise = mx.simulate.epochs(words, subjects=9, n_sensors=6, tmin=0.1, tmax=0.4, overlap=False, seed=3)
    models = {"one": F.random_vectors(words, 1), "many": F.random_vectors(words, 50)}
    results = mx.merge_results(mx.encode(noise, models), mx.permutation_test(noise, models, n_permutations=1))
    compared = mx.compare_models(results, results, "one", "many", correction="cluster")
    assert compared.p_difference_corrected.min() <= 0.05
    assert mx.cluster_table(compared).empty
