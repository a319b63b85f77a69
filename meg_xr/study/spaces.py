"""Every kind of feature space that a study can name, and those that are made from others."""

from collections.abc import Mapping
from typing import Annotated, Literal

import pandas as pd
import xarray as xr
from pydantic import Field

from meg_xr import features
from meg_xr.study.fields import OneOrMore
from meg_xr.study.word_spaces import (
    Audio,
    Columns,
    Complexity,
    Contextual,
    Frequency,
    Length,
    NodeCount,
    Random,
    Space,
    Static,
    Surprisal,
    SyntacticSurprisal,
    Table,
    Tags,
    Timing,
)


class Residual(Space):
    """One space minus its ridge prediction from another. A list makes a model of each."""

    kind: Literal["residual"]
    of: str
    """The space to keep."""
    removed: OneOrMore[str]
    """The space to remove."""

    def needs(self) -> list[str]:
        return [self.of, *self.removed]

    def build(self, words: pd.DataFrame, parts: Mapping[str, xr.DataArray], device: str) -> xr.DataArray:
        return features.residual(parts[self.of], parts[self.removed[0]])

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        return widths[self.of] * super().width(words, widths)


class Neighbours(Space):
    """The features of the words before and after, each offset a band."""

    kind: Literal["neighbours"]
    of: str
    """A space."""
    offsets: OneOrMore[int] = [-1, 1]
    """Places from this word; 0 is the word itself."""

    def needs(self) -> list[str]:
        return [self.of]

    def build(self, words: pd.DataFrame, parts: Mapping[str, xr.DataArray], device: str) -> xr.DataArray:
        return features.neighbours(parts[self.of], self.offsets)

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        return widths[self.of] * super().width(words, widths)


class Stack(Space):
    """Spaces side by side, with one penalty. A stack of one is a copy, to test or reduce differently."""

    kind: Literal["stack"]
    of: OneOrMore[str]
    """The spaces."""

    def needs(self) -> list[str]:
        return self.of

    def build(self, words: pd.DataFrame, parts: Mapping[str, xr.DataArray], device: str) -> xr.DataArray:
        return getattr(features, self.kind)({name: parts[name] for name in self.of})

    def width(self, words: pd.DataFrame, widths: Mapping[str, int]) -> int:
        return sum(widths[name] for name in self.of)


class Joint(Stack):
    """Spaces side by side, each with its own penalty (banded ridge)."""

    kind: Literal["joint"]  # type: ignore[assignment]
    partition: bool = False
    """Also find each band's unique and shared variance."""


KINDS = (
    Contextual | Surprisal | Static | Tags | NodeCount | Complexity | SyntacticSurprisal | Length | Frequency
    | Random | Timing | Columns | Audio | Table | Residual | Neighbours | Stack | Joint
)  # fmt: skip
AnySpace = Annotated[KINDS, Field(discriminator="kind")]
