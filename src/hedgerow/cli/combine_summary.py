"""`hedgerow combine`: what it prints."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TextIO

import numpy as np
import polars as pl

from hedgerow.cli.printing import Printer
from hedgerow.forecasting.inputs.columns import rough_numbers
from hedgerow.forecasting.inputs.experts import CALENDAR, INTERVAL_END
from hedgerow.forecasting.methods.catalogue import NAMES
from hedgerow.forecasting.scoring.result import Combination, Weights
from hedgerow.report import findings
from hedgerow.support.text import counted, number, printable
from hedgerow.tables.cells import filled_text, is_text
from hedgerow.tables.table import Table

_MOST_EXPERTS, _MOST_ROWS, _BAR, _NARROW = 8, 5, 24, 64


def print_json(result: Combination, table: Table) -> None:
    summary = {"file": table.name, "verdict": findings.verdict(result)[0], **result.summary()}
    summary["others"] = {name: other.summary() for name, other in result.others.items()}
    summary["cautions"] = findings.cautions(table.other_sheets)
    flagged = [*summary["suspects"], *(summary["daily"]["revised"] if summary["daily"] else [])]
    for item, line in zip(flagged, table.numbers([item["row"] for item in flagged]), strict=True):
        item["line"] = line
    print(json.dumps(summary, allow_nan=False, indent=2 if len(summary["weights"]) <= 100 else None))


def _print_weights(printer: Printer, weights: Weights) -> None:
    groups = len(weights.bias)
    means = weights.values.mean(axis=0)
    order = np.argsort(-means, kind="stable")
    shown, rest = np.split(order, [_MOST_EXPERTS if len(order) > _MOST_EXPERTS + 1 else len(order)])
    names = [weights.experts[at] for at in shown] + [f"{len(rest):,} others"] * bool(len(rest))
    apart = 1 < groups <= _MOST_ROWS
    values = weights.values if apart else means[None]
    shares = [*values[:, shown].T, *[values[:, rest].sum(axis=1)] * bool(len(rest))]
    rows = [[name, *(f"{share:.3f}" for share in row)] for name, row in zip(names, shares, strict=True)]
    if weights.bias.any():
        biases = weights.bias if apart else [weights.bias.mean()]
        rows.append(["bias correction", *("+" * bool(bias > 0) + number(bias, 3) for bias in biases)])
    if apart:
        printer.heading("Latest weights", f"by {', '.join(weights.groups.columns)}")
        printer.table(rows, header=["", *(printable(" ".join(map(str, key)), 16) for key in weights.groups.rows())])
        return
    detail = f"the mean of {groups:,} sets, by {', '.join(weights.groups.columns)}; --json has each"
    printer.heading("Latest weights", detail if groups > 1 else "")
    bars = [printer.bar(round(min(_BAR, printer.width // 4) * share[0])) for share in shares] + [""]
    printer.table([[*row, bar] for row, bar in zip(rows, bars, strict=False)], align="lrl", styles=["", "", "green"])


def _print_waiting(printer: Printer, result: Combination) -> None:
    """The forecasts that a user is most likely waiting for: those with no outcome yet."""
    roles, frame = result.roles, result.frame
    shown = [result.columns[at] for at in sorted({0, len(result.columns) // 2, len(result.columns) - 1})]
    keys = [
        name
        for name in dict.fromkeys([*roles.series_columns, roles.time, *roles.time_parts, roles.classes, roles.level])
        if name in frame.columns
    ]
    rows = frame[shown[0]].is_not_null().arg_true()
    if roles.target in frame.columns:
        outcomes = frame[roles.target].gather(rows)
        rows = rows.filter((filled_text(outcomes) if is_text(outcomes) else rough_numbers(outcomes)).is_null())
    if result.others:
        rows = rows.filter(~frame["output_type"].gather(rows).is_in(list(result.others)))
    waiting = pl.DataFrame([frame[name].gather(rows) for name in (*keys, *shown)])
    if waiting.height:
        detail = f"the last {_MOST_ROWS} of {waiting.height:,}; --out has all" if waiting.height > _MOST_ROWS else ""
        printer.heading("Forecasts with no outcome yet", detail)
        last = waiting.tail(_MOST_ROWS).rows()
        cells = [[*map(str, row[: len(keys)]), *(number(value, 5) for value in row[len(keys) :])] for row in last]
        printer.table(cells, header=waiting.columns, align="l" * len(keys) + "r")


def _hints(result: Combination) -> list[str]:
    roles, hints = result.roles, []
    if not roles.quantile_experts and INTERVAL_END in roles.ignored.values():
        hints.append("The table has intervals. If their names give their levels, --quantiles all combines them.")
    if not roles.time and (calendar := [name for name, why in roles.ignored.items() if why == CALENDAR]):
        hints.append(f"The rows must be oldest first. If {calendar[0]!r} orders them, pass it as --time.")
    return hints


def _rows_left_out(result: Combination, table: Table) -> list[str]:
    """The rows that are not blank, and yet have no forecast."""
    roles, frame = result.roles, result.frame
    rows = pl.DataFrame([frame[name] for name in result.columns]).mean_horizontal().is_null().arg_true()
    if roles.model:
        counts = {"totals, notes or headers": roles.other_rows, "no model to combine": len(rows)}
        return [f"{counted(count, 'row')} left out: {why}." for why, count in counts.items() if count]
    if len(rows):
        rows = rows.filter(table.frame[rows].select(pl.any_horizontal(pl.all().is_not_null())).to_series())
    if not len(rows):
        return []
    what = "totals, notes, headers" + (", other levels" if roles.level else "")
    where = f"from {table.place(rows[0])}" if len(rows) > 1 else table.place(rows[0])
    return [f"{counted(len(rows), 'row')} left out ({where}): {what} or rows with no forecasts teach nothing."]


def print_summary(result: Combination, table: Table, written: Sequence[str], stream: TextIO) -> None:
    printer = Printer(stream)
    printer.heading(table.name, findings.overview(result), gap=False)
    printer.line(result.roles.schedule)
    if daily := findings.daily_line(result):
        printer.line(daily)
    if scores := findings.score_table(result):
        printer.gap()
        if printer.width < _NARROW:  # the verdict names the best expert, and the certificate counts the outcomes
            scores = [[name.partition(":")[0], figure, gain] for name, _, figure, gain in scores]
        printer.table(scores[1:], header=scores[0], highlight=0)
    printer.gap()
    verdict, good = findings.verdict(result)
    printer.line(verdict, "green" if good else "yellow")
    for name, other in result.others.items():
        printer.line(f"Output type {name}: {findings.verdict(other)[0]}")
    if len(result.weights.bias):
        _print_weights(printer, result.weights)
    if scores and (coverage := findings.coverage_table(result)):
        printer.heading("Coverage", "the share of outcomes at or below each quantile")
        across = max(1, (printer.width - 12) // 8)
        for first in range(1, len(coverage), across):
            levels, shares = zip(*coverage[first : first + across], strict=True)
            printer.table([["share", *(f"{share:>6}" for share in shares)]], header=["quantile", *levels])
    if in_memory := isinstance(result.frame, pl.DataFrame):
        _print_waiting(printer, result)
    if scores:
        certificate = result.certificate
        figures = {"regret": certificate.regret, "bound": certificate.bound}
        if result.method not in NAMES:  # only a potential smooths a leader
            figures |= {"= penalty": certificate.penalty, "+ stability": certificate.stability}
        figures["guarantee"] = certificate.guarantee
        printer.heading("Certificate", counted(certificate.rounds, "round"))
        printer.table([[name, number(value)] for name, value in figures.items() if value is not None])
        printer.line(certificate.claim, "dim")
    printer.heading("Columns")
    printer.table(findings.role_rows(result, 12), align="ll")
    for hint in (*result.roles.notes, *(_rows_left_out(result, table) if in_memory else ()), *_hints(result)):
        printer.line(hint, "dim")
    if warnings := findings.warnings(result, table.place, _MOST_ROWS, table.other_sheets):
        printer.heading("Check these")
        for warning in warnings:
            printer.line(warning, "yellow")
    if written:
        printer.heading("Wrote", ", ".join(written))
