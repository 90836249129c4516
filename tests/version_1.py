"""The cases behind `fixtures/v1/`: how each was started, and how it is carried on. They use public names only.

Release 0.1.0 ran `write`, which made the fixtures and recorded in `continued.json` what it gave on carrying on
from them. A fixture is never written again, so neither a `start` nor the data here may change.
"""

import functools
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import hedgerow as hr

FOLDER = Path(__file__).parent / "fixtures" / "v1"
HALF, ROUNDS, LATE = 60, 120, 3
UNIT = np.round(64 * np.abs(np.sin(np.arange(ROUNDS * 8).reshape(ROUNDS, 8) ** 1.5 + 1))) / 64
OUTCOMES = 50 + np.cumsum(UNIT[:, 7] - 0.625)
FORECASTS = OUTCOMES[:, None] + (UNIT[:, :4] - 0.5) * [1, 2, 4, 8]
ARMS = ["a", "b", "c", "d"]


def continued(name):
    """What release 0.1.0 gave on carrying on from this fixture."""
    return json.loads((FOLDER / "continued.json").read_text())[name]


def certified(learner):
    certificate = learner.certificate()
    names = ("rounds", "regret", "bound", "guarantee", "high_probability_bound", "unheard", "loss")
    return {name: getattr(certificate, name) for name in names if hasattr(certificate, name)}


def play_experts(learner, rounds):
    losses, choices = [], []
    for t in rounds:
        if t == 20 and len(learner.experts) == 3:
            learner.add("d")
        choices.append(learner.choose())
        losses.append(learner.update(UNIT[t, : len(learner.experts)], ["a", "c"] if t % 4 == 3 else None))
    return {"choices": choices, "losses": losses, "certificate": certified(learner)}


