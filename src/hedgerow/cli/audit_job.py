"""`hedgerow audit`: making the learner, reading the losses, and printing the result."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

import hedgerow as hr
from hedgerow.cli.combine_job import Destinations
from hedgerow.cli.own_learners import find_learner, is_script
from hedgerow.cli.printing import Printer
from hedgerow.learners.recipes import Name
from hedgerow.simulation.loss_file import losses_of
from hedgerow.stability.audit import MOST_ROUNDS
from hedgerow.stability.named import DEFAULT_SIZE, learner_to_audit
from hedgerow.stability.results import Audit
from hedgerow.stability.search import Arena
from hedgerow.support.checks import LARGEST, Floats, as_count, own_generator
from hedgerow.support.text import counted
from hedgerow.tables.cells import CellError
from hedgerow.tables.reading import open_table
from hedgerow.tables.table import Table

_MOST_EXPERTS = 100_000
_GENERAL = {"hedge": "experts", "exp3": "bandit", "tsallis-inf": "bandit", "exp4": "bandit-with-experts"}
"""The kinds whose potential `--potential` replaces."""


@dataclasses.dataclass(frozen=True)
class Choice:
    """The learner that the flags ask for."""

    name: str
    experts: int | None
    potential: str | None
    scale: float | None
    rounds: int
    seed: int

    @property
    def size(self) -> int:
        return as_count(DEFAULT_SIZE if self.experts is None else self.experts, "--experts", most=_MOST_EXPERTS)


def _make(choice: Choice) -> Any:
    found = find_learner(choice.name)
    flags = {"potential": choice.potential, "scale": choice.scale}
    for option, value in flags.items():
        if value is None:
            continue
        if option == "potential" and isinstance(found, Name) and found.kind in _GENERAL:
            found = found._replace(kind=_GENERAL[found.kind])
        if not (isinstance(found, Name) and found.leaves_open(option)):
            raise ValueError(f"--{option} does not apply to {choice.name}")
        found = found.with_option(option, value)
    if not isinstance(found, Name):
        return found
    return learner_to_audit(found, choice.size, as_count(choice.rounds, "--rounds", most=MOST_ROUNDS), choice.seed)


def _losses(table: Table, ignore: list[str], learner: Any = None) -> Floats:
    """The table's losses. A learner whose choices have names takes the columns of those names."""
    names, frame = getattr(learner, "arms", None) or getattr(learner, "experts", None), table.frame
    with table.naming_errors():
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            if absent := set(names) - set(frame.columns):
                raise CellError(f"there is no column for the learner's {min(absent)!r}")
            frame, ignore = frame.select(names), []
        return losses_of(frame, (-LARGEST, LARGEST), ignore)._table


def run(
    choice: Choice, file: str | None, reading: dict[str, Any], ignore: list[str], options: dict[str, Any],
    report: Path | None, as_json: bool,
) -> Audit:  # fmt: skip
    Destinations(out=None, report=report, state=None, as_json=as_json).check(file or choice.name)
    table = None if file is None else open_table(file, **reading)
    losses = None if table is None else _losses(table, ignore)
    if losses is not None:
        rounds, columns = losses.shape
        if choice.experts not in (None, columns):
            raise ValueError(f"{file} has {counted(columns, 'column')} of losses, but --experts is {choice.experts}")
        choice = dataclasses.replace(choice, experts=columns, rounds=rounds)
    with contextlib.redirect_stdout(sys.stderr):  # a user's learner may print
        learner = _make(choice)
        if table is not None:
            losses = _losses(table, ignore, learner)
        elif callable(learner) or (choice.experts and is_script(choice.name)):
            rounds = as_count(choice.rounds, "--rounds", most=MOST_ROUNDS)
            losses = Arena(size=choice.size).table(rounds, own_generator(choice.seed))
        result = hr.audit(learner, losses, rounds=choice.rounds, seed=choice.seed, **options)
    if report is not None:
        hr.audit_report(result).save(report)
    if as_json:
        print(json.dumps(result.as_dict(), allow_nan=False))
    else:
        _print(result, report)
    return result


def _print(result: Audit, report: Path | None) -> None:
    printer = Printer(sys.stdout)
    printer.heading(
        result.learner, f"{counted(result.rounds, 'round')}, {counted(result.probes, 'step')} of search", gap=False
    )
    printer.line(result.summary, "green" if result.passed else "bold red")
    printer.heading("Stability", result.measure)
    printer.table(result.figures())
    printer.heading("Least stable step")
    printer.line(str(result.witness))
    if result.checks:
        printer.heading("Checks")
        printer.table([check.cells() for check in result.checks], header=["", "measured", "limit", ""])
    printer.gap()
    for note in result.notes:
        printer.line(note, "dim")
    if report is not None:
        printer.line(f"Wrote {report}")
