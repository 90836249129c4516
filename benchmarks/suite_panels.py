"""The default combination on panels: accuracy, intervals, true peaks, speed and scale.

With `--data`, the panels are the Parquet files in the folder's `arena/`, laid out as `panel_peers` says.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import polars as pl
from harness import Row, race
from panel_peers import Panel, greedy_ensemble, median_plus_residuals, pinball

import hedgerow as hr

LEVELS = np.array([0.025, 0.1, 0.5, 0.9, 0.975])
SHARE, LARGE = "of the median's error", 20_000
CUTOFFS, HORIZONS, MODELS = 12, 6, 8


def issued(panel, **options):
    result = hr.combine(panel.frame, **options)
    return result.frame.select(result.columns).to_numpy().squeeze()


def accuracy_and_speed_rows(panels) -> Iterator[Row]:
    ours, greedy, by_mlpol, speeds = {}, {}, {}, {}
    for name, panel in panels.items():
        start = time.process_time()
        theirs = greedy_ensemble(panel)
        seconds = time.process_time() - start
        speeds[name] = seconds / (race(lambda panel=panel: hr.combine(panel.frame))[0] / 1e6)
        ours[name], greedy[name] = panel.share_of_median(issued(panel)), panel.share_of_median(theirs)
        by_mlpol[name] = panel.share_of_median(issued(panel, method="mlpol"))
        yield Row(name, ours[name], "greedy ensemble", greedy[name], unit=SHARE)
    mean = geometric_mean(ours.values())
    yield Row("geometric mean", mean, "the median", 1, 1 / 0.945, SHARE)
    yield Row("the same", mean, "greedy ensemble", geometric_mean(greedy.values()), 1, SHARE)
    yield Row("the middle panel", median(ours.values()), "mlpol", median(by_mlpol.values()), 1, SHARE)
    yield Row("the worst panel", max(ours.values()), "the median", 1, 1 / 1.01, SHARE)
    yield Row("time, geometric mean", 1, "greedy ensemble", geometric_mean(speeds.values()), 20, "")
    closest = min((name for name, panel in panels.items() if panel.frame.height > LARGE), key=speeds.get)
    yield Row(f"time, the closest panel over {LARGE:,} rows ({closest})", 1, "greedy ensemble", speeds[closest], 10, "")


def interval_rows(panels) -> Iterator[Row]:
    """The first quarter of the cutoffs is left out. An outcome within a thousandth of a deviation counts as inside."""
    covered, shares = {80: [], 95: []}, []
    for panel in (panel for panel in panels.values() if panel.levels is None):
        cutoffs = np.unique(panel.cutoffs)
        rows = (panel.cutoffs >= cutoffs[len(cutoffs) // 4]) & (panel.deviations > 0)
        ours, theirs = (
            (panel.outcomes[:, None] - quantiles)[rows] / panel.deviations[rows, None]
            for quantiles in (issued(panel, quantiles=LEVELS), median_plus_residuals(panel, LEVELS))
        )
        for width, edge in ((80, 1), (95, 0)):
            covered[width].append(100 * np.mean((ours[:, edge] > -1e-3) & (ours[:, -1 - edge] < 1e-3)))
        shares.append(pinball(ours, LEVELS).mean() / pinball(theirs, LEVELS).mean())
    for width, each in covered.items():
        span = f"{min(each):.0f} to {max(each):.0f}"
        yield Row(f"{width}% intervals from points cover, on the middle panel (all: {span})", median(each), unit="%")
    yield Row("their pinball loss", geometric_mean(shares), "median + past errors", 1, 1 / 0.97, "of its loss")


def peak_rows() -> Iterator[Row]:
    """One model of four foresees rare peaks of 5 to 50 times the others' error."""
    for name, usual_error in (("the best", 2.0), ("no better than the rest", 3.0)):
        shares = []
        for seed in range(40):
            generator = np.random.default_rng(seed)
            peaks = generator.uniform(15, 150) * (generator.random(4000) < 0.005)
            forecasts = generator.normal(100, [usual_error, 3, 3, 3], (4000, 4)) + np.outer(peaks, [1, 0, 0, 0])
            outcomes = generator.normal(100, 1, 4000) + peaks
            ours, theirs = (
                hr.Combiner(4, method=method).run(forecasts, outcomes).losses.mean() for method in ("auto", "mlpol")
            )
            shares.append(ours / theirs)
        for summary, value in (("median", median(shares)), ("worst", max(shares))):
            yield Row(
                f"rare peaks, from a model that is otherwise {name}: {summary} of 40",
                value,
                "mlpol",
                1,
                1 / 1.1,
                "of its MSE",
            )


