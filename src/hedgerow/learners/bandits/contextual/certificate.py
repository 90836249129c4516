"""What can be said of a contextual bandit's regret. docs/proofs.md has the proof."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from hedgerow.learners.core.certificate import Certificate
from hedgerow.potentials.base import Potential
from hedgerow.potentials.regularizers import LogBarrier


@dataclass(frozen=True, kw_only=True)
class ContextualCertificate(Certificate):
    """In the units of `bounds`. `regret` is what exploring has cost if the predictions are right: an estimate."""

    loss: float
    """The total of the losses heard."""
    unheard: int
    """The decisions that have not been learnt from."""
    prediction_error: float | None
    """The root mean square error of the predictions for the arms played, noise included."""
    restarts: int
    """How often an arm's model was started again, because its predictions had gone badly wrong."""

    def __str__(self) -> str:
        error = "none yet" if self.prediction_error is None else f"{self.prediction_error:.3g}"
        guarantee = "none known" if self.guarantee is None else f"{self.guarantee:.6g}"
        return (
            f"rounds            {self.rounds:,}\nloss              {self.loss:.6g}\nprediction error  {error}\n"
            f"estimated regret  {self.regret:.6g}\nguarantee         {guarantee}\n{self.claim}"
        )


def certify(
    scalars: Any, potential: Potential, bounds: tuple[float, float], model_error: float | None
) -> ContextualCertificate:
    """`scalars` is a record of `kernels.SCALARS`."""
    width, issued, heard = bounds[1] - bounds[0], int(scalars.issued), int(scalars.heard)
    penalty = stability = guarantee = None
    claim = "The regret is an estimate from the model's own predictions, and bounds nothing. "
    if potential != LogBarrier():
        claim += "No bound is known for this potential."
    else:
        penalty, price = width * float(scalars.penalty), issued / (4 * float(scalars.least_scale) * width)
        allowance = width * math.sqrt(scalars.squared_allowance / max(issued, 1))
        claim += (
            "Proved: if the predicted losses differ from the true mean losses by at most e, in root mean square over "
            f"the {issued:,} decisions and weighted by their probabilities, then the regret in mean loss to the best "
            f"allowed arm for each context is at most {_rounded_up(penalty)} + {_rounded_up(price)} "
            f"(e + {_rounded_up(allowance)})². "
        )
        if model_error is None:
            claim += "Nothing is proved about e: state it as model_error."
        else:
            stability = price * (model_error + allowance) ** 2
            guarantee = penalty + stability if penalty + stability <= width * issued else None
            claim += f"You have assumed that e = {model_error:g}"
            claim += ", at which that says nothing." if guarantee is None else "."
    return ContextualCertificate(
        rounds=heard, unheard=issued - heard, regret=width * float(scalars.regret), penalty=penalty,
        stability=stability, guarantee=guarantee, claim=claim, loss=width * float(scalars.loss) + bounds[0] * heard,
        prediction_error=width * math.sqrt(scalars.squared_error / heard) if heard else None,
        restarts=int(scalars.restarts),
    )  # fmt: skip


def _rounded_up(value: float) -> str:
    return f"{value * 1.001:.4g}"
