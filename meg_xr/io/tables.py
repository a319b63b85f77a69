"""Read a CSV or TSV file as people and spreadsheets save it, without misreading it."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.io.numerals import TEXT_COLUMNS, is_number, with_numbers
from meg_xr.io.numerals import numbers as numbers

MAX_BYTES = 500_000_000

_DELIMITERS = "\t;,|"
_SAMPLE_LINES = 200


def read_table(
    path: str | PathLike[str], *, as_text: Collection[str] = TEXT_COLUMNS, decimal: str | None = None
) -> pd.DataFrame:
    """Read a delimited text file. The index, named ``line``, is each row's line in the file.

    Tabs, semicolons, commas or bars may separate the cells. Title rows and empty rows are skipped. Columns of
    numbers become numeric, except those named in ``as_text`` (in any letter case); all others stay text, so
    the words "None" and "NA" survive. ``decimal`` ("." or ",") settles numbers such as 1,234.
    """
    return with_numbers(read_cells(path, names=as_text), path, as_text=as_text, decimal=decimal)


def read_text(path: Path) -> str:
    """The text of a UTF-8 or UTF-16 file, with its accents composed."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for a text file.")
        data = path.read_bytes()
        return unicodedata.normalize("NFC", data.decode(json.detect_encoding(data)))
    except OSError as error:
        hint = "It is a link to a file that has not been fetched." if path.is_symlink() else "Check the path."
        raise InputError(f"Cannot read {path}: {error.strerror}. {hint}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8 (CSV).") from None


def read_cells(
    path: str | PathLike[str],
    *,
    names: Collection[str] = TEXT_COLUMNS,
    needless: Callable[[str, str], bool] | None = None,
) -> pd.DataFrame:
    """The file's cells as strings. ``names`` are column names that help to tell the header from a title.

    To save time, a line may be left out if ``needless(header, line)``.
    """
    path = Path(path)
    lines = read_text(path).replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    sample = list(islice(((n, line) for n, line in enumerate(lines) if line.strip()), _SAMPLE_LINES))
    if not sample:
        raise InputError(f"{path} is empty.")
    delimiter = max(_DELIMITERS, key=lambda d: _agreement([_split(line, d) for _, line in sample]))
    rows = {n: row for n, line in sample if any(row := _split(line, delimiter))}
    if not rows:
        raise InputError(f"{path} has only empty cells.")
    start = _find_header(rows, {name.casefold() for name in names})
    if len(rows[start]) == 1:  # one column, whose commas are decimal or part of its text
        delimiter = "\0"
    if all(map(is_number, rows[start])) and _has_data(rows[start], set()) and rows[start] != ["0"]:
        raise InputError(
            f"{path}, line {start + 1}: the table starts with numbers. Add a row of column names."
        )
    columns = [name or f"column_{i + 1}" for i, name in enumerate(rows[start])]
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise InputError(f"{path}, line {start + 1}: two columns are named {repeated[0]!r}. Rename one.")
    below = range(start + 1, len(lines) - (not lines[-1]))
    wanted = [n for n in below if not needless(lines[start], lines[n])] if needless else list(below)
    if (cells := _tidy_body([lines[n] for n in wanted], lines[start], delimiter, len(columns))) is not None:
        index = np.array(wanted) + 1
    else:
        body = dict(_body(lines, start, rows[start], delimiter, path))
        cells = np.array(list(body.values()), dtype=object).reshape(len(body), len(columns))
        index = np.array(list(body), dtype=int)
    table = pd.DataFrame(cells, index=pd.Index(index, name="line"), columns=columns, dtype=object, copy=False)
    unnamed = [column for column, name in zip(columns, rows[start], strict=True) if not name]
    return table.drop(columns=[column for column in unnamed if (table[column] == "").all()])


def _split(line: str, delimiter: str) -> list[str]:
    """The cells of one line. A quote mark that opens no well-formed quoted cell is an ordinary character."""
    cells = _quoted([line], delimiter) if '"' in line else None
    return list(map(str.strip, line.split(delimiter))) if cells is None else cells


def _quoted(lines: Iterable[str], delimiter: str) -> list[str] | None:
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        return None
    return list(map(str.strip, cells))


