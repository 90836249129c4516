"""Writing a table of forecasts to a file."""

from __future__ import annotations

import contextlib
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from hedgerow.tables.cells import is_text
from hedgerow.tables.formulas import inert

Writer = Callable[[pl.LazyFrame, BinaryIO], None]

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
_CELL_CHARACTERS = 32_767


def _delimited(separator: str) -> Writer:
    def write(rows: pl.LazyFrame, file: BinaryIO) -> None:
        schema = rows.collect_schema()
        names = pl.DataFrame({"name": schema.names()}).select(inert(pl.first())).to_series()
        texts = [dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in schema.dtypes()]
        cells = [inert(pl.nth(at).cast(pl.String)) if text else pl.nth(at) for at, text in enumerate(texts)]
        rows.select(map(pl.Expr.alias, cells, names)).sink_csv(file, separator=separator)

    return write


def _beyond_a_sheet(column: pl.Series) -> bool:
    """A sheet has no dates before 1900, and rounds whole numbers to 15 digits."""
    if column.dtype in (pl.Date, pl.Datetime):
        return (column.dt.year() < 1900).any()
    return column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 1e15).any()


def _write_infinity(sheet: Any, row: int, column: int, value: float, *style: Any) -> Any:
    """A sheet has no infinite numbers. `None` leaves the others to the library."""
    return sheet.write_string(row, column, str(value)) if math.isinf(value) else None


@contextlib.contextmanager
def _own_errors() -> Iterator[None]:
    """xlsxwriter wraps the error of a full disk, which its temporary files can meet."""
    from xlsxwriter.exceptions import FileCreateError

    try:
        yield
    except FileCreateError as error:
        raise error.args[0] from None


def _workbook(rows: pl.LazyFrame, file: BinaryIO) -> None:
    import xlsxwriter

    frame = rows.head(_SHEET_ROWS + 1).collect()
    if frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
        raise ValueError(f"a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns; write CSV or Parquet")
    for text in (pl.Series("the header", frame.columns), *filter(is_text, frame)):
        if (text.cast(pl.String).str.len_chars() > _CELL_CHARACTERS).any():
            raise ValueError(f"{text.name!r} has a cell of over {_CELL_CHARACTERS:,} characters; write CSV or Parquet")
    frame = frame.with_columns(pl.selectors.float().fill_nan(None))
    frame = frame.with_columns(column.cast(pl.String) for column in frame if _beyond_a_sheet(column))
    dates = frame.select(pl.col(pl.Datetime, pl.Datetime(time_zone="*")))
    timed = any((column.dt.truncate("1d") != column).any() for column in dates)
    options: dict[str, object] = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
    options |= {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss" if timed else "yyyy-mm-dd"}
    packed = io.BytesIO()  # a zip file that failed half way would fail again, noisily, when collected
    with _own_errors(), xlsxwriter.Workbook(packed, options) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # even "{=A1}"
        sheet.add_write_handler(float, _write_infinity)
        sheet.set_column(0, frame.width - 1, 19 if timed else 12)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, frame.columns)
        for at, row in enumerate(frame.iter_rows(), 1):
            sheet.write_row(at, 0, row)
    file.write(packed.getbuffer())


_WRITERS: dict[str, Writer] = {
    **dict.fromkeys(("", ".csv", ".txt"), _delimited(",")),
    ".tsv": _delimited("\t"),
    **dict.fromkeys((".parquet", ".pq"), pl.LazyFrame.sink_parquet),
    ".xlsx": _workbook,
}


def writer_for(path: Path) -> Writer:
    """The function that writes a frame in the format that this name asks for."""
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise ValueError(f"{path}: cannot write a {suffix} file; end the name in .csv, .tsv, .parquet or .xlsx")

    def write(rows: pl.LazyFrame, file: BinaryIO) -> None:
        try:
            _WRITERS[suffix](rows, file)
        except OSError as error:  # Polars leaves out the name, and puts the code in the message
            code = re.search(r"os error (\d+)", str(error))
            raise OSError(int(code[1]) if code else error.errno, error.strerror or str(error), str(path)) from None
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: {str(error).splitlines()[0]}") from None

    return write
