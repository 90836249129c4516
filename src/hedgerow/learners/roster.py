"""The names of a learner's experts or arms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from hedgerow.support.checks import Flags, as_count
from hedgerow.support.saving import Storable

Name: TypeAlias = str | int
Members: TypeAlias = int | Iterable[Name]
MOST_MEMBERS = 10_000_000
_BOOLEANS = (bool, np.bool_)


class Roster(Storable):
    """Names in order. A count n stands for the names 0 to n − 1. A name never changes when another is removed."""

    _transient = ("positions",)

    def __init__(self, members: Members, noun: str) -> None:
        self.noun = noun
        if isinstance(members, str) or not isinstance(members, Iterable):
            self.names: list[Name] = list(range(as_count(members, f"the number of {noun}s", most=MOST_MEMBERS)))
        else:
            self.names = [self._as_name(name) for name in members]
            as_count(len(self.names), f"the number of {noun}s", most=MOST_MEMBERS)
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
        """One flag per member, from a list of names or of one boolean per member. At least one must be set."""
        count = len(self.names)
        if type(chosen) is not list:
            if isinstance(chosen, str) or not isinstance(chosen, Iterable):
                raise ValueError(f"{argument} must be a list of {self.noun}s, not {chosen!r}")
            if not (isinstance(chosen, np.ndarray) and chosen.dtype == np.bool_):
                chosen = chosen.tolist() if isinstance(chosen, np.ndarray) else list(chosen)
        if len(chosen) and isinstance(chosen[0], _BOOLEANS):
            flags = np.array(chosen, dtype=np.bool_)
            if flags.shape != (count,):
                raise ValueError(f"{argument} has {flags.size} flags for {count} {self.noun}s")
        else:
            marks, positions = bytearray(count), self.positions  # far quicker to fill than an array
            try:
                for name in chosen:
                    marks[positions[name]] = 1
            except (KeyError, TypeError):
                self.position(name)
            flags = np.frombuffer(marks, np.bool_)
            if len(chosen) == count > 2 and set(chosen) <= {0, 1}:
                raise ValueError(f"{argument} looks like 0/1 flags; give booleans, or list the {self.noun}s")
        if not flags[flags.argmax()]:
            raise ValueError(f"{argument} is empty; at least one {self.noun} must be in play")
        return flags

    def masks(self, chosen: Any, rounds: int, argument: str) -> Flags:
        """Rows of flags: one from a list for all rounds, or one per round from a table of flags or a list of lists."""
        chosen = self.in_order(chosen, argument, False, columns=True)
        if not (isinstance(chosen, np.ndarray) and chosen.ndim == 2 and chosen.dtype == np.bool_):
            listed = list(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else chosen
            if not (listed and isinstance(listed, list) and isinstance(listed[0], Iterable)) or isinstance(
                listed[0], str
            ):
                return self.mask(listed, argument)[None]
            chosen = np.array([self.mask(row, f"{argument} in round {t}") for t, row in enumerate(listed)])
        if chosen.shape != (rounds, len(self)):
            raise ValueError(f"{argument} must have shape ({rounds}, {len(self)}), not {chosen.shape}")
        for t in np.flatnonzero(~chosen.any(axis=1))[:1]:
            raise ValueError(f"{argument} is empty in round {t}; at least one {self.noun} must be in play")
        return np.ascontiguousarray(chosen)

    def in_order(self, values: Any, argument: str, absent: Any = None, *, columns: bool = False) -> Any:
        """Arrange a dict, a pandas Series or a frame by name. Other values pass through as they are.

        A name that is not given takes the value `absent`, or is an error if that is `None`.
        With `columns`, a dict holds a column for each name.
        """
        if isinstance(values, np.ndarray | list | tuple):
            return values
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
