import dataclasses
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgerow as hr
from hedgerow.learners.bandits.arms import confidence

either_learner = pytest.mark.parametrize("potential", [None, "tsallis"])


def looks(rates, seed, count=50, every=2000, **options):
    bandit, random = hr.Bandit(len(rates), seed=seed, **options), np.random.default_rng(seed)
    for _ in range(count):
        bandit.run(1.0 * (random.random((every, 1)) >= np.array(rates)))
        yield bandit.standings()


def sums_of(rewards):
    return np.array([[len(rewards), rewards.sum(), rewards @ rewards]])


def true_log_wealth(rewards, mean):
    bets = np.minimum(confidence.BETS, 0.9 / max(mean, 1e-12))
    logs = np.log1p(np.outer(rewards - mean, bets)).sum(axis=0)
    return np.logaddexp.reduce([math.log(confidence.KEPT), *(logs + np.log(confidence.STAKES))])


@given(st.integers(0, 10**6), st.integers(1, 2000), st.floats(0.001, 0.999), st.sampled_from([0.01, 1, 100]))
def test_a_mean_is_refuted_only_where_the_true_wealth_refutes_it(seed, count, rate, concentration):
    random = np.random.default_rng(seed)
    ours, theirs = (random.beta(concentration * p, concentration * (1 - p), count) for p in (rate, 0.8 * rate))
    (low,) = confidence.lowest_means(sums_of(ours), 4.0)
    assert low == 0 or true_log_wealth(ours, low) >= 4 - 1e-6
    (lead,) = confidence.greatest_leads(sums_of(ours)[0], sums_of(1 - theirs), 4.0)
    for mean in np.clip(ours.mean() + np.linspace(-4, 2, 25) / math.sqrt(4 * count), 0, 1):
        if 0 <= mean + lead < 1:
            assert true_log_wealth(ours, mean) + true_log_wealth(1 - theirs, 1 - mean - lead) >= 4 - 1e-6


@pytest.mark.parametrize(("rates", "floor"), [([0.03] * 3, 0.2), ([0.5] * 2, 0), ([0.9] * 5, 0.05)])
def test_equal_arms_seldom_have_a_winner_or_a_wrong_interval(rates, floor):
    runs = [list(looks(rates, seed, 20, floor=floor)) for seed in range(40)]
    assert sum(any(look.winner is not None for look in run) for run in runs) <= 2
    assert sum(any(not row.low <= rates[0] <= row.high for look in run for row in look.arms) for run in runs) <= 2
    assert all(run[-1].decisions == 40_000 and run[-1].change is None for run in runs)


def test_removing_arms_by_their_luck_makes_no_winner():
    winners = 0
    for seed in range(60):
        bandit = hr.Bandit(60, floor=1 / 60, seed=seed)
        bandit.run(1.0 * (np.random.default_rng(seed).random((20_000, 60)) < 0.5))
        for row in sorted(bandit.standings().arms, key=lambda row: row.mean)[1:-1]:
            bandit.remove(row.arm)
        winners += bandit.standings().winner is not None
    assert winners <= 3


def test_ruling_out_before_a_winner_shares_the_risk_among_all_pairs():
    bandit, seen = hr.Bandit(10, floor=0.1, seed=0), set()
    for _ in range(100):
        bandit.run(np.tile([0.5] * 9 + [0.6], (100, 1)))
        standings, tallies = bandit.standings(), bandit._timeline.tallies
        ours, theirs = np.full(int(tallies["count"][standings.leader]), 0.5), np.full(int(tallies["count"][9]), 0.6)
        verdicts = tuple(
            confidence.greatest_leads(sums_of(ours)[0], sums_of(theirs), math.log(pairs / 0.05))[0] < 0
            for pairs in (10, 90)
        )
        assert standings.arms[9].ruled_out == verdicts[1]
        seen.add(verdicts)
    assert seen == {(False, False), (True, False), (True, True)}


def test_the_sentence_owns_up_to_dropped_decisions_and_rounds_the_cost_up():
    bandit = hr.Bandit(2, wait=0, missing="drop", seed=0)
    bandit.choose(), bandit.choose(), bandit.update(bandit.choose(), reward=1.0)
    sentence = dataclasses.replace(bandit.standings(), cost_of_stopping=0.0121).sentence
    assert "at most 0.013 a decision" in sentence
    assert "and the 2 dropped decisions would have paid like the rest" in sentence


def test_the_best_of_close_click_rates_is_usually_named():
    runs = (looks([0.02, 0.025, 0.03], seed, floor=0.2) for seed in range(80))
    winners = [next((look.winner for look in run if look.winner is not None), None) for run in runs]
    assert set(winners) <= {2, None}
    assert winners.count(2) >= 0.6 * 80


def test_the_cost_of_stopping_covers_the_truth_and_falls():
    rates = [0.5, 0.52, 0.4]
    for seed in range(10):
        run = list(looks(rates, seed, 20, 500, floor=0.1))
        assert all(0.52 - rates[look.leader] <= look.cost_of_stopping for look in run)
        assert run[-1].cost_of_stopping < 0.08
        assert [row.ruled_out for row in run[-1].arms][1:] == [False, True]


