"""A combination's results as sentences and rows of text, shared by the terminal and the HTML report."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from hedgerow.forecasting.methods.auto.certificate import OLDER_ROWS
from hedgerow.forecasting.scoring.verdict import FAR, difference, interval_name, span
from hedgerow.support.text import counted, listed, number

if TYPE_CHECKING:
    from hedgerow.forecasting.scoring.result import Combination
    from hedgerow.forecasting.scoring.scores import Score, Scores

Place = Callable[[int], str]
"""Says where a row of the frame is, such as "line 12"."""
Rows = list[list[str]]
"""A header, and then rows."""


def by_position(row: int) -> str:
    return f"row {row}"


def percent(share: float | None, digits: int = 1) -> str:
    if share is None:
        return "-"
    return f"{share:.{digits}%}" if share < 100 else f"{number(100 * share, 3)}%"


def overview(result: Combination) -> str:
    sizes = [counted(result.rows, "row"), counted(len(result.weights.experts), "model")]
    groups, columns = result.weights.groups, result.roles.series_columns
    if columns and columns[0] in groups.columns:
        sizes.append(counted(groups.n_unique(list(columns)), "series"))
    elif columns and result.scores.series:
        sizes.append(counted(result.scores.series, "series"))
    if result.roles.quantile_experts:
        sizes.append(counted(len(result.roles.quantile_experts), "quantile"))
    return f"{', '.join(sizes)}; method {result.method}, {result.loss} loss"


def rivals_of(scores: Scores) -> list[tuple[str, Score]]:
    rivals = [(score.name, score) for score in (scores.median, scores.average) if score]
    rivals += [(f"benchmark: {score.name}", score) for score in scores.benchmarks]
    return rivals + [(f"best model: {score.name}", score) for score in (scores.best_expert,) if score]


def _measure_columns(scores: Scores, own: Score) -> dict[str, Callable[[Score], str]]:
    """The headline, and those of the field's measures that apply."""
    columns: dict[str, Callable[[Score], str]] = {scores.measure: lambda score: number(score.headline)}
    if own.wis is not None:
        columns["WIS"] = lambda score: number(score.wis)
    elif own.rmse is not None:
        columns["RMSE"] = lambda score: number(score.rmse)
    if own.mae is not None:
        columns["MAE"] = lambda score: number(score.mae)
    if own.wape is not None:
        columns["WAPE"] = lambda score: percent(score.wape)
    if own.bias is not None:
        columns["bias"] = lambda score: number(score.bias, 3)
    return columns


def score_table(scores: Scores, rivals: Iterable[tuple[str, Score]] | None = None) -> Rows:
    """The combination, then each rival. One that has gaps is followed by the combination on the same rows."""
    name, own = "combined", scores.combined
    if scores.from_points and scores.median and scores.median.combined:
        name, own = "combined, 0.5 quantile", scores.median.combined
    if own is None:
        return []
    columns = _measure_columns(scores, own)

    def row(name: str, score: Score, *comparison: str) -> list[str]:
        headline, *others = (cell(score) for cell in columns.values())
        return [name, headline, *(comparison or ("", "")), *others, f"{score.rows:,}"]

    headline, *others = columns
    rows = [["", headline, "combined is", "95% interval", *others, "outcomes"], row(name, own)]
    for name, score in rivals_of(scores) if rivals is None else rivals:
        rows.append(row(name, score, difference(score.ratio), span(score.interval)))
        if score.combined and score.rows < own.rows:
            rows.append(row("  combined on those rows", score.combined))
    return rows


def score_notes(scores: Scores) -> list[str]:
    """What a reader needs in order to read the table of scores."""
    notes = []
    if scores.measure.startswith("scaled"):
        own = scores.measure.removeprefix("scaled ")
        notes.append(f"Scaled: each series' {own} over the standard deviation of its outcomes, averaged.")
    if scores.flat_series:
        notes.append(f"It leaves out {counted(scores.flat_series, 'series')} whose outcomes never changed.")
    if scores.from_points and scores.combined and scores.combined.wis is not None:
        notes.append(
            f"The models gave no intervals to compare with. The combination's WIS is {number(scores.combined.wis)}."
        )
    if scores.best_mixture:
        notes.append(f"The best fixed mixture in hindsight has an RMSE of {number(scores.best_mixture.rmse)}.")
    return notes


