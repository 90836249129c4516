"""The status pages. They are drawn here, and hold no script and nothing from elsewhere."""

from __future__ import annotations

import datetime
from typing import Any
from urllib.parse import quote

import jinja2

from hedgerow.live.service.charts import reward_curve, share_bands
from hedgerow.live.store import activity
from hedgerow.live.store.store import Store
from hedgerow.support.text import counted, number, printable

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
MOST_ROWS = 50
_OPTIONS = ("potential", "estimator", "bounds", "floor", "discount", "wait", "missing")


def _moment(time: float | datetime.datetime) -> str:
    if not isinstance(time, datetime.datetime):
        time = datetime.datetime.fromtimestamp(time, datetime.UTC)
    return f"{time.day} {time:%b %H:%M:%S}"


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _setting(value: Any) -> str:
    if isinstance(value, tuple):
        return " to ".join(map(_setting, value))
    return f"{value:,.10g}" if isinstance(value, float) else "none" if value is None else str(value)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hedgerow.live.service"), autoescape=True, undefined=jinja2.StrictUndefined,
    trim_blocks=True, lstrip_blocks=True,
)  # fmt: skip
_TEMPLATES.filters.update(
    moment=_moment, percent=_percent, setting=_setting, counted=counted, text=printable, count="{:,}".format,
    number=lambda value: number(value, 3), in_url=lambda name: quote(name, safe=""),
)  # fmt: skip


def problem_page(detail: str) -> str:
    return _TEMPLATES.get_template("problem.html").render(detail=detail)


def store_page(store: Store) -> str:
    learners = []
    for name in store:
        try:
            learners.append(store[name].describe())
        except ValueError as error:  # one damaged learner does not hide the others
            learners.append({"name": name, "problem": str(error)})
    return _TEMPLATES.get_template("store.html").render(learners=learners)


def learner_page(store: Store, name: str) -> str:
    learner = store[name]
    facts, probabilities = learner._overview()
    standings = learner.standings().as_dict() if facts["kind"] == "Bandit" else None
    periods = activity.periods(store._replicas.find(name), facts["trimmed"])
    bands = share_bands(periods, facts["arms"])
    # While silence may yet count as a reward, a period holds only the feedback that was given, and looks too good.
    silence_counts = facts["missing"] not in (None, "drop")
    rewards = [None if silence_counts and period.pending else period.mean_reward for period in periods]
    is_sampled = facts["decisions"] - facts["trimmed"] > activity.MOST_READ * activity.PERIODS
    return _TEMPLATES.get_template("learner.html").render(
        facts=facts, standings=standings, arms=_arm_rows(facts, probabilities, standings, periods), most_rows=MOST_ROWS,
        periods=periods, bands=bands, colours={band.arm: band.colour for band in bands},
        curve=reward_curve(rewards, facts["bounds"]), is_provisional=silence_counts and facts["pending"],
        sampled=activity.MOST_READ if is_sampled else 0, changes=learner.changes(20), now=store._database.now(),
        options={option: facts[option] for option in _OPTIONS if facts[option] is not None},
    )  # fmt: skip


def _arm_rows(
    facts: dict[str, Any], probabilities: list[float] | None, standings: Any, periods: list[activity.Period]
) -> list[dict[str, Any]]:
    """Each arm with its standing, if there is one, and its share of the traffic. The largest share comes first."""
    if probabilities is None:
        latest = periods[-1].decisions if periods else None
        probabilities = [latest[arm] / latest.total() if latest else 0.0 for arm in facts["arms"]]
    by_arm = {row["arm"]: row for row in standings["arms"]} if standings else {}
    rows = [
        {"arm": arm, "share": share, "standing": by_arm.get(arm)}
        for arm, share in zip(facts["arms"], probabilities, strict=True)
    ]
    return sorted(rows, key=lambda row: row["share"], reverse=True)[:MOST_ROWS]