def play_bandit(learner, rounds, has_advice=False):
    """Masks, feedback that is late or never comes, and with five arms, changes while decisions are pending."""
    arms, probabilities = [], []
    for t in rounds:
        if t == HALF - 2 and "e" in learner.arms:
            learner.remove("e")
            learner.add("f")
            if has_advice:
                learner.remove_expert("second")
                learner.add_expert("fourth")
        advice = [[ARMS[t % 4], "a", ARMS[t // 3 % 4]]] if has_advice else []
        decision = learner.choose(*advice, allowed=["a", "c"] if t % 4 == 3 else None)
        arms.append(decision.arm)
        probabilities.append(decision.probability)
        if t >= LATE and t % 5:
            learner.update(t - LATE, loss=UNIT[t, 0])
    counts = {"pending": learner.pending, "expired": learner.expired}
    return {"arms": arms, "probabilities": probabilities, "certificate": certified(learner), **counts}


def play_combiner(combiner, rounds):
    """Each outcome comes `LATE` rounds after its forecast. `issued.json` holds the forecasts then awaited."""
    awaited = json.loads((FOLDER / "issued.json").read_text()).get(repr(combiner), []) if rounds[0] else []
    issued = dict(zip(range(HALF - LATE, HALF), awaited, strict=False))
    for t in rounds:
        issued[t] = combiner.predict(FORECASTS[t])
        if t >= LATE:
            combiner.update(FORECASTS[t - LATE], OUTCOMES[t - LATE], prediction=issued[t - LATE])
    predictions = [issued[t] for t in rounds]
    return {"predictions": predictions, "weights": combiner.weights().tolist(), "certificate": certified(combiner)}


def play_promptly(combiner, rounds):
    predictions = combiner.run(FORECASTS[rounds], OUTCOMES[rounds]).predictions.tolist()
    return {"predictions": predictions, "weights": combiner.weights().tolist(), "certificate": certified(combiner)}


def runs_on(*columns):
    def play(learner, rounds):
        losses = learner.run(*(column[rounds] for column in columns)).losses
        return {"losses": losses.tolist(), "certificate": certified(learner)}

    return play


def bandit(arms=ARMS, **options):
    return lambda: hr.Bandit(arms, seed=0, **options), play_bandit


def router(arms=ARMS, **options):
    play = functools.partial(play_bandit, has_advice=True)
    return lambda: hr.BanditWithExperts(["first", "second", "third"], arms, seed=0, **options), play


def combiner(play, **options):
    return lambda: hr.Combiner(ARMS, **options), play


X, Y, LABELS = UNIT[:, :3] / 4, UNIT[:, 3] / 4, 1.0 * (UNIT[:, 3] > 0.6)
EDGES = [(0, 1), (0, 2), (1, 3), (2, 3), (1, 2), (0, 3)]
ESTIMATORS = ("importance", "resampling", "implicit", "reduced-variance")

# Each is saved as NAME.hedgerow and as NAME.pickle.
LEARNERS = {
    "experts": (lambda: hr.Experts(ARMS, prior=[4, 3, 2, 1], seed=0), play_experts),
    "experts_tuned": (lambda: hr.Experts(ARMS, potential="gamma", scale=hr.Tuned(horizon=200), seed=0), play_experts),
    "experts_grown": (lambda: hr.Experts(ARMS[:3], potential="tsallis", discount=0.95, seed=0), play_experts),
    "bandit": bandit(),
    **{f"bandit_{name}": bandit(potential="shannon", estimator=name) for name in ESTIMATORS},
    "bandit_waiting": bandit(floor=0.02, wait=6, missing=0, bounds=(-1, 2)),
    "bandit_changed": bandit([*ARMS, "e"], discount=0.98, wait=6, missing="drop"),
    "bandit_tuned": bandit(potential="logbarrier", scale=hr.Tuned(best_loss=50)),
    "router": router(),
    **{f"router_{name}": router(potential="tsallis", estimator=name) for name in ESTIMATORS},
    "router_clipped": router(clip="auto", wait=6, missing=0),
    "router_changed": router([*ARMS, "e"], floor=0.02, scale=3),
    **{f"combiner_{name}": combiner(play_promptly, method=name) for name in ("auto", "mlpol", "shannon")},
    **{f"combiner_{name}_late": combiner(play_combiner, method=name) for name in ("auto", "mlpol", "shannon")},
    "combiner_pinball_late": combiner(play_combiner, loss="pinball_0.9"),
    "linear": (lambda: hr.LinearModel(3), runs_on(X, Y)),
    "linear_logistic": (lambda: hr.LinearModel(ARMS[:3], loss="logistic"), runs_on(X, LABELS)),
    "leader": (lambda: hr.RegularizedLeader(hr.Box([-1] * 3, 1), lipschitz=1), runs_on(X - 0.15)),
    "leader_potential": (lambda: hr.RegularizedLeader(hr.Simplex(3), regularizer="shannon", scale=2), runs_on(X)),
    "perturbation": (lambda: hr.ObjectivePerturbation(hr.Ball(3), noise="gaussian", seed=0), runs_on(X)),
    "perturbation_square": (lambda: hr.ObjectivePerturbation(hr.Simplex(3), loss="square", seed=0), runs_on(X, Y)),
    "perturbation_logistic": (
        lambda: hr.ObjectivePerturbation(hr.Ball(3), loss="logistic", seed=0),
        runs_on(X, LABELS),
    ),
    "subsets": (lambda: hr.Combinatorial(hr.Subsets(8, 3), seed=0), runs_on(UNIT)),
    "paths": (lambda: hr.Combinatorial(hr.Paths(EDGES, 0, 3), seed=0), runs_on(UNIT[:, :6])),
    "trees": (lambda: hr.Combinatorial(hr.SpanningTrees(EDGES), redraw=False, seed=0), runs_on(UNIT[:, :6])),
    "assignments": (lambda: hr.Combinatorial(hr.Assignments(2, 3), scale=2, seed=0), runs_on(UNIT[:, :6])),
}


class Counting(hr.Bandit):
    _calls = 0

    def choose(self, allowed=None):
        self._calls += 1
        return super().choose(allowed)


def play_counting(bandit, rounds):
    return play_bandit(bandit, rounds) | {"calls": bandit._calls}


# Learners with a user's own parts. Each is saved as NAME.pickle.
OWN = {
    "own_subclass": (lambda: Counting(ARMS, seed=0), play_counting),
    "own_potential": (lambda: hr.Experts(ARMS, potential=hr.Separable(np.exp, np.exp), seed=0), play_experts),
}


def play_policy(policy, rounds):
    """Some pulls get no reward, and some rewards come with no pull."""
    arms = []
    for t in rounds:
        arms.append(policy.pull(ARMS[: 3 + t % 2]))
        if t % 5:
            policy.update(arms[-1], UNIT[t, ARMS.index(arms[-1])])
        if t == HALF - 1:
            for _ in range(20):
                policy.update("b", 0.5)
    return {"arms": arms, "probabilities": policy.bandit.probabilities().tolist(), "ranking": policy.ranking}


def play_ensemble(model, rounds):
    predictions = []
    for t in rounds:
        predictions.append(model.predict_one({"t": t}))
        if t >= LATE:
            model.learn_one({"t": t - LATE}, float(OUTCOMES[t - LATE]))
    model.predict_one({"t": rounds[-1] + 1})
    return {"predictions": predictions, "certificate": certified(model.combiner)}


def fits_on(features, targets, method, **options):
    def play(estimator, rounds):
        estimator.partial_fit(features[rounds], targets[rounds], **options)
        return {"predictions": getattr(estimator, method)(features[:10]).ravel().tolist()}

    return play


def play_algorithm(algorithm, rounds):
    algorithm.update(FORECASTS[rounds].T, OUTCOMES[rounds])
    return {"weights": algorithm.weights.tolist()}


def adapters():
    """Each is saved as NAME.pickle."""
    from river import dummy, stats

    from hedgerow.integrations import river, sklearn, sktime

    def ensemble(**options):
        models = [dummy.StatisticRegressor(statistic) for statistic in (stats.Mean(), stats.EWMean(), stats.Max())]
        return river.CombinedRegressor(models, **options)

    classes = np.digitize(Y, [0.1, 0.2])
    return {
        "river_policy": (lambda: river.BanditPolicy(potential=hr.Tsallis(0.5), seed=0), play_policy),
        "river_regressor": (ensemble, play_ensemble),
        "river_regressor_mlpol": (lambda: ensemble(method="mlpol"), play_ensemble),
        "sklearn_regressor": (sklearn.OnlineRegressor, fits_on(X, Y, "predict")),
        "sklearn_classifier": (sklearn.OnlineClassifier, fits_on(X, classes, "predict_proba", classes=[0, 1, 2])),
        "sklearn_combiner": (sklearn.CombinerRegressor, fits_on(FORECASTS, OUTCOMES, "predict")),
        "sktime_algorithm": (lambda: sktime.CombinerAlgorithm(4), play_algorithm),
    }


def panel(today):
    """Three series, forecast 1 to 3 steps ahead at each cutoff, as known today. The model `d` joins at cutoff 8."""
    rows = []
    for series in range(3):
        for cutoff in range(2 * series, today + 1):
            for time in range(cutoff + 1, cutoff + 4):
                outcome = OUTCOMES[30 * series + time] * (1 + series)
                forecasts = outcome + (UNIT[(3 * cutoff + time + 7 * series) % ROUNDS, :4] - 0.5) * [1, 2, 4, 8]
                models = dict(zip(ARMS, forecasts, strict=True)) | ({"d": None} if cutoff < 8 else {})
                keys = {"unique_id": f"s{series}", "ds": time, "cutoff": cutoff}
                rows.append({**keys, "y": outcome if time <= today else None, **models})
    return pl.DataFrame(rows, infer_schema_length=None)


FIRST_DAY, NEXT_DAY = 14, 24
SHAPES = {"point": {"pool": False}, "quantile": {"pool": False, "quantiles": [0.1, 0.5, 0.9]}, "pooled": {"pool": True}}
# Each is NAME.state, after one run on `panel(FIRST_DAY)` with these options.
STATES = {
    **{f"daily_{shape}_{name}": SHAPES[shape] | {"method": name} for shape in SHAPES for name in ("auto", "mlpol")},
    "daily_delayed_shannon": {"pool": False, "method": "shannon", "delay": 1},
}


def run_day(state, today, options):
    table = panel(today)
    if "delay" in options:  # a delay in steps is for tables with no cutoffs
        table = table.filter(pl.col("ds") == pl.col("cutoff") + 1).drop("cutoff")
    result = hr.combine(table, state=state, **options)
    counts = {name: getattr(result.daily, name) for name in ("issued", "learnt", "skipped", "pending")}
    forecasts = {name: result.frame[name].to_list() for name in result.columns}
    return {"forecasts": forecasts, "rounds": result.certificate.rounds, "bound": result.certificate.bound, **counts}


# The learners in store.db. The one wait ends 116 days after the file was written.
STORED = {
    "plain": bandit(),
    "waiting": bandit(floor=0.02, wait=10_000_000, missing=0),
    "changed": bandit([*ARMS, "e"], potential="shannon"),
    "router": router([*ARMS, "e"]),
}


def write():
    if (FOLDER / "continued.json").exists():
        sys.exit("the fixtures of version 1 are never written again")
    first, second, results, issued = range(HALF), range(HALF, ROUNDS), {}, {}
    for name, (start, play) in (LEARNERS | OWN | adapters()).items():
        learner = start()
        played = play(learner, first)
        if play is play_combiner:
            issued[repr(learner)] = played["predictions"][-LATE:]
            (FOLDER / "issued.json").write_text(json.dumps(issued) + "\n")
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(learner))
        if name in LEARNERS:
            learner.save(FOLDER / f"{name}.hedgerow")
        results[name] = play(learner, second)
    with tempfile.TemporaryDirectory() as scratch:
        for name, options in STATES.items():
            state = Path(scratch, f"{name}.state")
            run_day(state, FIRST_DAY, options)
            shutil.copy(state, FOLDER)
            results[name] = run_day(state, NEXT_DAY, options)
        with hr.Store(Path(scratch, "store.db")) as store:
            for name, (start, play) in STORED.items():
                store.create(name, start())
                play(store[name], first)
            store.backup(FOLDER / "store.db")
            results["store"] = {name: play(store[name], second) for name, (_, play) in STORED.items()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    (FOLDER / "continued.json").write_text(f"{{\n{lines}\n}}\n")
