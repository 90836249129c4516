"""What `combine` returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hedgerow.forecasting.scoring.verdict import Verdict, difference, verdict_of
from hedgerow.learners.core.certificate import Certificate
from hedgerow.support.checks import Floats
from hedgerow.support.strict_json import plain
from hedgerow.support.text import number, printable

if TYPE_CHECKING:
    import polars as pl

    from hedgerow.forecasting.inputs.roles import Roles
    from hedgerow.forecasting.scoring.scorecard import Scorecard
    from hedgerow.forecasting.scoring.scores import Scores


@dataclass(frozen=True, kw_only=True, eq=False)
class Weights:
    """The latest weights of each group: forecast = weights · forecasts + bias, taken at the group's last row."""

    groups: pl.DataFrame
    """One row a group: the series, `by` and "quantile_level" columns that are in use. No columns for one group."""
    experts: tuple[str, ...]
    values: Floats
    """Groups × experts. Each row sums to 1; an expert absent from the group's last row has 0."""
    bias: Floats
    """One a group; 0 for methods that correct no bias."""

    def records(self) -> list[dict[str, Any]]:
        """One `{"group": {column: value}, "weights": {expert: weight}, "bias": number}` a group."""
        labels = self.groups.to_dicts() if self.groups.width else [{}] * len(self.bias)
        return [
            {"group": plain(label), "weights": dict(zip(self.experts, weights, strict=True)), "bias": bias}
            for label, weights, bias in zip(labels, self.values.tolist(), self.bias.tolist(), strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A value so far from everything else in its series that it may be mistyped."""

    row: int
    """The position in the input, from 0."""
    column: str
    value: float
    expected: float
    """The middle of the row's forecasts and outcome."""


@dataclass(frozen=True, kw_only=True)
class Revision:
    """An outcome that differs from the one given in an earlier run."""

    row: int | None
    """The position in the input, from 0; or `None` if the outcome is only among the actuals."""
    was: float
    now: float
    relearnt: bool
    """Whether it is learnt and scored in place of the earlier one. Only those settled by version 1 are not."""


@dataclass(frozen=True, kw_only=True)
class DailyCounts:
    """What a run with a state did, in rows."""

    issued: int
    """New rows that got a forecast."""
    reissued: int
    """Pending rows that were forecast again."""
    learnt: int
    """Outcomes that arrived in this run."""
    late: int
    """Those of `learnt` that an earlier run's forecasts could have used."""
    skipped: int
    """Rows whose outcome had arrived before, and is the same. They show the forecast that was issued then."""
    backdated: int
    """Those of `issued` with a cutoff before outcomes already learnt. They are forecast without those."""
    pending: int
    """Rows of this and earlier runs that still wait for an outcome."""
    revised: tuple[Revision, ...]
    oddities: tuple[str, ...]
    """What the run found odd, in plain words."""
    corrected: bool = False
    """Whether the default's guarantee includes the effect of revised outcomes or joined models, from any run."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Totals:
    """What `History` says of the losses."""

    times: pl.Series
    regret: Floats
    bound: Floats
    combined_loss: Floats
    average_loss: Floats
    expert_regret: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class History:
    """The run over time, thinned to a few hundred points.

    Totals are over all series and levels, and are worked out when they are first read.
    """

    weight_times: pl.Series
    weights: Floats
    """`weight_times` × experts: the weights in use then, averaged over a sample of the series."""
    bias: Floats
    """One for each of `weight_times`."""
    find_totals: Callable[[], Totals] = dataclasses.field(repr=False)

    @cached_property
    def _totals(self) -> Totals:
        return self.find_totals()

    @property
    def times(self) -> pl.Series:
        """The time of each point, or the row's position if the table has no times."""
        return self._totals.times

    @property
    def regret(self) -> Floats:
        return self._totals.regret

    @property
    def bound(self) -> Floats:
        return self._totals.bound

    @property
    def combined_loss(self) -> Floats:
        """Total so far."""
        return self._totals.combined_loss

    @property
    def average_loss(self) -> Floats:
        """Total so far."""
        return self._totals.average_loss

    @property
    def expert_regret(self) -> Floats:
        """Points × experts: the combination's total loss so far less the expert's, on that expert's rows."""
        return self._totals.expert_regret


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Combination:
    """The combined forecasts, and how good they were. With a state, scores and certificate cover all its runs.

    The scores are worked out when they are first read.
    """

    frame: Any
    """The input's rows, order and frame type, plus `columns`."""
    columns: tuple[str, ...]
    """The columns added: "combined", or "combined-q0.05" and so on."""
    rows: int
    roles: Roles
    loss: str
    method: str
    delay: int | str = 0
    """Time steps, or a duration."""
    certificate: Certificate
    weights: Weights
    scorecard: Scorecard
    """What `scores`, `by_series`, `by_horizon` and `coverage` are read from."""
    find_suspects: Callable[[], Sequence[Suspect]]
    uncalibrated: int = 0
    """How many rows got intervals from point forecasts before there were 20 past errors to calibrate them on."""
    daily: DailyCounts | None = None
    history: History | None = None
    """Kept only on request. Its experts are those of `weights`."""
    others: dict[str, Combination] = dataclasses.field(default_factory=dict)
    """For a hub with several output types: the results for those after the first, in the same `frame`."""

    @property
    def scores(self) -> Scores:
        """The combination beside the median, the plain average, each model and each benchmark."""
        return self.scorecard.scores

    @property
    def verdict(self) -> Verdict:
        """Whether combining paid, in a few sentences."""
        return verdict_of(self.scores)

    @cached_property
    def by_series(self) -> pl.DataFrame:
        """A Polars frame of the scores, with one row for each series that has an outcome."""
        frame = self.scorecard.by_series
        if self.roles.series is None or frame.is_empty():
            return frame
        labels = self.roles.series_labels(self.scorecard.sums.series)
        return labels.hstack(frame.rename({name: f"{name}_score" for name in frame.columns if name in labels.columns}))

    @property
    def by_horizon(self) -> pl.DataFrame:
        """The same, with one row for each horizon."""
        return self.scorecard.by_horizon

    @property
    def coverage(self) -> dict[float, float]:
        """Under pinball loss: for each level, the share of outcomes at or below the forecast."""
        return self.scorecard.coverage

    @cached_property
    def suspects(self) -> tuple[Suspect, ...]:
        """Values that look mistyped."""
        return tuple(self.find_suspects())

    def summary(self) -> dict[str, Any]:
        """Everything but the frame and the history, as data that strict JSON can hold."""
        verdict = self.verdict
        run = ("rows", "columns", "roles", "loss", "method", "delay")
        found = ("scores", "coverage", "uncalibrated", "suspects", "daily")
        return {
            "verdict": verdict.text,
            "standing": verdict.standing,
            "colour": verdict.colour,
            **{name: plain(getattr(self, name)) for name in (*run, *found)},
            "by_horizon": plain(self.by_horizon.to_dicts()),
            "by_series": plain(self.by_series.to_dicts()),
            "certificate": self.certificate.as_dict(),
            "weights": self.weights.records(),
        }

    def __repr__(self) -> str:
        scores = self.scores
        lines = [f"Combination of {len(self.weights.experts)} experts on {self.rows:,} rows, by {self.method}"]
        lines += [f"  {self.roles.schedule.replace('--delay ', 'delay=')}", f"  {self.verdict}"]
        for score in filter(
            None, (scores.combined, scores.median, scores.average, *scores.benchmarks, scores.best_expert)
        ):
            comparison = "" if score.ratio is None else f" (combined is {difference(score.ratio)})"
            lines.append(f"  {scores.measure} {number(score.headline):<10} {score.name}{comparison}")
        lines += [f"  check row {item.row}, column {item.column!r}: {item.value:g}" for item in self.suspects[:5]]
        if self.uncalibrated:
            lines.append(f"  {self.uncalibrated:,} rows had too little history to calibrate their intervals")
        lines += [f"  {line}" for line in self.roles.left_out()]
        return "\n".join(map(printable, lines))
