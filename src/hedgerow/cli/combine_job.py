"""`hedgerow combine`: running it, and writing every output or none."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from hedgerow.cli.combine_reading import names_in, read
from hedgerow.cli.combine_summary import print_json, print_summary
from hedgerow.forecasting.combine import as_settings, combine
from hedgerow.forecasting.dataset import combine_dataset
from hedgerow.forecasting.inputs.hub import Hub, is_hub, read_hub
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.scoring.result import Combination
from hedgerow.support.files import atomic_write
from hedgerow.tables.cells import CellError, is_text, to_numbers
from hedgerow.tables.columnar import any_time_zone, collected, scan_parquet
from hedgerow.tables.table import Table
from hedgerow.tables.times import to_times
from hedgerow.tables.writing import writer_for

STANDARD = Path("-")
_ROWS_PER_SLICE = 122_880


@dataclass(frozen=True, kw_only=True)
class Destinations:
    out: Path | None
    report: Path | None
    state: Path | None
    as_json: bool
    accept_gap: bool = False

    def check(self, *inputs: str) -> None:
        """Refuse, before any work, outputs that would destroy the input or each other."""
        if self.out is not None:
            writer_for(self.out)
        if self.out == STANDARD and self.as_json:
            raise ValueError("--out - and --json both want standard output; write the forecasts to a file")
        if self.report is not None and self.report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"{self.report}: the name of a report must end in .html")
        given = {"--out": self.out, "--report": self.report, "--state": self.state}
        paths = {flag: path for flag, path in given.items() if path not in (None, STANDARD) and path}
        for flag, path in paths.items():
            if any(_is_input(path, file) for file in inputs):
                raise ValueError(f"{path}: {flag} would overwrite the input; choose another name")
            if not path.resolve().parent.is_dir():
                raise ValueError(f"{path}: there is no folder {path.parent} to write it in")
        for (flag, path), (other_flag, other) in itertools.combinations(paths.items(), 2):
            if path.resolve() == other.resolve():
                raise ValueError(f"{path}: {flag} and {other_flag} name the same file")


def _is_input(path: Path, file: str) -> bool:
    if is_hub(file):  # its other folders are fair places to write
        return any(_is_input(path, str(Path(file, folder))) for folder in ("target-data", "hub-config")) or (
            path.exists() and _is_input(path, str(Path(file, "model-output")))
        )
    if file != "-" and path.resolve().is_relative_to(Path(file).resolve()):
        return True
    with suppress(OSError):  # a file that does not exist yet is not the input
        source = os.fstat(sys.stdin.fileno()) if file == "-" else Path(file).stat()
        return path.is_file() and os.path.samestat(path.stat(), source)
    return False


def _split_names(options: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    return options | {flag: names_in(options[flag], columns) for flag in ("series", "experts", "benchmark", "ignore")}


def _in_own_types(columns: dict[str, pl.Series], roles: Roles) -> None:
    """A label such as Total keeps a column as text."""
    for name in {roles.time, roles.cutoff, roles.target, roles.level, *roles.forecast_columns, *roles.benchmarks}:
        if name in columns and is_text(columns[name]):
            with suppress(CellError):
                is_time = name in (roles.time, roles.cutoff)
                columns[name] = to_times(columns[name], roles.day_first) if is_time else to_numbers(columns[name])
                if getattr(columns[name].dtype, "time_zone", None):
                    columns[name] = columns[name].dt.convert_time_zone("UTC")


def _rows_to_write(result: Combination, hub: Hub | None, out: Path) -> pl.LazyFrame:
    """The result less its blank rows. Formats that have a type for dates get the times as dates."""
    frame: pl.DataFrame | pl.LazyFrame = result.frame
    if hub is not None:
        return hub.submission(result.frame).lazy()
    filled = pl.any_horizontal(pl.all().is_not_null())
    if isinstance(frame, pl.LazyFrame):
        return frame.filter(filled)
    columns = frame.to_dict()
    if out.suffix.lower() in (".parquet", ".pq", ".xlsx"):
        _in_own_types(columns, result.roles)
    # Given columns that are cut in different places, Polars would first copy the whole table.
    slices = pl.DataFrame(columns).iter_slices(_ROWS_PER_SLICE)
    rows = pl.concat([part.lazy() for part in slices], parallel=False)
    return rows.filter(filled) if all(column.null_count() for column in frame) else rows


def _score(result: Combination) -> object:
    """The result keeps these for the summary, which is also where any error in them will show."""
    return result.scores, result.suspects


def _write(result: Combination, table: Table, hub: Hub | None, to: Destinations, drafts: ExitStack) -> None:
    """Write drafts, which replace the real files when `drafts` closes."""
    if to.report is not None:
        from hedgerow.report.combination import combination_report

        title = f"Combined forecast: {Path(table.name).name}"
        page = combination_report(result, title, place=table.place, unread_sheets=table.other_sheets)
        file = drafts.enter_context(atomic_write(to.report, durable=False))
        file.write(page.html().encode())
        file.flush()  # a full disk must show before any file is replaced
    if to.out is not None:
        file = sys.stdout.buffer if to.out == STANDARD else drafts.enter_context(atomic_write(to.out, durable=False))
        with any_time_zone(), ThreadPoolExecutor(1) as beside:
            beside.submit(_score, result)
            writer_for(to.out)(_rows_to_write(result, hub, to.out), file)
        file.flush()


def _workers_can_read(file: str, to: Destinations, options: dict[str, Any]) -> bool:
    """Whether a cluster can take the series apart, with nothing that needs all the rows in one place."""
    parquet = Path(file).is_dir() or Path(file).suffix.lower() in (".parquet", ".pq")
    parquet &= not (is_hub(file) or options["model"])
    return bool(options["scheduler"] and parquet and not (options["pool"] or to.state or to.report))


def _on_cluster(file: str, to: Destinations, options: dict[str, Any]) -> tuple[Combination, Table]:
    try:
        table = Table(frame=collected(scan_parquet(file).head(0)), name=file)
        options = _split_names(options, table.frame.columns)
        with ExitStack() as drafts, table.naming_errors():
            result = combine_dataset(file, **options)
            _write(result, table, None, to, drafts)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{file}: {str(error).splitlines()[0]}") from None
    return result, table


def _in_memory(
    file: str,
    given: Callable[[], Table],
    actuals: str | None,
    to: Destinations,
    reading: dict[str, Any],
    options: dict[str, Any],
) -> tuple[Combination, Table]:
    hub = read_hub(file) if is_hub(file) else None
    table = Table(frame=hub.forecasts, name=file, unit="forecast") if hub else given()
    outcomes = actuals and read(actuals, reading | {"sheet": None}, options)
    options = _split_names(options, table.frame.columns) | {"state": to.state, "history": to.report is not None}
    with ExitStack() as drafts, table.naming_errors():
        deliver = functools.partial(_write, table=table, hub=hub, to=to, drafts=drafts)
        return combine(
            hub or table.frame, **options, actuals=outcomes, accept_gap=to.accept_gap, deliver=deliver
        ), table


def run(
    file: str,
    given: Callable[[], Table],
    actuals: str | None,
    to: Destinations,
    reading: dict[str, Any],
    options: dict[str, Any],
) -> None:
    """`given` reads the file. `reading` is for `open_table`, and `options` for `combine`."""
    to.check(file, *filter(None, [actuals]))
    as_settings(options["loss"], options["method"], options["quantiles"], options["pool"], options["delay"], False)
    if actuals is None and _workers_can_read(file, to, options):
        result, table = _on_cluster(file, to, options)
    else:
        result, table = _in_memory(file, given, actuals, to, reading, options)
    if to.as_json:
        print_json(result, table)
    else:
        written = [str(path) for path in (to.out, to.report, to.state) if path not in (None, STANDARD)]
        print_summary(result, table, written, sys.stderr if to.out == STANDARD else sys.stdout)
