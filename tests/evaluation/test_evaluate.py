import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from typer.testing import CliRunner

import hedgerow as hr
from hedgerow.cli import app
from hedgerow.evaluation import outcome_model, sources

KNOWN = {"arm": [0, 1, 0, 0], "probability": [0.8, 0.2, 0.8, 0.8], "reward": [1, 0.2, 0, 1]}
ESTIMATORS = ("ips", "snips", "doubly_robust")


def test_the_known_answer():
    for result in (hr.evaluate(KNOWN, 0), hr.evaluate(pd.DataFrame(KNOWN), {0: 1, 1: 0}), hr.evaluate(KNOWN)[0]):
        assert (result.ips.value, result.snips.value) == pytest.approx((0.625, 2 / 3))
        assert (result.effective_sample_size, result.matches) == pytest.approx((3, 3))


def rich_log(rows=300, seed=0):
    """Masks, subsampling, a late arm, a contextual policy and a model."""
    random, log = np.random.default_rng(seed), []
    for t in range(rows):
        available = ["a", "b"] if t < 120 else [["a", "c"], ["b", "c"], ["a", "b", "c"]][t % 3]
        chances = random.dirichlet([5] * len(available))
        at = random.choice(len(available), p=chances)
        row = {"arm": available[at], "probability": chances[at], "reward": random.normal(3), "pdrop": t % 2 * 0.5}
        row |= {"available": None if len(available) == 3 else json.dumps(available), "pick": "abc"[t // 2 % 3]}
        row |= {f"p_{arm}": share for arm, share in zip("abc", random.dirichlet([1] * 3), strict=True)}
        log.append(row | {f"q_{arm}": random.normal(3) for arm in "abc"})
    return log


def slow_estimates(log, policy):
    """Straight from the formulas, with the model in the columns q_a, q_b and q_c."""
    terms = []
    for row in log:
        shares = {arm: policy(row).get(arm, 0) for arm in json.loads(row["available"] or '["a", "b", "c"]')}
        if mass := sum(shares.values()):
            w, f = shares[row["arm"]] / mass / row["probability"], 1 / (1 - row["pdrop"])
            direct = sum(share / mass * row[f"q_{arm}"] for arm, share in shares.items())
            terms.append([f, f * w, f * w * row["reward"], f * (direct + w * (row["reward"] - row[f"q_{row['arm']}"]))])
    f, w, x, robust = np.array(terms).T
    value = x.sum() / w.sum()
    rewards, typical = [row["reward"] for row in log], (w**2).sum() / w.sum()
    least, most = 0 if min(rewards) >= 0 else min(rewards) - 3 * np.ptp(rewards), max(rewards) + 3 * np.ptp(rewards)

    def imagining(heavy):
        total = w.sum() + 0.75 * heavy
        mean = (x.sum() + 0.75 * heavy * max(rewards)) / total
        scatter = ((x - value * w) ** 2).sum() + (w**2).sum() * (mean - value) ** 2
        variance = (scatter + 0.75 * (heavy * (max(rewards) - mean)) ** 2) / total / (total + heavy)
        size = ((mean - least) * (most - mean) / variance - 1) / (most - least)
        return stats.beta(size * (mean - least), size * (most - mean), least, most - least).ppf(0.975)

    high = plain = imagining(typical)
    leeway = max(rewards) - value
    for edge in 2.0 ** np.arange(10):
        octave, share = w[(edge <= w) & (w < 2 * edge)], w[w >= edge].sum() / w.sum()
        if octave @ octave > typical * octave.sum():
            high = max(high, min(imagining(octave @ octave / octave.sum()), plain + leeway * share))
    shortfall, error = 1 - w.sum() / f.sum(), np.linalg.norm(w - f) / f.sum()
    if shortfall > 3 * error:
        high += leeway * (shortfall + stats.norm.ppf(0.975) * error)
    return [x.sum() / f.sum(), value, robust.sum() / f.sum(), high, w.sum() ** 2 / (w**2).sum()]


def figures(estimate):
    return [
        *(getattr(estimate, name).value for name in ESTIMATORS),
        estimate.snips.high,
        estimate.effective_sample_size,
    ]


@pytest.mark.parametrize(
    ("options", "name", "policy"),
    [
        ({}, "c", lambda row: {"c": 1}),
        ({}, "a", lambda row: {"a": 1}),
        ({"policy": "c"}, "c", lambda row: {"c": 1}),
        ({"policy": "uniform"}, "uniform", lambda row: dict.fromkeys("abc", 1)),
        ({"policy": {"a": 0.25, "c": 0.75}}, "policy", lambda row: {"a": 0.25, "c": 0.75}),
        ({"policy": {arm: f"p_{arm}" for arm in "abc"}}, "policy", lambda row: {a: row[f"p_{a}"] for a in "abc"}),
        ({"policy_column": "pick"}, "pick", lambda row: {row["pick"]: 1}),
    ],
)
@pytest.mark.parametrize("masked", [True, False])
def test_against_the_formulas_however_the_log_is_cut(monkeypatch, options, name, policy, masked):
    log = [row if masked else {**row, "available": None} for row in rich_log()]
    whole = hr.evaluate(log, **options)[name]
    monkeypatch.setattr(sources, "PART_ROWS", 50)
    given = hr.evaluate(log, predictions={arm: f"q_{arm}" for arm in "abc"}, **options)[name]
    assert figures(given) == pytest.approx(slow_estimates(log, policy))
    cut = hr.evaluate(log, **options)[name]
    assert [*cut.doubly_robust, *cut.ips] == pytest.approx([*whole.doubly_robust, *whole.ips])


def test_the_default_model_uses_only_earlier_rows():
    log = [{**row, "q_a": 0, "q_b": 0, "q_c": 0} for row in rich_log(12)]
    for t, row in enumerate(log[1:], 1):
        seen = [(1 / (1 - old["pdrop"]), old["reward"], old["arm"]) for old in log[: 1 if t < 9 else 9]]
        mean = sum(f * r for f, r, _ in seen) / sum(f for f, _, _ in seen)
        for arm in "ab":
            own = [(f, r) for f, r, played in seen if played == arm]
            row[f"q_{arm}"] = (sum(f * r for f, r in own) + mean) / (sum(f for f, _ in own) + 1)
    assert hr.evaluate(log, "a").doubly_robust.value == pytest.approx(slow_estimates(log[1:], lambda row: {"a": 1})[2])


@pytest.mark.parametrize("predictions", [None, {1: "q"}, {0: "q", 1: "q"}])
def test_the_doubly_robust_estimate_is_exactly_unbiased(predictions):
    """Averaged over every log of three rows that a policy which reacts to its last arm can make."""
    mean = 0
    for arms in itertools.product((0, 1), repeat=3):
        chances = [0.7 if arm == last else 0.3 for last, arm in zip((0, *arms), arms, strict=False)]
        log = {"arm": arms, "probability": chances, "reward": [5.0 * arm + 2 for arm in arms], "q": [1] * 3}
        result = hr.evaluate({**log, "available": ["[0, 1]"] * 3}, 0, predictions=predictions, bounds=(-99, 99))
        mean += np.prod(chances) * result.doubly_robust.value
    assert mean == pytest.approx(2)


def test_logs_in_memory_with_more_than_the_columns_needed():
    arrays = {name: np.array(KNOWN[key]) for name, key in zip(("action", "pscore", "reward"), KNOWN, strict=True)}
    feedback = {"n_rounds": 4, **arrays, "position": None, "context": np.zeros((4, 3)), "action_context": np.eye(2)}
    for log in (feedback, pd.DataFrame(KNOWN).assign(context=[{"a": 1}, "x", 3, None])):
        assert hr.evaluate(log, 0).ips.value == pytest.approx(0.625)
    assert "holds no lists" in hr.evaluate({**KNOWN, "available": ["0;1"] * 4}).notes[0]


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(factor, offset):
    log = pl.DataFrame(rich_log())
    plain, moved = hr.evaluate(log, "a"), hr.evaluate(log.with_columns(pl.col("reward") * factor + offset), "a")
    for name in ESTIMATORS[1:]:
        assert (np.array(getattr(moved, name)) - offset) / factor == pytest.approx(getattr(plain, name), rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "chances", "means"),
    [
        (1000, [0.5, 0.3, 0.2], [0.3, 0.5, 0.7]),
        (150, [0.8, 0.1, 0.1], [0.3, 0.5, 0.9]),
        (3000, [0.8, 0.15, 0.05], [0.01, 0.005, 0.02]),
        (1000, None, [0.3, 0.5, 0.7]),
    ],
    ids=["even", "short", "rare clicks", "adaptive"],
)
def test_simulated_coverage(rows, chances, means):
    random, covered, widths = np.random.default_rng(0), [], []
    for _ in range(250):
        rewards = 1.0 * (random.random((rows, 3)) < means)
        if chances is None:
            trace = hr.Bandit(3, floor=0.01, seed=random).run(1 - rewards)
            arms, logged = trace.choices, trace.probabilities
        else:
            arms = random.choice(3, rows, p=chances)
            logged = np.take(chances, arms)
        result = hr.evaluate({"arm": arms, "probability": logged, "reward": rewards[np.arange(rows), arms]})
        ends = np.array([[getattr(result[arm], name)[1:] for arm in range(3)] for name in ESTIMATORS])
        covered.append((ends[..., 0] <= means) & (means <= ends[..., 1]))
        widths.append(np.diff(ends).min())
    assert np.mean(covered, axis=0).min() >= 0.91  # three standard errors below 0.95
    assert np.mean(covered) >= 0.945
    assert np.median(widths) < 6 * 0.5 / rows**0.5


@pytest.mark.parametrize("tilt", [-0.3, 0, 0.3])
def test_rare_clicks_under_skewed_weights_get_a_usable_interval(tilt):
    """The weights are log-normal, and the click rate falls or rises with them."""
    random, covered, widths = np.random.default_rng(0), [], []
    for _ in range(100):
        chances = np.minimum(0.3 * np.exp(1.6 * random.normal(size=40_000) - 1), 1)
        played, rates = random.random(40_000) < chances, 0.005 * chances**tilt / np.mean(chances**tilt)
        log = {"arm": 1 * played, "probability": np.where(played, chances, 1 - chances)}
        result = hr.evaluate({**log, "reward": random.random(40_000) < rates}, 1)
        ends = np.array([getattr(result, name)[1:] for name in ESTIMATORS])
        covered.append((ends[:, 0] <= 0.005) & (ends[:, 1] >= 0.005))
        widths.append(np.diff(ends).max())
    assert np.mean(covered, axis=0).min() >= 0.93
    assert np.median(widths) < 0.025


@pytest.mark.parametrize(
    ("chances", "rates"),
    [
        ((0.02, 0.99), (0.05, 0.01)),
        ((0.1, 0.99), (0.02, 0.002)),
        ((0.001, 0.99), (0.05, 0.01)),
        ((0.001, 0.99), (0.8, 0.3)),
        ((0.005, 0.99), (0.25, 0.005)),
        ((0.005, 0.3), (0.3, 0.0005)),
        ((1e-9, 0.5), (1, 0.01)),
    ],
)
def test_coverage_where_a_few_rows_stand_for_a_tenth_and_pay_more(chances, rates):
    """They are from none to about 100 of the 10,000."""
    random, covered, is_rare = np.random.default_rng(0), [], np.arange(10_000) % 10 == 5
    chances, rates = np.where(is_rare, *chances), np.where(is_rare, *rates)
    for _ in range(100):
        played = random.random(10_000) < chances
        log = {"arm": 1 * played, "probability": np.where(played, chances, 1 - chances)}
        result = hr.evaluate({**log, "reward": random.random(10_000) < rates}, 1)
        covered.append([getattr(result, name).low <= rates.mean() <= getattr(result, name).high for name in ESTIMATORS])
    assert np.mean(covered, axis=0).min() >= 0.92


@pytest.mark.parametrize("rewards", [[1, 1, 0, 0], [0, 0, 1, 1], [500, 510, 490, 505], [-3, -1, -2, -9]])
@pytest.mark.parametrize("chance", [0.01, 0.99])
def test_estimates_stay_within_the_range_of_the_rewards(rewards, chance):
    result = hr.evaluate({"arm": [0, 1, 0, 1], "probability": [chance] * 4, "reward": rewards})
    for estimate, name in itertools.product(result.values(), ESTIMATORS):
        value, low, high = getattr(estimate, name)
        assert min(rewards) <= value <= max(rewards)
        assert low <= value <= high


def test_no_evidence_gives_no_narrow_interval():
    result = hr.evaluate({"arm": ["a"] * 3, "probability": [0.5] * 3, "reward": [0] * 3, "pick": ["b"] * 3})
    assert result.as_dict()["estimates"]["a"]["snips"] == {"value": 0, "low": None, "high": None}
    unmatched = hr.evaluate({**KNOWN, "pick": [1, 0, 1, 1]}, policy_column="pick")
    assert np.isnan(unmatched.snips.value)
    assert unmatched.doubly_robust[1:] == (0, 1)
    assert "Too little evidence" in str(unmatched)
    json.dumps(unmatched.as_dict(), allow_nan=False)


def test_wrong_probabilities_are_pointed_out():
    log = {"arm": [0, 1] * 200, "probability": [0.9] * 400, "reward": [0, 1, 1, 0] * 100}
    assert "Mean weight far from 1" in hr.evaluate(log).notes[0]
    assert not hr.evaluate({**log, "probability": [0.5] * 400}).notes


def test_early_successes_do_not_flatter_while_silence_is_pending(store, clock, tmp_path):
    bandit = store.create("one", hr.Bandit(["a"], wait=60, missing=0))
    for _ in range(2):
        clock.now += 100
        bandit.update_many([bandit.choose() for _ in range(10)][1::2], rewards=[1] * 5)
    store.export("one", tmp_path / "log.csv")
    (tmp_path / "log.jsonl").write_bytes(b"".join(store.pages("one").as_json_lines()))
    for log in (store, bandit, store.path, store.log("one"), tmp_path / "log.csv", tmp_path / "log.jsonl"):
        result = hr.evaluate(log)
        assert (result.rows, result.skipped, result.snips.value) == (10, 10, 0.5)


def test_an_arm_is_judged_where_it_had_a_chance(store):
    router = store.create("one", hr.BanditWithExperts(1, ["a", "b"]))
    for arms in ("ab", "abc"):
        if "c" in arms:
            router.add("c")
        for arm in arms * 5:
            router.update(router.choose([arm]), reward=1)
    result = hr.evaluate(router, loss="loss")
    assert result.outcome == "loss"
    assert result.frame.select("policy", "mean_weight", "coverage").rows() == [
        ("a", 1, 0.4),
        ("b", 1, 0.4),
        ("c", 1, 0.2),
    ]
    plain = store.create("two", hr.Bandit(["a"]))
    plain.update(plain.choose(), reward=1)
    plain.add("b")
    plain.update(plain.choose(["b"]), reward=1)
    assert hr.evaluate(store, name="two")["b"].coverage == 0.5
    with pytest.raises(ValueError, match="name the learner"):
        hr.evaluate(store)


def skewed_log(rows, seed):
    """The logging policy favours arm 0 just where it pays, so the plain mean of its rows is far too high."""
    random = np.random.default_rng(seed)
    sunny = random.random(rows) < 0.5
    chance = np.where(sunny, 0.8, 0.2)
    arms = 1 * (random.random(rows) > chance)
    rewards = np.where(arms, 0.7, sunny)
    return {"arm": arms, "probability": np.where(arms, 1 - chance, chance), "reward": rewards, "wise": 1 * ~sunny}


def test_replay_matches_live_play():
    log, learner = skewed_log(30_000, 0), hr.Bandit(2, seed=0)
    result = hr.evaluate(log, learner, seed=0)
    assert result.rounds == pytest.approx(0.2 * 30_000, rel=0.05)
    losses = np.column_stack([log["wise"], np.full(30_000, 0.3)])[: result.rounds]
    assert result.mean == pytest.approx(1 - hr.Bandit(2, seed=1).run(losses).losses.mean(), abs=0.01)
    assert (learner.certificate().rounds, result.learner.certificate().rounds) == (0, result.rounds)
    assert hr.evaluate(log, hr.Bandit([0], seed=0), seed=0).mean == pytest.approx(0.5, abs=0.03)
    assert hr.evaluate(log, replay="shannon", seed=1).plays["1"] > 5000


def test_replay_with_advice_and_masks():
    log = {**skewed_log(10_000, 1), "fool": np.zeros(10_000, int)}
    assert hr.evaluate(log, hr.BanditWithExperts(["wise", "fool"], 2, seed=0), seed=0).mean > 0.82
    masked = [{"arm": "a", "probability": 1, "cost": -1, "available": ["a"]}] * 50
    masked += [{"arm": "b", "probability": 1, "cost": 0, "available": ["b"]}] * 50
    result = hr.evaluate(masked, replay="tsallis")
    assert (result.outcome, result.mean, result.plays) == ("loss", -0.5, {"a": 50, "b": 50})


def log_with_contexts(rows, seed=0):
    """Arm "a" pays on phones and in the afternoon, and the log prefers it whatever the context."""
    random = np.random.default_rng(seed)
    contexts = [{"device": str(random.choice(["phone", "desk"])), "hour": random.uniform(0, 24)} for _ in range(rows)]
    pays = np.array([4 * (it["device"] == "phone") + it["hour"] / 6 for it in contexts])
    is_a = random.random(rows) < 0.7
    return {
        "arm": np.where(is_a, "a", "b").tolist(), "probability": np.where(is_a, 0.7, 0.3),
        "reward": np.where(is_a, pays, 8 - pays) + random.uniform(0, 1, rows), "context": contexts,
    }  # fmt: skip


def test_contexts_tighten_the_doubly_robust_estimate_and_keep_its_coverage():
    covered = []
    for seed in range(60):
        _, low, high = hr.evaluate(log_with_contexts(300, seed), "b").doubly_robust
        covered.append(low <= 4.5 <= high)
    assert np.mean(covered) >= 0.9
    log = log_with_contexts(3000)
    (_, low, high), plain = hr.evaluate(log, "b").doubly_robust, hr.evaluate(log, "b", context=[]).doubly_robust
    assert high - low < 0.7 * (plain.high - plain.low)


def test_contexts_in_any_form_give_one_estimate(tmp_path, monkeypatch):
    log = log_with_contexts(200)
    expected = hr.evaluate(log)["b"].doubly_robust
    assert expected != hr.evaluate(log, context=[])["b"].doubly_robust
    nested = pl.DataFrame(log)
    pd.DataFrame(log).to_csv(tmp_path / "objects.csv")
    nested.unnest("context").write_csv(tmp_path / "columns.csv")
    nested.write_ndjson(tmp_path / "log.jsonl")
    monkeypatch.setattr(sources, "PART_ROWS", 64)
    for given in (nested, nested.to_dicts(), pd.DataFrame(log), tmp_path / "objects.csv", tmp_path / "log.jsonl"):
        assert hr.evaluate(given)["b"].doubly_robust == pytest.approx(expected)
    command = ["evaluate", str(tmp_path / "columns.csv"), "--context", "device", "--context", "hour", "--json"]
    answer = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert list(answer["estimates"]["b"]["doubly_robust"].values()) == pytest.approx(list(expected))


@pytest.mark.parametrize("stray", [None, "no JSON", '{"n": "x"}', "{},{}", "[" * 50_000 + "]" * 50_000], ids=range(5))
def test_contexts_read_by_columns_and_by_rows_give_one_estimate(monkeypatch, stray):
    log = log_with_contexts(300)
    log["context"] = [
        json.dumps({"user": it, "n": [t, t / 7, None, True, 1e200][t % 5], "id": f"u{t % 90}", "seen": [1, t][: t % 3]})
        for t, it in enumerate(log["context"])
    ]
    log["context"][250] = stray
    monkeypatch.setattr(outcome_model, "_NAMING_ROWS", 100)
    by_columns = hr.evaluate(log, "b").doubly_robust
    monkeypatch.setattr(outcome_model, "flattened_columns", lambda *_: None)
    assert hr.evaluate(log, "b").doubly_robust == pytest.approx(by_columns)


def test_a_unit_in_the_cells_of_a_context_is_dropped_or_pointed_out(tmp_path):
    def evaluated(*forms):
        log = pl.DataFrame(log_with_contexts(200)).unnest("context")
        hours = [forms[t % len(forms)].format(round(hour, 1)) for t, hour in enumerate(log["hour"])]
        log.with_columns(hour=pl.Series(hours)).write_csv(tmp_path / "log.csv")
        return hr.evaluate(tmp_path / "log.csv", "b", context=["device", "hour"])

    for forms in (["{} h"], ["{}", "{}", "{} hours"], ["{}hrs"], ["${}"], ["EUR {}", "{} EUR"]):
        assert evaluated(*forms).as_dict() == evaluated("{}").as_dict()
    assert "'hour' has text such as" in evaluated("{} h", "{} min").notes[0]


def test_no_row_informs_its_own_prediction_from_the_context():
    """The model never sees the last outcome, so the estimate moves with it by just its weight."""
    log, values = log_with_contexts(100), []
    for last in (0, 9):
        log["reward"][-1] = last
        values.append(hr.evaluate(log, log["arm"][-1], bounds=(0, 9)).doubly_robust.value)
    assert values[1] - values[0] == pytest.approx(9 / log["probability"][-1] / 99)


def test_replay_of_a_contextual_bandit_learns_the_best_policy():
    log = log_with_contexts(6000)
    learner = hr.ContextualBandit(["a", "b"], ["device", "hour"], bounds=(0, 9), wait=100, missing=0, seed=0)
    learner.choose({})  # pending for ever, which must not hold the copy up
    result, columns = hr.evaluate(log, learner, seed=0), pl.DataFrame(log).unnest("context")
    assert result.rounds == result.learner.certificate().rounds == pytest.approx(0.3 * 6000, rel=0.1)
    assert result.mean == pytest.approx(6.5, abs=0.15)  # either arm alone gets 4.5
    assert hr.evaluate(columns, learner, seed=0).mean == result.mean
    assert hr.evaluate(log, replay="contextual", seed=0).mean > 6.3
    counted = hr.ContextualBandit(["a", "b"], 2, bounds=(0, 9), seed=0)
    assert hr.evaluate(columns, counted, context=["device", "hour"], seed=0).mean > 6.3
    with pytest.raises(ValueError, match="none of the learner's features, 'age'"):
        hr.evaluate(log, hr.ContextualBandit(["a", "b"], ["age"], bounds=(0, 9)))
    with pytest.raises(ValueError, match="no column 'age'"):
        hr.evaluate(columns, hr.ContextualBandit(["a", "b"], ["age"], bounds=(0, 9)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": 7}, "the arm '7' is not in the log, whose arms are '0', '1'"),
        ({"policy": {0: 0.5, 1: 0.2}}, "add up to 0.7"),
        ({"policy": {0: "reward", 1: "probability"}}, "no distribution"),
        ({"policy": [0.5, 0.5]}, "a policy is"),
        ({"policy": 0, "policy_column": "arm"}, "at most one"),
        ({"policy_column": "reward"}, "the arm '0.2' is not in the log"),
        ({"predictions": {5: "reward"}}, "the arm '5' is not in the log"),
        ({"reward": "profit"}, "no column 'profit'"),
        ({"bounds": (0, 0.5)}, "outside the bounds"),
        ({"confidence": 95}, "confidence"),
        ({"where": {"arm": 9}}, "no decision to evaluate. Left out: 4 rows with another arm"),
        ({"name": "one"}, "not a store"),
        ({"replay": "contextual"}, "no column context"),
        ({"context": "age"}, "no column 'age'"),
        ({"replay": "best"}, "unknown potential"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        hr.evaluate(KNOWN, **options)


def test_the_command(tmp_path):
    pl.DataFrame(rich_log()).write_csv(path := tmp_path / "log.csv")

    def run(*arguments):
        return CliRunner().invoke(app, ["evaluate", str(path), *arguments], catch_exceptions=False).stdout

    answer = json.loads(run("--mix", "a=0.25", "--mix", "c=0.75", "--prediction", "a=q_a", "--json"))
    expected = hr.evaluate(rich_log(), {"a": 0.25, "c": 0.75}, predictions={"a": "q_a"})
    assert answer["estimates"]["policy"]["doubly_robust"]["low"] == pytest.approx(expected.doubly_robust.low)
    assert "over 300 decisions" in run()
    assert json.loads(run("--replay", "tsallis", "--seed", "0", "--json"))["rounds"] > 0


def test_a_store_knows_the_arms_that_it_never_played(store):
    bandit = store.create("one", hr.Bandit(5))
    bandit.update(bandit.choose(), reward=1)
    assert sorted(it.matches for it in hr.evaluate(bandit).values()) == [0, 0, 0, 0, 1]
    assert hr.evaluate(bandit, "uniform").ips.value == pytest.approx(1)


@pytest.mark.parametrize("names", [[0, 1, 2], [-5, 10**12, 7], [0.5, 1.5, 2.5], ["x", "y", "z"]])
@pytest.mark.parametrize("part_rows", [50, 1000])
def test_uniform_includes_an_arm_that_first_comes_late(monkeypatch, names, part_rows):
    monkeypatch.setattr(sources, "PART_ROWS", part_rows)
    monkeypatch.setattr("hedgerow.evaluation.logs._TELLING_ROWS", 10)
    arms = [0, 1] * 60 + [2] * 60
    log = {"arm": [names[arm] for arm in arms], "probability": [1 / 3] * 180, "reward": arms}
    result = hr.evaluate(log, "uniform")
    assert (result.snips.value, result.matches) == pytest.approx((1, 180))
    assert [hr.evaluate(log)[name].snips.value for name in names] == pytest.approx([0, 1, 2])
    with pytest.raises(ValueError, match="position 180, column 'arm': it is empty"):
        hr.evaluate({name: [*cells, None if name == "arm" else 1] for name, cells in log.items()})
