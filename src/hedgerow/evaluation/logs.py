"""From a log's columns to checked arrays."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from hedgerow.evaluation.columns import ALIASES, Columns
from hedgerow.evaluation.contexts import CONTEXT, as_feature, doubt_about, holds_contexts, parse_literal
from hedgerow.evaluation.labels import Condition, as_text, listing, names_of, unpadded, without_point
from hedgerow.evaluation.sources import Page, Records, Source
from hedgerow.evaluation.vowpal import EVALUATED, LINE
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.support.text import counted
from hedgerow.tables.cells import CellError, is_text, refuse_first, to_numbers
from hedgerow.tables.table import Table

MOST_ARMS, LEAST_PROBABILITY, LARGEST_OUTCOME = 100_000, 1e-30, 1e50
_TELLING_ROWS = 10_000  # so many usually show every arm
_LISTS = (pl.List, pl.Array)
OTHER = 0
"""The slot of every arm that has not appeared yet."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """Some decisions that have an outcome. An arm is given by its slot in `Log.slots`."""

    arms: Integers
    probabilities: Floats
    outcomes: Floats
    counts: Floats
    """How many decisions each row stands for, which is above 1 if the log was subsampled."""
    menus: Any
    """A sparse matrix of 0 and 1, with a row for each set of arms that was available and a column per slot."""
    menu: Integers
    numbers: dict[str, Floats]
    choices: dict[str, Integers]
    contexts: pl.DataFrame | None

    def part(self, start: int, stop: int) -> Rows:
        def cut(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: column[start:stop] for name, column in value.items()}
            return value[start:stop] if isinstance(value, np.ndarray | pl.DataFrame) else value

        return Rows(**{name: cut(value) for name, value in vars(self).items()})


class Log:
    """An iterable of `Rows`. Each pass reads the source again."""

    def __init__(
        self, source: Source, roles: Mapping[str, str | None], where: Mapping[str, Condition],
        bounds: tuple[float, float] | None,
    ) -> None:  # fmt: skip
        self._source, self._roles, self._where = source, roles, where
        self.bounds, self.name, self.outcome = bounds, "the log", "reward"
        self.slots: dict[str, int] = {"\0": OTHER}
        self.number_columns: Sequence[str] = ()
        self.distribution: Sequence[str] = ()
        """Those of `number_columns` that must be probabilities with a sum of 1."""
        self.choice_columns: Sequence[str] = ()
        self.context_columns: Sequence[str] | None = ()
        """`None` stands for the column "context" if it holds any, and otherwise for `feature_columns`."""
        self.feature_columns: Sequence[str] = ()
        self.columns: Sequence[str] = ()
        self._doubts: dict[str, str] = {}
        self._met: set[str] = set()
        self._by_number: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._is_exact = self._ignored_available = False
        self.rows = 0
        self.skipped: Counter[str] = Counter()
        self.low, self.high, self.least_probability = np.inf, -np.inf, np.inf

    @property
    def arms(self) -> list[str]:
        """The names met so far, with numbers in numerical order."""
        return sorted(self._met, key=lambda arm: (len(arm) if arm.isdigit() else np.inf, arm))

    def _meet(self, arm: str) -> int:
        arm = self._spelling(arm)
        if arm not in self._met and not self._is_exact:
            other = self._by_number.setdefault(unpadded(arm), arm)
            if other != arm:
                raise CellError(
                    f"it has the arms {other!r} and {arm!r}, which may be one arm that a spreadsheet has respelt; "
                    "write each arm in one way, or give different arms different numbers"
                )
        self._met.add(arm)
        return self.slot(arm)

    def _spelling(self, arm: str) -> str:
        """The name under which a cell's arm is known."""
        return arm if self._is_exact or arm in self.slots else self._spellings.get(without_point(arm), arm)

    def _chosen(self, arm: str) -> int:
        return self.slot(self._spelling(arm))

    def slot(self, arm: str) -> int:
        """An arm's column in every array, which it keeps whether or not the log turns out to know it."""
        if len(self.slots) > MOST_ARMS and arm not in self.slots:
            raise ValueError(f"{self.name} has more than {MOST_ARMS:,} arms, which is the limit")
        self._spellings.setdefault(without_point(arm), arm)
        return self.slots.setdefault(arm, len(self.slots))

    def __iter__(self) -> Iterator[Rows]:
        self.rows, self.skipped = 0, Counter()
        for table in self._source():
            self.name = table.name
            with table.naming_errors():
                rows = self._read(table)
            if rows is not None:
                self.rows += len(rows.arms)
                yield rows
        if not self.rows:
            raise ValueError(" ".join([f"{self.name} has no decision to evaluate.", *self.notes()]))

    def survey(self) -> Log:
        """Read the log through, to find its arms and ranges."""
        for _ in self:
            pass
        return self

    def require(self, arms: Iterable[str] = ()) -> None:
        """After a pass, refuse any of these arms, or of those given a slot, that the log does not know."""
        for arm in [*arms, *list(self.slots)[1:]]:
            if arm not in self._met:
                raise ValueError(f"the arm {arm!r} is not in {self.name}, whose arms are {listing(self.arms)}")

    def notes(self) -> list[str]:
        notes = [f"Left out: {counted(count, 'row')} {cause}." for cause, count in self.skipped.items() if count]
        ignored = 'The column available holds no lists such as ["a", "b"], so every arm is taken to be available.'
        if self._ignored_available:
            notes.append(ignored)
        notes += self._doubts.values()
        if EVALUATED in self.columns and LINE in self.columns:
            notes.append(
                f"Each label follows an action, as with --eval. The policy column {EVALUATED!r} holds those. "
                "If they list the available actions, give the format vw."
            )
        return notes

    def _read(self, table: Table) -> Rows | None:
        columns = Columns(table.frame, self._roles)
        self.columns, self.outcome = table.frame.columns, columns.outcome
        self._is_exact = "provisional" in columns  # a store wrote these names
        arms, chances = columns.in_role("arm"), _probabilities(columns)
        outcomes = columns.in_role(self.outcome, *ALIASES["loss"])
        if isinstance(table, Records) and outcomes.dtype.is_float():  # here NaN does not stand for an empty cell
            refuse_first(outcomes.is_nan(), outcomes, "{} is not a number")
        outcomes = to_numbers(outcomes)
        used = self._used_rows(columns, arms, outcomes)
        if not used.any():
            return None
        low, high = self.bounds or (-LARGEST_OUTCOME, LARGEST_OUTCOME)
        refuse_first(
            used & ~outcomes.is_between(low, high), outcomes, f"{{}} is outside the bounds ({low:g}, {high:g})"
        )
        counts = _counts(columns, used)

        slots = self._slots_of(arms, used, self._meet)
        if isinstance(table, Page) and table.frame["available"].filter(used).has_nulls():
            for arm in table.arms:
                self._meet(as_text(arm))
        choices = {name: self._slots_of(columns.named(name), used, self._chosen) for name in self.choice_columns}
        menus, menu = self._menus(self._available(columns), used)
        if menus.shape[0] > 1:
            is_absent = np.asarray(menus[menu, slots]).ravel() == 0
            refuse_first(_in_all_rows(is_absent, used), arms, "the arm {} is not among those available")

        contexts = self._contexts(columns, used, was_typed=table.unit == "line")
        rows = Rows(
            arms=slots, probabilities=_filled(chances, used), outcomes=outcomes.filter(used).to_numpy(),
            counts=counts, menus=menus, menu=menu, choices=choices, contexts=contexts,
            numbers={name: _filled(to_numbers(columns.named(name)), used) for name in self.number_columns},
        )  # fmt: skip
        self._check_distribution(rows, used)
        self.low, self.high = min(self.low, rows.outcomes.min()), max(self.high, rows.outcomes.max())
        self.least_probability = min(self.least_probability, (rows.probabilities / counts).min())
        return rows

    def _used_rows(self, columns: Columns, arms: pl.Series, outcomes: pl.Series) -> pl.Series:
        """Which rows count. The others are tallied by their cause, but a blank row is passed over."""
        used = arms.is_not_null()
        if arms.has_nulls():
            used = columns.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        tests = {}
        if "provisional" in columns:
            tests["from the oldest that may still get feedback onwards"] = ~_flags(columns.named("provisional"))
        for name, condition in self._where.items():
            tests[f"with another {name}"] = condition.matches(columns.named(name))
        tests["with no outcome"] = outcomes.is_not_null()
        for cause, passed in tests.items():
            self.skipped[cause] += int((used & ~passed).sum())
            used &= passed
        return used

    def _available(self, columns: Columns) -> pl.Series | None:
        """Only lists of arms are meant: other logs may use the word for something else."""
        if "available" not in columns:
            return None
        listed = columns.named("available")
        if _holds_lists(listed):
            return listed
        self._ignored_available |= bool(listed.count())
        return None

    def _contexts(self, columns: Columns, used: pl.Series, *, was_typed: bool) -> pl.DataFrame | None:
        names = self.context_columns
        if names is None:
            names = [CONTEXT] if CONTEXT in columns and holds_contexts(columns.named(CONTEXT)) else self.feature_columns
        features = [as_feature(columns.named(name).filter(used), was_typed).alias(name) for name in names]
        for feature in features:
            if doubt := doubt_about(feature):
                self._doubts.setdefault(feature.name, doubt)
        return pl.DataFrame(features) if features else None

    def _check_distribution(self, rows: Rows, used: pl.Series) -> None:
        if not self.distribution:
            return
        shares = np.column_stack([rows.numbers[name] for name in self.distribution])
        is_wrong = (shares.min(axis=1) < 0) | (np.abs(shares.sum(axis=1) - 1) > 1e-3)
        if is_wrong.any():
            first = int(is_wrong.argmax())
            problem = f"the policy's probabilities {shares[first].tolist()} are no distribution"
            raise CellError(problem, used.arg_true()[first])

    def _slots_of(self, column: pl.Series, used: pl.Series, slot: Callable[[str], int]) -> Integers:
        """Each distinct cell is tidied only once."""
        if column.dtype.is_nested() or column.dtype == pl.Object:
            raise CellError(f"it holds {column.dtype} values, not arms", column=column.name)
        cells = column.cast(pl.String) if is_text(column) else column
        distinct, places = _factorised(cells.filter(used))
        names = names_of(distinct)
        if names.has_nulls():
            refuse_first(names_of(cells).is_null() & used, cells, "it is empty")
        return np.array([slot(name) for name in names], dtype=np.int64).take(places)

    def _menus(self, listed: pl.Series | None, used: pl.Series) -> tuple[Any, Integers]:
        """Row 0 of the matrix has every arm."""
        members, menu = [], np.zeros(int(used.sum()), dtype=np.int64)
        if listed is not None:
            if listed.dtype in _LISTS:
                listed = pl.Series(
                    listed.name, [x if x is None else json.dumps(x) for x in listed.to_list()], pl.String
                )
            listed = listed.cast(pl.String).replace("", None)
            distinct = listed.filter(used).drop_nulls().unique(maintain_order=True)
            for text in distinct:
                arms = parse_literal(text)
                if not isinstance(arms, list):
                    refuse_first(listed == text, listed, "{} is not a JSON list of arms")
                members.append(sorted({self._meet(as_text(arm)) for arm in arms}))
            codes = listed.filter(used).cast(pl.Enum(distinct)).to_physical().cast(pl.Int64)
            menu = (codes + 1).fill_null(0).to_numpy()
        members.insert(0, list(range(len(self.slots))))
        ends = np.cumsum([0, *map(len, members)])
        columns = np.concatenate(members).astype(np.int64)
        return sparse.csr_array((np.ones(len(columns)), columns, ends), shape=(len(members), len(self.slots))), menu


