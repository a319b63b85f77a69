"""Add to a word table the words and punctuation that were heard but not timed."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.features.alignment import MIN_ALIGNED, WORD, match_words
from meg_xr.features.arrays import story_rows
from meg_xr.features.orthography import PrintedText
from meg_xr.io.tables import read_text
from meg_xr.io.word_file import LABEL

Text = str | os.PathLike[str]
Texts = Text | Mapping[str, Text | Sequence[Text]]

MAX_TEXT_BYTES = 10_000_000
_SUFFIXES = {"transcripts": (".txt",), "trees": (".txt", ".mrg", ".tree", ".trees", ".ptb")}
_LIKE_A_PATH = re.compile(r"\.(txt|mrg|trees?|ptb)$|^[^\s/]*/\S*$", re.IGNORECASE)
_ADDED = ("written", "separator", "timed")


class _Entry(NamedTuple):
    word: int  # its number among the story's timed words, or -1
    start: int
    stop: int  # equal to start for a timed word that the text lacks


def align_transcripts(
    words: pd.DataFrame, transcripts: Texts, *, min_aligned: float = MIN_ALIGNED
) -> pd.DataFrame:
    """The word table with a row for every word heard, through which models see the whole text.

    Timed words keep their labels and values. Added rows have ``timed`` False and no onset. ``written`` is each
    word's spelling in the text and ``separator`` what follows it. ``attrs["alignment"]`` gives each story's counts.

    Parameters
    ----------
    words
        The word table.
    transcripts
        Each story's text, file or list of files, by story; or a folder of .txt files whose names start with
        their story's.
    min_aligned
        Refuse a story if a smaller share of its timed words is found in the text.
    """
    spoken = PrintedText(words).written
    if taken := [column for column in _ADDED if column in words]:
        raise InputError(f"The word table already has the column {taken[0]!r}. Align the original table.")
    if not 0 < min_aligned <= 1:
        raise InputError(f"min_aligned must be a share above 0 and at most 1, not {min_aligned!r}.")
    stories = story_rows(words["story"])
    tables, report = [], {}
    for story, (source, text) in read_texts(transcripts, list(stories), "transcripts").items():
        table, heard = words.iloc[stories[story]], [spoken[row] for row in stories[story]]
        spans = match_words(heard, text)
        entries = _entries(spans, text)
        report[story] = _judge(table, spans, entries, f"{source} (story {story!r})", min_aligned)
        tables.append(_expanded(table, heard, entries, text))
    aligned = pd.concat(tables)
    aligned.attrs = {**words.attrs, "alignment": report}
    return aligned


def transcript_files(
    folder: Text, stories: Sequence[str], what: str = "transcripts"
) -> dict[str, list[Path]]:
    """Each story's files in natural order: those whose name starts with the story's, in any letter case.

    Parameters
    ----------
    folder
        Where the files are.
    stories
        The stories' names.
    what
        ``"transcripts"`` or ``"trees"``, which decides the suffixes to look for.
    """

    def parts(name: str) -> list[str]:
        return re.findall(r"\d+|[^\W\d_]+", name.casefold())

    def natural(path: Path) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in parts(path.stem)]

    folder = Path(folder).expanduser()
    files: dict[str, list[Path]] = {story: [] for story in stories}
    for path in sorted(folder.iterdir(), key=natural):
        if path.suffix.lower() in _SUFFIXES[what] and not path.name.startswith("."):
            owners = [story for story in stories if parts(path.stem)[: len(parts(story))] == parts(story)]
            if owners:
                files[max(owners, key=len)].append(path)
    for story in [story for story in stories if not files[story]][:1]:
        raise InputError(
            f"{folder} has no file named like '{story}*.txt' for the story {story!r}. "
            f"Rename it, or give {what} as a mapping of stories to files."
        )
    return files


def read_texts(texts: Texts, stories: list[str], what: str) -> dict[str, tuple[str, str]]:
    """Each story's text, after a few words that say where it came from."""
    sources: Mapping[str, Any]
    if isinstance(texts, Mapping):
        sources = {str(story): source for story, source in texts.items()}
    elif isinstance(texts, str | os.PathLike) and os.path.isdir(os.path.expanduser(texts)):  # noqa: PTH111, PTH112
        sources = transcript_files(texts, stories, what)
    elif len(stories) == 1:
        sources = {stories[0]: texts}
    else:
        raise InputError(
            f"{what} must be a folder or a mapping of stories to files; {str(texts)[:80]!r} is neither."
        )
    read = {}
    for story in stories:
        if not sources.get(story):
            raise InputError(f"The {what} lack the story {story!r}. They have: {list(sources)}.")
        pieces: Any = [sources[story]] if isinstance(sources[story], str | os.PathLike) else sources[story]
        names, contents = zip(*map(_read, pieces), strict=True)
        read[story] = (names[0] + (f" to {names[-1]}" if len(names) > 1 else ""), "\n".join(contents))
    return read


