"""From contexts as users hold them to rows of numbers."""

from __future__ import annotations

import math
import numbers
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar, TypeAlias

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.compiled.jit import lean_kernel
from hedgerow.compiled.vector_math import all_valid
from hedgerow.learners.core.roster import Members, Roster
from hedgerow.learners.core.rows import is_sparse
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import LARGEST, Floats, as_count
from hedgerow.support.text import printable

Value: TypeAlias = float | str | None
MOST_FEATURES, MOST_INDICATORS, LONGEST_TEXT = 10_000, 2000, 1000
OWN_COLUMNS = 64
"""So many categories of a feature have a column each. Later ones are hashed into as many more."""
_FLOAT = np.dtype(np.float64)
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64})


@lean_kernel
def _has_only_numbers(row: Floats) -> bool:
    return all_valid(row)


_is_complete = Direct(_has_only_numbers)


class Features(Storable):
    """A row has each feature's number, or NaN, and then a 0 or 1 for each category and each kind of gap met so far.

    A row may stop short, and then the rest is 0.
    """

    __slots__ = ("_indicators", "_names", "_pack", "_roster", "_row", "_shape", "width")
    _saved: ClassVar[Fields] = {"roster": "_roster", "indicators": "_indicators", "width": "width"}
    _transient = ("_names", "_pack", "_row", "_shape")

    def __init__(self, features: Members) -> None:
        self._roster = Roster(features, "feature")
        as_count(len(self._roster), "the number of features", most=MOST_FEATURES)
        self.width = len(self._roster)
        # For each feature, the column of a category, of a gap (None), or of a hash of later categories.
        self._indicators: list[dict[str | int | None, int]] = [{} for _ in self._roster.names]
        self._restore()

    def _restore(self) -> None:
        self._shape = (len(self._roster),)
        self._names = list(self._roster.names)
        self._row = np.zeros(self._shape)
        self._pack: Callable[..., None] = struct.Struct(f"{len(self._roster)}d").pack_into

    @property
    def names(self) -> list[Any]:
        return list(self._roster.names)

    def __repr__(self) -> str:
        return repr(self._roster)

    def plain(self, context: Any) -> list[Value] | dict[str, Value]:
        """A context as JSON can hold it."""
        values = self._values(self._in_order(context))
        names: list[Any] = self._roster.names
        return dict(zip(names, values, strict=True)) if all(isinstance(name, str) for name in names) else values

    def row(self, context: Any, widest: int) -> Floats:
        """Check and encode a context. A new category gets a column while there are fewer than `widest`.

        The next call may overwrite the row.
        """
        if type(context) is np.ndarray and context.dtype is _FLOAT and context.shape == self._shape:
            row = context if context.strides == (8,) else context.copy()
            if _is_complete.call(row):
                return row
        given = self._in_order(context)
        if _PLAIN_NUMBERS.issuperset(map(type, given)):
            try:
                self._pack(self._row, 0, *given)  # several times quicker than making an array
                if _is_complete.call(self._row):
                    return self._row
            except struct.error:  # `_values` names the feature that is too large
                pass
        return self._with_indicators(self._values(given), widest)

    def _with_indicators(self, values: list[Value], widest: int) -> Floats:
        ones = []
        for feature, value in enumerate(values):
            if not isinstance(value, float):
                values[feature] = math.nan
                ones.append(self._indicators[feature].get(value) or self.indicator(feature, value, widest))
        row = np.zeros(self.width)
        self._pack(row, 0, *values)
        for column in ones:
            if column:
                row[column] = 1.0
        return row

    def indicator(self, feature: int, category: str | None, widest: int) -> int:
        """The column of a category, or of a gap, in the feature at this position. It is 0 if there is no room."""
        indicators = self._indicators[feature]
        key: str | int | None = category
        if category is not None and category not in indicators and len(indicators) >= OWN_COLUMNS:
            key = zlib.crc32(category.encode(errors="surrogatepass")) % OWN_COLUMNS
        if key not in indicators and self.width < min(widest, len(self._indicators) + MOST_INDICATORS):
            indicators[key] = self.width
            self.width += 1
        return indicators.get(key, 0)

    def _in_order(self, context: Any) -> Sequence[Any]:
        """One value for each feature, not yet checked."""
        names = self._names
        if type(context) is dict and [*context] == names:  # as a rule, and then nothing need be looked up
            return [*context.values()]
        if type(context) is not dict and type(context) is not list:
            context = self._as_dict_or_list(context)
        if isinstance(context, dict):
            if not context.keys() <= self._roster.positions.keys():
                for name in context:
                    self._roster.position(name)
            return list(map(context.get, names))
        if len(context) != len(names):
            raise ValueError(f"the context has {len(context):,} values for {len(names):,} features")
        return context  # type: ignore[no-any-return]

    def _as_dict_or_list(self, context: Any) -> dict[Any, Any] | list[Any]:
        if isinstance(context, Mapping):
            return dict(context)
        if hasattr(context, "_asdict") and self._are_names(context._fields):
            return dict(context._asdict())
        if len(getattr(context, "shape", ())) == 2 or is_sparse(context):
            rows = self.table(context.reshape(1, -1) if len(context.shape) == 1 else context)
            if len(rows) != 1:
                raise ValueError(f"a context is one row, not {len(rows):,}")
            return self._as_dict_or_list(rows[0])
        if hasattr(context, "keys") and self._are_names(context.keys()):  # a pandas Series
            return dict(context.items())
        if isinstance(context, np.ndarray) and context.ndim == 1:
            return _cells(context)
        if isinstance(context, Iterable) and not isinstance(context, str | bytes | set | frozenset | np.ndarray):
            return list(context)
        if len(self._roster) == 1 and context is not None:
            return [context]
        raise ValueError(f"a context is a dict, a list or an array of features, not {printable(repr(context), 60)}")

    def _are_names(self, labels: Iterable[Any]) -> bool:
        """Whether the labels of a frame or a Series pick the features, or else only their order counts."""
        labels, names = list(labels), self._roster.names
        is_unlabelled = labels == list(range(len(labels))) or names == list(range(len(names)))
        return not is_unlabelled or set(labels) == set(names)

    def _values(self, given: Sequence[Any]) -> list[Value]:
        return [
            float(value) if type(value) in _PLAIN_NUMBERS and -LARGEST <= value <= LARGEST else _as_value(value, name)
            for name, value in zip(self._roster.names, given, strict=True)
        ]

    def table(self, contexts: Any) -> Any:
        """The contexts of a run, as a matrix of numbers if they are one, or else as a list."""
        if is_sparse(contexts):
            contexts = contexts.toarray()
        labels = getattr(contexts, "column_names", getattr(contexts, "columns", None))
        if labels is not None or isinstance(contexts, Mapping):
            contexts = self._from_columns(contexts, list(contexts if labels is None else labels))
        if not isinstance(contexts, Iterable) or isinstance(contexts, str) or getattr(contexts, "ndim", 1) == 0:
            raise ValueError("contexts must be a table or a list of contexts, with one for each round")
        is_matrix = type(contexts) is np.ndarray and contexts.ndim == 2 and contexts.dtype.kind in "biuf"
        return contexts if is_matrix else list(contexts)

    def _from_columns(self, frame: Any, labels: list[Any]) -> Any:
        if len(set(labels)) < len(labels):
            twice = next(label for label in labels if labels.count(label) > 1)
            raise ValueError(f"contexts has two columns called {twice!r}")
        if isinstance(frame, Mapping) or self._are_names(labels):
            for label in labels:
                self._roster.position(label)
            for name in self._roster.names:
                if name not in labels:
                    raise ValueError(f"contexts has no column for the feature {name!r}")
            labels = self._roster.names
        # A list may mix numbers and text, which NumPy would turn to text.
        columns = [np.asarray(frame[label], object if isinstance(frame[label], list) else None) for label in labels]
        if any(column.ndim != 1 or len(column) != len(columns[0]) for column in columns):
            raise ValueError("the columns of contexts must be lists of one length")
        if columns and all(column.dtype.kind in "biuf" for column in columns):
            return np.column_stack(columns)
        return list(map(list, zip(*map(_cells, columns), strict=True)))

    def rows(self, table: Any, rounds: slice, widest: int) -> Floats:
        """`row` for part of what `table` gave."""
        part = table[rounds]
        if isinstance(part, np.ndarray) and part.shape[1] == len(self._roster):
            part = np.ascontiguousarray(part, _FLOAT)
            if _is_complete.call(part.ravel()):
                return part
        encoded = []
        for number, context in enumerate(part, rounds.start):
            try:
                encoded.append(self.row(context, widest).copy())
            except ValueError as error:
                raise ValueError(f"in round {number}, {error}") from None
        rows = np.zeros((len(encoded), self.width))
        for target, row in zip(rows, encoded, strict=True):
            target[: len(row)] = row
        return rows


def _cells(array: Any) -> list[Any]:
    """`tolist` would turn times into whole numbers."""
    return list(array) if array.dtype.kind in "mM" else array.tolist()


def _as_value(value: Any, feature: Any) -> Value:
    """A number, a category, or `None` for a gap."""
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT:
            raise ValueError(f"the feature {feature!r} is a category of more than {LONGEST_TEXT:,} characters")
        return str.__str__(value)  # of an enumeration too, it is the text that JSON would hold
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, int | float | np.bool_ | Decimal | numbers.Real) and not isinstance(value, np.timedelta64):
        number: Any = value.item() if isinstance(value, np.generic) else value
        if number != number:
            return None
        if -LARGEST <= number <= LARGEST:
            return float(number)
        raise ValueError(f"the feature {feature!r} must be finite and at most {LARGEST:g} in size")
    raise ValueError(
        f"the feature {feature!r} is {printable(repr(value), 60)}; give a number, text for a category, or None"
    )