def large_panel(series):
    generator = np.random.default_rng(0)
    number, cutoff, step = (axis.ravel() for axis in np.indices((series, CUTOFFS, HORIZONS), np.int32))
    sizes = generator.lognormal(3, 1, series)
    outcomes = (sizes[:, None] * generator.normal(10, 1, (series, CUTOFFS + HORIZONS)))[number, cutoff + step]
    models = {f"model{k}": outcomes + sizes[number] * generator.normal(0, 1 + k / 8, len(step)) for k in range(MODELS)}
    names = pl.Series([f"series {k}" for k in range(series)]).gather(number)
    frame = pl.DataFrame({"unique_id": names, "ds": cutoff + step + 1, "cutoff": cutoff, "y": outcomes, **models})
    return frame.with_columns(pl.col("ds", "cutoff").cast(pl.Date))


def kilobytes(field):
    return int(next(line for line in Path("/proc/self/status").read_text().splitlines() if field in line).split()[1])


def measure(series):
    """In a process of its own: seconds by the clock for the median and for us, and the MB that our run adds."""
    frame = large_panel(series)
    hr.combine(frame.head(100_000))
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = kilobytes("VmRSS")
    hr.combine(frame)
    added, matrix = (kilobytes("VmHWM") - before) / 1000, frame.select("^model.*$").to_numpy(order="c")
    times = race(lambda: np.median(matrix, axis=1), lambda: hr.combine(frame), clock=time.perf_counter)
    print(json.dumps([times[0] / 1e6, times[1] / 1e6, added]))


def measured(series, cores):
    command = [sys.executable, __file__, str(series)]
    output = subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, cores))
    return json.loads(output)


def scale_rows() -> Iterator[Row]:
    cores = [int(core) for core in os.environ["HEDGEROW_ALL_CORES"].split(",")][:2]
    (by_median, both, memory), (_, alone, _) = measured(LARGE, cores), measured(LARGE, cores[:1])
    _, tenfold, tenfold_memory = measured(10 * LARGE, cores)
    size, numbers = (
        f"{LARGE:,} series × {CUTOFFS} cutoffs × {HORIZONS} horizons × {MODELS} models",
        LARGE * CUTOFFS * HORIZONS * (MODELS + 1) * 8e-6,
    )
    yield Row(f"{size}, by the clock", both, "NumPy's row-wise median", by_median, 1 / 5, "s")
    yield Row("the same", both, "one core", alone, 1.6, "s")
    yield Row("the memory that it adds", memory, "the numbers' size", numbers, 1 / 5, "MB")
    yield Row("ten times the series", tenfold, "10 × the time", 10 * both, 1 / 1.2, "s")
    yield Row("the memory that it adds", tenfold_memory, "10 × the memory", 10 * memory, 1 / 1.2, "MB")


def rows() -> Iterator[Row]:
    if "HEDGEROW_DATA" in os.environ:
        paths = sorted(Path(os.environ["HEDGEROW_DATA"], "arena").glob("*.parquet"))
        panels = {path.stem: Panel(pl.read_parquet(path)) for path in paths}
        yield from accuracy_and_speed_rows(panels)
        yield from interval_rows(panels)
    yield from peak_rows()
    if sys.platform == "linux":
        yield from scale_rows()


if __name__ == "__main__":
    measure(int(sys.argv[1]))
