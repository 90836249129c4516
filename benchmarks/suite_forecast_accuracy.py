"""The accuracy of forecast combination on real tables, against results of R's opera 1.2.0 and of profoc.

The data folder holds `forecasts/NAME.csv`, `panels/temp_pnw.csv`, `opera/rmse.json` and opera's predictions in
`opera/NAME.csv`. Without `--data` only the tables of `real_tables` are measured, against our own `mlpol`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import polars as pl
import real_tables
from harness import Row

import hedgerow as hr

EASY_TABLE = "polls_trump"
OPERA_ON_STATIONS, MOST_ON_STATIONS, PROFOC_PINBALL = 3.255, 2.95, 278
RECOVERY_ROUNDS = 20


def read(path):
    return pl.read_csv(path, infer_schema_length=None)


def difference_from_opera(frame, theirs):
    """The largest difference of any prediction, as a share of the largest prediction."""
    return max(
        (hr.combine(frame, loss=column.name, method="mlpol").frame["combined"] - column).abs().max()
        / column.abs().max()
        for column in theirs
    )


def typo_damages(frame, clean):
    """Later RMSE as a share of the clean run's, with one outcome or one forecast typed 1,000 times too large."""
    generator, outcomes = np.random.default_rng(0), frame["y"].to_numpy()
    clean_squares = (clean.frame["combined"].to_numpy() - outcomes) ** 2
    for row in [0, 1, 2, 5, *generator.integers(6, frame.height - 3 * RECOVERY_ROUNDS, 6).tolist()]:
        experts = [name for name in clean.roles.experts if frame[name][row]]
        for name in ["y"] * bool(outcomes[row]) + generator.permutation(experts)[:1].tolist():
            typed = frame[name].cast(pl.Float64).clone().scatter(row, 1000 * frame[name][row])
            squares = (hr.combine(frame.with_columns(typed)).frame["combined"].to_numpy() - outcomes) ** 2
            later = slice(row + RECOVERY_ROUNDS, None)
            yield float(np.sqrt(squares[later].mean() / clean_squares[later].mean()))


def shipped_rows() -> Iterator[Row]:
    to_mlpol, to_median, damages, alarms = {}, {}, [], 0
    for name, frame in real_tables.tables():
        result = hr.combine(frame)
        ours, alarms = result.scores.combined.rmse, alarms + len(result.suspects)
        to_mlpol[name] = ours / hr.combine(frame, method="mlpol").scores.combined.rmse
        to_median[name] = ours / result.scores.median.rmse
        if frame.height > 4 * RECOVERY_ROUNDS:
            damages += typo_damages(frame, result)
    tables = f"{len(to_mlpol)} tables from packages"
    for peer, shares, most in (("mlpol", to_mlpol, 1 / 1.02), ("row-wise median", to_median, None)):
        worst = max(shares, key=shares.get)
        yield Row(f"{tables}, geometric mean", geometric_mean(shares.values()), peer, 1, 1, "of its RMSE")
        yield Row("their median", median(shares.values()), peer, 1, 1, "of its RMSE")
        yield Row(f"their worst ({worst})", shares[worst], peer, 1, most, "of its RMSE")
    yield Row(f"worst of {len(damages)} typos in them", max(damages), "no typo", 1, 1 / 1.05, "of its RMSE")
    yield Row("those typos that cost over 5%", sum(damage > 1.05 for damage in damages), unit="typos")
    yield Row("values wrongly pointed out in them", alarms, unit="values")


def rows() -> Iterator[Row]:
    if "HEDGEROW_DATA" in os.environ:
        yield from published_rows(Path(os.environ["HEDGEROW_DATA"]))
    yield from shipped_rows()


def published_rows(data) -> Iterator[Row]:
    shares, damages, differences = {}, [], []
    for name, theirs in json.loads((data / "opera/rmse.json").read_text()).items():
        frame = read(data / f"forecasts/{name}.csv")
        result = hr.combine(frame)
        shares[name] = result.scores.combined.rmse / theirs["opera_mlpol"]
        yield Row(name, result.scores.combined.rmse, "opera", theirs["opera_mlpol"], 1 / 1.02, "RMSE")
        damages += typo_damages(frame, result)
        if (predictions := data / f"opera/{name}.csv").exists():
            differences.append(difference_from_opera(frame, read(predictions)))
    harder = [share for name, share in shares.items() if name != EASY_TABLE]
    yield Row("geometric mean", geometric_mean(shares.values()), "opera", 1, 1 / 0.944, "of its RMSE")
    yield Row(f"the same without {EASY_TABLE}", geometric_mean(harder), "opera", 1, 1 / 0.985, "of its RMSE")
    yield Row(f"worst of {len(damages)} typos", max(damages), "no typo", 1, 1 / 1.05, "of its RMSE")
    yield Row("mlpol's largest difference from opera", max(differences), "the tolerance", 1e-9, 1, "relative")

    stations = hr.combine(read(data / "panels/temp_pnw.csv")).scores.combined.rmse
    yield Row("temp_pnw", stations, "opera", OPERA_ON_STATIONS, OPERA_ON_STATIONS / MOST_ON_STATIONS, "RMSE")
    quantiles = hr.combine(read(data / "forecasts/load_fr_covid.csv"), quantiles="all").scores.combined.loss
    yield Row("load_fr_covid, five quantiles", quantiles, "profoc", PROFOC_PINBALL, 1, "pinball loss")
