"""Reading a table as people save it: CSV, TSV, Parquet, Arrow or a workbook, from a file or standard input."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import itertools
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from hedgerow.support.files import PathLike
from hedgerow.tables.cells import MISSING, CellError, name_key
from hedgerow.tables.layout import UNNAMED, column_names, count_values, find_header, rows_naming, with_numbers

MOST_BYTES = 64 * 2**30
# How each kind of file starts.
GZIP, PARQUET, ARROW, WORKBOOKS = b"\x1f\x8b", b"PAR1", b"ARROW1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES, _HEAD_ROWS = 2**21, 60
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NEEDS_POINT = re.compile(r"-?(\d+\.(\d\d?|\d{4,})|(0|\d{4,})\.\d+)")
_MAY_BE_GROUPED = r"^-?(\d{1,3}|[1-9]\d{0,2}\.\d{3})$"
_SEPARATORS, _ENCODINGS = [",", ";", "\t", "|"], ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]

_Source = Path | bytes
_KeepsText = Callable[[str], bool]


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """A file's cells, and where each row stood in it. Blank rows are kept, as nulls."""

    frame: pl.DataFrame
    name: str
    first: int = 1
    """The number that the file's own viewer gives to the first row of data."""
    unit: str = "row"
    other_sheets: tuple[str, ...] = ()
    """A workbook's other tables, when no sheet was asked for."""

    def numbers(self, rows: list[int]) -> list[int]:
        """The lines or rows of the file that hold these rows of the frame."""
        numbers = pl.Series(rows, dtype=pl.Int64) + self.first
        for column in self.frame.select(pl.col(pl.String)) if rows and self.unit == "line" else ():
            breaks = column.str.count_matches("\n", literal=True).fill_null(0)
            numbers += (breaks.cum_sum() - breaks).gather(rows)
        return numbers.to_list()

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers([row])[0]}"

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Make a `CellError` about the frame name the file and its own line."""
        try:
            yield
        except CellError as error:
            raise ValueError(error.at(self.name, *([] if error.row is None else [self.place(error.row)]))) from None


def open_table(
    path: PathLike,
    *,
    text: Iterable[str] = (),
    key: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a file, a folder of Parquet files, or standard input ("-"). The content decides the format.

    A column of nothing but numbers and empty cells becomes Int64 or Float64, unless it is named in `text`. Any other
    column stays text, dates included: `to_numbers` and `to_times` convert it or name its bad cell. `decimal` is "." or
    ",", for files that do not settle it. `key`, the name of a column to expect, helps to find the sheet and the header.
    """
    piped = os.fspath(path) == "-"
    name = "standard input" if piped else os.fspath(path)
    separator: str | None
    labels = set(map(name_key, text))
    source: _Source = sys.stdin.buffer.read() if piped else Path(path)
    try:
        if isinstance(source, Path):
            # Polars takes a leading ~ for the home folder, and a pipe can be read only once.
            source = source.absolute() if source.is_file() or source.is_dir() else source.read_bytes()
        if isinstance(source, Path) and source.is_dir():
            return Table(frame=pl.read_parquet(source, glob=False), name=name)
        if isinstance(source, Path) and source.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is larger than the limit of {MOST_BYTES // 2**30} GiB")
        if _head(source, 2) == GZIP:
            source = gzip.decompress(_head(source, -1))
        magic = _head(source, 6)
        if magic.startswith(PARQUET):
            return Table(frame=pl.read_parquet(source, glob=False), name=name)
        if magic == ARROW:
            return Table(frame=pl.read_ipc(_head(source, -1)), name=name)
        if magic.startswith(WORKBOOKS):
            table, cells, exact = _read_workbook(source, name, sheet, key)
            separator = None
        else:
            source = _as_utf8(source, encoding)
            table, separator = _read_text(source, name, key, decimal, lambda column: name_key(column) in labels)
            cells, exact = table.frame.select(pl.col(pl.String)), None
    except (ValueError, LookupError, EOFError, csv.Error, zlib.error, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{name}: {str(error).splitlines()[0]}") from None
    cells = cells.drop(column for column in cells.columns if name_key(column) in labels)
    with table.naming_errors():
        frame = table.frame.with_columns(with_numbers(cells, decimal, separator, exact))
    frame = frame.with_columns(_trimmed(column) for column in frame if column.dtype == pl.String)
    spare = [cell.name for at, cell in enumerate(frame) if cell.name == UNNAMED.format(at) and not cell.count()]
    return replace(table, frame=frame.drop(spare))


def _trimmed(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return text.replace("", None) if (text == "").any() else text


def _opened(source: _Source) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _head(source: _Source, size: int) -> bytes:
    with _opened(source) as file:
        return file.read(size)


def _read_workbook(
    source: _Source, name: str, sheet: str | None, key: str | None
) -> tuple[Table, pl.DataFrame, dict[str, pl.Series]]:
    """The sheet asked for, or else the first that holds a table, with a column called `key` if any has one."""
    import fastexcel

    try:
        book = fastexcel.read_excel(_head(source, -1))
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"it has no sheet {sheet!r}; its sheets are {', '.join(map(repr, book.sheet_names))}")
        heads = {}
        for title in book.sheet_names if sheet is None else [sheet]:
            loaded = book.load_sheet(title, header_row=None, skip_rows=0, n_rows=_HEAD_ROWS, dtypes="string")
            rows = [[cell or "" for cell in row] for row in loaded.to_polars().rows()]
            if sheet is not None or (loaded.visible == "visible" and any(count_values(row) > 1 for row in rows)):
                heads[title] = rows
        if not heads:
            raise ValueError("no sheet holds a table of numbers")
        title, *others = [title for title, rows in heads.items() if rows_naming(rows, key)] or heads
        rows, cells = heads[title], book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars()
        header = find_header(rows, key)
        # As text, numbers are rounded to nine places.
        loaded = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="float")
        numbers, places = loaded.to_polars(), loaded.selected_columns
    except fastexcel.FastExcelError as error:
        raise ValueError(f"it cannot be read as a workbook: {error}") from None
    cells.columns = numbers.columns = column_names(rows[header])
    cells, numbers = cells.slice(header + 1), numbers.slice(header + 1)
    cells = cells.with_columns(pl.all().str.strip_prefix("1899-12-31 "))  # the day given to a clock with no date
    exact = {}
    for text, number, place in zip(cells, numbers, places, strict=True):
        stored = text.str.contains(r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?$").fill_null(False)
        digits = text.filter(stored)
        if digits.str.contains(".", literal=True).any() and digits.str.contains(_MAY_BE_GROUPED).all():
            column = book.load_sheet(title, header_row=None, skip_rows=header + 1, use_columns=[place.absolute_index])
            stored &= column.selected_columns[0].dtype != "string"
        exact[text.name] = number.set(~stored, None)
    typed = pl.DataFrame(text.set(exact[text.name].is_not_null(), None) for text in cells)
    name = f"{name}, sheet {title!r}" if len(book.sheet_names) > 1 else name
    return Table(frame=cells, name=name, first=header + 2, other_sheets=tuple(others)), typed, exact


def _rows(text: str, separator: str, strict: bool = False) -> Iterator[tuple[list[str], int]]:
    """Each row, with the number of its last line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 0
    try:
        for row in reader:
            yield row, (line := reader.line_num)
    except csv.Error as error:
        if strict:
            raise ValueError(f"line {line + 1} has a stray or unclosed quotation mark ({error})") from None


def _as_utf8(source: _Source, encoding: str | None) -> _Source:
    if encoding is None:
        with _opened(source) as file:
            blocks = iter(lambda: file.read(2**16), b"")
            sample = next((block for block in blocks if not block.isascii() or b"\0" in block), None)
        if sample is None:
            return source
        import chardet

        encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError("it is not a table in a known format; if it is text, name its encoding with --encoding")
    return source if encoding.lower() in ("utf-8", "utf-8-sig") else _head(source, -1).decode(encoding).encode()


def _separator(head: str) -> str:
    lines = "\n".join(line[:500] for line in head.splitlines()[:_HEAD_ROWS])
    if not any(mark in lines for mark in _SEPARATORS[1:]):  # spares the library's slow import
        return ","
    from clevercsv import Detector

    dialect = Detector().detect(lines, delimiters=_SEPARATORS, method="consistency")
    return (dialect and dialect.delimiter) or max(_SEPARATORS, key=lines.count)


def _read_text(
    source: _Source, name: str, key: str | None, decimal: str | None, keeps_text: _KeepsText
) -> tuple[Table, str]:
    """Delimited UTF-8, and its separator."""
    start = _head(source, _HEAD_BYTES)
    head = (start if len(start) < _HEAD_BYTES else start[: start.rfind(b"\n") + 1] or start).decode("utf-8-sig")
    separator = _separator(head)
    sample = list(itertools.islice(_rows(head, separator), _HEAD_ROWS))
    rows = [row for row, _ in sample]
    header = find_header(rows, key)
    body, skipped = rows[header + 1 :], sample[header][1]
    # R leaves out the name of its column of row numbers.
    spare = [row[0] for row in body[:3] if any(row[len(rows[header]) :])]
    counted = spare in (["1", "2", "3"], ["0", "1", "2"])
    names = column_names([""] * counted + rows[header])
    options: dict[str, Any] = {"separator": separator, "skip_lines": skipped, "missing_columns": "insert"}
    options |= {"has_header": False, "glob": False, "eol_char": "\n" if "\n" in head else "\r"}
    # With another separator 1.234 may be above a thousand, unless a cell such as 0.5 shows otherwise.
    points = separator == "," or any(_NEEDS_POINT.fullmatch(cell) for row in body for cell in row)
    commas = any("," in cell and count_values([cell]) for row in body for cell in row)
    plain = decimal == "." or (decimal is None and points and not commas)
    if start.startswith(b"x^"):  # Polars takes that for zlib's mark. The first line is skipped, so it may change.
        source = b"X" + _head(source, -1)[1:]
    try:
        parsed = _parse_numbers(source, names, body, keeps_text, options) if plain else None
        frame = pl.read_csv(source, schema=dict.fromkeys(names, pl.String), **options) if parsed is None else parsed
    except pl.exceptions.PolarsError:  # Polars takes no stray quotes or spare cells, and does not say where they are
        frame = None
    if frame is None or any(map(_kept_quotes, frame.select(pl.col(pl.String)))):
        frame = _parse_slowly(_head(source, -1).decode("utf-8-sig"), separator, header, names)
    return Table(frame=frame, name=name, first=skipped + 1, unit="line"), separator


def _kept_quotes(text: pl.Series) -> bool:
    """After a space, Polars reads quotation marks as part of the cell."""
    return bool(text.str.starts_with(" ").any() and text.str.contains(r'^ +".*"$').any())


def _parse_numbers(
    source: _Source, names: list[str], body: Sequence[list[str]], keeps_text: _KeepsText, options: dict[str, Any]
) -> pl.DataFrame | None:
    """The quick way, which never holds numbers as text. `None` if the first rows were no guide to the rest."""
    markers, whole = {}, []
    for at, name in enumerate(names):
        cells = {row[at] for row in body if at < len(row)} - {""}
        blanks = {cell for cell in cells if cell.lower() in MISSING}
        if not keeps_text(name) and all(map(_PLAIN_NUMBER.fullmatch, cells - blanks)):
            markers[name] = min(blanks, default="NA")
            whole += [name] * all(cell.lstrip("-").isdigit() for cell in cells - blanks)
    schema = {name: pl.Float64 if name in markers else pl.String for name in names}
    try:
        frame = pl.read_csv(source, schema=schema, null_values=markers or None, **options)
    except pl.exceptions.ComputeError:
        return None
    columns = [column.fill_nan(None) if column.is_nan().any() else column for column in frame if column.name in markers]
    for at, column in enumerate(columns):
        if column.name in whole and column.count() and (column % 1 == 0).all():
            if (column.abs() >= 2**53).any():
                return None
            columns[at] = column.cast(pl.Int64)
    return frame.with_columns(columns)


def _parse_slowly(text: str, separator: str, header: int, names: list[str]) -> pl.DataFrame:
    def padded() -> Iterator[list[str]]:
        for row, line in itertools.islice(_rows(text, separator, strict=True), header + 1, None):
            if any(map(str.strip, row[len(names) :])):
                raise ValueError(f"line {line} has {len(row)} cells, but the header has {len(names)}")
            yield (row + [""] * len(names))[: len(names)]

    rows, schema = padded(), dict.fromkeys(names, pl.String)
    batches = iter(lambda: list(itertools.islice(rows, 10_000)), [])
    return pl.concat([pl.DataFrame(schema=schema), *(pl.DataFrame(batch, schema, orient="row") for batch in batches)])
