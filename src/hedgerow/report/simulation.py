"""The report of a simulation: regret against its guarantee, in each environment."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hedgerow.report.page import PALETTE, Page, Section, Table, label, legend, new_figure, styled
from hedgerow.report.verdicts import curve_table, game_of, simulation_verdict, timing_of
from hedgerow.simulation.result import Curve, Simulation, mean_and_margin
from hedgerow.support.checks import Floats

MOST_FIGURES, MOST_POINTS = 24, 500


def _draw(axes: Axes, curve: Curve, colour: str, mean: Floats, margin: Floats) -> None:
    step = math.ceil(len(curve.rounds) / MOST_POINTS)
    kept = slice((len(curve.rounds) - 1) % step, None, step)
    rounds, mean, margin = curve.rounds[kept], mean[kept], margin[kept]
    marker = "o" if len(rounds) < 20 else None
    axes.plot(rounds, mean, color=colour, marker=marker, markersize=3, label=label(curve.learner))
    axes.fill_between(rounds, mean - margin, mean + margin, color=colour, alpha=0.18, lw=0)


def _figure(curves: Sequence[Curve], confidence: float) -> Figure:
    """Regret; then its share of the guarantee if all have one, and otherwise the paired differences."""
    figure, (regret, second) = new_figure(3.1, ncols=2)
    are_shares = len(curves) == 1 or all(curve.guarantee[-1] > 0 for curve in curves)
    for curve, colour in zip(curves, PALETTE, strict=False):
        _draw(regret, curve, colour, curve.regret, curve.margin)
        if are_shares:
            guarantee = np.where(curve.guarantee > 0, curve.guarantee, np.nan)
            _draw(second, curve, colour, curve.regret / guarantee, curve.margin / guarantee)
        else:
            _draw(second, curve, colour, *mean_and_margin(curve.regrets - curves[0].regrets, confidence))
    if are_shares:
        second.axhline(1, color="black", ls="--", lw=1, label="guarantee")
    regret.set(xlabel="round", ylabel="regret")
    caption = "regret / guarantee" if are_shares else "regret less the first learner's"
    second.set(xlabel="round", ylabel=caption, xlim=regret.get_xlim())
    for axes in (regret, second):
        axes.locator_params(axis="x", nbins=5, integer=True)
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    legend(second)
    return figure


def simulation_report(result: Simulation, title: str = "Simulation") -> Page:
    """A page that displays in a notebook, and has `.save(path)` and `.figures`."""
    environments: dict[str, list[Curve]] = {}
    for curve in result.curves:
        environments.setdefault(curve.environment, []).append(curve)
    sections: list[Section] = []
    with styled():
        for name, curves in environments.items():
            drawn = len(sections) < MOST_FIGURES
            header, rows = curve_table(curves, result.confidence)
            notes = (
                [f"The figure shows the first {len(PALETTE)} learners."] if drawn and len(curves) > len(PALETTE) else []
            )
            text = f"{game_of(curves)}."
            figure = _figure(curves, result.confidence) if drawn else None
            sections.append(Section(name, text, figure=figure, table=Table(header, rows, labels=2), notes=notes))
    meaning = (
        "Regret is the learner's expected loss less that of the rival named above, averaged over the seeds. Bands are "
        f"{100 * result.confidence:g}% intervals of that mean, each for one round. A guarantee bounds the expected "
        "regret, so a single run can exceed it, and is shown only where it holds for this rival and this feedback. "
        "Learners meet the same losses in each run, unless an adversary answers each, so the last column is a paired "
        "difference from the first learner. Where its interval leaves out 0, the two differ."
    )
    verdict, good = simulation_verdict(result)
    learners = len(result.curves) // len(environments)
    facts = {"Learners": learners, "Environments": len(environments), "Seeds": result.seeds}
    return Page(
        title, subtitle=f"Seed {result.seed}, {timing_of(result)}", verdict=verdict, good=good,
        facts=[(caption, f"{count:,}") for caption, count in facts.items()],
        sections=[*sections, Section("How to read this", meaning)],
    )  # fmt: skip
