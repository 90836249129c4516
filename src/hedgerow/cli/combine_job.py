"""`hedgerow combine`: reading the file, and writing every output or none."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from hedgerow.cli.combine_summary import print_json, print_summary
from hedgerow.forecasting.combine import as_settings, combine
from hedgerow.forecasting.dataset import combine_dataset
from hedgerow.forecasting.inputs.roles import DEFAULT_NAMES
from hedgerow.forecasting.scoring.result import Combination
from hedgerow.support.files import atomic_write
from hedgerow.tables.cells import CellError
from hedgerow.tables.reading import open_table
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

    def check(self, file: str) -> None:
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
            if _is_input(path, file):
                raise ValueError(f"{path}: {flag} would overwrite the input; choose another name")
            if not path.resolve().parent.is_dir():
                raise ValueError(f"{path}: there is no folder {path.parent} to write it in")
        for (flag, path), (other_flag, other) in itertools.combinations(paths.items(), 2):
            if path.resolve() == other.resolve():
                raise ValueError(f"{path}: {flag} and {other_flag} name the same file")


def _is_input(path: Path, file: str) -> bool:
    if file != "-" and path.resolve().is_relative_to(Path(file).resolve()):
        return True
    with suppress(OSError):  # a file that does not exist yet is not the input
        source = os.fstat(sys.stdin.fileno()) if file == "-" else Path(file).stat()
        return path.is_file() and os.path.samestat(path.stat(), source)
    return False


def _names(given: list[str] | None, columns: list[str]) -> list[str] | None:
    """A flag's values, split at commas unless the whole is a column's name."""
    if not given:
        return None
    parts = (part for value in given for part in ([value] if value in columns else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def _rows_to_write(result: Combination, out: Path) -> pl.LazyFrame:
    """The result less its blank rows. Formats that have a type for dates get the times as dates."""
    frame: pl.DataFrame | pl.LazyFrame = result.frame
    filled = pl.any_horizontal(pl.all().is_not_null())
    if isinstance(frame, pl.LazyFrame):
        return frame.filter(filled)
    columns = frame.to_dict()
    if out.suffix.lower() in (".parquet", ".pq", ".xlsx"):
        for name in (result.roles.time, result.roles.cutoff):
            if name and columns[name].dtype == pl.String:
                with suppress(CellError):  # a label such as Total keeps the column as text
                    columns[name] = to_times(columns[name], result.roles.day_first)
    # Given columns that are cut in different places, Polars would first copy the whole table.
    slices = pl.DataFrame(columns).iter_slices(_ROWS_PER_SLICE)
    rows = pl.concat([part.lazy() for part in slices], parallel=False)
    return rows.filter(filled) if all(column.null_count() for column in frame) else rows


def _write(result: Combination, table: Table, to: Destinations, drafts: ExitStack) -> None:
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
        writer_for(to.out)(_rows_to_write(result, to.out), file)
        file.flush()


def _workers_can_read(file: str, to: Destinations, options: dict[str, Any]) -> bool:
    """Whether a cluster can take the series apart, with nothing that needs all the rows in one place."""
    parquet = Path(file).is_dir() or Path(file).suffix.lower() in (".parquet", ".pq")
    return bool(options["scheduler"] and parquet and not (options["pool"] or to.state or to.report))


def _on_cluster(file: str, to: Destinations, options: dict[str, Any]) -> tuple[Combination, Table]:
    del options["pool"]
    try:
        table = Table(frame=pl.scan_parquet(file).head(0).collect(), name=file)
        options |= {flag: _names(options[flag], table.frame.columns) for flag in ("experts", "ignore")}
        with ExitStack() as drafts, table.naming_errors():
            result = combine_dataset(file, **options)
            _write(result, table, to, drafts)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{file}: {str(error).splitlines()[0]}") from None
    return result, table


def _in_memory(
    file: str, to: Destinations, reading: dict[str, Any], options: dict[str, Any]
) -> tuple[Combination, Table]:
    labels = [name for role in ("time", "cutoff", "series") for name in (options[role], *DEFAULT_NAMES[role]) if name]
    table = open_table(file, text=labels, key=options["target"], **reading)
    if not any(column.count() for column in table.frame):
        raise ValueError(f"{table.name}: it has a header but no rows")
    options |= {flag: _names(options[flag], table.frame.columns) for flag in ("experts", "ignore")}
    with ExitStack() as drafts, table.naming_errors():
        deliver = functools.partial(_write, table=table, to=to, drafts=drafts)
        return combine(table.frame, **options, state=to.state, history=to.report is not None, deliver=deliver), table


def run(file: str, to: Destinations, reading: dict[str, Any], options: dict[str, Any]) -> None:
    """`reading` is for `open_table`, and `options` for `combine`."""
    to.check(file)
    as_settings(options["loss"], options["method"], options["quantiles"], options["pool"], options["delay"], False)
    if _workers_can_read(file, to, options):
        result, table = _on_cluster(file, to, options)
    else:
        result, table = _in_memory(file, to, reading, options)
    if to.as_json:
        print_json(result, table)
    else:
        written = [str(path) for path in (to.out, to.report, to.state) if path not in (None, STANDARD)]
        print_summary(result, table, written, sys.stderr if to.out == STANDARD else sys.stdout)
