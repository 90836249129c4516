"""`hedgerow audit`: its flags."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.combine import _option

_LEARNER, _CLAIM, _EFFORT, _OUTPUT = "Learner", "Claim", "Losses and search", "Output"
FAILED = 3
"""The exit status when the audit finds against the learner. Bad input gives 1."""


def audit(
    learner: Annotated[
        str,
        typer.Argument(
            metavar="LEARNER",
            help="hedge, a potential such as frechet, exp3, tsallis-inf, exp4, ftl, ogd, objective-perturbation, "
            "combinatorial, a saved learner's file, or your own as FILE.py:NAME.",
        ),
    ] = "hedge",
    experts: Annotated[int | None, _option(_LEARNER, "N", "How many experts, arms or dimensions. Default: 5.")] = None,
    potential: Annotated[str | None, _option(_LEARNER, "NAME", "The potential of experts or a bandit.")] = None,
    scale: Annotated[float | None, _option(_LEARNER, "X", "A fixed scale. Default: tuned to the rounds.")] = None,
    level: Annotated[float | None, _option(_CLAIM, "X", "The level to test. Default: the learner's own.")] = None,
    gamma: Annotated[float | None, _option(_CLAIM, "X", "Measure the Tsallis max-divergence, for X above 1.")] = None,
    delta: Annotated[float | None, _option(_CLAIM, "X", "Measure the approximate max-divergence.")] = None,
    per_norm: Annotated[
        bool | None, _option(_CLAIM, " ", "Whether the level is per unit of loss.", "--per-norm/--absolute")
    ] = None,
    losses: Annotated[str | None, _option(_EFFORT, "FILE", "A table with a column of losses for each expert.")] = None,
    ignore: Annotated[list[str] | None, _option(_EFFORT, "COL", "A column of that table to leave out.")] = None,
    rounds: Annotated[int, _option(_EFFORT, "T", "Random rounds, if there is no table. Default: 200.")] = 200,
    search: Annotated[int | None, _option(_EFFORT, "STEPS", "How many steps the search may try.")] = None,
    samples: Annotated[int, _option(_EFFORT, "N", "Draws that test a sampled witness. Default: 100000.")] = 100_000,
    seed: Annotated[int, _option(_EFFORT, "N", "For the losses, the search and the draws. Default: 0.")] = 0,
    report: Annotated[Path | None, _option(_OUTPUT, "FILE.html", "Write a report with figures.")] = None,
    as_json: Annotated[bool, _option(_OUTPUT, " ", "Print the result as JSON.", "--json")] = False,
) -> None:
    """Measure a learner's one-step stability, and search for losses that break its claim. Exits with 3 if they do.

    Try: hedgerow audit frechet --report audit.html
    """
    from hedgerow.cli.audit_job import Recipe, run

    claim = {"level": level, "gamma": gamma, "delta": delta, "per_norm": per_norm, "search": search, "samples": samples}
    recipe = Recipe(learner, experts, potential, scale, rounds, seed)
    if not run(recipe, losses, ignore or [], claim, report, as_json).passed:
        raise typer.Exit(FAILED)
