"""`hedgerow simulate`: running, writing and printing."""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import hedgerow
from hedgerow.cli.combine_job import STANDARD, Destinations
from hedgerow.cli.own_learners import find_learner
from hedgerow.cli.printing import Printer
from hedgerow.report import verdicts
from hedgerow.simulation.loss_file import read_losses
from hedgerow.simulation.result import Simulation
from hedgerow.simulation.simulate import DEFAULT_ENVIRONMENTS, DEFAULT_LEARNERS, simulate
from hedgerow.support.files import atomic_write
from hedgerow.support.text import counted
from hedgerow.tables.writing import writer_for


def destinations(out: Path | None, report: Path | None, as_json: bool, source: str | None) -> Destinations:
    """Check, before any work, where the results are to go."""
    if out == STANDARD and as_json:
        raise ValueError("--out - and --json both want standard output; write the data to a file")
    to = Destinations(out=out, report=report, state=None, as_json=as_json)
    to.check(source or os.devnull)
    return to


def deliver(result: Any, to: Destinations, page: Callable[[], Any], show: Callable[[Any, Printer], None]) -> None:
    """Write every file or none, then print."""
    with ExitStack() as drafts:
        if to.report is not None:
            file = drafts.enter_context(atomic_write(to.report, durable=False))
            file.write(page().html().encode())
            file.flush()
        if to.out is not None:
            file = (
                sys.stdout.buffer if to.out == STANDARD else drafts.enter_context(atomic_write(to.out, durable=False))
            )
            writer_for(to.out)(result.frame.lazy(), file)
            file.flush()
    if to.as_json:
        print(json.dumps(result.as_dict(), allow_nan=False, indent=2))
        return
    printer = Printer(sys.stderr if to.out == STANDARD else sys.stdout)
    show(result, printer)
    if written := [str(path) for path in (to.out, to.report) if path not in (None, STANDARD)]:
        printer.heading("Wrote", ", ".join(written))


def _show_simulation(result: Simulation, printer: Printer) -> None:
    printer.heading(
        "Mean regret", f"over {counted(result.seeds, 'seed')}, with {verdicts.timing_of(result)}", gap=False
    )
    for name, group in itertools.groupby(result.curves, lambda curve: curve.environment):
        curves = list(group)
        printer.heading(name, verdicts.game_of(curves))
        header, rows = verdicts.curve_table(curves, result.confidence)
        printer.table(rows, header=header, align="llr")
    printer.heading(verdicts.simulation_verdict(result)[0])


def run_simulation(
    learners: list[str], names: list[str], file: str | None, reading: dict[str, Any], options: dict[str, Any],
    to: Destinations,
) -> None:  # fmt: skip
    environments: dict[str, Any] = {name: name for name in names or (() if file else DEFAULT_ENVIRONMENTS)}
    if file is not None:
        name = "standard input" if file == "-" else Path(file).name
        environments[f"./{name}" if name in environments else name] = read_losses(file, **reading)
    with redirect_stdout(sys.stderr):  # a user's learner may print
        entrants = {name: find_learner(name) for name in learners or DEFAULT_LEARNERS}
        result = simulate(entrants, environments, **options)
    deliver(result, to, lambda: hedgerow.simulation_report(result), _show_simulation)
