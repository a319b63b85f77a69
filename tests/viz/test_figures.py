import inspect

import matplotlib as mpl
import numpy as np
import pytest
import scipy.stats
import xarray as xr

import meg_xr as mx
from meg_xr.viz.export import FIGURES
from meg_xr.viz.summaries import NothingToShow

viz = mx.viz
EFFECT_FIGURES = [draw for draw in FIGURES.values() if draw not in (viz.rms, viz.alphas, viz.slopes)]
FEW = ["glove", "past1", "past5", "past-lag1", "layer1", "untrained", "gain"]


def curves_in(axes):
    return {
        line.get_label(): line.get_ydata() for line in axes.lines if not line.get_label().startswith("_c")
    }


def dots_in(axes):
    return [line.get_xdata() for line in axes.lines if line.get_marker() == "o"]


def texts(figure):
    return [text.get_text() for text in figure.findobj(mpl.text.Text)]


def test_curves_show_mean_error_and_group_significance(planted):
    axes = viz.curves(planted).axes[0]
    means = planted.r2.sel(model="past5").values.mean(1)
    assert list(curves_in(axes)) == ["cm", "pos", "glove", "past5"]
    np.testing.assert_allclose(curves_in(axes)["past5"], means.mean(0))
    band = axes.collections[3].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((means.mean(0) + scipy.stats.sem(means)).max())
    expected = (planted.p_group_fwe.sel(model="past5").values <= 0.05).any(0)
    np.testing.assert_allclose(dots_in(axes)[3], 1000 * planted.time[expected])
    assert expected.any() and not len(dots_in(axes)[0])


def test_the_papers_curve_and_its_test_take_precedence(planted):
    curve = 2 * planted.r2.mean("sensor")
    p_curve = xr.where(planted.time == 0.2, 0.01, 0.5) + 0 * curve.mean("subject")
    figure = viz.curves(planted.assign(curve=curve, p_curve=p_curve), models="glove")
    np.testing.assert_allclose(curves_in(figure.axes[0])["glove"], curve.sel(model="glove").mean("subject"))
    assert dots_in(figure.axes[0])[0].tolist() == [200] and "t-test" in figure.get_label()


def test_lags_pair_each_lag_with_the_residual_at_its_position(planted):
    panels = {axes.get_title("left"): list(curves_in(axes)) for axes in viz.lags(planted).axes}
    assert len(panels) == 6
    assert panels["t − 2"] == ["past5", "past-lag2", "past-res2"]
    assert panels["t + 3"] == ["future5", "future-lag3"]


def test_contexts_and_layers_vary_one_thing(planted):
    past, future, _ = viz.contexts(planted).axes
    assert list(curves_in(past)) == ["1", "3", "5", "20"] and list(curves_in(future)) == ["5", "20"]
    points = (planted.p_group_fwe.sel(model=["layer1", "past5"]).values <= 0.05).any(0)
    expected = planted.r2.sel(model=["layer1", "past5"]).values[..., points].mean((1, 2))
    np.testing.assert_allclose(viz.layers(planted).axes[1].lines[0].get_ydata(), expected)
    untested = viz.contexts(planted[["r2"]]).axes[2]
    window = planted.r2.sel(time=slice(0.05, 0.55)).mean(("subject", "sensor", "time"))
    np.testing.assert_allclose(curves_in(untested)["Future"], window.sel(model=["future5", "future20"]))


def test_topography_is_dark_on_the_left_at_the_planted_time_despite_nan(planted):
    results = planted.where(planted.sensor != planted.sensor[0]).assign(n_words=planted.n_words)
    early, peak = viz.topographies(results[["r2", "p_fdr", "n_words"]], times=[0, 0.32]).axes[:2]
    before, green = (head.images[0].to_rgba(head.images[0].get_array())[..., 1] for head in (early, peak))
    assert green[32, 5:13].min() < 0.1 and green[32, 40:57].min() > 0.9
    assert before[13:51, 13:51].min() > 0.9


def shade(head, x, y):
    """How far along its colour scale a head is drawn at a point, or NaN where it is blank."""
    image = head.images[0]
    row, column = (round((at + 1) / 2 * (len(image.get_array()) - 1)) for at in (y, x))
    assert image.origin == "lower" and np.allclose(image.get_extent(), [-1, 1, -1, 1])
    return image.norm(image.get_array()[row, column]) if image.get_alpha()[row, column] else np.nan


def placed(xyz, values, kind):
    coords = {f"sensor_{axis}": ("sensor", at) for axis, at in zip("xyz", np.transpose(xyz), strict=True)}
    coords |= {"sensor": np.arange(len(xyz)), "sensor_type": kind, "model": "m", "subject": "01", "time": 0.3}
    return viz.topographies(xr.Dataset({"r2": ("sensor", values)}, coords)).axes[0]


GRID = np.array([(x, y, 0.05) for x in np.linspace(-0.07, -0.05, 4) for y in np.linspace(0.02, 0.04, 4)])


def test_contacts_colour_only_the_part_of_the_head_that_they_cover():
    head = placed(GRID, np.full(16, 0.5), "ecog")
    assert shade(head, -0.5, 0.25) == pytest.approx(1)
    assert np.isnan([shade(head, 0.5, 0.25), shade(head, -0.5, -0.25)]).all()


