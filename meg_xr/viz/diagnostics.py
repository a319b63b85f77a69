"""Checks on a result: evoked responses, control models, shares of variance, the ceiling and the penalties."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meg_xr.viz import summaries, time_series
from meg_xr.viz.models import Models, choose, main_model, model_table
from meg_xr.viz.style import COLOURS, GREY, new_figure, note, short, styled, unit_of
from meg_xr.viz.summaries import NothingToShow
from meg_xr.viz.time_series import Line, draw_lines, legend, limits, look


@styled
def rms(results: xr.Dataset, *, models: Models = None) -> Figure:
    """RMS over sensors of the recorded and predicted evoked responses.

    Parameters
    ----------
    results
        From ``encode``.
    models
        A name or names on ``model``. Default: all or, of more than six, the main ones.
    """
    recorded, predicted = (results[summaries.need(results, name)] for name in ("rms", "rms_predicted"))
    types = summaries.along(results, "sensor_type", "sensor", "") if "sensor" in results.dims else [""]
    factor, unit = unit_of(pd.Series(types).mode()[0])
    lines = [Line(factor * recorded.compute(), "Recorded", "black")]
    for number, model in enumerate(choose(results, models, limit=6)):
        lines.append(Line(factor * predicted.sel(model=model).compute(), str(model), look(number)[0], "--"))
    caption = (
        "The response averaged over words, and its held-out prediction; mean ± standard error over subjects. "
        "Every model's intercept predicts this average, so agreement checks the pipeline, not the features."
    )
    figure = new_figure(2.6, caption)
    axes = figure.subplots()
    draw_lines(axes, lines, limits((line.values for line in lines), 1e-30))
    axes.set_ylabel(f"RMS over sensors ({unit})")
    legend(axes)
    return figure


@styled
def controls(results: xr.Dataset) -> Figure:
    """Untrained, random and reduced models beside the real one.

    Parameters
    ----------
    results
        Scores that include such a model, perhaps merged with their tests.
    """
    table = model_table(results)
    if not table["control"].any():
        raise NothingToShow("These results hold no untrained, random or reduced model.")
    real, keys = table[~table["control"]], ["language_model", "layer", "direction", "context", "lag"]
    twins = real.query("kind == 'contextual'").reset_index(names="model").merge(table.query("control")[keys])
    real = real.loc[twins["model"].unique()] if len(twins) else real
    models = [*([main_model(real)] if len(real) else []), *table.index[table["control"]]]
    lines, (means, over) = time_series.model_lines(results, models), summaries.overall(results, models)
    caption = f"Control models beside the real one. The right panel {summaries.overall_caption(over)}; "
    caption += "a point is a subject and a bar their mean."
    figure = time_series.score_figure(results, max(2.8, 0.8 + 0.25 * len(lines)), caption)
    course, summary = figure.subplots(1, 2, width_ratios=[3, 2])
    time_series.draw_scores({course: lines}, results)
    for row, (line, mean) in enumerate(zip(lines, means, strict=True)):
        summary.barh(row, mean.mean(), 0.6, color=line.colour, alpha=0.8)
        summary.plot(mean, np.full(len(mean), row), "o", ms=2.5, mfc="white", mec="black", mew=0.5)
    summary.set_yticks(range(len(lines)), [short(line.label, 22) for line in lines])
    low, high = summary.get_xlim()
    summary.set(xlim=(low, max(high, time_series.score_floor(results), -3 * low)), xlabel=f"Mean, {over}")
    summary.invert_yaxis()
    summary.locator_params("x", nbins=3)
    summary.axvline(0, color="black", lw=0.4)
    return figure


@styled
def variance(results: xr.Dataset) -> Figure:
    """Each feature space's unique and shared variance, a row per joint model.

    Parameters
    ----------
    results
        From ``partition_variance``.
    """
    names = [summaries.need(results, name) for name in ("unique", "shared", "r2_joint")]
    joints = summaries.along(results, "joint", "space", "")
    bands = summaries.along(results, "band", "space", results["space"].values)
    caption = (
        "Unique: the R² that the joint model loses without a space. Shared: the rest of that space's own R². "
        "Mean ± standard error over subjects. Ridge shrinks both, most for wide spaces. These are not tests."
    )
    figure = new_figure(0.5 + 2 * len(set(joints)), caption, times=summaries.PREDICTION)
    rows = figure.subplots(len(set(joints)), 2, squeeze=False)
    for joint, panels in zip(dict.fromkeys(joints), rows, strict=True):
        members = np.flatnonzero(joints == joint)
        means = [results[names].isel(space=member).mean("sensor").compute() for member in members]
        span = limits((mean[name] for mean in means for name in names), 8 * summaries.chance(results))
        for axes, name in zip(panels, ("unique", "shared"), strict=True):
            # Two spaces share the same variance, so dashes keep both in view.
            lines = [Line(means[0]["r2_joint"], "Joint model", GREY, ":")]
            for i, (band, mean) in enumerate(zip(bands[members], means, strict=True)):
                lines.append(Line(mean[name], str(band), look(i)[0], "--" if i % 2 else "-"))
            draw_lines(axes, lines, span)
            axes.set_title(short(f"{name.capitalize()}: {joint}".removesuffix(": ")))
        panels[0].set_ylabel("R², mean over sensors")
        panels[1].tick_params(labelleft=False)
        legend(panels[1])
    return figure


@styled
def ceiling(results: xr.Dataset, *, models: Models = None) -> Figure:
    """The noise ceiling over time, and the share of it that each model reaches in each subject.

    Parameters
    ----------
    results
        From ``noise_ceiling``, perhaps with scores and their ``r2_share``.
    models
        A name or names on ``model``. Default: all or, of more than four, the main ones.
    """
    top = results[summaries.need(results, "ceiling")].compute()
    models = choose(results, models, limit=4) if "r2_share" in results else []
    once = summaries.along(results, "n_sessions", "subject", 2) < 2
    caption = (
        "The highest R² that any model could reach, from repeated sessions; mean ± standard error over subjects. "
        "A share is a model's summed R² over the summed ceiling, at the points where the ceiling is reliable."
    )
    if single := ", ".join(map(str, results["subject"].values[once])):
        caption += f" Subjects with one session have no ceiling: {single}."
    figure = new_figure(4.6 if models else 2.6, caption, times=summaries.PREDICTION)
    course, *shares = figure.subplots(1 + bool(models), squeeze=False)[:, 0]
    lines = [Line(top.mean("sensor"), "Ceiling", "black")]
    for number, model in enumerate(models if "r2" in results else []):
        r2 = results["r2"].sel(model=model).compute().where(top.notnull() | once.all())
        lines.append(Line(r2.mean("sensor"), str(model), *look(number)))
    # The ceiling is a correlation, so its noise is the square root of r2's.
    draw_lines(course, lines, limits((line.values for line in lines), summaries.chance(results) ** 0.5))
    course.set_ylabel("R², mean over sensors")
    legend(course)
    for axes in shares:
        _draw_shares(axes, results, top, models, once)
    return figure


def _draw_shares(axes: Axes, results: xr.Dataset, top: xr.DataArray, models: list[str], once: Any) -> None:
    x, reliable = np.arange(len(once)), np.zeros(len(once), bool)
    for number, model in enumerate(models):
        points = results["r2_share"].sel(model=model).compute()
        share = points.weighted(top.where(points.notnull(), 0)).mean(("sensor", "time")).values
        reliable |= np.isfinite(share)
        offset = 0.5 * ((number + 0.5) / len(models) - 0.5)
        axes.plot(x + offset, share, "os^D"[number % 4], color=look(number)[0], ms=3.5, label=str(model))
    for subject in x[~reliable]:
        reason = "one session" if once[subject] else "no reliable ceiling"
        note(axes, reason, ((subject + 0.5) / len(x), 0.5), rotation=90, size=6.5)
    low, high = axes.get_ylim()
    axes.set(xlim=(-0.5, len(x) - 0.5), xlabel="Subject")
    axes.set(ylim=(min(low, -0.05), max(high, 1.05)), ylabel="Share of the ceiling")
    axes.set_xticks(x, [short(name, 12) for name in results["subject"].values], rotation=90 * (len(x) > 12))
    for level in (0, 1):
        time_series.zero_line(axes, level)
    legend(axes)


def alpha_shares(results: xr.Dataset) -> xr.DataArray:
    """(model, penalty): the share of each model's fits (subjects, folds, sensors, times) that chose it."""
    alpha = results[summaries.need(results, "_alpha_shares", "alpha")]
    if alpha.name != "alpha":
        return alpha
    batch = max(1, 1_000_000 * alpha.sizes["model"] * alpha.sizes["subject"] // alpha.size)
    counts = []
    for model in alpha.variable:
        parts = (model[start : start + batch].values.ravel() for start in range(0, len(model), batch))
        counts.append(pd.concat(pd.Series(part).value_counts() for part in parts).groupby(level=0).sum())
    table = pd.DataFrame(counts).sort_index(axis=1).fillna(0)
    shares = table.div(table.sum(axis=1), axis=0).to_numpy(float)
    return xr.DataArray(shares, {"model": results["model"].values, "penalty": table.columns.to_numpy(float)})


@styled
def alphas(results: xr.Dataset) -> Figure:
    """How often each model chose each ridge penalty.

    Parameters
    ----------
    results
        From ``encode``.
    """
    shares = alpha_shares(results)
    shares = shares.isel(penalty=(shares["penalty"] > 0) & np.isfinite(shares["penalty"]))
    caption = (
        "Penalties chosen, over subjects, folds, sensors and times; a dot's area is its share. Dotted lines are the "
        "ends of the grid. The largest predicts the mean, which is right where there is no effect. "
        "Many choices of the smallest suggest that the grid is too narrow."
    )
    figure = new_figure(0.9 + 0.2 * len(shares), caption)
    axes = figure.subplots()
    rows, columns = np.nonzero(shares.values > 0)
    areas = 140 * shares.values[rows, columns]
    axes.scatter(np.log10(shares["penalty"].values[columns]), rows, areas, COLOURS[0], lw=0.3)
    if not len(rows):
        note(axes, "no fit")
    grid = [alpha for alpha in summaries.setting(results, "encoding", {}).get("alphas") or [] if alpha > 0]
    for end in {min(grid), max(grid)} if grid else ():
        axes.axvline(np.log10(end), color="black", lw=0.6, ls=":")
    axes.set_yticks(range(len(shares)), [short(model, 44, lines=1) for model in shares["model"].values])
    axes.set(ylim=(len(shares) - 0.4, -0.6), xlabel="Ridge penalty, log₁₀ alpha", axisbelow=True)
    axes.xaxis.set_major_locator(mpl.ticker.MaxNLocator(integer=True))
    axes.grid(axis="y", lw=0.3, color="#dddddd")
    return figure
