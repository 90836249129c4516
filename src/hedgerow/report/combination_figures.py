"""The figures of a combination. Each draws a bounded number of points and names, however large the table."""

from __future__ import annotations

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hedgerow.forecasting.scoring.result import Combination, History, Score
from hedgerow.report import findings
from hedgerow.report.page import ACCENT, GREY, INK, PALETTE, WARNING, label, legend, new_figure
from hedgerow.support.checks import Floats, Integers

MOST_SERIES, MOST_BANDS, MOST_BARS, RECENT = 3, 8, 14, 96
_STRETCHES = 600
_FORECAST = "#22b06a"  # ACCENT is too dark to tell from the outcome's line


def _extremes(values: Floats) -> Integers:
    """The positions of the lowest and highest value in each stretch, so that thinning hides no spike."""
    size = -(-len(values) // _STRETCHES)
    if size <= 2:
        return np.arange(len(values))
    grid = np.pad(values, (0, -len(values) % size), constant_values=np.nan).reshape(-1, size)
    gaps, starts = np.isnan(grid), size * np.arange(len(grid))
    ends = np.where(gaps, np.inf, grid).argmin(axis=1), np.where(gaps, -np.inf, grid).argmax(axis=1)
    return np.unique(np.concatenate([starts + ends[0], starts + ends[1], [len(values) - 1]]))


def _dots(points: int) -> dict[str, object]:
    return {"marker": "o", "markersize": 3} if points <= 40 else {}


def _draw_series(axes: Axes, rows: pl.DataFrame, levels: list[float]) -> None:
    """`rows` has the time, the outcome, then the forecast or each of its quantiles."""
    times, outcomes, *forecasts = (column.to_numpy() for column in rows)
    kept = np.union1d(_extremes(forecasts[0]), _extremes(forecasts[-1]))
    for depth in range(pairs := len(forecasts) // 2):
        if depth in (0, pairs // 2, pairs - 1):
            band = f"{levels[depth]:g} to {levels[-1 - depth]:g}"
            low, high = forecasts[depth][kept], forecasts[-1 - depth][kept]
            axes.fill_between(times[kept], low, high, color=ACCENT, alpha=0.14 + 0.2 * depth / pairs, lw=0, label=band)
    style = {"lw": 0.8 if len(times) > 300 else 1.4, **_dots(len(times))}
    kept = _extremes(outcomes)
    axes.plot(times[kept], outcomes[kept], color=INK, label="outcome", **style)  # type: ignore[arg-type]
    if len(forecasts) % 2:
        kept, name = _extremes(forecasts[pairs]), f"quantile {levels[pairs]:g}" if levels else "combined"
        axes.plot(times[kept], forecasts[pairs][kept], color=_FORECAST, label=name, **style)  # type: ignore[arg-type]


def forecast_figure(result: Combination, frame: pl.DataFrame) -> Figure:
    """The forecast against the outcome, for the longest series. `frame` has typed columns."""
    roles, levels = result.roles, list(result.roles.quantile_experts)
    named = {"time": roles.time, "cutoff": roles.cutoff, "series": roles.series, "level": roles.level}
    columns = {"time": pl.int_range(pl.len()), "cutoff": pl.lit(0), "series": pl.lit(""), "y": pl.col(roles.target)}
    columns |= {role: pl.col(name) for role, name in named.items() if name}
    frame = frame.select(*result.columns, **columns).filter(pl.any_horizontal(pl.col(result.columns).is_not_null()))
    sizes = frame.group_by("series").len().sort("len", "series", descending=[True, False])
    panels = []
    for name in sizes["series"].head(MOST_SERIES):
        rows = frame.filter(pl.col("series") == name).sort("time", "cutoff", nulls_last=True, maintain_order=True)
        if roles.level:
            forecast, level = pl.col(result.columns[0]), pl.col("level")
            spread = [forecast.filter((level - at).abs() < 1e-9).last().alias(str(at)) for at in levels]
            rows = rows.group_by("time", maintain_order=True).agg(pl.col("y").last(), *spread)
        else:  # of overlapping windows, the latest
            rows = rows.filter(pl.col("time").is_last_distinct()).select("time", "y", *result.columns)
        panels.append((label(name, 60), rows))
    if len(panels) == 1 and panels[0][1].height > 3 * RECENT:
        panels.append((f"The last {RECENT} forecasts", panels[0][1].tail(RECENT)))
    figure, grid = new_figure(0.8 + 1.7 * max(1, len(panels)), nrows=max(1, len(panels)), squeeze=False)
    for axes, (title, rows) in zip(grid[:, 0], panels, strict=False):
        _draw_series(axes, rows, levels)
        axes.set_title(title, loc="left", fontsize=9.5)
        axes.set_ylabel(label(roles.target, 20))
    if panels:
        legend(grid[0, 0])
    return figure


def weights_figure(result: Combination, history: History) -> Figure:
    """The heaviest experts' weights over time, and the bias correction if there is one."""
    biased = bool(np.any(history.bias))
    heights = [3, 1][: 1 + biased]
    figure, grid = new_figure(2.6 + 0.8 * biased, nrows=len(heights), height_ratios=heights, sharex=True, squeeze=False)
    times, order = history.weight_times.to_numpy(), np.argsort(-history.weights.sum(axis=0), kind="stable")
    shown, rest = np.split(order, [MOST_BANDS if len(order) > MOST_BANDS + 1 else len(order)])
    bands, names = list(history.weights[:, shown].T), [label(result.weights.experts[at], 24) for at in shown]
    colours = list(PALETTE[: len(shown)])
    if len(rest):
        bands, names = [*bands, history.weights[:, rest].sum(axis=1)], [*names, f"{len(rest):,} others"]
        colours.append("#d3d9d5")
    grid[0, 0].stackplot(times, bands, labels=names, colors=colours, lw=0)
    grid[0, 0].set(ylim=(0, 1), ylabel="weight")
    legend(grid[0, 0], reverse=True)
    if biased:
        grid[1, 0].plot(times, history.bias, color=ACCENT, lw=1)
        grid[1, 0].set_ylabel("bias")
    return figure


def ranked_experts(result: Combination) -> list[Score]:
    """Best first, each judged against the combination on its own rows. Those with few rows come last."""
    scored = [score for score in result.scores.experts if score.rows]
    fullest = max((score.rows for score in scored), default=0)
    return sorted(scored, key=lambda score: (2 * score.rows < fullest, -findings.ratio_of(score), score.name))


def loss_figure(result: Combination, combined: Score, average: Score) -> Figure:
    """A bar for each of the best experts, with a tick for the combination on the same rows."""
    bars = [("combined", combined, ACCENT), ("plain average", average, PALETTE[1])]
    bars += [(label(score.name), score, "#b9c4bd") for score in ranked_experts(result)[:MOST_BARS]]
    names, scores, colours = zip(*bars, strict=True)
    figure, axes = new_figure(0.8 + 0.24 * len(bars))
    places, power = np.arange(len(bars)), 1 if combined.rmse is None else 0.5
    axes.barh(places, [findings.figure_of(score) for score in scores], color=colours, height=0.7)
    beside = [score.combined_loss**power for score in scores[1:]]
    axes.plot(beside, places[1:], "|", color=ACCENT, markersize=13, mew=2, label="combined, on\nthe same rows")
    axes.set_yticks(places, names)
    axes.set(xlabel=findings.measure(result), ylim=(len(bars) - 0.5, -0.5))
    axes.grid(axis="y", visible=False)
    legend(axes)
    return figure


def regret_figure(history: History) -> Figure:
    """Regret under its bound, and the total loss less the plain average's."""
    figure, (left, right) = new_figure(2.8, ncols=2)
    times, dots = history.times.to_numpy(), _dots(len(history.times))
    left.plot(times, history.bound, color=WARNING, ls="--", label="bound", **dots)
    left.plot(times, history.regret, color=ACCENT, label="regret", **dots)
    left.legend()
    right.plot(times, history.combined_loss - history.average_loss, color=ACCENT, **dots)
    for axes, title in ((left, "Against the best expert so far"), (right, "Against the plain average")):
        axes.axhline(0, color=GREY, lw=0.8)
        axes.set_title(title, loc="left", fontsize=9.5)
    left.set_ylabel("extra total loss")
    return figure
