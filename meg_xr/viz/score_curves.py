"""Scores over time: by feature space, context length, lag and layer."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meg_xr.viz import summaries
from meg_xr.viz.models import Models, choose, family, label, model_table
from meg_xr.viz.sensor_maps import colour_scale, draw_image
from meg_xr.viz.style import COLOURS, GREY, new_figure, short, styled
from meg_xr.viz.summaries import NothingToShow
from meg_xr.viz.time_series import (
    draw_lines,
    legend,
    limits,
    lines_caption,
    mean_and_error,
    model_lines,
    score_floor,
    score_limits,
)

_SIGNS = {"past": "−", "future": "+"}


@styled
def curves(results: xr.Dataset, *, models: Models = None) -> Figure:
    """Each feature space's score over time: the paper's Figure 2."""
    lines = model_lines(results, choose(results, models, limit=7))
    figure = new_figure(
        2.9,
        f"How well each feature space predicts the response. {lines_caption(results)}",
        times=summaries.score_times(results),
    )
    axes = figure.subplots()
    draw_lines(axes, lines, score_limits(results, lines))
    axes.set_ylabel(summaries.score_label(results))
    legend(axes)
    return figure


@styled
def overview(results: xr.Dataset) -> Figure:
    """Every model's score over time, a row each."""
    means, marks = summaries.scores(results).mean("subject"), summaries.marks(results)
    if len(means) < 2:
        raise NothingToShow("An overview needs at least two models.")
    caption = f"Every model's score, averaged over subjects. {summaries.marks_caption(results)}"
    caption += summaries.scores_caveat(results)
    figure = new_figure(max(1.9, 0.8 + 0.15 * len(means)), caption, times=summaries.score_times(results))
    axes, times = figure.subplots(), 1000 * results["time"].values
    scale = colour_scale([means], score_floor(results) / (20 if marks is not None and marks.any() else 1))
    draw_image(axes, means.values, times, scale)
    if marks is not None:
        rows, columns = np.nonzero(marks.values)
        axes.plot(times[columns], rows, "o", ms=2.2, mfc="black", mec="white", mew=0.3)
    names = [short(label(results, model), 44, lines=1) for model in results["model"].values]
    axes.set_yticks(range(len(names)), names)
    figure.colorbar(scale, ax=axes, label=summaries.score_label(results).replace(", ", ",\n"))
    return figure


@styled
def lags(results: xr.Dataset) -> Figure:
    """A neighbour's vector, and the residual without it, at each position: the paper's Figure 3."""
    table = model_table(results).query("kind in ['contextual', 'residual']")
    table = table.assign(distance=table["removed_context"].where(table["kind"] == "residual", table["lag"]))
    sizes = table.assign(moved=table["distance"] > 0).groupby("context")["moved"].transform("sum")
    vary = ["direction", "kind", "distance", "lag"]
    table, shared = family(table[sizes > 0], vary, "lagged or residual models")
    moved = table.query("distance > 0 and direction in ['past', 'future']")
    if moved.empty:
        raise NothingToShow("These results hold no lagged or residual models.")
    directions, distances = (
        [d for d in _SIGNS if d in set(moved["direction"])],
        sorted(set(moved["distance"])),
    )
    caption = (
        f"Which word of the context carries the score ({shared}). Lag: the vector of the word at "
        "that position. "
        "Residual: this word's vector, less its prediction from a context of that many words. "
    )
    figure = new_figure(
        0.75 + 1.75 * len(directions), caption + lines_caption(results), times=summaries.score_times(results)
    )
    panels = figure.subplots(len(directions), len(distances), squeeze=False)
    lines = dict(zip(table.index, model_lines(results, table.index), strict=True))
    span = score_limits(results, lines.values())
    looks = {"Whole context": (GREY, ":"), "Lag": (COLOURS[0], "-"), "Residual": (COLOURS[1], "--")}
    roles = (
        table["kind"]
        .map({"contextual": "Lag", "residual": "Residual"})
        .mask(table["distance"] == 0, "Whole context")
    )
    for (row, column), axes in np.ndenumerate(panels):
        here = table[(table["direction"] == directions[row]) & table["distance"].isin([0, distances[column]])]
        if not (here["distance"] > 0).any():
            axes.set_axis_off()
            continue
        shown = [
            lines[model]._replace(colour=colour, style=style)
            for role, (colour, style) in looks.items()
            for model in here.index[roles[here.index] == role]
        ]
        draw_lines(axes, shown, span, rows=3)
        axes.set_title(f"t {_SIGNS[directions[row]]} {distances[column]:g}")
        axes.set_ylabel(summaries.score_label(results).replace(", ", ",\n"))
        axes.label_outer()
    used = {role: look for role, look in looks.items() if role in set(roles)}
    handles = [mpl.lines.Line2D([], [], color=colour, ls=style) for colour, style in used.values()]
    figure.legend(handles, list(used), loc="outside lower center", ncols=3)
    return figure


