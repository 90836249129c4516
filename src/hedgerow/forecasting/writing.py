"""Writing a table of forecasts to a file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import polars as pl

Writer = Callable[[pl.DataFrame, BinaryIO], None]

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def _inert(text: pl.Series) -> pl.Series:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    risky = text.str.contains(r"^(\s*[-=+@]|[\t\r])").fill_null(False)
    if risky.any():
        risky &= text.cast(pl.Float64, strict=False).is_null()
        return ("'" + text).zip_with(risky, text).alias(text.name)
    return text


def _delimited(separator: str) -> Writer:
    def write(frame: pl.DataFrame, file: BinaryIO) -> None:
        texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
        frame = frame.with_columns(map(_inert, texts))
        frame.columns = _inert(pl.Series(frame.columns, dtype=pl.String)).to_list()
        frame.write_csv(file, separator=separator)

    return write


def _workbook(frame: pl.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter

    if frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
        raise ValueError(f"a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns; write CSV or Parquet")
    dates = frame.select(pl.col(pl.Datetime, pl.Datetime(time_zone="*")))
    timed = any((column.dt.truncate("1d") != column).any() for column in dates)
    options = {"strings_to_formulas": False, "strings_to_urls": False, "nan_inf_to_errors": True}
    options |= {"remove_timezone": True, "constant_memory": True}
    with xlsxwriter.Workbook(file, {**options, "default_date_format": "yyyy-mm-dd" + " hh:mm:ss" * timed}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # even "{=A1}"
        sheet.set_column(0, frame.width - 1, 19 if timed else 12)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, frame.columns)
        for at, row in enumerate(frame.iter_rows(), 1):
            sheet.write_row(at, 0, row)


_WRITERS: dict[str, Writer] = {
    **dict.fromkeys(("", ".csv", ".txt"), _delimited(",")),
    ".tsv": _delimited("\t"),
    **dict.fromkeys((".parquet", ".pq"), pl.DataFrame.write_parquet),
    ".xlsx": _workbook,
}


def writer_for(path: Path) -> Writer:
    """The function that writes a frame in the format that this name asks for."""
    if (suffix := path.suffix.lower()) not in _WRITERS:
        raise ValueError(f"{path}: cannot write a {suffix} file; end the name in .csv, .tsv, .parquet or .xlsx")

    def write(frame: pl.DataFrame, file: BinaryIO) -> None:
        try:
            _WRITERS[suffix](frame, file)
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            raise ValueError(f"{path}: {str(error).splitlines()[0]}") from None

    return write
