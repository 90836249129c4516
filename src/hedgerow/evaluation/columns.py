"""Finding a log's columns, by the names given or by the usual ones."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from hedgerow.evaluation.vowpal import LINE
from hedgerow.tables.cells import CellError, name_key

ALIASES = {
    "arm": ("arm", "action", "item_id"),
    "probability": ("probability", "propensity_score", "pscore", "action_prob", "propensity", "prob"),
    "reward": ("reward", "click"),
    "loss": ("loss", "cost"),
}


class Columns:
    """A frame's columns, however their names are capitalised. `roles` has the names that the user gave."""

    def __init__(self, frame: pl.DataFrame, roles: Mapping[str, str | None]) -> None:
        self.frame, self._roles = frame, roles
        self._titles = {name_key(title): title for title in reversed(frame.columns)}

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._titles

    def named(self, *names: str, hint: str = "") -> pl.Series:
        """The first of these that there is."""
        for name in names:
            if name in self.frame.columns:
                return self.frame[name]
            if name in self:
                return self.frame[self._titles[name_key(name)]]
        listed = ", ".join(map(repr, [title for title in self.frame.columns[:12] if title != LINE]))
        raise CellError(f"it has no column {' or '.join(map(repr, names))}{hint}; its columns are {listed}")

    def in_role(self, role: str, *other_names: str) -> pl.Series:
        """The column that was named for a key of `ALIASES`, or else one with a usual name."""
        if given := self._roles[role]:
            return self.named(given)
        return self.named(*ALIASES[role], *other_names, hint=f" (name one as the {role})")

    @property
    def outcome(self) -> str:
        """Whether the log has a "reward" or a "loss". With both, it is the reward."""
        if self._roles["loss"] or self._roles["reward"]:
            return "loss" if self._roles["loss"] else "reward"
        has_loss, has_reward = (any(name in self for name in ALIASES[role]) for role in ("loss", "reward"))
        return "loss" if has_loss and not has_reward else "reward"
