"""Read a CSV or TSV file as people and spreadsheets save it, without misreading it."""

import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain, takewhile
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from meg_xr.errors import InputError
from meg_xr.io.numerals import MISSING, TEXT_COLUMNS, is_number, with_numbers, without_totals
from meg_xr.io.numerals import numbers as numbers

MAX_BYTES = 500_000_000
_SPACING = re.compile(r"[\s_.-]")


def read_table(
    path: str | PathLike[str], *, as_text: Collection[str] = TEXT_COLUMNS, decimal: str | None = None
) -> pd.DataFrame:
    """Read a delimited text file. The index, named ``line``, is each row's line in the file.

    Tabs, semicolons, commas or bars may separate the cells. Titles, totals and empty rows are skipped. Columns of
    numbers become numeric, except those named in ``as_text`` (in any letter case); all others stay text, so
    the words "None" and "NA" survive. ``decimal`` ("." or ",") settles numbers such as 1,234.
    """
    cells = split_cells(read_text(Path(path)).splitlines(), path, as_text)
    return with_numbers(without_totals(cells), path, as_text, decimal)


def read_text(path: Path) -> str:
    """The text of a UTF-8 or UTF-16 file, with its accents composed and no NULs."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for a text file.")
        data = path.read_bytes()
        return unicodedata.normalize("NFC", data.decode(json.detect_encoding(data))).replace("\0", "")
    except OSError as error:
        hint = "It is a link to a file that has not been fetched." if path.is_symlink() else "Check the path."
        raise InputError(f"Cannot read {path}: {error.strerror}. {hint}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8 (CSV).") from None


def split_cells(lines: list[str], source: object, names: Collection[str]) -> pd.DataFrame:
    """The cells of a table's lines, as strings. Column ``names`` help to tell the header from a title."""
    filled = [n for n, line in enumerate(lines) if line and line.strip('\t;,|" \N{NO-BREAK SPACE}')]
    if not filled:
        raise InputError(f"{source} is empty.")
    splits = {d: {n: _split(lines, n, d)[0] for n in filled[:60]} for d in "\t;,|"}
    names = {name.casefold() for name in names}
    delimiter = max(splits, key=lambda d: _fit(splits[d].values(), names))
    start = _find_header(splits[delimiter], names, source)
    header = splits[delimiter][start]
    width, named = len(header), max((i + 1 for i, name in enumerate(header) if name), default=0)
    delimiter = delimiter if width > 1 else "\0"  # one column's commas are decimal or part of its text
    columns = [name or f"column_{i + 1}" for i, name in enumerate(header)]
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise InputError(f"{source}, line {start + 1}: two columns are named {repeated[0]!r}. Rename one.")
    rows, done = {}, start + 1
    for n in filled:
        if n < done:
            continue
        cells, done = _split(lines, n, delimiter, width)
        if not any(cells) or cells == header or (len(cells) == 1 < width and cells[0].startswith("#")):
            continue
        if len(cells) < named or any(cells[width:]):
            raise InputError(
                f"{source}, line {n + 1}: {len(cells)} cell(s), but the header on line {start + 1} has {width}: "
                f"{lines[n][:80]!r}. Complete or remove the line, and quote any value that holds {delimiter!r}."
            )
        rows[n + 1] = cells if len(cells) == width else (cells + [""] * width)[:width]
    body = np.fromiter(chain(*rows.values()), object, len(rows) * width).reshape(-1, width)
    table = pd.DataFrame(body, pd.Index(np.fromiter(rows, int), name="line"), columns, object, copy=False)
    return table.drop(columns=[columns[i] for i in range(width) if not (header[i] or any(body[:, i]))])


def _split(lines: list[str], n: int, delimiter: str, width: int = 0) -> tuple[list[str], int]:
    """The cells of the row that starts at line ``n``, and the line after it.

    Quote marks are ordinary characters where they are malformed, or would swallow other cells or rows.
    """
    cells, end = lines[n].split(delimiter), n + 1
    if '"' in lines[n]:
        following = (line + "\n" for line in lines[n : n + 50])
        reader = csv.reader(following, delimiter=delimiter, strict=True, skipinitialspace=True)
        with suppress(csv.Error):
            quoted = next(reader)
            whole_rows = sum(line.count(delimiter) >= width - 1 for line in lines[n : n + reader.line_num])
            stray = len(cells) == width and (delimiter == "\t" or len(quoted) < width - 1)
            if whole_rows <= 1 and (len(quoted) == width or (reader.line_num == 1 and not stray)):
                cells, end = quoted, n + reader.line_num
    elif " " not in lines[n] and lines[n].isascii() and delimiter == "\t":  # nothing to strip
        return cells, end
    return list(map(str.strip, cells)), end


def _fit(rows: Collection[list[str]], names: set[str]) -> int:
    """How many rows a delimiter gives the same width; twice that if it also finds a known column name."""
    heads = (row for row in rows if len(row) > 1 and not re.search(r"\d", "".join(row)))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0) * (1 + any(c.casefold() in names for row in heads for c in row))


def _find_header(rows: dict[int, list[str]], names: set[str], source: object) -> int:
    """Of the rows above the first full row of numbers, the one with most known names, or else most cells."""
    size = {n: sum(cell not in MISSING for cell in row) for n, row in rows.items()}
    full, first = np.median(list(size.values())), min(rows)
    above = list(takewhile(lambda n: size[n] < full or not _has_data(rows[n]), rows))
    if not above and all(map(is_number, rows[first])):
        raise InputError(f"{source}, line {first + 1}: the table starts with numbers. Name its columns.")
    known = {n: len(names & set(map(str.casefold, row))) for n, row in rows.items()}
    if not any(known[n] for n in above):  # those numbers may belong to a title
        above += [n for n in rows if known[n] and not _has_data(rows[n])]
    rank = {n: (known[n], sum(map(bool, rows[n][1:]))) for n in above}  # pandas and R leave the first unnamed
    return max(rank, key=rank.__getitem__, default=first)


def _has_data(row: list[str]) -> bool:
    """Whether a row holds numbers, other than as the names of columns: word, 0, 1, 2."""
    values = [cell for cell in row if is_number(cell)]
    counted = [str(i) for i in range(len(values) + 1)]
    return values == ["1"] or values not in (counted[:-1], counted[1:])


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """The first of ``names`` that is among ``columns``, whatever its letter case, spaces or underscores."""
    columns = list(columns)
    plain = {_SPACING.sub("", str(column)).casefold(): column for column in reversed(columns)}
    for name in names:
        if name in columns:
            return name
        if (key := _SPACING.sub("", name).casefold()) in plain:
            return plain[key]
    return None
