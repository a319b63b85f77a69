"""The words of one file or table: find its columns, keep its words, and put times in seconds."""

import ast
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.io.aligners import as_cell, as_cells, read_json, read_textgrid
from meg_xr.io.numerals import MISSING, numbers, with_numbers, without_totals
from meg_xr.io.tables import find_column, read_text, split_cells
from meg_xr.io.word_rows import MARKED, OTHER_EVENT, sort_rows

TEXT = ("word", "text", "words", "token", "orthography", "label")
ONSET = ("onset", "word_onset", "onset_time", "start", "start_time", "begin", "xmin", "tmin", "time")
END = ("offset", "word_offset", "offset_time", "end", "end_time", "stop", "xmax", "tmax")
DURATION = ("duration", "word_duration", "dur")
STORY = ("story", "story_id", "section", "chapter", "passage")
# The column that repeats the index, because MNE's metadata and most files keep only columns.
LABEL = "word_label"
UNITS = {"s": "s", "sec": "s", "seconds": "s", "ms": "ms", "msec": "ms", "milliseconds": "ms"}
UNITS |= {"sample": "samples", "samples": "samples"}

_UNIT_IN_NAME = re.compile(rf"(.+?)[\s_(\[]+({'|'.join(UNITS)})[)\]]?", re.I)
_PHONEME = re.compile(r"[^\t]*+\t[^\t]*+\tphoneme\t")
_LABEL = re.compile(r".+/\d{4,}")
_RESERVED = ("word", "text", "onset", "story", "duration")


class NoWords(InputError):
    """A file is well formed but has no words: a mistake, unless it belongs to a task such as rest."""


@dataclass(frozen=True)
class Reading:
    """How to read word files. See ``read_words``."""

    text: str | None = None
    onset: str | None = None
    story: str | None = None
    tier: str | None = None
    unit: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str | None):
                raise InputError(f"{name} must be a string, not {value!r}.")
        if self.unit is not None and self.unit not in UNITS:
            raise InputError(f"unit must be 's', 'ms' or 'samples', not {self.unit!r}.")


@dataclass(frozen=True)
class WordFile:
    """``table`` has text, onset (NaN if untimed), story if the source names it, and the other columns."""

    table: pd.DataFrame
    bad_spans: tuple[tuple[float, float, str], ...] = ()  # onset, duration, description; joins too
    understood: dict[str, Any] = field(default_factory=dict)  # source, columns by role, and left_out


def read_word_file(source: Path | pd.DataFrame, reading: Reading, sfreq: float | None = None) -> WordFile:
    """Read one source of words. The result is shared between calls, so do not change it."""
    if isinstance(source, pd.DataFrame):
        cells = source.astype(object).map(as_cell).astype(object).rename(columns=str)
        return _interpret(cells.reset_index(drop=True), "The word table", reading, sfreq, {})
    stat = source.stat() if source.exists() else None
    return _read(source, stat and (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns), reading, sfreq)


@lru_cache(maxsize=512)
def _read(path: Path, version: object, reading: Reading, sfreq: float | None) -> WordFile:
    suffix, left_out = path.suffix.lower(), {}
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet of words as CSV (UTF-8).")
    if suffix == ".textgrid":
        cells = read_textgrid(path, reading.tier)
    elif suffix == ".json":
        cells, left_out["a piece joined to the word before it"] = read_json(path)
    else:
        lines = read_text(path).splitlines() or [""]
        if lines[0].startswith("onset\tduration\ttrial_type\t") and reading.text in (None, "word"):
            # Three lines in four of MEG-MASC's events are phonemes, which would take most of the time.
            blank = lines.count("")
            lines = ["" if "'kind': 'phoneme'" in line or _PHONEME.match(line) else line for line in lines]
            left_out[OTHER_EVENT] = ["phoneme"] * (lines.count("") - blank)
        cells = split_cells(lines, path, [*TEXT, *ONSET, *filter(None, [reading.text, reading.onset])])
    return _interpret(cells, str(path), reading, sfreq, left_out)


