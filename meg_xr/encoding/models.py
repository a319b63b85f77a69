"""Feature spaces joined to the epochs by label, and the coordinates that describe them."""

import numbers
import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.encoding.responses import Subject
from meg_xr.errors import InputError
from meg_xr.scheduling import Loader, ship
from meg_xr.schema import MODEL_COORDS, check_dims, join_words, text
from meg_xr.store import Location, digest, row_digests

MAX_FEATURES = 100_000

Features = xr.DataArray | Mapping[str, xr.DataArray]
Components = int | Mapping[str, int] | None


_indices = weakref.WeakValueDictionary[str, np.ndarray]()


def shared(index: np.ndarray) -> np.ndarray:
    """One array for all equal ones, of which a study would otherwise hold one per model and subject."""
    return _indices.setdefault(digest(index), index)


@dataclass
class Rows:
    """The features of one subject's rows."""

    table: Loader
    index: np.ndarray
    content: str

    def load(self) -> np.ndarray:
        values = self.table()
        return values if np.array_equal(self.index, np.arange(len(values))) else values[self.index]


@dataclass(eq=False)
class Model:
    name: str
    n_features: int
    rows: dict[str, Rows]  # by subject
    digests: dict[str, np.ndarray]  # by subject: of every row of their table
    bands: np.ndarray | None = None  # each feature's band, numbered in order of appearance
    components: int | None = None
    attrs: dict[Hashable, Any] = field(default_factory=dict)
    words: pd.Index = field(default_factory=lambda: pd.Index([]))  # of the features' own rows
    columns: np.ndarray = field(default_factory=lambda: text([]))  # their names

    @property
    def contents(self) -> list[str]:
        """What it holds, for a reader: its members or, if it has none, its columns or its kind."""
        named = [name for name in self.members if name]
        return named or (
            self.columns.tolist() if self.n_features <= 20 else [str(self.attrs.get("kind", ""))]
        )

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """The columns of each band, or of each space that was stacked, by its name."""
        names = [name.rpartition(":")[0] for name in self.columns]
        if self.bands is not None and len(set(zip(names, self.bands, strict=True))) > len(set(names)):
            names = [f"{name} band {band + 1}".strip() for name, band in zip(names, self.bands, strict=True)]
        return dict(pd.Series(names).groupby(names, sort=False).indices)  # type: ignore[arg-type]


def named(features: Features) -> dict[str, xr.DataArray]:
    if isinstance(features, xr.DataArray):
        return {str(features.name or "features"): features}
    if not isinstance(features, Mapping) or not features:
        raise InputError(
            "features must be a DataArray, or a dict of them by model name with at least one entry."
        )
    return {str(name): array for name, array in features.items()}


def join(name: str, features: Any, words: xr.Dataset, subjects: list[Subject], out: Location | None) -> Model:
    """Match ``features`` to every subject's rows. Words that nobody has may be absent or NaN."""
    check_dims(features, f"Features {name!r}", ("word", "feature"), ("subject",))
    if (width := features.sizes["feature"]) > MAX_FEATURES:
        raise InputError(f"Features {name!r} have {width:,} columns; the limit is {MAX_FEATURES:,}.")
    needed = np.bincount(np.concatenate([one.words for one in subjects]), minlength=words.sizes["word"]) > 0
    positions = join_words(features, words, f"Features {name!r}", "the epochs'", needed)
    features = features.transpose(..., "word", "feature")
    tables = [(features.data, subjects)]
    if "subject" in features.dims:
        theirs = list(text(features.subject.values))
        if lacking := [one.label for one in subjects if one.label not in theirs]:
            raise InputError(f"Features {name!r} lack subject {lacking[0]}. They have: {', '.join(theirs)}.")
        tables = [(features.data[theirs.index(one.label)], [one]) for one in subjects]
    rows, digests = {}, {}
    for table, users in tables:
        values = np.asarray(table) if (loader := Loader(table)).held else loader()
        loader = Loader(ship(values if loader.held else table, out, f"features {name}"))
        finite, names = np.isfinite(values).all(axis=1), row_digests(values)
        for subject in users:
            index = shared(positions[subject.words])
            if len(wrong := index[~finite[index]]):
                row, column = wrong[0], np.isfinite(values[wrong[0]]).argmin()
                raise InputError(
                    f"Features {name!r} hold {values[row, column]} at word {features.word.values[row]}, "
                    f"feature {features.feature.values[column]}. Give it a value, or drop that epoch."
                )
            rows[subject.label], digests[subject.label] = Rows(loader, index, digest(names[index])), names
    bands = (
        pd.factorize(text(features.band.values))[0]
        if "band" in features.coords and features.band.ndim
        else None
    )
    bands = bands if bands is not None and bands.max() else None
    labels = pd.Index(text(features.word.values), dtype=object), text(features.feature.values)
    return Model(name, width, rows, digests, bands, None, features.attrs, *labels)


def by_model(value: Any, models: list[Model], what: str) -> dict[Model, Any]:
    """A setting that is given for all the models, or for some by name."""
    names = {model.name: model for model in models}
    given = value if isinstance(value, Mapping) else dict.fromkeys(names, value)
    for name in given.keys() - names.keys():
        raise InputError(f"{what} names {name!r}, which is not a model. The models are: {', '.join(names)}.")
    return {names[name]: one for name, one in given.items() if one is not None}


def reduce_models(models: list[Model], components: Components) -> None:
    for model, count in by_model(components, models, "components").items():
        if not isinstance(count, numbers.Integral) or count < 1:
            raise InputError(f"components must be a positive whole number, not {count!r}.")
        if model.bands is not None:
            raise InputError(f"components cannot reduce {model.name!r}, which has a penalty per band.")
        model.components = int(count)


def model_coords(models: list[Model]) -> dict[Hashable, Any]:
    """``model``, and its descriptors. All are always there, so that results of different calls concatenate."""
    coords: dict[Hashable, Any] = {"model": text(model.name for model in models)}
    described = [model.attrs | {"components": model.components} for model in models]
    for name, blank in (MODEL_COORDS | {"components": np.nan}).items():
        kind = str if blank == "" else numbers.Real
        values = [attrs[name] if isinstance(attrs.get(name), kind) else blank for attrs in described]
        coords[name] = ("model", text(values) if blank == "" else np.array(values, float))
    return coords
