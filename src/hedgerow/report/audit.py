"""The report of an audit."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from hedgerow.report.page import ACCENT, GREY, PALETTE, WARNING, Page, Section, Table, legend, new_figure, styled
from hedgerow.stability.results import Audit, Witness, shown
from hedgerow.support.checks import Floats, Integers
from hedgerow.support.text import counted

_MOST_POINTS, _MOST_CHOICES = 1000, 20


def audit_report(audit: Audit, title: str = "Stability audit") -> Page:
    """A page with the stability of each round, the regret against its bound, and the witness.

    It displays in a notebook, as does each of its `figures`, and `save(path)` writes one HTML file that works offline.
    """
    with styled():
        sections = [Section("Stability per round", f"The level is the {audit.measure}.", figure=_levels(audit))]
        if audit.regrets is not None:
            text = "The look-ahead learner sees each loss one round early. The gap to it is the price of instability."
            sections.append(
                Section("Regret against its bound" if audit.regret_bound else "Regret", text, figure=_regrets(audit))
            )
    source = "The search found it." if audit.witness.searched else "It is a round of the run."
    sections.append(Section("The least stable step", f"{audit.witness} {source}", table=_witness(audit.witness)))
    checks = Table(["check", "measured", "limit", "outcome"], [check.cells() for check in audit.checks])
    sections.append(Section("Checks and notes", table=checks if audit.checks else None, notes=audit.notes))
    subtitle = f"{audit.learner}: {counted(audit.rounds, 'round')}, and {counted(audit.probes, 'step')} of search"
    return Page(title, subtitle, audit.summary, audit.passed, audit.figures(), sections)


def _peaks(values: Floats) -> Integers:
    """The rounds to draw: of each stretch the highest, so that thinning hides no violation."""
    measured = np.flatnonzero(~np.isnan(values))
    stretches = np.array_split(measured, min(len(measured), _MOST_POINTS)) if len(measured) else []
    return np.array([stretch[values[stretch].argmax()] for stretch in stretches], dtype=np.int64)


def _levels(audit: Audit) -> Figure:
    figure, axes = new_figure()
    rounds = _peaks(audit.levels)
    levels, claims = audit.levels[rounds], audit.claims[rounds]
    finite = np.isfinite(levels)
    name = "measured" if audit.confidence is None else "lower confidence bound"
    axes.plot(rounds[finite] + 1, levels[finite], ".", color=ACCENT, label=name, clip_on=False)
    if not finite.all():
        top = np.ones((~finite).sum())
        axes.plot(
            rounds[~finite] + 1,
            top,
            "^",
            color=WARNING,
            label="infinite",
            transform=axes.get_xaxis_transform(),
            clip_on=False,
        )
    if np.isfinite(claims).any():
        axes.plot(rounds + 1, claims, color=PALETTE[0], label="claimed")
    if np.isfinite(audit.measured) and not np.nanmax(claims, initial=0) > np.nanmin(claims, initial=np.inf):
        axes.axhline(audit.measured, color=GREY if audit.passed else WARNING, linestyle="--", label="worst found")
    axes.set(xlabel="round", ylabel="level", ylim=(0, None), xlim=(0, audit.rounds + 1))
    legend(axes)
    return figure


def _regrets(audit: Audit) -> Figure:
    figure, axes = new_figure()
    rounds = np.unique(np.linspace(0, audit.rounds - 1, _MOST_POINTS).astype(np.int64))
    curves = (audit.regret_bounds, audit.regrets, audit.lookahead_regrets)
    for curve, name, colour in zip(
        curves, ("bound", "regret", "look-ahead regret"), (PALETTE[0], ACCENT, GREY), strict=True
    ):
        if curve is not None:
            axes.plot(rounds + 1, curve[rounds], color=colour, label=name)
    axes.set(xlabel="round", ylabel="regret")
    legend(axes)
    return figure


def _witness(witness: Witness) -> Table | None:
    if witness.before is None or witness.after is None:
        return None
    moved = np.sort(np.lexsort((-np.abs(witness.before - witness.after), -np.abs(witness.losses)))[:_MOST_CHOICES])
    columns = (witness.history.sum(axis=0), witness.losses, witness.before, witness.after)
    rows = [[str(choice), *(shown(column[choice]) for column in columns)] for choice in moved]
    return Table(["choice", "earlier losses", "this loss", "before", "after"], rows)
