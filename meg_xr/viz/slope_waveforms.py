"""Slopes as an ERP paper shows them: a waveform with its interval, and a topography."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from meg_xr.viz import summaries
from meg_xr.viz.models import Models, checked
from meg_xr.viz.sensor_maps import colour_scale, draw_head, head_positions
from meg_xr.viz.style import COLOURS, GREY, WIDTH, milliseconds, new_figure, note, short, styled, unit_of
from meg_xr.viz.summaries import LEVEL
from meg_xr.viz.time_series import mean_and_error, time_axis

_MOST = 12


class Slope(NamedTuple):
    """One feature's mean slope, its interval and its marks, each as (sensor, time)."""

    feature: str
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray | None  # None if it was not tested, or could not have passed
    peak: tuple[int, int] | None  # the strongest significant point or, without a test, the largest


def confidence(results: xr.Dataset) -> float:
    return summaries.setting(results, "slope_population", {}).get("confidence", 0.95)


def read_slope(results: xr.Dataset, number: int) -> Slope:
    one = results.isel(feature=number)
    if "slope_population_mean" in one:
        mean, low, high = (one[f"slope_population_{name}"].values for name in ("mean", "low", "high"))
    else:
        values = one["slope"].compute().astype(float)
        mean, error = mean_and_error(values)
        freedom = (values.count("subject").values - 1).clip(1)
        margin = error * stats.t.isf((1 - confidence(results)) / 2, freedom)
        low, high = mean - margin, mean + margin
    # Types of sensor differ in their units, so each is measured against its own typical slope.
    types, size = (
        summaries.along(results, "sensor_type", "sensor", ""),
        np.nan_to_num(np.abs(mean)).astype(float),
    )
    for kind in set(types):
        size[types == kind] /= size[types == kind].mean() or 1
    p = None
    if "p_slope_population_corrected" in one and summaries.can_pass(results, "slope_population", sides=2):
        p = one["p_slope_population_corrected"].values
        size *= p <= LEVEL
    sensor, time = np.unravel_index(size.argmax(), size.shape)
    return Slope(
        str(one["feature"].item()), mean, low, high, p, (int(sensor), int(time)) if size.any() else None
    )


def slopes_caption(results: xr.Dataset) -> str:
    if summaries.is_deconvolved(results, "slope_deconvolved"):
        return "Overlapping responses were separated, so times are those of the response."
    return "Responses to neighbouring words were not separated, so times are those of prediction."


@styled
def slopes(results: xr.Dataset, *, features: Models = None) -> Figure:
    """Each feature's signed effect over time and on the head."""
    summaries.need(results, "slope", "slope_population_mean")
    known = results.indexes["feature"]
    numbers = (
        range(len(known)) if features is None else known.get_indexer_for(checked(known, features, "feature"))
    )
    found = [read_slope(results, number) for number in numbers]
    if features is None and len(found) > _MOST:
        found = sorted(
            found, key=lambda slope: 1 if slope.p is None else np.fmin.reduce(slope.p, None, initial=1)
        )[:_MOST]
    tested, count = any(slope.p is not None for slope in found), results.sizes.get("subject", 2)
    caption = (
        "Regression slopes, in the signal's units per unit of the feature; a level of a full one-hot set has its "
        f"whole waveform. {slopes_caption(results)} Grey lines are all sensors. "
    )
    if tested:
        caption += (
            f"Dots mark corrected p ≤ {LEVEL}, two-sided across subjects. The coloured line and the head are at the "
            "largest significant slope, which overstates the effect."
        )
    else:
        caption += (
            "There is no test across subjects: the coloured line and the head are at the largest slope, "
            "which may be noise."
        )
    caption += f" The band is a pointwise {confidence(results):.0%} confidence interval over subjects." * (
        count > 1
    )
    caption += f" {len(found)} of {len(known)} are shown." * (features is None and len(found) < len(known))
    positions, columns = head_positions(results), min(2, len(found))
    has_heads, rows = bool(np.isfinite(positions).any()), -(-len(found) // columns)
    figure = new_figure(
        0.5 + 1.6 * rows, caption, WIDTH if columns > 1 else 4.6, times=summaries.slope_times(results)
    )
    widths = [2.4, 1][: 1 + has_heads] * columns
    panels = figure.subplots(rows, len(widths), squeeze=False, width_ratios=widths).reshape(-1, 1 + has_heads)
    for slope, (course, *heads) in zip(found, panels, strict=False):
        _draw(results, slope, course, heads, positions)
    for axes in panels[len(found) :].ravel():
        axes.set_axis_off()
    return figure


def _draw(results: xr.Dataset, slope: Slope, course: Axes, heads: list[Axes], positions: np.ndarray) -> None:
    times, types = 1000 * results["time"].values, summaries.along(results, "sensor_type", "sensor", "")
    kind = types[slope.peak[0] if slope.peak else 0]
    (factor, unit), picks, lone = unit_of(kind), types == kind, len(times) == 1
    course.plot(times, factor * slope.mean[picks].T, "_" if lone else "-", color=GREY, lw=0.3, alpha=0.4)
    course.axhline(0, color="black", lw=0.4, zorder=1)
    time_axis(course, times)
    course.set(title=short(slope.feature, 30), ylabel=f"Slope ({unit})")
    if slope.peak is None:
        note(course, "nothing significant" if np.isfinite(slope.mean).any() else "no estimate")
        for axes in heads:
            axes.set_axis_off()
        return
    sensor, time = slope.peak
    mean, low, high = (factor * values[sensor] for values in slope[1:4])
    course.fill_between(times, low, high, color=COLOURS[0], alpha=0.25, lw=6 * lone, zorder=2)
    course.plot(times, mean, "_" if lone else "-", color=COLOURS[0], ms=14, label=slope.feature)
    if slope.p is not None:
        inside = slope.p[sensor] <= LEVEL
        course.plot(times[inside], mean[inside], "o", color="black", ms=2.2, mew=0)
    course.set_title(short(results["sensor"].values[sensor], 12), loc="right", color=COLOURS[0], size=7)
    for axes in heads:
        values = factor * slope.mean[picks, time]
        scale = colour_scale([xr.DataArray(values)], 1e-30, signed=True)
        draw_head(axes, positions[picks], values, scale)
        axes.plot(*positions[sensor], "o", ms=3.5, mfc="none", mec="black", mew=0.5)
        axes.set_title(milliseconds(results["time"].values[time]), loc="center", size=7)
        bar = axes.inset_axes((0.1, -0.1, 0.8, 0.06))
        axes.figure.colorbar(scale, cax=bar, orientation="horizontal").set_label(unit, size=6, labelpad=1)
        bar.tick_params(labelsize=6, length=2, pad=1)
