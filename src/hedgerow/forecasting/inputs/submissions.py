"""The files that a hub's teams submitted, as one table with a column for each model."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import holds_dates
from hedgerow.forecasting.inputs.labels import coded, labels_as_text
from hedgerow.forecasting.inputs.long import pivoted
from hedgerow.forecasting.inputs.names import called
from hedgerow.support.checks import Integers
from hedgerow.tables.cells import CellError, filled_text, name_key, to_numbers
from hedgerow.tables.reading import open_table
from hedgerow.tables.times import to_times

TYPE, ID, VALUE, _MODEL = "output_type", "output_type_id", "value", "model_id"
_MOST_CODES = 2**24
Files = Mapping[str, Sequence[Path]]
"""Those of each model."""


def _header(file: Path) -> tuple[str, ...] | None:
    """The names in a plain CSV file."""
    if file.suffix != ".csv":
        return None
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        names = tuple(next(csv.reader([text.readline(2**16).rstrip()]), ()))
    is_plain = all(name and name == name_key(name) for name in names) and len(set(names)) == len(names)
    return names if is_plain and {TYPE, ID, VALUE} <= set(names) else None


def _read_any(file: Path) -> pl.DataFrame:
    table = open_table(file, key=TYPE)
    with table.naming_errors():
        rows = table.frame.rename(name_key)
        if absent := [name for name in (TYPE, ID, VALUE) if name not in rows.columns]:
            raise CellError(f"it has no column {absent[0]!r}")
        return pl.DataFrame([to_numbers(c) if c.name == VALUE else labels_as_text(c) for c in rows])


def _read_plain(files: Sequence[Path], header: Sequence[str]) -> pl.DataFrame | None:
    """Many files at once. `None` if any is irregular or has a bad value."""
    schema = {name: pl.Float64 if name == VALUE else pl.String for name in header}
    try:
        rows = pl.scan_csv(
            list(map(Path.absolute, files)), schema=schema, null_values={VALUE: "NA"}, glob=False
        ).collect()
        return rows.with_columns(to_numbers(rows[VALUE]))
    except (pl.exceptions.PolarsError, CellError):
        return None


def _read_files(files: Sequence[Path]) -> Iterator[pl.DataFrame]:
    by_header = defaultdict(list)
    for file in files:
        by_header[_header(file)].append(file)
    for header, alike in by_header.items():
        rows = _read_plain(alike, header) if header else None
        yield from map(_read_any, alike) if rows is None else [rows]


def _one_spelling(cells: pl.Series, official: Sequence[str]) -> pl.Series:
    """Teams write 6 for 06, 0.10 for 0.1 and NA for nothing. Dates become dates, and a horizon a number."""
    text = filled_text(cells)
    if cells.name != ID and text.count() and holds_dates(text):
        return to_times(text.str.replace(r"[ T]00:00:00[.0]*$", "")).dt.date()
    numbers = text.cast(pl.Float64, strict=False)
    if called([cells.name], "horizon") and numbers.count() == text.count():
        return numbers.cast(pl.Int64)
    spellings = sorted(text.drop_nulls(), key=lambda cell: (bool(re.match(r"0\d", cell)), -len(cell), cell))
    every = pl.Series([*spellings, *official], dtype=pl.String)  # the last of equals is the best
    meanings = {
        cell: name_key(cell) if number is None else number
        for cell, number in zip(every, every.cast(pl.Float64, strict=False).round(6), strict=True)
    }
    best = {meanings[cell]: cell for cell in every}
    return pl.Series(cells.name, [cell and best[meanings[cell]] for cell in text], pl.String)


def _compressed(codes: Integers, count: int) -> tuple[Integers, int]:
    """Codes below `count` as 0, 1, 2 and so on, in the same order."""
    if count > _MOST_CODES:
        distinct, places = np.unique(codes, return_inverse=True)
        return places, len(distinct)
    used = np.zeros(count, np.bool_)
    used[codes] = True
    return (used.cumsum(dtype=np.int32) - 1).take(codes), int(used.sum())


def _tasks(rows: pl.DataFrame, official: Mapping[str, Sequence[str]]) -> tuple[pl.DataFrame, Integers]:
    """The distinct rows in order, in one spelling; and each row's place among them. Only distinct cells are read."""
    places: Any = np.zeros(rows.height, np.int32)
    count, spelt = 1, {}
    for column in rows:
        cells = column.dtype.categories.to_series().alias(column.name)  # type: ignore[attr-defined]
        spelt[column.name] = _one_spelling(cells.extend_constant(None, 1), official.get(column.name, ()))
    numeric = {name: cells.cast(pl.Float64, strict=False) if name == ID else cells for name, cells in spelt.items()}
    codes = {column.name: column.to_physical().fill_null(len(spelt[column.name]) - 1) for column in rows}
    for name in sorted(spelt, key=lambda name: (not called([name], "origin", "run"), name == ID)):
        order = pl.DataFrame({"number": numeric[name], "cell": spelt[name]}).select(
            pl.struct(pl.all()).rank("dense") - 1
        )
        ranks = order.to_series().to_numpy().astype(np.int32)
        if (size := int(ranks.max()) + 1) * count > _MOST_CODES:
            places, count = _compressed(places, count)
        places = places.astype(np.int32 if size * count < 2**31 else np.int64, copy=False)
        places *= size
        places += ranks.take(codes[name].to_numpy())
        count *= size
    places, count = _compressed(places, count)
    examples = np.empty(count, np.int64)
    examples[places] = np.arange(rows.height)
    return pl.DataFrame([cells.gather(codes[name].gather(examples)) for name, cells in spelt.items()]), places


