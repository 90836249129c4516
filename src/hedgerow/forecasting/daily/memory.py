"""What a daily run carries from one day to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.state_file import packed
from hedgerow.forecasting.methods.method import Layout, Method, rearranged
from hedgerow.forecasting.running.schedule import NEVER
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Packed
from hedgerow.support.checks import Integers


def _pack_frame(frame: pl.DataFrame | None) -> Any:
    return None if frame is None else np.frombuffer(packed(frame), np.uint8)


def _unpack_frame(saved: Any) -> pl.DataFrame | None:
    return None if saved is None else pl.read_parquet(saved.tobytes())


def positions_in(old: Sequence[str], new: Sequence[str]) -> Integers:
    """Where each new name stands among the old ones, or −1."""
    positions = {name: position for position, name in enumerate(old)}
    return np.array([positions.get(name, -1) for name in new], dtype=np.int64)


class DailyMemory(Storable):
    """The learners, their totals, and the entries that were issued but have not yet taught anything."""

    _saved: ClassVar[Fields] = {
        "setup": "setup",
        "columns": "columns",
        "experts": "experts",
        "method": "method",
        "ledger": "ledger",
        "sums": "sums",
        "latest": "latest",
        "issued_until": "issued_until",
        "learnt_until": "learnt_until",
        "forecasts": "forecasts",
        "notes": "notes",
        "labels": Packed("labels", _pack_frame, _unpack_frame),
        "steps": Packed("steps", _pack_frame, _unpack_frame),
        "waiting": Packed("waiting", _pack_frame, _unpack_frame),
    }

    def __init__(self, setup: dict[str, Any], method: Method) -> None:
        self.setup = setup
        """The options that every run must share."""
        self.columns: dict[str, Any] = {}
        """The last run's `Entries.record`."""
        self.experts: list[str] = []
        self.method, self.ledger = method, Ledger(0, 0)
        self.sums: Sums | None = None
        """Behind the scores of all runs."""
        self.labels: pl.DataFrame | None = None
        self.steps: pl.DataFrame | None = None
        """The latest times of each series, for a delay in steps."""
        self.latest = np.empty((0, 0))
        """Each group's last row of forecasts."""
        self.issued_until, self.learnt_until = np.empty(0, np.int64), np.empty(0, np.int64)
        """For each group: the latest time that a forecast could have used, and the latest time learnt."""
        self.waiting: pl.DataFrame | None = None
        """Each waiting entry's identity, known, arrives, outcomes, prediction, and that prediction as issued."""
        self.forecasts, self.notes = np.empty((0, 0)), np.zeros(0, method.note)

    def _restore(self) -> None:
        waiting = 0 if self.waiting is None else self.waiting.height
        self.notes = self.method.notes_from(self.notes, waiting)
        if len(self.method.levels):  # migrated learners get their groups from the next run
            self.ledger.require_fit(self.method)
        if self.forecasts.shape != (waiting, len(self.experts)):
            raise ValueError("the waiting rows do not fit the learners")

    def make_room(self, experts: Sequence[str], labels: pl.DataFrame, layout: Layout) -> None:
        """Take in new experts and new groups, as if they had been there asleep from the start."""
        names = sorted({*self.experts, *experts})
        sources, groups = positions_in(self.experts, names), len(layout.levels)
        self.method.rearrange(layout, sources)
        self.ledger.rearrange(groups, sources)
        self.latest = rearranged(self.latest, groups, sources, axis=1, fill=np.nan)
        self.forecasts = rearranged(self.forecasts, len(self.forecasts), sources, axis=1, fill=np.nan)
        never = np.full(groups - len(self.issued_until), NEVER)
        self.issued_until, self.learnt_until = np.append(self.issued_until, never), np.append(self.learnt_until, never)
        self.experts, self.labels = names, labels if labels.width else None
