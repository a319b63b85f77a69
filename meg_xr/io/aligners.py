"""The timed words in aligners' files: Praat TextGrids, and Whisper-style or Gentle JSON."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from meg_xr.errors import InputError
from meg_xr.io.tables import find_column, read_text

WORD_TIERS = ("words", "word", "ORT-MAU", "ORT", "tokens", "TokensAlign")
_SPOKEN = re.compile(r"\w")  # punctuation takes no time
_FIELDS = {"IntervalTier": ("start", "end", "text"), "TextTier": ("start", "text")}
# Every text form of a TextGrid is a series of quoted texts and free-standing numbers; the rest is comment.
# praatio reads neither exponents, negative times nor the chronological form.
_VALUE = re.compile(r'("(?:[^"]|"")*"|(?<![^\s=])[+-]?\.?\d[^\s!]*)|!.*|\[.*?\]')


def read_textgrid(path: Path, tier: str | None) -> pd.DataFrame:
    """One tier of a long, short or chronological TextGrid, as strings. The tier names the axis of columns."""
    text = read_text(path).replace("\r", "\n")
    if "TextGrid" not in text[:200] or text.startswith("ooBinary"):
        raise InputError(f"{path} is not a TextGrid in text form. In Praat, use 'Save as text file'.")
    found = filter(None, _VALUE.findall(text))
    try:
        tiers = _tiers(
            value[1:-1].replace('""', '"').strip() if value[0] == '"' else value for value in found
        )
    except (StopIteration, ValueError, KeyError):
        raise InputError(
            f"{path} does not hold the intervals that it declares: it is cut short, or a text has a quote mark "
            "that is not doubled. Save it again from Praat."
        ) from None
    name, fields, rows = tiers[_choose_tier(path, [name for name, _, _ in tiers], tier)]
    index = pd.RangeIndex(1, len(rows) + 1, name="interval")
    return pd.DataFrame(rows, index, pd.Index(fields, name=name), dtype=object)


def _tiers(values: Iterator[str]) -> list[tuple[str, tuple[str, ...], list[list[str]]]]:
    """Each tier's name, fields and rows. The chronological form has the rows last, led by their tier's number."""
    chronological, tiers = "chronological" in next(values), []
    *_, n_tiers = [next(values) for _ in range(3 if chronological else 4)]
    for _ in range(int(n_tiers)):
        kind, name, _, _ = [next(values) for _ in range(4)]
        size = 0 if chronological else int(next(values))
        tiers.append((name, _FIELDS[kind], [[next(values) for _ in _FIELDS[kind]] for _ in range(size)]))
    for number in values:
        _, fields, rows = dict(enumerate(tiers * chronological, 1))[int(number)]
        rows.append([next(values) for _ in fields])
    return tiers


def _choose_tier(path: Path, names: list[str], tier: str | None) -> int:
    # The Montreal Forced Aligner names a speaker's tier "speaker - words".
    by_speaker = [name for name in names if re.search(r"\bwords?$", name, re.I)]
    only = names if len(names) == 1 and not re.search(r"(?i)phon|syll|^mau$", names[0]) else []
    found = find_column(names, [tier] if tier else [*WORD_TIERS, *by_speaker, *only])
    if found is None or names.count(found) > 1 or (len(by_speaker) > 1 and not tier):
        problem = f"has no single tier {tier!r}" if tier else "has no tier that is plainly the words"
        raise InputError(f"{path} {problem}. Name one with tier=; it has: {names}.")
    return names.index(found)


def read_json(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The words of a JSON file, as strings in a column per field, and the pieces that were joined to them."""
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from None
    if isinstance(content, dict):
        lists = (content.get(key) for key in ("words", "word_segments", "segments", "chunks"))
        content = next(filter(None, lists), None)
    items = content if isinstance(content, list) else []
    nested = (item.get("words") for item in items if isinstance(item, dict))
    segments = [words for words in nested if isinstance(words, list)]
    entries = [(i, entry) for segment in segments or [items] for i, entry in enumerate(segment)]
    if not entries or not all(isinstance(entry, dict) for _, entry in entries):
        raise InputError(
            f"{path} has no timed words: expected a list 'words', at the top or in each of 'segments'. "
            "With Whisper, ask for word timestamps."
        )
    # Whisper starts a word with a space, in languages that have spaces, and gives its other pieces none.
    key = "word" if any("word" in entry for _, entry in entries) else "text"
    texts = [str(entry.get(key) or "") for _, entry in entries]
    spaced = sum(1 if text[0] == " " else -1 for text in texts if _SPOKEN.search(text)) >= 0
    rows, pieces, word = {}, [], dict[str, str]()
    for n, ((place, entry), text) in enumerate(zip(entries, texts, strict=True), 1):
        if isinstance(pair := entry.get("timestamp"), list) and pair:  # Whisper, run through transformers
            entry = entry | {"start": pair[0], "end": pair[-1]}
        if spaced and place and text[:1].strip():
            timed = ["end"] if _SPOKEN.search(word.get(key, "")) else ["start", "end"]
            word |= {name: as_cell(entry.get(name)) for name in timed if _SPOKEN.search(text)}
            word[key] = word.get(key, "") + as_cell(text)
            pieces.append(text)
        else:
            rows[n] = word = as_cells(entry)
    return pd.DataFrame([*rows.values()], pd.Index([*rows], name="entry"), dtype=object).fillna(""), pieces


def as_cells(record: dict[Any, Any]) -> dict[str, str]:
    """A record's plain values as the strings that a table would hold."""
    return {str(key): as_cell(value) for key, value in record.items() if isinstance(value, str | int | float)}


def as_cell(value: Any) -> str:
    """One value as a table would hold it, so that 3.0 and 3 are both "3"."""
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None or value is pd.NA else unicodedata.normalize("NFC", str(value).strip())
