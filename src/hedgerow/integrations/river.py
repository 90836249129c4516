"""A bandit policy and an ensemble regressor for river."""

from __future__ import annotations

import collections
import hashlib
import math
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from hedgerow.forecasting.awaited import MOST_AWAITED
from hedgerow.forecasting.combiner import Combiner
from hedgerow.forecasting.methods.losses import LARGEST_VALUE
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.bandits.pending import Ticket
from hedgerow.learners.core.roster import Members, Name
from hedgerow.learners.core.tuning import Scale
from hedgerow.potentials.base import Potential
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.extras import needs_extra

with needs_extra("river"):
    from river import base, dummy, metrics, stats
    from river.bandit.base import Policy

MOST_UNANSWERED = 10_000
"""Pulls, over all arms. At this many, the older half of each arm's are forgotten."""
MOST_SPARE = 10_000
"""How many of the latest rewards that came with no pull are kept for each arm."""


class _Adapter(Storable):
    _is_adapter = True

    @property
    def _raw_memory_usage(self) -> int:
        """river measures a model by following its references, which from a kernel lead into the whole compiler."""
        own = {name: value for name, value in vars(self).items() if name != "data"}  # an ensemble's models
        return len(pickle.dumps(own)) + sum(model._raw_memory_usage for model in vars(self).get("data", ()))


