"""A bandit's records get plain names."""

from __future__ import annotations

from collections.abc import Callable

from hedgerow.saving.plain import Saved

_ESTIMATORS = ("importance", "resampling", "implicit", "reduced-variance")


def _name_records(saved: Saved) -> None:
    fields = saved.fields
    scalars = fields["scalars"] = fields.pop("books")
    scalars["total_loss"], scalars["excused"] = scalars.pop("realised"), 0.0
    fields["estimator"] = _ESTIMATORS[scalars.pop("estimator")]
    fields["members_added"], fields["first_members"] = fields.pop("era"), fields.pop("founders")
    evidence = fields.pop("evidence")
    fields["martingales"] = {"products": evidence[:, :8], "logs": evidence[:, 8:16], "excused": evidence[:, 16]}


STEPS: dict[str, Callable[[Saved], None]] = dict.fromkeys(("Bandit", "BanditWithExperts"), _name_records)
