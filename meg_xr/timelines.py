"""When each word was heard in each recording, which is what separating overlapping responses needs.

Epochs keep this in an attribute, so that it still lists the words that a selection has taken away.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

ATTRIBUTE = "timelines"
_RESTART = 10.0  # s; overlapping speech steps back by less


@dataclass(frozen=True, eq=False)
class Timeline:
    """The words on one clock, with or without an epoch."""

    subject: str
    session: str
    onsets: pd.Series  # seconds, by label
    highpass: tuple[float, ...] = ()  # the edge of each filter that the responses have passed, in Hz


def by_clock(words: pd.DataFrame) -> list[pd.Series]:
    """The onsets of a word table in heard order, split wherever their clock starts again."""
    if "onset" not in words or words["onset"].dtype.kind not in "fiu":
        return []
    words = words[np.isfinite(words["onset"].to_numpy(float, na_value=np.nan))]
    onsets = words["onset"].astype(float)
    steps = np.diff(onsets)
    new_story = np.diff(pd.factorize(words["story"])[0]) != 0 if "story" in words else False
    to_the_start = (steps < -1) & (onsets.to_numpy()[1:] < onsets.to_numpy()[:-1] / 2)
    starts = np.flatnonzero((steps < -_RESTART) | to_the_start | (new_story & (steps <= 0))) + 1
    return [onsets.iloc[rows] for rows in np.split(np.arange(len(onsets)), starts) if len(rows)]


def as_attribute(
    timelines: Iterable[Timeline], words: pd.DataFrame, *, overlap: bool = True
) -> dict[str, str]:
    """``words`` holds every word of the timelines. Without ``overlap``, no epoch holds another's response."""
    durations = pd.to_numeric(words["duration"], errors="coerce") if "duration" in words else np.nan
    record = {
        "overlap": overlap,
        "words": [str(label) for label in words.index],
        "durations": np.nan_to_num(np.broadcast_to(durations, len(words)).astype(float)).round(4).tolist(),
        "recordings": [
            {
                "subject": one.subject,
                "session": one.session,
                "highpass": one.highpass,
                "words": words.index.get_indexer(one.onsets.index).tolist(),
                "onsets": one.onsets.to_numpy(float).round(7).tolist(),
            }
            for one in timelines
        ],
    }
    return {ATTRIBUTE: json.dumps(record, separators=(",", ":"))}


def from_attribute(attrs: Mapping[Any, Any]) -> tuple[list[Timeline], pd.Series, bool]:
    """The timelines, each word's duration (0 where it is not known), and whether responses can overlap."""
    if ATTRIBUTE not in attrs:
        return [], pd.Series(dtype=float), True
    record = json.loads(attrs[ATTRIBUTE])
    labels = pd.Index(record["words"], dtype=object)
    timelines = [
        Timeline(
            one["subject"],
            one["session"],
            pd.Series(one["onsets"], labels[one["words"]]),
            tuple(one["highpass"]),
        )
        for one in record["recordings"]
    ]
    return timelines, pd.Series(record["durations"], labels), record["overlap"]
