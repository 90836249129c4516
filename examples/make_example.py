"""Write examples/el_nino.csv: a real series, and five simple forecasts of each month made a month before.

The series is the monthly mean sea surface temperature, in °C, of the Pacific off Peru and Ecuador (the Niño 1+2
region), 1950 to 2010. It is from the ERSST.V3B data set of the US National Oceanic and Atmospheric Administration, is
in the public domain, and ships with statsmodels.

    python examples/make_example.py [FILE]
"""

import sys
from datetime import date
from pathlib import Path

import polars as pl
from statsmodels.datasets import elnino


def example() -> pl.DataFrame:
    years = elnino.load_pandas().data
    temperatures = [*years.drop(columns="YEAR").to_numpy().ravel().tolist(), None]  # the last month is still to come
    months = [date(int(years.YEAR.min()) + month // 12, month % 12 + 1, 1) for month in range(len(temperatures))]
    y = pl.col("y")
    normal = pl.mean_horizontal(y.shift(12 * back) for back in range(1, 11))
    forecasts = {
        "last_month": y.shift(1),
        "last_year": y.shift(12),
        "ten_year_normal": normal,
        "trend": 2 * y.shift(1) - y.shift(2),
        "same_anomaly": normal + (y - normal).shift(1),
    }
    table = pl.DataFrame({"time": months, "y": temperatures}).with_columns(**forecasts)
    return table.slice(120).with_columns(pl.col(pl.Float64).round(2))


if __name__ == "__main__":
    example().write_csv(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("el_nino.csv"))
