"""The allowed arms as each learner's kernels take them, and as a ticket lists them, by serial number."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from typing import Any

import numpy as np

from hedgerow.compiled.jit import bind, read_only
from hedgerow.learners.bandits.arms.timeline import NO_ARM
from hedgerow.learners.bandits.base import EVERY_ARM
from hedgerow.learners.bandits.pending import locate
from hedgerow.learners.core.roster import Roster
from hedgerow.support.checks import Flags, Floats, Integers

_UNLISTED = np.zeros(0)


class Masks(abc.ABC):
    """For today's arms. An empty mask allows them all."""

    every_arm: Any

    def __init__(self, arms: Roster, serials: Integers, added: int) -> None:
        self._arms, self._serials, self._added = arms, serials, added
        self._listed = serials.astype(np.float64)

    @abc.abstractmethod
    def of(self, allowed: Iterable[Any]) -> Any:
        """Check a user's `allowed`, and give its mask."""

    @abc.abstractmethod
    def flags(self, mask: Any) -> Flags | None:
        """A flag for each arm, unless all are allowed."""

    @abc.abstractmethod
    def serials(self, mask: Any) -> Floats:
        """For a ticket."""

    @abc.abstractmethod
    def locate(self, serial: int, added: int, serials: Floats | None) -> tuple[int, Any]:
        """Today's position of a ticket's arm (`NO_ARM` if removed), and the mask that it was drawn under."""

    def _position(self, serial: int) -> int:
        position = min(int(self._serials.searchsorted(serial)), len(self._serials) - 1)
        return position if self._serials[position] == serial else NO_ARM


class FlagMasks(Masks):
    """A flag for each arm, since the papers' learners charge every arm that is not allowed."""

    every_arm = read_only(EVERY_ARM)  # so that kernels bound for it take masks of either kind

    def __init__(self, arms: Roster, serials: Integers, added: int) -> None:
        super().__init__(arms, serials, added)
        self._find = bind(locate, serials, 0, 0, read_only(_UNLISTED), EVERY_ARM)
        self._found = np.empty(len(serials), dtype=np.bool_)

    def of(self, allowed: Iterable[Any]) -> Flags:
        flags = self._arms.mask(allowed, "allowed")
        return flags if 0 in flags.tobytes() else EVERY_ARM  # several times quicker than `all`

    def flags(self, mask: Flags) -> Flags | None:
        return mask if len(mask) else None

    def serials(self, mask: Flags) -> Floats:
        return self._listed[mask]

    def locate(self, serial: int, added: int, serials: Floats | None) -> tuple[int, Flags]:
        if serials is None and added == self._added:
            return self._position(serial), EVERY_ARM
        listed = _UNLISTED if serials is None else np.ascontiguousarray(serials, np.float64)
        position, is_everyone = self._find(self._serials, serial, added, listed, self._found)
        return position, EVERY_ARM if is_everyone else self._found


class ListMasks(Masks):
    """The positions of the allowed arms, so that the default's work does not grow with the others."""

    every_arm = _UNLISTED

    def __init__(self, arms: Roster, serials: Integers, added: int) -> None:
        super().__init__(arms, serials, added)
        self._count, self._is_intact = len(serials), len(serials) == added  # then serial numbers are positions

    def of(self, allowed: Iterable[Any]) -> Floats:
        positions = self._arms.positions_of(allowed, "allowed")
        return np.array(positions, np.float64) if len(positions) < self._count else _UNLISTED

    def flags(self, mask: Floats) -> Flags | None:
        if not len(mask):
            return None
        flags = np.zeros(self._count, dtype=np.bool_)
        flags[mask[mask >= 0].astype(np.intp)] = True
        return flags

    def serials(self, mask: Floats) -> Floats:
        return mask if self._is_intact else self._listed[mask.astype(np.intp)]

    def locate(self, serial: int, added: int, serials: Floats | None) -> tuple[int, Floats]:
        if serials is None:
            if added == self._added:
                return self._position(serial), _UNLISTED
            serials = np.append(self._listed[: self._serials.searchsorted(added)], NO_ARM)  # never empty
        if self._is_intact and 0 <= serial < self._count:
            return serial, np.ascontiguousarray(serials, np.float64)
        positions = np.minimum(self._listed.searchsorted(serials), self._count - 1)
        return self._position(serial), np.where(self._listed[positions] == serials, positions, float(NO_ARM))