@styled
def contexts(results: xr.Dataset) -> Figure:
    """Scores by context length, past against future: the paper's Figure 4."""
    table = model_table(results).query("kind == 'contextual' and lag == 0 and context > 0")
    table, shared = family(table, ["direction", "context"], "contextual models")
    if len(table) < 2:
        raise NothingToShow("These results hold no two models that differ only in their context.")
    sets = {d.capitalize(): table[table["direction"] == d] for d in _SIGNS if d in set(table["direction"])}
    titles = {f"{name} context": rows for name, rows in sets.items()}
    return _sweep(results, titles, "context", "Context (words)", f"Scores by length of context ({shared}).")


@styled
def layers(results: xr.Dataset) -> Figure:
    """Scores by layer of one language model."""
    table, shared = family(
        model_table(results).query("kind == 'contextual' and layer >= 0"), ["layer"], "layers"
    )
    if len(table) < 2:
        raise NothingToShow("These results hold no two models that differ only in their layer.")
    return _sweep(results, {short(shared, 50): table}, "layer", "Layer", f"Scores by layer ({shared}).")


def _sweep(results: xr.Dataset, sets: dict[str, pd.DataFrame], by: str, name: str, caption: str) -> Figure:
    """A panel of curves for each set, coloured by the coordinate ``by``; then their means against it."""
    sets = {title: rows.sort_values(by) for title, rows in sets.items()}
    table = pd.concat(sets.values())
    steps = sorted(set(table[by]))
    colours = dict(zip(steps, mpl.colormaps["viridis"](np.linspace(0.88, 0, len(steps))), strict=True))
    lines = {
        model: line._replace(label=f"{step:g}", colour=colours[step], style="-")
        for (model, step), line in zip(table[by].items(), model_lines(results, table.index), strict=True)
    }
    means, over = summaries.overall(results, table.index)
    caption += f" The last panel {summaries.overall_caption(over)}. {lines_caption(results)}"
    figure = new_figure(3.0, caption, times=summaries.score_times(results))
    *panels, summary = figure.subplots(1, len(sets) + 1)
    span = score_limits(results, lines.values())
    for axes, (title, rows) in zip(panels, sets.items(), strict=True):
        draw_lines(axes, [lines[model] for model in rows.index], span, rows=max(map(len, sets.values())))
        axes.set_title(title)
        axes.tick_params(labelleft=axes is panels[0])
    panels[0].set_ylabel(summaries.score_label(results))
    handles = [mpl.lines.Line2D([], [], color=colour) for colour in colours.values()]
    options = {"ncols": 13, "columnspacing": 1, "handlelength": 1.3}
    figure.legend(handles, [f"{step:g}" for step in steps], title=name, loc="outside lower center", **options)
    _draw_means(summary, {title: rows[by] for title, rows in sets.items()}, means, steps)
    low, high = limits([means], score_floor(results) / (3 if "curve" in results else 1))
    summary.set(xlabel=name, title=f"Mean, {over}", ylim=(low - 0.05 * high, 1.05 * high))
    return figure


def _draw_means(axes: Axes, sets: dict[str, pd.Series], means: xr.DataArray, steps: Sequence[float]) -> None:
    for number, (title, members) in enumerate(sets.items()):
        x, (mean, error) = (
            [steps.index(step) for step in members],
            mean_and_error(means.sel(model=list(members.index))),
        )
        axes.vlines(x, mean - error, mean + error, color=COLOURS[number], lw=0.8)
        axes.plot(x, mean, ("o-", "s--")[number], color=COLOURS[number], ms=3.5, label=title.split(" ")[0])
    every = -(-len(steps) // 13)
    axes.set_xticks(range(len(steps))[::every], [f"{step:g}" for step in steps[::every]])
    axes.set_xlim(-0.5, len(steps) - 0.5)
    axes.axhline(0, color="black", lw=0.4, zorder=1)
    if len(sets) > 1:
        legend(axes, "best")
