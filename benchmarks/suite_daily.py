"""What a daily run costs as its state ages, and when it revises last week's outcomes.

Each day brings a week of forecasts from six models for every series, and the day's outcomes.
"""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from harness import Row

import hedgerow as hr

HORIZON, MODELS, DAYS = 7, 6, 1000
ONE_BY_ONE = {1: 1000, 200: 40}
"""For each number of series, how many of the days are separate runs. Those before come in tables of 96 days."""


def outcomes_of(series: int) -> np.ndarray:
    return 100 + np.random.default_rng(0).normal(size=(DAYS + HORIZON + 1, series)).cumsum(axis=0)


def day_of(outcomes: np.ndarray, first: int, last: int, revised: int = 0) -> pl.DataFrame:
    """The forecasts made on these days, their outcomes so far, and the revised outcomes of some days before."""
    series, generator = outcomes.shape[1], np.random.default_rng(first)
    cutoff, ahead, number = np.mgrid[first : last + 1, 1 : HORIZON + 1, :series].reshape(3, -1)
    truth = outcomes[cutoff + ahead, number]
    models = {f"m{at}": truth + generator.normal(at / 4, 1 + at / 2, len(truth)) for at in range(MODELS)}
    known = np.where(cutoff + ahead <= last, truth, np.nan)
    forecasts = pl.DataFrame({"unique_id": number, "ds": cutoff + ahead, "cutoff": cutoff, "y": known, **models})
    day, number = np.mgrid[first - revised : last + 1, :series].reshape(2, -1)
    seen = outcomes[day, number] + (day < first) * generator.normal(0, 0.1, len(day))
    actuals = pl.DataFrame({"unique_id": number, "ds": day, "cutoff": day - 1, "y": seen})
    return pl.concat([forecasts, actuals.filter(pl.col("ds") <= first)], how="diagonal").fill_nan(None)


def milliseconds(table: pl.DataFrame, state: Path | None) -> float:
    start = time.process_time()
    hr.combine(table, state=state)
    return 1000 * (time.process_time() - start)


def large_panel_rows(series: int = 5000, days: int = 40) -> Iterator[Row]:
    outcomes = outcomes_of(series)
    backtest = day_of(outcomes, 0, days - 1)
    with tempfile.TemporaryDirectory() as folder:
        state, copy = Path(folder, "state"), Path(folder, "copy")
        first, plain = milliseconds(backtest, state), milliseconds(backtest, None)
        for day in range(days, days + 9):
            hr.combine(day_of(outcomes, day, day), state=state)
        tables = [day_of(outcomes, days + 9, days + 9, revised) for revised in (0, 7)]
        turns = [[milliseconds(table, shutil.copyfile(state, copy)) for table in tables] for _ in range(3)]
        ordinary, revising = np.min(turns, axis=0)
    yield Row(f"a first run of {backtest.height:,} rows", first, "the same with no state", plain, unit="ms")
    yield Row(f"revising a week, {series:,} series", revising, "an ordinary day", ordinary, 1 / 3, "ms")


def rows() -> Iterator[Row]:
    for series, one_by_one in ONE_BY_ONE.items():
        outcomes = outcomes_of(series)
        with tempfile.TemporaryDirectory() as folder:
            young, old = Path(folder, "young"), Path(folder, "old")
            for day in range(9):
                hr.combine(day_of(outcomes, day, day), state=young)
            for day in range(0, DAYS - one_by_one, 96):
                hr.combine(day_of(outcomes, day, day + 95), state=old)
            for day in range(DAYS - one_by_one, DAYS - 1):
                hr.combine(day_of(outcomes, day, day), state=old)

            # Each is timed on a fresh copy of its state, in turns.
            cases = [(young, 9, 0), (old, DAYS - 1, 0), (old, DAYS - 1, 7)]
            turns = [
                [
                    milliseconds(day_of(outcomes, day, day, revised), shutil.copyfile(state, Path(folder, "copy")))
                    for state, day, revised in cases
                ]
                for _ in range(5)
            ]
            tenth, thousandth, revising = np.min(turns, axis=0)
            size = old.stat().st_size / (DAYS * HORIZON * series)
        yield Row(f"day 1,000, {series} series", thousandth, "day 10", tenth, 1 / 2, "ms")
        yield Row(f"revising a week, {series} series", revising, "an ordinary day", thousandth, 1 / 3, "ms")
        yield Row(f"the file, {series} series", size, unit="bytes a forecast")
    yield from large_panel_rows()