@either_learner
@pytest.mark.parametrize("options", [{}, {"wait": 50_000, "missing": 0}], ids=str)
def test_quick_clicks_do_not_bias_it(potential, options):
    bandit, random = hr.Bandit(2, potential=potential, floor=0.4, seed=0, **options), np.random.default_rng(0)
    bandit.run(1.0 * (random.random((5000, 2)) > 0.1))
    before, silent = bandit.standings(), []
    for t in range(5000):
        decision = bandit.choose()
        if t and decision.arm == 0 and random.random() < 0.1:
            bandit.update(decision.id, reward=1.0)
        else:
            silent.append(decision)
    during = bandit.standings()
    assert (during.arms, during.waiting) == (before.arms, 5000)
    assert "5,000 decisions left out" in during.sentence
    bandit.update_many(silent[::-1], rewards=[float(d.arm == 1 and random.random() < 0.1) for d in silent[::-1]])
    after = bandit.standings()
    assert (after.decisions, after.waiting, after.winner, after.change) == (10_000, 0, None, None)
    assert all(row.low < 0.1 < row.high for row in after.arms)


def test_a_run_tallies_as_its_steps_would():
    running, stepping = (hr.Bandit(3, potential="shannon", floor=0.1, seed=0) for _ in range(2))
    rates = np.repeat([[0.9, 0.5, 0.5], [0.1, 0.5, 0.5]], 1000, axis=0)
    for table in np.split(1.0 * (np.random.default_rng(0).random(rates.shape) > rates), 4):
        late = running.choose(), stepping.choose()
        for rows in (table[:5], table[5:]):
            running.run(rows)
            for row in rows:
                decision = stepping.choose()
                stepping.update(decision, loss=row[decision.arm])
            assert running.standings() == stepping.standings()
            if running.pending:
                running.update(late[0], loss=0), stepping.update(late[1], loss=0)
    assert running.standings().change.arm == 0


def test_a_few_lost_decisions_count_at_their_worst():
    bandit = hr.Bandit(2, floor=0.5, seed=0)
    for t in range(4000):
        decision = bandit.choose()
        if t % 100:
            bandit.update(decision.id, reward=0.5)
    for row in bandit.standings().arms:
        assert row.plays > 1800
        assert 0.48 < row.low < 0.495 < 0.505 < row.high < 0.52


@either_learner
def test_a_change_is_named_and_the_count_starts_again(potential):
    bandit, random = hr.Bandit(["a", "b"], potential=potential, floor=0.1, seed=0), np.random.default_rng(0)
    bandit.run(1.0 * (random.random((5000, 2)) > [0.9, 0.7]))
    assert bandit.standings().winner == "a"
    bandit.run(1.0 * (random.random((2000, 2)) > [0.1, 0.7]))
    standings = bandit.standings()
    assert (standings.winner, standings.change.arm) == ("b", "a")
    assert standings.decisions == 6999 - standings.change.decision > 1950
    assert standings.sentence.startswith("A change was seen in a at decision 5,0")
    bandit.remove("a")
    assert bandit.standings().change.arm is None


@either_learner
def test_a_decision_with_one_allowed_arm_is_no_evidence(potential):
    bandit = hr.Bandit(2, potential=potential, seed=0)
    bandit.run(np.zeros((500, 2)), [0])
    bandit.update(bandit.choose([1]), loss=1)
    assert (bandit.standings().decisions, bandit.standings().leader, bandit.standings().waiting) == (0, None, 0)


def test_its_table_frame_and_json_agree_in_the_users_units():
    bandit = hr.Bandit(["fast\x1b", 7], bounds=(0, 500), floor=0.3, seed=0)
    assert bandit.standings().frame["mean"].to_list() == [None, None]
    bandit.run(np.random.default_rng(0).normal([100, 150], 10, (2000, 2)))
    standings = bandit.standings(0.99, outcome="loss")
    frame = standings.frame
    assert frame.columns == ["arm", "plays", "mean", "low", "high", "ruled_out"]
    assert frame["mean"].to_list() == pytest.approx([100, 150], abs=2)
    assert (frame["low"] < frame["mean"]).all() and (frame["high"] - frame["low"] < 20).all()
    assert bandit.standings().frame["mean"].to_list() == pytest.approx([400, 350], abs=2)
    assert json.loads(json.dumps(standings.as_dict()))["arms"][1]["ruled_out"] is True
    assert (standings.winner, standings.cost_of_stopping) == ("fast\x1b", 0)
    assert "\x1b" not in str(standings)
    assert str(standings).endswith("with 99% confidence, if each arm's mean loss is steady.")
    assert "and 80 more arms" in str(hr.Bandit(100).standings())


def test_a_bandit_of_version_1_counts_from_when_it_was_opened(fixtures):
    bandit = hr.load(fixtures / "v1" / "bandit.hedgerow")
    assert bandit.standings().decisions == 0
    bandit.run(np.full((50, len(bandit.arms)), bandit.bounds[0]))
    assert bandit.standings().decisions == 50


@pytest.mark.parametrize(("options", "message"), [({"confidence": 95}, "confidence"), ({"outcome": "x"}, "loss")])
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        hr.Bandit(2).standings(**options)
