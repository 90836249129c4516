"""Version 2 names the combiners' arrays, and replaces the default method.

The new default starts from the old one's weights and bias, and carries over its regrets. Rows that await their
outcomes keep the forecasts that were issued.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hedgerow.saving.plain import Saved

_MLPOL_STATE = "largest first_largest jumps learnt unproven"
_LEADER_STATE = (
    "value level scale least_loss own_loss total_weight relative_value cumulative_gap other_gaps scale_per_gap cushion "
    "hold discount has_prior solver parameters excess largest_range ranges squared_ranges learnt unproven"
)
_SUMS = "linear_regret expert_loss loss_beside rounds"
_TOTALS = "rounds combined_loss average_loss covered spans_seen usual_span"


def _by_name(names: str, array: Any) -> dict[str, Any]:
    """An array's entries along its second axis."""
    return dict(zip(names.split(), np.moveaxis(array, 1, 0).copy(), strict=True))


def _normalised(weights: Any, otherwise: Any) -> Any:
    totals = weights.sum(axis=1, keepdims=True)
    return np.where(totals > 0, weights / np.where(totals > 0, totals, 1), otherwise)


def _old_weights_and_bias(lanes: Any, scalars: Any) -> dict[str, Any]:
    """The old default mixed MLpol at three memories, the plain average, and four of those plus a bias."""
    equal = np.full(lanes[:, 0].shape, 1 / max(1, lanes.shape[2]))
    bases = [
        _normalised(np.maximum(lanes[:, 2 * k], 0) / (lanes[:, 2 * k + 1] + scalars[:, 10 + k, None] + 1e-300), equal)
        for k in range(3)
    ]
    variances = scalars[:, 29:37] + scalars[:, 37, None] + 1e-300
    regrets = scalars[:, 21:29] + np.array([2, 1, 0, 0.5, 0, 0, 0, 0]) * np.sqrt(variances)
    shares = _normalised(np.maximum(regrets, 0) / variances, np.eye(8)[0])
    members = np.stack([*bases, equal, bases[0], bases[0], bases[0], equal], axis=1)
    return {
        "weights": np.einsum("gm,gmi->gi", shares, members),
        "bias": np.sum(shares[:, 4:] * scalars[:, 13:17], axis=1),
    }


def _convert(holder: Saved, pool: bool | None) -> bool:
    """Change the learners and the ledger that a combiner or a state holds. Return whether they were the default."""
    old, ledger = holder.fields.pop("mixers").fields, holder.fields["ledger"].fields
    sums, totals = _by_name(_SUMS, ledger["sums"]), _by_name(_TOTALS, ledger["totals"])
    ledger |= {"sums": sums, "totals": totals | {"sensitivity": np.zeros_like(totals["rounds"])}}
    shared = {"loss": old["loss"], "levels": old["levels"]}
    if old["method"] == "auto":
        inherited = {
            **_old_weights_and_bias(old["lanes"], old["scalars"]),
            "regrets": sums["loss_beside"] - sums["expert_loss"],
            "rounds_awake": sums["rounds"],
            "regret_to_mean": totals["combined_loss"] - totals["average_loss"],
        }
        method = Saved("Auto", {"loss": old["loss"], "shape": "points", "pool": pool, "inherited": inherited})
    elif old["method"] == "mlpol":
        arrays = {
            "states": _by_name(_MLPOL_STATE, old["scalars"]),
            "tables": _by_name("regrets variances", old["lanes"]),
        }
        method = Saved("MLpol", shared | arrays)
    else:
        states = _by_name(_LEADER_STATE, old["scalars"])
        del states["solver"], states["parameters"]
        arrays = {"states": states, "tables": _by_name("cumulative_losses weights known", old["lanes"])}
        method = Saved("Smoothed", shared | arrays | {"potential": old["method"]})
    holder.fields["method"] = method
    return method.name == "Auto"


def _combiner(saved: Saved) -> None:
    saved.fields["level"] = float(saved.fields["mixers"].fields["levels"][0])
    _convert(saved, None)
    awaited = list(saved.fields["awaited"])  # of a prediction, and the checksum of its row
    issued = {
        "rows": np.frombuffer(b"".join(checksum.to_bytes(4) for _, checksum in awaited), np.uint8),
        "lengths": np.full(len(awaited), 4),
        "predictions": np.array([prediction for prediction, _ in awaited], np.float64),
        "has_note": np.zeros(len(awaited), np.bool_),
        "notes": None,
    }
    saved.fields["awaited"] = Saved("Awaited", {"issued": issued, "has_forgotten": False, "was_in_doubt": False})


def _daily_memory(saved: Saved) -> None:
    was_default = _convert(saved, saved.fields["setup"]["pool"])
    totals = saved.fields["ledger"].fields["totals"]
    saved.fields["spans"] = np.column_stack([totals["spans_seen"], totals["usual_span"]])
    notes = np.ascontiguousarray(saved.fields["notes"])
    saved.fields["notes"] = None if was_default else notes.reshape(-1).view([("learnt", "f8")])


STEPS = {"Combiner": _combiner, "DailyMemory": _daily_memory}
