"""The figures of a combination. Each draws a bounded number of points and names, however large the table."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.scoring.record import Record
from hedgerow.forecasting.scoring.result import Combination, History
from hedgerow.forecasting.scoring.scorecard import SAME_LOSS
from hedgerow.forecasting.scoring.scores import Scores
from hedgerow.forecasting.scoring.verdict import difference
from hedgerow.report.combination_forecasts import latest_of_each, levels_in_columns, series_that_matter
from hedgerow.report.page import ACCENT, GREY, INK, PALETTE, PANEL_WIDTH, WARNING, label, new_figure
from hedgerow.support.checks import Floats, Integers

MOST_BANDS, RECENT = 7, 96
_STRETCHES, _BINS, _MOST_BINNED = 400, 10, 200_000
_WIDE_RANGE, _CELLS_PER_BLOCK = 100, 1 << 16
_GAP_IN_STEPS, _GAP_SHARE = 8, 0.05
"""Nothing is drawn across a gap of more than this many usual steps and this share of the chart."""
_FAN_LEVELS = (0.025, 0.1, 0.25)
_FORECAST = "#22b06a"  # ACCENT is too dark to tell from the outcome's line
_OTHERS = "#d3d9d5"


def _panel(title: str = "", height: float = 2.9) -> tuple[Figure, Axes]:
    figure, axes = new_figure(height, PANEL_WIDTH)
    axes.set_title(title, loc="left", fontsize=9.5)
    return figure, axes


def _legend(figure: Figure, columns: int = 4) -> None:
    figure.legend(loc="outside lower center", ncols=columns, fontsize=8.5, handlelength=1.2, columnspacing=1.0)


def _dots(points: int) -> dict[str, Any]:
    return {"marker": "o", "markersize": 3} if points <= 40 else {}


def _local(times: pl.Series) -> Any:
    return (times.dt.replace_time_zone(None) if isinstance(times.dtype, pl.Datetime) else times).to_numpy()


def _few_ticks(axes: Axes, times: pl.Series) -> None:
    if times.dtype.is_temporal():
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=times.dtype.is_integer()))


def _extremes(values: Floats) -> Integers:
    """The positions of the lowest and highest value in each stretch, so that thinning hides no spike."""
    size = -(-len(values) // _STRETCHES)
    if size <= 2:
        return np.arange(len(values))
    grid = np.pad(values, (0, -len(values) % size), constant_values=np.nan).reshape(-1, size)
    gaps, starts = np.isnan(grid), size * np.arange(len(grid))
    ends = np.where(gaps, np.inf, grid).argmin(axis=1), np.where(gaps, -np.inf, grid).argmax(axis=1)
    return np.unique(np.concatenate([starts + ends[0], starts + ends[1], [len(values) - 1]]))


def _seasons(times: Any, kept: Integers) -> list[Integers]:
    """The kept positions, split at the long gaps in the times."""
    steps = np.diff(times).astype(np.float64)
    if not (steps > _GAP_SHARE * steps.sum()).any():
        return [kept]
    longest = max(_GAP_IN_STEPS * np.median(steps), _GAP_SHARE * steps.sum())
    return np.split(kept, kept.searchsorted(np.flatnonzero(steps > longest), "right"))


def _band(axes: Axes, times: Any, low: Floats, high: Floats, **style: Any) -> None:
    for kept in _seasons(times, np.union1d(_extremes(low), _extremes(high))):
        axes.fill_between(times[kept], low[kept], high[kept], lw=0, **style)
        style.pop("label", None)


def _line(axes: Axes, times: Any, values: Floats, **style: Any) -> None:
    for kept in _seasons(times, _extremes(values)):
        dots = _dots(len(times) if len(kept) > 1 else 1)
        axes.plot(times[kept], values[kept], lw=0.7 if len(times) > 200 else 1.3, **dots, **style)
        style.pop("label", None)


def _ranges(forecasts: Floats, rows: Integers) -> tuple[Floats, Floats]:
    """Each row's least and greatest forecast. NumPy reduces long columns far sooner than short rows."""
    (low, high), size = np.empty((2, len(rows))), max(1, _CELLS_PER_BLOCK // max(1, forecasts.shape[1]))
    for first in range(0, len(rows), size):
        block = slice(first, first + size)
        models = forecasts.take(rows[block], axis=0).T.copy()
        low[block], high[block] = np.fmin.reduce(models, initial=np.nan), np.fmax.reduce(models, initial=np.nan)
    return low, high


def _fan(record: Record, rows: pl.DataFrame, title: str, target: str) -> Figure:
    """One series' outcomes and forecasts, within the combination's intervals or else the range of the models."""
    figure, axes = _panel(title)
    levels = rows["level"].unique().sort().to_list() if "level" in rows.columns else []
    rows = levels_in_columns(rows, levels) if levels else rows
    times, pairs = _local(rows["time"]), len(levels) // 2
    lower = np.array(levels[:pairs])
    depths = sorted({int(np.abs(lower - level).argmin()) for level in _FAN_LEVELS}) if pairs else []
    for shade, depth in enumerate(depths):
        low, high = levels[depth], levels[-1 - depth]
        name = f"{100 * (high - low):.3g}%" if abs(low + high - 1) < 1e-9 else f"{low:g} to {high:g}"
        ends = rows[f"{low:g}"].to_numpy(), rows[f"{high:g}"].to_numpy()
        _band(axes, times, *ends, color=ACCENT, alpha=0.14 + 0.08 * shade, label=name)
    _line(axes, times, rows["outcome"].to_numpy(), color=INK, label="outcome")
    if len(levels) % 2:
        middle = f"{levels[pairs]:g}"
        _line(axes, times, rows[middle].to_numpy(), color=_FORECAST, label=f"q{middle}")
    elif not levels:
        _line(axes, times, rows["issued"].to_numpy(), color=_FORECAST, label="combined")
        axes.set_ylim(axes.get_ylim())  # one wild model must not flatten the rest
        ends = _ranges(record.entries.forecasts, rows["entry"].to_numpy())
        _band(axes, times, *np.clip(ends, *axes.get_ylim()), color=_OTHERS, alpha=0.7, label="the models' range")
    known = np.flatnonzero(rows["outcome"].is_not_null().to_numpy())
    if len(known) and known[-1] < len(times) - 1:
        axes.axvline(times[known[-1]], color=GREY, lw=0.8, ls=":")
    axes.set_ylabel(label(target, 24))
    _few_ticks(axes, rows["time"])
    _legend(figure, 5)
    return figure


def fan_charts(result: Combination, record: Record, rows: pl.DataFrame) -> dict[str, Figure]:
    """The series that matter, by title. A lone series that is long is drawn again, near its end."""
    card, charts, chosen = result.scorecard, {}, series_that_matter(result, rows)
    ratios = dict(zip(labels_as_text(card.sums.series), card.by_series["vs_median"], strict=True))
    names = labels_as_text(rows["series"])
    for name, reasons in chosen.items():
        own, title = latest_of_each(rows.filter(names == name)), label(name, 44)
        if "by" in own.columns and own.n_unique(["time", "by"]) > own["time"].n_unique():  # as classes share a time
            sizes = own.group_by("by").agg(pl.col("issued").abs().mean()).sort("issued", "by")
            own = own.filter(pl.col("by") == sizes["by"][-1])
            title = ", ".join(filter(None, [title, label(f"{result.roles.by} {sizes['by'][-1]}", 24)]))
        if len(chosen) > 1:
            gain = "" if ratios.get(name) is None else f"error against the median: {difference(ratios[name])}"
            title += "\n" + "; ".join(filter(None, [" and ".join(reasons), gain]))
        charts[name or "Forecast and outcome"] = _fan(record, own, title, result.roles.target)
        if len(chosen) == 1 and (times := own["time"].unique(maintain_order=True)).len() > 2 * RECENT:
            recent, title = own.filter(pl.col("time") >= times[-RECENT]), f"The last {RECENT} forecasts"
            charts[title] = _fan(record, recent, title, result.roles.target)
    return charts


def horizon_figure(result: Combination) -> Figure:
    """The combination's headline over each rival's, by horizon."""
    figure, axes = _panel()
    frame, scores = result.by_horizon, result.scores
    names = {"median": "median", "average": "plain average", "best_expert": "best model"}
    names |= {f"benchmark_{score.name}": label(score.name, 20) for score in scores.benchmarks[:3]}
    for column, name in names.items():
        if f"vs_{column}" in frame.columns:
            changes = np.minimum(frame[f"vs_{column}"].to_numpy() - 1, 1.0)
            axes.plot(frame["horizon"], changes, label=name, **_dots(frame.height))
    axes.axhline(0, color=INK, lw=0.8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set(xlabel="horizon", ylabel=f"change in {scores.measure}", xmargin=0.04)
    _legend(figure, 3)
    return figure


def gains_figure(ratios: Floats) -> Figure:
    """How many series gained or lost how much. The end bars also hold all that lie beyond them."""
    figure, axes = _panel()
    changes = np.minimum(ratios - 1 + SAME_LOSS, 1.0)
    reach = max(0.01, float(np.quantile(np.abs(changes), 0.98)))
    edges = reach * np.linspace(-1, 1, 25)
    counts = np.histogram(np.clip(changes, -reach, reach), edges)[0]
    middles, width = (edges[1:] + edges[:-1]) / 2, 0.9 * (edges[1] - edges[0])
    for side, colour, name in ((middles < 0, ACCENT, "better"), (middles > 0, WARNING, "no better")):
        axes.bar(middles[side], counts[side], width, color=colour, label=f"{name}: {counts[side].sum():,}")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(xlabel="change in error against the median", ylabel="series")
    _legend(figure)
    return figure


def coverage_figure(scores: Scores, by_level: dict[float, float]) -> Figure:
    figure, axes = _panel()
    axes.plot([0, 1], [0, 1], color=GREY, lw=0.8, ls="--")
    axes.plot(list(by_level), list(by_level.values()), "o-", color=PALETTE[0], ms=3, label="at or below a quantile")
    for poor, colour, name in ((False, ACCENT, "within an interval"), (True, WARNING, "poorly covered")):
        shares = [(one.nominal, one.covered) for one in scores.intervals if one.low and one.poor == poor]
        if shares:
            axes.plot(*zip(*shares, strict=True), "s", color=colour, ms=5, label=name)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="share promised", ylabel="share of outcomes")
    _legend(figure, 3)
    return figure


def reliability_figure(rows: pl.DataFrame) -> Figure:
    """The mean outcome for each tenth of the forecasts.

    Series are not put on one scale, since a scale found in hindsight makes good forecasts look biased.
    """
    figure, axes = _panel()
    rows, values = rows.drop_nulls("outcome"), pl.col("issued", "outcome")
    rows = rows.sample(min(rows.height, _MOST_BINNED), seed=0).sort("issued")
    tenth = pl.int_range(pl.len()) * min(_BINS, max(1, rows.height // 5)) // pl.len()
    means = rows.group_by(tenth.alias("tenth"), maintain_order=True).agg(values.mean())
    ends = means["issued"].to_numpy()[[0, -1]]
    axes.plot(ends, ends, color=GREY, lw=0.8, ls="--", label="perfect")
    axes.plot(means["issued"], means["outcome"], "o-", color=ACCENT, ms=4, label="combined")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if 0 < _WIDE_RANGE * means.select(values).to_numpy().min() < ends[1]:
        axes.set(xscale="log", yscale="log")
    axes.set(xlabel="mean forecast", ylabel="mean outcome", xmargin=0.04)
    _legend(figure)
    return figure


def _heaviest(result: Combination, history: History) -> tuple[Integers, Integers]:
    """The models to name, and the rest."""
    latest = result.weights.values.mean(axis=0)
    order = np.argsort(-latest - (history.weights.mean(axis=0) if len(history.weights) else 0), kind="stable")
    shown, rest = np.split(order, [MOST_BANDS if len(order) > MOST_BANDS + 1 else len(order)])
    return shown[np.argsort(-latest[shown], kind="stable")], rest


def weight_figures(result: Combination, history: History) -> dict[str, Figure]:
    """The heaviest models' weights over time, and now, in the same colours."""
    shown, rest = _heaviest(result, history)
    names = [label(result.weights.experts[at], 24) for at in shown]
    colours = [*PALETTE[: len(shown)], _OTHERS]
    if len(rest):
        names.append(f"{len(rest):,} others")

    def named(weights: Floats) -> Floats:
        return np.column_stack([weights[:, shown], weights[:, rest].sum(axis=1)])[:, : len(names)]

    figures = {}
    if len(history.weight_times) > 1:
        figures["Weights over time"], axes = _panel("Over time", 2.6)
        axes.stackplot(_local(history.weight_times), named(history.weights).T, labels=names, colors=colours, lw=0)
        axes.set(ylim=(0, 1), ylabel="weight")
        _few_ticks(axes, history.weight_times)
    figures["Latest weights"], axes = _panel("Latest", 2.6)
    bars = axes.barh(range(len(names)), named(result.weights.values).mean(axis=0), color=colours, height=0.7)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(len(names) - 0.5, -0.5), xmargin=0.18)
    axes.grid(axis="y", visible=False)
    return figures
