"""Off-policy evaluation: what would another policy have earned on this log?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.evaluation.columns import ALIASES
from hedgerow.evaluation.estimators import Estimate
from hedgerow.evaluation.intervals import Interval
from hedgerow.evaluation.labels import Condition, as_text, listing, without_point
from hedgerow.evaluation.logs import Log
from hedgerow.evaluation.policies import Pass
from hedgerow.evaluation.sources import open_source
from hedgerow.support.checks import Seed, as_bounds, as_number
from hedgerow.support.text import counted, number, printable
from hedgerow.tables.cells import name_key

_FEW = 30
_ASSUMPTION = "The intervals assume that a log like this would try each kind of the policy's decisions 5 times or more."
_NOT_NUMBERS = (*ALIASES["arm"], "available", "request_id", "status", "time", "timestamp")
_NUMBERS = (*ALIASES["probability"], *ALIASES["reward"], *ALIASES["loss"], "pdrop")


@dataclass(frozen=True, kw_only=True)
class Evaluation(Mapping[str, Estimate]):
    """An `Estimate` for each arm by its name, or for the one policy. With one, its fields are also attributes here."""

    outcome: str
    """Whether the estimates are of a mean "reward" or a mean "loss"."""
    rows: int
    """The decisions used."""
    skipped: int
    logged: float
    """The mean outcome that the log's own policy got."""
    confidence: float
    estimates: dict[str, Estimate]
    notes: tuple[str, ...]
    """What was left out, and reasons for doubt."""

    def __getitem__(self, name: Any) -> Estimate:
        text = as_text(name)
        if text not in self.estimates:
            text = next((arm for arm in self.estimates if without_point(arm) == without_point(text)), text)
        return self.estimates[text]

    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __getattr__(self, name: str) -> Any:
        if name not in Estimate.__dataclass_fields__:
            raise AttributeError(f"an evaluation has no attribute {name!r}")
        if len(self) > 1:
            raise AttributeError(f"there is an estimate for each arm; use result[arm].{name}")
        return getattr(next(iter(self.values())), name)

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return {**vars(self), "estimates": {name: estimate.as_dict() for name, estimate in self.items()}}

    @property
    def frame(self) -> pl.DataFrame:
        """A row for each policy, with columns such as `snips`, `snips_low` and `snips_high`."""
        rows = []
        for policy, estimate in self.items():
            row: dict[str, Any] = {"policy": policy}
            for name, value in vars(estimate).items():
                ends = zip(("", "_low", "_high"), value, strict=True) if isinstance(value, Interval) else [("", value)]
                row |= {name + suffix: end for suffix, end in ends}
            rows.append(row)
        return pl.DataFrame(rows)

    def __str__(self) -> str:
        cells = [["policy", "doubly robust", "SNIPS", "IPS", "effective n"]]
        for name, it in self.items():
            ranges = map(str, (it.doubly_robust, it.snips, it.ips))
            cells.append([printable(name, 40), *ranges, f"{it.effective_sample_size:,.0f}"])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join([
            f"Mean {self.outcome} per decision, with {100 * self.confidence:g}% intervals. "
            f"The log itself got {number(self.logged)} over {counted(self.rows, 'decision')}.\n",
            *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells),
            f"\n{_ASSUMPTION}",
            *map(printable, self.notes),
        ])  # fmt: skip

    __repr__ = __str__


