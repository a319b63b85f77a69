"""The words of one file or table: find its columns, tell words from other rows, and put times in seconds."""

import ast
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.io.aligners import as_cell, as_cells, read_json, read_textgrid
from meg_xr.io.numerals import numbers, with_numbers
from meg_xr.io.tables import find_column, read_cells

TEXT = ("word", "text", "words", "token", "orthography", "label")
ONSET = ("onset", "word_onset", "onset_time", "start", "start_time", "begin", "xmin", "tmin", "time")
END = ("offset", "word_offset", "offset_time", "end", "end_time", "stop", "xmax", "tmax")
DURATION = ("duration", "word_duration", "dur")
STORY = ("story", "story_id", "section", "chapter", "passage")
PAUSES = re.compile(
    r"|#|n/a|sp|sil|spn|SIL|(?i:[<{\[(](?:sil|sp|sl|p:?|eps|pause|silence|ns|br|lg|\*)[>}\])])"
)
# The column that repeats the index, because MNE's metadata and most files keep only columns.
LABEL = "word_label"
UNITS = {"s": "s", "sec": "s", "seconds": "s", "ms": "ms", "msec": "ms", "milliseconds": "ms"}
UNITS |= {"sample": "samples", "samples": "samples"}

_UNIT_IN_NAME = re.compile(rf"(.+?)[\s_(\[]+({'|'.join(UNITS)})[)\]]?", re.I)
_BAD_SPAN = re.compile(r"(?i:bad)[_ ].*")
_OTHER_KIND = re.compile(r"'kind': '(?!word')")
_OTHER_EVENTS = re.compile(r"(?i:(?:phon|syllab|morph|sound|audio|sentence|phrase|response|button|bad_).*)")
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
    bad_spans: tuple[tuple[float, float, str], ...] = ()  # onset, duration, description


def read_word_file(source: Path | pd.DataFrame, reading: Reading, sfreq: float | None = None) -> WordFile:
    """Read one source of words. The result is shared between calls, so do not change it."""
    if isinstance(source, pd.DataFrame):
        cells = source.astype(object).map(as_cell).astype(object).rename(columns=str)
        return _interpret(cells.reset_index(drop=True), "The word table", reading, sfreq)
    stat = source.stat() if source.exists() else None
    return _read(source, stat and (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns), reading, sfreq)


@lru_cache(maxsize=512)
def _read(path: Path, version: object, reading: Reading, sfreq: float | None) -> WordFile:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet of words as CSV (UTF-8).")
    if suffix == ".textgrid":
        cells = read_textgrid(path, reading.tier)
    elif suffix == ".json":
        cells = read_json(path)
    else:
        names = [*TEXT, *ONSET, *filter(None, [reading.text, reading.onset])]
        cells = read_cells(path, names=names, needless=None if reading.text == "kind" else _is_phoneme)
    return _interpret(cells, str(path), reading, sfreq)


def _is_phoneme(header: str, line: str) -> bool:
    """Three lines in four of MEG-MASC's events are phonemes, in either of its forms."""
    by_column = "\tphoneme\t" in line and "\tword\t" not in line and "\tkind\t" in header
    return by_column or "'kind': 'phoneme'" in line


def _interpret(cells: pd.DataFrame, source: str, reading: Reading, sfreq: float | None) -> WordFile:
    if all(name == name.upper() for name in cells):
        cells = cells.rename(columns=str.lower)
    spans = _bad_spans(cells, source, reading)
    cells = with_label_column(_unpack_literals(cells, source))
    text = _column(cells, source, "text", reading.text, TEXT)
    onset = _column(cells, source, "onset", reading.onset, ONSET)
    story = _column(cells, source, "story", reading.story, STORY)
    cells = cells[_is_word(cells, text)]
    if cells.empty:
        raise NoWords(f"{source} has no word events in its column {text!r}. Name another with text=.")
    _refuse_sentences(cells[text], source)
    cells = cells[[name for name in cells if name in (text, onset) or _has_values(cells[name])]]
    typed = with_numbers(cells, source, as_text=[text, story or text], decimal=reading.decimal)
    table = {"text": typed[text], **_times(typed, onset, source, reading.unit, sfreq)}
    if story in typed:
        table["story"] = _stories(typed[story], source)
    for name in typed.columns.drop([text, onset, story, _find(typed, DURATION)], errors="ignore"):
        table[f"source_{name}" if name in _RESERVED else name] = typed[name]
    return WordFile(pd.DataFrame(table).reset_index(drop=True), spans)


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


