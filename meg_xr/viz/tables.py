"""The report's tables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.io.sensors import sensor_types
from meg_xr.viz import summaries
from meg_xr.viz.diagnostics import alpha_shares
from meg_xr.viz.models import label
from meg_xr.viz.slope_waveforms import confidence, read_slope, slopes_caption
from meg_xr.viz.style import unit_of

_MAX_ROWS = 2000
_CLUSTER_COLUMNS = {name: name for name in ("test", "model", "subject")}
_CLUSTER_COLUMNS |= {"p": "p-value", "mass": "mass", "n_sensors": "sensors", "tmin": "From (ms)"}
_CLUSTER_COLUMNS |= {"tmax": "To (ms)", "peak_time": "Peak (ms)", "peak_sensor": "Peak sensor"}


class Table(NamedTuple):
    title: str
    caption: str
    columns: list[str]
    rows: list[list[str]]


def headlines(results: xr.Dataset) -> list[Table]:
    return [table for table in (summary(results), _slopes(results)) if table]


def _slopes(results: xr.Dataset) -> Table | None:
    """A row per feature: its largest significant slope, with its direction."""
    if "p_slope_population_corrected" not in results:
        return None
    rows = []
    for slope in (read_slope(results, number) for number in range(results.sizes["feature"])):
        if slope.p is None:
            return None
        row = {"Feature": slope.name} | _count(slope.p <= summaries.LEVEL)
        if peak := slope.peak:
            row |= {"Largest slope": slope.values[peak], "Interval": [end[peak] for end in slope.interval]}
            row |= {"Unit": unit_of(sensor_types(results)[peak[0]])[1], "p-value": slope.p[peak]}
            row |= _place(results, *peak)
        rows.append(row)
    caption = (
        f"Slopes with corrected p ≤ {summaries.LEVEL}, two-sided across subjects, per unit of the feature. "
        f"The interval is pointwise, at {confidence(results):.0%}; the largest slope overstates the effect. "
        + slopes_caption(results)
    )
    return _table("Signed effects", caption, rows)


def summary(results: xr.Dataset) -> Table | None:
    """A row per model: its mean score, its peak, and what was significant."""
    if "_scores" not in results and "_significant" not in results:
        return None
    mask, rows = summaries.significant(results), []
    scores, window = summaries.in_window(summaries.scores(results)) if "_scores" in results else (None, "")
    for model in results["model"].values:
        row: dict[str, Any] = {"Model": label(results, model)}
        inside = None if mask is None else mask.sel(model=model).values
        if scores is not None:
            row["Mean score"] = round(float(scores.sel(model=model).mean()), 6)
        if inside is not None:
            row |= _count(inside)
        if "p_fdr" in results:
            found = summaries.subjects_significant(results, model).max(("sensor", "time"))
            row["Significant subjects"] = f"{int(found.sum())} of {int(found.count())}"
        if "r2" in results:
            row |= _peak(results, model, inside)
        rows.append(row)
    caption = f"The mean score is taken over subjects, sensors and {window}. " if window else ""
    if mask is not None:
        caption += f"A point is a sensor and time with {summaries.significance_rule(results)}. "
        caption += f"{summaries.subjects_caption(results)} " * ("p_fdr" in results)
        caption += "The peak is the strongest significant point, averaged over subjects. " * ("r2" in results)
    caption += f"{summaries.test_times(results)}."
    if "r2" in results and summaries.by_model(results, "nuisance"):
        caption += " Scores are not adjusted for nuisance features; only the test is."
    return _table("Summary", caption, rows)


def _peak(results: xr.Dataset, model: str, inside: np.ndarray | None) -> dict[str, Any]:
    strength = np.where(True if inside is None else inside, summaries.strength(results, model), np.nan)
    if np.isnan(strength).all():
        return {"Peak R²": None, "Sensor": None, "Time (ms)": None}
    sensor, time = np.unravel_index(np.nanargmax(strength), strength.shape)
    r2 = results["r2"].sel(model=model).isel(sensor=sensor, time=time).mean()
    return {"Peak R²": float(r2)} | _place(results, sensor, time)


def _count(significant: np.ndarray) -> dict[str, Any]:
    return {"Significant points": f"{significant.sum():,} of {significant.size:,}"}


def _place(results: xr.Dataset, sensor: Any, time: Any) -> dict[str, Any]:
    return {"Sensor": results.sensor.values[sensor], "Time (ms)": round(1000 * results.time.values[time])}


def details(results: xr.Dataset) -> list[Table]:
    return [*_clusters(results), *_alphas(results), *_inventory(results), *_stimulus(results)]


def _clusters(results: xr.Dataset) -> Iterator[Table]:
    if not any(str(name).endswith("cluster") for name in results):
        return
    from meg_xr.inference import cluster_table

    found = cluster_table(results).sort_values("test", key=lambda test: test == "subject", kind="stable")
    found[["tmin", "tmax", "peak_time"]] *= 1000
    rows = found[list(_CLUSTER_COLUMNS)].rename(columns=_CLUSTER_COLUMNS).to_dict("records")
    caption = f"Clusters with family-wise p ≤ {summaries.LEVEL}. Their extent is a description, not a test."
    flag = "deconvolved" if "model" in results.dims else "slope_deconvolved"
    caption += f" {summaries.test_times(results, flag)}."
    yield _table("Cluster table", caption + " There are none." * (not rows), rows)


def _alphas(results: xr.Dataset) -> Iterator[Table]:
    if "alpha" not in results:
        return
    shares = alpha_shares(results).to_pandas()
    grid = summaries.setting(results, "encoding", {}).get("alphas") or shares.columns
    if not len(grid):
        return
    table = pd.DataFrame({"Model": shares.index}, shares.index)
    for end, alpha in {"Smallest": min(grid), "Largest": max(grid)}.items():
        chosen = shares.loc[:, np.isclose(shares.columns, alpha, rtol=1e-4, atol=0)]
        table[f"{end} ({alpha:g})"] = chosen.sum(axis=1).map("{:.1%}".format)
    rows = table.to_dict("records")
    yield _table("Alpha diagnostics", "The share of fits that chose each end of the grid.", rows)


def _inventory(results: xr.Dataset) -> Iterator[Table]:
    recordings = summaries.setting(results, "inventory", [])
    if not recordings:
        return
    names = {"file": "File", "sfreq": "Rate (Hz)", "n_words": "Words", "n_kept": "Kept"}
    rows, dropped, bad = [], [], []
    for recording in recordings:
        which = {key.capitalize(): recording.get(key) for key in ("subject", "session", "story")}
        rows.append(which | {title: recording.get(key) for key, title in names.items()})
        dropped += [which | word for word in recording.get("dropped", [])]
        bad += [which | sensor for sensor in recording.get("bad_sensors", [])]
    caption = f"Recordings: {len(rows):,}. Dropped words: {len(dropped):,}. Bad sensors: {len(bad):,}."
    yield _table("Data inventory", caption, rows)
    if dropped:
        yield _table("Dropped words", "They are left out of that subject's fit.", dropped)
    if bad:
        yield _table("Bad sensors", "They have no result in that subject.", bad)


def _stimulus(results: xr.Dataset) -> Iterator[Table]:
    understood = summaries.setting(results, "reading", {})
    if files := understood.get("files"):
        rows = []
        for one in files:
            left = {why: f"{n['count']:,} ({', '.join(n['examples'])})" for why, n in one["left_out"].items()}
            row = {"First file": one["first"], "Files": one["count"], "Read as": one["columns"]}
            rows.append(row | {"Rows left out": left})
        caption = "How the words were read. Check that these are the columns that you meant."
        yield _table("Word files", caption, rows)
    if stories := understood.get("stories"):
        yield _table("Stories", "The first words of each, as they were read.", stories)
    if features := summaries.setting(results, "features", {}):
        rows = [{"Model": name, "Definition": summaries.definition(own)} for name, own in features.items()]
        yield _table("Features", "What each model was given.", rows)
    if alignment := summaries.setting(results, "alignment", {}):
        rows = [{"Story": story} | counts for story, counts in alignment.items()]
        yield _table("Transcript alignment", "How the timed words match the text that was heard.", rows)


def _table(title: str, caption: str, rows: list[dict[str, Any]]) -> Table:
    if len(rows) > _MAX_ROWS:
        caption += f" The first {_MAX_ROWS:,} of {len(rows):,} rows are shown; the results hold them all."
    keys = list(dict.fromkeys(key for row in rows for key in row))
    columns = [key[:1].upper() + key[1:].replace("_", " ") for key in keys]
    return Table(title, caption, columns, [[_cell(row.get(key)) for key in keys] for row in rows[:_MAX_ROWS]])


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key.replace('_', ' ')}: {_cell(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list | tuple | np.ndarray):
        more = f" and {len(value) - 30:,} more" if len(value) > 30 else ""
        return ", ".join(map(_cell, value[:30])) + more or "none"
    if pd.isna(value) or value == "":
        return "–"
    if isinstance(value, float | np.floating):
        is_large = abs(float(value)) >= 1000
        return f"{value:,.0f}" if is_large else np.format_float_positional(value, 3, False, False, "-")
    return str(value)
