"""Four short stories written for this package, with invented word timings."""

import re
from importlib.resources import files

import numpy as np
import pandas as pd

STORIES = ("bees", "ferry", "orchard", "signal")

_WORD = re.compile(r"([A-Za-z']+)([,.?]?)")
_PAUSE = {"": 0.0, ",": 0.2, ".": 0.45, "?": 0.45}


def transcripts() -> dict[str, str]:
    """The punctuated text of each story in :func:`stories`."""
    folder = files("meg_xr.simulate") / "texts"
    return {story: (folder / f"{story}.txt").read_text(encoding="utf-8") for story in STORIES}


def stories() -> pd.DataFrame:
    """Four short stories as a word table, with ``duration`` and ``sequence_id`` (the sentence).

    The words have no punctuation, as in MEG-MASC's events. Longer words take longer, and clauses end in a
    pause.
    """
    rng = np.random.default_rng(0)
    return pd.concat([_timed(story, text, rng) for story, text in transcripts().items()])


def _timed(story: str, transcript: str, rng: np.random.Generator) -> pd.DataFrame:
    text, marks = zip(*_WORD.findall(transcript), strict=True)
    letters = np.array([len(word) for word in text])
    duration = ((0.06 + 0.058 * letters) * rng.lognormal(0, 0.2, len(text))).round(2)
    step = duration + [_PAUSE[mark] for mark in marks]
    ends_sentence = np.isin(marks, [".", "?"])
    columns = {
        "text": text,
        "onset": (2 + step.cumsum() - step).round(2),
        "story": story,
        "duration": duration,
        "sequence_id": ends_sentence.cumsum() - ends_sentence,
    }
    return pd.DataFrame(columns, index=pd.Index([f"{story}/{i:04d}" for i in range(len(text))], name="word"))
