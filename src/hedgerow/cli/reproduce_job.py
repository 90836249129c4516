"""`hedgerow reproduce`: running, writing and printing."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import hedgerow
from hedgerow.cli.combine_job import Destinations
from hedgerow.cli.printing import Printer
from hedgerow.cli.simulate_job import deliver
from hedgerow.report import reproduction_verdicts as verdicts
from hedgerow.simulation.reproduction import Reproduction, reproduce
from hedgerow.simulation.theorems import experiments
from hedgerow.support.files import atomic_write
from hedgerow.support.text import counted


def _check_figure(path: Path, theorems: list[str]) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path}: the name of a figure must end in .png, .svg or .pdf")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"{path}: there is no folder {path.parent} to write it in")
    if not any(each.is_first_order for each in experiments(theorems)):
        choices = ", ".join(each.theorem for each in experiments() if each.is_first_order)
        raise ValueError(f"--figure draws the first-order theorems; name one of {choices}")


def _show(result: Reproduction, printer: Printer) -> None:
    printer.heading("The theorems as experiments", f"over {counted(result.seeds, 'seed')}", gap=False)
    printer.line(verdicts.KEY, "dim")
    for outcome in result.outcomes:
        printer.heading(outcome.experiment.title)
        for line in verdicts.setting_of(outcome):
            printer.line(line, "dim")
        header, rows = verdicts.finding_table(outcome)
        printer.table(rows, header=header)
        for fault in verdicts.faults_of(outcome):
            printer.line(fault, "red")
        for caveat in verdicts.caveats_of(outcome):
            printer.line(caveat)
    printer.heading(verdicts.reproduction_verdict(result))


def run_reproduction(theorems: list[str], options: dict[str, Any], to: Destinations, figure: Path | None) -> bool:
    if figure is not None:
        _check_figure(figure, theorems)
    result = reproduce(theorems, **options)
    with ExitStack() as drafts:  # the figure is kept only if the other files are
        if figure is not None:
            from hedgerow.report.reproduction import write_first_order_figure  # Matplotlib is slow to import

            file = drafts.enter_context(atomic_write(figure, durable=False))
            write_first_order_figure(result, file, figure.suffix[1:].lower())
        deliver(result, to, lambda: hedgerow.reproduction_report(result), _show)
    return result.holds
