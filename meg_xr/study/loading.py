"""Read a study file, and say in which line anything is wrong."""

import copy
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from meg_xr.errors import InputError
from meg_xr.study import options, spaces
from meg_xr.study.fields import suggestion

MAX_BYTES = 2_000_000
_MAX_VALUES = 200_000  # aliases can make a small file describe a huge one
_MAX_DEPTH = 20
_SECTIONS = {key.rpartition(".")[2]: model for key, model in options.SECTIONS.items()}
Where = tuple[str | int, ...]


class _Loader(yaml.SafeLoader):
    """Knows that 1e-3 is a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), None)


class _Reader:
    """YAML as text, lists and mappings. YAML's own typing would read subject 010 as 8 and the word no as false."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Where, int] = {}

    def convert(self, node: yaml.Node, where: Where = ()) -> Any:
        self.lines.setdefault(where, node.start_mark.line + 1)
        if len(self.lines) > _MAX_VALUES or len(where) > _MAX_DEPTH:
            raise InputError(
                f"{self.path} holds over {_MAX_VALUES:,} values, or nests over {_MAX_DEPTH} deep."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*where, number)) for number, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            if where[:2] == ("compute", "jobs") and node.tag.endswith((":bool", ":int")):
                # dask-jobqueue has no schema to convert by. A time such as 1:00:00 stays text.
                return node.value if ":" in node.value else yaml.safe_load(node.value)
            return None if node.tag.endswith(":null") else node.value
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{self.path}, line {line}: put a name that starts with {{ or [ in quotes.")
            if key.value in mapping:
                raise InputError(f"{self.path}, line {line}: {key.value!r} is given twice. Keep one.")
            self.lines[*where, key.value] = line
            converted = self.convert(value, (*where, key.value))
            if key.tag.endswith(":merge") and isinstance(converted, dict):
                merged |= converted
            else:
                mapping[key.value] = converted
        mapping = merged | mapping
        is_users = where[:1] in [("models",), ("features",)] and mapping.get("kind") == "python"
        return mapping | self._typed(node) if is_users else mapping

    def _typed(self, node: Any) -> dict[str, Any]:
        """The keywords for a user's function, which has no schema to convert by."""
        loader, node = _Loader(""), copy.deepcopy(node)
        try:
            loader.flatten_mapping(node)
            own = [
                (key.value, value) for key, value in node.value if key.value not in spaces.Space.model_fields
            ]
            return {key: loader.construct_object(value, deep=True) for key, value in own}
        except (yaml.YAMLError, ValueError) as error:
            cause = getattr(error, "problem", error)
            raise InputError(
                f"{self.path}, line {node.start_mark.line + 1}: not valid YAML ({cause})."
            ) from error

    def explain(self, problem: Any, given: dict[str, Any]) -> str:
        """One of pydantic's errors. Its path also names union members, which are not in the file."""
        where: Where = ()
        for step in problem["loc"]:
            where = (*where, step) if (*where, step) in self.lines else where
        kind, last = problem["type"], str(problem["loc"][-1]) if problem["loc"] else ""
        if kind == "extra_forbidden":
            parent = next((step for step in reversed(problem["loc"][:-1]) if isinstance(step, str)), "")
            models = [_SECTIONS.get(parent, options.Study)]
            if len(problem["loc"]) > 2 and (section := problem["loc"][0]) in ("models", "features"):
                models = [spaces.Space, spaces.options_of(given[section][parent]["kind"])]
            known = [field.alias or name for model in models for name, field in model.model_fields.items()]
            cause = f"unknown key. {suggestion(last, known)}"
        elif kind == "missing":
            cause = f"{last!r} is missing." if not last.isdigit() else "too few items."
        elif kind == "value_error":
            cause = str(problem["ctx"]["error"])
        else:
            cause = f"{problem['msg']}, not {problem['input']!r:.80}."
        place = f", line {self.lines[where]} ({'.'.join(map(str, where))})" if where else ""
        return f"{self.path}{place}: {cause}"


def load_study(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> options.Study:
    """The validated study. ``overrides`` maps dotted keys, such as ``compute.workers``, to new values."""
    path = Path(path)
    reader = _Reader(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES / 1e6:g} MB, so it is not a study file.")
        root = yaml.compose(content, _Loader)
    except OSError as error:
        raise InputError(
            f"Cannot read the study file {path}: {error.strerror}. `meg-xr init` writes one."
        ) from error
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{path}, line {mark.line + 1 if mark else 1}: not valid YAML ({cause}).") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"{path} cannot be read as YAML ({str(error).splitlines()[0]}). Save it as UTF-8."
        ) from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(
            f"{path} must hold keys and values, such as 'out: results'. `meg-xr init` writes one."
        )
    given = reader.convert(root)
    # A heading whose lines are all comments.
    for name in ("preprocessing", "features", "encoding", "test", "compute"):
        if given.get(name, "") is None:
            del given[name]
    overrides, compute = overrides or {}, given.get("compute")
    if isinstance(compute, dict) and "compute.cluster" in overrides:
        # Sizes meant for one kind of cluster do not carry over to another, so a SLURM study runs on a laptop.
        is_same = overrides["compute.cluster"] == compute.get("cluster", "local")
        for name in ("scheduler", *(() if is_same else ("workers", "cores", "memory"))):
            compute.pop(name, None)
    for key, value in overrides.items():
        section, _, name = key.rpartition(".")
        if isinstance(target := given.setdefault(section, {}) if section else given, dict):
            target[name] = value
    data = given.get("data")
    context = {"folder": path.resolve().parent, "bids": data.get("bids") if isinstance(data, dict) else None}
    try:
        return options.Study.model_validate(given, context=context)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(reader.explain(first, given)) from error
