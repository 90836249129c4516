"""`combine` on real statsforecast output: checks that raise if they fail, then accuracy and time.

statsforecast needs pandas 2, so this file runs itself in an environment of its own, which it builds on first use.
"""

from __future__ import annotations

import dataclasses
import json
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from harness import Row, race

import hedgerow as hr

REPOSITORY = Path(__file__).parents[1]
HORIZON, LEVELS = 6, [0.025, 0.1, 0.5, 0.9, 0.975]


def history():
    """El Niño temperatures, cut into series of up to twenty years."""
    table = pl.read_csv(REPOSITORY / "examples" / "el_nino.csv", try_parse_dates=True)
    era = (pl.col("time").dt.year() // 20 * 20).cast(pl.String)
    return table.select(unique_id=era, ds=pl.col("time").cast(pl.Datetime("ns")), y="y").drop_nulls()


def forecaster(frequency):
    from statsforecast import StatsForecast, models

    members = [models.Naive(), models.SeasonalNaive(12), models.HistoricAverage(), models.RandomWalkWithDrift()]
    return StatsForecast(members, freq=frequency)


def as_polars(frame):
    return frame if isinstance(frame, pl.DataFrame) else pl.from_pandas(frame)


def check_no_look_ahead(table, combined):
    """Spoiling the outcomes after a time must change the forecasts with later cutoffs, and no others."""
    moment = pl.col("cutoff").quantile(0.5, "lower")  # the same for all series, since they learn from each other
    spoilt = table.with_columns(y=pl.when(pl.col("ds") > moment).then(pl.col("y") + 1).otherwise("y"))
    changed, later = hr.combine(spoilt).frame["combined"] != combined, table.select(pl.col("cutoff") > moment)["cutoff"]
    assert not changed.filter(~later).any() and changed.filter(later).mean() > 0.9


def check_future(table, combined, future, past):
    """Rows with no outcome get forecasts, and leave the others alone."""
    future = future.join(past.group_by("unique_id").agg(cutoff=pl.col("ds").max()), on="unique_id")
    both = hr.combine(pl.concat([table, future], how="diagonal_relaxed")).frame["combined"]
    assert both[: len(table)].equals(combined) and both[len(table) :].is_finite().sum() == len(future)


def check_command(output, expected):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder) / "in.csv", Path(folder) / "out.csv"
        output.write_csv(source) if isinstance(output, pl.DataFrame) else output.to_csv(source)
        for options, frame in expected:
            command = [sys.executable, "-m", "hedgerow", "combine", source, "--out", target, *options]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            ours, written = (table.select("^combined.*$") for table in (frame, pl.read_csv(target)))
            np.testing.assert_allclose(written, ours, rtol=1e-9)


def measure(library) -> Iterator[Row]:
    past = history()
    given, model = (past, forecaster("1mo")) if library == "Polars" else (past.to_pandas(), forecaster("MS"))

    def cross_validate():
        return model.cross_validation(df=given, h=HORIZON, step_size=1, n_windows=90, level=[80, 95])

    output = cross_validate()
    points, quantiles = hr.combine(output), hr.combine(output, quantiles="all")
    table, frames = as_polars(output), [as_polars(result.frame) for result in (points, quantiles)]
    assert type(points.frame) is type(quantiles.frame) is type(output)
    assert table.select("unique_id", "ds").is_duplicated().any(), "the windows should overlap"
    assert frames[0].drop("combined").equals(table)
    assert points.weights.experts == tuple(str(member) for member in model.models)
    assert quantiles.columns == tuple(f"combined-q{level}" for level in LEVELS)
    assert (np.diff(frames[1].select(quantiles.columns).to_numpy()) >= 0).all()
    check_no_look_ahead(table, frames[0]["combined"])
    check_future(table, frames[0]["combined"], as_polars(model.forecast(df=given, h=HORIZON, level=[80, 95])), past)
    check_command(output, [([], frames[0]), (["--quantiles", "all"], frames[1])])

    ours, theirs = race(lambda: hr.combine(output), cross_validate, rounds=len(table))
    yield Row(f"`combine`, a row of a {library} frame of {len(table):,}", ours, "the cross-validation itself", theirs)
    if library == "Polars":
        for name, scores in (("square", points.scores), ("pinball", quantiles.scores)):
            for peer in (scores.average, scores.best_expert):
                yield Row(f"mean {name} loss", scores.combined.loss, peer.name, peer.loss, unit="")


def rows() -> Iterator[Row]:
    folder = Path(tempfile.gettempdir()) / f"hedgerow-statsforecast-{sys.version_info.minor}"
    python = Path(sysconfig.get_path("scripts", "venv", {"base": folder})) / Path(sys.executable).name
    if not python.exists():
        venv.create(folder, with_pip=True)
    install = [python, "-m", "pip", "install", "-q", "--no-compile", "statsforecast==2.1.1", "-e", REPOSITORY]
    subprocess.run(install, check=True, stdout=sys.stderr)
    for line in subprocess.check_output([python, __file__], text=True).splitlines():
        yield Row(**json.loads(line))


if __name__ == "__main__":
    for library in ("pandas", "Polars"):
        for row in measure(library):
            print(json.dumps(dataclasses.asdict(row)))
