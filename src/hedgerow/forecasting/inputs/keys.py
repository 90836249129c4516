"""What each row forecasts, when that was forecast, and how it turned out."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs import timing
from hedgerow.forecasting.inputs.actuals import Actuals
from hedgerow.forecasting.inputs.chronology import as_dates
from hedgerow.forecasting.inputs.columns import holds_dates, holds_numbers, holds_whole_numbers, rough_numbers
from hedgerow.forecasting.inputs.epochs import may_be_epochs, refuse_stray_epochs, refuse_unknown_zone
from hedgerow.forecasting.inputs.experts import CALENDAR
from hedgerow.forecasting.inputs.frequencies import other_periods
from hedgerow.forecasting.inputs.hidden_horizons import apparent_horizon, refuse_unmarked_windows
from hedgerow.forecasting.inputs.labels import (
    NUMBER,
    joined,
    labels_as_text,
    may_label,
    numbered,
    row_hashes,
    share_outcomes,
    spelt_as,
    telling_apart,
    tidy,
    without_fractions,
)
from hedgerow.forecasting.inputs.lead_times import shape_of_label, shapes_of
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.periods import DAY, Period, period_of
from hedgerow.forecasting.inputs.roles import Asked, Earlier, Named, found_columns
from hedgerow.forecasting.inputs.schedules import (
    Kind,
    Schedule,
    counts_back,
    named_unit,
    scheduled,
    step_counts,
    with_horizon,
)
from hedgerow.support.text import listed
from hedgerow.tables.cells import CellError, distinct, is_text, refuse_first, to_numbers

EMPTY = "this row has forecasts or an outcome, but this cell is empty"


def _levels(column: pl.Series) -> pl.Series:
    """Single precision spells 0.1 as 0.10000000149."""
    levels = to_numbers(column)
    refuse_first(levels.is_null(), levels, EMPTY)
    refuse_first(~levels.is_between(0, 1, closed="none"), levels, "the level {} is not between 0 and 1")
    return levels.round(6).zip_with((levels - levels.round(6)).abs() < 6e-8, levels.round(10))


class Keys:
    """Works out, step by step, `frame` (as `Entries.keys`), `outcomes` and the `schedule`. It completes `named`."""

    def __init__(
        self,
        table: pl.DataFrame,
        named: Named,
        asked: Asked,
        earlier: Earlier,
        actuals: Actuals | None,
        keeps_state: bool,
    ) -> None:
        self.table, self.named, self.asked, self.earlier, self.keeps_state = table, named, asked, earlier, keeps_state
        self.parts: Mapping[str, str] = {}
        self.of_schedule: dict[str, str] = {}
        """The columns that follow the calendar or the schedule, but do not set it."""
        self.labels = {role: list(known) for role, known in earlier.labels.items()}
        self.unforecast: tuple[pl.DataFrame, pl.DataFrame] | None = None
        """The keys and outcomes of actuals that a state's earlier forecasts may be waiting for."""
        self.notes: tuple[str, ...] = ()
        self.time_name = named.roles.get("time")
        self.frame = self._times(actuals)
        matches = actuals.matched(table, self.frame["time"]) if actuals else None
        self.outcomes = self._outcomes(actuals, matches)
        self._fill_times()
        self._name_series()
        self._add_labels()
        self._name_lead_time()
        self.schedule = self._schedule()
        self._apply_schedule()
        self._add_horizons()
        if actuals and matches is not None:
            self._note_unmatched_series(actuals, matches)
            self._use_the_rest(actuals, matches)

    def _times(self, actuals: Actuals | None) -> pl.DataFrame:
        table, named, asked = self.table, self.named, self.asked
        if "time" in named.roles:
            whole = "cutoff" in named.roles or (asked.delay is None and not self.earlier.columns)
            parts = self.earlier.time_parts
            if parts is None or len(found_columns(table.columns, parts.values())) < len(parts):
                parts = timing.time_parts(table, named, whole)
            parts = dict(zip(parts, found_columns(table.columns, parts.values()), strict=True))
            time, cutoff, self.parts = timing.times_and_cutoffs(table, named, parts, asked.day_first)
            if cutoff is not None and time.dtype.is_temporal():
                written = table[named.roles["cutoff"]]
                if may_be_epochs(written) and not holds_dates(written):
                    refuse_stray_epochs(written)
                    if not asked.cutoff and "cutoff" not in self.earlier.roles:
                        refuse_unknown_zone(cutoff, time)
            return pl.DataFrame({"time": time} | ({} if cutoff is None else {"cutoff": cutoff}))
        if "cutoff" in named.roles:
            return self._times_from_origins(actuals)
        if actuals:
            raise CellError("the actuals are matched by time, and this table has none; name its column with --time")
        return pl.DataFrame({"time": np.arange(table.height)})

    def _times_from_origins(self, actuals: Actuals | None) -> pl.DataFrame:
        roles = self.named.roles
        if not (
            name := roles.get("horizon") or next(iter(called(self.named.free(self.table).columns, "horizon")), None)
        ):
            raise CellError("cutoffs need a time column too; name it with --time", column=roles["cutoff"])
        roles["horizon"], self.time_name = name, f"{roles['cutoff']} + {name}"
        (origins,), horizon = as_dates([self.table[roles["cutoff"]]], self.asked.day_first), self.table[name]
        if counts_back(step_counts(horizon)) and not is_called(roles["cutoff"], "round"):
            raise CellError(
                "its negative numbers could count to the times forecast, or back from them; "
                "add a column of those times, and name it with --time",
                column=name,
            )
        unit = self.earlier.schedule and Schedule.from_record(self.earlier.schedule).period
        unit = named_unit(horizon) or unit or (actuals and period_of(actuals.times)) or period_of(origins)
        if not unit:
            raise CellError(
                "the table does not show how long a step is; add a column of the times forecast", column=name
            )
        return pl.DataFrame({"time": unit.before(origins, -step_counts(horizon)), "cutoff": origins})

    def _outcomes(self, actuals: Actuals | None, matches: pl.Series | None) -> pl.DataFrame:
        target = self.named.roles.setdefault("target", self.asked.target)
        if actuals and matches is not None:
            return actuals.outcomes.select(pl.all().gather(matches))
        if target not in self.table.columns:
            return pl.DataFrame(schema={"outcome": pl.Float64}).clear(self.table.height)
        column = self.table[target]
        is_class = "classes" in self.named.roles and not holds_numbers(column)
        return (tidy(column) if is_class else to_numbers(column)).to_frame("outcome")

    def _fill_times(self) -> None:
        if self.asked.output_type and "cutoff" in self.frame.columns:  # a hub's target for a whole season has no date
            self.frame = self.frame.with_columns(pl.col("time").fill_null(pl.col("cutoff")))
        refuse_first(self.frame["time"].is_null(), self.frame["time"].alias(self.time_name or ""), EMPTY)

    def _columns(self, *roles: str) -> list[pl.Series]:
        return [self.table[name] for name in self.named.columns(*roles)]

    def _free(self) -> pl.DataFrame:
        """The columns with no role, less those that earlier runs knew as models."""
        models = (name for name, was_expert in self.earlier.columns.items() if was_expert)
        return self.named.free(self.table).drop(*{*self.parts.values(), *models}, strict=False)

    def _name_series(self) -> None:
        """The labels that tell apart rows of one time are the series, unless the rows share their outcome."""
        named, free = self.named, self._free()
        if self.earlier.columns:
            return
        if self.keeps_state and not named.series:  # tomorrow's table may be another store's
            named.series = [
                name
                for name in called(free.columns, "place")
                if may_label(free[name]) and not free[name].has_nulls() and name != named.roles.get("by")
            ]
        candidates = without_fractions(self._free()).get_columns()
        if self.time_name is None or not candidates or not self.table.height:
            return
        fixed = [*(self.table[name] for name in named.series), *self._columns("level", "classes")]
        stated = self._columns("horizon", "fold")
        apart = telling_apart([*self.frame, *fixed, *stated], candidates)
        if not apart and ("cutoff" in self.frame.columns or stated):
            apart = self._with_other_cutoffs([self.frame["time"], *fixed], candidates)
        for name in apart:
            others = [*fixed, *stated, *(self.table[other] for other in apart if other != name)]
            if name == named.roles.get("by") and is_called(name, "calendar", "slot"):
                continue
            shape = shape_of_label(self.table[name], self.frame, others, self.outcomes["outcome"])
            if shape and "cutoff" not in self.frame.columns and not stated:
                self._set_lead_time(shape, name)
            elif name != named.roles.get("by") and not self.asked.series:
                self._refuse_unnamed_models(name, others)
                named.series.append(name)

    def _with_other_cutoffs(self, keys: list[pl.Series], candidates: list[pl.Series]) -> list[str]:
        """The labels of series that share times but no cutoffs. Only their outcomes show that they are several."""
        outcomes = self.outcomes["outcome"]
        if share_outcomes(keys, outcomes) is not False:
            return []
        once = row_hashes([*keys, outcomes]).is_first_distinct() & outcomes.is_not_null()
        labels = [c.filter(once) for c in candidates if not is_called(c.name, "horizon", "step", "fold")]
        return telling_apart([key.filter(once) for key in keys], labels)

    def _refuse_unnamed_models(self, name: str, others: list[pl.Series]) -> None:
        numbers = [column.name for column in self._free() if column.name != name and holds_numbers(column)]
        alone = len(numbers) == 1 and not self.named.reserved and not is_called(name, "label")
        if alone and share_outcomes([*self.frame, *others], self.outcomes["outcome"]):
            problem = (
                "its rows share their outcomes, so it could name models or series; name it with --model or --series"
            )
            raise CellError(problem, column=name)

    def _set_lead_time(self, role: str, name: str) -> None:
        if other := self.named.roles.get(role):
            raise CellError(f"both {other!r} and {name!r} could be the {role} column; choose with --{role}")
        self.named.roles[role] = name

    def _labels(self, role: str, column: pl.Series) -> pl.Series:
        labels = tidy(column)
        refuse_first(labels.is_null(), labels, EMPTY)
        if self.keeps_state:
            known = self.labels.get(role, [])
            labels = spelt_as(labels, set(known), "earlier runs")
            seen = labels_as_text(labels.unique())
            self.labels[role] = sorted({*known, *seen.filter(seen.str.contains(NUMBER))})
        return labels

    def _add_labels(self) -> None:
        roles, columns = self.named.roles, {}
        if self.named.series:
            columns["series"] = joined(
                [self._labels(f"series {at}", self.table[name]) for at, name in enumerate(self.named.series)]
            )
        if "classes" in roles and roles.get("by", roles["classes"]) != roles["classes"]:
            raise CellError(
                "each class has its own weights already; name this column with --series", column=roles["by"]
            )
        if by := roles.get("classes") or roles.get("by"):
            same = next((role for role in ("time", "cutoff") if roles.get(role) == by), None)
            columns["by"] = self.frame[same] if same else self._labels("by", self.table[by])
        if "level" in roles:
            columns["level"] = _levels(self.table[roles["level"]])
        self.frame = self.frame.with_columns(**columns)
        if "classes" in roles:
            self._mark_classes()

    def _mark_classes(self) -> None:
        """An outcome that names a class becomes 1 on that class's row, and 0 on the others."""
        outcomes = self.outcomes["outcome"]
        if is_text(outcomes) or share_outcomes(self.frame.drop("by").get_columns(), outcomes):
            classes = labels_as_text(self.frame["by"])
            named = labels_as_text(outcomes).alias(self.named.roles["target"])
            refuse_first(~named.is_in(classes.unique().implode()), named, "the outcome {} is none of the classes")
            marked = (
                (labels_as_text(column) == classes).cast(pl.Float64).alias(column.name)
                for column in self.outcomes
                if column.name != "arrives"
            )
            self.outcomes = self.outcomes.with_columns(marked)

    def _name_lead_time(self) -> None:
        """Look among the other columns for a horizon or a fold, and for those that only follow the calendar."""
        roles, free = self.named.roles, self._free()
        free = free.with_columns(self.table[name] for name in called(self.named.series, "horizon", "fold"))
        if not (free := without_fractions(free)).width or not self.table.height:
            return
        is_open = not ({"cutoff", "horizon", "fold"} & roles.keys() or self.earlier.columns)
        shapes = shapes_of(free, self.frame)
        if not is_open:  # with the schedule settled, a count that rises in blocks is more likely a coarse forecast
            shapes = {name: shape for name, shape in shapes.items() if shape != "fold" or is_called(name, "fold")}
        self.of_schedule = {name: CALENDAR for name, shape in shapes.items() if shape and name != roles.get("by")}
        for role in ("horizon", "fold") if is_open else ():
            found = [name for name, shape in shapes.items() if shape == role]
            for name in called(found, role)[:1] or found:
                self._set_lead_time(role, name)
                self.of_schedule.pop(name, None)
            if found:
                return

    def _kind(self, periods: Iterable[Period | None]) -> Kind:
        roles, frame = self.named.roles, self.frame
        if "cutoff" in roles:
            early = (frame["time"] <= frame["cutoff"]).fill_null(False)
            if not is_called(roles["cutoff"], "round") and not self.asked.output_type and not early.any():
                return "cutoff"
            if is_called(roles["cutoff"], "cutoff") or (
                early.all() and self.asked.cutoff and not self.asked.output_type
            ):
                problem = f"the time {{}} is not after the row's cutoff, in {roles['cutoff']!r}"
                refuse_first(early, self.table.get_column(self.time_name or "", default=frame["time"]), problem)
            return "round"
        if "horizon" in roles or "fold" in roles:
            return "horizon" if "horizon" in roles else "fold"
        within_days = frame["time"].dtype.is_temporal() and any(period and period.length < DAY for period in periods)
        return "day-ahead" if within_days and self.asked.delay is None else "steps"

    def _schedule(self) -> Schedule:
        times, series = self.frame["time"], self.frame.get_column("series", default=None)
        began = Schedule.from_record(self.earlier.schedule) if self.earlier.schedule else None
        numbers, others = None if series is None else numbered(series), dict[str, Period]()
        period = (began and began.period) or period_of(times, numbers)
        if series is not None and numbers is not None and not self.asked.output_type:
            others.update(other_periods(times, series, numbers, period))
        kind, due = self._kind([period, *others.values()]), self.asked.due
        if began is None:
            hours = rough_numbers(self.table[self.parts["hour"]]) if "hour" in self.parts else pl.Series([0])
            by_end = is_called(self.time_name or "", "period end") or ((hours > 0).all() and (hours == 24).any())
            by_start = is_called(self.time_name or "", "period start")
            schedule = Schedule(kind=kind, period=period, by_start=by_start, by_end=by_end, due=due, others=others)
            if kind == "horizon":
                return with_horizon(schedule, self.table[self.named.roles["horizon"]], self.frame["time"])
            return schedule
        if (began.kind == "day-ahead" or began.ahead > 1) and self.asked.delay is not None:
            how_far = f"{began.ahead}-step" if began.ahead > 1 else "day"
            raise ValueError(
                f"the state began with {how_far}-ahead forecasts; leave out the delay, or start a new state"
            )
        if kind == "round" or (kind not in ("steps", "day-ahead") and began.kind in ("steps", "day-ahead")):
            began = dataclasses.replace(began, kind=kind)  # the state refuses cutoffs that it did not begin with
        return dataclasses.replace(began, period=period, others={**others, **began.others})

    def _apply_schedule(self) -> None:
        kind, frame = self.schedule.kind, self.frame
        lead = next(iter(self._columns(kind)), None) if kind in ("horizon", "fold") else None
        if kind == "horizon" and lead is not None and self.time_name is None and lead.n_unique() > 1:
            raise CellError(
                "steps ahead need times to count from; name them with --time, or use --ignore", column=lead.name
            )
        if "arrives" in self.outcomes.columns:
            frame = frame.with_columns(self.outcomes["arrives"].cast(frame.schema["time"]))
            self.outcomes = self.outcomes.drop("arrives")
        if "horizon" in self.named.roles and self.time_name:
            self._refuse_origins_as_times()
        observed = self.outcomes["outcome"].is_not_null()
        self.frame = scheduled(frame, self.schedule, lead, self.asked.delay, observed)

    def heed_hidden_horizon(self, forecasts: pl.DataFrame) -> None:
        """Where nothing states the schedule, the order of the rows or the models' errors may betray it."""
        stated = self.schedule.kind != "steps" or self.asked.delay is not None or "arrives" in self.frame.columns
        if stated or self.schedule.others or self.earlier.schedule or self.time_name is None:
            return
        outcomes = self.outcomes["outcome"]
        if not self.asked.ignore:  # the caller may have set their marks aside
            refuse_unmarked_windows(self.frame, outcomes, self.time_name)
        if (ahead := apparent_horizon(self.frame, outcomes, forecasts)) > 1:
            self.schedule = dataclasses.replace(self.schedule, ahead=ahead)
            self._apply_schedule()

    def _add_horizons(self) -> None:
        """The table's own numbers for the steps ahead, by which the scores are broken down."""
        for name in self.named.columns("horizon") or called(self.of_schedule, "horizon")[:1]:
            if "cutoff" in self.frame.columns and holds_whole_numbers(self.table[name]):
                self.frame = self.frame.with_columns(
                    horizon=rough_numbers(self.table[name]).cast(pl.Int64, strict=False)
                )

    def _refuse_origins_as_times(self) -> None:
        """One time has one outcome. If they agree only once the horizon is added, the times are the origins."""
        roles, outcomes, period = self.named.roles, self.outcomes["outcome"], self.schedule.period
        labels = self.frame.drop("time", "cutoff", strict=False).get_columns()
        if share_outcomes([self.frame["time"], *labels], outcomes) is not False:
            return
        if "time" not in roles:
            raise CellError(
                "the outcomes show that it counts other steps than the table's; add a column of the times forecast",
                column=roles["horizon"],
            )
        horizon = self.table[roles["horizon"]]
        if period and horizon.dtype != pl.Duration:
            shifted = period.before(self.frame["time"], step_counts(horizon) * (1 if self.schedule.backwards else -1))
            if share_outcomes([shifted, *labels], outcomes):
                problem = (
                    f"the outcomes show that it says when the forecasts were made; pass --cutoff {roles['time']!r}"
                )
                raise CellError(problem, column=roles["time"])

    def _note_unmatched_series(self, actuals: Actuals, matches: pl.Series) -> None:
        if "series" in self.frame.columns and 0 < matches.count() < len(matches):
            series = self.frame["series"]
            matched, unmatched = (distinct(series.filter(rows)) for rows in (matches.is_not_null(), matches.is_null()))
            if names := labels_as_text(unmatched.filter(~unmatched.is_in(matched.implode()))).sort().to_list():
                self.notes = (f"not scored: the series {listed(names, 3)} (no outcome in {actuals.name})",)

    def _use_the_rest(self, actuals: Actuals, matches: pl.Series) -> None:
        """With a state, the actuals that match no row here may settle the forecasts of earlier runs."""
        absent = [name for name in self.named.series if name not in actuals.labels.columns]
        if varied := [name for name in absent if self.table[name].n_unique() > 1 and not self.asked.output_type]:
            raise CellError(f"it names the series, but {actuals.name} has no such column", column=varied[0])
        by = self.named.roles.get("classes") or self.named.roles.get("by")
        if not self.earlier.columns or (by and by not in actuals.labels.columns) or not self.table.height:
            return
        is_rest = ~pl.int_range(len(actuals.times), eager=True).is_in(matches.cast(pl.Int64).implode())
        times = actuals.times.cast(self.frame.schema["time"])
        is_rest &= times <= self.frame["time"].max()
        labels = actuals.labels.with_columns(
            pl.repeat(self.table[name][0], len(times), eager=True).alias(name) for name in absent
        )
        keys = {"time": times} | {name: actuals.outcomes[name] for name in {"arrives"} & set(actuals.outcomes.columns)}
        if self.named.series:
            keys["series"] = joined(
                [
                    labels_as_text(self._labels(f"series {at}", labels[name]))
                    for at, name in enumerate(self.named.series)
                ]
            )
        if by:
            keys["by"] = self._labels("by", labels[by])
        if "level" in self.frame.columns:
            keys["level"] = pl.repeat(self.frame["level"][0], len(times), eager=True)
        self.frame = self.frame.with_columns(
            labels_as_text(self.frame[name]) for name in {"series", "by"} & keys.keys()
        )
        rest = pl.DataFrame(keys).with_columns(row=pl.lit(None, pl.Int64)).filter(is_rest)
        self.unforecast = rest, actuals.outcomes.drop("arrives", strict=False).filter(is_rest)
