"""Cut examples/economy.csv into the files that a scheduled job would have met in 2009.

    python examples/make_runs.py [FOLDER]

`backtest.csv` is the table as it stood after the first quarter. Each later quarter brings a file of new forecasts, and
a file of outcomes.
"""

import sys
from datetime import date
from pathlib import Path

import polars as pl

START, LATER = date(2009, 1, 1), {"q2": date(2009, 4, 1), "q3": date(2009, 7, 1)}


def write_runs(folder: Path) -> None:
    table = pl.read_csv(Path(__file__).with_name("economy.csv"), try_parse_dates=True)
    folder.mkdir(exist_ok=True)
    known_then = pl.when(pl.col("time") <= START).then("y")
    table.filter(pl.col("cutoff") <= START).with_columns(y=known_then).write_csv(folder / "backtest.csv")
    for name, quarter in LATER.items():
        table.filter(cutoff=quarter).drop("y").write_csv(folder / f"forecasts-{name}.csv")
        outcomes = table.filter(time=quarter).select("series", "time", "y").unique(maintain_order=True)
        outcomes.write_csv(folder / f"actuals-{name}.csv")
    print(f"Wrote {1 + 2 * len(LATER)} files to {folder}")


if __name__ == "__main__":
    write_runs(Path(sys.argv[1] if len(sys.argv) > 1 else "runs"))
