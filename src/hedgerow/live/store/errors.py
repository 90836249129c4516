"""What a store can refuse, apart from plain bad input."""

from __future__ import annotations


class StoreError(ValueError):
    """The database cannot be used: it is out of reach, full, damaged, held by another program, or not a store."""


class DamagedLearner(StoreError):
    """One learner's records cannot be read. The others may be whole."""


class UnknownLearner(ValueError, KeyError):
    """The store has no learner of this name."""

    __str__ = ValueError.__str__


class Conflict(ValueError):
    """The call contradicts what is already stored."""
