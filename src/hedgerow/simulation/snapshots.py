"""Copies of a user's learner that do not repeat its random draws."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import pickle
import random
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgerow.saving.archive import Saveable

_SHARED = (type, types.FunctionType, types.ModuleType, weakref.ref)
"""What copies have in common. So a class need not be importable."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_GLOBALS_IN_USE = threading.RLock()


class NotCopyable(ValueError):
    """A learner holds something such as an open file."""


class Randomness:
    """A stand-in for each kind of generator that a learner may hold."""

    def __init__(self, seed: Any) -> None:
        self.generator = np.random.default_rng(seed)
        self._standard = random.Random(self.seed())

    @functools.cached_property
    def _legacy(self) -> np.random.RandomState:  # it is slow to make, and few learners hold one
        return np.random.RandomState(self.seed())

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


class GlobalGenerators:
    """One run's own states for the global generators of NumPy and `random`, which a user's code may draw from."""

    def __init__(self, seed: Any) -> None:
        seeds = Randomness(seed)
        self._states = np.random.RandomState(seeds.seed()).get_state(), random.Random(seeds.seed()).getstate()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Threads take turns here, as they would for the interpreter anyway."""
        with _GLOBALS_IN_USE:
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        (legacy, standard), self._states = self._states, _global_states()
        np.random.set_state(legacy)  # noqa: NPY002
        random.setstate(standard)


def _global_states() -> Any:
    return np.random.get_state(), random.getstate()  # noqa: NPY002


def reseeded(learner: Any, seed: int) -> Any:
    """A copy of one of our learners, which draws as one made with this seed would."""
    twin = copy.deepcopy(learner)
    if hasattr(twin, "reseed"):
        twin.reseed(seed)
    return twin


def _draws_by_itself(part: Any) -> bool:
    return isinstance(part, Saveable) and hasattr(part, "reseed")


class _Writer(pickle.Pickler):
    def __init__(self, learner: Any, *, by_value: bool = False, without: int | None = None) -> None:
        self.file, self._without = io.BytesIO(), without
        self.set_apart: list[Any] = []
        super().__init__(self.file, protocol=4)
        self.fast = by_value
        try:
            self.dump(learner)
        except (TypeError, pickle.PicklingError) as error:
            raise NotCopyable(f"cannot copy {learner!r}: {error}") from error

    def persistent_id(self, part: Any) -> int | None:
        is_left_out = type(part) is int and part == self._without
        if is_left_out or isinstance(part, (*_SHARED, *_GENERATORS)) or _draws_by_itself(part):
            self.set_apart.append(part)
            return len(self.set_apart) - 1
        return None


class _Reader(pickle.Unpickler):
    def __init__(self, written: bytes, set_apart: list[Any], randomness: Randomness) -> None:
        super().__init__(io.BytesIO(written))
        self._set_apart, self._randomness = set_apart, randomness
        self._made: dict[int, Any] = {}

    def persistent_load(self, place: int) -> Any:
        part = self._set_apart[place]
        if id(part) not in self._made:
            self._made[id(part)] = self._randomness.stand_in(part)
        return self._made[id(part)]


class Snapshot:
    """A learner as it is now."""

    def __init__(self, learner: Any) -> None:
        writer = _Writer(learner)
        self._written, self._set_apart = writer.file.getvalue(), writer.set_apart

    def copy(self, randomness: Randomness) -> Any:
        """The same learner, drawing from these generators."""
        return _Reader(self._written, self._set_apart, randomness).load()

    def generator_states(self, shared: list[Any]) -> Any:
        """A value that changes whenever the original learner draws from its own, a global or a `shared` generator."""
        (_, words, position, *_), standard = _global_states()
        held = [_state_of(part) for part in (*self._set_apart, *shared) if isinstance(part, _GENERATORS)]
        return held, words[0], position, standard

    def shared_generators(self) -> list[Any]:
        """Those that the learner's classes and functions hold, in their attributes, modules or closures."""
        classes = [base for part in self._set_apart if isinstance(part, type) for base in part.__mro__]
        reached = [attribute for base in classes for attribute in vars(base).values()]
        for function in [part for part in (*self._set_apart, *reached) if isinstance(part, types.FunctionType)]:
            reached += function.__globals__.values()
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):  # not yet assigned
                    reached.append(cell.cell_contents)
        return list({id(part): part for part in reached if isinstance(part, _GENERATORS)}.values())


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return pickle.dumps(generator.get_state() if is_legacy else generator.bit_generator.state)


def hides_randomness(learners: dict[int, Any]) -> bool:
    """Whether new learners, given by their seeds, differ in more than the generators that a copy replaces.

    A seed that is merely kept beside such a generator does not count.
    """
    forms = set()
    for seed, learner in learners.items():
        written = _Writer(learner)
        if any(isinstance(part, _GENERATORS) or _draws_by_itself(part) for part in written.set_apart):
            written = _Writer(learner, without=seed)
        forms.add(written.file.getvalue())
    return len(forms) > 1


def fingerprint(learner: Any) -> bytes | None:
    """A value that stays equal only while nothing but the learner's generators changes. `None` if there is none."""
    try:
        written = _Writer(learner, by_value=True)
    except (ValueError, RecursionError):  # it refers to itself
        return None
    hides_state = any(_draws_by_itself(part) or getattr(part, "__closure__", None) for part in written.set_apart)
    return None if hides_state else written.file.getvalue()
