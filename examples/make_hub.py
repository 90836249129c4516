"""Lay out the forecasts of examples/economy.csv as a small hub, in the hubverse's format.

    python examples/make_hub.py [FOLDER]

Each model stands for a team. Its quantiles are its point forecast plus the quantiles of its own errors, as far as they
were known in that round. As in a real hub, one team joins late, one leaves a target out, and the hub publishes the
teams' median as its own ensemble.
"""

import json
import sys
from datetime import date
from pathlib import Path

import polars as pl

TEAMS = {
    "naive": "hub-baseline",
    "ets": "smooth-ets",
    "theta": "smooth-theta",
    "arima": "lags-arima",
    "var": "lags-var",
}
LEVELS = [0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975]
FIRST_ROUND, LATE_ENTRY = date(1995, 1, 1), date(2000, 1, 1)
TASKS = ["origin_date", "target", "horizon", "target_end_date"]


def read_points() -> pl.DataFrame:
    """A round is named by the first day of the first quarter that it forecasts, and a quarter by its last day."""
    table = pl.read_csv(Path(__file__).with_name("economy.csv"), try_parse_dates=True)
    return table.select(
        origin_date=pl.col("cutoff").dt.offset_by("1q"),
        target="series",
        horizon=pl.col("time").rank().over("series", "cutoff").cast(pl.Int64),
        target_end_date=pl.col("time").dt.offset_by("1q").dt.offset_by("-1d"),
        observation="y",
        **{team: model for model, team in TEAMS.items()},
    )


def quantile_forecasts(points: pl.DataFrame) -> pl.DataFrame:
    long = points.unpivot(index=[*TASKS, "observation"], variable_name="model_id", value_name="point")
    keys, error = ["model_id", "target", "horizon"], pl.col("observation") - pl.col("point")
    rounds = []
    for (day,), issued in long.filter(pl.col("origin_date") >= FIRST_ROUND).group_by("origin_date"):
        known = long.filter(pl.col("target_end_date") < day)
        for level in LEVELS:
            offsets = known.group_by(keys).agg(offset=error.quantile(level, "linear"))
            rounds.append(issued.join(offsets, on=keys).with_columns(output_type_id=level))
    value = (pl.col("point") + pl.col("offset")).clip(lower_bound=0)
    return pl.concat(rounds).select("model_id", *TASKS, "output_type_id", value=value)


def submissions(points: pl.DataFrame) -> pl.DataFrame:
    not_yet = (pl.col("model_id") == "lags-var") & (pl.col("origin_date") < LATE_ENTRY)
    left_out = (pl.col("model_id") == "smooth-theta") & (pl.col("target") == "interest")
    teams = quantile_forecasts(points).filter(~not_yet, ~left_out)
    medians = teams.filter(pl.col("model_id") != "hub-baseline").group_by(*TASKS, "output_type_id")
    ensemble = medians.agg(pl.col("value").median(), model_id=pl.lit("hub-ensemble"))
    rows = pl.concat([teams, ensemble], how="diagonal").sort(*TASKS, "output_type_id")
    return rows.select(
        "model_id", *TASKS, pl.lit("quantile").alias("output_type"), "output_type_id", pl.col("value").round(2)
    )


def tasks_config(rows: pl.DataFrame) -> dict:
    values = rows.with_columns(pl.col(pl.Date).cast(pl.String))
    task = {
        "task_ids": {name: {"required": None, "optional": sorted(values[name].unique())} for name in TASKS},
        "output_type": {
            "quantile": {"output_type_id": {"required": LEVELS}, "value": {"type": "double", "minimum": 0}}
        },
    }
    return {"rounds": [{"round_id_from_variable": True, "round_id": "origin_date", "model_tasks": [task]}]}


def write_hub(folder: Path) -> None:
    points = read_points()
    rows = submissions(points)
    files = rows.partition_by("model_id", "origin_date", as_dict=True)
    for (team, day), submission in files.items():
        path = folder / "model-output" / team / f"{day}-{team}.csv"
        submission.drop("model_id").write_csv(with_folder(path))
    outcomes = points.select("target", "target_end_date", "observation").drop_nulls().unique(maintain_order=True)
    outcomes.write_csv(with_folder(folder / "target-data" / "time-series.csv"))
    with_folder(folder / "hub-config" / "tasks.json").write_text(json.dumps(tasks_config(rows), indent=2))
    print(f"Wrote {len(files)} submissions for {rows['origin_date'].n_unique()} rounds to {folder}")


def with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


if __name__ == "__main__":
    write_hub(Path(sys.argv[1] if len(sys.argv) > 1 else "hub"))
