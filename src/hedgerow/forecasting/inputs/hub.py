"""A forecast hub in the hubverse's layout: every model's files as one wide table, with the outcomes to match."""

from __future__ import annotations

import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from hedgerow.forecasting.inputs.names import called
from hedgerow.forecasting.inputs.roles import Asked, found_columns
from hedgerow.forecasting.inputs.submissions import ID, TYPE, VALUE, Files, by_model, read_rows
from hedgerow.support.files import PathLike
from hedgerow.support.text import counted, listed
from hedgerow.tables.cells import CellError, name_key
from hedgerow.tables.columnar import data_files
from hedgerow.tables.reading import open_table
from hedgerow.tables.sources import naming_file
from hedgerow.tables.table import Table

OUTPUT_TYPES = ("quantile", "mean", "median", "pmf")
"""Those that are combined."""
_SUFFIXES = (".csv", ".parquet", ".arrow")


def is_hub(path: Any) -> bool:
    return isinstance(path, str | Path) and Path(path, "model-output").is_dir()


def output_types(frame: pl.DataFrame) -> tuple[list[str], list[str]]:
    """The types of forecast to combine, if the table has the hubverse's columns, and a note on each other type."""
    if TYPE not in frame.columns or ID not in frame.columns:
        return [], []
    counts = dict(frame[TYPE].drop_nulls().value_counts().rows())
    if not counts.keys() & OUTPUT_TYPES:
        raise CellError(
            f"only rows of the types {', '.join(OUTPUT_TYPES)} can be combined, and it has none", column=TYPE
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
                for name, spec in task.get(TYPE, {}).items():
                    self.spellings[ID] += self._allowed(spec.get(ID, {}))
                    self.limits.append((self._allowed(task["task_ids"].get("target", {})), name, spec.get(VALUE, {})))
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
        tasks = self.forecasts.drop(TYPE, ID, *self.models)
        dated = [name for name, dtype in tasks.schema.items() if dtype == pl.Date]
        cutoff = asked.cutoff or next(iter(called(dated, "round") or called(dated, "origin", "run")), None)
        cutoff = self.config.round_column if self.config.round_column in dated and not asked.cutoff else cutoff
        if cutoff is None:
            raise CellError("no column gives the date of each round; name it with --cutoff")
        counts = self.forecasts.select(pl.col(self.models).filter(pl.col(TYPE) == output_type).count()).row(0)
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
        if (result[TYPE] == "pmf").any():  # the teams' own chances may not have summed to 1
            total = value.sum().over(self.forecasts.drop(ID, *self.models).columns)
            is_off = (pl.col(TYPE) == "pmf") & (total > 0) & ((total - 1).abs() > 1e-9)
            result = result.with_columns(combined=pl.when(is_off).then(value / total).otherwise(value))
        for targets, output_type, limits in self.config.limits:
            allowed = pl.col("combined").clip(limits.get("minimum"), limits.get("maximum"))
            of_task = pl.col("target").is_in(targets) if targets and "target" in result.columns else pl.lit(True)
            value = (
                pl.when(of_task, pl.col(TYPE) == output_type)
                .then(allowed.round() if limits.get("type") == "integer" else allowed)
                .otherwise(value)
            )
        rows = result.select(*self.forecasts.drop(self.models).columns, value.alias(VALUE)).drop_nulls(VALUE)
        if self.config.limits and all(limits.get("type") == "integer" for *_, limits in self.config.limits):
            return rows.cast({VALUE: pl.Int64})
        return rows


def _end_to_end(files: Sequence[Path], folder: Path) -> Table:
    if len(files) == 1:
        return open_table(files[0])
    frames = [open_table(file).frame for file in files]
    return Table(frame=pl.concat(frames, how="diagonal_relaxed"), name=f"the files in {folder}")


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


def _model_files(root: Path) -> tuple[Files, list[str]]:
    """The files of each model, and the names of those that hold no table."""
    files, unread = defaultdict(list), []
    for file in data_files(root / "model-output"):
        model, *inside = file.relative_to(root / "model-output").parts
        if inside and file.suffix in _SUFFIXES and file.stat().st_size:
            files[model].append(file)
        elif inside:
            unread.append(file.name)
    if not files:
        raise ValueError(f"{root}: model-output holds no folder of CSV or Parquet files")
    return files, unread


def read_hub(path: PathLike) -> Hub:
    root = Path(path)
    config, (files, unread) = _Config(root), _model_files(root)
    rows, spare = read_rows(files, list(config.spellings))
    typed = rows[TYPE].dtype.categories.to_series()  # type: ignore[attr-defined]
    if retyped := {cell: name for cell in typed if (name := name_key(cell).rstrip(".")) != cell}:
        rows = rows.with_columns(rows[TYPE].cast(pl.String).replace(retyped).cast(rows[TYPE].dtype))
    with naming_file(str(root)):
        types, notes = output_types(rows)
    if notes or rows[TYPE].has_nulls():
        rows = rows.filter(pl.col(TYPE).is_in(types))
    forecasts = by_model(rows, files, {**config.spellings, TYPE: OUTPUT_TYPES})
    for name, allowed in config.spellings.items():
        if allowed and name != ID and forecasts.schema.get(name) == pl.String:
            is_strange = ~forecasts[name].is_in(allowed).fill_null(True)
            if is_strange.any():
                strange = listed(forecasts[name].filter(is_strange).unique().sort().to_list(), 3)
                notes.append(f"skipped: the {name} {strange}, which tasks.json does not list")
                forecasts = forecasts.filter(~is_strange)
    notes += [f"skipped: {listed(unread, 3)} (empty, or not CSV or Parquet)"] if unread else []
    notes += [f"left out: {', '.join(spare)} (no column of the hub's tasks)"] if spare else []
    ensembles = _own_ensembles(root, list(files))
    return Hub(name=str(path), forecasts=forecasts, models=list(files), ensembles=ensembles, notes=notes, config=config)
