"""Compute a study's feature spaces as stored units, with one transformer pass per window length."""

import json
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import pandas as pd
import xarray as xr

from meg_xr import features
from meg_xr.scheduling import Task, Unit, run
from meg_xr.schema import coords_on, text
from meg_xr.store import Output, Result
from meg_xr.study.options import Study
from meg_xr.study.spaces import Contextual, Space

# Raise it when a feature function gives other values or attributes, so that stored units are redone.
_VERSION = 2


def _pack(space: xr.DataArray, words: pd.DataFrame) -> Output:
    """The values, with the rows of ``words`` that they are for."""
    space = space.transpose("word", "feature")
    labels = {str(name): coord.values.tolist() for name, coord in coords_on(space, "feature").items()}
    attrs = json.loads(json.dumps({"attrs": space.attrs, "labels": labels}, default=str))
    return Output({"values": space.values, "rows": words.index.get_indexer(space.indexes["word"])}, attrs)


def _unpack(result: Result, values: Any, words: pd.DataFrame) -> xr.DataArray:
    own = words.iloc[result.read("rows")]
    coords: dict[str, Any] = {"word": own.index.to_numpy()}
    coords |= {name: ("word", text(own[name])) for name in ("text", "story")}
    coords |= {"timed": ("word", own["timed"].to_numpy(bool))} if "timed" in own else {}
    coords |= {name: ("feature", labels) for name, labels in result.attrs["labels"].items()}
    return xr.DataArray(values, dims=("word", "feature"), coords=coords, attrs=result.attrs["attrs"])


def _build(space: Space, words: pd.DataFrame, results: list[Result], device: str) -> Output:
    parts = {
        name: _unpack(one, one.read("values"), words)
        for name, one in zip(space.needs(), results, strict=True)
    }
    return _pack(space.build(words, parts, device), words)


def _transform(
    words: pd.DataFrame, settings: dict[str, Any], windows: dict[str, features.Window]
) -> dict[str, Output]:
    return {
        name: _pack(space, words)
        for name, space in features.contextual_many(words, windows=windows, **settings).items()
    }


def _pick(outputs: dict[str, Output], name: str) -> Output:
    return outputs[name]


def feature_memory(space: Space, n_words: int, width: int) -> float:
    return space.memory() + 6 * 4 * n_words * width


def build_features(study: Study, words: pd.DataFrame, widths: Mapping[str, int]) -> dict[str, xr.DataArray]:
    """Every space of the study, lazily, by name."""
    units: dict[str, Unit] = {}
    passes: dict[str, Task] = {}
    for name, space in study.spaces.items():
        table, sources = space.columns(words), space.sources(words, study.out)
        parts = [units[part] for part in space.needs()]
        memory = feature_memory(space, len(words), widths[name])
        call: tuple[Any, ...] = (_build, space, table, parts, study.compute.device)
        if isinstance(space, Contextual):
            settings = space.model_dump(include={"model", "untrained", "seed", "precision"})
            settings |= {"revision": sources, "device": study.compute.device}
            shared = Task(_transform, table, settings, {}, memory=memory)
            shared = passes.setdefault(repr((settings, space.context)), shared)
            shared.args[2][name] = space.window()
            shared.memory += 4 * len(words) * widths[name]
            call, memory = (_pick, shared, name), 0
        inputs = {
            "kind": space.kind,
            **space.keywords(),
            "words": table,
            "files": sources,
            "version": _VERSION,
        }
        inputs |= {library: metadata.version(library) for library in space.libraries}
        inputs["parts"] = [part.key for part in parts]
        units[name] = Unit(*call, kind="features", label=name, inputs=inputs, memory=memory)
    # The longest windows start first, so that the workers finish together.
    longest = sorted(passes.values(), key=lambda task: -next(iter(task.args[2].values())).context)
    results = run([*longest, *units.values()], study.out)
    return {
        name: _unpack(results[unit], results[unit].lazy("values"), words).rename(name)
        for name, unit in units.items()
    }
