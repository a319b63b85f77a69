"""A feature space of a study. Its keys, and their types and defaults, are the parameters of its kind's function."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import xarray as xr
from pydantic import PositiveInt, ValidationInfo, create_model, model_validator

from meg_xr.features import kinds
from meg_xr.features.kinds import KINDS
from meg_xr.study import fields
from meg_xr.study.fields import OneOrMore, Options, listed, suggestion

_FROM_THE_RUN = ("words", "device", "revision")
# Arrays are other spaces, which a study file gives by name.
_PARTS: dict[Any, Any] = {xr.DataArray: str, Mapping[str, xr.DataArray]: OneOrMore[str]}
_IN_A_FILE = {**_PARTS, kinds.NameOrPath: fields.NameOrPath, kinds.SearchPath: fields.SearchPath}


def _field(parameter: Parameter, *, is_axis: bool) -> tuple[Any, Any]:
    """The type and default that a parameter has in a study file."""
    given: Any = Any if parameter.annotation is Parameter.empty else parameter.annotation
    default = ... if parameter.default is Parameter.empty else parameter.default
    members = get_args(given) if get_origin(given) in (Union, UnionType) else (given,)
    given = next((_IN_A_FILE[one] for one in members if one in _IN_A_FILE), given)
    items = [get_args(one)[0] for one in members if get_origin(one) in (Sequence, list)]
    if any((get_origin(one) or one) in (Path, os.PathLike) for one in members):
        given = fields.FilePath
    elif items or is_axis:
        default = default if default in (..., None) else listed(default)
        many: Any = fields.Listed if default == [] else OneOrMore
        given = many[items[0] if items else given]
    return given | None if NoneType in members else given, default


@cache
def options_of(name: str) -> type[Options]:
    """The keys that a kind takes besides those of every `Space`. A function with ``**options`` takes any."""
    kind = KINDS[name]
    named = {key: one for key, one in kind.parameters.items() if one.kind is not one.VAR_KEYWORD}
    typed: dict[str, Any] = {
        key: _field(one, is_axis=key in kind.grid) for key, one in named.items() if key not in _FROM_THE_RUN
    }
    extra = "forbid" if len(named) == len(kind.parameters) else "allow"
    return create_model(name, __base__=Options, __cls_kwargs__={"extra": extra}, **typed)


class Space(Options, extra="allow"):
    kind: str
    """One of the kinds below, which says what other keys there are."""
    beyond: str | None = None
    """Test this model for prediction beyond that feature space."""
    components: PositiveInt | None = None
    """Reduce it to this many principal components, fitted on the training words."""
    save: OneOrMore[Literal["weights", "predictions"]] | None = None
    """Keep its weights or held-out predictions in `results.zarr`."""
    partition: bool = False
    """For a model with bands, such as a `joint`: also find each band's unique and shared variance."""

    @model_validator(mode="before")
    @classmethod
    def _by_kind(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        if "kind" not in given:
            raise ValueError("'kind' is missing.")
        if (name := str(given["kind"])) not in KINDS:
            raise ValueError(f"unknown kind {name!r}. {suggestion(name, sorted(KINDS))}")
        own = {key: value for key, value in given.items() if key not in cls.model_fields}
        return given | dict(options_of(name).model_validate(own, context=info.context))

    @property
    def options(self) -> dict[str, Any]:
        """The keys of its kind, defaults included."""
        return self.model_extra or {}

    def needs(self) -> list[str]:
        """The spaces that this one is made from."""
        keys = [key for key, one in KINDS[self.kind].parameters.items() if one.annotation in _PARTS]
        return [name for key in keys for name in listed(self.options[key])]

    def build(self, parts: Mapping[str, xr.DataArray], **from_the_run: Any) -> xr.DataArray:
        """Call the kind's function, with those of ``words``, ``device`` and ``revision`` that it takes."""
        kind, keywords = KINDS[self.kind], dict(self.options)
        words = [from_the_run.pop("words")] if "words" in kind.parameters else []
        for key, one in kind.parameters.items():
            if one.annotation in _PARTS:
                given = keywords.pop(key)
                keywords[one.name] = parts[given] if isinstance(given, str) else {n: parts[n] for n in given}
            elif key in from_the_run or key != one.name:
                keywords[one.name] = keywords.pop(key, from_the_run.get(key))
        return kind.function(*words, **keywords)
