"""Copies of a user's learner that do not repeat its random draws."""

from __future__ import annotations

import copy
import io
import pickle
import random
import types
import weakref
from typing import Any

import numpy as np

from hedgerow.saving.archive import Saveable

_SHARED = (type, types.FunctionType, types.ModuleType, weakref.ref)
"""What copies have in common. So a class need not be importable."""


class NotCopyable(ValueError):
    """A learner holds something such as an open file."""


class Randomness:
    """A stand-in for each kind of generator that a learner may hold."""

    def __init__(self, seed: Any) -> None:
        self.generator = np.random.default_rng(seed)
        self._legacy, self._standard = np.random.RandomState(self.seed()), random.Random(self.seed())

    def seed(self) -> int:
        """A new seed."""
        return int(self.generator.integers(2**32))

    def stand_in(self, part: Any) -> Any:
        """What a copy has in place of this part of the original."""
        if isinstance(part, np.random.Generator):
            return self.generator
        if isinstance(part, np.random.RandomState):
            return self._legacy
        if isinstance(part, random.Random):
            return self._standard
        return reseeded(part, self.seed()) if _draws_by_itself(part) else part


def reseeded(learner: Any, seed: int) -> Any:
    """A copy of one of our learners, which draws as one made with this seed would."""
    twin = copy.deepcopy(learner)
    if hasattr(twin, "reseed"):
        twin.reseed(seed)
    return twin


def _draws_by_itself(part: Any) -> bool:
    return isinstance(part, Saveable) and hasattr(part, "reseed")


class _Writer(pickle.Pickler):
    def __init__(self, learner: Any, *, by_value: bool = False) -> None:
        self.file = io.BytesIO()
        self.set_apart: list[Any] = []
        super().__init__(self.file, protocol=4)
        self.fast = by_value
        self.dump(learner)

    def persistent_id(self, part: Any) -> int | None:
        if isinstance(part, (*_SHARED, np.random.Generator, np.random.RandomState, random.Random)) or (
            _draws_by_itself(part)
        ):
            self.set_apart.append(part)
            return len(self.set_apart) - 1
        return None


class _Reader(pickle.Unpickler):
    def __init__(self, written: _Writer, randomness: Randomness) -> None:
        super().__init__(io.BytesIO(written.file.getvalue()))
        self._set_apart, self._randomness = written.set_apart, randomness
        self._made: dict[int, Any] = {}

    def persistent_load(self, place: int) -> Any:
        part = self._set_apart[place]
        if id(part) not in self._made:
            self._made[id(part)] = self._randomness.stand_in(part)
        return self._made[id(part)]


class Snapshot:
    """A learner as it is now."""

    def __init__(self, learner: Any) -> None:
        try:
            self._written = _Writer(learner)
        except (TypeError, pickle.PicklingError) as error:
            raise NotCopyable(f"cannot copy {learner!r}: {error}") from error

    def copy(self, randomness: Randomness) -> Any:
        """The same learner, drawing from these generators."""
        return _Reader(self._written, randomness).load()


def fingerprint(learner: Any) -> bytes | None:
    """A value that stays equal only while nothing but the learner's generators changes. `None` if there is none."""
    try:
        written = _Writer(learner, by_value=True)
    except (ValueError, RecursionError):  # it refers to itself
        return None
    hides_state = any(_draws_by_itself(part) or getattr(part, "__closure__", None) for part in written.set_apart)
    return None if hides_state else written.file.getvalue()
