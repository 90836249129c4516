"""The convex, linear and combinatorial learners: speed, and `LinearModel`'s progressive loss on real data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import networkx as nx
import numpy as np
import scipy.optimize
import scipy.sparse
import sklearn.datasets
import statsmodels.api
from harness import Row, race
from river import datasets, linear_model, preprocessing
from sklearn.linear_model import SGDClassifier, SGDRegressor

import hedgerow as hr


def rows() -> Iterator[Row]:
    for features in (10, 1000):
        yield from linear_model_speed(features)
    yield from sparse_speed()
    yield from path_speed()
    yield from perturbation_speed()
    yield from leader_speed()
    yield from progressive_loss()


def linear_model_speed(features: int) -> Iterator[Row]:
    generator = np.random.default_rng(0)
    X = generator.normal(size=(100_000 if features == 10 else 10_000, features))
    outcomes = X @ generator.normal(size=features) / np.sqrt(features) + generator.normal(size=len(X))
    labels = outcomes > 0
    ours, theirs = hr.LinearModel(features, loss="logistic"), linear_model.LogisticRegression()
    stream = list(zip(X[:500], labels.tolist(), strict=False))
    dicts = [(dict(enumerate(x.tolist())), y) for x, y in stream]

    def step(predict, learn, examples):
        for x, y in examples:
            predict(x)
            learn(x, y)

    named = hr.LinearModel(range(features), loss="logistic")
    times = race(
        lambda: step(ours.predict, ours.update, stream),
        lambda: step(theirs.predict_proba_one, theirs.learn_one, dicts),
        lambda: step(named.predict, named.update, dicts),
        rounds=len(stream),
    )
    work = f"LinearModel, logistic, predict + update, d = {features:,}"
    yield Row(work, times[0], "river, with no scaler", times[1], 1 if features == 10 else 20)
    yield Row(f"{work}, rows as dicts", times[2], "river, with no scaler", times[1])
    one_pass = {"max_iter": 1, "tol": None, "shuffle": False}
    peers = {"logistic": SGDClassifier(loss="log_loss", **one_pass), "square": SGDRegressor(eta0=1e-4, **one_pass)}
    for loss, table, y in (("logistic", X, labels), ("logistic", np.float32(X), labels), ("square", X, outcomes)):
        times = race(
            lambda loss=loss, table=table, y=y: hr.LinearModel(features, loss=loss).run(table, y),
            lambda loss=loss, table=table, y=y: peers[loss].fit(table, y),
            rounds=len(X),
        )
        work = f"LinearModel.run, {loss}, {table.dtype}, d = {features:,}"
        yield Row(work, times[0], "scikit-learn SGD, one pass", times[1], 2)


def sparse_speed() -> Iterator[Row]:
    generator, count, nonzeros = np.random.default_rng(0), 100_000, 20
    labels, starts = generator.random(count) < 0.5, nonzeros * np.arange(count + 1)
    one_pass = SGDClassifier(loss="log_loss", max_iter=1, tol=None, shuffle=False)
    for features in (1000, 100_000, 2**20):
        columns = generator.integers(features, size=count * nonzeros)
        X = scipy.sparse.csr_matrix((generator.random(len(columns)), columns, starts), shape=(count, features))
        X.sum_duplicates()
        ours, theirs = race(
            lambda X=X: hr.LinearModel(X.shape[1], loss="logistic").run(X, labels),
            lambda X=X: one_pass.fit(X, labels),
            rounds=count,
        )
        yield Row(f"LinearModel.run, 20 non-zeros of d = {features:,}", ours, "scikit-learn SGD, one pass", theirs, 2)


def path_speed() -> Iterator[Row]:
    side, generator = 30, np.random.default_rng(0)
    cells = list(itertools.product(range(side), repeat=2))
    edges = [((r, c), (r + down, c + 1 - down)) for r, c in cells for down in (0, 1) if (r if down else c) < side - 1]
    source, target = cells[0], cells[-1]
    losses, graph = generator.random((500, len(edges))), nx.DiGraph(edges)
    attributes, paths = [graph.edges[edge] for edge in edges], hr.Paths(edges, source, target)

    def with_networkx(count):
        cumulative = np.zeros(len(edges))
        for row in losses[:count]:
            costs = cumulative + 10 * generator.laplace(size=len(edges))
            # All paths in this grid have one length, so a common shift lets the peer use its fastest search.
            for attribute, cost in zip(attributes, (costs - costs.min()).tolist(), strict=True):
                attribute["weight"] = cost
            nx.bidirectional_dijkstra(graph, source, target)
            cumulative += row

    ours, theirs = race(lambda: hr.Combinatorial(paths, seed=0).run(losses), lambda: with_networkx(25))
    yield Row("Combinatorial.run, paths in a 30 × 30 grid", ours / len(losses), "NetworkX loop", theirs / 25, 30)


def perturbation_speed() -> Iterator[Row]:
    dim, generator = 10, np.random.default_rng(0)
    X = generator.normal(size=(2000, dim))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    y = np.clip(X @ np.full(dim, 0.25) + 0.1 * generator.normal(size=len(X)), -1, 1)
    in_ball = {"type": "ineq", "fun": lambda w: 1 - w @ w, "jac": lambda w: -2 * w}
    cases = (
        (hr.Ball(dim), 4, {"method": "SLSQP", "constraints": in_ball}),
        (hr.Box([-0.3] * dim, 0.3), 4, {"method": "L-BFGS-B", "bounds": [(-0.3, 0.3)] * dim}),
    )
    for domain, lipschitz, options in cases:

        def learner(domain=domain, lipschitz=lipschitz):
            return hr.ObjectivePerturbation(domain, loss="square", epsilon=1.0, lipschitz=lipschitz, seed=0)

        def step(learner=learner):
            model = learner()
            for x, outcome in zip(X, y.tolist(), strict=True):
                model.choose()
                model.update(x, outcome)

        def with_scipy(options=options, every=20, lipschitz=lipschitz):
            # It has the sufficient statistics, the gradient and a warm start, and plays a sample of the rounds.
            hessian, tilt, point = np.zeros((dim, dim)), np.zeros(dim), np.zeros(dim)
            for start in range(0, len(X), every):
                noise = generator.normal(size=dim) * np.sqrt(generator.chisquare(dim + 1))
                linear = tilt + 2 * lipschitz * noise
                point = scipy.optimize.minimize(quadratic, point, args=(hessian, linear), jac=True, **options).x
                block = X[start : start + every]
                hessian, tilt = hessian + 2 * block.T @ block, tilt - 2 * y[start : start + every] @ block

        run, stepping, theirs = race(lambda learner=learner: learner().run(X, y), step, with_scipy, rounds=len(X))
        work, peer = f"ObjectivePerturbation, square, {type(domain).__name__}, d = 10", f"SciPy {options['method']}"
        yield Row(f"{work}, run", run, peer, 20 * theirs, 50)
        yield Row(f"{work}, choose + update", stepping, peer, 20 * theirs, 50)

    def late(rounds):
        model = hr.ObjectivePerturbation(hr.Ball(dim), loss="square", lipschitz=4, seed=0)
        model.run(np.resize(X, (rounds, dim)), np.resize(y, rounds))
        return lambda: model.sample(200, seed=0)

    old, young = race(late(100_000), late(100), rounds=200)
    yield Row("ObjectivePerturbation, square, a solve at round 100,000", old, "the same at round 100", young, 0.5)


def quadratic(point, hessian, linear):
    bent = hessian @ point
    return (bent / 2 + linear) @ point, bent + linear


def leader_speed() -> Iterator[Row]:
    for dim in (10, 1000):
        gradients = np.random.default_rng(0).normal(size=(2000, dim))

        def with_numpy(gradients=gradients):
            total, squares = np.zeros(gradients.shape[1]), 1e-300
            for gradient in gradients:
                point = total / -max(np.sqrt(squares), np.sqrt(total @ total))
                point @ gradient
                total += gradient
                squares += gradient @ gradient

        def step(gradients=gradients):
            learner = hr.RegularizedLeader(hr.Ball(gradients.shape[1]))
            for gradient in gradients:
                learner.choose()
                learner.update(gradient)

        run, stepping, theirs = race(
            lambda g=gradients: hr.RegularizedLeader(hr.Ball(g.shape[1])).run(g), step, with_numpy, rounds=2000
        )
        yield Row(f"RegularizedLeader.run, ball, d = {dim:,}", run, "NumPy loop, no certificate", theirs)
        yield Row(f"RegularizedLeader, choose + update, d = {dim:,}", stepping, "NumPy loop, no certificate", theirs)


def from_river(dataset, target=float):
    examples = list(dataset)
    numeric = [name for name, value in examples[0][0].items() if isinstance(value, int | float)]
    return [[x[name] for name in numeric] for x, _ in examples], [target(y) for _, y in examples]


def from_statsmodels(name):
    data = getattr(statsmodels.api.datasets, name).load_pandas()
    return data.exog, data.endog


def real_sets():
    """Each set in the order shipped. Those marked * were among the ones used to choose the model's constants."""
    digits, digit = sklearn.datasets.load_digits(return_X_y=True)
    voters = statsmodels.api.datasets.anes96.load_pandas().data
    yield "phishing*", "logistic", from_river(datasets.Phishing())
    yield "bananas*", "logistic", from_river(datasets.Bananas())
    yield "breast cancer*", "logistic", sklearn.datasets.load_breast_cancer(return_X_y=True)
    yield "digits above 4*", "logistic", (digits, digit > 4)
    yield "image segments, window*", "logistic", from_river(datasets.ImageSegments(), lambda label: label == "window")
    yield "1996 election, vote", "logistic", (voters.drop(columns="vote"), voters["vote"])
    yield "shuttle", "logistic", from_river(datasets.Shuttle().take(10_000))
    yield "yeast, class 1", "logistic", from_river(datasets.Yeast(), lambda labels: labels["Class1"])
    yield "Trump approval*", "square", from_river(datasets.TrumpApproval())
    yield "chick weights*", "square", from_river(datasets.ChickWeights())
    yield "diabetes*", "square", sklearn.datasets.load_diabetes(return_X_y=True, scaled=False)
    yield "Engel*", "square", from_statsmodels("engel")
    yield "1996 election, party", "square", from_statsmodels("anes96")
    yield "solar flares", "square", from_river(datasets.SolarFlare(), lambda f: f["c-class-flares"])


def progressive_loss() -> Iterator[Row]:
    for name, loss, data in real_sets():
        X, y = (np.asarray(part, float) for part in data)
        logistic = loss == "logistic"
        peer = preprocessing.StandardScaler() | (
            linear_model.LogisticRegression() if logistic else linear_model.LinearRegression()
        )
        predictions = []
        for row, target in zip(X.tolist(), y.tolist(), strict=True):
            x = dict(enumerate(row))
            predictions.append(peer.predict_proba_one(x)[True] if logistic else peer.predict_one(x))
            peer.learn_one(x, target)
        both = np.array([hr.LinearModel(X.shape[1], loss=loss).run(X, y).predictions, predictions])
        losses = -np.log(np.maximum(np.where(y == 1, both, 1 - both), 1e-15)) if logistic else (both - y) ** 2
        ours, theirs = losses.mean(axis=1)
        unit = "log loss" if logistic else "MSE"
        yield Row(f"LinearModel, progressive loss, {name}", ours, "river, scaler + linear model", theirs, 1, unit)
