"""How much of a joint model's score each feature space accounts for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from meg_xr.encoding.fit import encode
from meg_xr.encoding.models import check_bands
from meg_xr.schema import check_dims, coords_on, labelled, text
from meg_xr.store import Location


def partition_variance(
    epochs: xr.DataArray,
    features: xr.DataArray,
    *,
    name: str = "joint",
    folds: Any = "story",
    alphas: Any = None,
    device: str = "cpu",
    out: Location | None = None,
) -> xr.Dataset:
    """Each band's ``unique`` and ``shared`` variance in a joint model, along the dimension ``space``.

    ``features`` has a ``band`` coordinate, as from ``features.joint``. The joint model, each band alone and
    the joint model without each band are fitted as by ``encode``, whose stored fits they share.
    """
    check_dims(features, f"Features {name!r}", ("word", "feature"), ("subject",))
    of_feature = text(features.band.values if "band" in features.coords and features.band.ndim else [])
    bands = list(dict.fromkeys(of_feature))
    check_bands(name, len(bands), parted=True)
    alone = {band: (band,) for band in bands}
    without = {band: tuple(other for other in bands if other != band) for band in bands}
    subsets: Mapping[tuple[str, ...], str] = {
        subset: f"{name} ({' + '.join(subset)})" for subset in (*alone.values(), *without.values())
    } | {tuple(bands): name}
    models = {label: features.isel(feature=np.isin(of_feature, subset)) for subset, label in subsets.items()}
    scores = encode(epochs, models, folds=folds, alphas=alphas, device=device, out=out)
    joint = scores.r2.sel(model=[name] * len(bands)).values
    unique = joint - scores.r2.sel(model=[subsets[without[band]] for band in bands]).values
    shared = scores.r2.sel(model=[subsets[alone[band]] for band in bands]).values - unique
    coords = coords_on(scores, "subject", "sensor", "time") | {
        "space": text(f"{name}: {band}" for band in bands),
        "joint": ("space", text([name] * len(bands))),
        "band": ("space", text(bands)),
    }
    attrs = {key: value for key, value in scores.attrs.items() if key != "features"}
    return labelled({"r2_joint": joint, "unique": unique, "shared": shared}, coords).assign_attrs(attrs)
