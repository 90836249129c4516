"""How a scale is chosen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import as_count, as_number


@dataclass(frozen=True, kw_only=True)
class Tuned(Storable):
    """The theorems' fixed scale for losses in [0, 1], from what is known in advance.

    Give the number of rounds, an upper bound on the best fixed choice's total loss, or both.
    """

    horizon: int | None = None
    best_loss: float | None = None

    _saved: ClassVar[Fields] = {"horizon": "horizon", "best_loss": "best_loss"}

    def __post_init__(self) -> None:
        if self.horizon is None and self.best_loss is None:
            raise ValueError("Tuned needs a horizon, a best_loss or both; use scale=None if you know neither")
        if self.horizon is not None:
            horizon: Any = self.horizon
            whole = int(horizon) if isinstance(horizon, float) and horizon.is_integer() else horizon  # as in 1e6
            object.__setattr__(self, "horizon", as_count(whole, "horizon"))
        if self.best_loss is not None:
            object.__setattr__(self, "best_loss", as_number(self.best_loss, "best_loss", least=0))

    @property
    def loss_budget(self) -> float:
        """The least known upper bound on the best total loss, and at least 1."""
        return max(1.0, min(value for value in (self.horizon, self.best_loss) if value is not None))


Scale: TypeAlias = float | Tuned | None


def as_scale(scale: Scale) -> Scale:
    """Check a learner's `scale` argument."""
    return scale if scale is None or isinstance(scale, Tuned) else as_number(scale, "scale", above=0, least=1e-100)
