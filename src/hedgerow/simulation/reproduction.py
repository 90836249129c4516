"""Running the theorems' experiments, and judging them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hedgerow.simulation.progress import showing
from hedgerow.simulation.result import mean_and_margin
from hedgerow.simulation.scheduling import Progress
from hedgerow.simulation.theorems import THEOREMS, Experiment, experiments
from hedgerow.support.checks import as_count
from hedgerow.support.executors import open_executor
from hedgerow.support.strict_json import plain

if TYPE_CHECKING:
    import polars as pl

CONFIDENCE = 0.95
GROWTH_TOLERANCE = 0.1
"""On the exponent, beyond what the intervals allow."""
WRONG_BY = (4, 30, 1000, 100_000)
"""The factors by which the scale is made too small and too large, until the bound breaks."""
LEAST_SEEDS, MOST_SEEDS = 8, 1000


class Trial(NamedTuple):
    """The mean regret at one size, with the theorem's scale multiplied by `factor`."""

    size: int
    factor: float
    regret: float
    margin: float
    bound: float

    @property
    def breaks(self) -> bool:
        """Whether the whole interval is above the bound."""
        return self.regret - self.margin > self.bound


@dataclass(frozen=True)
class Finding:
    """An experiment's trials at the theorem's tuning, and the last ones tried with a wrong tuning."""

    experiment: Experiment
    tuned: Sequence[Trial]
    too_small: Trial | None
    too_large: Trial

    @property
    def growth(self) -> float:
        """The slope of log regret against log size, or NaN if a regret is not positive."""
        sizes, regrets = np.array([(trial.size, trial.regret) for trial in self.tuned]).T
        return float(np.polyfit(np.log(sizes), np.log(regrets), 1)[0]) if regrets.min() > 0 else math.nan

    @property
    def faults(self) -> list[str]:
        """Why it does not reproduce the theorem. Empty if it does."""
        faults = [
            f"the regret is above the bound at {self.experiment.variable} = {trial.size:,}"
            for trial in self.tuned
            if not trial.regret <= trial.bound
        ]
        first, last = self.tuned[0], self.tuned[-1]
        allowed = (last.size / first.size) ** (self.experiment.exponent + GROWTH_TOLERANCE)
        if last.regret - last.margin > allowed * (first.regret + first.margin):
            faults.append(f"the regret grows with the exponent {self.growth:.2f}")
        for word, trial in (("small", self.too_small), ("large", self.too_large)):
            if trial is not None and not trial.breaks:
                faults.append(f"far too {word} a scale also keeps the bound, so the sequence shows little")
        return faults


@dataclass(frozen=True, kw_only=True, eq=False)
class Reproduction:
    """What each experiment found."""

    findings: list[Finding]
    seeds: int
    seed: int

    @property
    def holds(self) -> bool:
        """Whether every theorem was reproduced."""
        return not any(finding.faults for finding in self.findings)

    def by_theorem(self) -> dict[str, list[Finding]]:
        """The findings under each theorem's title."""
        groups: dict[str, list[Finding]] = {}
        for finding in self.findings:
            groups.setdefault(THEOREMS[finding.experiment.theorem], []).append(finding)
        return groups

    @property
    def frame(self) -> pl.DataFrame:
        """A row for each trial: theorem, algorithm, variable, size, factor, regret, margin, bound."""
        import polars as pl

        rows = [
            {key: getattr(finding.experiment, key) for key in ("theorem", "algorithm", "variable")} | trial._asdict()
            for finding in self.findings
            for trial in (*finding.tuned, finding.too_small, finding.too_large)
            if trial is not None
        ]
        return pl.DataFrame(rows, schema_overrides={"factor": pl.Float64})

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        described = ("theorem", "algorithm", "formula", "variable", "exponent")
        found = ("growth", "faults", "tuned", "too_large", "too_small")
        findings = [
            {key: getattr(finding.experiment, key) for key in described} | {key: getattr(finding, key) for key in found}
            for finding in self.findings
        ]
        return {"holds": self.holds, "seeds": self.seeds, "seed": self.seed, "findings": plain(findings)}


