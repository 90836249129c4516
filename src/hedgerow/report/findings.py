"""A combination's results as sentences and rows of text, shared by the terminal and the HTML report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from hedgerow.support.text import counted, listed, number

if TYPE_CHECKING:
    from hedgerow.forecasting.scoring.result import Combination, Score

Place = Callable[[int], str]
"""Says where a row of the frame is, such as "line 12"."""

TIE = 0.01
"""A gain below this share of the rival's figure is not worth a word."""
FEW_OUTCOMES, FAR = 30, 10


def by_position(row: int) -> str:
    return f"row {row}"


def measure(result: Combination) -> str:
    return "RMSE" if result.loss == "square" else f"mean {result.loss} loss"


def figure_of(score: Score) -> float:
    return score.loss if score.rmse is None else score.rmse


def ratio_of(score: Score) -> float:
    """The combination's figure over this rival's, on the rival's own rows."""
    if not score.loss:
        return float("inf") if score.combined_loss else 1.0
    return float((score.combined_loss / score.loss) ** (1.0 if score.rmse is None else 0.5))


def comparison(score: Score) -> str:
    """Such as "12% lower": the combination's figure against this rival's."""
    ratio = ratio_of(score)
    if ratio >= 10:
        return "far higher"
    change = abs(ratio - 1)
    return (
        "the same"
        if change < 5e-4
        else f"{change:.{0 if 0.1 <= change < 0.99 else 1}%} {'lower' if ratio < 1 else 'higher'}"
    )


def overview(result: Combination) -> str:
    sizes = [counted(result.rows, "row"), counted(len(result.weights.experts), "expert")]
    if result.roles.series in result.weights.groups.columns:
        sizes.append(counted(result.weights.groups[result.roles.series].n_unique(), "series"))
    if result.roles.quantile_experts:
        sizes.append(counted(len(result.roles.quantile_experts), "quantile"))
    return f"{', '.join(sizes)}; method {result.method}, {result.loss} loss"


def verdict(result: Combination) -> tuple[str, bool]:
    """Whether combining paid, in a sentence or two, and whether that is good news."""
    average, best = result.scores.average, result.scores.best_expert
    if average is None or best is None:
        return "No outcome is known yet, so there is nothing to score.", False
    ratio, name = ratio_of(average), measure(result)
    if ratio < 1 - TIE:
        text = f"The combination beat the plain average: its {name} was {comparison(average)}."
    elif ratio <= 1 + TIE:
        text = f"The plain average did as well as the combination: they are within {TIE:.0%} in {name}."
    else:
        text = f"The plain average did better than the combination, whose {name} was {comparison(average)}."
    own = f", on its own {counted(best.rows, 'row')}" * (best.rows < average.rows)
    if ratio_of(best) < 1 - TIE:
        text += f" {'It also' if ratio < 1 - TIE else 'The combination'} beat the best expert, {best.name}{own}."
    elif ratio_of(best) <= 1 + TIE:
        text += f" The best expert in hindsight, {best.name}, did as well{own}."
    else:
        text += f" The best expert in hindsight, {best.name}, did better{own}."
        if (later := result.scores.best_expert_later) and ratio_of(later) <= 1 + TIE:
            opening = counted(best.rows - later.rows, "row")
            text += f" Its lead comes from the {opening} at the start, where the plain average had to serve."
    if average.rows < FEW_OUTCOMES:
        text += f" This rests on only {counted(average.rows, 'outcome')}."
    return text, ratio < 1 - TIE


def score_table(result: Combination, rivals: Iterable[tuple[str, Score | None]] | None = None) -> list[list[str]]:
    """A header, then the combination and each rival: by default the average and the best expert and mixture."""
    scores = result.scores
    if scores.combined is None:
        return []
    if rivals is None:
        best = f"best expert: {scores.best_expert.name}" if scores.best_expert else ""
        rivals = [
            ("plain average", scores.average),
            (best, scores.best_expert),
            ("best fixed mixture", scores.best_mixture),
        ]
    rows = [["", "outcomes", measure(result), "combined is"]]
    rows.append(["combined", f"{scores.combined.rows:,}", number(figure_of(scores.combined)), ""])
    for name, score in rivals:
        if score:
            gaps = " on these rows" * (score.rows < scores.combined.rows)
            rows.append([name, f"{score.rows:,}", number(figure_of(score)), comparison(score) + gaps])
    return rows


def coverage_table(result: Combination) -> list[list[str]]:
    rows = [[f"{level:g}", "-" if share != share else f"{share:.1%}"] for level, share in result.coverage.items()]
    return [["quantile", "outcomes at or below it"], *rows] if rows else []


def role_rows(result: Combination, most: int) -> list[list[str]]:
    roles = result.roles
    time = " + ".join([roles.time, *roles.time_parts]) if roles.time else "none, so rows are taken in order"
    named = {"outcome": roles.target, "time": time, "cutoff": roles.cutoff}
    named |= {"horizon": roles.horizon, "fold": roles.fold, "series": roles.series}
    named |= {"class" if roles.classes else "weights by": roles.by, "level": roles.level}
    named |= {"model": roles.model, "value": roles.value, "benchmarks": listed(roles.benchmarks, most)}
    rows = [[role, column] for role, column in named.items() if column]
    rows.append(["experts", listed(roles.forecast_columns, most)])
    for reason in dict.fromkeys(roles.ignored.values()):
        columns = [column for column, why in roles.ignored.items() if why == reason]
        rows.append(["ignored", f"{', '.join(columns)} ({reason})"])
    return rows


def _doubtful_experts(result: Combination, most: int) -> list[str]:
    """Columns so much worse than the others that they may not be forecasts."""
    scored = sorted((score for score in result.scores.experts if score.rows >= 10), key=figure_of)
    typical = figure_of(scored[(len(scored) - 1) // 2]) if scored and not result.suspects else 0
    if names := [repr(score.name) for score in scored if 0 < FAR * typical < figure_of(score)]:
        return [f"{listed(names, most)}: over {FAR} times the usual {measure(result)}; if not a forecast, --ignore it"]
    return []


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
    suspects += _doubtful_experts(result, most) + cautions(unread_sheets)
    if result.daily is None:
        return suspects
    revised = [
        f"{place(item.row)}: the outcome was revised from {item.was:.10g} to {item.now:.10g}; the first stays learnt"
        for item in result.daily.revised[:most]
    ]
    if len(result.daily.revised) > most:
        revised.append(f"and {counted(len(result.daily.revised) - most, 'more revised outcome')}")
    if result.daily.backdated:
        count = counted(result.daily.backdated, "new row")
        revised.append(f"{count} dated before outcomes already learnt got the plain average")
    return suspects + revised


def daily_line(result: Combination) -> str:
    if (daily := result.daily) is None:
        return ""
    late = f" ({daily.late:,} late)" if daily.late else ""
    return (
        f"{counted(daily.issued, 'forecast')} issued, {counted(daily.learnt, 'outcome')} learnt{late}, "
        f"{counted(daily.skipped, 'settled row')} skipped, {daily.pending:,} pending"
    )
