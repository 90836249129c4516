"""Real series that statsmodels, River, scikit-learn and sktime ship, each with a few simple one-step forecasters.

Every forecast uses earlier rows only. The packages give each series' source and terms.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

SERIES = {  # the file, the column, and the length of a season
    "co2": ("statsmodels/datasets/co2/co2.csv", "co2", 52),
    "sunspots": ("statsmodels/datasets/sunspots/sunspots.csv", "SUNACTIVITY", 11),
    "nile": ("statsmodels/datasets/nile/nile.csv", "volume", 1),
    "electrical equipment": ("statsmodels/datasets/elec_equip/elec_equip.csv", "STS.M.I7.W.TOVT.NS0016.4.000", 12),
    "real GDP": ("statsmodels/datasets/macrodata/macrodata.csv", "realgdp", 1),
    "inflation": ("statsmodels/datasets/macrodata/macrodata.csv", "infl", 1),
    "unemployment": ("statsmodels/datasets/macrodata/macrodata.csv", "unemp", 1),
    "treasury bills": ("statsmodels/datasets/macrodata/macrodata.csv", "tbilrate", 1),
    "Danish money": ("statsmodels/datasets/danish_data/data.csv", "lrm", 4),
    "German inflation": ("statsmodels/datasets/interest_inflation/E6.csv", "Dp", 4),
    "airline": ("river/datasets/airline-passengers.csv", "passengers", 12),
    "water flow": ("river/datasets/water-flow.csv", "Water flow [l/s]", 24),
    "share returns": ("river/datasets/sp500.csv.gz", "AMZN", 5),
    "lynx": ("sktime/datasets/data/Lynx/Lynx.csv", "0", 10),
    "shampoo": ("sktime/datasets/data/ShampooSales/ShampooSales.csv", "Sales", 1),
    "prescriptions": ("sktime/datasets/data/PBS_dataset/PBS_dataset.csv", "Scripts", 12),
    "solar": ("sktime/datasets/data/solar/solar.csv", "solar_gen", 48),
    "savings": ("sktime/datasets/data/Uschange/Uschange.csv", "Savings", 1),
    "consumption": ("sktime/datasets/data/Uschange/Uschange.csv", "Consumption", 1),
    "road deaths": ("sktime/datasets/data/seatbelts/seatbelts.csv", "KSI", 12),
    "web traffic": ("sktime/datasets/data/yahoo/yahoo.csv", "data", 24),
    "heartbeat": ("sktime/datasets/data/mitdb/mitdb.csv", "data", 1),
    "doctor visits": ("statsmodels/datasets/randhie/randhie.csv", "mdvis", 1),
}
Y = pl.col("y")


def shipped(file):
    package, _, rest = file.partition("/")
    return pl.read_csv(Path(importlib.util.find_spec(package).origin).parent / rest, infer_schema_length=None)


def with_forecasters(values, season):
    last = Y.shift()
    forecasts = {
        "naive": last,
        "mean": (Y.cum_sum() / Y.cum_count()).shift(),
        "smoothed": Y.ewm_mean(alpha=0.3).shift(),
        "drift": last + Y.diff().ewm_mean(alpha=0.2).shift(),
        "median": Y.rolling_median(7, min_samples=1).shift(),
    }
    if season > 1:
        forecasts |= {"seasonal": Y.shift(season), "seasonal_change": last + Y.diff().shift(season)}
    return pl.DataFrame({"y": values.drop_nulls().cast(pl.Float64)}).with_columns(**forecasts).drop_nulls()


def learnt_in_blocks(features, outcomes, models):
    """Each model is fitted again every 40 rows, on all rows before."""
    order = np.random.default_rng(0).permutation(len(outcomes))
    features, outcomes = features[order], outcomes[order]
    columns = {name: [] for name in models}
    for start in range(40, len(outcomes), 40):
        for name, model in models.items():
            block = features[start : start + 40]
            model.fit(features[:start], outcomes[:start])
            columns[name] += list(
                model.predict_proba(block)[:, 1] if hasattr(model, "classes_") else model.predict(block)
            )
    return pl.DataFrame({"y": outcomes[40:].astype(float), **columns})


def tables() -> Iterator[tuple[str, pl.DataFrame]]:
    from sklearn import datasets, linear_model, naive_bayes, neighbors, tree

    made = {name: with_forecasters(shipped(file)[column], season) for name, (file, column, season) in SERIES.items()}
    yield from made.items()
    second_half = pl.int_range(pl.len()) > pl.len() // 2
    yield "co2, best expert broken", made["co2"].with_columns(naive=pl.when(second_half).then(0.0).otherwise("naive"))
    yield "road deaths, one expert in other units", made["road deaths"].with_columns(pl.col("seasonal") * 1000)
    yield "water flow, two experts", made["water flow"].select("y", "naive", "seasonal")
    yield "GDP, two experts", made["real GDP"].select("y", "drift", "mean")
    rises = (shipped("river/datasets/sp500.csv.gz")["AAPL"] > 0).cast(pl.Float64)
    yield "chance of a rise", with_forecasters(rises, 1).drop("drift")

    shared = {"max_depth": 3, "random_state": 0}
    classifiers = {
        "bayes": naive_bayes.GaussianNB(),
        "neighbours": neighbors.KNeighborsClassifier(),
        "tree": tree.DecisionTreeClassifier(**shared),
        "logistic": linear_model.LogisticRegression(solver="liblinear", random_state=0),
    }
    yield "chance of cancer", learnt_in_blocks(*datasets.load_breast_cancer(return_X_y=True), classifiers)
    regressors = {
        "linear": linear_model.LinearRegression(),
        "ridge": linear_model.Ridge(),
        "neighbours": neighbors.KNeighborsRegressor(),
        "tree": tree.DecisionTreeRegressor(**shared),
    }
    yield "diabetes", learnt_in_blocks(*datasets.load_diabetes(return_X_y=True), regressors)
