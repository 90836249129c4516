import dataclasses
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import hedgerow as hr
from hedgerow.cli import app
from hedgerow.simulation.reproduction import Series, Trial, examine
from hedgerow.simulation.theorems import experiments
from hedgerow.simulation.theorems.experiment import Case, Sweep

THEOREMS = list(dict.fromkeys(each.theorem for each in experiments()))


def outcome_of(experiment):
    with ThreadPoolExecutor(2) as executor:
        (outcome,) = examine([experiment], 8, 0, executor, lambda *counts: None)
    return outcome


@pytest.mark.parametrize("theorem", THEOREMS)
def test_the_theorem_is_reproduced(theorem):
    result = hr.reproduce(theorem, quick=True, seed=2019)
    assert result.outcomes and result.holds
    for outcome in result.outcomes:
        (own,), (control,) = outcome.of("paper"), outcome.of("control")
        for series in own.series:
            assert all(trial.bound / 15 < trial.regret < trial.bound for trial in series.trials)
            assert -0.17 < series.growth - series.sweep.exponent < 0.1
        last = control.series[0].trials[-1]
        assert last.regret - last.margin > last.bound >= own.series[0].trials[-1].bound
        assert outcome.not_told_from == [rival.name for rival in outcome.experiment.rivals]
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["holds"] is True


@pytest.mark.parametrize("experiment", experiments(), ids=lambda each: each.title)
def test_the_algorithms_that_quick_leaves_out_keep_their_bounds(experiment):
    case = experiment.cases[0]
    for algorithm in experiment.algorithms[1:]:
        regret = np.mean([experiment.play(algorithm.make(case, seed), case) for seed in range(8)])
        assert 0 < regret < algorithm.bound.at(case)


def test_first_order_experiments_hold_the_best_loss_while_the_rounds_grow_a_hundredfold():
    first_order = [each for each in experiments() if each.is_first_order]
    assert [each.theorem for each in first_order] == ["3.2", "3.3", "3.6", "4.2(3)", "4.3(2)"]
    for experiment in first_order:
        first, *_, last = experiment.sweeps[0].cases.values()
        assert last == first._replace(rounds=100 * first.rounds)


def test_the_best_expert_under_dissent_loses_just_the_best_loss():
    class Follower:
        def run(self, advice, losses):
            by_expert = np.take_along_axis(losses, advice.astype(int), axis=1)
            assert (by_expert[:, -1] == by_expert.min(axis=1)).all()
            return hr.Trace(losses=by_expert[:, -1], choices=advice[:, -1])

    (experiment,) = experiments("4.3(2)")
    assert [experiment.play(Follower(), case) for case in experiment.cases if case.rounds < 100_000] == [0] * 5


def tuned(case):
    return hr.Tuned(horizon=case.rounds)


ORDINARY = {
    "3.2": lambda case, seed: hr.RegularizedLeader(hr.Ball(2), scale=tuned(case), lipschitz=4),
    "3.3": lambda case, seed: hr.ObjectivePerturbation(hr.Simplex(2), epsilon=tuned(case), seed=seed),
    "3.6": lambda case, seed: hr.Hedge(8, scale=tuned(case)),
    "4.2(1)": lambda case, seed: hr.Exp3(4, scale=1e-9, floor=0.025, seed=seed),
    "4.2(2)": lambda case, seed: hr.Exp3(case.arms, scale=tuned(case), seed=seed),
    "4.2(3)": lambda case, seed: hr.Exp3(4, scale=tuned(case), seed=seed),
    "4.3(1)": lambda case, seed: hr.EXP4(6, 3, scale=1e-9, floor=0.033, seed=seed),
    "4.3(2)": lambda case, seed: hr.EXP4(400, 2, seed=seed),
    "lecture-1": lambda case, seed: hr.Experts(8, scale=1e-9),
    "lecture-2": lambda case, seed: hr.Combinatorial(hr.Subsets(4, 2), scale=1e-3, seed=seed),
}


@pytest.mark.parametrize("theorem", THEOREMS)
def test_an_ordinary_algorithm_in_the_theorems_place_fails(theorem):
    experiment = experiments(theorem)[-1]
    impostor = dataclasses.replace(experiment.algorithms[0], make=ORDINARY[theorem], runs_per_seed=0)
    outcome = outcome_of(dataclasses.replace(experiment, algorithms=(impostor,), controls=(), rivals=()))
    assert "above the bound" in outcome.faults[0]


@pytest.mark.parametrize("scale", [0.1, 4.5, 100, 10_000])  # the clipped learner's is 4.5
def test_no_scale_saves_exp4_without_a_clip(scale):
    (experiment,) = experiments("4.3(2)")
    case = experiment.sweeps[0].cases[100_000]
    regret = experiment.play(hr.EXP4(400, 2, scale=scale, seed=0), case)
    assert regret > 1.3 * experiment.bound(experiment.controls[0], case)