def _read(source: Text) -> tuple[str, str]:
    # A string is the text unless it looks like a path or names a file. Path.is_file raises on long text.
    if isinstance(source, str) and not (_LIKE_A_PATH.search(source) or os.path.isfile(source)):  # noqa: PTH113
        return f"the text {source[:30]!r}", source
    path = Path(source).expanduser()
    if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES:,} bytes. Give the text of one story.")
    return str(path), read_text(path)


def _entries(spans: np.ndarray, text: str) -> list[_Entry]:
    """Timed and untimed words in order. A timed "Harmon" grows to the text's "Harmon's"."""
    entries: list[_Entry] = []
    starts, stops = np.array([word.span() for word in WORD.finditer(text)], dtype=int).reshape(-1, 2).T
    limits = np.minimum.accumulate(np.r_[np.where(spans[:, 0] < 0, len(text), spans[:, 0]), len(text)][::-1])[
        ::-1
    ]
    place = 0
    for number, (start, stop) in enumerate(spans.tolist()):
        if start < 0:
            entries.append(_Entry(number, place, place))
            continue
        start = max(place, starts[np.searchsorted(starts, start, "right") - 1])
        whole = stops[np.searchsorted(stops, stop)]
        entries += [_Entry(-1, *word.span()) for word in WORD.finditer(text, place, start)]
        place = int(whole if whole <= limits[number + 1] else stop)
        entries.append(_Entry(number, start, place))
    return entries + [_Entry(-1, *word.span()) for word in WORD.finditer(text, place)]


def _judge(
    table: pd.DataFrame, spans: np.ndarray, entries: list[_Entry], source: str, min_aligned: float
) -> dict[str, Any]:
    """Count what aligned, and refuse another story's text."""
    found = spans[:, 0] >= 0
    places = [place for place, entry in enumerate(entries) if entry.word >= 0]
    # Any words can be found, far apart, in a text that is long enough.
    if found.mean() >= min_aligned and found.sum() < 0.2 * (places[-1] - places[0]):
        raise InputError(
            f"The {len(table)} timed words are spread over {places[-1] - places[0] + 1} words of {source}. "
            "Give the text that was heard, and align before selecting words."
        )
    if not found.all():
        label = table.index[~found][0]
        message = (
            f"{found.sum()} of {len(table)} timed words ({found.mean():.1%}) were found in {source}; "
            f"the first missing is {label}, {table['text'][label]!r}."
        )
        if found.mean() < min_aligned:
            raise InputError(f"Only {message} Give the text that was heard, with all its parts in order.")
        if found.mean() < 0.98:
            warnings.warn(f"{message} Check that the text is complete.", AnalysisWarning, stacklevel=3)
    counts = {"timed": len(table), "aligned": int(found.sum()), "added": len(entries) - len(table)}
    return {**counts, "share": float(found.mean())}


def _expanded(table: pd.DataFrame, spoken: list[str], entries: list[_Entry], text: str) -> pd.DataFrame:
    """An added word is labelled after the timed word before it: lw1/0020+1, lw1/0020+2."""
    labels, written, separators = [], [], []
    anchor, step = f"{table['story'].iloc[0]}/start", 0
    following = [entry.start for entry in entries[1:]] + [len(text)]
    for entry, stop in zip(entries, following, strict=True):
        anchor, step = (table.index[entry.word], 0) if entry.word >= 0 else (anchor, step + 1)
        labels.append(f"{anchor}+{step}" if step else anchor)
        written.append(" ".join(text[entry.start : entry.stop].split()) or spoken[entry.word])
        separators.append(_tidy(text[entry.stop : stop]))
    for place, entry in enumerate(entries):
        if entry.start == entry.stop:  # a word that the text lacks needs spaces of its own
            for side in {max(place - 1, 0), place}:
                separators[side] = separators[side] or " "
    timed = np.array([entry.word >= 0 for entry in entries])
    whole = table.reindex(pd.Index(labels, name=table.index.name))
    if LABEL in whole:
        whole[LABEL] = whole[LABEL].where(timed, labels)
    return whole.assign(
        text=np.where(timed, whole["text"].to_numpy(object), np.array(written, object)).tolist(),
        story=table["story"].iloc[0],
        written=written,
        separator=separators,
        timed=timed,
    )


def _tidy(separator: str) -> str:
    """Space punctuation as print does, which is what the models were trained on."""
    separator = re.sub(r" (?=[,.;:!?)\]])", "", re.sub(r"\s+", " ", separator))
    return re.sub(r"([,.;:!?])$", r"\1 ", separator)