def evaluate(
    log: Any, policy: Any = None, *, name: str | None = None, policy_column: str | None = None,
    predictions: Mapping[Any, str] | None = None, replay: str | None = None, where: Mapping[str, Any] | None = None,
    confidence: float = 0.95, bounds: tuple[float, float] | None = None, arm: str | None = None,
    probability: str | None = None, reward: str | None = None, loss: str | None = None, format: str | None = None,
    sheet: str | None = None, decimal: str | None = None, encoding: str | None = None, seed: Seed = None,
    context: str | Sequence[str] | None = None,
) -> Any:  # fmt: skip
    """Estimate the mean outcome of a policy from decisions that another made, as an `Evaluation`.

    With w = π(arm) / probability, IPS is mean(w r), SNIPS is Σ w r / Σ w, and the doubly robust estimate is
    mean(Σₐ π(a) q(a) + w (r − q(arm))) for a model q. Given a learner, it gives a `Replay` instead.

    Args:
        log: A store, a stored bandit, a frame, or the path of a store, a table, Vowpal Wabbit text or DSJSON.
        policy: `None` for each arm in turn; an arm; "uniform"; a dict from arms to probabilities, or to columns of
            probabilities; or a bandit of any kind, of which a copy is replayed.
        name: The learner, if the store has several.
        policy_column: The column that holds the policy's arm for each row.
        predictions: From arms to columns that hold your own model's q. The default is fitted on earlier rows.
        context: The columns of features for that model, or for a `ContextualBandit`. The default is the column
            "context", if it holds JSON objects or lists. An empty list uses none.
        replay: A potential's name, to replay a new `Bandit` over the log's arms; or "contextual".
        where: Keep only the rows with these values in these columns.
        confidence: Of the intervals.
        bounds: The least and the greatest possible outcome. The default is the range seen.
        arm: The column of arms, if it has an unusual name. So too `probability`, and `reward` or `loss`.
        format: "table", "vw", "vw-multiline", "dsjson" or "jsonl", if the content leaves it in doubt.
        sheet: Of a workbook. `decimal` ("." or ",") and `encoding` are for text.
        seed: For a replay.

    >>> log = {"arm": [0, 1, 0, 0], "probability": [0.8, 0.2, 0.8, 0.8], "reward": [1, 0.2, 0, 1]}
    >>> result = hr.evaluate(log, policy=0)
    >>> result.ips.value, round(result.snips.value, 3)
    (0.625, 0.667)
    """
    confidence, is_learner = as_number(confidence, "confidence", above=0, below=1), hasattr(policy, "settle")
    if sum(given is not None for given in (policy, policy_column, replay)) > 1:
        raise ValueError("give at most one of a policy, a policy column and a replay")
    if reward and loss:
        raise ValueError("name a column of rewards or one of losses, not both")
    if predictions is not None and (is_learner or replay):
        raise ValueError("a replay uses no predictions")
    bounds = None if bounds is None else as_bounds(bounds)
    numbers = {name_key(name) for name in (*_NUMBERS, probability, reward, loss) if name}
    conditions = {name: Condition(x, is_quantity=name_key(name) in numbers) for name, x in (where or {}).items()}
    labels = [*_NOT_NUMBERS, arm, policy_column, *map(str, getattr(policy, "experts", None) or ())]
    labels += [name for name in conditions if name_key(name) not in numbers]
    reading = {"text": list(filter(None, labels)), "sheet": sheet, "decimal": decimal, "encoding": encoding}
    roles = {"arm": arm, "probability": probability, "reward": reward, "loss": loss}
    with open_source(log, name, format, reading) as source:
        rows = Log(source, roles, conditions, bounds)
        rows.context_columns = [context] if isinstance(context, str) else context
        if is_learner or replay is not None:
            from hedgerow.evaluation import replay as replaying

            return replaying.replay(rows, policy if is_learner else replaying.new_bandit(rows, replay, seed), seed)
        if context is None and predictions is not None:
            rows.context_columns = []
        return _evaluation(rows, policy, policy_column, predictions, confidence)


def _evaluation(
    log: Log, policy: Any, policy_column: str | None, predictions: Mapping[Any, str] | None, confidence: float
) -> Evaluation:
    models = None if predictions is None else {as_text(arm): column for arm, column in predictions.items()}
    if isinstance(policy, str) and policy == "uniform":
        title: str | None = policy
        done = _uniform_pass(log, models)
    else:
        title, shares = (policy_column, None) if policy is None else _shares(policy)
        done = Pass(log, shares, policy_column, models)
    log.require()
    slots = {arm: log.slots[arm] for arm in log.arms} if title is None else {title: 0}
    estimates = {name: done.estimate(slot, confidence) for name, slot in slots.items()}
    return Evaluation(
        outcome=log.outcome, rows=log.rows, skipped=log.skipped.total(), logged=done.logged, confidence=confidence,
        estimates=estimates, notes=(*log.notes(), *done.notes, *_doubts(estimates)),
    )  # fmt: skip


def _uniform_pass(log: Log, models: dict[str, str] | None) -> Pass:
    """The log's first part usually has every arm. If a later part has more, the pass is made again."""
    next(iter(log))
    while True:
        known = log.arms
        arms = ["uniform"] if "uniform" in known else known
        done = Pass(log, dict.fromkeys(arms, 1 / len(arms)), None, models)
        if log.arms == known:
            return done


def _shares(policy: Any) -> tuple[str, dict[str, Any]]:
    """A policy's title, and each arm's probability or column."""
    if isinstance(policy, str | int | np.integer):
        return as_text(policy), {as_text(policy): 1.0}
    if not isinstance(policy, Mapping) or not policy:
        raise ValueError(f'a policy is an arm, "uniform", a dict by arm or a bandit, not {printable(repr(policy), 60)}')
    shares = {as_text(arm): share for arm, share in policy.items()}
    if not all(isinstance(share, str) for share in shares.values()):
        shares = {arm: as_number(x, f"the probability of arm {arm!r}", least=0, most=1) for arm, x in shares.items()}
        if abs(sum(shares.values()) - 1) > 1e-3:
            raise ValueError(f"the policy's probabilities add up to {sum(shares.values()):g}, not 1")
        shares = {arm: share for arm, share in shares.items() if share}
    return "policy", shares


def _doubts(estimates: dict[str, Estimate]) -> Iterator[str]:
    def odd_weight(it: Estimate) -> bool:
        error = max(it.mean_weight, 1) / it.effective_sample_size**0.5 if it.matches else 1
        return abs(it.mean_weight - 1) > 4 * error

    tests: dict[str, Callable[[Estimate], bool]] = {
        f"Too little evidence, with an effective sample size below {_FEW}": lambda it: it.effective_sample_size < _FEW,
        "Mean weight far from 1, so the arms were not always explored or the probabilities are wrong": odd_weight,
        "Not always available, so estimated over fewer decisions": lambda it: it.coverage < 1 - 1e-9,
    }
    for doubt, applies in tests.items():
        if names := [name for name, estimate in estimates.items() if applies(estimate)]:
            yield f"{doubt}: {listing(names)}."
