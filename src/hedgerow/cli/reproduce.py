"""`hedgerow reproduce`: its flags."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.flags import listed, option
from hedgerow.cli.simulate import AsJson, Out, Quiet, Report, Scheduler, Seed


def reproduce(
    theorems: Annotated[
        list[str] | None,
        typer.Argument(metavar="[THEOREM]...", help="Such as 3.6, 4.2, 4.3.2 or lecture-1. Default: all."),
    ] = None,
    quick: Annotated[
        bool, option("Runs", " ", "Run one algorithm and one control in each experiment.", "--quick")
    ] = False,
    seeds: Annotated[
        int | None, option("Runs", "N", "How many seeds each mean is taken over. Default: 16, or 8 with --quick.")
    ] = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    out: Out = None,
    report: Report = None,
    figure: Annotated[
        Path | None,
        option("Output", "FILE", "Draw the first-order theorems beside their controls: .png, .svg or .pdf."),
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> None:
    """Run each theorem of the two papers beside an ordinary algorithm. The exit status is 1 if any fails."""
    from hedgerow.cli.reproduce_job import run_reproduction
    from hedgerow.cli.simulate_job import destinations

    options = {"quick": quick, "seeds": seeds, "seed": seed, "scheduler": scheduler, "progress": not quiet}
    if not run_reproduction(listed(theorems), options, destinations(out, report, as_json, None), figure):
        raise typer.Exit(1)
