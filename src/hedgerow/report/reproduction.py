"""The report of the papers' reproduction: each theorem's regret against its bound."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hedgerow.report.page import PALETTE, Page, Section, Table, legend, new_figure, styled
from hedgerow.report.verdicts import KEY, bounds_of, faults_of, finding_table, reproduction_verdict
from hedgerow.simulation.reproduction import Finding, Reproduction


def _figure(findings: Sequence[Finding]) -> Figure:
    figure, axes = new_figure(2.8)
    for finding, colour in zip(findings, PALETTE, strict=False):
        sizes, _, regrets, margins, bounds = zip(*finding.tuned, strict=True)
        axes.plot(sizes, regrets, "o-", color=colour, markersize=3, label=finding.experiment.algorithm)
        axes.errorbar(sizes, regrets, margins, fmt="none", color=colour)
        axes.plot(sizes, bounds, "--", color=colour, lw=1)
        for trial, marker in ((finding.too_small, "v"), (finding.too_large, "^")):
            if trial is not None:
                axes.plot(trial.size, trial.regret, marker, color=colour, fillstyle="none")
    axes.plot([], [], "k--", lw=1, label="bound")
    axes.plot([], [], "kv", fillstyle="none", label="scale too small")
    axes.plot([], [], "k^", fillstyle="none", label="scale too large")
    axes.set(xscale="log", yscale="log", xlabel=findings[0].experiment.variable, ylabel="regret")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.margins(x=0.04)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter("")
    legend(axes)
    return figure


def reproduction_report(result: Reproduction) -> Page:
    """A page that displays in a notebook, and has `.save(path)` and `.figures`."""
    with styled():
        sections = [
            Section(title, bounds_of(found), _figure(found), Table(*finding_table(found)), faults_of(found))
            for title, found in result.by_theorem().items()
        ]
    return Page(
        "The papers, reproduced" if result.holds else "The papers, not all reproduced",
        subtitle=f"{result.seeds:,} seeds, from seed {result.seed}", verdict=reproduction_verdict(result),
        good=result.holds, sections=[*sections, Section("How to read this", KEY)],
    )  # fmt: skip
