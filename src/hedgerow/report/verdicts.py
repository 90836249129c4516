"""What a simulation found, in the words and tables that the terminal and the page share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hedgerow.simulation.result import Curve, Simulation
from hedgerow.support.text import counted, number

Cells = tuple[list[str], list[list[str]]]
"""A header and rows."""


def curve_table(curves: Sequence[Curve], confidence: float) -> Cells:
    """One environment's learners. Each after the first has its paired difference from that one."""
    header = ["learner", "feedback", "regret", f"{100 * confidence:g}% interval", "guarantee"]
    rows = [
        [c.learner, c.feedback, number(c.regret[-1]), _margin(c.margin[-1]), number(c.guarantee[-1])] for c in curves
    ]
    if len(curves) > 1:
        header.append("less the first")
        rows[0].append("")
        for row, curve in zip(rows[1:], curves[1:], strict=True):
            mean, _, margin = curve.less(curves[0], confidence)
            row.append(number(mean) if math.isnan(margin) else f"{number(mean)} {_margin(margin)}")
    return header, rows


def game_of(curves: Sequence[Curve]) -> str:
    """One environment's size, and what regret is against there."""
    first = curves[0]
    text = f"{first.size}, {counted(int(first.rounds[-1]), 'round')}, against {first.rival}"
    is_shared = all(curve.best_loss[-1] == first.best_loss[-1] for curve in curves)
    return f"{text}, which loses {number(first.best_loss[-1])}" if is_shared else text


def timing_of(result: Simulation) -> str:
    """When feedback arrives."""
    late = f"{counted(result.delay, 'round')} late"
    if result.batch > 1:
        return f"feedback in batches of {result.batch:,}" + (f", {late}" if result.delay else "")
    return f"feedback {late}" if result.delay else "prompt feedback"


def _margin(margin: float) -> str:
    return "-" if math.isnan(margin) else f"± {number(margin, 2)}"


def simulation_verdict(result: Simulation) -> tuple[str, bool]:
    """A sentence, and whether it is good news."""
    promised = [curve for curve in result.curves if not math.isnan(curve.guarantee[-1])]
    above = [curve for curve in promised if curve.regret[-1] > curve.guarantee[-1] * (1 + 1e-9)]
    if above:
        first = max(above, key=lambda curve: curve.breaks_guarantee)
        doubt = "" if first.breaks_guarantee else " That may be chance; try more seeds."
        return f"The mean regret of {first.learner} in {first.environment} is above its guarantee.{doubt}", False
    if not promised:
        return "No guarantee is known for these learners in this setting.", True
    rest = len(result.curves) - len(promised)
    unknown = f" None is known for {counted(rest, 'other')}." if rest else ""
    tested = sum(curve.guarantee[-1] < curve.worst_regret for curve in promised)
    if not tested:
        return f"The run is too short to test a guarantee: no learner could exceed its own.{unknown}", True
    if vacuous := len(promised) - tested:
        unknown = f" The run is too short to test {counted(vacuous, 'other')}.{unknown}"
    return f"The mean regret ends within its guarantee in {tested} of {tested} pairings.{unknown}", True
