"""Read the table of heard words from a BIDS folder, a file, or several."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.io.aligners import as_cell
from meg_xr.io.bids import Entry, Recording, as_list, find_entries, read_sidecar, select, story_name
from meg_xr.io.item_lists import ITEM_LIST, whole_stories
from meg_xr.io.raw import open_raw
from meg_xr.io.stimulus import align_to, label_passages
from meg_xr.io.tables import find_column
from meg_xr.io.word_file import LABEL, NoWords, Reading, keeps_labels, read_word_file
from meg_xr.io.word_sequences import Passage, spelling
from meg_xr.schema import check_words

_REST = re.compile(r"rest|noise|empty", re.I)
_FIRST_WORDS = 8
OnError = Callable[[str, Exception], None] | None


@dataclass
class Heard:
    """The words of one recording: ``onsets`` by label in row order, or the ``error`` of reading them."""

    entry: Entry
    onsets: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    bad_spans: tuple[tuple[float, float, str], ...] = ()
    error: InputError | None = None
    understood: dict[str, Any] = field(default_factory=dict)


def read_words(
    path: Any,
    *,
    text: str | None = None,
    onset: str | None = None,
    story: str | None = None,
    tier: str | None = None,
    unit: str | None = None,
    where: Mapping[str, str] | None = None,
    subjects: Iterable[str] | str | None = None,
    tasks: Iterable[str] | str | None = None,
    sfreq: float | None = None,
    decimal: str | None = None,
    on_error: OnError = None,
) -> pd.DataFrame:
    """Read each heard word once, in heard order, with a label such as ``lw1/0417`` as its index.

    Parameters
    ----------
    path
        A BIDS root; a CSV, TSV, TextGrid or JSON file; a DataFrame; or a list of files or of ``Recording``.
    text, onset, story, tier
        The column or TextGrid tier to use, where the usual names do not apply.
    unit
        "s", "ms" or "samples".
    sfreq
        The rate in Hz of times in samples, unless a recording states it.
    where
        Maps a column to a regular expression that a row must match in full. It changes no label.
    subjects, tasks
        Keep the words that these subjects heard, in these BIDS tasks. They change no label. For one
        subject, items that each heard in an order of their own have that subject's order and onsets.
    decimal
        "." or ",", for a table whose numbers could be read either way.
    on_error
        Called with the subject and the error for an unreadable events file, in place of raising.

    Returns
    -------
    A table with ``text``, ``onset`` (s), ``story``, ``duration`` where known, and the source's other columns.
    ``word_label`` repeats the index, so that the labels survive as the metadata of ``mne.Epochs``.
    """
    if sfreq is not None and not sfreq > 0:
        raise InputError(f"sfreq must be a positive rate in Hz, not {sfreq!r}.")
    entries = _entries(path)
    words, heard = read_stimulus(entries, Reading(text, onset, story, tier, unit, decimal), sfreq)
    kept: dict[str, float] = {}
    chosen = by_subject(heard, subjects, tasks)
    for subject, recordings in chosen.items():
        # A recording without events takes nothing away from the stimulus; `make_epochs` refuses it.
        if errors := [r.error for r in recordings if r.error and r.entry.words is not None]:
            report_error(on_error, subject, errors[0])
        for recording in recordings:
            for label, time in zip(recording.onsets.index.tolist(), recording.onsets.tolist(), strict=True):
                kept.setdefault(label, time)
    if not kept:
        raise InputError(f"The chosen subjects and tasks of {path} have no word events.")
    words = words[words.index.isin(kept)]
    words = filter_words(_as_heard(words, pd.Series(kept)) if len(chosen) == 1 else words, where)
    return words.assign(**{LABEL: words.index})


def report_error(on_error: OnError, subject: str, error: Exception) -> None:
    """Hand a subject's error to ``on_error``, or raise it if there is none."""
    if on_error is None:
        raise error
    on_error(subject, error)


def _as_heard(words: pd.DataFrame, onsets: pd.Series) -> pd.DataFrame:
    """Items that are in another order for each listener, in the order and at the times of ``onsets``."""
    if ITEM_LIST not in words:
        return words
    listed = (words[ITEM_LIST] != "").to_numpy()
    stories = words["story"].loc[onsets.index]
    turns = pd.Index(stories.unique()).get_indexer(pd.Index(words["story"][listed]))
    rows = np.arange(len(words))
    rows[listed] = rows[listed][np.argsort(turns, kind="stable")]
    return words.assign(onset=np.where(listed, onsets.loc[words.index], words["onset"])).iloc[rows]


