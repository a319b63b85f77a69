"""Dimension names, the table of result variables, and checks on labelled arrays."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError

EPOCH_DIMS = ("word", "sensor", "time", "subject")

# Stored epochs are chunked by this many sensors, and a fit reads whole chunks.
SENSOR_CHUNK = 16

# Attributes of a features array that become coordinates on `model`, with their value where they do not apply.
MODEL_COORDS: dict[str, Any] = {
    "kind": "",
    "language_model": "",
    "direction": "",
    "context": np.nan,
    "lag": np.nan,
    "layer": np.nan,
    "removed_context": np.nan,
}


class Variable(NamedTuple):
    dims: str
    meaning: str


_SUBJECT = "model subject sensor time"
_FOLD = "model subject fold sensor time"
_GROUP = "model sensor time"
_PAIR = "comparison sensor time"
_SLOPE = "feature sensor time"
_BAND = "space subject sensor time"

VARIABLES = {
    "r2": Variable(_SUBJECT, "1 - SSE / SSE of predicting the training mean, both summed over folds"),
    "r": Variable(_SUBJECT, "Pearson's r per fold, averaged with weights by word count"),
    "r2_fold": Variable(_FOLD, "scikit-learn's R² in each fold"),
    "alpha": Variable(_FOLD, "ridge penalty chosen without that fold"),
    "candidate": Variable(_FOLD, "joint models: row of the band weights chosen without that fold"),
    "evoked": Variable("subject sensor time", "recorded response, averaged over words"),
    "evoked_predicted": Variable(_SUBJECT, "held-out prediction, averaged over words"),
    "rms": Variable("subject time", "RMS of `evoked` over the sensors of the commonest type"),
    "rms_predicted": Variable("model subject time", "the same for `evoked_predicted`"),
    "n_words": Variable("subject", "epochs that entered the fit"),
    "statistic": Variable(_SUBJECT, "sign-flip statistic, in standard deviations of its null"),
    "p": Variable(_SUBJECT, "uncorrected permutation p-value"),
    "p_fdr": Variable(_SUBJECT, "Benjamini-Hochberg over subjects, sensors and times (shuffle: and models)"),
    "p_fwe": Variable(_SUBJECT, "maximum statistic over one subject's sensors and times"),
    "cluster": Variable(_SUBJECT, "cluster number, 1 for the heaviest, 0 outside clusters"),
    "p_cluster": Variable(_SUBJECT, "family-wise p-value of the cluster that holds this point, else 1"),
    "group_statistic": Variable(
        _GROUP, "`statistic` summed over subjects, in standard deviations of its null"
    ),
    "p_group": Variable(_GROUP, "uncorrected p-value for an effect in these subjects"),
    "p_group_fwe": Variable(_GROUP, "the same by maximum statistic over sensors and times"),
    "group_cluster": Variable(_GROUP, "as `cluster`, for the group"),
    "p_group_cluster": Variable(_GROUP, "as `p_cluster`, for the group"),
    "curve": Variable(
        "model subject time", "the paper's curve: significant fold-mean R², averaged over sensors"
    ),
    "p_curve": Variable("model time", "the paper's t-test of `curve` across subjects, FDR over time"),
    "population_mean": Variable(_GROUP, "mean of `statistic` over subjects"),
    "population_low": Variable(_GROUP, "lower end of its pointwise confidence interval"),
    "population_high": Variable(_GROUP, "upper end of its pointwise confidence interval"),
    "population_t": Variable(_GROUP, "its t-value"),
    "population_cluster": Variable(_GROUP, "as `cluster`, for `population_t`"),
    "p_population": Variable(_GROUP, "one-sided p-value for an effect in new listeners of these stories"),
    "p_population_corrected": Variable(_GROUP, "the same with the chosen correction"),
    "difference_mean": Variable(_PAIR, "first model's `r2` minus the second's, averaged over subjects"),
    "difference_low": Variable(_PAIR, "lower end of its pointwise confidence interval"),
    "difference_high": Variable(_PAIR, "upper end of its pointwise confidence interval"),
    "difference_t": Variable(_PAIR, "its t-value"),
    "difference_cluster": Variable(_PAIR, "as `cluster`, for `difference_t`"),
    "p_difference": Variable(_PAIR, "two-sided p-value for a difference in `r2`"),
    "p_difference_corrected": Variable(_PAIR, "the same with the chosen correction"),
    "p_better": Variable(
        _PAIR, "corrected p-value that the models differ and the better one itself predicts"
    ),
    "r2_joint": Variable(_BAND, "`r2` of the joint model that holds this feature space"),
    "unique": Variable(_BAND, "`r2` that the joint model loses without this space"),
    "shared": Variable(_BAND, "`r2` of this space alone, minus `unique`"),
    "ceiling": Variable("subject sensor time", "highest `r2` a model could reach, from repeated sessions"),
    "p_ceiling": Variable("subject sensor time", "FDR-corrected p-value that the ceiling is above zero"),
    "n_sessions": Variable("subject", "sessions recorded; with one there is no ceiling"),
    "r2_share": Variable(_SUBJECT, "`r2` / `ceiling` where the ceiling is reliable, else NaN"),
    "slope": Variable(
        "subject feature sensor time", "regression effect, in the signal's units per unit of feature"
    ),
    "slope_population_mean": Variable(_SLOPE, "mean of `slope` over subjects"),
    "slope_population_low": Variable(_SLOPE, "lower end of its pointwise confidence interval"),
    "slope_population_high": Variable(_SLOPE, "upper end of its pointwise confidence interval"),
    "slope_population_t": Variable(_SLOPE, "its t-value"),
    "slope_population_cluster": Variable(_SLOPE, "as `cluster`, for `slope_population_t`"),
    "p_slope_population": Variable(_SLOPE, "two-sided p-value for a slope in new listeners of these stories"),
    "p_slope_population_corrected": Variable(_SLOPE, "the same with the chosen correction"),
}
# A test of slopes has the names of a test of models. Where results may hold both, it takes these.
SLOPE_NAMES = {
    name.replace("slope_", ""): name for name in (*VARIABLES, "slope_deconvolved") if "slope_" in name
}


def with_slope_names(results: xr.Dataset) -> xr.Dataset:
    """Rename what a test of slopes shares with a test of models."""
    names = {old: new for old, new in SLOPE_NAMES.items() if old in results and _is_of_slopes(results, old)}
    renamed = results.rename(names)
    if "population_mean" in names and "population" in results.attrs:
        renamed.attrs = {
            "slope_population" if key == "population" else key: value for key, value in results.attrs.items()
        }
    return renamed


def _is_of_slopes(results: xr.Dataset, name: str) -> bool:
    return "feature" in results[name].dims or ("feature" in results.coords and "model" not in results.coords)


def labelled(values: dict[str, np.ndarray], coords: dict[Hashable, Any]) -> xr.Dataset:
    """Give bare result arrays the dimensions and meaning that ``VARIABLES`` declares."""
    variables = {
        name: (VARIABLES[name].dims.split(), array, {"long_name": VARIABLES[name].meaning})
        for name, array in values.items()
    }
    return xr.Dataset(variables, coords=coords)


def coords_on(array: xr.DataArray | xr.Dataset, *dims: str) -> dict[Hashable, xr.Variable]:
    """The coordinates that run along ``dims`` and nothing else."""
    return {
        name: coord.variable.compute()
        for name, coord in array.coords.items()
        if coord.dims and set(coord.dims) <= set(dims)
    }


def text(values: Iterable[Any]) -> np.ndarray:
    """Strings as an object array, which zarr stores without truncating."""
    return np.array([str(value) for value in values], dtype=object)


def check_dims(array: Any, what: str, required: Iterable[str], optional: Iterable[str] = ()) -> None:
    """Refuse anything but a numeric DataArray with these dimensions and unique labels."""
    required = tuple(required)
    if not isinstance(array, xr.DataArray):
        raise InputError(f"{what} must be an xarray.DataArray over {required}, not {type(array).__name__}.")
    if not set(required) <= set(array.dims) <= {*required, *optional}:
        raise InputError(f"{what} must have the dimensions {required}, not {array.dims}.")
    if array.dtype.kind not in "fiub":
        raise InputError(f"{what} must hold real numbers, not {array.dtype}.")
    if "word" in required and "word" not in array.indexes:
        raise InputError(f"{what} have no labels on 'word'. Use the word table's index as that coordinate.")
    for dim in array.dims:
        if array.sizes[dim] == 0:
            raise InputError(f"{what} are empty along '{dim}'.")
        index = array.indexes.get(dim)
        if dim != "feature" and index is not None and not index.is_unique:
            raise InputError(f"{what} repeat the {dim} label {index[index.duplicated()][0]!r}.")


def join_words(
    features: xr.DataArray,
    words: xr.DataArray | xr.Dataset,
    what: str,
    whose: str = "the",
    needed: Any = True,
) -> np.ndarray:
    """Where each of ``words`` is in ``features``, by label. Those ``needed`` must be there, with the same text."""
    labels, texts = words.indexes["word"], text(words["text"].values) if "text" in words.coords else None
    rows, advice = features.indexes["word"].get_indexer(labels), "Compute both from the same word table"
    if len(lacking := np.flatnonzero((rows < 0) & needed)):
        first = f"{labels[lacking[0]]}" + ("" if texts is None else f', "{texts[lacking[0]]}"')
        raise InputError(
            f"{what} lack {len(lacking)} of {whose} words (first: {first}). {advice}, or leave those words out."
        )
    if texts is not None and "text" in features.coords and features["text"].dims == ("word",):
        theirs = text(features["text"].values)[rows]
        if len(other := np.flatnonzero((theirs != texts) & needed)):
            raise InputError(
                f"{what} disagree on {len(other)} words: they have {theirs[other[0]]!r} for the word "
                f"{labels[other[0]]}, which is {texts[other[0]]!r}. {advice}."
            )
    return rows


def check_words(words: Any, columns: Iterable[str] = ("text", "story")) -> None:
    """Refuse anything but a word table with unique labels and these columns."""
    if not isinstance(words, pd.DataFrame):
        raise InputError(f"words must be the table that read_words returns, not {type(words).__name__}.")
    if words.empty:
        raise InputError("The word table has no rows.")
    if missing := [column for column in columns if column not in words]:
        raise InputError(f"The word table lacks the column {missing[0]!r}. It has: {list(words.columns)}.")
    if not words.index.is_unique:
        raise InputError(f"The word table repeats the label {words.index[words.index.duplicated()][0]!r}.")
