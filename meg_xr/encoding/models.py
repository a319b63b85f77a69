"""Feature spaces joined to the epochs by label, and the coordinates that describe them."""

import numbers
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.encoding.responses import Subject
from meg_xr.errors import InputError
from meg_xr.scheduling import Parcel, ship
from meg_xr.schema import MODEL_COORDS, check_dims, text
from meg_xr.store import Location, digest

MAX_FEATURES = 100_000

Features = xr.DataArray | Mapping[str, xr.DataArray]
Components = int | Mapping[str, int] | None


@dataclass
class Rows:
    """The features of one subject's rows."""

    table: Parcel
    index: np.ndarray
    content: str

    def load(self) -> np.ndarray:
        values = self.table.load()
        return values if np.array_equal(self.index, np.arange(len(values))) else values[self.index]


@dataclass
class Model:
    name: str
    n_features: int
    rows: dict[str, Rows]  # by subject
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


def _positions(name: str, features: xr.DataArray, words: xr.Dataset, needed: np.ndarray) -> np.ndarray:
    """Where each of the epochs' words is in the features."""
    positions = features.indexes["word"].get_indexer(words.indexes["word"])
    texts = text(words.text.values) if "text" in words.coords else None
    if len(lacking := needed[positions[needed] < 0]):
        first = f"{words.word.values[lacking[0]]}" + ("" if texts is None else f', "{texts[lacking[0]]}"')
        raise InputError(
            f"Features {name!r} lack {len(lacking)} of the epochs' words (first: {first}). Compute them from "
            "the same word table, or select those words from the epochs."
        )
    if texts is not None and "text" in features.coords and features.text.dims == ("word",):
        theirs = text(features.text.values)[positions]
        if len(other := needed[theirs[needed] != texts[needed]]):
            raise InputError(
                f"Features {name!r} and the epochs disagree on {len(other)} words (first: "
                f'{words.word.values[other[0]]} is "{theirs[other[0]]}" in the features and "{texts[other[0]]}" '
                "in the epochs). Compute both from the same word table."
            )
    return positions


def check_width(name: str, width: int) -> None:
    if width > MAX_FEATURES:
        raise InputError(f"Features {name!r} have {width:,} columns; the limit is {MAX_FEATURES:,}.")


def check_bands(name: str, n_bands: int, *, reduced: bool = False, parted: bool = False) -> None:
    """Refuse to reduce a model of several bands, or to partition a model of one."""
    if reduced and n_bands > 1:
        raise InputError(f"components cannot reduce {name!r}, which has a penalty per band.")
    if parted and n_bands < 2:
        raise InputError(
            f"Features {name!r} need two or more bands to partition. Build them with features.joint."
        )


def join(name: str, features: Any, words: xr.Dataset, subjects: list[Subject], out: Location | None) -> Model:
    """Match ``features`` to every subject's rows. Words that nobody has may be absent or NaN."""
    check_dims(features, f"Features {name!r}", ("word", "feature"), ("subject",))
    check_width(name, features.sizes["feature"])
    positions = _positions(name, features, words, np.unique(np.concatenate([one.words for one in subjects])))
    features = features.transpose(..., "word", "feature")
    tables = [(features.data, subjects)]
    if "subject" in features.dims:
        theirs = list(text(features.subject.values))
        if lacking := [one.label for one in subjects if one.label not in theirs]:
            raise InputError(f"Features {name!r} lack subject {lacking[0]}. They have: {', '.join(theirs)}.")
        tables = [(features.data[theirs.index(one.label)], [one]) for one in subjects]
    rows = {}
    for table, users in tables:
        values = Parcel(table).load()
        parcel = Parcel(ship(table, out, f"features {name}"))
        seen: dict[bytes, Rows] = {}
        for subject in users:
            index = positions[subject.words]
            if index.tobytes() not in seen:
                used = values[index]
                if not np.isfinite(used).all():
                    row, column = np.argwhere(~np.isfinite(used))[0]
                    raise InputError(
                        f"Features {name!r} hold {used[row, column]} at word {features.word.values[index[row]]}, "
                        f"feature {features.feature.values[column]}. Give it a value, or drop that epoch."
                    )
                seen[index.tobytes()] = Rows(parcel, index, digest(used))
            rows[subject.label] = seen[index.tobytes()]
    bands = (
        pd.factorize(text(features.band.values))[0]
        if "band" in features.coords and features.band.ndim
        else None
    )
    bands = bands if bands is not None and bands.max() else None
    labels = pd.Index(text(features.word.values), dtype=object), text(features.feature.values)
    return Model(name, features.sizes["feature"], rows, bands, None, features.attrs, *labels)


def reduce_models(models: list[Model], components: Components) -> None:
    names = [model.name for model in models]
    wanted = components if isinstance(components, Mapping) else dict.fromkeys(names, components)
    for name, count in wanted.items():
        if name not in names:
            raise InputError(
                f"components names {name!r}, which is not a model. The models are: {', '.join(names)}."
            )
        if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
            raise InputError(f"components must be a positive whole number, not {count!r}.")
        model = models[names.index(name)]
        check_bands(name, 1 if model.bands is None else model.bands.max() + 1, reduced=count is not None)
        model.components = None if count is None else int(count)


def model_coords(models: list[Model]) -> dict[Hashable, Any]:
    """``model``, and its descriptors. All are always there, so that results of different calls concatenate."""
    coords: dict[Hashable, Any] = {"model": text(model.name for model in models)}
    described = [model.attrs | {"components": model.components} for model in models]
    for name, blank in (MODEL_COORDS | {"components": np.nan}).items():
        kind = str if blank == "" else numbers.Real
        values = [attrs[name] if isinstance(attrs.get(name), kind) else blank for attrs in described]
        coords[name] = ("model", text(values) if blank == "" else np.array(values, float))
    return coords
