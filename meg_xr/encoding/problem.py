"""Epochs, features and folds, checked against each other. Fits and tests both start here."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from meg_xr.encoding.folds import Folds, heard_order, make_folds
from meg_xr.encoding.models import Components, Features, Model, join, model_coords, named, reduce_models
from meg_xr.encoding.responses import Subject, read_subjects, standard_epochs
from meg_xr.errors import InputError
from meg_xr.kernels.arrays import check_device
from meg_xr.schema import coords_on
from meg_xr.store import Folder, Location, library_versions

_CARRIED_ATTRS = ("inventory", "preprocessing", "reading", "simulated")
NO_FOLDS = Folds(np.zeros(0), np.zeros(0, int), [], "no folds")  # for an analysis that holds nothing out


@dataclass
class Problem:
    epochs: xr.DataArray  # (subject, word, session, sensor, time), with the words as given
    words: xr.Dataset  # the coordinates on `word`, in heard order
    subjects: list[Subject]
    models: list[Model]
    folds: Folds
    device: str
    out: Location | None

    def join(self, features: xr.DataArray, name: str | None = None) -> Model:
        """Further features for the same words, by default a nuisance."""
        name = name or str(getattr(features, "name", None) or "nuisance")
        return join(name, features, self.words, self.subjects, self.out)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """(model, subject, sensor, time)"""
        return len(self.models), len(self.subjects), *self.epochs.shape[3:5]  # type: ignore[return-value]

    def coords(self, *, models: bool = True) -> dict[Hashable, Any]:
        own = {
            name: coord
            for dim in ("subject", "sensor", "time")
            for name, coord in coords_on(self.epochs, dim).items()
        }
        return own | (model_coords(self.models) if models else {})

    def attrs(self, **settings: Any) -> dict[str, str]:
        """What a result records of its origin. Structured values are JSON, which every format can hold."""
        described = {
            model.name: {str(key): value for key, value in model.attrs.items()} for model in self.models
        }
        recorded = settings | {"features": described, "versions": library_versions()}
        carried = {name: self.epochs.attrs[name] for name in _CARRIED_ATTRS if name in self.epochs.attrs}
        return carried | {name: json.dumps(value, default=str) for name, value in recorded.items()}


def make_problem(
    epochs: xr.DataArray,
    features: Features,
    folds: Any,
    components: Components,
    device: str,
    out: Location | None,
) -> Problem:
    check_device(device)
    epochs, spaces = standard_epochs(epochs), named(features)
    if out is not None:
        Folder.check(out)
    order = heard_order(epochs.indexes["word"])
    words = xr.Dataset(coords=coords_on(epochs, "word")).isel(word=order)
    if epochs.time.dtype.kind not in "fiu":
        raise InputError(f"The epochs' times must be numbers of seconds, not {epochs.time.dtype}.")
    seconds = float(np.ptp(epochs.time.values)) if "time" in epochs.coords else 0.0
    folding = NO_FOLDS if folds is NO_FOLDS else make_folds(folds, words, order, seconds)
    subjects = read_subjects(epochs, order, out)
    models = [join(name, space, words, subjects, out) for name, space in spaces.items()]
    reduce_models(models, components)
    return Problem(epochs, words, subjects, models, folding, device, out)
