"""`hedgerow audit`: its flags."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.flags import LEARNER_NAMES, READING, Decimal, Encoding, Sheet, listed, option, reading_options

_LEARNER, _CLAIM, _EFFORT, _OUTPUT = "Learner", "Claim", "Losses and search", "Output"
FAILED = 3
"""The exit status when the audit finds against the learner. Bad input gives 1."""


def audit(
    learner: Annotated[str, typer.Argument(metavar="LEARNER", help=LEARNER_NAMES)] = "hedge",
    experts: Annotated[int | None, option(_LEARNER, "N", "How many experts, arms or dimensions. Default: 5.")] = None,
    potential: Annotated[str | None, option(_LEARNER, "NAME", "The potential of experts or a bandit.")] = None,
    scale: Annotated[float | None, option(_LEARNER, "X", "A fixed scale. Default: tuned to the rounds.")] = None,
    level: Annotated[float | None, option(_CLAIM, "X", "The level to test. Default: the learner's own.")] = None,
    gamma: Annotated[float | None, option(_CLAIM, "X", "Measure the Tsallis max-divergence, for X above 1.")] = None,
    delta: Annotated[float | None, option(_CLAIM, "X", "Measure the approximate max-divergence.")] = None,
    per_norm: Annotated[
        bool | None, option(_CLAIM, " ", "Whether the level is per unit of loss.", "--per-norm/--absolute")
    ] = None,
    losses: Annotated[str | None, option(_EFFORT, "FILE", "A table with a column of losses for each expert.")] = None,
    rounds: Annotated[int, option(_EFFORT, "T", "Random rounds, if there is no table. Default: 200.")] = 200,
    search: Annotated[int | None, option(_EFFORT, "STEPS", "How many steps the search may try.")] = None,
    samples: Annotated[int, option(_EFFORT, "N", "Draws that test a sampled witness. Default: 100000.")] = 100_000,
    seed: Annotated[int, option(_EFFORT, "N", "For the losses, the search and the draws. Default: 0.")] = 0,
    report: Annotated[Path | None, option(_OUTPUT, "FILE.html", "Write a report with figures.")] = None,
    as_json: Annotated[bool, option(_OUTPUT, " ", "Print the result as JSON.", "--json")] = False,
    ignore: Annotated[list[str] | None, option(READING, "COL,...", "Columns that are no experts.")] = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Measure a learner's one-step stability, and search for losses that break its claim. Exits with 3 if they do.

    Try: hedgerow audit frechet --report audit.html
    """
    from hedgerow.cli.audit_job import Choice, run

    claim = {"level": level, "gamma": gamma, "delta": delta, "per_norm": per_norm, "search": search, "samples": samples}
    recipe = Choice(learner, experts, potential, scale, rounds, seed)
    if losses is None and (ignore or decimal or sheet or encoding):
        raise ValueError("--ignore, --decimal, --sheet and --encoding describe a table; name it with --losses")
    reading = reading_options(decimal, sheet, encoding)
    if not run(recipe, losses, reading, listed(ignore), claim, report, as_json).passed:
        raise typer.Exit(FAILED)
