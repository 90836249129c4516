"""A forecast hub in the hubverse's layout: every model's files as one wide table, with the outcomes to match."""

from __future__ import annotations

import csv
import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import holds_dates
from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.long import pivoted
from hedgerow.forecasting.inputs.names import called
from hedgerow.forecasting.inputs.roles import Asked, found_columns
from hedgerow.support.checks import Integers
from hedgerow.support.files import PathLike
from hedgerow.support.text import counted, listed
from hedgerow.tables.cells import CellError, filled_text, to_numbers
from hedgerow.tables.columnar import data_files
from hedgerow.tables.reading import open_table
from hedgerow.tables.sources import naming_file
from hedgerow.tables.table import Table
from hedgerow.tables.times import to_times

OUTPUT_TYPES = ("quantile", "mean", "median", "pmf")
"""Those that are combined."""
_TYPE, _ID, _VALUE, _MODEL = "output_type", "output_type_id", "value", "model_id"
_SUFFIXES = (".csv", ".parquet", ".arrow")
_MOST_CODES = 2**24


def is_hub(path: Any) -> bool:
    return isinstance(path, str | Path) and Path(path, "model-output").is_dir()


def output_types(frame: pl.DataFrame) -> tuple[list[str], list[str]]:
    """The types of forecast to combine, if the table has the hubverse's columns, and a note on each other type."""
    if _TYPE not in frame.columns or _ID not in frame.columns:
        return [], []
    counts = dict(frame[_TYPE].drop_nulls().value_counts().rows())
    if not counts.keys() & OUTPUT_TYPES:
        raise CellError(
            f"only rows of the types {', '.join(OUTPUT_TYPES)} can be combined, and it has none", column=_TYPE
        )
    others = sorted(counts.keys() - OUTPUT_TYPES)
    return [name for name in OUTPUT_TYPES if name in counts], [
        f"skipped: {counted(counts[name], 'row')} of the output type {name}" for name in others
    ]


class _Config:
    """What `tasks.json` says, if the hub has one."""

    def __init__(self, root: Path) -> None:
        path = root / "hub-config" / "tasks.json"
        self.spellings: dict[str, list[str]] = defaultdict(list)
        self.limits: list[tuple[list[str], str, Mapping[str, Any]]] = []
        """For the targets of each task and each output type, what a value may be."""
        try:
            rounds = json.loads(path.read_bytes())["rounds"] if path.is_file() else []
            self.round_column = next((r["round_id"] for r in rounds if r.get("round_id_from_variable")), None)
            ends = [r["submissions_due"]["end"] for r in rounds if "relative_to" in r.get("submissions_due", ())]
            self.due = max(0, -min(ends, default=0)) or None
            for task in (task for one in rounds for task in one["model_tasks"]):
                for name, values in task["task_ids"].items():
                    self.spellings[name] += self._allowed(values)
                for name, spec in task.get(_TYPE, {}).items():
                    self.spellings[_ID] += self._allowed(spec.get(_ID, {}))
                    self.limits.append((self._allowed(task["task_ids"].get("target", {})), name, spec.get(_VALUE, {})))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path}: it is not a hub's list of tasks ({error})") from None

    @staticmethod
    def _allowed(values: Mapping[str, Any]) -> list[str]:
        return [str(value) for need in ("required", "optional") for value in values.get(need) or ()]


