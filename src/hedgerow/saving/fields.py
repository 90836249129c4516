"""How an attribute that is laid out for kernels is saved by name, so that its layout is free to change."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np


def require_names(found: Collection[str], expected: Collection[str], owner: str) -> None:
    """Refuse an absent or unknown field."""
    faults = [f"lacks the field {name!r}" for name in expected if name not in found]
    faults += [f"has the unknown field {name!r}" for name in found if name not in expected]
    if faults:
        raise ValueError(f"{owner} {' and '.join(faults)}")


class Field(abc.ABC):
    """An attribute that is saved in another form than it is held in."""

    attribute: str

    @abc.abstractmethod
    def pack(self, value: Any) -> Any:
        """The saved form of the attribute's value."""

    @abc.abstractmethod
    def unpack(self, saved: Any) -> Any:
        """The inverse of `pack`."""


Fields: TypeAlias = Mapping[str, str | Field]
"""For each field's stable name, the attribute that holds it."""


class Packed(Field):
    """An attribute with its own pair of functions."""

    def __init__(self, attribute: str, pack: Callable[[Any], Any], unpack: Callable[[Any], Any]) -> None:
        self.attribute, self._pack, self._unpack = attribute, pack, unpack

    def pack(self, value: Any) -> Any:
        return self._pack(value)

    def unpack(self, saved: Any) -> Any:
        return self._unpack(saved)


class Coded(Field):
    """A number that stands for one of some choices, saved as the choice's name."""

    def __init__(self, attribute: str, **codes: int) -> None:
        self.attribute, self._codes = attribute, codes

    def pack(self, value: int) -> str:
        return next(name for name, code in self._codes.items() if code == value)

    def unpack(self, saved: str) -> int:
        return self._codes[saved]


class Records(Field):
    """A record array, saved as a dict of columns. The fields in `skip`, such as addresses, come back as 0."""

    def __init__(self, attribute: str, dtype: np.dtype[Any], skip: Collection[str] = ()) -> None:
        self.attribute, self._dtype = attribute, dtype
        self._names = [name for name in dtype.names or () if name not in skip]

    def pack(self, value: Any) -> dict[str, Any]:
        return {name: value[name].copy() for name in self._names}

    def unpack(self, saved: dict[str, Any]) -> Any:
        require_names(saved, self._names, "a record")
        records = np.zeros(self._shape(saved), self._dtype)
        for name in self._names:
            records[name] = saved[name]
        return records

    def _shape(self, saved: dict[str, Any]) -> tuple[int, ...]:
        first = self._names[0]
        shape: tuple[int, ...] = np.shape(saved[first])
        return shape[: len(shape) - self._dtype[first].ndim]


class Record(Records):
    """An array of one record, saved as a dict of numbers."""

    def pack(self, value: Any) -> dict[str, Any]:
        (record,) = value
        return {name: record[name].copy() if self._dtype[name].ndim else record[name].item() for name in self._names}

    def _shape(self, saved: dict[str, Any]) -> tuple[int, ...]:
        return (1,)


class Rows(Field):
    """A float array of `length` rows or entries, saved as a dict of those named. The others come back as 0."""

    def __init__(self, attribute: str, length: int, /, **positions: int) -> None:
        self.attribute, self._length, self._positions = attribute, length, positions

    def pack(self, value: Any) -> dict[str, Any]:
        rows = value.tolist() if value.ndim == 1 else value
        return {name: rows[position] for name, position in self._positions.items()}

    def unpack(self, saved: dict[str, Any]) -> Any:
        require_names(saved, self._positions, "an array")
        named = np.array([saved[name] for name in self._positions], dtype=np.float64)
        array = np.zeros((self._length, *named.shape[1:]))
        array[list(self._positions.values())] = named
        return array
