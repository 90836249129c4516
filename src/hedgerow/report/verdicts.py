"""What a simulation or a reproduction found, in the words and tables that the terminal and the page share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hedgerow.simulation.reproduction import Finding, Reproduction, Trial
from hedgerow.simulation.result import Curve, Simulation
from hedgerow.support.text import counted, number

Cells = tuple[list[str], list[list[str]]]
"""A header and rows."""

KEY = (
    "Regret is a mean, with its 95% interval, at the largest of three sizes. Growth is its exponent in that size, "
    "beside the theorem's. The last two columns give the first wrong factor on the scale that breaks the bound, "
    "and the regret there."
)


def curve_table(curves: Sequence[Curve], confidence: float) -> Cells:
    rows = [
        [c.learner, c.feedback, number(c.regret[-1]), _margin(c.margin[-1]), number(c.guarantee[-1])] for c in curves
    ]
    return ["learner", "feedback", "regret", f"{100 * confidence:g}% interval", "guarantee"], rows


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
        return "No guarantee is known for these learners.", True
    rest = len(result.curves) - len(promised)
    unknown = f" None is known for {counted(rest, 'other')}." if rest else ""
    return f"The mean regret ends within its guarantee in {len(promised)} of {len(promised)} pairings.{unknown}", True


def _wrong(trial: Trial | None) -> str:
    if trial is None:
        return "-"
    factor = f"× {trial.factor:,.0f}" if trial.factor > 1 else f"÷ {1 / trial.factor:,.0f}"
    return f"{factor}: {trial.regret:,.0f}"


def finding_table(findings: Sequence[Finding]) -> Cells:
    rows = []
    for finding in findings:
        experiment, last = finding.experiment, finding.tuned[-1]
        regret = f"{last.regret:,.1f}"
        if last.margin:
            regret += f" ± {last.margin:,.1f}"
        growth = f"{finding.growth:.2f} / {experiment.exponent:.2f}"
        wrong = map(_wrong, (finding.too_small, finding.too_large))
        rows.append([experiment.algorithm, regret, f"{last.bound:,.1f}", growth, *wrong])
    return ["algorithm", "regret", "bound", f"growth in {experiment.variable}", "too small", "too large"], rows


def bounds_of(findings: Sequence[Finding]) -> str:
    formulas = "; ".join(dict.fromkeys(finding.experiment.formula for finding in findings))
    return f"At {findings[0].experiment.variable} = {findings[0].tuned[-1].size:,}. Bound: {formulas}"


def faults_of(findings: Sequence[Finding]) -> list[str]:
    return [f"FAILED for {each.experiment.algorithm}: {fault}." for each in findings for fault in each.faults]


def reproduction_verdict(result: Reproduction) -> str:
    count, failed = len(result.findings), sum(bool(finding.faults) for finding in result.findings)
    if failed:
        return f"{failed} of {counted(count, 'experiment')} failed."
    return f"{count} of {counted(count, 'experiment')} keep the bound and its growth, and break it when wrongly tuned."
