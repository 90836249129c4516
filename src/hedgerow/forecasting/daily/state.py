"""Looking at the state of a daily run, and correcting it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.journal import Journal
from hedgerow.forecasting.daily.memory import Head, positions_in
from hedgerow.forecasting.daily.migrations import open_journal
from hedgerow.forecasting.daily.records import own_keys
from hedgerow.forecasting.daily.rows import (
    BENCHMARK,
    FORECAST,
    INHERITED,
    WEIGHT,
    latest,
    matrix_of,
    names_in,
    over_series,
)
from hedgerow.forecasting.daily.state_file import StateFile
from hedgerow.forecasting.inputs.labels import split
from hedgerow.support.files import PathLike
from hedgerow.support.text import counted, listed, printable

_COUNTS = ("issued", "reissued", "learnt", "revised", "pending")
_RUNS = {"run": pl.Int64, "at": pl.String, **dict.fromkeys(_COUNTS, pl.Int64), "note": pl.String}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Overview:
    """What a state holds."""

    options: dict[str, Any]
    """Those that every run shares."""
    series: int
    first_time: Any
    last_time: Any
    weights: dict[str, float]
    """Each model's mean weight in the last forecasts issued, from the heaviest down."""
    runs: pl.DataFrame
    """A row for each run: when it was made, how many rows it issued, learnt and so on, and what it found odd."""
    output_types: tuple[str, ...]
    """A hub's, and otherwise none."""

    @property
    def headline(self) -> str:
        first, last = (str(time).removesuffix(" 00:00:00") for time in (self.first_time, self.last_time))
        sizes = [counted(self.runs.height, "run"), counted(self.series, "series"), counted(len(self.weights), "model")]
        return ", ".join(sizes if self.first_time is None else [*sizes, f"from {first} to {last}"])

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        weights = listed([f"{name} {weight:.2f}" for name, weight in self.weights.items()], 8)
        return "\n".join([*map(printable, (self.headline, options, f"weights: {weights}")), str(self.runs.tail(5))])


def _runs_of(facts: list[dict[str, Any]]) -> pl.DataFrame:
    runs = pl.DataFrame(facts, schema=_RUNS)
    at = pl.col("at").str.to_datetime("%Y-%m-%dT%H:%M:%S%z", time_zone="UTC")
    return runs.with_columns(at, pl.col(_COUNTS[:-1]).fill_null(0), pl.col("pending").forward_fill())


def _in_own_columns(rows: pl.DataFrame, head: Head) -> list[pl.Series]:
    """The rows' identities and outcomes, as the last table called them."""
    keys, titles = own_keys(rows, head).with_columns(rows["outcome"]), {"level": "quantile_level", "outcome": "y"}
    titles |= head.titles
    columns = split(keys["series"], titles.get("series") or ["series"]).get_columns() if "series" in keys else []
    for column in keys.drop("series", strict=False):
        are_days = column.dtype == pl.Datetime("us") and (column.dt.truncate("1d") == column).all()
        columns.append((column.dt.date() if are_days else column).alias(titles.get(column.name, column.name)))
    return columns


def _with_distinct_names(columns: list[pl.Series]) -> pl.DataFrame:
    """A model may be called as one of our own columns is."""
    named: dict[str, pl.Series] = {}
    for column in columns:
        name = column.name
        while name in named:
            name += "_"
        named[name] = column
    return pl.DataFrame(named)


def _rename(journal: Journal, head: Head, old: str, new: str) -> None:
    rows, joins = latest(journal.versions(head)), new in head.experts
    titles = [head.titles.get(role) for role in ("time", "cutoff", "by", "outcome")]
    if not joins and new in (*titles, *head.titles.get("series", ()), *names_in(rows, BENCHMARK)):
        raise ValueError(f"{new!r} already names a column that is no model; choose another name for {old!r}")
    head.run, head.is_mended = journal.file.next_run, head.is_mended or joins
    if joins:
        if (~np.isnan(matrix_of(rows, FORECAST, [old, new]))).all(axis=1).any():
            raise ValueError(f"{old!r} and {new!r} have forecasts for the same rows, so they are not one model")
        journal.drop_snapshots_with(head, {old, new})
    names = sorted({*head.experts, new} - {old})
    if head.net is not None:
        head.net.rearrange(
            len(head.net.accounts), positions_in(head.experts, [old if name == new else name for name in names])
        )
        head.net.restart(np.full(len(head.net.accounts), joins), head.run)
    head.experts, head.active = names, sorted({new if name == old else name for name in head.active})
    head.renames.append((head.run, old, new))
    if head.record["columns"].pop(old, None):
        head.record["columns"][new] = True
    journal.last_snapshot(head)  # which refuses what it could not follow
    journal.add_run(head, pl.DataFrame(), {"note": f"renamed {old!r} to {new!r}"})


