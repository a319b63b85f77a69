"""Where a model predicts: over sensors and times, and on the head."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from meg_xr.errors import InputError
from meg_xr.io.sensors import sensor_types
from meg_xr.viz import summaries
from meg_xr.viz.models import Models, choose, label, main_model, model_table
from meg_xr.viz.sensor_maps import colour_scale, draw_head, draw_sensor_time, head_positions
from meg_xr.viz.style import WIDTH, milliseconds, new_figure, short, styled

# Its name, and the least that its scale reaches. The null's largest value over a helmet is about 5.
STATISTIC = ("Statistic (null s.d.)", 10.0)


def r2_floor(results: xr.Dataset) -> float:
    """A few times the largest mean ``r2`` that chance gives anywhere; about that value beside a real effect."""
    found = (mask := summaries.significant(results)) is not None and bool(mask.any())
    return (10 if found else 40) * summaries.chance(results) / np.sqrt(results.sizes.get("subject", 1))


def _map_figure(results: xr.Dataset, height: float, caption: str, width: float = WIDTH) -> Figure:
    if "r2" not in results:
        return new_figure(height, caption, width, times=summaries.test_times(results))
    caption += summaries.scores_caveat(results)
    return new_figure(height, caption, width, times=summaries.score_times(results, curves=False))


@styled
def sensor_time(results: xr.Dataset, *, models: Models = None) -> Figure:
    """``r2`` (or, without it, the test's statistic) at every sensor and time, a panel per model.

    Parameters
    ----------
    results
        From ``encode``, ``permutation_test`` or both.
    models
        A name or names on ``model``. Default: all or, of more than six, the main ones.
    """
    name, models = summaries.need(results, "r2", "statistic"), choose(results, models, limit=6)
    means = [results[name].sel(model=model).mean("subject").values for model in models]
    what, floor = ("R²", r2_floor(results)) if name == "r2" else STATISTIC
    mask, rule = summaries.significant(results), summaries.significance_rule(results)
    caption = f"{what} at each sensor and time, averaged over subjects. "
    caption += f"Outlined: {rule}; the rest is faded." if rule else "No test was run."
    columns = min(len(models), 2 if len(models) == 4 else 3)
    rows, scale = -(-len(models) // columns), colour_scale(means, floor)
    figure = _map_figure(results, 0.5 + 2.2 * rows, caption)
    for number, (model, mean) in enumerate(zip(models, means, strict=True)):
        axes = figure.add_subplot(rows, columns, number + 1)
        draw_sensor_time(axes, results, mean, None if mask is None else mask.sel(model=model).values, scale)
        axes.set_title(short(label(results, model), 28))
        if number % columns:
            axes.set(ylabel="", yticks=[])
        if number + columns < len(models):
            axes.set_xlabel("")
    figure.colorbar(scale, ax=figure.axes, label=what, shrink=1 / rows**0.5, aspect=25, pad=0.02)
    return figure


@styled
def topographies(
    results: xr.Dataset, *, model: str | None = None, times: Sequence[float] | None = None
) -> Figure:
    """The number of significant subjects, and ``r2``, on the head: the paper's Figure 5.

    Parameters
    ----------
    results
        From ``encode``, ``permutation_test`` or both, with sensor positions.
    model
        Its name. Default: the one with a past context of five words, or else the best.
    times
        In seconds. Default: nine across the epoch, one of them at any significant peak.
    """
    summaries.need(results, "p_fdr", "r2")
    positions, types = head_positions(results), sensor_types(results)
    kinds = list(dict.fromkeys(types[np.isfinite(positions).all(1)]))
    if not kinds:
        raise summaries.NothingToShow("These results have no sensor positions. Use sensor_time instead.")
    model = main_model(model_table(results)) if model is None else choose(results, model, 1)[0]
    rows, caption = [], f"Where {label(results, model)} predicts, seen from above with the nose up."
    if "p_fdr" in results:
        count = summaries.subjects_significant(results, model).sum("subject", min_count=1)
        rows.append(("Subjects\nsignificant", count, colour_scale([count], results.sizes["subject"])))
        caption += f" {summaries.subjects_caption(results)}"
    if "r2" in results:
        r2 = results["r2"].sel(model=model).mean("subject").compute()
        rows.append(("Mean R²", r2, colour_scale([r2], r2_floor(results))))
    # Only a significant peak may choose its time, or the map would show the largest noise.
    strength = summaries.strength(results, model) if "group_statistic" in results else rows[-1][1]
    columns = _columns(results["time"].values, times, strength.where(rows[0][1] > 0))

    width = min(WIDTH, 2.2 + 0.9 * len(columns))
    figure = _map_figure(results, 0.65 + 0.85 * len(rows) * len(kinds), caption, width)
    panels = figure.subplots(len(rows) * len(kinds), len(columns), squeeze=False)
    for block, (name, values, scale) in zip(np.split(panels, len(rows)), rows, strict=True):
        for (row, column), axes in np.ndenumerate(block):
            picks = types == kinds[row]
            draw_head(axes, positions[picks], values.values[picks, columns[column]], scale)
            axes.set_ylabel(kinds[row] if column == 0 and len(kinds) > 1 else "")
        bar = figure.colorbar(scale, ax=block, label=name, shrink=0.8, aspect=10 * len(kinds), pad=0.01)
        bar.locator = mpl.ticker.MaxNLocator(4, integer=name.startswith("Subjects"))
    for axes, column in zip(panels[0], columns, strict=True):
        axes.set_title(milliseconds(results["time"].values[column]), loc="center", size=7)
    figure.supxlabel(short(label(results, model), 60), size=8)
    return figure


def _columns(grid: np.ndarray, times: Sequence[float] | None, values: xr.DataArray) -> np.ndarray:
    if times is not None:
        wanted = np.atleast_1d(np.asarray(times, float))
        if not len(wanted) or not ((wanted >= grid.min() - 1e-9) & (wanted <= grid.max() + 1e-9)).all():
            raise InputError(f"times must be seconds from {grid.min():g} to {grid.max():g}, not {times}.")
        return np.abs(grid - wanted[:, None]).argmin(1)
    columns = np.unique(np.linspace(0, len(grid) - 1, 9).round().astype(int))
    # A brief effect could fall between evenly spaced maps, so the nearest one moves to the peak.
    peak = int(values.fillna(0).clip(0).max("sensor").values.argmax())
    if values.max() > 0:
        columns[np.abs(columns - peak).argmin()] = peak
    return columns
