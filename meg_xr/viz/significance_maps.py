"""What the tests found: clusters, population effects, comparisons and gains beyond nuisance features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meg_xr.viz import summaries
from meg_xr.viz.models import Models, checked, choose, label, model_table
from meg_xr.viz.score_maps import STATISTIC, STATISTIC_FLOOR, r2_floor
from meg_xr.viz.sensor_maps import colour_scale, draw_head, draw_sensor_time, head_positions
from meg_xr.viz.style import COLOURS, milliseconds, new_figure, short, styled
from meg_xr.viz.summaries import LEVEL
from meg_xr.viz.time_series import time_axis

_MAX_ROWS = 12
_PEAK = (
    "Where something is significant, the strongest such point is shown over time and on the head; "
    "having been selected, it overstates the effect's size."
)


class Row(NamedTuple):
    title: str
    values: xr.DataArray  # (sensor, time), as are the others
    p: xr.DataArray
    interval: tuple[xr.DataArray, xr.DataArray] | None = None


@styled
def clusters(results: xr.Dataset, *, models: Models = None, subject: str | None = None) -> Figure:
    """Significant clusters of the group, or of one subject."""
    names, whose = ("group_statistic", "p_group_cluster"), "the group"
    if subject is not None or "p_group_cluster" not in results:
        summaries.need(results, "p_cluster")
        subjects = results.indexes["subject"]
        subject = checked(subjects, subjects[0] if subject is None else subject, "subject")[0]
        names, whose = ("statistic", "p_cluster"), f"subject {subject}"
    chosen = results if subject is None else results.sel(subject=subject)
    rows = [_row(chosen.sel(model=m), label(results, m), *names) for m in choose(results, models, limit=4)]
    caption = (
        f"Clusters of {whose} with family-wise p ≤ {LEVEL} are outlined. "
        "The test supports a cluster as a whole, not its edges."
    )
    return _draw(results, rows, caption, STATISTIC, STATISTIC_FLOOR)


@styled
def population(results: xr.Dataset, *, models: Models = None) -> Figure:
    """The effect expected in new listeners of these stories, with its confidence interval."""
    names = ("population_mean", "p_population_corrected", "population_low", "population_high")
    rows = [_row(results.sel(model=m), label(results, m), *names) for m in choose(results, models, limit=4)]
    caption = (
        f"The test's statistic, averaged over subjects. {_rule(results, 'population', 'across subjects')}"
    )
    return _draw(results, rows, caption, "Mean statistic (null s.d.)", 5.0)


@styled
def comparisons(results: xr.Dataset, *, pairs: Models = None) -> Figure:
    """Paired differences in ``r2``. ``pairs`` are labels on ``comparison``."""
    p = summaries.need(results, "p_better", "p_difference_corrected")
    known = results.indexes["comparison"]
    pairs = list(known[:_MAX_ROWS]) if pairs is None else checked(known, pairs, "comparison")
    names = ("difference_mean", p, "difference_low", "difference_high")
    rows = [_row(results.sel(comparison=pair), pair, *names) for pair in pairs]
    claim = "that the models differ" + (" and the better one predicts" if p == "p_better" else "")
    caption = (
        "The first model's R² minus the second's (red: the first is better). "
        f"{_rule(results, 'comparison', claim)}"
    )
    return _draw(
        results, rows, caption + _of(rows, known), "Difference in R²", r2_floor(results), signed=True
    )


@styled
def beyond_nuisance(results: xr.Dataset, *, models: Models = None) -> Figure:
    """The group test of each model that was tested beyond nuisance features."""
    known = model_table(results).query("nuisance != ''").index
    if known.empty:
        raise summaries.NothingToShow("No model in these results was tested beyond nuisance features.")
    models = list(known[:_MAX_ROWS]) if models is None else checked(known, models, "model")
    rows = [_row(results.sel(model=m), label(results, m), "group_statistic", "p_group_fwe") for m in models]
    caption = (
        "What remains once the nuisance features are removed. Outlined: "
        f"{summaries.significance_rule(results)}."
    )
    return _draw(results, rows, caption + _of(rows, known), STATISTIC, STATISTIC_FLOOR)


def _row(selection: xr.Dataset, title: str, *names: str) -> Row:
    values, p, *ends = (selection[summaries.need(selection, name)].compute() for name in names)
    return Row(title, values, p, (ends[0], ends[1]) if ends else None)


def _rule(results: xr.Dataset, attribute: str, claim: str) -> str:
    settings = summaries.setting(results, attribute, {})
    level = f"{settings['confidence']:.0%} " if "confidence" in settings else ""
    return f"Outlined: corrected p ≤ {LEVEL} {claim}. The band is a pointwise {level}confidence interval."


def _of(rows: Sequence[Row], known: Sequence[str]) -> str:
    return f" {len(rows)} of {len(known)} are shown." if len(rows) < len(known) else ""


def _draw(
    results: xr.Dataset, rows: Sequence[Row], caption: str, name: str, floor: float, signed: bool = False
) -> Figure:
    figure = new_figure(
        0.55 + 1.5 * len(rows),
        f"{caption} {_PEAK}",
        times=summaries.score_times(results, curves=False) if signed else summaries.test_times(results),
    )
    scale = colour_scale([row.values for row in rows], floor, signed)
    positions, types = head_positions(results), summaries.along(results, "sensor_type", "sensor", "")
    # Without a significant point there is no peak to show, only noise.
    found = any((row.p <= LEVEL).any() for row in rows)
    widths = [2.2, 2, 1][: 1 + found + (found and np.isfinite(positions).any())]
    panels = figure.subplots(len(rows), len(widths), squeeze=False, width_ratios=widths)
    for row, (image, *others) in zip(rows, panels, strict=True):
        mask = row.p <= LEVEL
        draw_sensor_time(image, results, row.values, mask, scale)
        image.set_title(short(row.title, 40))
        image.set_ylabel(image.get_ylabel().replace(", ", ",\n"))
        if not mask.any():
            for axes in others:
                axes.set_axis_off()
            continue
        sensor, time = np.unravel_index(np.where(mask, np.abs(row.values), -1).argmax(), mask.shape)
        _draw_peak(others[0], row, int(sensor), name)
        for axes in others[1:]:
            picks = types == types[sensor]
            draw_head(axes, positions[picks], row.values.values[picks, time], scale)
            axes.plot(*positions[sensor], "o", ms=3.5, mfc="none", mec="black", mew=0.5)
            axes.set_title(milliseconds(results["time"].values[time]), loc="center")
    for axes in panels[:-1, 0]:
        axes.set_xlabel("")
    figure.colorbar(scale, ax=panels, label=name, shrink=len(rows) ** -0.7, aspect=18, pad=0.02)
    return figure


def _draw_peak(axes: Axes, row: Row, sensor: int, name: str) -> None:
    times, values = 1000 * row.values["time"].values, row.values.values[sensor]
    if row.interval is not None:
        low, high = (end.values[sensor] for end in row.interval)
        axes.fill_between(times, low, high, color=COLOURS[0], alpha=0.25, lw=0 if len(times) > 1 else 4)
    axes.plot(times, values, color=COLOURS[0])
    inside = row.p.values[sensor] <= LEVEL
    axes.plot(times[inside], values[inside], "o", color="black", ms=2.2, mew=0)
    axes.axhline(0, color="black", lw=0.4, zorder=1)
    time_axis(axes, times)
    axes.set(title=short(row.values["sensor"].values[sensor]), ylabel=name.replace(" (", "\n("))
