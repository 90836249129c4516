"""A bandit's pending decisions, and its rule for them, become one object."""

from __future__ import annotations

from collections.abc import Callable

from hedgerow.saving.plain import Saved


def _gather_pending(saved: Saved) -> None:
    old = saved.fields["pending"]
    (ids, arms, eras, lengths), (probabilities, shares) = old["counts"].T, old["chances"].T
    columns = [arms, probabilities, shares, eras]
    tickets = [{"ids": ids, "columns": columns, "lengths": lengths, "notes": old["notes"]}]
    moved = {name: saved.fields.pop(name) for name in ("wait", "missing", "next_id", "oldest", "expired")}
    saved.fields["pending"] = Saved("Pending", {**moved, "tickets": tickets, "made_at": None})


STEPS: dict[str, Callable[[Saved], None]] = dict.fromkeys(("Bandit", "BanditWithExperts"), _gather_pending)
