"""`ContextualBandit` beside LinUCB, Vowpal Wabbit and MABWiser: speed, labelled tables, and rare clicks in batches.

A labelled table is played as a bandit problem in which the arm equal to the label loses 0 and the others 1. Those
from packages are always used. `--data` adds `contexts/*.parquet`, each with numeric features and a column `label`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import vowpalwabbit
from harness import Row, race
from mabwiser.mab import MAB, LearningPolicy
from river import datasets as river_datasets
from sklearn import datasets

import hedgerow as hr
from hedgerow.saving.archive import to_bytes

Player = Callable[..., np.ndarray]
"""From contexts, losses and the size of a batch, to the arms played."""


def batches(rounds: int, size: int) -> Iterator[range]:
    return (range(start, min(start + size, rounds)) for start in range(0, rounds, size))


def standardised(contexts: np.ndarray) -> np.ndarray:
    """On the whole table, in advance. Only the peers get this help."""
    return (contexts - contexts.mean(axis=0)) / np.where(np.ptp(contexts, axis=0) > 0, contexts.std(axis=0), 1)


def ours(contexts: np.ndarray, losses: np.ndarray, batch: int = 1) -> np.ndarray:
    bandit, arms = hr.ContextualBandit(losses.shape[1], contexts.shape[1], seed=0), []
    if batch == 1:
        return bandit.run(contexts, losses).choices
    for rounds in batches(len(losses), batch):
        decisions = [bandit.choose(contexts[t]) for t in rounds]
        arms += [decision.arm for decision in decisions]
        bandit.update_many(decisions, losses[rounds, arms[rounds.start :]])
    return np.array(arms)


class LinUCB:
    """Li, Chu, Langford and Schapire's disjoint models, with each inverse kept by Sherman and Morrison's formula."""

    def __init__(self, arms: int, columns: int, alpha: float = 1.0) -> None:
        self.alpha, self.slopes = alpha, np.zeros((arms, columns))
        self.inverses = np.repeat(np.eye(columns)[None], arms, axis=0)

    def choose(self, point: np.ndarray) -> tuple[int, np.ndarray]:
        directions = self.inverses @ point
        arm = (self.slopes @ point + self.alpha * np.sqrt(directions @ point)).argmax()
        return arm, directions[arm]

    def learn(self, point: np.ndarray, arm: int, reward: float, direction: np.ndarray) -> None:
        step = direction / (1 + direction @ point)
        self.slopes[arm] += (reward - self.slopes[arm] @ point) * step
        self.inverses[arm] -= step[:, None] * direction


def with_intercept(contexts: np.ndarray) -> np.ndarray:
    return np.column_stack([standardised(contexts), np.ones(len(contexts))])


def linucb(contexts: np.ndarray, losses: np.ndarray, batch: int = 1, alpha: float = 1.0) -> np.ndarray:
    points, arms = with_intercept(contexts), []
    learner = LinUCB(losses.shape[1], points.shape[1], alpha)
    for rounds in batches(len(losses), batch):
        arms += [learner.choose(points[t])[0] for t in rounds]
        for t in rounds:
            learner.learn(points[t], arms[t], 1 - losses[t, arms[t]], learner.inverses[arms[t]] @ points[t])
    return np.array(arms)


def vowpal_features(contexts: np.ndarray) -> list[str]:
    return [" ".join(f"{j}:{value:.4g}" for j, value in enumerate(row)) for row in standardised(contexts).tolist()]


def draw(chances: list[float], uniform: float) -> int:
    for arm, chance in enumerate(chances):
        if (uniform := uniform - chance) < 0:
            return arm
    return len(chances) - 1


def vowpal(contexts: np.ndarray, losses: np.ndarray, batch: int = 1, squarecb: bool = False) -> np.ndarray:
    """Its default, which is epsilon-greedy, or its SquareCB. As its manual advises, a success costs −1."""
    count, texts, played = losses.shape[1], vowpal_features(contexts), []
    options = "--cb_explore_adf --squarecb -q sa" if squarecb else f"--cb_explore {count}"
    workspace, uniforms = vowpalwabbit.Workspace(f"{options} --quiet"), np.random.default_rng(0).random(len(losses))

    def example(t: int, arm: int | None = None, label: str = "") -> str | list[str]:
        if squarecb:
            return [f"shared |s {texts[t]}", *(f"{label if at == arm else ''} |a arm{at}" for at in range(count))]
        return f"{label} | {texts[t]}"

    for rounds in batches(len(losses), batch):
        for t in rounds:
            chances = workspace.predict(example(t))
            played.append((arm := draw(chances, uniforms[t]), chances[arm]))
        for t in rounds:
            arm, chance = played[t]
            workspace.learn(example(t, arm, f"{arm + 1}:{losses[t, arm] - 1}:{chance}"))
    workspace.finish()
    return np.array([arm for arm, _ in played])


def mabwiser(contexts: np.ndarray, losses: np.ndarray, batch: int = 1) -> np.ndarray:
    """Its LinUCB. It cannot choose before it is fitted, so the first batch takes the arms in turn."""
    points, count, arms = with_intercept(contexts), losses.shape[1], []
    learner = MAB(list(range(count)), LearningPolicy.LinUCB(), seed=0)
    for rounds in batches(len(losses), batch):
        chosen = np.atleast_1d(learner.predict(points[rounds])) if arms else np.array(rounds) % count
        learner.partial_fit(chosen, 1 - losses[rounds, chosen], points[rounds])
        arms += chosen.tolist()
    return np.array(arms)


PEERS: dict[str, Player] = {
    "LinUCB": linucb,
    "Vowpal Wabbit": vowpal,
    "Vowpal Wabbit's SquareCB": partial(vowpal, squarecb=True),
    "MABWiser's LinUCB": mabwiser,
}


def speed_rows() -> Iterator[Row]:
    def problem(rounds: int, features: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        contexts = random.normal(size=(rounds, features))
        return contexts, 1 - np.eye(10)[(contexts @ random.normal(size=(features, 10))).argmax(axis=1)]

    def our_steps(bandit: hr.ContextualBandit, contexts: list, losses: list) -> None:
        for context, loss in zip(contexts, losses, strict=True):
            decision = bandit.choose(context)
            bandit.update(decision.id, loss[decision.arm])

    def linucb_steps(learner: LinUCB, points: list, losses: list) -> None:
        for point, loss in zip(points, losses, strict=True):
            arm, direction = learner.choose(point)
            learner.learn(point, arm, 1 - loss[arm], direction)

    def linucb_steps_by_name(learner: LinUCB, contexts: list, losses: list) -> None:
        """It takes the values in the order that they come, and neither checks nor standardises them."""
        for context, loss in zip(contexts, losses, strict=True):
            point = np.array([*context.values(), 1.0])
            arm, direction = learner.choose(point)
            learner.learn(point, arm, 1 - loss[arm], direction)

    def vowpal_steps(workspace: vowpalwabbit.Workspace, texts: list, losses: list) -> None:
        for text, loss in zip(texts, losses, strict=True):
            chances = workspace.predict(f"| {text}")
            arm = draw(chances, 0.5)
            workspace.learn(f"{arm + 1}:{loss[arm] - 1}:{chances[arm]} | {text}")

    for features, rounds, target in ((20, 2000, 2), (1000, 20, None)):
        contexts, losses = problem(rounds, features)
        bandit, listed = hr.ContextualBandit(10, features), losses.tolist()
        dicts = [dict(enumerate(row)) for row in contexts.tolist()]
        workspace = vowpalwabbit.Workspace("--cb_explore 10 --quiet")
        step, by_name, run, *theirs = race(
            partial(our_steps, bandit, list(contexts), listed),
            partial(our_steps, bandit, dicts, listed),
            partial(bandit.run, contexts, losses),
            partial(linucb_steps, LinUCB(10, features + 1), list(with_intercept(contexts)), listed),
            partial(vowpal_steps, workspace, vowpal_features(contexts), listed),
            partial(linucb_steps_by_name, LinUCB(10, features + 1), dicts, listed),
            rounds=rounds,
        )
        work = f"choose + update, 10 arms, {features:,} features"
        yield Row(work, step, "LinUCB in NumPy", theirs[0], target)
        yield Row(work, step, "Vowpal Wabbit, its text made in advance", theirs[1], target)
        if target:
            (slowest,) = race(partial(mabwiser, contexts[:200], losses[:200]), rounds=200)
            yield Row(work, step, "MABWiser's LinUCB", slowest, target)
            yield Row("the same from a dict", by_name, "LinUCB in NumPy, from a dict", theirs[2])
            yield Row("the same through `run`", run, "LinUCB in NumPy", theirs[0])
        else:
            yield Row("its memory", len(to_bytes(bandit)) / 1e6, "LinUCB", 8 * 10 * 1001**2 / 1e6, unit="MB")


def shipped_tables() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    tables = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in ("breast_cancer", "digits", "wine")}
    sites, labels = zip(*river_datasets.Phishing(), strict=True)
    return tables | {"phishing": (pl.DataFrame(sites).to_numpy(), np.array(labels, int))}


def accuracy_rows(title: str, tables: dict[str, tuple[np.ndarray, np.ndarray]]) -> Iterator[Row]:
    """We and LinUCB play three orders of each table. The slower peers play the first."""

    def mean_loss(play: Player, contexts: np.ndarray, labels: np.ndarray, orders: int) -> float:
        losses, shuffles = 1 - np.eye(labels.max() + 1)[labels], np.random.default_rng(0)
        orderings = [shuffles.permutation(len(labels)) for _ in range(orders)]
        return float(np.mean([play(contexts[order], losses[order]) != labels[order] for order in orderings]))

    our_losses = [mean_loss(ours, *table, 3) for table in tables.values()]
    for peer, play in PEERS.items():
        theirs = [mean_loss(play, *table, 3 if play is linucb else 1) for table in tables.values()]
        for name, mine, other in zip(tables, our_losses, theirs, strict=True) if play is linucb else ():
            yield Row(f"progressive loss on {name}", mine, peer, other, unit="")
        target = 1 if play is linucb else None
        yield Row(f"**mean over {title}**", np.mean(our_losses), peer, np.mean(theirs), target, unit="")


def click_rows() -> Iterator[Row]:
    """Five arms and eight features. The log-odds of a click are about −3.7, and linear in the features."""
    players = {"ours": ours, **PEERS, "LinUCB, α = 0.15 (the clicks' spread)": partial(linucb, alpha=0.15)}
    del players["Vowpal Wabbit's SquareCB"]  # a minute more
    for title, strength in (("the best arm depends on the features", 0.5), ("it does not", 0.0)):
        regrets = dict.fromkeys(players, 0.0)
        for seed in range(3):
            random = np.random.default_rng(seed)
            contexts = random.normal(size=(50_000, 8))
            odds = -3.7 + 0.3 * random.normal(size=5) + 0.4 * contexts[:, :1]
            rates = 1 / (1 + np.exp(-odds - strength * contexts @ random.normal(size=(8, 5)) / 8**0.5))
            losses = 1.0 * (random.random(rates.shape) > rates)
            for name, play in players.items():
                played = rates[np.arange(len(rates)), play(contexts, losses, 1000)]
                regrets[name] += (rates.max(axis=1) - played).sum() / 3
        mine = regrets.pop("ours")
        for peer, theirs in regrets.items():
            yield Row(f"regret on 50,000 views in batches of 1,000: {title}", mine, peer, theirs, unit="clicks")


def rows() -> Iterator[Row]:
    yield from speed_rows()
    if "HEDGEROW_DATA" in os.environ:
        paths = sorted(Path(os.environ["HEDGEROW_DATA"], "contexts").glob("*.parquet"))
        frames = {path.stem: pl.read_parquet(path) for path in paths}
        tables = {name: (it.drop("label").to_numpy() * 1.0, it["label"].to_numpy()) for name, it in frames.items()}
        yield from accuracy_rows("those tables", tables)
    yield from accuracy_rows("the tables from packages", shipped_tables())
    yield from click_rows()