def test_a_pair_of_gradiometers_shows_its_mean():
    head = placed(np.r_[GRID, GRID], np.repeat([0.2, 0.6], 16), "grad")
    assert shade(head, -0.5, 0.25) == pytest.approx(0.4 / 0.6)


@pytest.mark.parametrize("xyz", [GRID[:11], np.linspace((0.01, 0.01, 0.05), (0.06, 0.06, 0.05), 14)])
def test_few_sensors_or_one_shaft_show_a_dot_each(xyz):
    head = placed(xyz, np.linspace(0, 0.5, len(xyz)), "seeg")
    (dots,) = head.collections
    assert not head.images[0].get_visible() and len(dots.get_offsets()) == len(xyz)
    assert (np.sign(dots.get_offsets()) == np.sign(xyz[0, :2])).all()


def test_every_public_function_documents_its_parameters():
    for function in [mx.cluster_table, *(getattr(viz, name) for name in viz.__all__)]:
        assert set(inspect.signature(function).parameters) <= set(inspect.getdoc(function).splitlines())


def test_rms_is_in_the_unit_of_the_sensor_type(planted):
    for kind, factor, unit in (("mag", 1e15, "(fT)"), ("eeg", 1e6, "(µV)")):
        axes = viz.rms(planted.assign_coords(sensor_type=("sensor", [kind] * 24))).axes[0]
        np.testing.assert_allclose(curves_in(axes)["Recorded"], factor * planted.rms.mean("subject"))
        assert axes.get_ylabel().endswith(unit)


def test_ceiling_marks_one_session_and_shares_are_ratios_of_sums(planted):
    figure = viz.ceiling(planted, models="past5")
    first = planted.sel(model="past5", subject="01")
    reliable = first.r2_share.notnull().values
    expected = first.r2.values[reliable].sum() / first.ceiling.values[reliable].sum()
    assert curves_in(figure.axes[1])["past5"][0] == pytest.approx(expected)
    assert "one session" in texts(figure)


def test_controls_stand_beside_their_real_model(planted):
    assert list(curves_in(viz.controls(planted).axes[0])) == ["past5", "untrained", "reduced"]


@pytest.mark.parametrize("draw", EFFECT_FIGURES)
def test_noise_stays_flat_and_pale(null, draw):
    figure = draw(null)
    checked = 0
    for axes in figure.axes:
        if axes.get_label() == "<colorbar>":
            continue
        for values in curves_in(axes).values():
            if np.isfinite(values).any():
                assert np.nanmax(values) < 0.35 * axes.get_ylim()[1]
                checked += 1
        for image in axes.images[:1]:
            if draw is viz.topographies:
                assert image.to_rgba(image.get_array())[13:51, 13:51, 1].min() > 0.8
            assert image.get_array().max() < 0.45 * image.norm.vmax
            checked += 1
    assert checked and "Simulated data" in texts(figure)


AWKWARD = {
    "one subject, sensor and time": lambda r: r.isel(subject=0, sensor=0, time=13),
    "one model, no coordinates": lambda r: r.sel(model="past5").drop_vars(
        [c for c in r.coords if c not in r.dims]
    ),
    "all missing": lambda r: r * np.nan,
    "mixed types, some unplaced": lambda r: r.assign_coords(
        sensor_type=("sensor", ["mag", "eeg"] * 11 + ["grad"] * 2),
        sensor_x=r.sensor_x.where(r.sensor_x < 0.1),
    ),
    "tests alone": lambda r: r[["statistic", "p_fdr", "group_statistic", "p_group_fwe"]],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_results_are_drawn_or_declined(planted, case):
    results, drawn = AWKWARD[case](planted.sel(model=FEW)), []
    for draw in FIGURES.values():
        try:
            figure = draw(results)
        except NothingToShow:
            continue
        assert np.isfinite([axes.get_ylim() for axes in figure.axes]).all()
        drawn.append(draw)
    assert viz.sensor_time in drawn


def test_names_stay_text(planted):
    names = [r"$\foo$", "_private"]
    figure = viz.curves(planted.isel(model=[0, 1]).assign_coords(model=names))
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == names
    figure.canvas.draw()  # would raise on the unknown symbol if it were read as mathematics


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: viz.curves(r.r2), "must be the Dataset"),
        (lambda r: viz.curves(r.mean("sensor")), "unreduced"),
        (lambda r: viz.curves(r, models=["bart"]), "bart.*past5"),
        (lambda r: viz.topographies(r, times=[300]), "seconds"),
        (lambda r: viz.topographies(r.drop_vars("sensor_x")), "no sensor positions"),
        (lambda r: viz.ceiling(r[["r2"]]), "no 'ceiling'"),
    ],
)
def test_bad_input_is_refused(planted, call, message):
    with pytest.raises(mx.InputError, match=message):
        call(planted)


def test_figures_leave_no_global_state(planted):
    before = mpl.rcParams["font.size"], mpl.rcParams["pdf.fonttype"]
    figure = viz.curves(planted)
    assert (
        figure.canvas.manager is None and (mpl.rcParams["font.size"], mpl.rcParams["pdf.fonttype"]) == before
    )
