"""The report of a combination."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import rough_numbers
from hedgerow.forecasting.inputs.labels import joined
from hedgerow.forecasting.inputs.roles import Named
from hedgerow.forecasting.inputs.timing import row_times
from hedgerow.forecasting.scoring.result import Combination, History
from hedgerow.report import combination_figures as figures
from hedgerow.report import findings
from hedgerow.report.page import Page, Section, Table, styled
from hedgerow.support.text import number
from hedgerow.tables.cells import to_numbers
from hedgerow.tables.frames import to_polars

_MOST_ROWS = 500


def _table(rows: list[list[str]], labels: int = 1, highlight: int | None = None) -> Table | None:
    return Table(rows[0], rows[1:], labels, highlight) if rows else None


def _typed_frame(result: Combination) -> pl.DataFrame:
    """The rows that have a forecast, with their times and outcomes in type."""
    roles, frame = result.roles, to_polars(result.frame, index=True)
    frame = frame.filter(pl.any_horizontal(pl.col(result.columns).fill_nan(None).is_not_null()))
    if "output_type" in frame.columns and result.others:
        frame = frame.filter(~pl.col("output_type").is_in(list(result.others)))
    typed = [to_numbers(frame[name]) for name in (*result.columns, roles.level) if name]
    outcomes = frame.get_column(roles.target, default=pl.Series(roles.target, [None] * frame.height))
    typed.append(rough_numbers(outcomes))
    if roles.time:
        known = roles.time if roles.time in frame.columns else roles.cutoff
        named = Named(roles={"time": str(known)}, series=[], reserved=[])
        times, _ = row_times(frame.select(known, *roles.time_parts), named, roles.day_first)
        typed += [] if times is None else [times.alias(roles.time)]
    if roles.series:
        typed.append(joined([frame[name] for name in roles.series_columns]).alias(roles.series))
    return frame.with_columns(typed)


def _latest_weights(result: Combination) -> Section:
    weights = result.weights
    means = weights.values.mean(axis=0)
    rows = [[weights.experts[at], f"{means[at]:.3f}"] for at in np.argsort(-means, kind="stable")[:_MOST_ROWS]]
    if weights.bias.any():
        rows.insert(0, ["bias correction, added to the forecast", number(weights.bias.mean())])
    text = f"The mean of {len(weights.bias):,} sets of weights." if len(weights.bias) > 1 else ""
    return Section("Latest weights", text, table=Table(["expert", "weight"], rows), folded=True)


def _sections(result: Combination, history: History, warnings: list[str]) -> Iterator[Section]:
    roles, scores, several = result.roles, result.scores, len(result.weights.bias) > 1
    if warnings:
        yield Section("Check these", notes=warnings)
    text = "Each forecast was made before its outcome was known."
    frame = _typed_frame(result)
    if roles.series and (count := frame[roles.series].drop_nulls().n_unique()) > figures.MOST_SERIES:
        text += f" These are the {figures.MOST_SERIES} longest of {count:,} series."
    text += " Where windows overlap, the latest forecast is shown." if roles.cutoff else ""
    yield Section("Forecast and outcome", text, figures.forecast_figure(result, frame))
    if len(history.weight_times) > 1:
        text = "The forecast is the weighted mean of the experts" + (", plus the bias." if history.bias.any() else ".")
        text += " The weights of several series, groups or levels are averaged here." if several else ""
        yield Section("Weights over time", text, figures.weights_figure(result, history))
    if scores.combined and scores.average:
        experts = figures.ranked_experts(result)
        text = "Lower is better. The best expert and the best fixed mixture are known only in hindsight."
        text += f" The best {figures.MOST_BARS} experts are drawn." if len(experts) > figures.MOST_BARS else ""
        figure = figures.loss_figure(result, scores.combined, scores.average)
        table = _table(findings.score_table(result), highlight=0)
        yield Section("Loss against each expert and the plain average", text, figure, table)
        if len(history.times):
            text = "Regret is the combination's total loss less a rival's. Below zero, the combination is ahead."
            figure = figures.regret_figure(history)
            yield Section("Regret and its bound", text, figure, notes=[result.certificate.claim])
        if result.coverage:
            text = "A well calibrated quantile has its own share of the outcomes at or below it."
            yield Section("Coverage", text, table=_table(findings.coverage_table(result)))
        rows = findings.score_table(result, [(score.name, score) for score in experts[:_MOST_ROWS]])
        yield Section("Experts", "Each is scored on its own rows.", table=_table(rows, highlight=0), folded=True)
    if len(result.weights.bias):
        yield _latest_weights(result)
    yield Section("Columns", table=Table(["role", "columns"], findings.role_rows(result, 40), labels=2))


def combination_report(
    result: Combination,
    title: str = "Combined forecast",
    *,
    place: findings.Place = findings.by_position,
    unread_sheets: Sequence[str] = (),
) -> Page:
    """The report of `hr.combine(..., history=True)`: a verdict, and figures of forecasts, weights, loss and regret.

        page = hr.combination_report(hr.combine(frame, history=True))
        page.save("report.html")
        page.figures["Weights over time"]  # a Matplotlib figure

    `place` describes a row, given its position in the frame. `unread_sheets` names the rest of a workbook.
    """
    if result.history is None:
        raise ValueError("a report needs the run's history; call hr.combine(..., history=True)")
    scores, certificate, facts = result.scores, result.certificate, []
    if scores.combined and scores.average and scores.best_expert:
        rivals = {
            "combined": scores.combined,
            "plain average": scores.average,
        }
        if scores.best_expert.rows == scores.combined.rows:  # on other rows, its figure would mislead
            rivals["best expert"] = scores.best_expert
        facts = [
            (f"{findings.measure(result)}, {name}", number(findings.figure_of(score))) for name, score in rivals.items()
        ]
        facts += [("regret", number(certificate.regret)), ("bound on regret", number(certificate.bound))]
    verdict, good = findings.verdict(result)
    subtitle = "; ".join(filter(None, [findings.overview(result), findings.daily_line(result)]))
    warnings = findings.warnings(result, place, 20, unread_sheets)
    with styled():
        return Page(title, subtitle, verdict, good, facts, list(_sections(result, result.history, warnings)))
