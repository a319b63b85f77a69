"""Tell the numbers in a table of strings, whichever decimal mark they use."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from meg_xr.errors import InputError

TEXT_COLUMNS = ("word", "words", "text", "token", "label", "story")
MISSING = frozenset({"", "n/a", "N/A", "NA", "#N/A", "nan", "NaN", "None", "null", "NULL"})
_TOTAL = re.compile(r"(?i:(?:grand )?totals?|sum):?")
_FORM = r"[+−-]?(?:(?:\d+(?:P\d*)?|P\d+)(?:[eE][+-]?\d+)?|[1-9]\d?\d?(?:G\d{3})+(?:P\d+)?|[iI]nf)"
# By decimal mark, P; the other mark, G, may group thousands.
_NUMBER = {p: re.compile(_FORM.replace("P", f"[{p}]").replace("G", f"[{'.,'.strip(p)}]")) for p in ".,"}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def with_numbers(
    cells: pd.DataFrame, source: object, as_text: Collection[str], decimal: str | None
) -> pd.DataFrame:
    """Turn each column of numbers in a table of strings into integers or floats."""
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    kept = {name.casefold() for name in as_text}
    columns = {name: cells[name].to_numpy() for name in cells}
    readings = {name: _readings(values) for name, values in columns.items() if name.casefold() not in kept}
    # 1,250 and 1.250 have two readings. The user chooses, or else the table's other numbers do.
    certain = {decimal} if decimal else {"".join(found) for found in readings.values()} & {".", ","}
    for name, found in readings.items():
        if len(found) == 2 and len(certain) == 1:
            found = {mark: found[mark] for mark in certain}
        elif len(found) == 2 and len(commas := cells[name][cells[name].str.contains(",")]):
            raise InputError(
                f"{source}, line {commas.index[0]}: {commas.iloc[0]!r} in the column {name!r} may have a "
                "decimal comma or a thousands separator. Say which with decimal=',' or decimal='.'."
            )
        if found:
            values = next(iter(found.values()))
            whole = np.all(np.abs(values) < 2**53) and np.all(values == np.round(values))
            columns[name] = values.astype(np.int64) if whole else values
    return pd.DataFrame(columns, index=cells.index)


def _readings(cells: np.ndarray) -> dict[str, np.ndarray]:
    """The column's numbers by each decimal mark that fits all of them. Whole numbers need none: ""."""
    text, found = "\n".join(values := cells.tolist()), {}
    for mark in ".," if "." in text or "," in text else [""]:
        with suppress(ValueError):
            if mark != "," and "," not in text and "_" not in text:  # the quick way; Python would read 1_000
                found[mark] = np.array(values, dtype=float)
        if mark not in found and all(
            cell in MISSING or _NUMBER[mark or "."].fullmatch(cell) for cell in values
        ):
            plain = (
                text.replace("−", "-").replace("." if mark == "," else ",", "").replace(",", ".").split("\n")
            )
            found[mark] = np.array(["nan" if cell in MISSING else cell for cell in plain], dtype=float)
    return {} if MISSING.issuperset(values) else found


def without_totals(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop a last row that says "Total" and holds a column's sum, as spreadsheets add it."""
    if len(cells) < 4 or not any(map(_TOTAL.fullmatch, cells.iloc[-1])):
        return cells
    columns = [values for column in cells.to_numpy().T for values in _readings(column).values()]
    sums = [v[-1] not in (0, v[-2]) and np.isclose(v[-1], np.nansum(v[:-1]), rtol=1e-4) for v in columns]
    return cells.iloc[:-1] if any(sums) else cells


def numbers(column: pd.Series, source: object) -> np.ndarray:
    """A column of ``read_table`` that must hold numbers, as floats; NaN where a cell is empty."""
    if column.dtype.kind in "fiu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    given = column[~column.astype(str).isin(MISSING) & column.notna()].astype(str)
    if given.empty:
        return np.full(len(column), np.nan)
    pattern = max(_NUMBER.values(), key=lambda p: sum(bool(p.fullmatch(value)) for value in given))
    line = next((line for line, value in given.items() if not pattern.fullmatch(value)), given.index[0])
    raise InputError(
        f"{source}, {column.index.name or 'row'} {line}: {given[line]!r} in the column {column.name!r} is "
        "not a number like the others. Write plain numbers, all with the same decimal mark."
    )