def _interpret(
    cells: pd.DataFrame, source: str, reading: Reading, sfreq: float | None, left_out: dict[str, list[str]]
) -> WordFile:
    """``left_out`` holds, for each reason, a value of every row that it applies to."""
    if all(name == name.upper() for name in cells):
        cells = cells.rename(columns=str.lower)
    n_rows, cells = len(cells), with_label_column(_unpack_literals(without_totals(cells), source))
    left_out["a row of totals"] = ["Total"] * (n_rows - len(cells))
    text, onset, story = (_column(cells, source, role, reading) for role in ("text", "onset", "story"))
    duration = _find(cells, DURATION)
    roles = {"text": text, "onset": onset, "story": story}
    roles |= {"duration": duration} if duration else {"end": _find(cells, END)}
    why, shown = sort_rows(cells, text, onset, duration)
    for reason in dict.fromkeys(why[why != ""]):
        left_out[reason] = left_out.get(reason, []) + shown[why == reason].tolist()
    if (words := cells[why == ""]).empty:
        raise NoWords(f"{source} has no word events in its column {text!r}. Name another with text=.")
    _check_texts(words[text].to_numpy()[:1000], source)
    words, left_out["a further row of the same word"] = _merged(words, roles.values())
    empty = [c for c, values in zip(words, words.to_numpy().T, strict=True) if {"", "n/a"}.issuperset(values)]
    typed = with_numbers(words.drop(columns=set(empty) - {onset}), source, [text, story], reading.decimal)
    table = {"text": typed[text], **_times(typed, roles, source, reading, sfreq)}
    _check_onsets(table["onset"], typed.index, source, declared=bool(reading.unit or _unit_of(onset)))
    table |= {"story": _stories(typed[story], source)} if story in typed else {}
    for name in typed.columns.drop([text, onset, story, duration], errors="ignore"):
        table[f"source_{name}" if name in _RESERVED else name] = typed[name]

    spans = []
    if MARKED in left_out:  # the words' times follow, because they may settle the decimal mark
        marks = pd.concat([cells[why == MARKED], cells[why == ""]]).filter(
            set(roles.values()) - {text, story}
        )
        times = _times(with_numbers(marks, source, [], reading.decimal), roles, source, reading, sfreq)
        lengths = np.nan_to_num(times.get("duration", 0 * times["onset"]))
        spans = list(zip(times["onset"].tolist(), lengths.tolist(), left_out[MARKED], strict=False))
    left_out["a word without an onset"] = typed[text][np.isnan(table["onset"])].tolist()
    columns = {role: name for role, name in roles.items() if name in typed}
    columns["unit"] = UNITS[_unit_of(onset) or reading.unit or "s"]
    columns |= {"tier": cells.columns.name} if cells.index.name == "interval" else {}
    counts = [
        {"reason": k, "count": len(v), "examples": [*dict.fromkeys(v)][:5]} for k, v in left_out.items() if v
    ]
    return WordFile(
        pd.DataFrame(table).reset_index(drop=True),
        tuple(span for span in spans if not np.isnan(span[0])),
        {"source": source, "columns": columns, "left_out": counts},
    )


def _merged(cells: pd.DataFrame, identity: Iterable[str]) -> tuple[pd.DataFrame, list[str]]:
    """One row for neighbours of one text and time, as a word's tokens are, without the values that differ."""
    keys = np.column_stack([cells[name].to_numpy() for name in identity if name])
    again = np.r_[False, (keys[1:] == keys[:-1]).all(axis=1)]
    again[again] = [onset not in MISSING for onset in keys[again, 1]]
    if again.any():
        cells = cells[~again].mask(cells.groupby(np.cumsum(~again)).nunique().to_numpy() > 1, "")
    return cells, keys[again, 0].tolist()


def with_label_column(table: pd.DataFrame) -> pd.DataFrame:
    """In a word table that was saved with its index, the column "word" holds labels and not the words."""
    if "word" in table and "text" in table and all(_LABEL.fullmatch(str(value)) for value in table["word"]):
        return table.drop(columns=LABEL, errors="ignore").rename(columns={"word": LABEL})
    return table


def keeps_labels(table: pd.DataFrame) -> bool:
    """Whether the table still has the labels that ``read_words`` gave it, under the same stories."""
    if LABEL not in table or "story" not in table or not table[LABEL].is_unique:
        return False
    return [str(label).rpartition("/")[0] for label in table[LABEL].tolist()] == table["story"].tolist()


def _find(table: pd.DataFrame, names: Iterable[str]) -> str:
    """As ``find_column``, but a name may end in its unit, as in "Onset (ms)"."""
    bare = {m[1] if (m := _UNIT_IN_NAME.fullmatch(name)) else name: name for name in table.columns[::-1]}
    return bare.get(find_column(bare, names) or "", "")


def _unit_of(column: str) -> str | None:
    match = _UNIT_IN_NAME.fullmatch(column)
    return match[2].lower() if match else "samples" if column in ("sample", "samples") else None


def _column(cells: pd.DataFrame, source: str, role: str, reading: Reading) -> str:
    asked, usual = getattr(reading, role), {"text": TEXT, "onset": ONSET, "story": STORY}[role]
    found = find_column(cells.columns, [asked]) if asked else _find(cells, usual)
    if not found and (asked or role != "story"):
        problem = f"no column {asked!r}" if asked else f"no column that is plainly the words' {role}"
        error, lead = (NoWords, "no word events: it has ") if role == "text" else (InputError, "")
        raise error(f"{source} has {lead}{problem}. Name one with {role}=; it has: {list(cells)[:40]}.")
    return found or ""


