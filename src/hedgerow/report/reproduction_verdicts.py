"""What a reproduction found, in the words and tables that the terminal and the page share."""

from __future__ import annotations

import math

from hedgerow.report.verdicts import Cells
from hedgerow.simulation.reproduction import Finding, Outcome, Reproduction, Series, Trial
from hedgerow.support.text import counted

KEY = (
    "Each table gives the mean regret at three sizes, with its 95% interval and the bound at the last, and the "
    "exponent of its growth. An algorithm passes if it keeps the bound at every size and grows no faster than the "
    "theorem says. The papers' algorithms must pass, and the controls must fail. A rival decides nothing. "
    "T is the number of rounds, and L* the best loss."
)
_POWERS = {0: "0", 1 / 2: "1/2", 2 / 3: "2/3", 1: "1"}


def name_of(finding: Finding) -> str:
    return finding.algorithm if finding.role == "paper" else f"{finding.role}: {finding.algorithm}"


def _with_margin(trial: Trial) -> str:
    return f"{trial.regret:,.0f} ± {math.ceil(trial.margin):,}" if trial.margin else f"{trial.regret:,.0f}"


def _growth(series: Series) -> str:
    return "-" if math.isnan(series.growth) else f"{series.growth:z.2f}"


def finding_table(outcome: Outcome) -> Cells:
    """The regrets along the first sweep, and the growth along each."""
    rows = []
    for finding in outcome.findings:
        *earlier, last = finding.series[0].trials
        regrets = [*(f"{trial.regret:,.0f}" for trial in earlier), _with_margin(last)]
        verdict = "passes" if finding.passes else "fails"
        rows.append([name_of(finding), *regrets, f"{last.bound:,.0f}", *map(_growth, finding.series), verdict])
    sweeps = outcome.experiment.sweeps
    sizes = [f"{size:,}" for size in sweeps[0].cases]
    growths = [f"in {sweep.variable}" for sweep in sweeps]
    return [f"regret at {sweeps[0].variable} =", *sizes, "bound", *growths, "verdict"], rows


def setting_of(outcome: Outcome) -> list[str]:
    """The sequence, then what the theorem says of it."""
    experiment = outcome.experiment
    held = f" L* is held at {experiment.cases[0].best_loss:,} while T grows." if experiment.is_first_order else ""
    growth = " and ".join(f"{_POWERS[sweep.exponent]} in {sweep.variable}" for sweep in experiment.sweeps)
    return [experiment.sequence + held, f"Bound: {'; '.join(experiment.formulas)}. Growth: {growth}."]


def faults_of(outcome: Outcome) -> list[str]:
    return [f"NOT REPRODUCED: {fault}." for fault in outcome.faults]


def caveats_of(outcome: Outcome) -> list[str]:
    rivals = [finding.algorithm for finding in outcome.of("rival") if finding.passes]
    return [f"We know of no sequence that tells this theorem from {name}, which passes too." for name in rivals]


def reproduction_verdict(result: Reproduction) -> str:
    count, failed = len(result.outcomes), sum(bool(outcome.faults) for outcome in result.outcomes)
    if failed:
        return f"Not reproduced: {failed} of {counted(count, 'experiment')}."
    verdict = (
        f"Reproduced: {count} of {counted(count, 'experiment')}. The papers' algorithms pass, and the controls fail."
    )
    matched = sum(bool(caveats_of(outcome)) for outcome in result.outcomes)
    return f"{verdict} In {matched}, a rival passes too." if matched else verdict
