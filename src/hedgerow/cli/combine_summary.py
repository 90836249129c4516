"""`hedgerow combine`: what it prints."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np
import polars as pl

from hedgerow.cli.printing import Printer
from hedgerow.forecasting.inputs.experts import CALENDAR, INTERVAL_END
from hedgerow.forecasting.scoring.result import Combination, Weights
from hedgerow.report import findings
from hedgerow.report.combination_forecasts import forecasts_to_act_on
from hedgerow.support.text import counted, number, printable
from hedgerow.tables.table import Table

_MOST_EXPERTS, _MOST_ROWS, _MOST_HORIZONS, _BAR = 8, 5, 6, 24


def _as_json(result: Combination) -> dict[str, Any]:
    return {**result.summary(), "guarantee": findings.guarantee(result)}


def print_json(result: Combination, table: Table) -> None:
    summary = {"file": table.name, **_as_json(result), "cautions": findings.cautions(table.other_sheets)}
    summary["others"] = {name: _as_json(other) for name, other in result.others.items()}
    flagged = [*summary["suspects"], *(summary["daily"]["revised"] if summary["daily"] else [])]
    flagged = [item for item in flagged if item["row"] is not None]
    for item, line in zip(flagged, table.numbers([item["row"] for item in flagged]), strict=True):
        item["line"] = line
    is_short = max(len(summary["weights"]), len(summary["by_series"])) <= 100
    print(json.dumps(summary, allow_nan=False, indent=2 if is_short else None))


def _print_scores(printer: Printer, result: Combination) -> None:
    rows = findings.score_table(result.scores)
    if not rows:
        return
    rows = [[printable(row[0], max(20, printer.width // 3)), *row[1:]] for row in rows]
    widths = np.cumsum([2 + max(map(len, column)) for column in zip(*rows, strict=True)])
    fitting = max(3, int(np.sum(widths <= printer.width)))  # the columns that matter most come first
    printer.gap()
    printer.table([row[:fitting] for row in rows[1:]], header=rows[0][:fitting], highlight=0)
    for note in (*findings.score_notes(result.scores), findings.guarantee(result)):
        if note:
            printer.line(note, "dim")


def _spread_out(rows: findings.Rows, most: int) -> findings.Rows:
    """Up to `most` of the rows, with the first and the last."""
    return [rows[at] for at in np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _print_breakdown(printer: Printer, result: Combination) -> None:
    if rows := findings.horizon_table(result):
        shown = _spread_out(rows[1:], _MOST_HORIZONS)
        printer.heading("By horizon", f"{len(shown)} of {len(rows) - 1:,}; --json has all" if shown != rows[1:] else "")
        printer.table(shown, header=rows[0], align="r")
    if rows := findings.coverage_table(result.scores):
        printer.heading("Coverage", "the share of outcomes in each interval, or at or below a quantile")
        printer.table(rows[1:], align="lrl", styles=["", "", "red"])


def _print_weights(printer: Printer, weights: Weights) -> None:
    groups = len(weights.bias)
    means = weights.values.mean(axis=0)
    order = np.argsort(-means, kind="stable")
    shown, rest = np.split(order, [_MOST_EXPERTS if len(order) > _MOST_EXPERTS + 1 else len(order)])
    apart = 1 < groups <= _MOST_ROWS
    values = weights.values if apart else means[None]
    names, shares = [weights.experts[at] for at in shown], list(values[:, shown].T)
    if len(rest):
        names.append(f"{len(rest):,} others")
        shares.append(values[:, rest].sum(axis=1))
    rows = [[name, *(f"{share:.3f}" for share in row)] for name, row in zip(names, shares, strict=True)]
    if weights.bias.any():
        biases = weights.bias if apart else [weights.bias.mean()]
        rows.append(["bias correction", *(("+" if bias > 0 else "") + number(bias, 3) for bias in biases)])
    if apart:
        printer.heading("Latest weights", f"by {', '.join(weights.groups.columns)}")
        printer.table(rows, header=["", *(printable(" ".join(map(str, key)), 16) for key in weights.groups.rows())])
        return
    detail = f"the mean of {groups:,} sets, by {', '.join(weights.groups.columns)}; --json has each"
    printer.heading("Latest weights", detail if groups > 1 else "")
    bars = [printer.bar(round(min(_BAR, printer.width // 4) * share[0])) for share in shares] + [""]
    printer.table([[*row, bar] for row, bar in zip(rows, bars, strict=False)], align="lrl", styles=["", "", "green"])


def _print_waiting(printer: Printer, result: Combination) -> None:
    rows, count, _ = forecasts_to_act_on(result, _MOST_ROWS)
    if rows:
        detail = f"{_MOST_ROWS} of {count:,}; --out has all" if count > _MOST_ROWS else ""
        printer.heading("Forecasts with no outcome yet", detail)
        printer.table(
            rows[1:], header=rows[0], align="l" * (1 + bool(result.roles.series) + bool(result.roles.by)) + "r"
        )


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
    printer.gap()
    printer.line(result.verdict.text, result.verdict.colour)
    _print_scores(printer, result)
    for name, other in result.others.items():
        printer.heading("Output type", name)
        printer.line(other.verdict.text, other.verdict.colour)
    _print_breakdown(printer, result)
    _print_waiting(printer, result)
    if len(result.weights.bias):
        _print_weights(printer, result.weights)
    in_memory = isinstance(result.frame, pl.DataFrame)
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
