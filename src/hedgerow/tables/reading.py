"""Reading a table as people save it: CSV, TSV, Parquet, Arrow or a workbook, whole or in parts."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TextIO

import polars as pl

from hedgerow.support.files import PathLike
from hedgerow.tables.cells import name_key, without_words
from hedgerow.tables.columnar import collected, scan_parquet
from hedgerow.tables.delimited import Text, read_delimited
from hedgerow.tables.formulas import as_typed
from hedgerow.tables.layout import UNNAMED, with_numbers
from hedgerow.tables.plain import plain_form, read_plain
from hedgerow.tables.sources import MOST_BYTES, Source, naming_file, opened
from hedgerow.tables.table import Table
from hedgerow.tables.workbook import read_workbook

PART_BYTES, PART_ROWS, LONGEST_LINE = 2**23, 2**18, 2**26
_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file, where it does not settle that itself."""

    text: Iterable[str] = ()
    """The columns to keep as text, even if they hold only numbers."""
    key: str | None = None
    """The name of a column to expect, which helps to find the sheet and the header."""
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: Iterable[str] = ()
    """More words for an empty cell."""

    def __post_init__(self) -> None:
        if self.decimal not in _MARKS:
            raise ValueError(f"decimal must be 'point' or 'comma', not {self.decimal!r}")

    def keeps_text(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.text)


def open_table(path: PathLike, **reading: Any) -> Table:
    """Read a file, a folder of Parquet files, or standard input ("-"), with the options of `ReadOptions`.

    The content decides the format. A column of nothing but numbers and empty cells becomes Int64 or Float64, unless
    that would respell a label such as 007 or 1.10. Any other column stays text, dates included: `to_numbers` and
    `to_times` convert it or name its bad cell.
    """
    options = ReadOptions(**reading)
    with opened(path) as source:
        if source.path.stat().st_size > MOST_BYTES:
            raise ValueError(f"{source.name}: it is larger than the limit of {MOST_BYTES // 2**30} GiB")
        return _read_whole(source, options)


def _read_whole(source: Source, reading: ReadOptions) -> Table:
    if source.kind == "text":
        return _read_text(source.path, source.name, reading)
    with naming_file(source.name):
        if source.kind != "workbook":
            rows = scan_parquet(source.path) if source.kind == "parquet" else pl.scan_ipc(source.head(-1))
            return Table(frame=collected(rows), name=source.name)
        table, cells, exact = read_workbook(source, reading.sheet, reading.key)
    return _with_types(table, cells, reading, None, exact)


def _read_text(text: Text, name: str, reading: ReadOptions, lines_before: int = 0) -> Table:
    """`lines_before` counts the file's lines between the header and this part of it."""
    try:
        with naming_file(name):
            frame, above, separator, decimal = read_delimited(
                text, reading.encoding, reading.key, _MARKS[reading.decimal], reading.keeps_text
            )
    except ValueError as error:
        raise ValueError(
            re.sub(r"(?<=: line )\d+", lambda line: str(int(line[0]) + lines_before), str(error))
        ) from None
    frame = frame.with_columns(map(as_typed, frame.select(pl.col(pl.String))))
    frame = frame.with_columns(without_words(frame.select(pl.selectors.numeric()), reading.na))
    table = Table(frame=frame, name=name, first=above + lines_before + 1, unit="line")
    return _with_types(table, frame.select(pl.col(pl.String)), replace(reading, decimal=decimal), separator)


def _with_types(
    table: Table,
    cells: pl.DataFrame,
    reading: ReadOptions,
    separator: str | None,
    exact: dict[str, pl.Series] | None = None,
) -> Table:
    cells = without_words(cells.drop(name for name in cells.columns if reading.keeps_text(name)), reading.na)
    with table.naming_errors():
        frame = table.frame.with_columns(with_numbers(cells, _MARKS[reading.decimal], separator, exact))
    frame = frame.with_columns(_trimmed(column) for column in frame if column.dtype == pl.String)
    spare = [cell.name for at, cell in enumerate(frame) if cell.name == UNNAMED.format(at) and not cell.count()]
    return replace(table, frame=frame.drop(spare))


def _trimmed(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return text.replace("", None) if (text == "").any() else text


def open_text(source: Source, encoding: str | None) -> TextIO:
    """Bytes that are not UTF-8 pass through, for the reader of delimited text to make sense of."""
    wide = source.head(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with naming_file(source.name):
        return source.path.open(encoding=encoding or ("utf-16" if wide else "utf-8-sig"), errors="surrogateescape")


def read_parts(source: Source, **options: Any) -> Iterator[Table]:
    """As `open_table`, a part at a time, so that memory does not grow with the length of text or Parquet.

    A column that starts with numbers alone is taken for a quantity, so name any labels such as 007 in `text`.
    """
    reading = ReadOptions(**options)
    if source.kind == "text":
        with open_text(source, reading.encoding) as text:
            yield from _parts_of_text(text, source.name, replace(reading, encoding=None))
    elif source.kind == "parquet":
        with naming_file(source.name):
            rows, size = scan_parquet(source.path), 2 * PART_ROWS
            for start in range(0, max(collected(rows.select(pl.len())).item(), 1), size):
                yield Table(frame=collected(rows.slice(start, size)), name=source.name, first=start + 1)
    else:
        yield _read_whole(source, reading)


def _next_rows(text: TextIO, name: str, size: int) -> bytes:
    """About `size` characters, cut at the end of a row."""
    with naming_file(name):
        pieces = [text.read(size), text.readline(LONGEST_LINE)]
        quotes = sum(piece.count('"') for piece in pieces if '"' in piece)
        while quotes % 2 and len(pieces) < 1000 and (line := text.readline(2**16)):
            pieces.append(line)
            quotes += line.count('"')
    return b"".join(piece.encode("utf-8", "surrogateescape") for piece in pieces)


def _parts_of_text(text: TextIO, name: str, reading: ReadOptions) -> Iterator[Table]:
    """A later part is parsed as the first one turned out. If that fails, it is read like any small table."""
    rows = _next_rows(text, name, PART_BYTES // 8)
    yield (table := _read_text(rows, name, reading))
    above = table.first - 1
    header, lines_before = b"\n".join(rows.split(b"\n", above)[:above]) + b"\n", rows.count(b"\n") - above
    has_points = _MARKS[reading.decimal] != "," and not reading.na
    form = plain_form(header, rows, table.frame, reading.keeps_text) if has_points else None
    while rows := _next_rows(text, name, PART_BYTES // 4):
        if form and (frame := read_plain(rows, form)) is not None:
            frame = frame.with_columns(_trimmed(as_typed(column)) for column in frame.select(pl.col(pl.String)))
            yield replace(table, frame=frame, first=table.first + lines_before)
        elif not rows.isspace():
            yield _read_text(header + rows, name, reading, lines_before)
        lines_before += rows.count(b"\n")
