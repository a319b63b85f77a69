"""Which of a subject's recordings repeat one another, and which words of each ``session=`` asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from meg_xr.io.bids import natural, select
from meg_xr.io.item_lists import whole_stories


def session_labels(
    sessions: Sequence[str], words: Sequence[pd.Index], same_sensors: Callable[[int, int], bool]
) -> list[str]:
    """Each of a subject's recordings' session. Hearing words again in session "1" makes the session "1+2".

    Recordings of the same words with other sensors, such as MEG and EEG, are of one hearing.
    """
    heard, labels = [set(index.tolist()) for index in words], list[str]()
    for i, session in enumerate(sessions):
        label, count = session or "1", 1
        while any(
            other == label and not heard[i].isdisjoint(heard[j]) and same_sensors(i, j)
            for j, other in enumerate(labels)
        ):
            count += 1
            label = f"{session or '1'}+{count}"
        labels.append(label)
    return labels


def chosen_words(
    labels: Sequence[str], words: Sequence[pd.Index], stimulus: pd.DataFrame, session: Any, subject: str
) -> dict[int, pd.Index]:
    """The recordings to use, by number, and their words. "first" is the first hearing of each text."""
    known = sorted(set(labels), key=natural)
    if session in ("mean", "all"):
        return dict(enumerate(words))
    if session != "first":
        (asked,) = select(known, str(session), f"session of {subject!r}", "ses-")
        return {i: own for i, own in enumerate(words) if labels[i] == asked}
    chosen = {i: own for i, own in enumerate(words) if labels[i] == known[0]}
    stories = whole_stories(stimulus)
    for label in known[1:]:
        heard = {word for own in chosen.values() for word in own.tolist()}
        for i in (i for i, own in enumerate(labels) if own == label):
            new = pd.Series(~words[i].isin(heard), words[i])
            # A repeat is not read for the few words that the first hearing lost.
            new &= new.groupby(stories.reindex(words[i]), dropna=False).transform("mean") > 0.5
            if new.any():
                chosen[i] = words[i][new.to_numpy()]
    return dict(sorted(chosen.items()))
