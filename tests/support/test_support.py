import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pytest
from forecast_tables import stream, table
from typer.testing import CliRunner

import hedgerow as hr
from hedgerow.cli import app, main
from hedgerow.support.executors import workers_of
from hedgerow.support.strict_json import plain


@pytest.mark.parametrize("name", ["予" * 82 + ".hedgerow", "🌳" * 63, "a" * 255])
def test_any_name_that_the_system_allows_can_be_written(name, tmp_path):
    hr.Experts(2).save(tmp_path / name)
    assert hr.load(tmp_path / name).experts == [0, 1]


@pytest.mark.parametrize("executor", [4, "threads", True])
def test_what_is_no_executor_is_refused_by_name(executor):
    with pytest.raises(ValueError, match="executor must be a concurrent"):
        hr.combine(table(*stream(20)), executor=executor)


def test_a_pool_has_the_workers_that_it_was_given():
    with ThreadPoolExecutor(7) as pool:
        assert workers_of(pool) == 7


class Interval(NamedTuple):
    low: float
    high: float


@dataclass
class Result:
    interval: Interval
    by_day: dict


def test_results_become_strict_json():
    result = Result(Interval(np.float32(0.5), math.inf), {date(2026, 1, 2): np.array([np.nan, 1]), 3: (np.int64(4),)})
    expected = {"interval": {"low": 0.5, "high": None}, "by_day": {"2026-01-02": [None, 1.0], "3": [4]}}
    assert json.loads(json.dumps(plain(result), allow_nan=False)) == expected
    assert plain([-math.inf, math.nan], spell_infinity=True) == ["-inf", None]


@pytest.mark.parametrize("command", [[], ["combine"], ["simulate"], ["audit"], ["reproduce"], ["serve"], ["evaluate"]])
def test_the_help_shows_no_value_after_a_switch(command):
    text = CliRunner().invoke(app, [*command, "--help"]).output
    assert "Show this message" in text and "<bool>" not in text


@pytest.mark.parametrize("command", ["combine", "evaluate", "audit"])
def test_a_file_names_escape_codes_are_shown_and_not_sent(command, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["hedgerow", command, "absent\x1b[31m.py:x"])
    with pytest.raises(SystemExit) as stopped:
        main()
    assert "absent\\x1b[31m" in stopped.value.code
