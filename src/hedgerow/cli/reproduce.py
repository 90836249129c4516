"""`hedgerow reproduce`: its flags."""

from __future__ import annotations

from typing import Annotated

import typer

from hedgerow.cli.flags import listed, option
from hedgerow.cli.simulate import AsJson, Out, Quiet, Report, Scheduler, Seed


def reproduce(
    theorems: Annotated[
        list[str] | None,
        typer.Argument(metavar="[THEOREM]...", help="Such as 3.6, 4.2, 4.3.2 or lecture-1. Default: all."),
    ] = None,
    seeds: Annotated[int, option("Runs", "N", "How many runs each mean is taken over. Default: 16.")] = 16,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    out: Out = None,
    report: Report = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Run each theorem of the two papers as an experiment. The exit status is 1 if any fails."""
    from hedgerow.cli import simulate_job as job

    options = {"seeds": seeds, "seed": seed, "scheduler": scheduler, "progress": not quiet}
    if not job.run_reproduction(listed(theorems), options, job.destinations(out, report, as_json, None)):
        raise typer.Exit(1)
