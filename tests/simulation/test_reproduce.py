import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import hedgerow as hr
from hedgerow.simulation.reproduction import examine
from hedgerow.simulation.theorems import THEOREMS, experiments


@pytest.mark.parametrize("theorem", THEOREMS)
def test_the_theorem_is_reproduced(theorem):
    result = hr.reproduce(theorem, seeds=8)
    assert result.findings and result.holds
    for finding in result.findings:
        assert finding.experiment.theorem == theorem
        assert all(trial.bound / 15 < trial.regret < trial.bound for trial in finding.tuned)
        assert -0.17 < finding.growth - finding.experiment.exponent < 0.1
        assert finding.too_large.regret > finding.too_large.bound
        assert theorem == "3.2" or finding.too_small.regret > finding.too_small.bound
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["holds"] is True


def faults(regret):
    experiment = next(each for each in experiments() if each.algorithm == "Hedge")
    with ThreadPoolExecutor(1) as executor:
        (finding,) = examine([dataclasses.replace(experiment, regret=regret)], 8, 0, executor, lambda *counts: None)
    return " ".join(finding.faults)


def test_growth_that_is_too_fast_fails():
    assert "exponent 1.00" in faults(lambda rounds, factor, seed: rounds / (1000 if factor == 1 else 1))


def test_a_sequence_that_any_tuning_passes_fails():
    found = faults(lambda rounds, factor, seed: 1.0)
    assert "too small a scale also keeps" in found and "too large a scale also keeps" in found


@pytest.mark.parametrize("factor", [1 / 2, 2])
def test_a_fault_in_the_librarys_tuning_fails(monkeypatch, factor):
    from hedgerow.learners.experts.experts import tuned_scale

    monkeypatch.setattr("hedgerow.learners.experts.experts.tuned_scale", lambda *given: factor * tuned_scale(*given))
    result = hr.reproduce("3.6")
    assert not result.holds
    assert "above the bound" in result.findings[0].faults[0]


def test_theorems_are_chosen_by_name():
    chosen = hr.reproduce(["Theorem 4.2.3", "Lecture 1"], seeds=8).frame["theorem"].unique(maintain_order=True)
    assert chosen.to_list() == ["4.2(3)", "lecture-1"]
    with pytest.raises(ValueError, match=r"unknown theorem '3\.7'; choose from 3\.2, 3\.3"):
        hr.reproduce("3.7")
