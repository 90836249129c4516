"""`hedgerow state`: looking at the state of a daily run, and correcting it."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hedgerow.support.text import counted, listed, printable

if TYPE_CHECKING:
    from hedgerow.forecasting.daily.state import State

app = typer.Typer(no_args_is_help=True, help="Look at a daily run's state, export it, undo a run or rename a model.")
File = Annotated[Path, typer.Argument(metavar="STATE", help="The file that combine --state keeps.")]
OutputType = Annotated[str | None, typer.Option(metavar="TYPE", help="For a hub. Default: its first.")]

_COUNTS = ("issued", "reissued", "learnt", "revised", "pending")
_MOST_MODELS = 20


def _state(file: Path) -> State:
    from hedgerow.forecasting.daily.state import State

    return State(file)


def _when(run: dict[str, Any]) -> str:
    return f"{run['at'].astimezone():%Y-%m-%d %H:%M}"


@app.command()
def show(
    file: File,
    runs: Annotated[int, typer.Option(metavar="N", min=1, help="How many of the last runs to list.")] = 10,
    output_type: OutputType = None,
) -> None:
    """Print the options, the models' weights and the last runs."""
    from hedgerow.cli.printing import Printer

    overview, printer = _state(file).show(output_type), Printer(sys.stdout)
    printer.heading(str(file), overview.headline, gap=False)
    printer.line(", ".join(f"{name} {value}" for name, value in overview.options.items()))
    if overview.output_types:
        printer.line(f"output type {output_type or overview.output_types[0]}, of {listed(overview.output_types, 9)}")
    printer.heading("Weights", "in the last forecasts")
    printer.table([[name, f"{weight:.3f}"] for name, weight in overview.weights.items()][:_MOST_MODELS])
    if len(overview.weights) > _MOST_MODELS:
        printer.line(f"and {counted(len(overview.weights) - _MOST_MODELS, 'more model')}", "dim")
    printer.heading("Runs")
    last = overview.runs.tail(runs).to_dicts()
    rows = [[str(run["run"]), _when(run), *(f"{run[name]:,}" for name in _COUNTS)] for run in last]
    printer.table(rows, header=["run", "made", *_COUNTS], align="rlr")
    for run in last:
        if run["note"]:
            printer.line(f"run {run['run']}: {run['note']}", "yellow")


@app.command()
def export(
    file: File,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file, or - to print CSV.")
    ] = Path("-"),
    versions: Annotated[
        bool, typer.Option("--versions", help="A row for each run that forecast, settled or revised it.")
    ] = False,
    output_type: OutputType = None,
) -> None:
    """Write the whole history as a table: outcomes, models, what was issued, and the weights."""
    from hedgerow.support.files import atomic_write
    from hedgerow.tables.writing import writer_for

    if out.exists() and file.exists() and out.samefile(file):
        raise ValueError(f"{out}: --out names the state itself")
    write, table = writer_for(out), _state(file).export(output_type, versions=versions)
    if out == Path("-"):
        write(table.lazy(), sys.stdout.buffer)
        return
    with atomic_write(out) as destination:
        write(table.lazy(), destination)
    print(f"Wrote {counted(table.height, 'row')} to {printable(out)}")


@app.command()
def undo(file: File) -> None:
    """Take back the last run or rename. It can be repeated."""
    run = _state(file).undo()
    done = ", ".join(f"{run[name]:,} {name}" for name in _COUNTS[:-1] if run[name]) or run["note"]
    print(printable(f"Undid run {run['run']} of {_when(run)}: {done}"))


@app.command()
def rename(file: File, old: str, new: str) -> None:
    """Give a model another name, with its weight and its history, even after runs that met the new name."""
    _state(file).rename(old, new)
    print(printable(f"Renamed {old!r} to {new!r}"))
