"""Move arrays between NumPy and a device, and bring responses to a safe scale."""

import dataclasses
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from meg_xr.errors import InputError

Array = Any


def check_device(device: str) -> None:
    """``cpu`` is NumPy, ``cuda`` or ``cuda:N`` a GPU, and ``torch`` the GPU's code path on the CPU."""
    if device not in ("cpu", "torch", "cuda") and not (device[:5] == "cuda:" and device[5:].isdigit()):
        raise InputError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'torch', not {device!r}.")


def to_device(value: Any, device: str) -> Any:
    """Move the floating-point arrays in ``value``, at any depth. Indices and masks stay in NumPy."""
    if device == "cpu":
        return value
    import torch

    if device != "torch" and not torch.cuda.is_available():
        raise InputError(f"device={device!r} was asked for, but torch finds no GPU on this machine.")
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return torch.tensor(value, device="cpu" if device == "torch" else device)
    if isinstance(value, list):
        return [to_device(item, device) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value)(**{name: to_device(item, device) for name, item in vars(value).items()})
    return value


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def like(values: np.ndarray, other: Array) -> Array:
    """``values`` with the library, device and type of ``other``."""
    return array_namespace(other).asarray(values, dtype=other.dtype, device=other.device)


def column_dots(left: Array, right: Array) -> Array:
    """Sum over the rows of ``left * right``, without forming it."""
    return array_namespace(left).einsum("ij,ij->j", left, right)


def normalise(responses: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centre each column and bring its range to about 1, since squares of teslas underflow in float32.

    Returns the new (word, target) array, and each target's shift and scale. A flat or NaN target
    becomes zeros, and its scale is NaN.
    """
    spread = responses.max(axis=0).astype(np.float64) - responses.min(axis=0)
    live = spread > 0
    shift = responses.mean(axis=0)
    scale = np.exp2(np.ceil(np.log2(np.where(live, spread, 1))))
    centred = responses - shift
    centred *= (1 / scale).astype(centred.dtype)
    if not live.all():
        centred[:, ~live] = 0
    return centred.astype(dtype, copy=False), shift, np.where(live, scale, np.nan)