def _agreement(rows: list[list[str]]) -> int:
    """How many rows have the commonest number of cells, if that is several."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0)


def _find_header(rows: dict[int, list[str]], names: set[str]) -> int:
    """The first row that names a known column, or else that has a cell above each column in use."""
    filled = Counter(i for row in rows.values() for i, cell in enumerate(row) if cell)
    used = [i for i, count in filled.items() if 2 * count > len(rows)]
    for n, row in rows.items():
        if any(is_number(cell) for cell in row):
            break
        if names & {cell.casefold() for cell in row} and len(row) > max(used, default=0):
            return n
    # pandas and R leave the first column, their row names, without a name.
    covering = (n for n, row in rows.items() if all(i < len(row) and row[i] for i in used if i))
    found = next(covering, next(iter(rows)))
    above = [n for n in rows if n < found]
    # Rows wider than their header must not make it look like a title.
    return above[-1] if above and _has_data(rows[found], names) else found


def _has_data(row: list[str], names: set[str]) -> bool:
    """Whether a row holds numbers, other than as the names of columns: word, 0, 1, 2."""
    values = [cell for cell in row if is_number(cell)]
    counts = values in ([str(i + first) for i in range(len(values))] for first in (0, 1))
    named = row[0].casefold() in names and all(value.isdigit() for value in values)
    return bool(values) and not named and not (counts and len(values) > 1)


def _tidy_body(body: list[str], header: str, delimiter: str, width: int) -> np.ndarray | None:
    """The cells, split all at once, if a program wrote them: no quotes, padding, or empty or uneven rows."""
    text = "\n".join(body)
    untidy = ('"', f" {delimiter}", f"{delimiter} ", " \n", "\n ", "\N{NO-BREAK SPACE}")
    if width == 1 or not text or text != text.strip(" ") or any(mark in text for mark in untidy):
        return None
    if {header, delimiter * (width - 1)}.intersection(body):
        return None
    if {line.count(delimiter) for line in body} != {width - 1}:
        return None
    return pd.read_csv(
        io.StringIO(text), sep=delimiter, header=None, dtype=object, na_filter=False
    ).to_numpy()


def _body(
    lines: list[str], start: int, header: list[str], delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Line number and cells of each row below the header."""
    width = len(header)
    named = max(i for i, name in enumerate(header) if name) + 1
    n = start + 1
    while n < len(lines):
        line, cells = lines[n], _split(lines[n], delimiter)
        first = n = n + 1
        if line.count('"') % 2 and (longer := _cell_with_line_breaks(lines, n - 1, delimiter, width)):
            cells, n = longer, n + sum(cell.count("\n") for cell in longer)
        elif len(cells) < width and line.count(delimiter) == width - 1 and '"' in line:
            cells = list(map(str.strip, line.split(delimiter)))  # two stray quotes in one line
        if not any(cells) or cells == header or (len(cells) == 1 < width and line.startswith("#")):
            continue
        if len(cells) != width:
            if len(cells) < named or any(cells[width:]):
                raise InputError(
                    f"{path}, line {first}: {len(cells)} cell(s), but the header on line {start + 1} has "
                    f"{width}: {line[:80]!r}. Complete or remove the line, and quote any value that holds "
                    f"{delimiter!r}."
                )
            cells = (cells + [""] * width)[:width]
        yield first, cells


def _cell_with_line_breaks(lines: list[str], n: int, delimiter: str, width: int) -> list[str] | None:
    """The row at line ``n`` if a quoted cell runs on, and None if it would swallow rows of their own."""
    following = lines[n : n + 50]
    try:
        reader = csv.reader((line + "\n" for line in following), delimiter=delimiter, strict=True)
        cells = next(reader)
    except csv.Error:
        return None
    whole_rows = sum(line.count(delimiter) >= width - 1 for line in following[: reader.line_num])
    if len(cells) != width or reader.line_num == 1 or whole_rows > 1:
        return None
    return [cell if "\n" in cell else cell.strip() for cell in cells]


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """The first of ``names`` that is among ``columns``, whatever its letter case, spaces or underscores."""
    columns = list(columns)
    plain = {re.sub(r"[\s_.-]", "", str(column)).casefold(): column for column in reversed(columns)}
    for name in names:
        if name in columns:
            return name
        if (key := re.sub(r"[\s_.-]", "", name).casefold()) in plain:
            return plain[key]
    return None
