"""Names for the content of lazy arrays, found without reading them.

Dask's own names will not do: they take a function by its name, and so outlive an edit of its body, of the
globals it reads or of the files it opens. Here an array has a name only if every step from the stored
chunks merely selects or arranges values, and the name is built from those steps and the chunks' checksums.
"""

import dataclasses
import operator
from functools import cache
from typing import Any

import dask
import numpy as np

from meg_xr.store.digests import code_digest, digest
from meg_xr.store.folder import library_versions
from meg_xr.store.units import ChunkReader

_ARRANGING = {
    "_operator.getitem": operator.getitem,
    "numpy.transpose": np.transpose,
    "numpy.reshape": np.reshape,
}
# Should Dask rename one of these, the arrays that use it are read again, which is slow but right.
_DASKS_ARRANGING = {
    "dask.array.chunk.getitem",
    "dask.array._shuffle._getitem",
    "dask.array._shuffle.concatenate_arrays",
    "dask.array.core.concatenate3",
    "dask._task_spec._identity_cast",
    "dask._task_spec.NestedContainer.to_container",
}


class _Opaque(Exception):
    """A step whose result its description does not fix."""


def lazy_digest(array: Any) -> str | None:
    """A name that fixes the content of a selection from stored units, or None for any other array."""
    if not dask.is_dask_collection(array):
        return None
    try:
        from dask._task_spec import Alias, DataNode, Task, TaskRef, convert_legacy_graph
    except ImportError:  # Dask has no public way to read its older form of task
        return None

    keys = list(dask.core.flatten(array.__dask_keys__()))
    graph = convert_legacy_graph(dict(array.dask.cull(set(keys))))

    @cache
    def of_key(key: Any) -> str:
        if key not in graph:
            raise _Opaque
        return digest(describe(graph[key]))

    def describe(part: Any) -> Any:
        if isinstance(part, TaskRef | Alias):
            return of_key(part.target if isinstance(part, Alias) else part.key)
        if isinstance(part, DataNode):
            return _plain(part.value)
        if isinstance(part, Task):
            options = {name: describe(value) for name, value in part.kwargs.items()}
            return [_step(part.func), [describe(argument) for argument in part.args], options]
        return _plain(part)

    try:
        return digest([of_key(key) for key in keys], array.chunks, code_digest(), library_versions())
    except (_Opaque, RecursionError):
        return None


def _step(function: Any) -> Any:
    if type(function) is ChunkReader:
        return function.content
    if type(function).__module__.startswith("meg_xr.") and dataclasses.is_dataclass(function):
        # A step of our own, whose code is in the name. Holding numbers alone, it can point to no file.
        fields = [getattr(function, field.name) for field in dataclasses.fields(function)]
        return [type(function).__module__, type(function).__name__, _plain(fields)]
    name = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
    # A wrapper can borrow a function's name, but not its identity or the module that it was compiled in.
    is_dasks = getattr(function, "__globals__", {}).get("__name__") == getattr(function, "__module__", "")
    if _ARRANGING.get(name) is function or (is_dasks and name in _DASKS_ARRANGING):
        return name
    raise _Opaque


def _plain(value: Any) -> Any:
    """Numbers, indices and containers of them, with their types: x[0, 1] is not x[[0, 1]]."""
    if type(value) in (list, tuple):
        return [type(value).__name__, *map(_plain, value)]
    if type(value) is slice:
        return ["slice", value.start, value.stop, value.step]
    if value is Ellipsis or value is list or value is tuple:
        return repr(value)
    if value is None or isinstance(value, int | float | np.integer):
        return [type(value).__name__, value]
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    raise _Opaque