@dataclass(frozen=True, kw_only=True, eq=False)
class Hub:
    name: str
    forecasts: pl.DataFrame
    """The columns of a submission, less the value; and then a column for each model."""
    models: list[str]
    ensembles: list[str]
    """The hub's own, made from the other models."""
    notes: list[str]
    config: _Config

    def asked_for(self, output_type: str, asked: Asked) -> Asked:
        """The roles of the columns, for one type of forecast."""
        tasks = self.forecasts.drop(_TYPE, _ID, *self.models)
        dated = [name for name, dtype in tasks.schema.items() if dtype == pl.Date]
        cutoff = asked.cutoff or next(iter(called(dated, "round") or called(dated, "origin", "run")), None)
        cutoff = self.config.round_column if self.config.round_column in dated and not asked.cutoff else cutoff
        if cutoff is None:
            raise CellError("no column gives the date of each round; name it with --cutoff")
        counts = self.forecasts.select(pl.col(self.models).filter(pl.col(_TYPE) == output_type).count()).row(0)
        present = [name for name, count in zip(self.models, counts, strict=True) if count]
        chosen = found_columns(self.models, asked.experts or ())
        unknown = [
            name for name in (*(asked.experts or ()), *asked.benchmark) if not found_columns(self.models, [name])
        ]
        benchmarks = [
            *found_columns(self.models, asked.benchmark),
            *(name for name in self.ensembles if name not in chosen),
        ]
        unwanted = found_columns(self.forecasts.columns, asked.ignore)
        if unknown:
            raise CellError(f"there is no model {unknown[0]!r}; the models are {listed(self.models, 12)}")
        return dataclasses.replace(
            asked,
            cutoff=cutoff,
            series=asked.series
            or tasks.drop(*{*dated, *unwanted, *called(tasks.columns, "horizon")}, strict=False).columns,
            experts=[name for name in chosen or present if name in present and name not in (*benchmarks, *unwanted)],
            benchmark=[name for name in benchmarks if name in present and name not in unwanted],
            due=self.config.due,
        )

    def actuals(self, output_type: str) -> Table | None:
        """The time series has each outcome as it stood on each date. Only the oracle has classes."""
        folder = Path(self.name, "target-data")
        names = ("oracle-output",) if output_type == "pmf" else ("time-series", "oracle-output")
        for path in (folder / f"{name}{suffix}" for name in names for suffix in ("", *_SUFFIXES)):
            if path.is_dir() and any(file.suffix == ".csv" for file in data_files(path)):
                return _end_to_end(data_files(path), path)
            if path.exists():
                return open_table(path)
        files = sorted(file for file in folder.glob("*") if file.suffix in _SUFFIXES)
        files = [file for file in files if file.name.startswith("latest")] or files[: len(files) == 1]
        if output_type == "pmf" or files:
            return _end_to_end(files, folder) if output_type != "pmf" else None
        raise CellError("it has no target-data/time-series or oracle-output; name the outcomes with --actuals")

    def submission(self, result: pl.DataFrame) -> pl.DataFrame:
        """The combination in the hub's own layout, and within its limits."""
        value = pl.col("combined")
        for targets, output_type, limits in self.config.limits:
            allowed = pl.col("combined").clip(limits.get("minimum"), limits.get("maximum"))
            of_task = pl.col("target").is_in(targets) if targets and "target" in result.columns else pl.lit(True)
            value = (
                pl.when(of_task, pl.col(_TYPE) == output_type)
                .then(allowed.round() if limits.get("type") == "integer" else allowed)
                .otherwise(value)
            )
        rows = result.select(*self.forecasts.drop(self.models).columns, value.alias(_VALUE)).drop_nulls(_VALUE)
        if self.config.limits and all(limits.get("type") == "integer" for *_, limits in self.config.limits):
            return rows.cast({_VALUE: pl.Int64})
        return rows


def _end_to_end(files: Sequence[Path], folder: Path) -> Table:
    if len(files) == 1:
        return open_table(files[0])
    frames = [open_table(file).frame for file in files]
    return Table(frame=pl.concat(frames, how="diagonal_relaxed"), name=f"the files in {folder}")


def _header(file: Path) -> tuple[str, ...] | None:
    """The names in a plain CSV file."""
    if file.suffix != ".csv":
        return None
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        names = tuple(next(csv.reader([text.readline(2**16).rstrip()]), ()))
    return names if {_TYPE, _ID, _VALUE} <= set(names) and len(set(names)) == len(names) else None


def _read_any(file: Path) -> pl.DataFrame:
    table = open_table(file, key=_TYPE)
    with table.naming_errors():
        if absent := [name for name in (_TYPE, _ID, _VALUE) if name not in table.frame.columns]:
            raise CellError(f"it has no column {absent[0]!r}")
        return pl.DataFrame([to_numbers(c) if c.name == _VALUE else labels_as_text(c) for c in table.frame])


def _read_plain(files: Sequence[Path], header: Sequence[str]) -> pl.DataFrame | None:
    """Many files at once. `None` if any is irregular or has a bad value."""
    schema = {name: pl.Float64 if name == _VALUE else pl.String for name in header}
    try:
        rows = pl.scan_csv(
            list(map(Path.absolute, files)), schema=schema, null_values={_VALUE: "NA"}, glob=False
        ).collect()
        return rows.with_columns(to_numbers(rows[_VALUE]))
    except (pl.exceptions.PolarsError, CellError):
        return None


def _read_files(files: Sequence[Path]) -> Iterator[pl.DataFrame]:
    by_header = defaultdict(list)
    for file in files:
        by_header[_header(file)].append(file)
    for header, alike in by_header.items():
        rows = _read_plain(alike, header) if header else None
        yield from map(_read_any, alike) if rows is None else [rows]


