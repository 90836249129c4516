"""`hedgerow audit`: making the learner, reading the losses, and printing the result."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import hedgerow as hr
from hedgerow.cli.combine_job import Destinations
from hedgerow.cli.printing import Printer
from hedgerow.learners.recipes import RECIPES, Recipe, plain_name
from hedgerow.potentials.catalogue import POTENTIALS, find_potential
from hedgerow.simulation.loss_file import losses_of
from hedgerow.stability.audit import MOST_ROUNDS
from hedgerow.stability.results import Audit
from hedgerow.stability.search import Arena
from hedgerow.support.checks import LARGEST, Floats, as_count, as_number, own_generator
from hedgerow.support.text import counted
from hedgerow.tables.cells import CellError
from hedgerow.tables.reading import open_table
from hedgerow.tables.table import Table

_MOST_EXPERTS = 100_000
_WITH_POTENTIAL = {name: recipe for name, recipe in RECIPES.items() if "scale" not in recipe.options}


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
        return as_count(5 if self.experts is None else self.experts, "--experts", most=_MOST_EXPERTS)

    @property
    def tuning(self) -> Any:
        rounds = as_count(self.rounds, "--rounds", most=MOST_ROUNDS)
        return hr.Tuned(horizon=rounds) if self.scale is None else as_number(self.scale, "--scale", above=0)

    def made_by(self, recipe: Recipe) -> Any:
        members = (2 * self.size, self.size) if recipe.learner is hr.BanditWithExperts else (self.size,)
        options = dict(recipe.options, scale=self.tuning, seed=self.seed)
        if self.potential:
            options["potential"] = self.potential
        return recipe.learner(*members, **options)


def follow_the_leader(cumulative_losses: Floats) -> Floats:
    leaders = cumulative_losses == cumulative_losses.min()
    return np.asarray(leaders / leaders.sum())


_OTHERS: dict[str, Callable[[Choice], Any]] = {
    "ftl": lambda c: follow_the_leader,
    "ogd": lambda c: hr.RegularizedLeader(hr.Ball(c.size), scale=c.tuning),
    "objective-perturbation": lambda c: hr.ObjectivePerturbation(
        hr.Ball(c.size), epsilon=c.tuning if c.scale is None else 2 / c.tuning, seed=c.seed
    ),
    "combinatorial": lambda c: hr.Combinatorial(hr.Subsets(c.size, max(c.size // 2, 1)), scale=c.tuning, seed=c.seed),
}


def _make(choice: Choice) -> Any:
    name, (script, _, variable) = plain_name(choice.name), choice.name.rpartition(":")
    if name in _WITH_POTENTIAL:
        return choice.made_by(_WITH_POTENTIAL[name])
    if choice.potential:
        raise ValueError(f"--potential applies to {', '.join(_WITH_POTENTIAL)}, not to {choice.name}")
    found: Any = find_potential(name)
    if script.endswith(".py"):
        defined = runpy.run_path(script)
        if variable not in defined:
            raise ValueError(f"{script} defines no {variable!r}")
        found = defined[variable]
    if isinstance(found, hr.Potential):
        untunable = choice.scale is None and found.constants(choice.size).curvature == np.inf
        return hr.Experts(choice.size, potential=found, scale=None if untunable else choice.tuning)
    if choice.scale is not None and (name == "ftl" or name not in _OTHERS):
        raise ValueError(f"--scale does not apply to {choice.name}")
    if name in _OTHERS:
        return _OTHERS[name](choice)
    if found is not None:
        return found
    if Path(choice.name).is_file() and not name.endswith(".py"):
        return hr.load(choice.name)
    known = ", ".join([*_WITH_POTENTIAL, *_OTHERS, *POTENTIALS])
    raise ValueError(f"unknown learner {choice.name!r}; choose from {known}, a saved file, or FILE.py:NAME")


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
        elif callable(learner) or (choice.experts and choice.name.rpartition(":")[0].endswith(".py")):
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
