"""What a state keeps beside its rows: a `Head` for every run, and a few `Snapshot`s of the learners."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.rows import no_rows, packed, renamed
from hedgerow.forecasting.methods.auto.live_net import LiveNet
from hedgerow.forecasting.methods.catalogue import new_method
from hedgerow.forecasting.methods.method import Layout, Method, lengthened, rearranged
from hedgerow.forecasting.running.groups import grouped, layout_of
from hedgerow.forecasting.running.schedule import NEVER, off_clock
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Packed
from hedgerow.support.checks import Integers


def frame_field(attribute: str) -> Packed:
    """The saved field of a frame, or of `None`."""
    return Packed(
        attribute,
        lambda frame: None if frame is None else np.frombuffer(packed(frame), np.uint8),
        lambda saved: None if saved is None else pl.read_parquet(saved.tobytes()),
    )


def positions_in(old: Sequence[str], new: Sequence[str]) -> Integers:
    """Where each new name stands among the old ones, or −1."""
    positions = {name: position for position, name in enumerate(old)}
    return np.array([positions.get(name, -1) for name in new], dtype=np.int64)


class Head(Storable):
    """All that a run hands to the next and that no replay could rebuild. Undoing a run goes back to the one before."""

    _saved: ClassVar[Fields] = {
        **{name: name for name in ("setup", "method", "record", "titles", "run", "entries", "experts", "active")},
        **{name: name for name in ("renames", "is_mended", "net", "times", "longest_step", "spans", "zeros")},
        **{name: frame_field(name) for name in ("labels", "steps")},
    }

    def __init__(self, setup: dict[str, Any], method: Any) -> None:
        self.setup, self.method = setup, method
        """The options that every run must share, and the method as a caller passes it."""
        self.record: dict[str, Any] = {}
        """The last table's `Entries.record`."""
        self.titles: dict[str, Any] = {}
        """What the last table called its columns, and how it typed its times."""
        self.run, self.entries = 0, 0
        self.experts: list[str] = []
        self.active: list[str] = []
        """The experts in the last forecasts issued."""
        self.renames: list[tuple[int, str, str]] = []
        """Each one's run, old name and new name."""
        self.is_mended = False
        """Whether two experts were joined since the last table, which leaves the pending forecasts out of date."""
        self.labels: pl.DataFrame | None = None
        self.steps: pl.DataFrame | None = None
        """The latest times of each series, for a delay in steps."""
        self.net = LiveNet() if method == "auto" else None
        self.times, self.longest_step = np.empty(0), 0.0
        """The latest distinct times, as numbers, and the longest step there has been from one to the next."""
        self.spans, self.zeros = np.zeros((0, 2)), np.zeros((0, 2, 2))
        """For each group, the yardsticks of `suspects_among` and of `oddities.zeros`."""

    @property
    def layout(self) -> Layout:
        return layout_of(self.group_labels, self.setup["level"], self.setup["shape"])

    @property
    def group_labels(self) -> pl.DataFrame:
        return pl.DataFrame() if self.labels is None else self.labels

    def groups_of(self, rows: pl.DataFrame) -> Integers:
        """Each row's group. New groups are taken in."""
        labels, groups = grouped(rows, bool(self.setup["pool"]) and self.net is None, self.labels)
        self.labels = labels if labels.width else None
        return groups

    def make_room(self, experts: Sequence[str]) -> None:
        """Take in new experts, and the groups that `groups_of` has found."""
        names, layout = sorted({*self.experts, *experts}), self.layout
        if self.net is not None:
            self.net.rearrange(int(layout.series.max(initial=-1)) + 1, positions_in(self.experts, names))
        self.spans, self.zeros = (lengthened(array, len(layout.levels)) for array in (self.spans, self.zeros))
        self.experts = names

    def off_clock(self, times: pl.Series) -> pl.Series:
        """Times on the clock, in the type that the last table gave them."""
        if self.setup["times"].startswith("dates"):
            zone = self.titles.get("zone", None if self.setup["times"] == "dates" else "UTC")
            return times.cast(pl.Datetime("us", zone))
        if self.setup["times"] != "numbers":
            return times
        numbers = off_clock(times, pl.DataFrame(schema={"time": pl.Float64}))
        is_whole = self.titles.get("whole", True) and (numbers == numbers.round()).all()
        return numbers.cast(pl.Int64) if is_whole else numbers

    def in_present_names(self, rows: pl.DataFrame, run: int) -> pl.DataFrame:
        """Rows that this run wrote, with the experts renamed since."""
        for old, new in self.renames_since(run):
            rows = renamed(rows, old, new)
        return rows

    def renames_since(self, run: int) -> list[tuple[str, str]]:
        return [(old, new) for renamed_in, old, new in self.renames if renamed_in > run]


class Snapshot(Storable):
    """The learners and the scores, after the forecasts of all moments up to `until` and the outcomes due by then.

    It has the journal's rows as they stood after `run`. An outcome is held back until a forecast may use it, so that
    however a table is split, its events come in the same order as in one run.
    """

    _saved: ClassVar[Fields] = {
        **{name: name for name in ("run", "until", "moments", "experts", "method", "ledger", "sums", "latest")},
        **{name: name for name in ("issued_until", "learnt_until", "predictions", "notes")},
        "waiting": frame_field("waiting"),
    }

    def __init__(self, head: Head) -> None:
        """Before the first run."""
        self.run, self.until, self.moments = -1, NEVER, 0
        self.experts: list[str] = []
        self.method: Method = new_method(head.method, head.setup["loss"], head.setup["pool"])
        self.method.set_shape(head.setup["shape"])
        self.ledger = Ledger(0, 0)
        self.sums: Sums | None = None
        self.latest = np.empty((0, 0))
        """Each group's last row of forecasts."""
        self.issued_until, self.learnt_until = np.empty(0, np.int64), np.empty(0, np.int64)
        """For each group: the latest time that a forecast could have used, and the latest time learnt."""
        self.waiting = no_rows(head.setup["keys"])
        """The rows issued and not yet learnt."""
        self.predictions, self.notes = np.empty(0), np.zeros(0, self.method.note)
        """Theirs, as these learners made them."""

    def _restore(self) -> None:
        self.notes = self.method.notes_from(self.notes, self.waiting.height)
        self.ledger.require_fit(self.method)
        if len(self.predictions) != self.waiting.height or len(self.experts) != self.method.experts:
            raise ValueError("the waiting rows do not fit the learners")

    def follow_renames(self, head: Head) -> None:
        self.waiting = head.in_present_names(self.waiting, self.run)
        for old, new in head.renames_since(self.run):
            if old in self.experts and new in self.experts:
                raise ValueError(f"{old!r} and {new!r} were both learnt by an earlier release, and cannot be joined")
            self.experts = [new if name == old else name for name in self.experts]
            self.sums = self.sums and self.sums.renamed(old, new)

    def make_room(self, head: Head) -> None:
        """Take in the head's experts and groups, as if they had been there asleep from the start."""
        if self.experts == head.experts and len(self.method.levels) == len(head.spans):
            return
        layout, sources = head.layout, positions_in(self.experts, head.experts)
        groups = len(layout.levels)
        self.method.rearrange(layout, sources)
        self.ledger.rearrange(groups, sources)
        self.latest = rearranged(self.latest, groups, sources, axis=1, fill=np.nan)
        never = np.full(groups - len(self.issued_until), NEVER)
        self.issued_until, self.learnt_until = np.append(self.issued_until, never), np.append(self.learnt_until, never)
        self.experts = list(head.experts)
