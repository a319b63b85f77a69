"""Tell the numbers in a table of strings, whichever decimal mark they use."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from meg_xr.errors import InputError

TEXT_COLUMNS = ("word", "words", "text", "token", "label", "story")
MISSING = frozenset({"", "n/a", "N/A", "NA", "#N/A", "nan", "NaN", "None", "null", "NULL"})
_WHOLE = "0"
_TOTAL = re.compile(r"(?i:(?:grand )?totals?|sum):?")
_POINT = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|[iI]nf)")
_COMMA = re.compile(r"[+-]?(?:\d+(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?")
_COMMA_GROUPS = re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d{1,3})(?:\.\d+)?")
_POINT_GROUPS = re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d{1,3})(?:,\d+)?")


def is_number(cell: str) -> bool:
    return bool(_POINT.fullmatch(cell) or _COMMA.fullmatch(cell))


def with_numbers(
    cells: pd.DataFrame,
    source: object,
    *,
    as_text: Collection[str] = TEXT_COLUMNS,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Turn each column of numbers in a table of strings into integers or floats."""
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    kept = {name.casefold() for name in as_text}
    columns = {name: cells[name].tolist() for name in cells}
    candidates = {name: values for name, values in columns.items() if name.casefold() not in kept}
    plain = {name: read for name, values in candidates.items() if (read := _plain(values)) is not None}
    marks = {name: _decimal_marks(values) for name, values in candidates.items() if name not in plain}
    if decimal == "," or any("," in found for found in marks.values()):  # then a point may group thousands
        marks |= {name: _decimal_marks(columns[name]) for name in plain}
    certain = "".join(set(marks.values()) & {".", ","})
    typed = {}
    for name, values in columns.items():
        found = marks.get(name, "")
        if found:
            mark = found if len(found) == 1 else _settle(cells[name], decimal or certain, source)
            typed[name] = _narrowed(_parse(values, mark))
        else:
            typed[name] = _narrowed(plain[name]) if name in plain else np.array(values, dtype=object)
    table = pd.DataFrame(typed, index=cells.index)
    return table.iloc[:-1] if _ends_in_totals(table) else table


def _ends_in_totals(table: pd.DataFrame) -> bool:
    """Whether the last row says "Total" and holds a column's sum, as spreadsheets add it."""
    if len(table) < 4 or not any(_TOTAL.fullmatch(str(cell)) for cell in table.iloc[-1]):
        return False
    values = table.select_dtypes("number").to_numpy(dtype=float)
    sums = np.nansum(values[:-1], axis=0)
    return bool((np.isclose(values[-1], sums, rtol=1e-4) & (sums != values[-2]) & (sums != 0)).any())


def _decimal_marks(values: list[str]) -> str:
    """The decimal marks with which all the values read as numbers; ``_WHOLE`` if they need none."""
    distinct = set(values) - MISSING
    if not distinct:
        return ""
    distinct = {value.replace("\N{MINUS SIGN}", "-") for value in distinct}
    marks = ""
    for mark, plain, grouped in ((".", _POINT, _COMMA_GROUPS), (",", _COMMA, _POINT_GROUPS)):
        if all(map(plain.fullmatch, distinct)) or all(map(grouped.fullmatch, distinct)):
            marks += mark
    return marks if len(marks) < 2 or any("," in v or "." in v for v in distinct) else _WHOLE


def _settle(column: pd.Series, mark: str, source: object) -> str:
    """Choose between two readings of 1,234 or 1.234, by the mark that the table's other numbers use."""
    if len(mark) == 1:
        return mark
    commas = column[column.str.contains(",")]
    if commas.empty:
        return "."
    raise InputError(
        f"{source}, line {commas.index[0]}: {commas.iloc[0]!r} in the column {column.name!r} may have a "
        "decimal comma or a thousands separator. Say which with decimal=',' or decimal='.'."
    )


def _parse(values: list[str], mark: str) -> np.ndarray:
    swap = str.maketrans({"\N{MINUS SIGN}": "-", **({".": "", ",": "."} if mark == "," else {",": ""})})
    known = {value: np.nan if value in MISSING else float(value.translate(swap)) for value in set(values)}
    return np.array([known[value] for value in values])


def _plain(values: list[str]) -> np.ndarray | None:
    """The quick way, for a column of nothing but numbers as programs write them."""
    if not values or "_" in "".join(values):  # Python reads 1_000
        return None
    try:
        found = np.array(values, dtype=float)
    except ValueError:
        return None
    return found if np.isfinite(found).all() else None


def _narrowed(values: np.ndarray) -> np.ndarray:
    whole = np.all(np.abs(values) < 2**53) and np.all(values == np.round(values))
    return values.astype(np.int64) if whole else values


def numbers(column: pd.Series, source: object) -> np.ndarray:
    """A column of ``read_table`` that must hold numbers, as floats; NaN where a cell is empty."""
    if column.dtype.kind in "fiu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    given = column[~column.astype(str).isin(MISSING) & column.notna()].astype(str)
    if given.empty:
        return np.full(len(column), np.nan)
    pattern = max(_POINT, _COMMA, key=lambda p: sum(bool(p.fullmatch(value)) for value in given))
    line = next((line for line, value in given.items() if not pattern.fullmatch(value)), given.index[0])
    raise InputError(
        f"{source}, {column.index.name or 'row'} {line}: {given[line]!r} in the column {column.name!r} is "
        "not a number like the others. Write plain numbers, all with the same decimal mark."
    )
