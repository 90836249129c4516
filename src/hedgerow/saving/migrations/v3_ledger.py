"""From 2 to 3: a ledger no longer keeps the yardsticks for mistyped values, which a state's head has."""

from __future__ import annotations

from hedgerow.saving.plain import Saved


def _ledger(saved: Saved) -> None:
    for name in ("spans_seen", "usual_span"):
        del saved.fields["totals"][name]


STEPS = {"Ledger": _ledger}
