"""Running the theorems' experiments, and judging them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hedgerow.simulation.progress import showing
from hedgerow.simulation.result import mean_and_margin
from hedgerow.simulation.scheduling import Progress
from hedgerow.simulation.theorems import experiments
from hedgerow.simulation.theorems.experiment import Algorithm, Case, Experiment, Role, Sweep
from hedgerow.support.checks import as_count
from hedgerow.support.executors import open_executor
from hedgerow.support.strict_json import plain

if TYPE_CHECKING:
    import polars as pl

CONFIDENCE = 0.95
GROWTH_TOLERANCE = 0.1
"""On the exponent, beyond what the intervals allow. It leaves room for the factors of ln T in some bounds."""
LEAST_SEEDS, USUAL_SEEDS, MOST_SEEDS = 8, 16, 1000


class Trial(NamedTuple):
    """The mean regret at one size, half the width of its interval, and the bound that it is held to."""

    size: int
    regret: float
    margin: float
    bound: float


class Series(NamedTuple):
    """One algorithm's trials along one sweep."""

    sweep: Sweep
    trials: list[Trial]

    @property
    def growth(self) -> float:
        """The slope of log regret against log size, or NaN if a regret is not positive."""
        sizes, regrets = np.array([(trial.size, trial.regret) for trial in self.trials]).T
        return float(np.polyfit(np.log(sizes), np.log(regrets), 1)[0]) if regrets.min() > 0 else math.nan

    @property
    def faults(self) -> list[str]:
        """The one criterion, for the papers' algorithms and the ordinary ones alike. Empty if it is met."""
        variable, faults = self.sweep.variable, []
        if above := [f"{trial.size:,}" for trial in self.trials if not trial.regret <= trial.bound]:
            faults.append(f"the regret is above the bound at {variable} = {' and '.join(above)}")
        first, last = self.trials[0], self.trials[-1]
        allowed = (last.size / first.size) ** (self.sweep.exponent + GROWTH_TOLERANCE)
        if last.regret - last.margin > allowed * max(first.regret + first.margin, 0):
            faults.append(f"the regret grows too fast in {variable}, from {first.regret:,.1f} to {last.regret:,.1f}")
        return faults


class Finding(NamedTuple):
    """How one algorithm did in one experiment."""

    algorithm: str
    role: Role
    series: list[Series]

    @property
    def faults(self) -> list[str]:
        """Why it fails. Empty if it passes."""
        return [fault for series in self.series for fault in series.faults]

    @property
    def passes(self) -> bool:
        """Whether it keeps the theorem's bound and growth."""
        return not self.faults


class Outcome(NamedTuple):
    """An experiment, with a finding for each algorithm that played it."""

    experiment: Experiment
    findings: list[Finding]

    def of(self, role: Role) -> list[Finding]:
        """The findings of the algorithms in this role."""
        return [finding for finding in self.findings if finding.role == role]

    @property
    def faults(self) -> list[str]:
        """Why it does not reproduce the theorem. Empty if it does."""
        failing = [f"with {each.algorithm}, {fault}" for each in self.of("paper") for fault in each.faults]
        passing = [each.algorithm for each in self.of("control") if each.passes]
        return failing + [f"the control, {name}, passes too, so the sequence shows little" for name in passing]

    @property
    def not_told_from(self) -> list[str]:
        """The ordinary algorithms that pass too."""
        return [each.algorithm for each in self.findings if each.role != "paper" and each.passes]


@dataclass(frozen=True, kw_only=True, eq=False)
class Reproduction:
    """What each experiment found."""

    outcomes: list[Outcome]
    seeds: int
    seed: int

    @property
    def holds(self) -> bool:
        """Whether every theorem was reproduced: its algorithms passed, and its controls failed."""
        return not any(outcome.faults for outcome in self.outcomes)

    @property
    def frame(self) -> pl.DataFrame:
        """A row for each trial: theorem, experiment, algorithm, role, passes, variable, size, regret, margin, bound.

        `role` is "paper", "control" or "rival", and `passes` is the algorithm's verdict on the whole experiment.
        """
        import polars as pl

        rows = [
            _name_experiment(outcome) | _name_algorithm(finding) | {"variable": series.sweep.variable} | trial._asdict()
            for outcome in self.outcomes
            for finding in outcome.findings
            for series in finding.series
            for trial in series.trials
        ]
        return pl.DataFrame(rows)

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        described = [
            _name_experiment(outcome)
            | {"sequence": outcome.experiment.sequence, "formulas": outcome.experiment.formulas}
            | {"faults": outcome.faults, "not_told_from": outcome.not_told_from}
            | {"findings": [_describe(finding) for finding in outcome.findings]}
            for outcome in self.outcomes
        ]
        return {"holds": self.holds, "seeds": self.seeds, "seed": self.seed, "experiments": plain(described)}


