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
_ALIASES = {"follow-the-leader": "ftl", "experts": "hedge", "bandit": "tsallis-inf"}


@dataclasses.dataclass(frozen=True)
class Recipe:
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

    def options(self, potential: Any) -> dict[str, Any]:
        return {"potential": self.potential or potential, "scale": self.tuning, "seed": self.seed}


def follow_the_leader(cumulative_losses: Floats) -> Floats:
    leaders = cumulative_losses == cumulative_losses.min()
    return np.asarray(leaders / leaders.sum())


_WITH_POTENTIAL: dict[str, Callable[[Recipe], Any]] = {
    "hedge": lambda r: hr.Experts(r.size, **r.options("shannon")),
    "exp3": lambda r: hr.Bandit(r.size, **r.options("shannon")),
    "tsallis-inf": lambda r: hr.Bandit(r.size, **r.options("tsallis")),
    "exp4": lambda r: hr.BanditWithExperts(2 * r.size, r.size, **r.options("shannon")),
}
_OTHERS: dict[str, Callable[[Recipe], Any]] = {
    "ftl": lambda r: follow_the_leader,
    "ogd": lambda r: hr.RegularizedLeader(hr.Ball(r.size), scale=r.tuning),
    "objective-perturbation": lambda r: hr.ObjectivePerturbation(
        hr.Ball(r.size), epsilon=r.tuning if r.scale is None else 2 / r.tuning, seed=r.seed
    ),
    "combinatorial": lambda r: hr.Combinatorial(hr.Subsets(r.size, max(r.size // 2, 1)), scale=r.tuning, seed=r.seed),
}


def _make(recipe: Recipe) -> Any:
    name = recipe.name.lower().replace("_", "-")
    name, (script, _, variable) = _ALIASES.get(name, name), recipe.name.rpartition(":")
    if name in _WITH_POTENTIAL:
        return _WITH_POTENTIAL[name](recipe)
    if recipe.potential:
        raise ValueError(f"--potential applies to {', '.join(_WITH_POTENTIAL)}, not to {recipe.name}")
    found: Any = find_potential(name)
    if script.endswith(".py"):
        defined = runpy.run_path(script)
        if variable not in defined:
            raise ValueError(f"{script} defines no {variable!r}")
        found = defined[variable]
    if isinstance(found, hr.Potential):
        untunable = recipe.scale is None and found.constants(recipe.size).curvature == np.inf
        return hr.Experts(recipe.size, potential=found, scale=None if untunable else recipe.tuning)
    if recipe.scale is not None and (name == "ftl" or name not in _OTHERS):
        raise ValueError(f"--scale does not apply to {recipe.name}")
    if name in _OTHERS:
        return _OTHERS[name](recipe)
    if found is not None:
        return found
    if Path(recipe.name).is_file() and not name.endswith(".py"):
        return hr.load(recipe.name)
    known = ", ".join([*_WITH_POTENTIAL, *_OTHERS, *POTENTIALS])
    raise ValueError(f"unknown learner {recipe.name!r}; choose from {known}, a saved file, or FILE.py:NAME")


def _losses(table: Table, ignore: list[str], learner: Any = None) -> Floats:
    """The table's losses. A learner whose choices have names takes the columns of those names."""
    names, frame = getattr(learner, "arms", None) or getattr(learner, "experts", None), table.frame
    with table.naming_errors():
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            for name in sorted(set(names) - set(frame.columns)):
                raise CellError(f"there is no column for the learner's {name!r}")
            frame, ignore = frame.select(names), []
        return losses_of(frame, (-LARGEST, LARGEST), ignore)._table


def run(
    recipe: Recipe, file: str | None, reading: dict[str, Any], ignore: list[str], options: dict[str, Any],
    report: Path | None, as_json: bool,
) -> Audit:  # fmt: skip
    Destinations(out=None, report=report, state=None, as_json=as_json).check(file or recipe.name)
    table = None if file is None else open_table(file, **reading)
    losses = None if table is None else _losses(table, ignore)
    if losses is not None:
        rounds, columns = losses.shape
        if recipe.experts not in (None, columns):
            raise ValueError(f"{file} has {counted(columns, 'column')} of losses, but --experts is {recipe.experts}")
        recipe = dataclasses.replace(recipe, experts=columns, rounds=rounds)
    with contextlib.redirect_stdout(sys.stderr):  # a user's learner may print
        learner = _make(recipe)
        if table is not None:
            losses = _losses(table, ignore, learner)
        elif callable(learner) or (recipe.experts and recipe.name.rpartition(":")[0].endswith(".py")):
            rounds = as_count(recipe.rounds, "--rounds", most=MOST_ROUNDS)
            losses = Arena(size=recipe.size).table(rounds, own_generator(recipe.seed))
        result = hr.audit(learner, losses, rounds=recipe.rounds, seed=recipe.seed, **options)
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