class BanditPolicy(_Adapter, Policy):
    """`Bandit` as a river policy. Arms join when first offered, and sleep while they are not.

    A reward answers its arm's latest unanswered pull, and is weighted by the probability of that pull. A reward with
    no pull has no probability, so it is kept until the bandit next draws its arm, and then stands in for that pull.

    Args:
        potential: As in `Bandit`, like `scale`, `estimator`, `floor`, `discount` and `seed`.
        bounds: The least and the greatest reward.
        reward_obj: The statistic of each arm that `ranking` and the printed table use. It plays no part in pulls.
        burn_in: How many rewards each arm gets before the bandit chooses.

    >>> policy = BanditPolicy(seed=0)
    >>> arm = policy.pull(["red", "blue"])
    >>> policy.update(arm, 1.0)
    >>> policy.ranking
    ['blue']
    """

    _saved: ClassVar[Fields] = {
        "bandit": "_bandit",
        "offered": "_offered",
        "allowed": "_allowed",
        "known": "_known",
        "unanswered": "_unanswered",
        "unanswered_count": "_unanswered_count",
        "spare_losses": "_spare_losses",
    }

    def __init__(
        self, *, potential: Potential | str | None = None, scale: Scale = None, estimator: str | None = None,
        bounds: tuple[float, float] = (0, 1), floor: float = 0.0, discount: float = 1.0, reward_obj: Any = None,
        burn_in: int = 0, seed: int | None = None,
    ) -> None:  # fmt: skip
        if isinstance(reward_obj, metrics.base.Metric):
            raise ValueError("BanditPolicy learns from rewards, not a metric; CombinedRegressor mixes river's models")
        super().__init__(reward_obj=reward_obj, burn_in=burn_in)
        self.potential, self.scale, self.estimator, self.bounds = potential, scale, estimator, bounds
        self.floor, self.discount, self.seed = floor, discount, seed
        self._bandit = self._new_bandit(1)  # checks the options and the rewards until there are arms
        self._offered: range | list[Name] | None = None
        self._allowed: list[Name] | None = None
        self._known: set[Name] = set()
        self._unanswered: dict[Name, list[Ticket]] = collections.defaultdict(list)
        self._unanswered_count = 0
        self._spare_losses: dict[Name, collections.deque[float]] = {}

    def _new_bandit(self, arms: Members) -> Bandit:
        return Bandit(
            arms, potential=self.potential, scale=self.scale, estimator=self.estimator, bounds=self.bounds,
            floor=self.floor, discount=self.discount, seed=self.seed,
        )  # fmt: skip

    @property
    def bandit(self) -> Bandit | None:
        """The learner, to read probabilities and the certificate from; `None` until it has drawn an arm."""
        return self._bandit if self._known else None

    def _offer(self, arm_ids: range | list[Name]) -> None:
        if not arm_ids:
            raise ValueError("arm_ids is empty; at least one arm must be in play")
        distinct = set(arm_ids)
        if not distinct <= self._known:
            self._admit([arm for arm in dict.fromkeys(arm_ids) if arm not in self._known])
        self._offered, self._allowed = arm_ids[:], None if len(distinct) == len(self._known) else list(distinct)

    def _admit(self, newcomers: list[Name]) -> None:
        whole = self._new_bandit([*self._known, *newcomers])  # refuses a bad name, or too many for the floor, up front
        if self._known:
            for arm in newcomers:
                self._bandit.add(arm)
        else:
            self._bandit = whole
        self._known.update(newcomers)

    def _pull(self, arm_ids: Sequence[Name]) -> Name:
        offered = arm_ids if isinstance(arm_ids, (range, list)) else list(arm_ids)
        if offered != self._offered:
            self._offer(offered)
        arm, ticket = self._bandit.issue(self._allowed)
        while self._spare_losses and (spare := self._spare_losses.get(arm)):
            self._bandit.settle(ticket, spare.popleft())
            arm, ticket = self._bandit.issue(self._allowed)
        if self._unanswered_count >= MOST_UNANSWERED:
            for tickets in self._unanswered.values():
                older = (len(tickets) + 1) // 2
                self._forget(tickets[:older])
                del tickets[:older]
        self._unanswered[arm].append(ticket)
        self._unanswered_count += 1
        return arm

    def _forget(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            self._bandit.drop(ticket)
        self._unanswered_count -= len(tickets)

    def update(self, arm_id: Name, reward: float, **reward_kwargs: Any) -> None:
        """Learn an arm's reward. Keywords go to `reward_obj`."""
        loss = self._bandit.unit_loss(None, reward)
        Policy.update(self, arm_id, reward, **reward_kwargs)
        if tickets := self._unanswered.get(arm_id):
            self._bandit.settle(tickets.pop(), loss)
            self._unanswered_count -= 1
        else:
            self._spare_losses.setdefault(arm_id, collections.deque(maxlen=MOST_SPARE)).append(loss)

    def remove(self, arm_id: Name) -> None:
        """Forget an arm that will not be offered again, so that it costs no more time or memory."""
        if not self._known:
            raise ValueError(f"unknown arm {arm_id!r}; no arm has been offered yet")
        self._bandit.remove(arm_id)
        self._known.remove(arm_id)
        self._forget(self._unanswered.pop(arm_id, []))
        self._offered = None
        for records in (self._spare_losses, self._rewards, self._counts):
            records.pop(arm_id, None)


class CombinedRegressor(_Adapter, base.Ensemble[Any], base.Regressor):
    """River regressors mixed by a `Combiner`, which needs no learning rate and no scaling of the target.

    Each model is judged on what it predicted for `x`, however late the label comes. A model that predicts `None` or
    NaN, or has diverged, is asleep for that row.

    Args:
        models: Two or more regressors or pipelines. They are trained in place.
        loss: As in `Combiner`, like `method`.

    >>> model = CombinedRegressor([dummy.StatisticRegressor(stats.Min()), dummy.StatisticRegressor(stats.Max())])
    >>> for y in (1.0, 3.0):
    ...     model.learn_one({}, y)
    >>> 1 <= model.predict_one({}) <= 3
    True
    """

    _saved: ClassVar[Fields] = {"combiner": "combiner", "latest": "_latest", "issued": "_issued"}

    def __init__(self, models: Iterable[Any], loss: str = "square", method: Any = "auto") -> None:
        super().__init__(models)
        self.loss, self.method = loss, method
        self.combiner = Combiner(len(self), loss, method)
        """The learner, to read weights and the certificate from."""
        self._latest: tuple[bytes, list[float], float] | None = None  # most labels follow their prediction at once
        self._issued: collections.OrderedDict[bytes, tuple[list[float], float]] = collections.OrderedDict()

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"models": [dummy.StatisticRegressor(stats.Mean()), dummy.StatisticRegressor(stats.EWMean())]}

    def _forecasts(self, x: dict[Any, Any]) -> list[float]:
        forecasts = [model.predict_one(x) for model in self.data]
        return [f if f is not None and abs(f) <= LARGEST_VALUE else math.nan for f in forecasts]

    def _shelve_latest(self) -> None:
        if self._latest is not None:
            (row, forecasts, prediction), self._latest = self._latest, None
            self._issued[_digest(row)] = forecasts, prediction
            if len(self._issued) > MOST_AWAITED:
                self._issued.popitem(last=False)

    def predict_one(self, x: dict[Any, Any]) -> float:
        """The combined prediction, or NaN if every model is asleep."""
        forecasts = self._forecasts(x)
        prediction = self.combiner.predict(forecasts)
        if self._latest is not None:
            self._shelve_latest()
        self._latest = pickle.dumps(x), forecasts, prediction
        return prediction

    def learn_one(self, x: dict[Any, Any], y: float) -> None:
        """Teach the combiner, and then each model. A `y` of `None` or NaN teaches nothing."""
        row = pickle.dumps(x)  # rows have no id, and a late label comes with a copy of its row
        if self._latest is not None and self._latest[0] == row:
            self.combiner.update(self._latest[1], y, None if math.isnan(self._latest[2]) else self._latest[2])
            self._latest = None
        else:
            self._shelve_latest()
            key = _digest(row)
            forecasts, prediction = self._issued.get(key) or (self._forecasts(x), None)
            self.combiner.update(forecasts, y, prediction)
            self._issued.pop(key, None)
        if y is not None and not math.isnan(y):
            for model in self.data:
                model.learn_one(x, y)


def _digest(row: bytes) -> bytes:
    return hashlib.sha1(row, usedforsecurity=False).digest()
