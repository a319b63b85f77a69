"""The kinds of feature space that a study can name. A function becomes one with the decorator `kind`."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# A study resolves any path from its own folder, and names the stored unit by the content found there.
# With these two annotations it only resolves, and the function tells `outlining` what it will read.
NameOrPath = Annotated[str | os.PathLike[str], "a path if it exists, and otherwise a name"]
SearchPath = Annotated[str | os.PathLike[str], "a place to look in"]


class Kind(NamedTuple):
    """A feature function, and what its signature cannot say."""

    function: Callable[..., Any]
    keys: Mapping[str, str] = {}
    """The study file's key for a parameter, where the two differ."""
    grid: Sequence[str] = ()
    """Keys whose lists make a space for each value, in the order that names take them."""
    libraries: Sequence[str] = ()
    """Packages whose versions the values depend on."""
    text_only: bool = False
    """It reads only words, stories and sentences, so a changed onset does not redo it."""
    by_content: bool = False
    """Nothing tells when its values change, so every run calls it and names the unit by its output."""
    forwards: Callable[..., Any] | None = None
    """The function that takes its ``**options``."""

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """By their keys in a study file."""
        own = [*inspect.signature(self.function, eval_str=True).parameters.values()]
        if self.forwards:
            further = inspect.signature(self.forwards, eval_str=True).parameters.values()
            own[-1:] = [one for one in further if one.kind is one.KEYWORD_ONLY]
        return {self.keys.get(one.name, one.name): one for one in own}


KINDS: dict[str, Kind] = {}
_NEEDS: ContextVar[dict[str, Any]] = ContextVar("needs")


def kind(name: str = "", **traits: Any) -> Callable[[Function], Function]:
    """Let studies call this function as the kind ``name``, by default its own. ``traits`` are `Kind`'s."""

    def register(function: Function) -> Function:
        KINDS[name or function.__name__] = Kind(function, **traits)
        return function

    return register


def outlining(*, revision: str | None = None, files: Iterable[Path] = (), memory: float = 0) -> bool:
    """Whether only labels are wanted, so that a function whose checks are done can skip its slow step.

    The arguments say what that step would need: a model's revision, files, and bytes for the model.
    """
    if needs := _NEEDS.get(None):
        needs["revisions"] += [revision] if revision else []
        needs["files"] += files
        needs["memory"] = max(needs["memory"], memory)
    return bool(needs)


@contextmanager
def outlines() -> Iterator[dict[str, Any]]:
    """Within this block feature functions may return stand-in values. Collects what they tell `outlining`."""
    token = _NEEDS.set({"revisions": [], "files": [], "memory": 0})
    try:
        yield _NEEDS.get()
    finally:
        _NEEDS.reset(token)
