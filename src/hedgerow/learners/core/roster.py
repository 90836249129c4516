"""The names of a learner's experts or arms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Flags, as_count

Name: TypeAlias = str | int
Members: TypeAlias = int | Iterable[Name]
MOST_MEMBERS = 10_000_000
_BOOLEANS, _FLAG = (bool, np.bool_), np.dtype(np.bool_)


class Roster(Storable):
    """Names in order. A count n stands for the names 0 to n − 1. A name never changes when another is removed."""

    _saved: ClassVar[Fields] = {"noun": "noun", "names": "names"}
    _transient = ("positions",)

    def __init__(self, members: Members, noun: str) -> None:
        self.noun = noun
        if isinstance(members, str) or not isinstance(members, Iterable):
            self.names: list[Name] = list(range(as_count(members, f"the number of {noun}s", most=MOST_MEMBERS)))
        else:
            self.names = [self._as_name(name) for name in members]
            as_count(len(self.names), f"the number of {noun}s", most=MOST_MEMBERS)
            if isinstance(members, set | frozenset):  # its order would differ from one process to the next
                self.names.sort(key=lambda name: (isinstance(name, str), name))
        self._restore()

    def _restore(self) -> None:
        self.positions = {name: position for position, name in enumerate(self.names)}
        if len(self.positions) < len(self.names):
            twice = next(name for position, name in enumerate(self.names) if self.positions[name] != position)
            raise ValueError(f"the {self.noun} {twice!r} is listed twice")

    def _as_name(self, name: Any) -> Name:
        if isinstance(name, str):
            return str(name)
        if isinstance(name, int | np.integer) and not isinstance(name, bool):
            return int(name)
        raise ValueError(f"an {self.noun}'s name must be text or a whole number, not {name!r}")

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        counted = len(self) > 8 or self.names == list(range(len(self)))
        return repr(len(self) if counted else self.names)

    def position(self, name: Any) -> int:
        """Where a name stands."""
        try:
            return self.positions[name]
        except (KeyError, TypeError):
            known = ", ".join(map(repr, self.names[:10])) + (", ..." if len(self) > 10 else "")
            raise ValueError(f"unknown {self.noun} {name!r}; the {self.noun}s are {known}") from None

    def add(self, name: Name) -> None:
        """Append a new name."""
        name = self._as_name(name)
        if name in self.positions:
            raise ValueError(f"the {self.noun} {name!r} already exists")
        as_count(len(self) + 1, f"the number of {self.noun}s", most=MOST_MEMBERS)
        self.positions[name] = len(self.names)
        self.names.append(name)

    def remove(self, name: Name) -> int:
        """Drop a name, and return where it stood."""
        position = self.position(name)
        if len(self) == 1:
            raise ValueError(f"cannot remove the last {self.noun}")
        del self.names[position]
        self._restore()
        return position

    def mask(self, chosen: Any, argument: str) -> Flags:
        """One flag per member, from a list of names, or from booleans in order or by name. At least one must be set."""
        count = len(self.names)
        if type(chosen) is not list:
            chosen = self._names_or_flags(chosen, argument)
        if len(chosen) and isinstance(chosen[0], _BOOLEANS):
            flags = np.array(chosen)
            if flags.dtype != np.bool_:
                raise ValueError(f"{argument} mixes booleans with other values")
            if flags.shape != (count,):
                raise ValueError(f"{argument} has {flags.size} flags for {count} {self.noun}s")
        else:
            marks, positions = bytearray(count), self.positions  # far quicker to fill than an array
            try:
                for name in chosen:
                    marks[positions[name]] = 1
            except (KeyError, TypeError):
                self.position(name)
            flags = np.frombuffer(marks, _FLAG)
            if len(chosen) == count and 0 in marks and set(chosen) <= {0, 1}:
                raise ValueError(f"{argument} looks like 0/1 flags; give booleans, or list the {self.noun}s")
        if 1 not in flags.tobytes():  # several times quicker than `any`
            raise ValueError(f"{argument} is empty; at least one {self.noun} must be in play")
        return flags

    def positions_of(self, chosen: Any, argument: str) -> list[int]:
        """Where `mask` would set a flag, in order. For a list of names, the work does not grow with the others."""
        if type(chosen) is not list:
            chosen = self._names_or_flags(chosen, argument)
        if 0 < len(chosen) < len(self.names) and not isinstance(chosen[0], _BOOLEANS):
            try:
                return sorted(set(map(self.positions.__getitem__, chosen)))
            except (KeyError, TypeError):
                pass  # `mask` names the fault
        return np.flatnonzero(self.mask(chosen, argument)).tolist()

    def _names_or_flags(self, chosen: Any, argument: str) -> Any:
        if isinstance(chosen, np.ndarray) and chosen.ndim == 1:
            return chosen if chosen.dtype == np.bool_ else chosen.tolist()
        if isinstance(chosen, str) or not isinstance(chosen, Iterable) or getattr(chosen, "ndim", 1) != 1:
            raise ValueError(f"{argument} must be a list of {self.noun}s, not {chosen!r}")
        if hasattr(chosen, "keys"):  # a dict or a pandas Series
            values = list(chosen.values() if isinstance(chosen, Mapping) else chosen)
            if values and all(isinstance(value, _BOOLEANS) for value in values):
                return list(self.in_order(chosen, argument, False))
            if isinstance(chosen, Mapping):
                raise ValueError(f"{argument} must be a list of {self.noun}s, or a dict of booleans")
        return list(chosen)

    def masks(self, chosen: Any, rounds: int, argument: str) -> Flags:
        """Rows of flags: one from a list for all rounds, or one per round from a table of flags or a list of lists."""
        if hasattr(chosen, "columns") or (isinstance(chosen, Mapping) and any(map(_is_list, chosen.values()))):
            chosen = np.asarray(self.in_order(chosen, argument, False, columns=True))
            if chosen.dtype != np.bool_:
                raise ValueError(f"{argument} has a column for each {self.noun}, so it must hold only booleans")
        if not (isinstance(chosen, np.ndarray) and chosen.ndim == 2 and chosen.dtype == np.bool_):
            listed = list(chosen) if _is_list(chosen) else []
            if not (listed and _is_list(listed[0])):
                return self.mask(listed if isinstance(chosen, Iterator) else chosen, argument)[None]
            chosen = np.array([self.mask(row, f"{argument} in round {t}") for t, row in enumerate(listed)])
        if chosen.shape != (rounds, len(self)):
            raise ValueError(f"{argument} must have shape ({rounds}, {len(self)}), not {chosen.shape}")
        if (empty := ~chosen.any(axis=1)).any():
            t = empty.argmax()
            raise ValueError(f"{argument} is empty in round {t}; at least one {self.noun} must be in play")
        return np.ascontiguousarray(chosen)

    def in_order(self, values: Any, argument: str, absent: Any = None, *, columns: bool = False) -> Any:
        """Arrange a dict, a pandas Series or a frame by name. Other values pass through as they are.

        A name that is not given takes the value `absent`, or is an error if that is `None`.
        With `columns`, a dict holds a column for each name, and a list may hold a dict or a Series for each row.
        """
        if isinstance(values, np.ndarray):
            return values if type(values) is np.ndarray else _unmasked(values)
        if isinstance(values, list | tuple):
            by_name = columns and values and hasattr(values[0], "keys")
            return [self.in_order(row, argument, absent) for row in values] if by_name else values
        labels = getattr(values, "column_names", getattr(values, "columns", None))
        is_frame = labels is not None
        if not is_frame and not hasattr(values, "keys"):
            return values
        given = list(labels if is_frame else values.keys())  # type: ignore[arg-type]
        unlabelled = given == list(range(len(given))) or self.names == list(range(len(self)))
        if unlabelled and not isinstance(values, Mapping) and self.positions.keys().isdisjoint(given):
            return values
        for name in given:
            self.position(name)
        present = set(given)
        if absent is None and len(present) < len(self):
            missing = next(name for name in self.names if name not in present)
            raise ValueError(f"{argument} has nothing for the {self.noun} {missing!r}")
        if not is_frame and not (columns and given):
            return [values[name] if name in present else absent for name in self.names]
        filler = np.full(np.shape(values[given[0]]) if given else 0, absent)
        return np.column_stack([np.asarray(values[name]) if name in present else filler for name in self.names])


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _unmasked(array: Any) -> Any:
    """NaN where a masked array hides a value, which converting it would bring back."""
    return array.astype(np.float64).filled(np.nan) if np.ma.is_masked(array) else array