def _entries(source: Any) -> list[Entry]:
    if isinstance(source, pd.DataFrame):
        return [Entry("", "", "story", None, source)]
    if isinstance(source, str | PathLike) and Path(source).expanduser().is_dir():
        return find_entries(source)
    items = as_list(source)
    if any(isinstance(item, Recording) for item in items):
        return find_entries(items)
    if not items or not all(isinstance(item, str | PathLike) for item in items):
        raise InputError(f"read_words takes a BIDS folder, a file or a list of files, not {source!r}.")
    paths = list(dict.fromkeys(Path(item).expanduser().absolute() for item in items))
    return [Entry("", "", story_name(path), None, path) for path in paths]


def read_stimulus(
    entries: list[Entry], reading: Reading, sfreq: float | None = None
) -> tuple[pd.DataFrame, list[Heard]]:
    """Every word that anyone heard, and each recording's share. Rest and noise recordings are left out.

    Labels come from all the entries, so they do not depend on which subjects are then analysed.
    """
    heard = [Heard(entry) for entry in entries]
    passages: dict[int, list[Passage]] = {}
    given = []
    for i, recording in enumerate(heard):
        try:
            table = _read_entry(recording, reading, sfreq)
        except InputError as error:
            recording.error = error
            continue
        if table.index.name == "word":
            given.append(table)
            recording.onsets = table["onset"]
        else:
            passages[i] = _passages(recording.entry, table)
    if not passages and not given:
        unread = sorted(heard, key=lambda recording: recording.entry.words is None)
        raise next(recording.error for recording in unread if recording.error)
    _name_by_folder([(heard[i].entry, found[0]) for i, found in passages.items()])
    if passages:
        given.append(label_passages([passage for found in passages.values() for passage in found]))
    for i, found in passages.items():
        rows = np.argsort(np.concatenate([p.table.index for p in found]), kind="stable")
        heard[i].onsets = pd.concat([pd.Series(p.onsets, index=p.labels) for p in found]).iloc[rows].dropna()
    words = merge_labelled(given)
    words.attrs["files"] = json.dumps(_by_layout([one.understood for one in heard if one.understood]))
    return words, _without_rest(heard)


