"""Choose the models that a figure shows, from their coordinates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.schema import MODEL_COORDS
from meg_xr.viz.summaries import NothingToShow, along, by_model, scores, significant

Models = str | Sequence[str] | None

_COORDS = MODEL_COORDS | {"nuisance": "", "components": np.nan}


def model_table(results: xr.Dataset) -> pd.DataFrame:
    """A row per model with its coordinates, ``score`` (its peak, for ranking) and ``control``."""
    if "model" not in results.dims:
        raise NothingToShow("These results hold no model.")
    columns = {name: along(results, name, "model", default) for name, default in _COORDS.items()}
    table = pd.DataFrame(columns, index=results["model"].values).fillna({"lag": 0})
    if "r2" in results or "curve" in results:
        table["score"] = scores(results).mean("subject").max("time").fillna(-np.inf).values
    else:
        table["score"] = 0 if (mask := significant(results)) is None else mask.sum(("sensor", "time")).values
    table["control"] = table["kind"].isin(["untrained", "random"]) | (table["components"] > 0)
    return table


def main_model(table: pd.DataFrame) -> str:
    """The paper's model (past context 5) if it is there, else the best-scoring one."""
    for preferred in ("not control", "nuisance == ''", "lag == 0", "kind != 'residual'"):
        table = table.query(preferred) if len(table.query(preferred)) else table
    papers = table.query("kind == 'contextual' and direction == 'past' and context == 5")
    return (papers if len(papers) else table)["score"].idxmax()


def choose(results: xr.Dataset, models: Models, limit: int) -> list[str]:
    """``models``, or else at most ``limit``: one for each language model's grid, and the best others."""
    table = model_table(results)
    if models is not None:
        return checked(table.index, models, "model")
    if len(table) <= limit:
        return list(table.index)
    grids = table[table["kind"].isin(["contextual", "residual"]) & ~table["control"]]
    names = [main_model(table), *(main_model(grid) for _, grid in grids.groupby("language_model"))]
    names += list(table.drop(grids.index).query("not control").sort_values("score", ascending=False).index)
    kept = list(dict.fromkeys(names))[:limit]
    return [name for name in table.index if name in kept]


def checked(known: pd.Index, names: str | Sequence[str], what: str) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    if not names or not set(names) <= set(known):
        raise InputError(f"Cannot plot {names}. Give at least one {what} of {list(known)}.")
    return names


def family(table: pd.DataFrame, vary: list[str], what: str) -> tuple[pd.DataFrame, str]:
    """The largest set of models that differ only in ``vary``, and words for what they share."""
    table = table[~table["control"]].sort_values("nuisance", kind="stable")
    fixed = [name for name in ("language_model", "layer", "direction", "context", "lag") if name not in vary]
    groups = [group.drop_duplicates(vary) for _, group in table.groupby(fixed, dropna=False)]
    if not groups:
        raise NothingToShow(f"These results hold no {what}.")
    largest = max(groups, key=lambda group: (len(group), group["score"].max()))
    first = largest.iloc[0]
    shared = [
        value if isinstance(value, str) else f"{name} {value:g}"
        for name, value in first[fixed].items()
        if pd.notna(value) and value != "" and (name, value) != ("lag", 0)
    ]
    return largest, ", ".join(shared)


def label(results: xr.Dataset, model: str) -> str:
    """The model's name, with what its test was beyond, since that changes what its marks mean."""
    nuisance = by_model(results, "nuisance").get(model)
    return f"{model} (tested beyond {nuisance})" if nuisance and "beyond" not in str(model) else str(model)
