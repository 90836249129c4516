"""What `combine` returns."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow.learners.core.certificate import Certificate
from hedgerow.support.checks import Floats
from hedgerow.support.text import printable

if TYPE_CHECKING:
    import polars as pl

    from hedgerow.forecasting.inputs.roles import Roles


@dataclass(frozen=True, kw_only=True)
class Score:
    """How one forecaster did, on the rows where it had a forecast and the outcome is known."""

    name: str
    rows: int
    """With quantiles, a row counts once for each level."""
    loss: float
    """Its mean loss."""
    combined_loss: float
    """The combination's mean loss on the same rows."""
    rmse: float | None
    """The root of `loss` under square loss, and otherwise `None`."""


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The combination beside its rivals, over all series. Each is `None` until there is an outcome."""

    combined: Score | None = None
    average: Score | None = None
    best_expert: Score | None = None
    """The expert that the combination trails most in total, or leads least. Under gaps, those with half the rows
    of the fullest expert or more."""
    best_mixture: Score | None = None
    """The best fixed mixture in hindsight. Only under square loss, on a table with no gaps, without a state."""
    mixture_weights: dict[str, float] | None = None
    experts: tuple[Score, ...] = ()
    best_expert_later: Score | None = None
    """`best_expert` without the opening rows, forecast before their group had any outcome. Not with a state."""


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
            {"group": _plain(label), "weights": dict(zip(self.experts, weights, strict=True)), "bias": bias}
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
    """An outcome that differs from the one given in an earlier run. The earlier one stays learnt."""

    row: int
    """The position in the input, from 0."""
    was: float
    now: float


@dataclass(frozen=True, kw_only=True)
class DailyCounts:
    """What a run with a state did, in rows."""

    issued: int
    """New rows that got a forecast."""
    learnt: int
    """Outcomes that arrived in this run."""
    late: int
    """Those of `learnt` that an earlier run's forecasts could have used."""
    skipped: int
    """Rows whose outcome had arrived before. They show the forecast that was issued then."""
    backdated: int
    """Those of `issued` with a cutoff before outcomes already learnt. They get the plain average."""
    pending: int
    """Rows of this and earlier runs that still wait for an outcome."""
    revised: tuple[Revision, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class History:
    """The run over time, thinned to a few hundred points. Totals are over all series and levels."""

    times: pl.Series
    """The time of each point, or the row's position if the table has no times."""
    regret: Floats
    bound: Floats
    combined_loss: Floats
    """Total so far."""
    average_loss: Floats
    """Total so far."""
    expert_regret: Floats
    """Points × experts: the combination's total loss so far less the expert's, on that expert's rows."""
    weight_times: pl.Series
    weights: Floats
    """`weight_times` × experts: the weights in use then, averaged over a sample of the series."""
    bias: Floats
    """One for each of `weight_times`."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Combination:
    """The combined forecasts, and how good they were. With a state, scores and certificate cover all its runs."""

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
    scores: Scores
    coverage: dict[float, float]
    """Under pinball loss: for each level, the share of outcomes at or below the forecast."""
    suspects: tuple[Suspect, ...]
    uncalibrated: int = 0
    """How many rows got intervals from point forecasts before there were 20 past errors to calibrate them on."""
    daily: DailyCounts | None = None
    history: History | None = None
    """Kept only on request. Its experts are those of `weights`."""
    others: dict[str, Combination] = dataclasses.field(default_factory=dict)
    """For a hub with several output types: the results for those after the first, in the same `frame`."""

    def summary(self) -> dict[str, Any]:
        """Everything but the frame and the history, as data that strict JSON can hold."""
        small: tuple[str, ...] = (
            "rows",
            "columns",
            "roles",
            "loss",
            "method",
            "delay",
            "scores",
            "coverage",
            "suspects",
            "daily",
        )
        small += ("uncalibrated",)
        return {
            **{name: _plain(getattr(self, name)) for name in small},
            "certificate": _plain(self.certificate.as_dict()),
            "weights": self.weights.records(),
        }

    def __repr__(self) -> str:
        scores = (self.scores.combined, self.scores.average, self.scores.best_expert, self.scores.best_mixture)
        lines = [f"Combination of {len(self.weights.experts)} experts on {self.rows:,} rows, by {self.method}"]
        lines += [f"  {self.roles.schedule.replace('--delay ', 'delay=')}"]
        lines += [f"  mean {self.loss} loss {score.loss:<12.6g} {score.name}" for score in scores if score]
        lines += [f"  check row {item.row}, column {item.column!r}: {item.value:g}" for item in self.suspects[:5]]
        if self.uncalibrated:
            lines.append(f"  {self.uncalibrated:,} rows had too little history to calibrate their intervals")
        lines += [f"  {line}" for line in self.roles.left_out()]
        return "\n".join(map(printable, lines))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
