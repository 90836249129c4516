"""What the caller gave: one table or a hub, to be prepared type by type, and handed back with its forecasts."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from hedgerow.forecasting.inputs.entries import on_own_rows, output_columns
from hedgerow.forecasting.inputs.hub import Hub, is_hub, output_types, read_hub
from hedgerow.forecasting.inputs.preparation import Prepared, prepare
from hedgerow.forecasting.inputs.roles import Asked
from hedgerow.support.checks import Floats, Integers
from hedgerow.tables.cells import CellError
from hedgerow.tables.frames import like, to_polars, with_forecasts
from hedgerow.tables.reading import open_table
from hedgerow.tables.table import Table


class Part(NamedTuple):
    """The output for one type of forecast."""

    added: pl.DataFrame
    wide: pl.DataFrame | None
    wide_rows: Integers | None


def _as_table(actuals: Any, asked: Asked) -> Table | None:
    if actuals is None or isinstance(actuals, Table):
        return actuals
    if isinstance(actuals, str | os.PathLike):
        return open_table(actuals, na=asked.na)
    if hasattr(actuals, "index") and hasattr(actuals, "to_frame"):  # a pandas series
        actuals = actuals.to_frame(actuals.name or asked.target)
    return Table(frame=to_polars(actuals, index=True, what="actuals"), name="actuals", first=0, unit="row at position")


class Given:
    def __init__(self, frame: Any, actuals: Any, asked: Asked) -> None:
        self._hub: Hub | None = read_hub(frame) if is_hub(frame) else frame if isinstance(frame, Hub) else None
        self._frame = self._hub.forecasts if self._hub else frame
        self._table, self._actuals, self._asked = to_polars(self._frame, index=True), _as_table(actuals, asked), asked
        types, skipped = output_types(self._table)
        self._notes = [*(self._hub.notes if self._hub else ()), *skipped]
        if self._hub:
            unserved = [name for name in types if not self._hub.asked_for(name, asked).experts]
            self._notes += [f"skipped: the output type {name}, which no model to combine has" for name in unserved]
            if not (types := [name for name in types if name not in unserved]):
                raise CellError("no model is left to combine")
        self.output_types: list[str | None] = [*types] or [None]
        """Each is combined apart. An ordinary table has only `None`."""

    def prepared(self, output_type: str | None, record: Mapping[str, Any] | None) -> Prepared:
        asked, actuals, table = self._asked, self._actuals, self._table
        if output_type:
            quantiles = (asked.quantiles or "all") if output_type == "quantile" else None
            asked = dataclasses.replace(asked, output_type=output_type, quantiles=quantiles)
        if self._hub and output_type:
            asked, actuals = self._hub.asked_for(output_type, asked), actuals or self._hub.actuals(output_type)
            if output_type == "pmf" and actuals and "output_type_id" not in actuals.frame.columns:
                actuals = self._hub.actuals(output_type)  # a table of numbers says nothing of classes
            named = {*(asked.experts or ()), *asked.benchmark}
            if not (self._asked.experts or self._asked.ignore):
                table = table.drop(name for name in self._hub.models if name not in named)
            if actuals is None:
                table = table.with_columns(pl.lit(None, pl.Float64).alias(asked.target))
        prepared = prepare(table, asked, actuals, record)
        roles = dataclasses.replace(prepared.roles, notes=(*prepared.roles.notes, *self._notes))
        return dataclasses.replace(prepared, roles=roles)

    def part(self, prepared: Prepared, issued: Floats) -> Part:
        """Outcomes from a second table join the output."""
        added, target = output_columns(prepared, issued), prepared.roles.target
        if (self._actuals or self._hub) and target not in self._table.columns:
            added = on_own_rows(prepared, prepared.outcomes.select(pl.col("outcome").alias(target))).hstack(added)
        return Part(added, prepared.wide, prepared.wide_rows)

    def combined(self, parts: Sequence[Part]) -> tuple[Any, int]:
        """The caller's kind of frame with the combination, and its number of rows."""
        wides = [
            part.wide.with_columns(part.added).with_columns(pl.Series("\0row", part.wide_rows))
            for part in parts
            if part.wide is not None
        ]
        if wides:
            rows = pl.concat(wides, how="diagonal_relaxed").sort("\0row").drop("\0row")
            last = parts[0].added.columns
            return like(self._frame, rows.select(*rows.drop(last).columns, *last)), rows.height
        added = pl.select(pl.coalesce(part.added[name] for part in parts) for name in parts[0].added.columns)
        return with_forecasts(self._frame, added), added.height
