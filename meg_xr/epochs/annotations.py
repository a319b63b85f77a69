"""Which stretches of a recording are bad, and where separate recordings were joined."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from meg_xr.io.channels import read_tsv

Span = tuple[float, float, str]  # onset from the first sample, duration, description

# BrainVision files keep a marker's type before its description.
_BAD = re.compile(r"(comment/)?bad", re.I)
_GAP = re.compile(r"(comment/)?(edge|bad_acq_skip)", re.I)  # MNE's own; they last as long as the gap
# EEGLAB's and BrainVision's. The duration of a boundary is that of the data cut out, which are not there.
_JOIN = re.compile(r"(comment/)?((bad[ _])?boundary|-99(\.0)?|(new segment|dc correction)(/.*)?)$", re.I)


def as_spans(onsets: Iterable[float], durations: Iterable[float], descriptions: Iterable[str]) -> list[Span]:
    """Those of a recording's annotations that mark a bad stretch or a join."""
    return [
        (float(onset), float(np.nan_to_num(duration)), str(text))
        for onset, duration, text in zip(onsets, durations, descriptions, strict=True)
        if (_BAD.match(text) or _GAP.match(text) or _JOIN.match(text)) and np.isfinite(onset)
    ]


def event_spans(path: Path) -> list[Span]:
    """The same, from a BIDS events file that need hold no words."""
    events = read_tsv(path)
    if not {"onset", "duration", "trial_type"} <= set(events):
        return []
    onsets, durations = (pd.to_numeric(events[name], errors="coerce") for name in ("onset", "duration"))
    return as_spans(onsets, durations, events["trial_type"])


def without_words(spans: Iterable[Span], onsets: np.ndarray, texts: np.ndarray) -> list[Span]:
    """Annotations may be the words themselves, and "badly" or "edge" is then no mark on the signal."""
    spoken = set(texts)

    def is_word(onset: float, description: str) -> bool:
        text = description.removeprefix("Comment/")
        return text in spoken and bool((np.abs(onsets[texts == text] - onset) < 0.02).any())

    return [span for span in spans if not is_word(span[0], span[2])]


def segments(spans: Sequence[Span], rate: float, n_samples: int) -> list[tuple[int, int]]:
    """The stretches of samples between joins of recordings and gaps in acquisition."""

    def sample(time: float) -> int:
        return int(np.floor(time * rate + 0.55))  # EEGLAB puts a boundary halfway between two samples

    found, start = [], 0
    for onset, duration, description in sorted(spans):
        if (lasts := _GAP.match(description)) or _JOIN.match(description):
            found.append((start, min(sample(onset), n_samples)))
            start = max(start, sample(onset + duration if lasts else onset))
    return [(start, stop) for start, stop in [*found, (start, n_samples)] if stop > start]


def reasons_to_drop(ends: np.ndarray, spans: Sequence[Span], rate: float, n_samples: int) -> np.ndarray:
    """Why each epoch, given by its first and last sample, is dropped by MNE's rules; "" if it is kept."""
    first, last = ends.T
    reasons = np.full(len(ends), "the epoch crosses a break in the recording", dtype=object)
    for start, stop in segments(spans, rate, n_samples):
        reasons[(first >= start) & (last <= stop - 1)] = ""
    for onset, duration, description in spans:
        if _BAD.match(description):
            overlaps = (onset < (last + 1) / rate) & (onset + duration > first / rate)
            reasons[overlaps] = f"annotated {description}"
    reasons[first < 0] = "the epoch starts before the recording"
    reasons[last > n_samples - 1] = "the epoch ends after the recording"
    return reasons
