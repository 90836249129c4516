"""Reading delimited text: its encoding, separator and header, and then its cells."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from hedgerow.tables.cells import MISSING, filled_text
from hedgerow.tables.formulas import as_typed
from hedgerow.tables.layout import HEAD_ROWS, column_names, count_values, find_header

_HEAD_BYTES = 2**21
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WHOLE_OR_EMPTY = re.compile(r"0|-?[1-9][0-9]{0,17}|")
_NEEDS_POINT = re.compile(r"-?(\d+\.(\d\d?|\d{4,})|(0|\d{4,})\.\d+)")
_SWAP_MARKS = str.maketrans(",.", ".,")
_SEPARATORS, _ENCODINGS = [",", ";", "\t", "|"], ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]

Text = Path | bytes


class Delimited(NamedTuple):
    cells: pl.DataFrame
    lines_above: int
    separator: str
    decimal: str | None
    """The mark that was given, or a comma if measurements were read with one."""


def _opened(source: Text) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _head(source: Text, size: int) -> bytes:
    with _opened(source) as file:
        return file.read(size)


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


def _is_ascii(source: Text) -> bool:
    """Whether all bytes are from 1 to 127. NumPy looks without holding up other threads."""
    if not _head(source, 1):
        return True
    codes = np.frombuffer(source, np.int8) if isinstance(source, bytes) else np.memmap(source, np.int8, "r")
    return bool(codes.min() > 0)


def _as_utf8(source: Text, encoding: str | None) -> Text:
    if encoding is None:
        if _is_ascii(source):
            return source
        with _opened(source) as file:
            blocks = iter(lambda: file.read(2**16), b"")
            sample = next(block for block in blocks if not _is_ascii(block))
        import chardet

        encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError("it is not a table in a known format; if it is text, name its encoding with --encoding")
    return source if encoding.lower() in ("utf-8", "utf-8-sig") else _head(source, -1).decode(encoding).encode()


def _separator(head: str) -> str:
    lines = "\n".join(line[:500] for line in head.splitlines()[:HEAD_ROWS])
    if not any(mark in lines for mark in _SEPARATORS[1:]):  # spares the library's slow import
        return ","
    first, *others = head.splitlines()[:HEAD_ROWS]
    marks = [mark for mark in _SEPARATORS if mark in first]
    if len(marks) == 1 and '"' not in lines and all(line.count(marks[0]) == first.count(marks[0]) for line in others):
        return marks[0]
    from clevercsv import Detector

    dialect = Detector().detect(lines, delimiters=_SEPARATORS, method="consistency")
    return (dialect and dialect.delimiter) or max(_SEPARATORS, key=lines.count)


def read_delimited(
    source: Text, encoding: str | None, key: str | None, decimal: str | None, keeps_text: Callable[[str], bool]
) -> Delimited:
    """Only plain measurements and plain whole numbers are numbers yet."""
    source = _as_utf8(source, encoding)
    start = _head(source, _HEAD_BYTES)
    head = (start if len(start) < _HEAD_BYTES else start[: start.rfind(b"\n") + 1] or start).decode("utf-8-sig")
    separator = _separator(head)
    sample = list(itertools.islice(_rows(head, separator), HEAD_ROWS))
    rows = [row for row, _ in sample]
    header = find_header(rows, key)
    body, skipped = rows[header + 1 :], sample[header][1]
    # R leaves out the name of its column of row numbers.
    spare = [row[0] for row in body[:3] if any(row[len(rows[header]) :])]
    counted = spare in (["1", "2", "3"], ["0", "1", "2"])
    typed = as_typed(pl.Series(rows[header], dtype=pl.String)).to_list()
    names = column_names(["", *typed] if counted else typed)
    mark = decimal or _evident_mark(body, separator)
    if start.startswith(b"x^"):  # Polars takes that for zlib's mark. The first line is skipped, so it may change.
        source = b"X" + _head(source, -1)[1:]
    starts = {name: [row[at] for row in body if at < len(row)] for at, name in enumerate(names) if not keeps_text(name)}
    measured = {name: cells for name, cells in starts.items() if mark and _are_measured(cells, mark)}
    whole = [name for name, cells in starts.items() if any(cells) and all(map(_WHOLE_OR_EMPTY.fullmatch, cells))]
    scan = functools.partial(
        pl.scan_csv,
        source,
        separator=separator,
        skip_lines=skipped,
        eol_char="\n" if "\n" in head else "\r",
        has_header=False,
        missing_columns="insert",
        glob=False,
    )
    frame = _parse(scan, names, measured, whole, mark == ",")
    if frame is not None and measured and mark == ",":
        decimal = mark
    if frame is None:
        frame = _parse_irregular(_head(source, -1).decode("utf-8-sig"), separator, header, names)
    return Delimited(frame, skipped, separator, decimal)


def _evident_mark(body: Sequence[list[str]], separator: str) -> str | None:
    """The decimal mark, if the first rows leave no doubt of it."""
    cells = [cell for row in body for cell in row]
    commas = [cell for cell in cells if "," in cell and count_values([cell])]
    if not commas:
        # With another separator 1.234 may be above a thousand, unless a cell such as 0.5 shows otherwise.
        return "." if separator == "," or any(map(_NEEDS_POINT.fullmatch, cells)) else None
    if separator == "," or any("." in cell and _PLAIN_NUMBER.fullmatch(cell) for cell in cells):
        return None
    respelt = [cell.translate(_SWAP_MARKS) for cell in commas]
    return "," if all(map(_PLAIN_NUMBER.fullmatch, respelt)) and any(map(_NEEDS_POINT.fullmatch, respelt)) else None


def _are_measured(start: list[str], mark: str) -> bool:
    """Whether a column starts with fractions that seldom repeat. Other numbers may be labels, whose spelling counts."""
    cells = [cell if mark == "." else cell.translate(_SWAP_MARKS) for cell in start if cell.lower() not in MISSING]
    varied = 2 * len(set(cells)) > len(cells)
    return varied and all(map(_PLAIN_NUMBER.fullmatch, cells)) and any("." in cell for cell in cells)


def _parse(
    scan: Callable[..., pl.LazyFrame],
    names: list[str],
    measured: dict[str, list[str]],
    whole: list[str],
    decimal_comma: bool,
) -> pl.DataFrame | None:
    """The cells, without ever holding the measurements as text. `None` if the rows are irregular.

    `measured` has the first cells of those columns, and `whole` names those that start with whole numbers.
    """
    texts, frame = dict.fromkeys(names, pl.String), None
    words = {cell for cells in measured.values() for cell in cells if cell and cell.lower() in MISSING}
    if measured and len(words) < 2 and not decimal_comma:  # Polars would take points among the commas too
        empty = dict.fromkeys(measured, words.pop()) if words else None
        frame = _collected(scan(schema=texts | dict.fromkeys(measured, pl.Float64), null_values=empty), whole)
    if frame is None:
        frame = _among_words(scan(schema=texts), list(measured), whole, decimal_comma)
    if frame is None or any(_kept_quotes(column) for column in frame if column.dtype == pl.String):
        return None
    numbers = (column for column in frame if column.dtype == pl.Float64)
    return frame.with_columns(column.fill_nan(None) for column in numbers if column.is_nan().any())


def _collected(cells: pl.LazyFrame, whole: list[str]) -> pl.DataFrame | None:
    """The `whole` columns become Int64 on the way. One in which that would respell a cell gets its text back."""
    if whole:
        text, numbers = pl.col(whole), pl.col(whole).cast(pl.Int64, strict=False)
        others = pl.when(numbers.cast(pl.String).ne_missing(text)).then(text).cast(pl.Categorical)
        cells = cells.with_columns(numbers, others.name.prefix("\0"))
    try:
        columns = cells.collect(engine="streaming").to_dict()
    except pl.exceptions.PolarsError:  # Polars takes no stray quotes or spare cells, and does not say where they are
        return None
    for name in whole:
        if (respelt := columns.pop(f"\0{name}")).count():
            columns[name] = respelt.cast(pl.String).fill_null(columns[name].cast(pl.String)).alias(name)
    return pl.DataFrame(columns)


def _among_words(
    cells: pl.LazyFrame, measured: list[str], whole: list[str], decimal_comma: bool
) -> pl.DataFrame | None:
    """The slower way, for measurements with words among them. Any word but those for an empty cell keeps them text."""
    if measured:
        text = pl.col(measured)
        if decimal_comma:
            text = pl.when(~text.str.contains(".", literal=True)).then(text.str.replace(",", ".", literal=True))
        cells = cells.with_columns(text.cast(pl.Float64, strict=False), pl.col(measured).name.prefix("\0"))
        words = (pl.when(pl.col(name).is_null()).then(pl.col(f"\0{name}")).cast(pl.Categorical) for name in measured)
        cells = cells.with_columns(words)
    if (frame := _collected(cells, whole)) is None:
        return None
    columns = frame.to_dict()
    for name in measured:
        others = columns.pop(f"\0{name}")
        if others.count() and filled_text(others.drop_nulls().unique()).count():
            spelt = columns[name].cast(pl.String)
            spelt = spelt.str.replace(".", ",", literal=True) if decimal_comma else spelt
            columns[name] = spelt.fill_null(others.cast(pl.String))
    return pl.DataFrame(columns)


def _kept_quotes(text: pl.Series) -> bool:
    """After a space, Polars reads quotation marks as part of the cell."""
    return bool(text.str.starts_with(" ").any() and text.str.contains(r'^ +".*"$').any())


def _parse_irregular(text: str, separator: str, header: int, names: list[str]) -> pl.DataFrame:
    def padded() -> Iterator[list[str]]:
        for row, line in itertools.islice(_rows(text, separator, strict=True), header + 1, None):
            if any(map(str.strip, row[len(names) :])):
                raise ValueError(f"line {line} has {len(row)} cells, but the header has {len(names)}")
            yield (row + [""] * len(names))[: len(names)]

    rows, schema = padded(), dict.fromkeys(names, pl.String)
    batches = iter(lambda: list(itertools.islice(rows, 10_000)), [])
    return pl.concat([pl.DataFrame(schema=schema), *(pl.DataFrame(batch, schema, orient="row") for batch in batches)])