def _coded(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Most of a task's cells repeat the one above, and comparing is quicker than looking up."""
    if cells.dtype != pl.String or 4 * len(cells.head(400).rle()) > 400:
        return cells.cast(dtype)
    lengths, values = cells.rle().struct.unnest()
    return (
        values.cast(dtype).gather(np.arange(len(values), dtype=np.uint32).repeat(lengths.to_numpy())).alias(cells.name)
    )


def _one_spelling(cells: pl.Series, official: Sequence[str]) -> pl.Series:
    """Teams write 6 for 06, 0.10 for 0.1 and NA for nothing. Dates become dates, and a horizon a number."""
    text = filled_text(cells)
    if cells.name != _ID and text.count() and holds_dates(text):
        return to_times(text.str.replace(r"[ T]00:00:00[.0]*$", "")).dt.date()
    numbers = text.cast(pl.Float64, strict=False)
    if called([cells.name], "horizon") and numbers.count() == text.count():
        return numbers.cast(pl.Int64)
    spellings = sorted(text.drop_nulls(), key=lambda cell: (bool(re.match(r"0\d", cell)), -len(cell), cell))
    best = pl.Series([*spellings, *official], dtype=pl.String)
    by_value = dict(zip(best.cast(pl.Float64, strict=False).round(6), best, strict=True))
    return pl.Series(
        cells.name,
        [cell if number is None else by_value[number] for cell, number in zip(text, numbers.round(6), strict=True)],
        pl.String,
    )


def _compressed(codes: Integers, count: int) -> tuple[Integers, int]:
    """Codes below `count` as 0, 1, 2 and so on, in the same order."""
    if count > _MOST_CODES:
        distinct, places = np.unique(codes, return_inverse=True)
        return places, len(distinct)
    used = np.zeros(count, np.bool_)
    used[codes] = True
    return (used.cumsum(dtype=np.int32) - 1).take(codes), int(used.sum())


def _tasks(rows: pl.DataFrame, config: _Config) -> tuple[pl.DataFrame, Integers]:
    """The distinct rows in order, in one spelling; and each row's place among them. Only distinct cells are read."""
    places: Any = np.zeros(rows.height, np.int32)
    count, spelt = 1, {}
    for column in rows:
        cells = column.dtype.categories.to_series().alias(column.name)  # type: ignore[attr-defined]
        spelt[column.name] = _one_spelling(cells.extend_constant(None, 1), config.spellings[column.name])
    numeric = {name: cells.cast(pl.Float64, strict=False) if name == _ID else cells for name, cells in spelt.items()}
    codes = {column.name: column.to_physical().fill_null(len(spelt[column.name]) - 1) for column in rows}
    for name in sorted(spelt, key=lambda name: (not called([name], "origin", "run"), name == _ID)):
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


def _own_ensembles(root: Path, models: Sequence[str]) -> list[str]:
    """Those whose metadata says so; and those named like an ensemble, of the team that runs the hub or its baseline."""
    teams = {name: name.partition("-")[0] for name in models}
    hosts = {team for name, team in teams.items() if "hub" in name.lower() or name.lower().endswith("baseline")}
    found = []
    for name in models:
        about = (file.read_text(errors="replace") for file in root.glob("model-metadata/*") if file.stem == name)
        declared = any(re.search(r"(?im)^ensemble_of_hub_models:\s*(true|yes)", text) for text in about)
        if declared or (
            teams[name] in hosts
            and re.search(r"(?i)-.*(ensemble|\blop|mean|median)", name)
            and "base" not in name.lower()
        ):
            found.append(name)
    return found if len(found) < len(models) else []


def read_hub(path: PathLike) -> Hub:
    root, notes = Path(path), []
    config, files, unread = _Config(root), defaultdict(list), []
    for file in data_files(root / "model-output"):
        model, *inside = file.relative_to(root / "model-output").parts
        if inside and file.suffix in _SUFFIXES:
            files[model].append(file)
        elif inside:
            unread.append(file.name)
    if not files:
        raise ValueError(f"{root}: model-output holds no folder of CSV or Parquet files")
    notes += [f"skipped: {listed(unread, 3)} (not CSV or Parquet)"] if unread else []
    dtypes: dict[str, pl.DataType] = defaultdict(lambda: pl.Categorical(pl.Categories.random()), {_VALUE: pl.Float64()})
    models = pl.Enum(list(files))
    frames = [
        pl.DataFrame([_coded(cells, dtypes[cells.name]) for cells in rows if cells.name != _MODEL]).with_columns(
            pl.lit(model, models).alias(_MODEL)
        )
        for model, own in files.items()
        for rows in _read_files(own)
    ]
    with naming_file(str(root)):
        rows = pl.concat(frames, how="diagonal")
        types, skipped = output_types(rows)
        if skipped or rows[_TYPE].has_nulls():
            rows = rows.filter(pl.col(_TYPE).is_in(types))
        order = [
            name
            for name in (*config.spellings, *rows.columns)
            if name in rows.columns and name not in (_TYPE, _ID, _VALUE, _MODEL)
        ]
        try:
            tasks, places = _tasks(rows.select(*dict.fromkeys(order), _TYPE, _ID), config)
        except CellError as error:
            raise ValueError(error.at()) from None
        try:
            values = pivoted(places, tasks.height, rows[_MODEL], rows[_VALUE])
        except CellError as error:
            if error.row is None:
                raise
            task = ", ".join(f"{name} {cell}" for name, cell in tasks.row(places[error.row], named=True).items())
            raise ValueError(f"the model {rows[_MODEL][error.row]} has two values for {task}") from None
        forecasts = tasks.hstack(values)
    return Hub(
        name=str(path),
        forecasts=forecasts,
        models=values.columns,
        ensembles=_own_ensembles(root, values.columns),
        notes=[*notes, *skipped],
        config=config,
    )