def _name_experiment(outcome: Outcome) -> dict[str, Any]:
    return {"theorem": outcome.experiment.theorem, "experiment": outcome.experiment.title}


def _name_algorithm(finding: Finding) -> dict[str, Any]:
    return {"algorithm": finding.algorithm, "role": finding.role, "passes": finding.passes}


def _describe(finding: Finding) -> dict[str, Any]:
    series = [
        {"variable": each.sweep.variable, "exponent": each.sweep.exponent, "growth": each.growth, "trials": each.trials}
        for each in finding.series
    ]
    return _name_algorithm(finding) | {"faults": finding.faults, "series": series}


def reproduce(
    theorems: str | Iterable[str] | None = None, *, quick: bool = False, seeds: int | None = None, seed: int = 0,
    executor: Any = None, scheduler: str | None = None, progress: bool | Progress | None = None,
) -> Reproduction:  # fmt: skip
    """Run the theorems of the two papers as experiments: all of them, or those named, such as "3.6" or "4.2(3)".

    An algorithm passes if its mean regret is within the theorem's bound at every size, and grows no faster than the
    theorem says. A theorem is reproduced if its own algorithms pass, and the ordinary ones that are its controls fail.
    `quick` runs one algorithm and one control in each experiment, on 8 seeds in place of 16. The other options are
    those of `simulate`.

    >>> result = hr.reproduce("3.6", quick=True)
    >>> result.holds
    True
    >>> result.frame.filter(role="control").select("algorithm", "passes").row(0)
    ('Hedge tuned to T', False)
    """
    if seeds is None:
        seeds = LEAST_SEEDS if quick else USUAL_SEEDS
    seeds = as_count(seeds, "seeds", least=LEAST_SEEDS, most=MOST_SEEDS)
    seed = as_count(seed, "seed", least=0, most=2**256)
    chosen = experiments(theorems)
    with open_executor(executor, scheduler) as pool, showing(progress, "Reproducing") as report:
        return Reproduction(outcomes=examine(chosen, seeds, seed, pool, report, quick=quick), seeds=seeds, seed=seed)


def examine(
    chosen: Sequence[Experiment], seeds: int, seed: int, executor: Executor, progress: Progress, *, quick: bool = False
) -> list[Outcome]:
    """Run these experiments. A task plays one algorithm from one seed, in all of an experiment's cases."""
    tasks: dict[tuple[int, Algorithm], list[Future[Any]]] = {}
    try:
        for at, experiment in enumerate(chosen):
            for _, algorithm in experiment.players(quick):
                keys = np.random.SeedSequence(seed).generate_state(seeds * algorithm.runs_per_seed or 1).tolist()
                tasks[at, algorithm] = [executor.submit(_play, experiment, algorithm, key) for key in keys]
        futures = [future for runs in tasks.values() for future in runs]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            progress(done, len(futures))
    finally:
        for runs in tasks.values():
            for future in runs:
                future.cancel()
    return [
        Outcome(each, [_finding(each, role, player, tasks[at, player]) for role, player in each.players(quick)])
        for at, each in enumerate(chosen)
    ]


def _play(experiment: Experiment, algorithm: Algorithm, seed: int) -> dict[Case, float]:
    return {case: experiment.play(algorithm.make(case, seed), case) for case in experiment.cases}


def _finding(experiment: Experiment, role: Role, algorithm: Algorithm, runs: list[Future[Any]]) -> Finding:
    regrets = [run.result() for run in runs]

    def trial(size: int, case: Case) -> Trial:
        mean, margin = mean_and_margin(np.array([run[case] for run in regrets]), CONFIDENCE, exact=True)
        return Trial(size, float(mean), float(margin), experiment.bound(algorithm, case))

    series = [Series(sweep, [trial(size, case) for size, case in sweep.cases.items()]) for sweep in experiment.sweeps]
    return Finding(algorithm.name, role, series)
