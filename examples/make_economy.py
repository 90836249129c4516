"""Write examples/economy.csv: six US series, and six ordinary models' forecasts of each, one to four quarters ahead.

At each cutoff from 1990 on, every model is fitted afresh to the twenty years up to it. The data end in 2009, so the
last forecasts have no outcome. The models see the figures as they stood in December 2009, not as first published.

The series are from FRED (Federal Reserve Bank of St. Louis) and the US Bureau of Labor Statistics. They are in the
public domain, were compiled by Skipper Seabold, and ship with statsmodels, which this script needs.

    python examples/make_economy.py [FILE]
"""

import sys
import warnings
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from statsmodels.datasets import macrodata
from statsmodels.tools.sm_exceptions import ModelWarning
from statsmodels.tsa.api import ARIMA, VAR, Holt
from statsmodels.tsa.forecasting.theta import ThetaModel

SERIES = {
    "gdp": "realgdp",  # billions of 2005 dollars a year, like the next two
    "consumption": "realcons",
    "investment": "realinv",
    "prices": "cpi",  # 1982 to 1984 is 100
    "unemployment": "unemp",  # per cent, like the next
    "interest": "tbilrate",
}
FIRST_CUTOFF, WINDOW, HORIZON = date(1990, 1, 1), 80, 4
STEPS = np.arange(1, HORIZON + 1)


def one_series_models(past: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "naive": np.full(HORIZON, past[-1]),
        "drift": past[-1] + np.diff(past).mean() * STEPS,
        "ets": Holt(past, damped_trend=True, initialization_method="estimated").fit().forecast(HORIZON),
        "theta": ThetaModel(past, deseasonalize=False).fit().forecast(HORIZON).to_numpy(),
        "arima": ARIMA(past, order=(1, 1, 1), trend="t").fit().forecast(HORIZON),
    }


def vector_autoregression(past: np.ndarray) -> np.ndarray:
    """Steps × series, from two lags of every series' changes."""
    changes = np.diff(past, axis=0)
    return past[-1] + VAR(changes).fit(2).forecast(changes[-2:], HORIZON).cumsum(axis=0)


def backtest() -> pl.DataFrame:
    data = macrodata.load_pandas().data
    values = data[list(SERIES.values())].to_numpy()
    outcomes = np.vstack([values, np.full((HORIZON, len(SERIES)), np.nan)])
    quarters = [date(int(data.year[0]) + step // 4, step % 4 * 3 + 1, 1) for step in range(len(outcomes))]
    windows = []
    for last in range(quarters.index(FIRST_CUTOFF), len(values)):
        past = values[last + 1 - WINDOW : last + 1]
        joint = vector_autoregression(past)
        for column, name in enumerate(SERIES):
            keys = {"series": name, "cutoff": quarters[last], "time": [quarters[last + step] for step in STEPS]}
            forecasts = {**one_series_models(past[:, column]), "var": joint[:, column]}
            windows.append(pl.DataFrame({**keys, "y": outcomes[last + STEPS, column], **forecasts}))
    return pl.concat(windows).fill_nan(None).with_columns(pl.col(pl.Float64).round(2))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ModelWarning)  # a fit that has not converged is used as it stands
    backtest().write_csv(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("economy.csv"))
