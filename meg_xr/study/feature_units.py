"""A study's feature spaces: their outlines, the units that compute them, and the arrays that those store."""

import json
import math
from collections.abc import Mapping
from functools import partial
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.features import kinds
from meg_xr.features.kinds import KINDS
from meg_xr.features.orthography import SENTENCE_COLUMNS
from meg_xr.features.windows import Batch, Encoder, Piece, Window
from meg_xr.scheduling import Task, Unit, Work, raise_failures
from meg_xr.schema import coords_on, text
from meg_xr.store import Output, Result, file_digest
from meg_xr.study.options import Study
from meg_xr.study.spaces import Space

_TEXT_COLUMNS = ("text", "story", "written", "separator", "timed", *SENTENCE_COLUMNS)
_WORDS_PER_TASK = 250


def outline_features(study: Study, words: pd.DataFrame) -> dict[str, xr.DataArray]:
    """Every space with its labels and stand-in values. Refuses the settings that computing it would.

    Only a parse could tell the columns of ``pos`` and ``dep``, so theirs are estimates. A space that enters by
    content has its real values. The others' attributes are what they told `kinds.outlining`.
    """
    outlines: dict[str, xr.DataArray] = {}
    for name, space in study.spaces.items():
        try:
            outlines[name] = _outline(space, _table(space, words), outlines).rename(name)
        except InputError as error:
            raise InputError(f"Feature space {name!r}: {error}") from error
    return outlines


def _outline(space: Space, words: pd.DataFrame, outlines: Mapping[str, xr.DataArray]) -> xr.DataArray:
    if KINDS[space.kind].by_content:
        return space.build({}, words=words)
    paths = [value for value in space.options.values() if isinstance(value, Path)]
    for path in (path for path in paths if not path.exists()):
        raise InputError(f"{path} does not exist. Check the path in the study file.")
    # Lazy parts are joined without being copied.
    parts = {name: outlines[name].copy(data=dask.array.zeros(outlines[name].shape)) for name in space.needs()}
    with kinds.outlines() as needs:
        built = space.build(parts, words=words).transpose("word", "feature")
    needs["files"] += [file for path in paths for file in [path, *sorted(path.rglob("*"))] if file.is_file()]
    return xr.DataArray(np.broadcast_to(np.float32(0), built.shape), built.coords, built.dims, attrs=needs)


def plan_features(
    study: Study, words: pd.DataFrame, outlines: Mapping[str, xr.DataArray], out: str | None
) -> Work[dict[str, xr.DataArray]]:
    """A unit for each space. Its value is every space, lazily, by name."""
    units: dict[str, Unit] = {}
    passes = _passes(study, words, outlines)
    for name, space in study.spaces.items():
        kind, outline = KINDS[space.kind], outlines[name]
        if kind.by_content:
            call, memory = (_pack, outline, words[[]]), 0.0
            inputs: dict[str, Any] = {"values": outline.values, "columns": outline["feature"].values}
        else:
            table, parts, needs = _table(space, words), [units[part] for part in space.needs()], outline.attrs
            build = (_build, space, table, parts, study.compute.device, *needs["revisions"][:1])
            call, memory = passes.get(name, (build, needs["memory"]))
            inputs = space.options | {library: metadata.version(library) for library in kind.libraries}
            inputs["files"] = [(file.name, out and file_digest(file, out)) for file in needs["files"]]
            inputs |= {"words": table, "revisions": needs["revisions"], "parts": [one.key for one in parts]}
        size, assumed = 4 * outline.size, partial(_pack, outline, words)
        costs: dict[str, Any] = {"memory": memory + 6 * size, "size": size, "assumed": assumed}
        units[name] = Unit(*call, kind="features", label=name, inputs=inputs | {"kind": space.kind}, **costs)

    def collect(results: dict[Any, Any]) -> dict[str, xr.DataArray]:
        raise_failures({unit: results[unit] for unit in units.values()})
        return {
            name: _unpack(results[unit], results[unit].lazy("values"), words).rename(name)
            for name, unit in units.items()
        }

    return Work(list(units.values()), collect)


