"""Whether combining paid, in a few sentences that claim no more than the intervals do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hedgerow.forecasting.scoring.scores import Coverage, Score, Scores
from hedgerow.support.text import counted

TIE = 0.01
"""A difference below this share of the rival's figure is neither a win nor a loss, however sure it is."""
FAR = 10
FEW_OUTCOMES = 30

Standing = Literal["win", "tie", "unclear", "loss"]
Colour = Literal["green", "yellow", "red"]


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The answer to "is it worth using?"."""

    text: str
    standing: Standing
    """A win if it beat the median, the plain average and every benchmark; a loss if any of them beat it."""
    colour: Colour
    """Green for a win, and red for a loss or for poor coverage."""

    def __str__(self) -> str:
        return self.text


def standing_of(rival: Score) -> Standing:
    """The combination's standing against one rival."""
    if rival.ratio is None or rival.interval is None:
        return "unclear"
    low, high = rival.interval
    if high < 1 and rival.ratio < 1 - TIE:
        return "win"
    if low > 1 and rival.ratio > 1 + TIE:
        return "loss"
    return "tie" if abs(rival.ratio - 1) <= TIE and low > 1 - 3 * TIE and high < 1 + 3 * TIE else "unclear"


def _percent(ratio: float) -> str:
    change = abs(ratio - 1)
    return f"{change:.{0 if change >= 0.1 and not 0.99 <= change < 1 else 1}%}"


def difference(ratio: float | None) -> str:
    """Such as "12% lower"."""
    if ratio is None:
        return "-"
    if not 1 / (100 * FAR) < ratio < FAR:
        return "far lower" if ratio < 1 else "far higher"
    return "the same" if abs(ratio - 1) < 5e-4 else f"{_percent(ratio)} {'lower' if ratio < 1 else 'higher'}"


def span(interval: tuple[float, float] | None) -> str:
    """An interval of ratios as changes, such as "-12% to +3.0%"."""
    if interval is None:
        return "-"
    low, high = (f"{'-' if end < 1 else '+'}{_percent(min(end, FAR + 1))}" for end in interval)
    return f"{low} or more" if interval[1] > FAR + 1 else f"{low} to {high}"


def interval_name(interval: Coverage) -> str:
    return f"{interval.high:g} quantile" if interval.low is None else f"{100 * interval.nominal:g}% interval"


def _joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _evidence(name: str, rival: Score, scores: Scores) -> str:
    whose = f"Its 0.5 quantile's {scores.measure}" if scores.from_points else f"Its {scores.measure}"
    change = difference(rival.ratio)
    text = f"{whose} was {change} {'as' if change == 'the same' else 'than'} that of {name}"
    if rival.combined and scores.median and rival.rows < scores.median.rows:
        text += f" on the {counted(rival.rows, 'row')} that they share"
    return text + (f" (95% interval {span(rival.interval)})." if rival.interval else ".")


def _against_fallbacks(scores: Scores, rivals: dict[str, Score]) -> tuple[Standing, list[str]]:
    """The rivals are what the user would do without a combination. The figures given are against the toughest."""
    names: dict[Standing, list[str]] = {"loss": [], "unclear": [], "tie": [], "win": []}  # the worst decides
    for name in sorted(rivals, key=lambda name: -(rivals[name].ratio or 0.0)):
        names[standing_of(rivals[name])].append(name)
    standing = next(kind for kind in names if names[kind])
    toughest = names[standing][0]
    those = _joined([name for name in rivals if name in names[standing]])
    if standing == "win":
        claim = f"The combination beat {those}"
    elif standing == "loss":
        claim = f"The combination did worse than {those}"
    elif standing == "tie":
        claim = f"The combination did about as well as {those}"
    elif rivals[toughest].interval is None:
        claim = f"The history is too short to tell the combination from {those}"
    else:
        claim = f"The combination cannot yet be told from {those}"
    sentences = [f"{claim}.", _evidence(toughest, rivals[toughest], scores)]
    if standing != "win" and names["win"]:
        sentences.append(f"It did beat {_joined(names['win'])}.")
    return standing, sentences


def _against_best_expert(best: Score) -> str:
    name = f"the best model in hindsight, {best.name}"
    return {
        "win": f"It beat {name}.",
        "tie": f"It did as well as {name}.",
        "unclear": f"It cannot be told from {name}.",
        "loss": f"It trailed {name}.",
    }[standing_of(best)]


def _on_coverage(intervals: Sequence[Coverage]) -> str:
    """Of the worst interval if any is poor, and otherwise of the one nearest to 80%."""
    poor = [interval for interval in intervals if interval.poor]
    if not poor:
        usual = min(intervals, key=lambda interval: abs(interval.nominal - 0.8))
        return f"Its {interval_name(usual)} covered {usual.covered:.0%} of the outcomes."
    worst = max(poor, key=lambda interval: max(interval.nominal - interval.covered, interval.inside - interval.nominal))
    covered = f"{'only ' if worst.covered < worst.nominal else ''}{worst.covered:.0%}"
    return f"Do not rely on the intervals: the {interval_name(worst)} covered {covered} of the outcomes."


def verdict_of(scores: Scores) -> Verdict:
    if scores.combined is None:
        return Verdict(
            text="No outcome is known yet, so there is nothing to score.", standing="unclear", colour="yellow"
        )
    fallbacks = {"the median": scores.median, "the plain average": scores.average}
    rivals = {name: score for name, score in fallbacks.items() if score}
    rivals |= {f"the benchmark {score.name}": score for score in scores.benchmarks}
    standing: Standing = "unclear"
    if rivals:
        standing, sentences = _against_fallbacks(scores, rivals)
    elif scores.from_points:
        sentences = ["The models gave no intervals to compare with; add the level 0.5 to compare point forecasts."]
    else:
        sentences = ["No row that has been scored has the models' forecasts to compare with."]
    if scores.median and scores.median.series_won is not None:
        share = f"{scores.median.series_won:.0%} of {counted(scores.series, 'series')}"
        sentences.append(f"It was ahead of the median in {share}.")
    if scores.best_expert and scores.best_expert.interval:
        sentences.append(_against_best_expert(scores.best_expert))
    misleads = any(interval.poor for interval in scores.intervals)
    if scores.intervals:
        sentences.insert(0 if misleads else len(sentences), _on_coverage(scores.intervals))
    if scores.combined.rows < FEW_OUTCOMES:
        sentences.append(f"This rests on only {counted(scores.combined.rows, 'outcome')}.")
    colour: Colour = "red" if misleads or standing == "loss" else "green" if standing == "win" else "yellow"
    return Verdict(text=" ".join(sentences), standing=standing, colour=colour)
