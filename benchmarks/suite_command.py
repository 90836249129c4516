"""`hedgerow combine` on large files, as whole processes, against Polars reading and writing the same file."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from harness import Row

ROWS, EXPERTS, TURNS = 1_000_000, 20, 3
COPY = "import sys, polars as pl; pl.read_{0}(sys.argv[1], {1}).write_{0}(sys.argv[2])"
READ_HUB = "import sys, polars as pl; pl.scan_csv(sys.argv[1], schema_overrides={'location': pl.String}).collect()"
# A child starts with its parent's peak memory, so a small process must start the one measured.
WATCH = """
import os, resource, subprocess, sys, time
if sys.argv[1]:
    os.sched_setaffinity(0, map(int, sys.argv[1].split(",")))
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
wall, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, wall)
"""


def table(rows: int, experts: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    outcomes = 100 + 10 * np.sin(np.arange(rows) / 50) + rng.normal(size=rows)
    forecasts = {f"model_{at}": outcomes + rng.normal(rng.normal(), 1 + at / 10, rows) for at in range(experts)}
    times = np.datetime64("2020-01-01", "us") + np.arange(rows) * np.timedelta64(1, "m")
    return pl.DataFrame({"time": times, "y": outcomes, **forecasts})


def panel(series: int, cutoffs: int, horizon: int, experts: int) -> pl.DataFrame:
    rng, first = np.random.default_rng(1), np.datetime64("2024-01-01")
    number, cutoff, ahead = np.indices((series, cutoffs, horizon)).reshape(3, -1)
    outcomes = rng.normal(100, 10, (series, cutoffs + horizon))[number, cutoff + ahead]
    forecasts = {f"model_{at}": outcomes + rng.normal(at / 9, 1 + at / 5, len(outcomes)) for at in range(experts)}
    keys = {"unique_id": "item_" + pl.Series(number).cast(pl.String), "ds": first + cutoff + ahead + 1}
    return pl.DataFrame({**keys, "cutoff": first + cutoff, "y": outcomes, **forecasts})


def with_intervals(frame: pl.DataFrame) -> pl.DataFrame:
    models, ends = pl.col("^model_.*$"), {"lo-95": -4, "lo-80": -2.6, "hi-80": 2.6, "hi-95": 4}
    return frame.with_columns((models + shift).name.suffix(f"-{end}") for end, shift in ends.items())


def save(frame: pl.DataFrame, path: Path, **options: object) -> Path:
    if path.suffix == ".csv":
        frame.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S", **options)
    else:
        frame.write_parquet(path)
    return path


def cost(*commands: list[object], all_cores: bool = False) -> np.ndarray:
    """Each Python command's least CPU seconds, peak megabytes and seconds by the clock, taking turns.

    The least leaves compiling out.
    """
    cores = os.environ.get("HEDGEROW_ALL_CORES", "") if all_cores else ""
    installed = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # an installed program has its bytecode

    def once(command: list[object]) -> list[float]:
        words = [sys.executable, "-c", WATCH, cores, sys.executable, *map(str, command)]
        return [float(figure) for figure in subprocess.check_output(words, env=installed).split()]

    return np.min([[once(command) for command in commands] for _ in range(TURNS)], axis=0)


def combine(path: Path, *flags: object) -> list[object]:
    return ["-m", "hedgerow", "combine", path, "--out", path.with_stem("out"), *flags]


def save_hub(folder: Path, models: int = 25, rounds: int = 66) -> int:
    """A hub of 53 locations, 5 horizons and 23 levels, with each week's outcomes as they were revised."""
    rng, first = np.random.default_rng(0), date(2024, 1, 6)
    locations = pl.DataFrame({"location": [f"{at:02}" for at in range(1, 54)], "target": "admissions"})
    levels = pl.DataFrame({"output_type": "quantile", "output_type_id": np.linspace(0.06, 0.94, 23).round(2)})
    tasks = locations.join(pl.DataFrame({"horizon": range(-1, 4)}), how="cross").join(levels, how="cross")
    days = [first + timedelta(weeks=at) for at in range(rounds)]
    for model in range(models):
        (own := folder / "model-output" / f"team{model}-model").mkdir(parents=True)
        for day in days:
            value = 100 + 40 * pl.col("output_type_id") + rng.normal(model / 5, 9, tasks.height // 23).repeat(23)
            dates = {"reference_date": day, "target_end_date": pl.lit(day) + pl.duration(weeks="horizon")}
            tasks.with_columns(**dates, value=value).write_csv(own / f"{day}-{own.name}.csv")
    versions = [(day, later + timedelta(days=4)) for day in days for later in days if later >= day]
    series = pl.DataFrame(versions, ["target_end_date", "as_of"], orient="row").join(locations, how="cross")
    (folder / "target-data").mkdir()
    series = series.with_columns(observation=rng.normal(120, 9, series.height).round())
    series.write_parquet(folder / "target-data" / "time-series.parquet")
    return models * rounds * tasks.height


def hub_row() -> Row:
    with tempfile.TemporaryDirectory() as name:
        size, read = save_hub(Path(name)), ["-c", READ_HUB, f"{name}/model-output/*/*.csv"]
        ours, theirs = cost(["-m", "hedgerow", "combine", name, "--out", Path(name, "out.csv")], read)
    return Row(f"combine --out, a hub of {size:,} rows", ours[0], "Polars, only to read it", theirs[0], 1 / 3, "s")


def against_polars(kind: str, path: Path, *flags: object, reading: str = "") -> Iterator[Row]:
    """`reading` has the options that Polars needs for the file."""
    commands = combine(path, *flags), ["-c", COPY.format(path.suffix[1:], reading), path, path.with_stem("copy")]
    work, peer = f"combine --out, {ROWS:,} × {EXPERTS}, {kind}", "Polars, read and write"
    ours, theirs = cost(*commands)
    yield Row(work, ours[0], peer, theirs[0], 1 / 1.5, "s")
    ours, theirs = cost(*commands, all_cores=True)
    yield Row("the same on all cores, by the clock", ours[2], peer, theirs[2], 1 / 1.5, "s")
    yield Row("its peak memory", ours[1], "the numbers' size", ROWS * (EXPERTS + 1) * 8 / 1e6, 1 / 5, "MB")


def panel_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        text, packed, frame = Path(name, "panel.csv"), Path(name, "panel.parquet"), panel(ROWS // 200, 25, 8, EXPERTS)
        yield from against_polars("a panel, Parquet", save(frame, packed))
        counts = frame.with_columns(pl.col(pl.Float64).cast(pl.Int64))
        yield from against_polars("a panel of counts, CSV", save(counts, text))
        quantiles = with_intervals(panel(ROWS // 200, 25, 8, EXPERTS // 5))
        yield from against_polars("4 models' 5 quantiles, Parquet", save(quantiles, packed), "--quantiles", "all")


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder, frame = Path(name), table(ROWS, EXPERTS)
        european = save(frame, folder / "large.csv", separator=";", decimal_comma=True, float_precision=4)
        yield from against_polars("CSV with decimal commas", european, reading="separator=';', decimal_comma=True")
        for kind, form, digits in (("CSV", "csv", None), ("CSV to 3 places", "csv", 3), ("Parquet", "parquet", None)):
            path = save(frame, folder / f"large.{form}", float_precision=digits)
            yield from against_polars(kind, path)

        report = folder / "report.html"
        tenth = save(frame.head(ROWS // 10), folder / "tenth.parquet")
        small = save(frame.head(1000), folder / "small.csv")
        ours, reported, shorter, start = cost(
            combine(path), combine(path, "--report", report), combine(tenth), combine(small)
        )
        yield Row("Parquet, with --report", reported[0], "without", ours[0], unit="s")
        yield Row("size of that report", report.stat().st_size / 1e6, unit="MB")
        yield Row("Parquet, all the rows", ours[0], "ten runs on a tenth of the rows", 10 * shorter[0], 1, "s")
        yield Row(f"combine --out, 1,000 × {EXPERTS}, CSV", start[0], unit="s")
    yield from panel_rows()
    yield hub_row()