def _unpack_literals(cells: pd.DataFrame, source: str) -> pd.DataFrame:
    """MEG-MASC's first release keeps each event's fields as a Python dict in ``trial_type``."""
    packed = cells["trial_type"].to_numpy() if "trial_type" in cells else []
    if not any(value.startswith("{'") for value in set(packed)):
        return cells
    fields = []
    for line, value in zip(cells.index, packed, strict=True):
        try:
            fields.append(_literal(value) if value.startswith("{") else {})
        except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
            raise InputError(
                f"{source}, line {line}: trial_type is not a dict of plain values: {value[:80]!r}. "
                "Mend the line, or fetch the file again."
            ) from None
    unpacked = pd.DataFrame(fields, index=cells.index, dtype=object).fillna("")
    kinds = [found.get("kind", "") if found else value for found, value in zip(fields, packed, strict=True)]
    cells = cells.assign(trial_type=pd.Series(kinds, cells.index, dtype=object))
    return cells.join(unpacked.drop(columns=cells.columns, errors="ignore"))


@lru_cache(maxsize=20_000)  # every listener's file holds the same dicts
def _literal(text: str) -> dict[str, str]:
    return as_cells(ast.literal_eval(re.sub(r"(?<=': )nan(?=[,}])", "None", text)))


def _check_texts(texts: np.ndarray, source: str) -> None:
    tokens = np.mean([text.startswith(("Ġ", "▁", "##")) for text in texts]) > 0.05
    if tokens or np.median([text.count(" ") for text in texts]) >= 2:
        raise InputError(
            f"{source} holds {'tokens' if tokens else 'phrases'}, not single words (first: {texts[0][:60]!r}). "
            "Name the words with text= or tier=; with Whisper, ask for word timestamps."
        )


def _stories(column: pd.Series, source: str) -> pd.Series:
    """Names that differ only in letter case or spacing are one story, under its first spelling."""
    if len(blank := column.index[column.isin(["", "n/a"])]):
        raise InputError(
            f"{source}, {column.index.name or 'row'} {blank[0]}: the word has no {column.name!r}. Fill in "
            "every row, or name another column with story=."
        )
    tidy = {name: re.sub(r"^(\d+)\.0$", r"\1", " ".join(name.split())) for name in column.unique()}
    spelling = {name.casefold(): name for name in reversed(tidy.values())}
    return column.map({name: spelling[tidy[name].casefold()] for name in tidy})


def _times(
    typed: pd.DataFrame, roles: dict[str, str], source: str, reading: Reading, sfreq: float | None
) -> dict[str, np.ndarray]:
    """Onset, and duration where it is known, in seconds."""
    times, onset = {}, roles["onset"]
    for role in ("onset", "duration", "end"):
        if (column := roles.get(role, "")) in typed:
            unit = UNITS[_unit_of(column) or reading.unit or _unit_of(onset) or "s"]
            unit = "s" if onset == "sample" != column else unit  # BIDS's `duration` stays in seconds
            if (rate := {"s": 1.0, "ms": 1000.0, "samples": sfreq}[unit]) is None:
                raise InputError(f"{source} counts time in samples. Give the recording's rate with sfreq=.")
            times[role] = numbers(typed[column], source) / rate
    if "end" in times:
        times["duration"] = np.round(times.pop("end") - times["onset"], 9)
    return times


def _check_onsets(onsets: np.ndarray, rows: pd.Index, source: str, *, declared: bool) -> None:
    place, untimed = rows.name or "row", np.isnan(onsets)
    if untimed.all():
        raise InputError(f"{source} gives no word an onset. Name the column of times with onset=.")
    if np.isinf(onsets).any():
        raise InputError(f"{source}, {place} {rows[np.isinf(onsets)][0]}: the onset is infinite. Correct it.")
    steps = np.diff(timed := onsets[~untimed])
    step = np.median(steps[steps > 0]) if (steps > 0).any() else 1.0
    shuffled = 4 * (steps < 0).sum() > len(steps)  # then neighbouring rows are not neighbours in time
    if (np.ptp(timed) / len(steps) if shuffled else step) > 30 and not declared:
        raise InputError(
            f"{source}: the words would be {step:g} s apart, so these times seem not to be seconds. "
            "Say what they are with unit='ms', unit='samples' or unit='s'."
        )
    if step < 0.02:
        raise InputError(
            f"{source}: the words would be only {1000 * step:.2g} ms apart. Check onset=, unit= and decimal=."
        )
    if n := untimed.sum():
        message = f"{source}: left out {n} word(s) without onset (first: {place} {rows[untimed][0]})."
        warnings.warn(message, AnalysisWarning, stacklevel=2)