def _table(space: Space, words: pd.DataFrame) -> pd.DataFrame:
    """The part of the table that a space may read, so that a changed onset does not redo a parse."""
    kind, wanted = KINDS[space.kind], {*_TEXT_COLUMNS, str(space.options.get("sentence"))}
    if "words" in kind.parameters and not kind.text_only:
        return words
    return words.loc[:, [name in wanted or str(name).lower() in wanted for name in words]]


def _passes(study: Study, words: pd.DataFrame, outlines: Mapping[str, xr.DataArray]) -> dict[str, Any]:
    """For each contextual space, the call that joins it from a shared pass, and the bytes of that pass's vectors.

    There is a pass per model and window length. One task tokenises it, and its batches are dealt out among others.
    """
    shared: dict[tuple[Any, ...], dict[str, Window]] = {}
    for name, space in study.spaces.items():
        if space.kind == "contextual":
            window = Window(*(space.options[key] for key in Window._fields))
            settings = [space.options[key] for key in ("model", "untrained", "seed", "precision")]
            settings += [study.compute.device, *outlines[name].attrs["revisions"]]
            shared.setdefault((*settings, window.context), {})[name] = window
    calls, encoders, n_tasks = dict[str, Any](), dict[Any, Task](), math.ceil(len(words) / _WORDS_PER_TASK)
    for (*settings, _), windows in shared.items():
        first, size = next(iter(windows)), sum(4 * outlines[name].size for name in windows)
        table, memory = _table(study.spaces[first], words), outlines[first].attrs["memory"] + size / n_tasks
        arguments = (*settings, tuple(sorted({window.layer for window in windows.values()})))
        # As a task's value, an encoder reaches each worker once, and goes with its weights after its last use.
        encoder = encoders.setdefault(arguments, Task(Encoder, *arguments))
        batches = Task(Encoder.batches, encoder, table, windows)
        shares = [Task(_encode, encoder, batches, n, n_tasks, memory=memory) for n in range(n_tasks)]
        calls |= {name: ((_join, encoder, table, {name: windows[name]}, shares), size) for name in windows}
    return calls


def _encode(encoder: Encoder, batches: list[Batch], share: int, n_shares: int) -> list[Piece]:
    return list(encoder.read(batches[share::n_shares]))


def _join(encoder: Encoder, words: pd.DataFrame, window: dict[str, Window], shares: list[Any]) -> Output:
    (space,) = encoder.join(words, window, chain(*shares)).values()
    return _pack(space, words)


def _build(
    space: Space, words: pd.DataFrame, results: list[Result], device: str, revision: str | None = None
) -> Output:
    arrays = (_unpack(result, result.read("values"), words) for result in results)
    parts = dict(zip(space.needs(), arrays, strict=True))
    return _pack(space.build(parts, words=words, device=device, revision=revision), words)


def _pack(space: xr.DataArray, words: pd.DataFrame) -> Output:
    """The values, with the rows of ``words`` that they are for."""
    space = space.transpose("word", "feature")
    labels = {str(name): coord.values.tolist() for name, coord in coords_on(space, "feature").items()}
    attrs = json.loads(json.dumps({"attrs": space.attrs, "labels": labels}, default=str))
    return Output({"values": space.values, "rows": words.index.get_indexer(space.indexes["word"])}, attrs)


def _unpack(result: Result, values: Any, words: pd.DataFrame) -> xr.DataArray:
    own = words.iloc[result.read("rows")]
    coords: dict[str, Any] = {"word": own.index.to_numpy()}
    coords |= {name: ("word", text(own[name].tolist())) for name in ("text", "story")}
    coords |= {"timed": ("word", own["timed"].to_numpy(bool))} if "timed" in own else {}
    coords |= {name: ("feature", labels) for name, labels in result.attrs["labels"].items()}
    return xr.DataArray(values, dims=("word", "feature"), coords=coords, attrs=result.attrs["attrs"])