def _probabilities(columns: Columns) -> pl.Series:
    chances = to_numbers(columns.in_role("probability"))
    refuse_first((chances <= 0) | (chances > 1), chances, "a probability must be above 0 and at most 1, not {}")
    refuse_first(chances < LEAST_PROBABILITY, chances, f"the probability {{}} is below {LEAST_PROBABILITY:g}")
    return chances


def _counts(columns: Columns, used: pl.Series) -> Floats:
    """How many decisions each row stands for."""
    if "pdrop" not in columns:
        return np.ones(int(used.sum()))
    dropped = to_numbers(columns.named("pdrop")).fill_null(0.0)
    refuse_first((dropped < 0) | (dropped >= 1), dropped, "it must be at least 0 and below 1, not {}")
    return (1 / (1 - dropped.filter(used))).to_numpy()


def _filled(values: pl.Series, used: pl.Series) -> Floats:
    refuse_first(values.is_null() & used, values, "it is empty")
    return values.filter(used).to_numpy()


def _in_all_rows(flags: Flags, used: pl.Series) -> pl.Series:
    """From a flag for each row that is used, one for each row of the table."""
    spread = np.zeros(len(used), dtype=np.bool_)
    spread[used.to_numpy()] = flags
    return pl.Series(spread)


def _factorised(cells: pl.Series) -> tuple[pl.Series, Integers]:
    """The distinct cells in order of appearance, and each cell's place among them. A null has no place."""
    if is_text(cells):
        distinct = cells.head(_TELLING_ROWS).unique(maintain_order=True)
        places = cells.cast(pl.Enum(distinct.drop_nulls()), strict=False)
        if places.has_nulls():
            distinct = cells.unique(maintain_order=True)
            places = cells.cast(pl.Enum(distinct.drop_nulls()))
        return distinct, places.to_physical().to_numpy()
    distinct = cells.unique(maintain_order=True)
    if cells.dtype.is_integer() and not distinct.has_nulls() and distinct.is_between(0, MOST_ARMS).all():
        by_number = np.zeros(MOST_ARMS + 1, dtype=np.int32)
        by_number[distinct.to_numpy()] = np.arange(len(distinct))
        return distinct, by_number[cells.to_numpy()]
    return distinct, cells.replace_strict(distinct, pl.int_range(len(distinct), eager=True)).to_numpy()


def _holds_lists(column: pl.Series) -> bool:
    return column.dtype in _LISTS or (is_text(column) and bool(column.cast(pl.String).str.starts_with("[").any()))


def _flags(column: pl.Series) -> pl.Series:
    return to_numbers(column).fill_null(0) != 0