def _file_with(files: Sequence[Path], cells: Mapping[str, Any]) -> Path:
    """Files are read many at a time, so a fault has to be traced back to one."""
    for file in files:
        rows = _read_any(file)
        if (
            all(name in rows.columns for name in cells)
            and rows.filter(pl.col(name).eq_missing(cell) for name, cell in cells.items()).height
        ):
            return file
    return files[0].parent


def read_rows(files: Files, task_names: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """All the rows, in the columns that the hub or else most files have; and the names of any other columns."""
    dtypes: dict[str, pl.DataType] = defaultdict(lambda: pl.Categorical(pl.Categories.random()), {VALUE: pl.Float64()})
    frames, models = [], pl.Enum(list(files))
    for model, own in files.items():
        for rows in _read_files(own):
            columns = pl.DataFrame([coded(cells, dtypes[cells.name]) for cells in rows if cells.name != _MODEL])
            frames.append(columns.with_columns(pl.lit(model, models).alias(_MODEL)))
    rows = pl.concat(frames, how="diagonal")
    usual = [
        name
        for name in rows.columns
        if 2 * sum(frame.height for frame in frames if name in frame.columns) > rows.height
    ]
    rows = rows.rename({name_key(name): name for name in task_names}, strict=False)
    tasks = [name for name in task_names if name in rows.columns] or usual
    kept = rows.select(*(name for name in tasks if name not in (TYPE, ID, VALUE, _MODEL)), TYPE, ID, VALUE, _MODEL)
    for frame in frames:
        if frame.height and (lacking := [name for name in usual if name in kept.columns and name not in frame.columns]):
            file = next(file for file in files[frame[_MODEL][0]] if lacking[0] not in _read_any(file).columns)
            raise ValueError(f"{file}: it has no column {lacking[0]!r}")
    return kept, [name for name in rows.columns if name not in kept.columns]


def by_model(rows: pl.DataFrame, files: Files, official: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """One row for each task and output, in order, and a column for each model. `official` has the hub's spellings."""
    try:
        tasks, places = _tasks(rows.drop(VALUE, _MODEL), official)
    except CellError as error:  # its row counts a column's distinct cells
        column = rows[str(error.column)]
        cell = column.dtype.categories.to_series()[error.row]  # type: ignore[attr-defined]
        own = [file for model in rows.filter(column.cast(pl.String) == cell)[_MODEL].unique() for file in files[model]]
        raise ValueError(error.at(str(_file_with(own, {column.name: cell}) if own else "model-output"))) from None
    try:
        return tasks.hstack(pivoted(places, tasks.height, rows[_MODEL], rows[VALUE]))
    except CellError as error:
        if error.row is None:
            raise
        cells = rows.row(error.row, named=True)
        file = _file_with(files[cells.pop(_MODEL)], cells)
        task = ", ".join(f"{name} {cell}" for name, cell in cells.items() if name != VALUE)
        raise ValueError(f"{file}: the model has two values for {task}") from None
