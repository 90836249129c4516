"""`Bandit` and `BanditWithExperts`, a step at a time and through `run`."""

from __future__ import annotations

import itertools
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gittins
import numpy as np
from harness import Row, Work, race
from river import bandit as river_bandit

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS

RANDOM = np.random.default_rng(0)
COIN = itertools.cycle(RANDOM.integers(2, size=4001).astype(float).tolist()).__next__


def our_step(bandit: hr.Bandit | hr.BanditWithExperts, *arguments: object) -> Work:
    if arguments:
        return lambda: bandit.update(bandit.choose(*arguments).id, reward=COIN())
    return lambda: bandit.update(bandit.choose().id, reward=COIN())


def river_step(arms: int) -> Work:
    policy, ids = river_bandit.Exp3(gamma=0.01, seed=0), list(range(arms))
    return lambda: policy.update(policy.pull(ids), COIN())


def gittins_step(arms: int) -> Work:
    model, candidates = gittins.create(bits=8, horizon=3600.0), [(str(arm), {}) for arm in range(arms)]
    return lambda: gittins.learn(model, gittins.decide(model, {}, candidates, 0.0, "x").decision_id, COIN(), 0.0)


def smpybandits_time() -> float:
    """SMPyBandits does not import beside a current SciPy, so it runs, on this same core, in its own environment."""
    folder = Path(tempfile.gettempdir()) / f"hedgerow-smpybandits-{sys.version_info.minor}"
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    install = [python, "-m", "pip", "install", "-q", "SMPyBandits==0.9.7", "scipy==1.14.1"]
    subprocess.run(install, check=True, capture_output=True)
    timing = subprocess.run([python, Path(__file__).with_name("smpybandits_exp3.py")], check=True, capture_output=True)
    return float(timing.stdout.split()[-1])


def rows() -> Iterator[Row]:
    for arms, target in ((10, 2), (1000, 30), (100_000, 50)):
        ours, river = race(our_step(hr.Bandit(arms)), river_step(arms))
        yield Row(f"default choose + update, {arms:,} arms", ours, "river Exp3", river, target)
    ours, theirs = race(our_step(hr.Bandit(10)), gittins_step(10))
    yield Row("default choose + update, 10 arms", ours, "gittins", theirs, 1.6)
    few, many = race(our_step(hr.Exp3(10)), our_step(hr.Exp3(100_000)))
    yield Row("Shannon choose + update, self-tuned, 100,000 arms", many, "ours at 10 arms", few, 1 / 3)
    names = [f"arm {number}" for number in range(10)]
    ours, river = race(our_step(hr.Bandit(names), names[::2]), river_step(5))
    yield Row("default choose + update, 5 of 10 named arms allowed", ours, "river Exp3, 5 arms", river)
    ours, river = race(our_step(hr.Bandit(1000), list(range(0, 1000, 100))), river_step(10))
    yield Row("default choose + update, 10 of 1,000 arms allowed", ours, "river Exp3, 10 arms", river)

    losses, theirs = (RANDOM.random((20_000, 10)) < [0.4] + [0.5] * 9).astype(float), smpybandits_time()
    (ours,) = race(lambda: hr.Bandit(10).run(losses), rounds=len(losses))
    yield Row("`Bandit.run`, default, 10 arms", ours, "SMPyBandits Exp3", theirs, 200)
    for name in POTENTIALS:
        table = losses if name in ("shannon", "tsallis", "logbarrier", "gumbel") else losses[:2000]
        (ours,) = race(lambda name=name, table=table: hr.Bandit(10, potential=name).run(table), rounds=len(table))
        target = 200 if name in ("shannon", "tsallis") else None
        yield Row(f"`Bandit.run`, {name}, 10 arms", ours, "SMPyBandits Exp3", theirs, target)

    for experts in (10, 1000):
        router = hr.BanditWithExperts(experts, 10)
        picks, spread = RANDOM.integers(10, size=(1000, experts)), RANDOM.dirichlet(np.ones(10), experts)
        by_arm, by_spread, run = race(
            our_step(router, picks[0]), our_step(router, spread), partial(router.run, picks, losses[:1000])
        )
        yield Row(f"`BanditWithExperts` step, an arm from each of {experts:,} experts", by_arm)
        yield Row("the same, a distribution from each", by_spread)
        yield Row("the same, an arm from each, through `run`", run / 1000)