@pytest.mark.parametrize("start", [0, 500, 19_900])
def test_exp3_tuned_to_the_best_loss_keeps_its_first_order_bound(start):
    """The best arm loses in one burst, while the others lose nothing, which makes it the one rarely played."""
    arms, rounds, best_loss = 4, 20_000, 100
    losses = np.ones((rounds, arms))
    losses[:, -1] = 0
    losses[start : start + best_loss] = 1 - losses[0]
    learners = [hr.Exp3(arms, scale=hr.Tuned(horizon=best_loss), seed=seed) for seed in range(50)]
    regret = np.mean([learner.run(losses).losses.sum() for learner in learners]) - best_loss
    assert 0 < regret < math.sqrt(2 * arms * best_loss * math.log(arms)) + arms * (math.log(rounds) + 3) / 2


def test_a_control_that_passes_spoils_the_experiment():
    (experiment,) = experiments("3.6")
    outcome = outcome_of(
        dataclasses.replace(experiment, controls=(*experiment.controls, *experiment.rivals), rivals=())
    )
    assert all(finding.passes for finding in outcome.of("paper"))
    assert outcome.faults == ["the control, Hedge tuned to L*, passes too, so the sequence shows little"]


@pytest.mark.parametrize(
    ("exponent", "regrets", "margin", "fault"),
    [
        (0, (10, 15), 0, None),
        (0, (10, 17), 0, "the regret grows too fast in T, from 10.0 to 17.0"),
        (0, (10, 17), 1, None),
        (0, (-5, -5), 0, None),
        (0.5, (5, 79), 0, None),
        (0.5, (5, 80), 0, "the regret grows too fast in T, from 5.0 to 80.0"),
        (0.5, (50, 101), 5, "the regret is above the bound at T = 100"),
        (0.5, (math.nan, 50), 0, "the regret is above the bound at T = 1"),
    ],
)
def test_the_criterion(exponent, regrets, margin, fault):
    sweep = Sweep("T", exponent, {1: Case(1, 2), 100: Case(100, 2)})
    trials = [Trial(size, regret, margin, 100) for size, regret in zip(sweep.cases, regrets, strict=True)]
    assert Series(sweep, trials).faults == ([fault] if fault else [])


@pytest.mark.parametrize("factor", [1 / 2, 2])
def test_a_fault_in_the_librarys_tuning_fails(monkeypatch, factor):
    from hedgerow.learners.experts.experts import tuned_scale

    monkeypatch.setattr("hedgerow.learners.experts.experts.tuned_scale", lambda *given: factor * tuned_scale(*given))
    result = hr.reproduce("3.6", quick=True)
    assert not result.holds
    assert "above the bound" in result.outcomes[0].faults[0]


def test_theorems_are_chosen_by_name():
    chosen = experiments(["Lecture 2", "Theorem 4.2.3", 4.3])
    assert [each.theorem for each in chosen] == ["4.2(3)", "4.3(1)", "4.3(2)", "lecture-2"]
    with pytest.raises(ValueError, match=r"unknown theorem '3\.7'; choose from 3\.2, 3\.3"):
        hr.reproduce("3.7")


@pytest.fixture
def command(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["reproduce", *arguments], catch_exceptions=False)


def test_the_output_and_every_file_show_the_control(command):
    run = command("3.6", "--quick", "--out", "a.csv", "--report", "a.html", "--figure", "a.svg")
    assert run.exit_code == 0 and "Reproduced: 1 of 1 experiment." in run.stdout
    for text in (run.stdout, Path("a.html").read_text("utf-8")):
        assert "control: Hedge tuned to T" in text
        assert "no sequence that tells this theorem from Hedge tuned to L*" in text
    assert "Hedge tuned to T" in Path("a.svg").read_text("utf-8")
    verdicts = pl.read_csv("a.csv").select("role", "passes").unique(maintain_order=True)
    assert verdicts.rows() == [("paper", True), ("control", False), ("rival", True)]


def test_the_command_fails_if_exp3_is_passed_off_as_the_log_barrier(command, monkeypatch):
    monkeypatch.setattr("hedgerow.simulation.theorems.bandits.LogBarrier", hr.Shannon)
    run = command("4.2.3", "--quick")
    assert run.exit_code == 1 and "NOT REPRODUCED: with log-barrier, the regret is above the bound" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--figure", "a.txt"], "must end in .png"),
        (["--figure", "absent/a.png"], "no folder absent"),
        (["lecture-1", "--figure", "a.png"], "draws the first-order theorems; name one of 3.2, 3.3"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused_before_any_work(command, monkeypatch, arguments, message):
    monkeypatch.setattr("hedgerow.cli.reproduce_job.reproduce", None)
    with pytest.raises(ValueError, match=message):
        command(*arguments)