def _by_layout(files: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What was understood of the files, added up over those that have the same columns."""
    layouts: dict[str, dict[str, Any]] = {}
    for file in {file["source"]: file for file in files}.values():
        first = {"first": Path(file["source"]).name, "count": 0, "columns": file["columns"], "left_out": {}}
        layout = layouts.setdefault(repr(file["columns"]), first)
        layout["count"] += 1
        for rows in file["left_out"]:
            total = layout["left_out"].setdefault(rows["reason"], {"count": 0, "examples": rows["examples"]})
            total["count"] += rows["count"]
    return list(layouts.values())


def understood(words: pd.DataFrame) -> dict[str, Any]:
    """How the table's files were read, and how each story begins: enough to see a misreading at a glance."""
    stories = list(words["text"].groupby(whole_stories(words).to_numpy(), sort=False))
    return {
        "files": json.loads(words.attrs.get("files", "[]")),
        "stories": [
            {"story": str(name), "words": len(texts), "begins": " ".join(map(str, texts[:_FIRST_WORDS]))}
            for name, texts in stories
        ],
    }


def _name_by_folder(found: list[tuple[Entry, Passage]]) -> None:
    """Outside BIDS a file's name is a poor name for its story: it may be every story's, or one listener's."""
    files: dict[Any, list[tuple[Path, Passage]]] = {}
    for entry, passage in found:
        path = entry.words if isinstance(entry.words, Path) else entry.raw
        if path is not None and entry.root is None and not passage.named:
            files.setdefault((passage.listener, spelling(passage.story)), []).append((path, passage))
    for (first, one), *others in files.values():
        if any(path != first and align_to(one.table, other.table) is None for path, other in others):
            paths = [first, *(path for path, _ in others)]
            depth = next(
                n for n in range(1, 999) if len({path.parts[-n:] for path in paths}) == len(set(paths))
            )
            for path, passage in [(first, one), *others]:
                parts = path.parts[-depth:]
                passage.story = "_".join(parts[:-1] or parts)
    unnamed = [passage for own in files.values() for _, passage in own]
    listeners = Counter(task for task, _ in {(passage.task, passage.listener) for passage in unnamed})
    for passage in unnamed:
        passage.own_name = listeners[passage.task] == 1


def _without_rest(heard: list[Heard]) -> list[Heard]:
    """A task in which nobody heard a word is skipped only if its name says that it is rest or noise."""
    spoken = {r.entry.task for r in heard if not isinstance(r.error, NoWords)}
    for r in heard:
        if r.entry.task not in spoken:
            r.error = NoWords(
                f"{r.error} If the task {r.entry.task!r} has no words, choose others with tasks=."
            )
    return [r for r in heard if r.entry.task in spoken or not _REST.match(r.entry.task)]


def _read_entry(recording: Heard, reading: Reading, sfreq: float | None) -> pd.DataFrame:
    entry = recording.entry
    if entry.words is None:
        raise NoWords(f"{entry.raw} has no word events: its _events.tsv is missing. Add or fetch it.")
    if isinstance(entry.words, pd.DataFrame) and entry.words.index.name == "word" and "story" in entry.words:
        check_words(entry.words, ("text", "onset", "story"))
        table = entry.words
    else:
        in_samples = "sample" in f"{reading.unit} {reading.onset}".lower()
        read = read_word_file(entry.words, reading, sfreq or (_rate(entry) if in_samples else None))
        table, recording.bad_spans, recording.understood = read.table, read.bad_spans, read.understood
        if entry.root is None and keeps_labels(table):
            table = table.set_index(LABEL).rename_axis("word")
    if entry.story is None or "story" not in table:
        return table
    if ITEM_LIST in table and (table[ITEM_LIST] == entry.story).any():
        return table[table[ITEM_LIST] == entry.story]
    stories = list(table["story"].astype(str).unique())
    if spelling(entry.story) not in map(spelling, stories):
        raise InputError(f"The words of {entry.raw} have no story {entry.story!r}. They have: {stories}.")
    return table[table["story"].astype(str).map(spelling) == spelling(entry.story)]


def _rate(entry: Entry) -> float | None:
    stated = read_sidecar(entry.sidecar(f"{entry.datatype}.json")).get("SamplingFrequency")
    if isinstance(stated, int | float) or entry.raw is None:
        return stated
    with open_raw(entry) as raw:
        return raw.info["sfreq"]


def _passages(entry: Entry, table: pd.DataFrame) -> list[Passage]:
    listener = (entry.subject, entry.session, entry.datatype)
    if "run" in entry.entities and "run" not in table:
        table = table.assign(run=entry.entities["run"])
    if "story" not in table:
        return [Passage(entry.name, table, listener, named=entry.story is not None)]
    if len(names := table["story"].unique()) == 1:
        return [Passage(str(names[0]), table, listener, named=True)]
    return [Passage(str(name), rows, listener, True) for name, rows in table.groupby("story", sort=False)]


def merge_labelled(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One table from labelled ones, which must agree on what each label means."""
    words = pd.concat(tables)
    repeated = words.index.duplicated()
    first, again = words[~repeated], words[repeated]
    differs = again["text"].to_numpy() != first["text"].loc[again.index].to_numpy()
    if differs.any():
        label = again.index[differs][0]
        raise InputError(
            f"The label {label} is {first['text'][label]!r} in one word table and "
            f"{again['text'][differs].iloc[0]!r} in another. Give the word files themselves, which are then "
            "aligned, or give different stories different names."
        )
    leading = [name for name in ("text", "onset", "story", "duration") if name in first]
    return first[[*leading, *first.columns.drop(leading)]]


def by_subject(heard: list[Heard], subjects: Any, tasks: Any) -> dict[str, list[Heard]]:
    """The recordings of the chosen subjects and tasks."""
    chosen = select((r.entry.task for r in heard), tasks, "task", "task-")
    heard = [r for r in heard if r.entry.task in chosen]
    names = select((r.entry.subject for r in heard), subjects, "subject with word events", "sub-")
    return {name: [r for r in heard if r.entry.subject == name] for name in names}


def filter_words(words: pd.DataFrame, where: Mapping[str, str] | None) -> pd.DataFrame:
    """The rows whose columns match the regular expressions in ``where``, in full."""
    if not isinstance(where, Mapping | None):
        raise InputError(f"where must map columns to patterns, as in {{'condition': 'sentence'}}: {where!r}.")
    for name, pattern in (where or {}).items():
        column = find_column(words.columns, [str(name), *(["text"] if str(name).lower() == "word" else [])])
        if column is None:
            raise InputError(f"where names the column {name!r}, but the words have: {list(words.columns)}.")
        if not isinstance(pattern, str | int | float):
            raise InputError(f"where[{name!r}] must be one pattern, such as 'a|b', not {pattern!r}.")
        try:
            matches = re.compile(pattern if isinstance(pattern, str) else as_cell(pattern)).fullmatch
        except re.error as error:
            raise InputError(f"where[{name!r}] is not a regular expression: {error}. Correct it.") from None
        values = [as_cell(value) for value in words[column].tolist()]
        words = words[np.array([bool(matches(value)) for value in values], dtype=bool)]
        if words.empty:
            some = list(dict.fromkeys(values))[:10]
            raise InputError(f"No word's {column!r} matches {pattern!r} in full. Its values include: {some}.")
    return words
