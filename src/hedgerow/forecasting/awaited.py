"""The forecasts that a `Combiner` has issued, until their outcomes come."""

from __future__ import annotations

import collections
import sys
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hedgerow.forecasting.methods.method import Method
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Packed
from hedgerow.support.checks import Integers

MOST_AWAITED = 10_000
"""With more, the oldest is forgotten."""
_LEADING_BYTE = 7 if sys.byteorder == "little" else 0


class _Issued(NamedTuple):
    row: bytes
    """The experts' forecasts. Version 1 kept only their checksum, which is four bytes."""
    prediction: float
    note: Any
    """An array of one record, or `None`."""


def _key(row: bytes) -> bytes:
    """Rows that are equal as numbers can differ in the bits of a zero or a NaN."""
    leading = row[_LEADING_BYTE::8]
    if not (0x80 in leading or 0x7F in leading or 0xFF in leading):  # as −0 and the NaNs begin
        return row
    values = np.frombuffer(row) + 0.0
    values[np.isnan(values)] = np.nan
    return values.tobytes()


def _pack(issued: collections.OrderedDict[int, _Issued]) -> dict[str, Any]:
    notes = [one.note for one in issued.values() if one.note is not None]
    return {
        "rows": np.frombuffer(b"".join(one.row for one in issued.values()), np.uint8),
        "lengths": np.array([len(one.row) for one in issued.values()], np.int64),
        "predictions": np.array([one.prediction for one in issued.values()], np.float64),
        "has_note": np.array([one.note is not None for one in issued.values()], np.bool_),
        "notes": np.concatenate(notes) if notes else None,
    }


def _unpack(saved: dict[str, Any]) -> collections.OrderedDict[int, _Issued]:
    rows = np.split(saved["rows"], np.cumsum(saved["lengths"]))[:-1]
    notes = iter(() if saved["notes"] is None else np.array(saved["notes"])[:, None])
    each = zip(rows, saved["predictions"].tolist(), saved["has_note"], strict=True)
    issued = (_Issued(row.tobytes(), prediction, next(notes) if noted else None) for row, prediction, noted in each)
    return collections.OrderedDict(enumerate(issued))


class Awaited(Storable):
    """Forecasts in order of issue, found again by their experts' forecasts."""

    _saved: ClassVar[Fields] = {
        "issued": Packed("_issued", _pack, _unpack),
        "has_forgotten": "_has_forgotten",
        "was_in_doubt": "was_in_doubt",
    }
    _transient = ("_by_row", "_next")

    def __init__(self) -> None:
        self._issued: collections.OrderedDict[int, _Issued] = collections.OrderedDict()
        self._has_forgotten = False
        self.was_in_doubt = False
        """Whether an outcome may have been that of a forgotten forecast."""
        self._restore()

    def _restore(self) -> None:
        self._by_row: dict[bytes, list[int]] = {}
        for number, one in self._issued.items():
            self._by_row.setdefault(one.row, []).append(number)
        self._next = max(self._issued, default=-1) + 1

    @property
    def is_clear(self) -> bool:
        """Whether nothing is awaited."""
        return not self._issued

    def require_fit(self, method: Method) -> None:
        for one in self._issued.values():
            if one.note is not None and one.note.dtype != method.note:
                method.notes_from(one.note, 1)

    def add(self, row: bytes, prediction: float, note: Any) -> None:
        row, kept = _key(row), np.frombuffer(bytearray(note.tobytes()), note.dtype)  # `copy` goes field by field
        self._issued[self._next] = _Issued(row, prediction, kept)
        self._by_row.setdefault(row, []).append(self._next)
        self._next += 1
        if len(self._issued) > MOST_AWAITED:
            self._remove(next(iter(self._issued)))
            self._has_forgotten = True

    def _remove(self, number: int) -> _Issued:
        one = self._issued.pop(number)
        self._by_row[one.row].remove(number)
        if not self._by_row[one.row]:
            del self._by_row[one.row]
        return one

    def pop(self, row: bytes, prediction: float | None) -> tuple[float, Any] | None:
        """The oldest prediction for this row and its note; or, if a prediction is given, the oldest that equals it."""
        numbers = self._by_row.get(zlib.crc32(row).to_bytes(4), []) + self._by_row.get(_key(row), [])
        if prediction is None and self._has_forgotten and len(numbers) != 1:
            self.was_in_doubt = True
        for number in numbers:
            if prediction is None or prediction == self._issued[number].prediction:
                one = self._remove(number)
                return one.prediction, one.note
        return None

    def has_forecast_of(self, expert: int) -> bool:
        """Whether the expert at this position may be awake in any row."""
        return any(len(row) % 8 or not np.isnan(np.frombuffer(row)[expert]) for row in self._by_row)

    def change_notes(self, change: Callable[[Any], None], dtype: np.dtype[Any]) -> None:
        """Call `change` on the array of all the notes."""
        noted = [one.note for one in self._issued.values() if one.note is not None]
        notes = np.concatenate(noted) if noted else np.zeros(0, dtype)
        change(notes)
        for own, changed in zip(noted, notes, strict=True):
            own[0] = changed

    def rearrange(self, sources: Integers) -> None:
        """Take each expert from its old position, or −1 if it is new and so was asleep."""
        for number, one in self._issued.items():
            if len(one.row) % 8 == 0:
                row = np.append(np.frombuffer(one.row), np.nan)[sources].tobytes()
                self._issued[number] = one._replace(row=row)
        self._restore()
