"""A table while it is being read, with all that was said about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from hedgerow.forecasting.inputs.roles import Asked, Earlier, Named

EMPTY = "this row has forecasts or an outcome, but this cell is empty"


@dataclass(kw_only=True, eq=False)
class Reading:
    """Each step reads the roles found before it, and adds its own to `named`."""

    table: pl.DataFrame
    named: Named
    asked: Asked
    earlier: Earlier
    keeps_state: bool
    time_name: str | None = None
    """As messages call it. A time that is a cutoff plus a horizon has no column."""
    time_parts: Mapping[str, str] = field(default_factory=dict)
    """The columns that complete the time, by unit."""
    numbers_are_moments: bool = False
    of_calendar: list[str] = field(default_factory=list)
    """The columns that follow the calendar or the schedule, but do not set it."""
    numeric_labels: dict[str, list[str]] = field(default_factory=dict)
    """As `Earlier.labels`, with this table's."""
    untested: list[str] = field(default_factory=list)
    """As `Earlier.untested`, after this table."""

    def columns(self, *roles: str) -> list[pl.Series]:
        return [self.table[name] for name in self.named.columns(*roles)]

    def free(self) -> pl.DataFrame:
        """The columns with no role, less those that earlier runs knew as models."""
        models = (name for name, was_expert in self.earlier.columns.items() if was_expert)
        return self.named.free(self.table).drop(*{*self.time_parts.values(), *models}, strict=False)
