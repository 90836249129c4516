"""Reading one sheet of a workbook."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import IO

import polars as pl

from hedgerow.tables.layout import HEAD_ROWS, column_names, count_values, find_header, rows_naming
from hedgerow.tables.sources import Source, most_unpacked
from hedgerow.tables.table import Table

_MAY_BE_GROUPED = r"^-?(\d{1,3}|[1-9]\d{0,2}\.\d{3})$"
_ANY_EXTENT, _MOST_PER_FILLED = 5_000_000, 20
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d+)"')
_FILLED_CELL = re.compile(rb'\br="([A-Z]{1,3})(\d+)"[^>/]*>')


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**at for at, letter in enumerate(reversed(letters)))


def _refuse_stray_cells(sheet: IO[bytes]) -> None:
    """The reader sets room aside for every cell up to the furthest, and aborts the process if it cannot."""
    block = sheet.read(2**22)
    if (stated := _DIMENSION.search(block)) and _column_number(stated[1]) * int(stated[2]) <= _ANY_EXTENT:
        return
    filled, last_column, last_row = 0, b"", 0
    while block:
        if cells := _FILLED_CELL.findall(block):
            filled += len(cells)
            last_column = max({last_column, *(letters for letters, _ in cells)}, key=_column_number)
            last_row = max(last_row, int(cells[-1][1]))
        more = sheet.read(2**22)
        block = more and block[-200:] + more
    if _column_number(last_column) * last_row > max(_ANY_EXTENT, _MOST_PER_FILLED * filled):
        corner = f"column {last_column.decode()} and row {last_row}"
        raise ValueError(f"a sheet has stray cells far from its table, out to {corner}; delete them")


def _refuse_vast(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > (most := most_unpacked(path.stat().st_size)):
                raise ValueError(f"it unpacks to more than the limit of {most // 2**20:,} MiB")
            for name in archive.namelist():
                if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                    with archive.open(name) as sheet:
                        _refuse_stray_cells(sheet)


def read_workbook(
    source: Source, sheet: str | None, key: str | None
) -> tuple[Table, pl.DataFrame, dict[str, pl.Series]]:
    """The sheet asked for, or else the first that holds a table, with a column called `key` if any has one."""
    import fastexcel

    try:
        _refuse_vast(source.path)
        book = fastexcel.read_excel(source.head(-1))
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"it has no sheet {sheet!r}; its sheets are {', '.join(map(repr, book.sheet_names))}")
        heads = {}
        for title in book.sheet_names if sheet is None else [sheet]:
            loaded = book.load_sheet(title, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string")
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
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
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
    name = f"{source.name}, sheet {title!r}" if len(book.sheet_names) > 1 else source.name
    return Table(frame=cells, name=name, first=header + 2, other_sheets=tuple(others)), typed, exact