def horizon_table(result: Combination) -> Rows:
    frame, measure = result.by_horizon, result.scores.measure
    if frame.height < 2 or result.scores.median is None:
        return []
    figures = frame.select("horizon", "combined", "median", "vs_median").rows()
    rows = [[str(horizon), number(own), number(rival), difference(ratio)] for horizon, own, rival, ratio in figures]
    return [["horizon", measure, "the median's", "combined is"], *rows]


def coverage_table(scores: Scores) -> Rows:
    rows = []
    for interval in scores.intervals:
        fault = ("too few" if interval.covered < interval.nominal else "too many") if interval.poor else ""
        rows.append([interval_name(interval), percent(interval.covered), fault])
    return [["", "outcomes covered", ""], *rows] if rows else []


def _rounded_up(value: float) -> str:
    """To three figures, so that a bound stays one."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2) if value > 0 else 1.0
    return number(math.ceil(value / unit) * unit, 3)


def guarantee(result: Combination) -> str:
    """The certificate in one sentence, in the measure that the user reads."""
    certificate, scores = result.certificate, result.scores
    if scores.combined is None or not certificate.rounds:
        return ""
    total = certificate.bound if certificate.guarantee is None else certificate.guarantee
    if total is None or not math.isfinite(total):
        return ""
    lead = "Guaranteed in advance, for data of this spread"
    if certificate.guarantee is None:
        lead = "Measured on these rows"
    elif result.daily and result.daily.corrected:
        lead = "Guaranteed for data of this spread, with the corrections' effect as measured"
    elif OLDER_ROWS in certificate.claim:
        lead = "Guaranteed for data of this spread, with an earlier release's rows as measured"
    if not (scores.median and certificate.rounds == scores.median.rows == scores.combined.rows):
        words = f"the total {result.loss} loss is at most {_rounded_up(max(total, 0.0))} above that of any rival"
        return f"{lead}: over {counted(certificate.rounds, 'outcome')}, {words} that the certificate names."
    rivals = "any one model, the median or the plain average" if result.method == "auto" else "any one model"
    record = result.scorecard.record
    # A state's certificate is on the latest outcomes, as the scores are.
    revised = result.daily is None and record is not None and record.entries.first_outcomes is not None
    rivals += ", on the outcomes as they were learnt" if revised else ""
    every = [score for score in (scores.median, scores.average, *scores.experts) if score]
    whole = [score.loss for score in every if score.rows == scores.combined.rows]
    if len(whole) < len(every):
        rivals = rivals.replace("model", "model with no gaps")
    name, excess = f"mean {result.loss} loss", max(total, 0.0) / certificate.rounds
    if result.loss == "square":
        least = 0.0 if revised else min(whole)  # the root rises fastest at the lowest loss
        name, excess = "RMSE", math.sqrt(least + excess) - math.sqrt(least)
    elif result.loss == "absolute":
        name = "MAE"
    elif scores.combined.wis is not None:
        name, excess = "WIS", 2 * excess
    return f"{lead}: the combination's {name} is at most {_rounded_up(excess)} above that of {rivals}."


def role_rows(result: Combination, most: int) -> list[list[str]]:
    roles = result.roles
    time = " + ".join([roles.time, *roles.time_parts]) if roles.time else "none, so rows are taken in order"
    named = {"outcome": roles.target, "time": time, "cutoff": roles.cutoff}
    named |= {"horizon": roles.horizon, "fold": roles.fold, "series": roles.series}
    named |= {"class" if roles.classes else "weights by": roles.by, "level": roles.level}
    named |= {"model": roles.model, "value": roles.value, "benchmarks": listed(roles.benchmarks, most)}
    rows = [[role, column] for role, column in named.items() if column]
    rows.append(["models", listed(roles.forecast_columns, most)])
    for reason in dict.fromkeys(roles.ignored.values()):
        columns = [column for column, why in roles.ignored.items() if why == reason]
        rows.append(["ignored", f"{', '.join(columns)} ({reason})"])
    return rows


def _doubtful_experts(result: Combination, most: int) -> list[str]:
    """Columns so much worse than the others that they may not be forecasts."""
    scores = result.scores
    figures = {score.name: score.headline for score in scores.experts if score.rows >= 10 and score.headline}
    typical = statistics.median_low(figures.values()) if figures and not result.suspects else math.inf
    if names := [repr(name) for name, figure in figures.items() if figure > FAR * typical]:
        return [f"{listed(names, most)}: over {FAR} times the usual {scores.measure}; if not a forecast, --ignore it"]
    return []


def _unscored_benchmarks(result: Combination) -> list[str]:
    scored = {score.name for score in result.scores.benchmarks}
    names = [name for name in result.scorecard.sums.benchmarks if name not in scored and result.scores.combined]
    return [f"the benchmark {name!r} has no forecast to compare on the rows scored" for name in names]


def uncalibrated(result: Combination) -> list[str]:
    if not result.uncalibrated:
        return []
    when = "" if result.daily is None else ", since the state began"
    return [f"{counted(result.uncalibrated, 'row')} got intervals on too little history to calibrate them{when}."]


def cautions(unread_sheets: Sequence[str]) -> list[str]:
    """What the table holds that the run did not use, though it could change the result."""
    return [f"Only one sheet was read; choose {listed(unread_sheets, 3)} with --sheet."] if unread_sheets else []


def warnings(result: Combination, place: Place, most: int, unread_sheets: Sequence[str]) -> list[str]:
    """What the user should look at: odd values, revised outcomes, and forecasts that could use nothing learnt."""
    suspects = [
        f"{place(item.row)}, column {item.column!r}: {item.value:.10g} may be mistyped; "
        f"the row's other values are near {number(item.expected)}"
        for item in result.suspects[:most]
    ]
    if len(result.suspects) > most:
        suspects.append(f"and {counted(len(result.suspects) - most, 'more suspect value')}")
    suspects += _doubtful_experts(result, most) + _unscored_benchmarks(result)
    suspects += uncalibrated(result) + cautions(unread_sheets)
    if result.daily is None:
        return suspects
    listed_ones = result.daily.revised
    if len(listed_ones) > most:  # where revisions are routine, only those that could not be learnt are news
        listed_ones = tuple(item for item in listed_ones if not item.relearnt)
    revised = [
        f"{'actuals' if item.row is None else place(item.row)}: "
        f"the outcome was revised from {item.was:.10g} to {item.now:.10g}"
        + ("" if item.relearnt else "; an earlier release settled this row, so the first stays learnt and scored")
        for item in listed_ones[:most]
    ]
    if len(listed_ones) > most:
        revised.append(f"and {counted(len(listed_ones) - most, 'more such outcome')}")
    return [*result.daily.oddities, *suspects, *revised]


def daily_line(result: Combination) -> str:
    if (daily := result.daily) is None:
        return ""
    late = f" ({daily.late:,} late)" if daily.late else ""
    backdated = f" ({daily.backdated:,} backdated)" if daily.backdated else ""
    again = f", {daily.reissued:,} issued again" if daily.reissued else ""
    revised = f", {len(daily.revised):,} revised" if daily.revised else ""
    return (
        f"{counted(daily.issued, 'forecast')} issued{backdated}{again}, "
        f"{counted(daily.learnt, 'outcome')} learnt{late}{revised}, "
        f"{counted(daily.skipped, 'settled row')} skipped, {daily.pending:,} pending"
    )
