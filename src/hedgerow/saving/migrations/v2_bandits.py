"""A bandit's records get plain names, and a `Bandit` gets a timeline, which starts empty."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hedgerow.saving.plain import Saved

_ESTIMATORS = ("importance", "resampling", "implicit", "reduced-variance")
_CLOCK_NOW = "issued head deadline_at complete_at since"
_CLOCK_ZEROS = "latest held deadline longest_delay dropped overdue first_overdue changed_arm changes patience"
_TALLIES = "count total squares overdue complete_count complete_total complete_squares"


def _name_records(saved: Saved) -> None:
    fields = saved.fields
    scalars = fields["scalars"] = fields.pop("books")
    scalars["total_loss"], scalars["excused"] = scalars.pop("realised"), 0.0
    fields["estimator"] = _ESTIMATORS[scalars.pop("estimator")]
    fields["members_added"], fields["first_members"] = fields.pop("era"), fields.pop("founders")
    evidence = fields.pop("evidence")
    fields["martingales"] = {"products": evidence[:, :8], "logs": evidence[:, 8:16], "excused": evidence[:, 16]}


def _add_timeline(saved: Saved) -> None:
    _name_records(saved)
    fields = saved.fields
    arms, issued = len(fields["serials"]), fields["scalars"]["issued"]
    clock = dict.fromkeys(_CLOCK_NOW.split(), issued) | dict.fromkeys(_CLOCK_ZEROS.split(), 0)
    pending = fields["pending"].fields
    clock["must_wait"] = int(pending["wait"] is not None and pending["missing"] != "drop")
    tallies = {name: np.zeros(arms) for name in _TALLIES.split()} | {"wealth": np.zeros((arms, 6))}
    queue = {name: np.zeros(0) for name in ("arm", "had_rivals", "reward")}
    fields["timeline"] = Saved("Timeline", {"clock": clock, "queue": queue, "tallies": tallies})
    fields["sampler"] = None


STEPS: dict[str, Callable[[Saved], None]] = {"Bandit": _add_timeline, "BanditWithExperts": _name_records}