def reproduce(
    theorems: str | Iterable[str] | None = None, *, seeds: int = 16, seed: int = 0, executor: Any = None,
    scheduler: str | None = None, progress: bool | Progress | None = None,
) -> Reproduction:  # fmt: skip
    """Run the theorems of the two papers as experiments: all of them, or those named, such as "3.6" or "4.2(3)".

    One is reproduced if its mean regret is within the bound at three sizes, grows no faster than the theorem says,
    and breaks the bound when the scale is wrong. The other options are those of `simulate`.

    >>> hr.reproduce("lecture-1").holds
    True
    """
    seeds = as_count(seeds, "seeds", least=LEAST_SEEDS, most=MOST_SEEDS)
    seed = as_count(seed, "seed", least=0, most=2**256)
    wanted = _select(theorems)
    chosen = [experiment for experiment in experiments() if experiment.theorem in wanted]
    with open_executor(executor, scheduler) as pool, showing(progress, "Reproducing") as report:
        return Reproduction(findings=examine(chosen, seeds, seed, pool, report), seeds=seeds, seed=seed)


def _select(names: str | Iterable[str] | None) -> set[str]:
    def key(name: object) -> str:
        return ".".join(re.findall(r"lecture|\d+", str(name).lower())) + "."

    selected = set()
    for name in [names] if isinstance(names, str | float) else names or THEOREMS:
        if not (found := {theorem for theorem in THEOREMS if key(theorem).startswith(key(name))}):
            raise ValueError(f"unknown theorem {name!r}; choose from {', '.join(THEOREMS)}")
        selected |= found
    return selected


def examine(
    chosen: Sequence[Experiment], seeds: int, seed: int, executor: Executor, progress: Progress
) -> list[Finding]:
    """Run these experiments. Wrong tunings are tried at the largest size, on fewer seeds."""
    tuned = [(at, size, 1.0) for at, experiment in enumerate(chosen) for size in experiment.sizes]
    # A search is an experiment's position and a direction: −1 for too small a scale, and 1 for too large.
    searches = [(at, way) for at, each in enumerate(chosen) for way in (-1, 1) if way > 0 or each.needs_smoothing]
    steps = len(tuned) + len(searches) * len(WRONG_BY)

    def run(cases: list[tuple[int, int, float]], seeds: int, later: int) -> list[Trial]:
        """`later` steps are still to come after these."""
        runs = []
        for at, size, factor in cases:
            keys = np.random.SeedSequence(seed).generate_state(seeds * chosen[at].runs_per_seed or 1).tolist()
            runs.append([executor.submit(chosen[at].regret, size, factor, key) for key in keys])
        futures = [future for case in runs for future in case]
        try:
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                progress(steps - later - len(cases) + done * len(cases) // len(futures), steps)
        finally:
            for future in futures:
                future.cancel()
        found = (mean_and_margin(np.array([run.result() for run in case]), CONFIDENCE, exact=True) for case in runs)
        return [
            Trial(size, factor, float(mean), float(margin), float(chosen[at].bound(size)))
            for (at, size, factor), (mean, margin) in zip(cases, found, strict=True)
        ]

    trials = iter(run(tuned, seeds, steps - len(tuned)))
    wrong: dict[tuple[int, int], Trial] = {}
    for tried, factor in enumerate(WRONG_BY, 1):
        cases = [(at, chosen[at].sizes[-1], float(factor) ** way) for at, way in searches]
        wrong |= zip(searches, run(cases, LEAST_SEEDS, len(searches) * (len(WRONG_BY) - tried)), strict=True)
        searches = [search for search in searches if not wrong[search].breaks]
    return [
        Finding(experiment, [next(trials) for _ in experiment.sizes], wrong.get((at, -1)), wrong[at, 1])
        for at, experiment in enumerate(chosen)
    ]
