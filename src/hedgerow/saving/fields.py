"""How an attribute that is laid out for kernels is saved by name, so that its layout is free to change."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np


def require_names(found: Collection[str], expected: Collection[str], owner: str) -> None:
    """Refuse an absent or unknown field."""
    if set(found) == set(expected):
        return
    faults = [f"lacks the field {name!r}" for name in expected if name not in found]
    faults += [f"has the unknown field {name!r}" for name in found if name not in expected]
    raise ValueError(f"{owner} {' and '.join(faults)}")


class Field(abc.ABC):
    """An attribute that is saved in another form than it is held in."""

    attribute: str
    copies: ClassVar[bool] = True
    """Whether what `unpack` gives shares nothing with what `pack` was given."""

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

    copies = False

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
        first = self._names[0]
        shape = np.shape(saved[first])
        records = np.zeros(shape[: len(shape) - self._dtype[first].ndim], self._dtype)
        for name in self._names:
            records[name] = saved[name]
        return records


class Record(Records):
    """An array of one record, saved as a dict of numbers."""

    def pack(self, value: Any) -> dict[str, Any]:
        numbers = dict(zip(value.dtype.names, value.copy().item(), strict=True))
        return {name: numbers[name] for name in self._names}

    def unpack(self, saved: dict[str, Any]) -> Any:
        require_names(saved, self._names, "a record")
        return np.array([tuple(saved.get(name, 0) for name in self._dtype.names or ())], self._dtype)


class Rows(Field):
    """A float array of `length` rows or entries, saved as a dict of those named. The others come back as 0."""

    def __init__(self, attribute: str, length: int, /, **positions: int) -> None:
        self.attribute, self._length, self._positions = attribute, length, positions

    def pack(self, value: Any) -> dict[str, Any]:
        rows = value.tolist() if value.ndim == 1 else value
        return {name: rows[position] for name, position in self._positions.items()}

    def unpack(self, saved: dict[str, Any]) -> Any:
        require_names(saved, self._positions, "an array")
        array = np.zeros((self._length, *getattr(next(iter(saved.values())), "shape", ())))
        for name, position in self._positions.items():
            array[position] = saved[name]
        return array


class Tables(Field):
    """An array of tables, saved as a dict from the name of each of their rows to that row of them all."""

    def __init__(self, attribute: str, /, **positions: int) -> None:
        self.attribute, self._positions = attribute, positions

    def pack(self, value: Any) -> dict[str, Any]:
        return {name: value[..., position, :].copy() for name, position in self._positions.items()}

    def unpack(self, saved: dict[str, Any]) -> Any:
        require_names(saved, self._positions, "a table")
        names = sorted(self._positions, key=self._positions.__getitem__)
        return np.stack([saved[name] for name in names], axis=-2, dtype=np.float64)
