"""What a learner reports: the trace of a run, and the certificate of its regret."""

from __future__ import annotations

from dataclasses import dataclass

from hedgerow.support.checks import Floats, Integers
from hedgerow.support.strict_json import plain


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """What can truthfully be said about a learner's regret so far."""

    rounds: int
    """The rounds learnt from."""
    regret: float
    """Measured: the learner's loss less the best fixed choice's. It can be negative."""
    penalty: float | None
    """The price of smoothing the leader, or `None` where it cannot be measured."""
    stability: float | None
    """The price of the instability that remains, or `None` where it cannot be measured."""
    guarantee: float | None
    """The bound promised in advance, or `None` where none is known."""
    claim: str
    """What these numbers cover."""

    @property
    def bound(self) -> float | None:
        """Measured on this run: `penalty + stability`, which is never below `regret`."""
        return None if self.penalty is None or self.stability is None else self.penalty + self.stability

    def as_dict(self) -> dict[str, float | str | None]:
        """The fields and `bound`, ready for JSON."""
        return {**plain(self), "bound": plain(self.bound)}

    def __str__(self) -> str:
        parts = f" = penalty {self.penalty:.6g} + stability {self.stability:.6g}" if self.penalty else ""
        bound = "none" if self.bound is None else f"{self.bound:.6g}{parts}"
        guarantee = "none known" if self.guarantee is None else f"{self.guarantee:.6g}"
        return (
            f"rounds     {self.rounds:,}\nregret     {self.regret:.6g}\nbound      {bound}\n"
            f"guarantee  {guarantee}\n{self.claim}"
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """What happened in each round of a `run`. A field that does not apply to the learner is `None`."""

    losses: Floats
    """The learner's loss."""
    choices: Integers | Floats | None = None
    """The position of the arm played, or the point or action played."""
    probabilities: Floats | None = None
    """The chance with which a bandit played its arm."""
    predictions: Floats | None = None
    """The prediction made before the round was learnt."""
    weights: Floats | None = None
    """Rounds × experts, kept only on request."""
