"""What the tests found: clusters, population effects, comparisons and gains beyond nuisance features."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from meg_xr.viz import summaries
from meg_xr.viz.models import Models, checked, choose, label, model_table
from meg_xr.viz.score_maps import STATISTIC, r2_floor
from meg_xr.viz.sensor_maps import Effect, colour_scale, draw_peak, draw_sensor_time, head_positions, peak_of
from meg_xr.viz.style import new_figure, short, styled
from meg_xr.viz.summaries import LEVEL

_MAX_ROWS = 12
_PEAK = (
    "Where something is significant, the strongest such point is shown over time and on the head; "
    "having been selected, it overstates the effect's size."
)


@styled
def clusters(results: xr.Dataset, *, models: Models = None, subject: str | None = None) -> Figure:
    """Significant clusters of the group, or of one subject.

    Parameters
    ----------
    results
        From ``permutation_test`` with ``clusters=True``.
    models
        A name or names on ``model``. Default: all or, of more than four, the main ones.
    subject
        Whose clusters to show. Default: the group's or, without a group test, the first subject's.
    """
    names, whose = ("group_statistic", "p_group_cluster"), "the group"
    if subject is not None or "p_group_cluster" not in results:
        summaries.need(results, "p_cluster")
        subjects = results.indexes["subject"]
        subject = checked(subjects, subjects[0] if subject is None else subject, "subject")[0]
        names, whose = ("statistic", "p_cluster"), f"subject {subject}"
    chosen = results if subject is None else results.sel(subject=subject)
    rows = _of_models(chosen, choose(results, models, limit=4), *names)
    caption = f"Clusters of {whose} with family-wise p ≤ {LEVEL} are outlined. "
    caption += "The test supports a cluster as a whole, not its edges."
    return _draw(results, rows, caption, *STATISTIC)


@styled
def population(results: xr.Dataset, *, models: Models = None) -> Figure:
    """The effect expected in new listeners of these stories, with its confidence interval.

    Parameters
    ----------
    results
        From ``population_test`` of models.
    models
        A name or names on ``model``. Default: all or, of more than four, the main ones.
    """
    names = ("population_mean", "p_population_corrected", "population_low", "population_high")
    rows = _of_models(results, choose(results, models, limit=4), *names)
    caption = "The test's statistic, averaged over subjects. "
    caption += _rule(results, "population", "across subjects")
    return _draw(results, rows, caption, "Mean statistic (null s.d.)", 5.0)


@styled
def comparisons(results: xr.Dataset, *, pairs: Models = None) -> Figure:
    """Paired differences in ``r2``, with their confidence interval.

    Parameters
    ----------
    results
        From ``compare_models``.
    pairs
        A label or labels on ``comparison``. Default: the first 12.
    """
    p = summaries.need(results, "p_better", "p_difference_corrected")
    known = results.indexes["comparison"]
    pairs = list(known[:_MAX_ROWS]) if pairs is None else checked(known, pairs, "comparison")
    names = ("difference_mean", p, "difference_low", "difference_high")
    rows = [_effect(results.sel(comparison=pair), pair, *names) for pair in pairs]
    claim = "that the models differ" + (" and the better one predicts" if p == "p_better" else "")
    caption = "The first model's R² minus the second's (red: the first is better). "
    caption += _rule(results, "comparison", claim) + _of(rows, known)
    return _draw(results, rows, caption, "Difference in R²", r2_floor(results), signed=True)


@styled
def beyond_nuisance(results: xr.Dataset, *, models: Models = None) -> Figure:
    """The group test of each model that was tested beyond nuisance features.

    Parameters
    ----------
    results
        From ``permutation_test`` with ``nuisance``.
    models
        A name or names among those models. Default: the first 12.
    """
    known = model_table(results).query("nuisance != ''").index
    if known.empty:
        raise summaries.NothingToShow("No model in these results was tested beyond nuisance features.")
    models = list(known[:_MAX_ROWS]) if models is None else checked(known, models, "model")
    rows = _of_models(results, models, "group_statistic", "p_group_fwe")
    caption = "What remains once the nuisance features are removed. Outlined: "
    caption += f"{summaries.significance_rule(results)}.{_of(rows, known)}"
    return _draw(results, rows, caption, *STATISTIC)


def _effect(selection: xr.Dataset, title: str, *names: str) -> Effect:
    values, p, *interval = (selection[summaries.need(selection, name)].values for name in names)
    return Effect(title, values, p, interval, peak_of(values, p))


def _of_models(results: xr.Dataset, models: list[str], *names: str) -> list[Effect]:
    return [_effect(results.sel(model=model), label(results, model), *names) for model in models]


def _rule(results: xr.Dataset, attribute: str, claim: str) -> str:
    settings = summaries.setting(results, attribute, {})
    level = f"{settings['confidence']:.0%} " if "confidence" in settings else ""
    return f"Outlined: corrected p ≤ {LEVEL} {claim}. The band is a pointwise {level}confidence interval."


def _of(rows: list[Effect], known: Any) -> str:
    return f" {len(rows)} of {len(known)} are shown." if len(rows) < len(known) else ""


def _draw(
    results: xr.Dataset, rows: list[Effect], caption: str, name: str, floor: float, signed: bool = False
) -> Figure:
    times = summaries.score_times(results, curves=False) if signed else summaries.test_times(results)
    figure = new_figure(0.55 + 1.5 * len(rows), f"{caption} {_PEAK}", times=times)
    scale = colour_scale([row.values for row in rows], floor, signed)
    # Without a significant point there is no peak to show, only noise.
    found = any(row.peak for row in rows)
    widths = [2.2, 2, 1][: 1 + found + (found and np.isfinite(head_positions(results)).any())]
    panels = figure.subplots(len(rows), len(widths), squeeze=False, width_ratios=widths)
    for row, (image, *others) in zip(rows, panels, strict=True):
        draw_sensor_time(image, results, row.values, row.p <= LEVEL, scale)
        image.set(title=short(row.name, 40), ylabel=image.get_ylabel().replace(", ", ",\n"))
        if row.peak:
            draw_peak(others, results, row, scale)
            others[0].set(
                title=short(results["sensor"].values[row.peak[0]]), ylabel=name.replace(" (", "\n(")
            )
        for axes in [] if row.peak else others:
            axes.set_axis_off()
    for axes in panels[:-1, 0]:
        axes.set_xlabel("")
    figure.colorbar(scale, ax=panels, label=name, shrink=len(rows) ** -0.7, aspect=18, pad=0.02)
    return figure
