"""Tell the rows of a table that are words from pauses, other events, and marks of bad signal."""

import re

import numpy as np
import pandas as pd

from meg_xr.io.tables import find_column

PAUSES = re.compile(
    r"(?:[^\w&%@$€£¥§°=\U0001F000-\U0001FAFF]|_)*"  # nothing, or punctuation that is not read aloud
    r"|(?:\[[^\[\]]*\]|\{[^{}]*\})\W*|!?(?:sil|SIL)|br|lg|ls|ns|(?i:n/a|spn?|sentence_(?:start|end))"
    r"|<(?:[^<>]{0,4}|[A-Z|][^<>]*|[^<>]*(?:_|noise|laugh|sil|pause|breath|cough|music|sigh|unk|audib)[^<>]*)>\W*"
    r"|(?i:\((?:sil|sp|sl|p:?|eps|pause|silence|ns|br|lg|laugh\w*|noise|music|applause)\))"
)
OTHER_EVENT, MARKED = "another kind of event", "a bad stretch or a join"
_KINDS = ("kind", "trial_type", "type", "tier", "tier_name", "event_type", "event", "level")
_WORD_KIND = re.compile(r"(?i:(?:.*[\W_])?words?(?!.?offset))(?![a-z]).*")
_OTHERS = r"(?:.* - )?(?:phone(?:me)?|syllable|morpheme|sound|wav|response|button)s?"
_OTHER_KIND = re.compile(rf"{_OTHERS}[\W_]*(?:onset|press)?[\W\d_]*", re.I)
# In a column that calls no row a word, these would name conditions.
_OTHER_BESIDE_WORDS = re.compile(rf"(?i:{_OTHERS}|audio|fixation|word.?offset)(?![a-z]).*")
_MARK = re.compile(r"(?:bad|edge|new segment).*|boundary", re.I)
_NEVER_SPOKEN = re.compile(r"(?:(?i:bad_|edge.boundary|new segment)|(?:Bad|BAD) ?(?:[A-Z][a-z]|bound)).*")
_PHRASE_OR_CODE = re.compile(r"\S+ \S+ .+|.{16,}|[\d\W]+|.+\.\w{3}")


def sort_rows(cells: pd.DataFrame, text: str, onset: str, duration: str) -> tuple[np.ndarray, np.ndarray]:
    """For each row, why it is no word ("" if it is one), and the value that says so."""
    texts = cells[text].to_numpy()
    why, shown, silent = np.full(len(texts), "", dtype=object), texts.copy(), _matching(texts, PAUSES)

    def leave_out(rows: np.ndarray, reason: str, values: np.ndarray) -> None:
        rows[rows] = why[rows] == ""
        why[rows], shown[rows] = reason, values[rows]

    named = {name: find_column(cells.columns, [name]) for name in (*_KINDS, "description", "value")}
    events = {name: cells[column].to_numpy() for name, column in named.items() if column}
    # A column that repeats the words tells no kinds.
    kinds = {name: v for name, v in events.items() if name in _KINDS and 2 * (v == texts).sum() <= len(v)}
    words = {name: rows for name, v in kinds.items() if (rows := _matching(v, _WORD_KIND)).any()}
    for name, values in kinds.items():
        others = _matching(values, _OTHER_BESIDE_WORDS if name in words else _OTHER_KIND)
        leave_out(others & ~words.get(name, np.False_), OTHER_EVENT, values)
    for name, values in events.items():
        if (marks := _matching(values, _MARK)).any():
            sure = _annotations(values, texts[~silent], cells.get(duration)) & ~np.any([*words.values()], 0)
            sure |= ~np.isin(values, [*set(values[marks & ~silent])])  # no row with a word has this name
            leave_out(marks & (sure | (name in words) | _matching(values, _NEVER_SPOKEN)), MARKED, values)
    leave_out(_matching(texts, _NEVER_SPOKEN), MARKED, texts)
    leave_out(silent, "a pause, punctuation or a marker", texts)
    for name, is_word in words.items():
        if (rest := (why == "") & ~is_word).any():
            excess = _unlike_words(texts, cells[onset].to_numpy(), is_word).where(rest).groupby(kinds[name])
            leave_out(excess.transform("mean").to_numpy() > 0.5, OTHER_EVENT, kinds[name])
    return why, shown


def _annotations(values: np.ndarray, texts: np.ndarray, durations: pd.Series | None) -> np.ndarray:
    """Words may share a column with MNE's annotations, and "bad", "edges" and "boundary" are spoken too."""
    capitals = 2 * sum(map(str.isupper, texts)) > len(texts)
    lasts = np.False_ if durations is None else durations.str.contains("[1-9]").to_numpy(bool)
    marks = re.compile(r"(?i:bad)[ -]\w.*|EDGE_.*" + ("" if capitals else r"|(?:BAD|EDGE)\b.*"))
    return _matching(values, marks) | ((values == "boundary") & ~lasts)


def _unlike_words(texts: np.ndarray, onsets: np.ndarray, is_word: np.ndarray) -> pd.Series:
    """1 for a phrase, a code or a row that starts with the word beside it, less their share among words.

    A name cannot tell whole sentences from the words of a condition "sentence", but their rows can.
    """
    unlike = _matching(texts, _PHRASE_OR_CODE)
    same = (onsets[1:] == onsets[:-1]) & (len(set(onsets)) > 1)  # times from each trial's start tell nothing
    together = np.r_[same & is_word[1:], False] | np.r_[False, same & is_word[:-1]]
    return pd.Series((unlike | together) - unlike[is_word].mean())


def _matching(values: np.ndarray, pattern: re.Pattern[str]) -> np.ndarray:
    found = set(filter(pattern.fullmatch, set(values)))
    return np.fromiter(map(found.__contains__, values), bool) if found else np.zeros(len(values), bool)
