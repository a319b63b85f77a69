"""Slopes as an ERP paper shows them: a waveform with its interval, and a topography."""

from heapq import nsmallest
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import stdtrit

from meg_xr.io.sensors import sensor_types
from meg_xr.viz import summaries
from meg_xr.viz.models import Models, checked
from meg_xr.viz.sensor_maps import Effect, colour_scale, draw_peak, head_positions, peak_of
from meg_xr.viz.style import COLOURS, GREY, WIDTH, new_figure, note, short, styled, unit_of
from meg_xr.viz.summaries import LEVEL
from meg_xr.viz.time_series import mean_and_error, time_axis, zero_line

_MOST = 12


def confidence(results: xr.Dataset) -> float:
    return summaries.setting(results, "slope_population", {}).get("confidence", 0.95)


def read_slope(results: xr.Dataset, number: int) -> Effect:
    """One feature's mean slope, in the unit of each type of sensor."""
    one = results.isel(feature=number)
    if "slope_population_mean" in one:
        mean, low, high = (one[f"slope_population_{name}"].values for name in ("mean", "low", "high"))
    else:
        values = one["slope"].compute().astype(float)
        mean, error = mean_and_error(values)
        freedom = (values.count("subject").values - 1).clip(1)
        margin = error * stdtrit(freedom, (1 + confidence(results)) / 2)
        low, high = mean - margin, mean + margin
    # With too few subjects no p can reach the level, and "nothing significant" would mislead.
    can_pass = 2 / summaries.setting(results, "slope_population", {}).get("n_permutations", np.inf) <= LEVEL
    p = one[name].values if (name := "p_slope_population_corrected") in one and can_pass else None
    # Types of sensor differ in their units, so each is measured against its own typical slope.
    types, size = sensor_types(results), np.nan_to_num(np.abs(mean)).astype(float)
    for kind in set(types):
        size[types == kind] /= size[types == kind].mean() or 1
    factor = np.array([[unit_of(kind)[0]] for kind in types])
    return Effect(
        str(one["feature"].item()), factor * mean, p, [factor * low, factor * high], peak_of(size, p)
    )


def slopes_caption(results: xr.Dataset) -> str:
    if summaries.is_deconvolved(results, "slope_deconvolved"):
        return "Overlapping responses were separated, so times are those of the response."
    return "Responses to neighbouring words were not separated, so times are those of prediction."


@styled
def slopes(results: xr.Dataset, *, features: Models = None) -> Figure:
    """Each feature's signed effect over time and on the head.

    Parameters
    ----------
    results
        From ``mx.slopes``, perhaps merged with its ``population_test``.
    features
        A name or names on ``feature``. Default: all or, of more than 12, those with the least p-values.
    """
    summaries.need(results, "slope", "slope_population_mean")
    known = results.indexes["feature"]
    names = known if features is None else checked(known, features, "feature")
    found = (read_slope(results, number) for number in known.get_indexer_for(names))
    # Only the best so far are held, since a study may have hundreds.
    shown = nsmallest(_MOST, found, _least_p) if features is None and len(known) > _MOST else list(found)
    caption = (
        "Regression slopes, in the signal's units per unit of the feature; a level of a full one-hot set has its "
        f"whole waveform. {slopes_caption(results)} Grey lines are all sensors. "
    )
    if any(slope.p is not None for slope in shown):
        caption += (
            f"Dots mark corrected p ≤ {LEVEL}, two-sided across subjects. The coloured line and the head are at the "
            "largest significant slope, which overstates the effect."
        )
    else:
        caption += (
            "There is no test across subjects: the coloured line and the head are at the largest slope, "
        )
        caption += "which may be noise."
    if results.sizes.get("subject", 2) > 1:
        caption += f" The band is a pointwise {confidence(results):.0%} confidence interval over subjects."
    caption += f" {len(shown)} of {len(names)} are shown." * (len(shown) < len(names))
    has_heads, columns = bool(np.isfinite(head_positions(results)).any()), min(2, len(shown))
    rows, times = -(-len(shown) // columns), summaries.test_times(results, "slope_deconvolved")
    figure = new_figure(0.5 + 1.6 * rows, caption, WIDTH if columns > 1 else 4.6, times=times)
    widths = [2.4, 1][: 1 + has_heads] * columns
    panels = figure.subplots(rows, len(widths), squeeze=False, width_ratios=widths).reshape(-1, 1 + has_heads)
    for slope, own in zip(shown, panels, strict=False):
        _draw(results, slope, own)
    for axes in panels[len(shown) :].ravel():
        axes.set_axis_off()
    return figure


def _least_p(slope: Effect) -> float:
    return 1 if slope.p is None else np.fmin.reduce(slope.p, None, initial=1)


def _draw(results: xr.Dataset, slope: Effect, panels: Any) -> None:
    (axes, *heads), times, types = panels, 1000 * results["time"].values, sensor_types(results)
    kind = types[slope.peak[0] if slope.peak else 0]
    unit, values = unit_of(kind)[1], slope.values[types == kind]
    axes.plot(times, values.T, "_" if len(times) == 1 else "-", color=GREY, lw=0.3, alpha=0.4)
    axes.set(title=short(slope.name, 30), ylabel=f"Slope ({unit})")
    if not slope.peak:
        zero_line(axes)
        time_axis(axes, times)
        note(axes, "nothing significant" if np.isfinite(slope.values).any() else "no estimate")
        for head in heads:
            head.set_axis_off()
        return
    draw_peak(panels, results, slope, scale := colour_scale([values[:, slope.peak[1]]], 1e-30, signed=True))
    axes.set_title(short(results["sensor"].values[slope.peak[0]], 12), loc="right", color=COLOURS[0], size=7)
    for head in heads:
        bar = head.inset_axes((0.1, -0.1, 0.8, 0.06))
        head.figure.colorbar(scale, cax=bar, orientation="horizontal").set_label(unit, size=6, labelpad=1)
        bar.tick_params(labelsize=6, length=2, pad=1)
