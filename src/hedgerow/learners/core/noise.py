"""The noise of the perturbed learners, as a function of the seed and the round alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.compiled.jit import lean_kernel
from hedgerow.compiled.vector_math import fast_log
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, Seed, as_count, own_generator

_BLOCK = 2**15
_MOST_DRAWN = 10**9


@lean_kernel
def uniform_to_laplace(values: Floats) -> None:
    for i in range(len(values)):
        twice = 2 * values[i]
        magnitude = fast_log(twice + 2.0**-53 if twice < 1 else 2 - twice)
        values[i] = magnitude if twice < 1 else -magnitude


_to_laplace = Direct(uniform_to_laplace)


class RoundNoise(Storable):
    """Unit-scale noise vectors: "laplace" and "gaussian" in each coordinate, or "gamma", with density ∝ exp(−|b|).

    Each block of rounds has a generator of its own. So nothing is used up by a read or by a call that fails, and
    stepping sees the same noise as `run`.
    """

    _saved: ClassVar[Fields] = {"law": "law", "dim": "dim", "key": "key"}
    _transient = ("_held",)

    def __init__(self, law: str, dim: int, seed: Seed) -> None:
        self.law, self.dim, self.key = law, dim, own_generator(seed).integers(2**63, size=2).tolist()
        self._restore()

    def _restore(self) -> None:
        self._held = -1, np.empty((0, self.dim))

    def onward(self, round_: int) -> Floats:
        """The vectors from this round to the end of its block."""
        row = self._reach(round_)
        return self._held[1][row:]

    def at(self, round_: int) -> Floats:
        """This round's vector."""
        row = self._reach(round_)
        vector: Floats = self._held[1][row]
        return vector

    def _reach(self, round_: int) -> int:
        """Hold this round's block, and return the round's row in it."""
        rows = 1 + _BLOCK // self.dim
        block, row = divmod(round_, rows)
        if block != self._held[0]:
            self._held = block, self._draw(np.random.Generator(np.random.PCG64([block, *self.key])), rows)
        return row

    def blocks(self, first_round: int, rounds: int) -> Iterator[tuple[slice, Floats]]:
        """The rows of a run in pieces, each with its vectors."""
        done = 0
        while done < rounds:
            vectors = self.onward(first_round + done)[: rounds - done]
            yield slice(done, done + len(vectors)), vectors
            done += len(vectors)

    def sample(self, count: int, seed: Seed) -> Floats:
        """Vectors that have nothing to do with any round's."""
        return self._draw(own_generator(seed), as_count(count, "count", most=_MOST_DRAWN // self.dim))

    def _draw(self, generator: np.random.Generator, count: int) -> Floats:
        if self.law == "laplace":
            vectors = generator.random((count, self.dim))
            _to_laplace.call(vectors.ravel())
            return vectors
        vectors = generator.standard_normal((count, self.dim))
        if self.law == "gamma":
            # This mixture of normals has a uniform direction and a Gamma(dim) length.
            vectors *= np.sqrt(generator.chisquare(self.dim + 1, (count, 1)))
        return vectors
