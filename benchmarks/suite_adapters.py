"""Each adapter against its host library's own equivalent, called as the host calls it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from harness import Row, race
from river import bandit, base, datasets, ensemble, evaluate, linear_model, metrics, optim, preprocessing
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.metrics import mean_squared_error
from sktime.forecasting.online_learning import NNLSEnsemble, NormalHedgeEnsemble

from hedgerow.integrations.river import BanditPolicy, CombinedRegressor
from hedgerow.integrations.sklearn import CombinerRegressor
from hedgerow.integrations.sktime import CombinerAlgorithm

RANDOM = np.random.default_rng(0)


def forecasts_and_outcomes(rows, experts):
    outcomes = RANDOM.normal(size=rows)
    return outcomes[:, None] + RANDOM.normal(size=(rows, experts)) * np.linspace(0.1, 0.5, experts), outcomes


def policy_step(policy, offers):
    # Rewards are rare, or Exp3's weights would overflow during the race.
    rounds = zip(itertools.cycle(offers), itertools.cycle((RANDOM.random(1009) < 0.01).astype(float).tolist()))

    def step():
        arms, reward = next(rounds)
        policy.update(policy.pull(arms), reward)

    return step


def policy_rows() -> Iterator[Row]:
    names = [f"arm {number}" for number in range(1000)]
    for work, offers in {
        "10 arms": [range(10)],
        "1,000 named arms": [names],
        "another 10 of 20 arms each time": [RANDOM.permutation(names[:20])[:10].tolist() for _ in range(100)],
        "another 10 of 1,000 arms each time": [RANDOM.permutation(names)[:10].tolist() for _ in range(1000)],
        "another 500 of 1,000 arms each time": [RANDOM.permutation(names)[:500].tolist() for _ in range(100)],
    }.items():
        policies = BanditPolicy(seed=0), bandit.Exp3(0.1, seed=0)
        policies[0].pull(list({arm for arms in offers for arm in arms}))
        ours, theirs = race(*(policy_step(policy, offers) for policy in policies))
        yield Row(f"river `BanditPolicy`, pull + update, {work}", ours, "river Exp3", theirs, 2)

    log = [
        (names[:10], None, names[arm], float(RANDOM.random() < arm / 20)) for arm in RANDOM.integers(10, size=10_000)
    ]
    ours, theirs = race(
        lambda: bandit.evaluate_offline(BanditPolicy(seed=0), log),
        lambda: bandit.evaluate_offline(bandit.Exp3(0.1, seed=0), log),
        rounds=len(log),
    )
    yield Row("river `evaluate_offline`, a row, 10 arms", ours, "river Exp3", theirs, 2)


class Column(base.Regressor):
    """A model that costs next to nothing, so that the ensemble's own time shows."""

    def __init__(self, name):
        self.name = name

    def predict_one(self, x):
        return x[self.name]

    def learn_one(self, x, y):
        pass


def stream_through(model, rows):
    for x, y in rows:
        model.predict_one(x)
        model.learn_one(x, y)


def regressor_rows() -> Iterator[Row]:
    kinds = CombinedRegressor, functools.partial(ensemble.EWARegressor, learning_rate=0.005)
    for count in (3, 100):
        forecasts, outcomes = forecasts_and_outcomes(100, count)
        rows = [(dict(enumerate(x)), y) for x, y in zip(forecasts.tolist(), outcomes.tolist(), strict=True)]
        works = [functools.partial(stream_through, kind(map(Column, range(count))), rows) for kind in kinds]
        ours, theirs = race(*works, rounds=len(rows))
        yield Row(f"river `CombinedRegressor`, predict + learn, {count} idle models", ours, "EWARegressor", theirs, 2)

    def pipeline(kind):
        optimizers = optim.SGD(0.01), optim.RMSProp(), optim.AdaGrad()
        return preprocessing.StandardScaler() | kind(
            [linear_model.LinearRegression(optimizer, intercept_lr=0.1) for optimizer in optimizers]
        )

    def pipelines(kind):
        return kind([preprocessing.StandardScaler() | model for model in pipeline(kind)[-1]])

    polls = list(datasets.TrumpApproval())
    for build, work in ((pipeline, "3 linear models behind a scaler"), (pipelines, "3 pipelines")):
        ours, theirs = race(
            *(functools.partial(stream_through, build(kind), polls) for kind in kinds), rounds=len(polls)
        )
        yield Row(f"the same, {work}", ours, "EWARegressor", theirs)
    for delay in (1, 30):
        ours, theirs = (
            evaluate.progressive_val_score(polls, pipelines(kind), metrics.MAE(), delay=delay).get() for kind in kinds
        )
        work = f"their error on river's TrumpApproval, labels {delay} late"
        yield Row(work, ours, "EWARegressor, rate 0.005", theirs, unit="MAE")


def sktime_rows() -> Iterator[Row]:
    def feed(make, forecasts, outcomes, size):
        algorithm = make(len(forecasts))
        for first in range(0, len(outcomes), size):
            algorithm.update(forecasts[:, first : first + size], outcomes[first : first + size])
            weights = algorithm.weights
        return weights

    hedge = functools.partial(NormalHedgeEnsemble, loss_func=mean_squared_error)
    for rows, experts, size, peer, name in (
        (20, 3, 1, hedge, "NormalHedgeEnsemble"),
        (20, 3, 1, NNLSEnsemble, "NNLSEnsemble"),
        (1000, 10, 1, NNLSEnsemble, "NNLSEnsemble"),
        (10_000, 100, 10_000, NNLSEnsemble, "NNLSEnsemble"),
    ):
        forecasts, outcomes = forecasts_and_outcomes(rows, experts)
        works = [functools.partial(feed, make, forecasts.T, outcomes, size) for make in (CombinerAlgorithm, peer)]
        ours, theirs = race(*works, rounds=rows)
        work = f"sktime `CombinerAlgorithm`, a row, {experts} forecasters, {rows:,} rows in updates of {size:,}"
        yield Row(work, ours, name, theirs, 2)


def sklearn_rows() -> Iterator[Row]:
    for rows, experts in ((100, 5), (100_000, 50)):
        array, outcomes = forecasts_and_outcomes(rows, experts)
        for kind, X in (("array", array), ("frame", pd.DataFrame(array).add_prefix("model "))):
            ours, stacker, sgd = CombinerRegressor(), LinearRegression(positive=True), SGDRegressor(eta0=1e-3)
            for method, peer, name, arguments in (
                ("fit", stacker, "LinearRegression(positive=True)", (X, outcomes)),
                ("partial_fit", sgd, "SGDRegressor", (X, outcomes)),
                ("predict", stacker, "LinearRegression", (X,)),
            ):
                times = race(*(functools.partial(getattr(each, method), *arguments) for each in (ours, peer)))
                work = f"scikit-learn `CombinerRegressor.{method}`, {kind} of {rows:,} × {experts}"
                yield Row(work, times[0], name, times[1], 1 if method == "predict" else 2)


def rows() -> Iterator[Row]:
    for part in (policy_rows, regressor_rows, sktime_rows, sklearn_rows):
        yield from part()
