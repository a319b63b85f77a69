"""The timed words in aligners' files: Praat TextGrids, and Whisper-style or Gentle JSON."""

import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from meg_xr.errors import InputError
from meg_xr.io.tables import find_column, read_text

WORD_TIERS = ("words", "word", "ORT-MAU", "ORT", "tokens", "TokensAlign")
_TIER_SIZE = re.compile(
    r'^\s*(?:intervals|points): ?size ?= ?(\d+)|^"(?:IntervalTier|TextTier)"\s+".*"\s+\S+\s+\S+\s+(\d+)', re.M
)


def read_textgrid(path: Path, tier: str | None) -> pd.DataFrame:
    """One tier of a long or short TextGrid, as strings in the columns text, start and end."""
    # praatio loses the last interval of a short TextGrid that does not end in a line break.
    text = "\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", read_text(path)) if line.strip()) + "\n"
    text = text.replace('"TextGrid"\n', '"TextGrid"\n\n', 1)
    if "TextGrid" not in text[:200]:
        raise InputError(f"{path} is not a TextGrid. In Praat, use 'Save as text file'.")
    if re.search(r"^\s*(?:xmin|number) ?= ?-0*\.?0*[1-9]", text, re.M):  # praatio would drop the sign
        raise InputError(f"{path} has negative times. In Praat, use 'Shift times to' so that it starts at 0.")
    try:
        tiers = parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
    except (PraatioException, ValueError, IndexError):
        raise InputError(f"{path} is a damaged TextGrid. Open it in Praat and save it as text.") from None
    chosen = _choose_tier(path, [found["name"] for found in tiers], tier)
    entries = tiers[chosen]["entries"]
    sizes = [int(long or short) for long, short in _TIER_SIZE.findall(text)]
    if len(sizes) != len(tiers) or sizes[chosen] != len(entries):
        raise InputError(
            f"{path}: the tier {tiers[chosen]['name']!r} holds {len(entries)} intervals, which is not the "
            "number it declares. The file is cut short or was edited; save it again from Praat."
        )
    columns = ["start", "end", "text"] if tiers[chosen]["class"] == "IntervalTier" else ["start", "text"]
    index = pd.RangeIndex(1, len(entries) + 1, name="interval")
    return pd.DataFrame([tuple(entry) for entry in entries], columns=columns, index=index, dtype=object)


def _choose_tier(path: Path, names: list[str], tier: str | None) -> int:
    found: Sequence[str | None]
    if tier is not None:
        found = [find_column(names, [tier])]
    elif len(names) == 1 and not names[0].casefold().startswith("phon"):
        return 0
    else:
        # The Montreal Forced Aligner names a speaker's tier "speaker - words".
        by_speaker = [name for name in names if re.search(r"\bwords?$", name, re.I)]
        found = by_speaker if len(by_speaker) > 1 else [find_column(names, [*WORD_TIERS, *by_speaker])]
    if len(found) != 1 or found[0] is None or names.count(found[0]) > 1:
        problem = f"has no single tier {tier!r}" if tier else "has no tier that is plainly the words"
        raise InputError(f"{path} {problem}. Name one with tier=; it has: {names}.")
    return names.index(found[0])


def read_json(path: Path) -> pd.DataFrame:
    """The words of a JSON file, as strings in a column per field."""
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from None
    records = _word_records(content)
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(
            f"{path} has no timed words: expected a list 'words', at the top or in each of 'segments'. "
            "With Whisper, ask for word timestamps."
        )
    rows = [as_cells(_with_times(record)) for record in records]
    return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="entry"), dtype=object).fillna("")


def _word_records(content: Any) -> list[Any]:
    if isinstance(content, dict):
        lists = (content.get(key) for key in ("words", "word_segments", "segments", "chunks"))
        content = next((found for found in lists if isinstance(found, list) and found), [])
    if not isinstance(content, list):
        return []
    segments = [item for item in content if isinstance(item, dict) and isinstance(item.get("words"), list)]
    return [word for segment in segments for word in segment["words"]] if segments else content


def _with_times(record: dict[str, Any]) -> dict[str, Any]:
    """Whisper run through transformers gives a pair, ``timestamp``, in place of start and end."""
    pair = record.get("timestamp")
    return {**record, "start": pair[0], "end": pair[-1]} if isinstance(pair, list) and pair else record


def as_cells(record: dict[Any, Any]) -> dict[str, str]:
    """A record's plain values as the strings that a table would hold."""
    plain = {key: value for key, value in record.items() if isinstance(value, str | int | float)}
    return {str(key): as_cell(value) for key, value in plain.items()}


def as_cell(value: Any) -> str:
    """One value as a table would hold it, so that 3.0 and 3 are both "3"."""
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None or value is pd.NA else unicodedata.normalize("NFC", str(value).strip())
