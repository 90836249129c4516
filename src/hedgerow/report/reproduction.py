"""The report of the papers' reproduction: each theorem's regret, beside its bound and its controls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hedgerow.report import reproduction_verdicts as verdicts
from hedgerow.report.page import ACCENT, GREY, PALETTE, WARNING, Page, Section, Table, legend, new_figure, styled
from hedgerow.simulation.reproduction import Outcome, Reproduction, Series

_AXIS_NAMES = {"T": "rounds, T", "L*": "best loss, L*", "N": "arms, N"}
_MARKERS = "sD^"  # tell one control from another


def _plot(axes: Axes, series: Series, **style: Any) -> None:
    sizes, regrets, margins, _ = np.array(series.trials).T
    axes.plot(sizes, regrets, markersize=3.5, **style)
    axes.fill_between(sizes, regrets - margins, regrets + margins, color=style["color"], alpha=0.15, lw=0)


def _plot_bound(axes: Axes, series: Series, **style: Any) -> None:
    sizes, _, _, bounds = np.array(series.trials).T
    axes.plot(sizes, bounds, "--", lw=1, **style)


def _mark_sizes(axes: Axes, series: Series) -> None:
    sizes = list(series.sweep.cases)
    axes.set(xscale="log", xlabel=_AXIS_NAMES[series.sweep.variable])
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.margins(x=0.06)


def _experiment_figure(outcome: Outcome) -> Figure:
    """A panel for each sweep, with every algorithm."""
    figure, (panels,) = new_figure(2.9, ncols=len(outcome.experiment.sweeps), squeeze=False)
    for at, axes in enumerate(panels):
        for finding, colour in zip(outcome.of("paper"), (ACCENT, *PALETTE), strict=False):
            _plot(axes, finding.series[at], color=colour, marker="o", label=finding.algorithm)
            _plot_bound(axes, finding.series[at], color=colour)
        axes.plot([], [], "k--", lw=1, label="their bounds")
        for finding, marker in zip(outcome.of("control"), _MARKERS, strict=False):
            _plot(axes, finding.series[at], color=WARNING, marker=marker, lw=2, label=verdicts.name_of(finding))
        for finding in outcome.of("rival"):
            _plot(axes, finding.series[at], color=GREY, marker="x", ls=":", label=verdicts.name_of(finding))
        _mark_sizes(axes, outcome.findings[0].series[at])
        axes.set(yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_formatter("")
    panels[0].set_ylabel("regret")
    legend(panels[-1])
    return figure


def _first_order_figure(outcomes: Sequence[Outcome]) -> Figure:
    """A panel for each theorem, with its first algorithm and its first control, as the rounds grow."""
    columns = 2 if len(outcomes) == 4 else min(len(outcomes), 3)
    rows = math.ceil(len(outcomes) / columns)
    figure, grid = new_figure(2.5 * rows, 3.9 * columns, nrows=rows, ncols=columns, squeeze=False)
    for axes, outcome in zip(grid.flat, outcomes, strict=False):
        own, control = outcome.of("paper")[0], outcome.of("control")[0]
        _plot(axes, control.series[0], color=WARNING, marker="s", lw=2, label=control.algorithm)
        _plot(axes, own.series[0], color=ACCENT, marker="o", lw=2, label=outcome.experiment.method)
        _plot_bound(axes, own.series[0], color=ACCENT, label="its bound")
        for rival in outcome.of("rival"):
            _plot(axes, rival.series[0], color=GREY, lw=1, zorder=1.9, label=rival.algorithm)
        for finding, colour in ((control, WARNING), (own, ACCENT)):
            last = finding.series[0].trials[-1]
            place = {"xytext": (6, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(f"{last.regret:,.0f}", (last.size, last.regret), color=colour, weight="bold", **place)
        _mark_sizes(axes, own.series[0])
        experiment = outcome.experiment
        title = f"{experiment.problem.capitalize()}, best loss L* = {experiment.cases[0].best_loss:,}"
        axes.set_title(title, loc="left", fontsize="medium", weight="bold")
        axes.set(ylabel="regret", ylim=(0, 1.25 * axes.get_ylim()[1]))
        axes.legend(loc="upper left", fontsize="small", borderaxespad=0.1, labelspacing=0.3)
    for axes in grid.flat[len(outcomes) :]:
        axes.remove()
    return figure


def _first_order(result: Reproduction) -> list[Outcome]:
    return [outcome for outcome in result.outcomes if outcome.experiment.is_first_order]


def write_first_order_figure(result: Reproduction, file: IO[bytes], kind: str) -> None:
    """Write the report's opening figure as "png", "svg" or "pdf"."""
    with styled():
        _first_order_figure(_first_order(result)).savefig(file, format=kind, dpi=110)


def _section(outcome: Outcome) -> Section:
    return Section(
        outcome.experiment.title,
        " ".join(verdicts.setting_of(outcome)),
        _experiment_figure(outcome),
        Table(*verdicts.finding_table(outcome)),
        [*verdicts.faults_of(outcome), *verdicts.caveats_of(outcome)],
    )


def reproduction_report(result: Reproduction) -> Page:
    """A page that displays in a notebook, and has `.save(path)` and `.figures`."""
    with styled():
        sections = [_section(outcome) for outcome in result.outcomes]
        if first_order := _first_order(result):
            text = "The best loss L* is held fixed while the rounds grow a hundredfold."
            sections.insert(0, Section("First-order regret", text, _first_order_figure(first_order)))
    return Page(
        "The papers, reproduced" if result.holds else "The papers, not all reproduced",
        subtitle=f"{result.seeds:,} seeds, from seed {result.seed}", verdict=verdicts.reproduction_verdict(result),
        good=result.holds, sections=[*sections, Section("How to read this", verdicts.KEY)],
    )  # fmt: skip
