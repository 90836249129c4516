"""The report of a combination."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.scoring.record import Record
from hedgerow.forecasting.scoring.result import Combination, History
from hedgerow.forecasting.scoring.scorecard import ranked
from hedgerow.forecasting.scoring.scores import Scores
from hedgerow.forecasting.scoring.verdict import difference, interval_name
from hedgerow.report import combination_figures as figures
from hedgerow.report import findings
from hedgerow.report.combination_forecasts import forecasts_to_act_on, issued_rows
from hedgerow.report.page import Page, Section, Table, styled
from hedgerow.support.text import counted, number

_MOST_ROWS, _MOST_FORECASTS = 500, 200


def _table(rows: findings.Rows, labels: int = 1, highlight: int | None = None) -> Table | None:
    return Table(rows[0], rows[1:], labels, highlight) if rows else None


def _facts(scores: Scores) -> list[tuple[str, str]]:
    rivals = {"the median": scores.median, "the plain average": scores.average}
    rivals |= {score.name: score for score in scores.benchmarks[:2]}
    facts = [(f"{scores.measure} against {name}", difference(score.ratio)) for name, score in rivals.items() if score]
    if scores.median and scores.median.series_won is not None:
        facts.append(("series ahead of the median", findings.percent(scores.median.series_won, 0)))
    if scores.intervals:
        usual = min(scores.intervals, key=lambda interval: abs(interval.nominal - 0.8))
        facts.append((f"covered by the {interval_name(usual)}", findings.percent(usual.covered, 0)))
    elif scores.combined:
        facts.append(("outcomes scored", f"{scores.combined.rows:,}"))
    return facts


def _forecasts(result: Combination) -> Iterator[Section]:
    rows, count, pending = forecasts_to_act_on(result, _MOST_FORECASTS, or_latest=True)
    if rows:
        text = f"{counted(count, 'forecast')} with no outcome yet." if pending else "Every outcome is known already."
        if count > _MOST_FORECASTS:
            text += f" These are the first {_MOST_FORECASTS}; the output file has them all."
        if result.scores.series > 1:
            text += " The largest series come first."
        labels = 1 + bool(result.roles.series) + bool(result.roles.by)
        yield Section("Forecasts to act on" if pending else "Latest forecasts", text, table=_table(rows, labels))


def _where_it_works(result: Combination, rows: pl.DataFrame) -> Iterator[Section]:
    scores = result.scores
    if findings.horizon_table(result):
        text = "The combination against each rival. Below zero, it is ahead."
        yield Section("Score by horizon", text, panels={"Score by horizon": figures.horizon_figure(result)})
    if len(ratios := result.scorecard.by_series["vs_median"].drop_nulls()) > 1:
        text = "Each series counts once. The bars at the ends hold all beyond them."
        panels = {"Gains over the series": figures.gains_figure(ratios.to_numpy())}
        yield Section("Gains over the series", text, panels=panels)
    if result.coverage:
        text = "Honest quantiles and intervals lie on the diagonal."
        yield Section("Calibration", text, panels={"Calibration": figures.coverage_figure(scores, result.coverage)})
        if scores.intervals:
            text, notes = "An outcome on an end counts as covered.", findings.uncalibrated(result)
            yield Section("Coverage", text, table=_table(findings.coverage_table(scores)), notes=notes)
    elif rows["outcome"].count():
        text = "The forecasts in order of size, in equal groups. Unbiased ones lie on the diagonal."
        yield Section("Calibration", text, panels={"Calibration": figures.reliability_figure(rows)})


def _side_by_side(sections: list[Section]) -> list[Section]:
    paired = len(sections) - len(sections) % 2
    return [dataclasses.replace(section, half=at < paired) for at, section in enumerate(sections)]


def _weights(result: Combination, history: History) -> Section:
    weights = result.weights
    text = "Each forecast is a weighted mean of the models" + (", plus a correction." if weights.bias.any() else ".")
    if len(weights.bias) > 1:
        text += f" The {len(weights.bias):,} sets of weights are averaged here."
    return Section("Weights", text, panels=figures.weight_figures(result, history))


def _series_table(result: Combination) -> Section:
    card, measure = result.scorecard, result.scores.measure
    frame = card.by_series.with_columns(name=labels_as_text(card.sums.series))
    frame = frame.sort("vs_median", "name", descending=[True, False], nulls_last=True)
    shown = frame.head(_MOST_ROWS).select("name", "combined", "median", "vs_median", "rows").rows()
    rows = [
        [str(name), number(own), number(rival), difference(ratio), f"{n:,}"] for name, own, rival, ratio, n in shown
    ]
    text = "The worst first." + (f" These are {_MOST_ROWS} of {frame.height:,}." if frame.height > _MOST_ROWS else "")
    header = ["series", measure, "the median's", "combined is", "outcomes"]
    return Section("Each series", text, table=Table(header, rows), folded=True)


def _details(result: Combination) -> Iterator[Section]:
    scores, weights = result.scores, result.weights
    if scores.experts:
        rows = findings.score_table(scores, [(score.name, score) for score in ranked(scores.experts)[:_MOST_ROWS]])
        yield Section("Each model", "The best first.", table=_table(rows, highlight=0), folded=True)
    if scores.series > 1 and scores.median:
        yield _series_table(result)
    if rows := findings.horizon_table(result):
        yield Section("Each horizon", table=_table(rows[: _MOST_ROWS + 1]), folded=True)
    if len(weights.bias):
        means = weights.values.mean(axis=0)
        rows = [[weights.experts[at], f"{means[at]:.3f}"] for at in np.argsort(-means, kind="stable")[:_MOST_ROWS]]
        if weights.bias.any():
            rows.insert(0, ["correction, added to the forecast", number(weights.bias.mean())])
        yield Section("Each weight", table=Table(["model", "latest weight"], rows), folded=True)
    table = Table(["role", "columns"], findings.role_rows(result, 40), labels=2)
    yield Section("How the table was read", result.roles.schedule, table=table, notes=result.roles.notes)


def _sections(result: Combination, record: Record, history: History, warnings: list[str]) -> Iterator[Section]:
    scores, rows = result.scores, issued_rows(record).collect()
    yield from _forecasts(result)
    if warnings:
        yield Section("Check these", notes=warnings)
    if rows.height:
        text = "Each forecast was made before its outcome was known."
        text += " Where windows overlap, the latest is drawn." if "cutoff" in rows.columns else ""
        yield Section("Forecast and outcome", text, panels=figures.fan_charts(result, record, rows))
    if scores.combined:
        text = "Lower is better. Each comparison is on the same rows, and the best model is known only in hindsight."
        notes = [note for note in (" ".join(findings.score_notes(scores)), findings.guarantee(result)) if note]
        yield Section("Scores", text, table=_table(findings.score_table(scores), highlight=0), notes=notes)
        yield from _side_by_side(list(_where_it_works(result, rows)))
    if len(result.weights.bias):
        yield _weights(result, history)
    if result.others:
        yield Section("Other output types", notes=[f"{name}: {other.verdict}" for name, other in result.others.items()])
    yield from _details(result)


def combination_report(
    result: Combination,
    title: str = "Combined forecast",
    *,
    place: findings.Place = findings.by_position,
    unread_sheets: Sequence[str] = (),
) -> Page:
    """The report of `hr.combine(..., history=True)`: the verdict, the forecasts to act on, and where it gained.

        page = hr.combination_report(hr.combine(frame, history=True))
        page.save("report.html")
        page.figures["Weights over time"]  # a Matplotlib figure

    `place` describes a row, given its position in the frame. `unread_sheets` names the rest of a workbook.
    """
    record, verdict = result.scorecard.record, result.verdict
    if result.history is None or record is None:
        raise ValueError("a report needs the run's history; call hr.combine(..., history=True)")
    subtitle = "; ".join(filter(None, [findings.overview(result), findings.daily_line(result)]))
    if result.daily is not None:
        subtitle = f"This run: {subtitle}. The scores and figures cover all runs."
    warnings = findings.warnings(result, place, 20, unread_sheets)
    with styled():
        sections = list(_sections(result, record, result.history, warnings))
    good, undecided = verdict.colour == "green", verdict.colour == "yellow"
    return Page(title, subtitle, verdict.text, good, _facts(result.scores), sections, undecided)