class State:
    """The file that `combine(..., state=)` keeps: every forecast issued, and every outcome with its revisions.

    Args:
        path: The file. Each method waits for any run that holds it, and changes it whole or not at all.
        method: Your own potential, if the state was started with one.

    Example:
        >>> state = State("sales.state")
        >>> state.undo()  # doctest: +SKIP
    """

    def __init__(self, path: PathLike, method: Any = None) -> None:
        self.path, self._method = Path(path), method

    def __repr__(self) -> str:
        return f"State({str(self.path)!r})"

    @contextlib.contextmanager
    def _opened(self, *, read_only: bool = False) -> Iterator[tuple[StateFile, dict[str | None, tuple[Journal, Head]]]]:
        """The file, and its journals by their types of output."""
        with StateFile(self.path, self._method, create=False, read_only=read_only) as file:
            open_journal(file)
            journals = [Journal(file, part) for (part,) in file.ask("SELECT DISTINCT part FROM runs ORDER BY part")]
            if not journals:
                raise ValueError(f"{self.path} holds no run")
            yield file, {one.head.record.get("output_type"): (one, one.head) for one in journals if one.head}

    @contextlib.contextmanager
    def _journal(self, output_type: str | None) -> Iterator[tuple[Journal, Head, tuple[str, ...]]]:
        with self._opened(read_only=True) as (_, journals):
            types = tuple(filter(None, journals))
            if output_type is not None and output_type not in types:
                raise ValueError(f"{self.path} has no output type {output_type!r}; it has {listed(types, 9) or 'none'}")
            yield *journals[output_type or next(iter(journals))], types

    def show(self, output_type: str | None = None) -> Overview:
        """The options, the runs and the models' last weights. For a hub, those of one type of output."""
        with self._journal(output_type) as (journal, head, types):
            facts = journal.facts()
            issuing = [one["run"] for one in facts if one.get("issued") or one.get("reissued")]
            rows, times = journal.written_by(head, max(issuing, default=INHERITED)), head.off_clock(journal.span())
            rows = rows.filter(pl.col("issued_in") == pl.col("run"))
            rows = rows.filter(pl.col("known") == over_series(pl.max("known"), rows))
            weights = matrix_of(rows, WEIGHT, head.experts)
            if np.isnan(weights).all():  # version 1 kept none
                snapshot = journal.last_snapshot(head)
                snapshot.make_room(head)
                weights = snapshot.method.explain(snapshot.latest)[0]
        means = np.nansum(weights, axis=0) / (np.nansum(weights) or 1.0)
        labels = head.group_labels if "series" in head.group_labels.columns else rows  # a pool lists no series
        options = {name: head.setup[name] for name in ("method", "loss", "quantiles", "pool", "delay")}
        return Overview(
            options={name: value for name, value in options.items() if value or value is False},
            series=labels["series"].n_unique() if "series" in labels.columns else 1,
            first_time=times.min(),
            last_time=times.max(),
            weights={head.experts[at]: float(means[at]) for at in np.argsort(-means, kind="stable")},
            runs=_runs_of(facts),
            output_types=types,
        )

    def export(self, output_type: str | None = None, *, versions: bool = False) -> pl.DataFrame:
        """The whole history: each row's outcome, models, "combined", weights, "bias", and when it was issued.

        With `versions`, a row appears once for each run that forecast it, settled it or revised it.
        """
        with self._journal(output_type) as (journal, head, _):
            rows, runs = journal.versions(head), _runs_of(journal.facts())
        rows = (rows if versions else latest(rows)).sort(*head.setup["keys"], "run")
        forecasts, weights = (matrix_of(rows, prefix, head.experts) for prefix in (FORECAST, WEIGHT))
        has_weights = ~np.isnan(weights).all(axis=1)
        weights[has_weights] = np.nan_to_num(weights[has_weights])
        issued = rows["issued"].to_numpy()
        bias = np.nansum(weights * (issued[:, None] - forecasts), axis=1)
        bias = np.where(has_weights, np.where(np.abs(bias) > 1e-14 * np.abs(issued), bias, 0.0), np.nan)
        made = runs.filter(pl.col("run") != INHERITED)
        return _with_distinct_names(
            [
                *_in_own_columns(rows, head),
                *(pl.Series(name, own, nan_to_null=True) for name, own in zip(head.experts, forecasts.T, strict=True)),
                *(rows[BENCHMARK + name].alias(name) for name in names_in(rows, BENCHMARK)),
                rows["issued"].alias("combined"),
                *(
                    pl.Series(f"weight_{name}", own, nan_to_null=True)
                    for name, own in zip(head.experts, weights.T, strict=True)
                ),
                pl.Series("bias", bias, nan_to_null=True),
                rows["issued_in"].alias("issued_in_run"),
                rows["issued_in"]
                .replace_strict(made["run"], made["at"], default=None, return_dtype=runs.schema["at"])
                .alias("issued_at"),
                rows["settled_in"].alias("settled_in_run"),
                rows["run"].alias("changed_in_run"),
            ]
        )

    def undo(self) -> dict[str, Any]:
        """Take back the last run or rename, as if it had never been made. Return its row of `Overview.runs`."""
        with self._opened() as (file, journals):
            last = file.next_run - 1
            if last == INHERITED:
                raise ValueError(f"{self.path} has no run to undo; those made by version 1 cannot be undone")
            runs = (_runs_of(journal.facts()).row(-1, named=True) for journal, _ in journals.values())
            undone = next(run for run in runs if run["run"] == last)
            for table in ("runs", "chunks", "snapshots"):
                file.delete(table, "run = ?", [last])
            file.commit()
        return undone

    def rename(self, old: str, new: str) -> None:
        """Give a model another name, with its weight and its history.

        If runs have already met the new name, the two are joined, and learnt again as one model.
        """
        if old == new or not new.strip():
            raise ValueError(f"{new!r} is no new name for {old!r}")
        with self._opened() as (file, journals):
            if not (owners := [(journal, head) for journal, head in journals.values() if old in head.experts]):
                names = sorted({name for _, head in journals.values() for name in head.experts})
                raise ValueError(f"{self.path} has no model {old!r}; it has {listed([*map(repr, names)], 20)}")
            for journal, head in owners:
                _rename(journal, head, old, new)
            file.commit()
