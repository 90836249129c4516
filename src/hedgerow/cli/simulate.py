"""`hedgerow simulate`: its flags."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from hedgerow.cli.flags import LEARNER_NAMES, READING, Decimal, Encoding, Sheet, listed, option, reading_options

_GAME, _RUNS, _OUTPUT = "What to play", "Runs", "Output"
_LEARNERS = f"{LEARNER_NAMES} Differences are from the first. Default: exp3,tsallis-inf."
_ENVIRONMENTS = (
    "stochastic, small-loss, drifting, switch (the default four), alternating, adaptive, best-loss:N or advice:N. "
    "For the convex learners also linear, regression, classification and subsets:N."
)
_SWITCHES = "Measure regret against a best arm that may change this often. Default: 0."

Seed = Annotated[int, option(_RUNS, "N", "Where all the randomness comes from. Default: 0.")]
Scheduler = Annotated[str | None, option(_RUNS, "ADDRESS", "Run on this Dask cluster. Default: all cores.")]
Quiet = Annotated[bool, option(_OUTPUT, " ", "Show no progress.", "--quiet")]
Out = Annotated[Path | None, option(_OUTPUT, "FILE", "Write the data: .csv, .tsv, .parquet, .xlsx, or - to print CSV.")]
Report = Annotated[Path | None, option(_OUTPUT, "FILE.html", "Write a report with figures.")]
AsJson = Annotated[bool, option(_OUTPUT, " ", "Print the summary as JSON.", "--json")]


def simulate(
    learners: Annotated[list[str] | None, option(_GAME, "NAME,...", _LEARNERS)] = None,
    environments: Annotated[list[str] | None, option(_GAME, "NAME,...", _ENVIRONMENTS)] = None,
    losses: Annotated[
        str | None, option(_GAME, "FILE", "Your own losses: a row for each round and a column for each arm.")
    ] = None,
    rounds: Annotated[int | None, option(_GAME, "N", "Default: 10000, or all the rows of the table.")] = None,
    arms: Annotated[int | None, option(_GAME, "N", "For the named environments. Default: 10.")] = None,
    delay: Annotated[int, option(_GAME, "N", "Rounds played before a round's feedback arrives. Default: 0.")] = 0,
    batch: Annotated[int, option(_GAME, "N", "Rounds whose feedback arrives together. Default: 1.")] = 1,
    switches: Annotated[str, option(_GAME, "N|any", _SWITCHES)] = "0",
    seeds: Annotated[int, option(_RUNS, "N", "How many runs each mean is taken over. Default: 20.")] = 20,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    points: Annotated[int, option(_OUTPUT, "N", "How many rounds each curve keeps. Default: 100.")] = 100,
    confidence: Annotated[float, option(_OUTPUT, "LEVEL", "Of the intervals. Default: 0.95.")] = 0.95,
    out: Out = None,
    report: Report = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
    bounds: Annotated[
        tuple[float, float], option(READING, "LOW HIGH", "The least and the greatest loss. Default: 0 1.")
    ] = (0, 1),
    ignore: Annotated[list[str] | None, option(READING, "COL,...", "Columns that are no arms.")] = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Play learners against environments over many seeds, and set their regret beside its guarantee.

    Try: hedgerow simulate --learners exp3,tsallis-inf --environments drifting --report report.html
    """
    from hedgerow.cli import simulate_job as job

    to = job.destinations(out, report, as_json, losses)
    reading = {**reading_options(decimal, sheet, encoding), "bounds": bounds, "ignore": listed(ignore)}
    if losses is None and (tuple(bounds) != (0, 1) or ignore or sheet or encoding or decimal):
        raise ValueError(
            "--bounds, --ignore, --sheet, --decimal and --encoding describe a table; name it with --losses"
        )
    options = {
        "rounds": rounds, "arms": arms, "seeds": seeds, "seed": seed, "points": points, "confidence": confidence,
        "delay": delay, "batch": batch, "switches": int(switches) if switches.isdecimal() else switches.lower(),
        "scheduler": scheduler, "progress": not quiet,
    }  # fmt: skip
    job.run_simulation(listed(learners), listed(environments), losses, reading, options, to)
