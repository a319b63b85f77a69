"""Kinds of value that study files hold: paths, names and lists."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

from dask.utils import parse_bytes
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

_BIDS_URI = "bids::"
Item = TypeVar("Item")


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


def suggestion(wrong: str, known: list[str]) -> str:
    close = get_close_matches(wrong.lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def _resolve(value: Any, info: ValidationInfo) -> Any:
    """A path counts from the study file's folder or, after ``bids::``, from the dataset's root."""
    if not isinstance(value, str) or info.context is None:
        return value
    if not value.startswith(_BIDS_URI):
        return (info.context["folder"] / Path(value).expanduser()).resolve()
    if not isinstance(root := info.context["bids"], str) or root.startswith(_BIDS_URI):
        raise ValueError(f"{_BIDS_URI} needs data.bids")
    return _resolve(root, info) / value.removeprefix(_BIDS_URI)


def _resolve_if_there(value: str, info: ValidationInfo) -> str:
    path = Path(_resolve(value, info))
    return str(path) if path.exists() else value


def _resolve_unless_url(value: str, info: ValidationInfo) -> str:
    return value if "://" in value else str(_resolve(value, info))


def _bytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"\d+(\.\d+)? ?[kMGT]i?B?", value, re.IGNORECASE):
        raise ValueError("give an amount with its unit, such as 4GB")
    return parse_bytes(value)


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


FilePath = Annotated[Path, BeforeValidator(_resolve)]
NameOrPath = Annotated[str, AfterValidator(_resolve_if_there)]
SearchPath = Annotated[str, AfterValidator(lambda value, info: str(_resolve(value, info)))]
PathOrUrl = Annotated[str, Field(min_length=1), AfterValidator(_resolve_unless_url)]
Bytes = Annotated[int, BeforeValidator(_bytes), Field(gt=0)]
Listed = Annotated[list[Item], BeforeValidator(listed)]
OneOrMore = Annotated[list[Item], BeforeValidator(listed), Field(min_length=1)]