def _has_values(column: pd.Series) -> bool:
    return not set(column.to_numpy()) <= {"", "n/a"}


def _find(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """As ``find_column``, but a name may end in its unit, as in "Onset (ms)"."""
    bare = {m[1] if (m := _UNIT_IN_NAME.fullmatch(name)) else name: name for name in table.columns[::-1]}
    return bare.get(find_column(bare, names) or "")


def _column(cells: pd.DataFrame, source: str, role: str, asked: str | None, usual: tuple[str, ...]) -> str:
    found = find_column(cells.columns, [asked]) if asked else _find(cells, usual)
    if found is None and (asked or role != "story"):
        problem = f"no column {asked!r}" if asked else f"no column that is plainly the words' {role}"
        error = NoWords if role == "text" else InputError
        lead = "no word events: it has " if role == "text" else ""
        raise error(f"{source} has {lead}{problem}. Name one with {role}=; it has: {list(cells)[:40]}.")
    return found or ""


def _bad_spans(cells: pd.DataFrame, source: str, reading: Reading) -> tuple[tuple[float, float, str], ...]:
    """MNE's "BAD_..." annotations, which mne-bids writes as rows of a BIDS events file."""
    if not {"onset", "duration", "trial_type"} <= set(cells):
        return ()
    names = [name for name in set(cells["trial_type"].to_numpy()) if _BAD_SPAN.fullmatch(name)]
    if not names:
        return ()
    rows = cells[cells["trial_type"].isin(names)]
    times = with_numbers(rows[["onset", "duration"]], source, decimal=reading.decimal)
    onsets, durations = (np.nan_to_num(numbers(times[name], source)).tolist() for name in times)
    return tuple(zip(onsets, durations, rows["trial_type"], strict=True))


def _unpack_literals(cells: pd.DataFrame, source: str) -> pd.DataFrame:
    """MEG-MASC's first release keeps each event's fields as a Python dict in ``trial_type``."""
    packed = cells["trial_type"].to_numpy() if "trial_type" in cells else []
    if not any(value.startswith("{'") for value in set(packed)):
        return cells
    cells = cells[[value.startswith("{") and not _OTHER_KIND.search(value) for value in packed]]
    fields = []
    for line, value in zip(cells.index, cells["trial_type"].to_numpy(), strict=True):
        try:
            fields.append(_literal(value))
        except (ValueError, SyntaxError, TypeError, AttributeError, RecursionError, MemoryError):
            raise InputError(
                f"{source}, line {line}: trial_type is not a dict of plain values: {value[:80]!r}. "
                "Mend the line, or fetch the file again."
            ) from None
    unpacked = pd.DataFrame(fields, index=cells.index, dtype=object).fillna("")
    cells = cells.assign(trial_type=unpacked.get("kind", ""))
    return cells.join(unpacked.drop(columns=cells.columns, errors="ignore"))


@lru_cache(maxsize=20_000)  # every listener's file holds the same dicts
def _literal(text: str) -> dict[str, str]:
    return as_cells(ast.literal_eval(re.sub(r"(?<=': )nan(?=[,}])", "None", text)))


def _is_word(cells: pd.DataFrame, text: str) -> np.ndarray:
    values = cells[text].to_numpy()
    others = {v for v in set(values) if PAUSES.fullmatch(v) or (text == "trial_type" and _BAD_SPAN.match(v))}
    keep = np.array([value not in others for value in values], dtype=bool)
    for name in ("kind", "trial_type", "type", "tier"):
        column = find_column(cells.columns, [name])
        kinds = set() if column in (None, text) else set(cells[column].to_numpy())
        # Rows for phonemes and the like may repeat the text of their word.
        if name == "kind" or any(kind.lower() in ("word", "words") for kind in kinds):
            others = {kind for kind in kinds if _OTHER_EVENTS.fullmatch(kind)}
            keep &= ~cells[column].isin(others).to_numpy() if others else True
    return keep


def _refuse_sentences(texts: pd.Series, source: str) -> None:
    if np.median([text.count(" ") for text in texts.to_numpy()[:1000]]) >= 2:
        raise InputError(
            f"{source} holds phrases, not single words (first: {texts.iloc[0][:60]!r}). Name the words with "
            "text= or tier=; with Whisper, ask for word timestamps."
        )


def _stories(column: pd.Series, source: str) -> pd.Series:
    if len(blank := column.index[column.isin(["", "n/a"])]):
        raise InputError(
            f"{source}, {column.index.name or 'row'} {blank[0]}: the word has no {column.name!r}. Fill in "
            "every row, or name another column with story=."
        )
    return column.replace({name: name[:-2] for name in column.unique() if re.fullmatch(r"\d+\.0", name)})


def _times(
    table: pd.DataFrame, onset: str, source: str, unit: str | None, sfreq: float | None
) -> dict[str, np.ndarray]:
    """Onset, and duration where it is known, in seconds."""

    def seconds(column: str) -> np.ndarray:
        declared = _unit_of(column) or unit or _unit_of(onset) or "s"
        if onset == "sample" != column:  # beside BIDS's `sample`, `duration` is still in seconds
            declared = "s"
        rate = {"s": 1.0, "ms": 1000.0, "samples": sfreq}[UNITS[declared]]
        if rate is None:
            raise InputError(f"{source} counts time in samples. Give the recording's rate with sfreq=.")
        return numbers(table[column], source) / rate

    times = {"onset": seconds(onset)}
    _check_onsets(times["onset"], table.index, source, declared=bool(unit or _unit_of(onset)))
    if duration := _find(table, DURATION):
        times["duration"] = seconds(duration)
    elif end := _find(table, END):
        times["duration"] = np.round(seconds(end) - times["onset"], 9)
    return times


def _unit_of(column: str) -> str | None:
    match = _UNIT_IN_NAME.fullmatch(column)
    return match[2].lower() if match else "samples" if column in ("sample", "samples") else None


def _typical_step(onsets: np.ndarray) -> float:
    steps = np.diff(onsets)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0


def _check_onsets(onsets: np.ndarray, rows: pd.Index, source: str, *, declared: bool) -> None:
    place, untimed = rows.name or "row", np.isnan(onsets)
    if untimed.all():
        raise InputError(f"{source} gives no word an onset. Name the column of times with onset=.")
    if np.isinf(onsets).any():
        raise InputError(f"{source}, {place} {rows[np.isinf(onsets)][0]}: the onset is infinite. Correct it.")
    # Stories may share a table and rows may be out of order, so each check takes the more lenient reading.
    if (step := _typical_step(np.sort(onsets[~untimed]))) > 30 and not declared:
        raise InputError(
            f"{source}: the words would be {step:g} s apart, so these times seem not to be seconds. "
            "Say what they are with unit='ms', unit='samples' or unit='s'."
        )
    if (step := _typical_step(onsets[~untimed])) < 0.02:
        raise InputError(
            f"{source}: the words would be only {1000 * step:.2g} ms apart. Check unit= and onset=."
        )
    if untimed.any():
        message = (
            f"{source}: left out {untimed.sum()} word(s) without onset (first: {place} {rows[untimed][0]})."
        )
        warnings.warn(message, AnalysisWarning, stacklevel=2)
