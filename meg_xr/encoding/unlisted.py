"""Stand-ins for the words that were heard but not timed, which evoke responses like any other."""

import numpy as np
import pandas as pd

# Each kind of event has a response of its own, whatever its features.
WORD, UNSELECTED, PLACED, EARLY, LATE = range(5)
_PAUSES = 0.15  # fluent speech has a pause after at most about this share of its words
_GAPS = (0.03, 0.2, 0.5)  # s: the least silence after a word, for each further kind


def _silences(events: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """When each word ends, and how long it then is until the next in its recording."""
    ends = (events["onset"] + events["duration"]).to_numpy()
    following = events.groupby("recording")["onset"].shift(-1).fillna(np.inf).to_numpy()
    return ends, following - ends


def untimed_labels(labels: pd.Index) -> tuple[str, ...]:
    """Those of the words that ``align_transcripts`` added, such as lw1/0020+1."""
    return tuple(label for label in labels.tolist() if "+" in label and label.rpartition("+")[2].isdecimal())


def from_transcript(events: pd.DataFrame, labels: tuple[str, ...]) -> pd.DataFrame:
    """The untimed words, spread over the gap after the timed word that each is labelled by.

    In a long gap it is not known on which side of the pause they fell, so they are put on both.
    """
    parts = [(label, *label.rsplit("+", 1)) for label in sorted(set(labels) - set(events["label"].tolist()))]
    added = pd.DataFrame(parts, columns=["added", "label", "step"], dtype=object).astype({"step": float})
    added["count"] = added.groupby("label")["step"].transform("max")
    ends, room = _silences(events)
    added = events.assign(end=ends, room=room).merge(added, on="label")
    usual = np.median(np.diff(events["onset"]).clip(0)) if len(events) > 1 else 0.0
    # Where the anchor's end is not known, it gets an equal share of the time until the next word.
    share = (added["room"] / (added["count"] + 1)).clip(upper=usual) * (added["duration"] <= 0)
    end, room, count, step = (
        added["end"] + share,
        (added["room"] - share).clip(0),
        added["count"],
        added["step"],
    )
    fits = room <= 2 * usual * count
    placed = added.assign(label=added["added"], row=-1, duration=0.0, selected=False)
    pieces = [
        placed.assign(onset=end + room * (step - 1) / count, kind=PLACED)[fits],
        placed.assign(onset=end + usual * (step - 1), kind=EARLY)[~fits],
        placed.assign(onset=end + room - usual * (count - step + 1), kind=LATE)[~fits & np.isfinite(room)],
    ]
    return pd.concat(pieces)[events.columns]


def from_gaps(events: pd.DataFrame) -> pd.DataFrame:
    """An event at the end of each word that a gap follows: a word that the aligner lost would start there.

    These events cost power, so there are none if the gaps are few enough to be the speaker's pauses.
    """
    ends, room = _silences(events)
    sizes, durations = np.digitize(room, _GAPS), events["duration"].to_numpy()
    wanted = (sizes > 0) & (durations > 0)
    # Equal durations are a display's, and no aligner's.
    wanted &= wanted.mean() > _PAUSES and len(np.unique(durations[durations > 0])) > 3
    return events.assign(label="", onset=ends, row=-1, duration=0.0, selected=False, kind=LATE + sizes)[
        wanted
    ]
