"""What a simulation found."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from hedgerow.support.checks import Floats, Integers
from hedgerow.support.strict_json import plain

if TYPE_CHECKING:
    import polars as pl


def mean_and_margin(values: Floats, confidence: float, *, exact: bool = False) -> tuple[Floats, Floats]:
    """The mean over the first axis, and half the width of Student's interval: NaN for one value, unless `exact`."""
    mean, count = values.mean(axis=0), len(values)
    if count == 1:
        return mean, np.full_like(mean, 0.0 if exact else math.nan)
    return mean, stdtrit(count - 1, (1 + confidence) / 2) * values.std(axis=0, ddof=1) / math.sqrt(count)


class Difference(NamedTuple):
    """A mean of paired differences, its standard error, and half the width of Student's interval."""

    mean: float
    error: float
    margin: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """One learner in one environment. Each array has an entry for each of `rounds`."""

    learner: str
    environment: str
    feedback: str
    arms: int
    size: str
    """Its arms, experts or dimensions, in words."""
    rival: str
    """What the regret is against, in words."""
    rounds: Integers
    regrets: Floats
    """Seeds × rounds."""
    regret: Floats
    margin: Floats
    guarantee: Floats
    """NaN where none is known."""
    best_loss: Floats
    worst_regret: float
    """What no learner's final regret can exceed. A guarantee that is no lower says nothing."""

    def columns(self) -> dict[str, Any]:
        """Its rows of `Simulation.frame`, less the names."""
        interval = {"low": self.regret - self.margin, "high": self.regret + self.margin}
        bounds = {"guarantee": self.guarantee, "best_loss": self.best_loss}
        return {"round": self.rounds, "regret": self.regret, **interval, **bounds}

    @property
    def breaks_guarantee(self) -> bool:
        """Whether the whole interval ends above the guarantee."""
        return bool(self.regret[-1] - self.margin[-1] > self.guarantee[-1])

    def less(self, other: Curve, confidence: float) -> Difference:
        """Its final regret less another learner's, run by run."""
        differences = self.regrets[:, -1] - other.regrets[:, -1]
        mean, margin = mean_and_margin(differences, confidence, exact=self.margin[-1] == other.margin[-1] == 0)
        error = differences.std(ddof=1) / math.sqrt(len(differences)) if len(differences) > 1 else margin
        return Difference(float(mean), float(error), float(margin))


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulation:
    """Regret curves, with their intervals and guarantees. The frames are Polars'; each has `to_pandas()`."""

    curves: list[Curve]
    seeds: int
    seed: int
    confidence: float
    delay: int = 0
    batch: int = 1
    switches: int | str = 0

    def _frame(self, parts: list[dict[str, Any]]) -> pl.DataFrame:
        import polars as pl

        owners = np.arange(len(parts)).repeat([len(part["regret"]) for part in parts])
        names = pl.DataFrame({key: [getattr(c, key) for c in self.curves] for key in ("learner", "environment")})
        numbers = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        return names[owners].hstack(pl.DataFrame(numbers, nan_to_null=True))

    @functools.cached_property
    def frame(self) -> pl.DataFrame:
        """Tidy curves: learner, environment, round, regret, low, high, guarantee, best_loss."""
        return self._frame([curve.columns() for curve in self.curves])

    @functools.cached_property
    def summary(self) -> pl.DataFrame:
        """The last row of each curve."""
        return self._frame([{key: row[-1:] for key, row in curve.columns().items()} for curve in self.curves])

    @functools.cached_property
    def runs(self) -> pl.DataFrame:
        """The final regret of each run: learner, environment, run, regret."""
        return self._frame([{"run": np.arange(self.seeds), "regret": c.regrets[:, -1]} for c in self.curves])

    def differences(self, against: str | None = None) -> pl.DataFrame:
        """Each other learner's final regret less that of `against`, by default the first, on the same losses.

        The columns are learner, environment, against, difference, its standard error, low and high.
        """
        import polars as pl

        names = list(dict.fromkeys(curve.learner for curve in self.curves))
        against = names[0] if against is None else against
        if against not in names:
            raise ValueError(f"no learner is called {against!r}; choose from {', '.join(names)}")
        others, rows = {curve.environment: curve for curve in self.curves if curve.learner == against}, []
        for curve in self.curves:
            if curve.learner != against:
                mean, error, margin = curve.less(others[curve.environment], self.confidence)
                rows.append((curve.learner, curve.environment, against, mean, error, mean - margin, mean + margin))
        schema = dict.fromkeys(("learner", "environment", "against"), pl.String())
        numbers = dict.fromkeys(("difference", "error", "low", "high"), pl.Float64())
        return pl.DataFrame(rows, schema={**schema, **numbers}, orient="row").fill_nan(None)

    def as_dict(self) -> dict[str, Any]:
        """The settings, the summary and the differences from the first learner, ready for JSON."""
        rows = zip(self.summary.to_dicts(), self.curves, strict=True)
        results = [{**row, "arms": c.arms, "feedback": c.feedback, "rival": c.rival} for row, c in rows]
        settings = {name: getattr(self, name) for name in ("seeds", "seed", "confidence", "delay", "batch", "switches")}
        return {**settings, "results": plain(results), "differences": plain(self.differences().to_dicts())}

    def __repr__(self) -> str:
        return f"Simulation of {self.seeds:,} seeds, with {100 * self.confidence:g}% intervals\n{self.summary}"

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()
