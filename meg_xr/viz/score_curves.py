"""Scores over time: by feature space, context length, lag and layer."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from meg_xr.viz import summaries, time_series
from meg_xr.viz.models import Models, choose, family, label, model_table
from meg_xr.viz.sensor_maps import colour_scale, draw_image
from meg_xr.viz.style import COLOURS, GREY, new_figure, short, styled
from meg_xr.viz.summaries import NothingToShow
from meg_xr.viz.time_series import draw_scores, legend, model_lines, score_figure

_SIGNS = {"past": "−", "future": "+"}


@styled
def curves(results: xr.Dataset, *, models: Models = None) -> Figure:
    """Each feature space's score over time: the paper's Figure 2.

    Parameters
    ----------
    results
        Scores, perhaps merged with their tests.
    models
        A name or names on ``model``. Default: all or, of more than seven, the main ones.
    """
    lines = model_lines(results, choose(results, models, limit=7))
    figure = score_figure(results, 2.9, "How well each feature space predicts the response.")
    draw_scores({(axes := figure.subplots()): lines}, results)
    legend(axes)
    return figure


@styled
def overview(results: xr.Dataset) -> Figure:
    """Every model's score over time, a row each.

    Parameters
    ----------
    results
        Scores of at least two models, perhaps merged with their tests.
    """
    means, marks = summaries.scores(results).mean("subject"), summaries.marks(results)
    if len(means) < 2:
        raise NothingToShow("An overview needs at least two models.")
    caption = f"Every model's score, averaged over subjects. {summaries.marks_caption(results)}"
    caption += summaries.scores_caveat(results)
    figure = new_figure(max(1.9, 0.8 + 0.15 * len(means)), caption, times=summaries.score_times(results))
    axes, times = figure.subplots(), 1000 * results["time"].values
    floor = time_series.score_floor(results) / (20 if marks is not None and marks.any() else 1)
    draw_image(axes, means.values, times, scale := colour_scale([means], floor))
    if marks is not None:
        rows, columns = np.nonzero(marks.values)
        axes.plot(times[columns], rows, "o", ms=2.2, mfc="black", mec="white", mew=0.3)
    names = [short(label(results, model), 44, lines=1) for model in results["model"].values]
    axes.set_yticks(range(len(names)), names)
    figure.colorbar(scale, ax=axes, label=summaries.score_label(results).replace(", ", ",\n"))
    return figure


@styled
def lags(results: xr.Dataset) -> Figure:
    """A neighbour's vector, and the residual without it, at each position: the paper's Figure 3.

    Parameters
    ----------
    results
        Scores of lagged or residual models, perhaps merged with their tests.
    """
    table = model_table(results).query("kind in ['contextual', 'residual']")
    table = table.assign(distance=table["removed_context"].where(table["kind"] == "residual", table["lag"]))
    sizes = table.assign(moved=table["distance"] > 0).groupby("context")["moved"].transform("sum")
    vary = ["direction", "kind", "distance", "lag"]
    table, shared = family(table[sizes > 0], vary, "lagged or residual models")
    moved = table.query("distance > 0 and direction in ['past', 'future']")
    if moved.empty:
        raise NothingToShow("These results hold no lagged or residual models.")
    directions = [d for d in _SIGNS if d in set(moved["direction"])]
    distances = sorted(set(moved["distance"]))
    caption = f"Which word of the context carries the score ({shared}). Lag: the vector of the word at that "
    caption += (
        "position. Residual: this word's vector, less its prediction from a context of that many words."
    )
    figure = score_figure(results, 0.75 + 1.75 * len(directions), caption)
    panels = figure.subplots(len(directions), len(distances), squeeze=False)
    lines = dict(zip(table.index, model_lines(results, table.index), strict=True))
    looks = {"Whole context": (GREY, ":"), "Lag": (COLOURS[0], "-"), "Residual": (COLOURS[1], "--")}
    roles = table["kind"].map({"contextual": "Lag", "residual": "Residual"})
    roles, shown = roles.mask(table["distance"] == 0, "Whole context"), {}
    for (row, column), axes in np.ndenumerate(panels):
        here = table[(table["direction"] == directions[row]) & table["distance"].isin([0, distances[column]])]
        if not (here["distance"] > 0).any():
            axes.set_axis_off()
            continue
        shown[axes] = [
            lines[model]._replace(colour=colour, style=style)
            for role, (colour, style) in looks.items()
            for model in here.index[roles[here.index] == role]
        ]
        axes.set_title(f"t {_SIGNS[directions[row]]} {distances[column]:g}")
    draw_scores(shown, results)
    for axes in shown:
        axes.set_ylabel(axes.get_ylabel().replace(", ", ",\n"))
        axes.label_outer()
    used = {role: look for role, look in looks.items() if role in set(roles)}
    handles = [mpl.lines.Line2D([], [], color=colour, ls=style) for colour, style in used.values()]
    figure.legend(handles, list(used), loc="outside lower center", ncols=3)
    return figure


@styled
def contexts(results: xr.Dataset) -> Figure:
    """Scores by context length, past against future: the paper's Figure 4.

    Parameters
    ----------
    results
        Scores of models that differ in their context alone, perhaps merged with their tests.
    """
    table = model_table(results).query("kind == 'contextual' and lag == 0 and context > 0")
    table, shared = family(table, ["direction", "context"], "contextual models")
    if len(table) < 2:
        raise NothingToShow("These results hold no two models that differ only in their context.")
    sets = {f"{d.title()} context": rows for d in _SIGNS if len(rows := table[table["direction"] == d])}
    return _sweep(results, sets, "context", "Context (words)", f"Scores by length of context ({shared}).")


@styled
def layers(results: xr.Dataset) -> Figure:
    """Scores by layer of one language model.

    Parameters
    ----------
    results
        Scores of models that differ in their layer alone, perhaps merged with their tests.
    """
    table = model_table(results).query("kind == 'contextual' and layer >= 0")
    table, shared = family(table, ["layer"], "layers")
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
    figure = score_figure(results, 3.0, f"{caption} The last panel {summaries.overall_caption(over)}.")
    *panels, summary = figure.subplots(1, len(sets) + 1)
    shown = {}
    for axes, (title, rows), colour, style in zip(panels, sets.items(), COLOURS, ("o-", "s--"), strict=False):
        shown[axes], x = [lines[model] for model in rows.index], [steps.index(step) for step in rows[by]]
        axes.set_title(title)
        mean, error = time_series.mean_and_error(means.sel(model=list(rows.index)))
        summary.vlines(x, mean - error, mean + error, color=colour, lw=0.8)
        summary.plot(x, mean, style, color=colour, ms=3.5, label=title.split(" ")[0])
    draw_scores(shown, results)
    for axes in panels[1:]:
        axes.set(ylabel="", yticklabels=[])
    if len(sets) > 1:
        legend(summary, inside=True)
    handles = [mpl.lines.Line2D([], [], color=colour) for colour in colours.values()]
    labels, every = [f"{step:g}" for step in steps], -(-len(steps) // 13)
    options = {"ncols": 13, "columnspacing": 1, "handlelength": 1.3}
    figure.legend(handles, labels, title=name, loc="outside lower center", **options)
    low, high = time_series.limits(
        [means], time_series.score_floor(results) / (3 if "curve" in results else 1)
    )
    summary.set_xticks(range(len(steps))[::every], labels[::every])
    summary.set(xlabel=name, xlim=(-0.5, len(steps) - 0.5), title=f"Mean, {over}")
    summary.set_ylim(low - 0.05 * high, 1.05 * high)
    time_series.zero_line(summary)
    return figure
