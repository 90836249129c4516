"""Any kind of log as a series of tables, so that memory does not grow with its length."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import polars as pl

from hedgerow.evaluation import vowpal
from hedgerow.evaluation.contexts import CONTEXT, with_json_contexts
from hedgerow.live.store.backend.opening import is_address
from hedgerow.support.checks import one_of
from hedgerow.support.sqlite import is_sqlite
from hedgerow.tables import sources
from hedgerow.tables.frames import is_frame, to_polars
from hedgerow.tables.reading import LONGEST_LINE, PART_ROWS, open_text, read_parts
from hedgerow.tables.sources import naming_file, opened
from hedgerow.tables.table import Table

FORMATS = ("table", "vw", "vw-eval", "vw-multiline", "dsjson", "jsonl")
_MOST_REMEMBERED = 1000
_READERS: dict[str, Callable[[vowpal.Lines], Iterator[Any]]] = {
    "vw": vowpal.read_lines,
    "vw-eval": vowpal.read_for_eval,
    "vw-multiline": vowpal.read_blocks,
    "dsjson": vowpal.read_dsjson,
}
_DSJSON = re.compile(r'\s*\{.*"_(label|skipLearn|outcomes)')
_UNLABELLED = re.compile(r"\s*(\d+ +)*('\S*\s*)?\|")
_JSON_ARRAY = re.compile(r"\s*\[\s*\{")
_LABELLED = re.compile(r"\s*(shared\s*\||(\d+ +)*\w+:[^\s:|,]+:[^\s:|,]+( [^|,]*)?(\||$))")

Source: TypeAlias = Callable[[], Iterable[Table]]
"""Each call reads the log from its start."""


class Records(Table):
    """Rows that carry their own line numbers."""

    def numbers(self, rows: Any) -> list[int]:
        return self.frame[vowpal.LINE].gather(rows).to_list()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Page(Table):
    """Decisions from a store, which also knows the arms that were never played."""

    arms: list[str]


@contextlib.contextmanager
def open_source(log: Any, name: str | None, format: str | None, reading: dict[str, Any]) -> Iterator[Source]:
    """`name` picks a store's learner. `reading` holds the options of `open_table`."""
    format = format and one_of(format, "format", FORMATS)
    with contextlib.ExitStack() as stack:
        source: Source
        if isinstance(log, str | os.PathLike):
            # Before anything opens the file: closing it would drop this process's locks on a store.
            if is_address(log) or (Path(log).is_file() and is_sqlite(Path(log))):
                yield _from_store(log, name, stack)
                return
            file = stack.enter_context(opened(log))
            if file.path.is_file() and is_sqlite(file.path):  # from a pipe, or unpacked
                yield _from_store(file.path, name, stack)
                return
            source = functools.partial(_read_file, file, format, reading)
        elif isinstance(log, dict | list) or is_frame(log):
            if isinstance(log, dict):  # Open Bandit Pipeline's has matrices too, and not all have a row per decision
                log = {name: cells for name, cells in log.items() if getattr(cells, "ndim", 1) <= 1 + (name == CONTEXT)}
            source = functools.partial(_read_frame, to_polars(with_json_contexts(log), what="the log"))
        else:
            yield _from_store(log, name, stack)
            return
        if name is not None:
            raise ValueError(f"the name {name!r} picks a learner from a store, and this log is not a store")
        yield source


def _from_store(log: Any, name: str | None, stack: contextlib.ExitStack) -> Source:
    from hedgerow.live.store.store import Store  # not at the top, so that other logs are read without loading Numba
    from hedgerow.live.store.stored import StoredBandit

    if isinstance(log, str | os.PathLike):
        log = stack.enter_context(Store(log, create=False))
    elif isinstance(log, StoredBandit):
        log, name = log.store, log.name
    elif not isinstance(log, Store):
        raise ValueError(f"the log must be a store, a path, or a table in memory, not a {type(log).__name__}")
    if name is None:
        if len(log) != 1:
            raise ValueError(f"name the learner to evaluate; the store has {', '.join(map(repr, log)) or 'none'}")
        (name,) = log
    pages, title = log.pages(name), f"the log of {name!r}"
    arms = sorted(map(str, pages.arms))
    return lambda: (Page(frame=page, name=title, first=_first_id(page), unit="decision", arms=arms) for page in pages)


def _read_frame(frame: pl.DataFrame) -> Iterator[Table]:
    for start in range(0, max(len(frame), 1), PART_ROWS):
        yield Table(frame=frame.slice(start, PART_ROWS), name="the log", first=start, unit="row at position")


def _first_id(page: pl.DataFrame) -> int:
    return int(page["id"][0]) if len(page) else 0


def _read_file(file: sources.Source, format: str | None, reading: dict[str, Any]) -> Iterator[Table]:
    if file.kind == "text":
        with open_text(file, reading.get("encoding")) as text:
            with naming_file(file.name):
                start = text.read(2**18)
            text.seek(0)
            format = format or _format_of(start.splitlines())
            if _JSON_ARRAY.match(start):
                yield _read_json_array(text, file.name)
                return
            if format != "table":
                yield from _read_records(text, file.name, format)
                return
    yield from read_parts(file, **reading)


def _format_of(head: list[str]) -> str:
    first = next((line for line in head if line.strip()), "")
    if any(map(_DSJSON.match, head)):
        return "dsjson"
    if first.lstrip().startswith("{"):
        return "jsonl"
    if _LABELLED.match(first) or (_UNLABELLED.match(first) and any(map(_LABELLED.match, head))):
        if vowpal.is_multiline(head):
            return "vw-multiline"
        return "vw-eval" if vowpal.is_for_eval(head[:-1] or head) else "vw"  # the last line may be cut short
    return "table"


def _numbered_lines(text: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"line {number}: it is longer than the limit of {LONGEST_LINE:,} characters")
        yield number, line


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """With what no column of numbers or text could hold as JSON text."""
    return {
        key: json.dumps(x) if isinstance(x, list | dict) or (isinstance(x, int) and x.bit_length() > 63) else x
        for key, x in row.items()
    }


def _read_json_array(text: TextIO, title: str) -> Table:
    try:
        rows = [_flat(row) for row in json.load(text)]
    except (ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{title}: it is not a JSON array of objects ({error})") from None
    return Table(frame=pl.DataFrame(rows, infer_schema_length=None), name=title, unit="record")


def _json_rows(lines: vowpal.Lines) -> Iterator[dict[str, Any]]:
    for number, line in lines:
        try:
            if not line.isspace():
                yield {**_flat(json.loads(line)), vowpal.LINE: number}
        except (ValueError, AttributeError, RecursionError):
            raise ValueError(f"line {number}: it is not a JSON object") from None


def _plain_json(lines: list[tuple[int, str]]) -> pl.DataFrame | None:
    """The lines, if each is an object of plain values. Polars reads those as `_json_rows` does, and far faster."""
    content = "".join([line for _, line in lines]).encode("utf-8", "surrogateescape")
    if b"[" in content or content.count(b"{") != len(lines):
        return None
    try:
        frame = pl.read_ndjson(content, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        return None
    is_rounded = any(column.dtype.is_numeric() and (column.cast(pl.Float64).abs() >= 2.0**63).any() for column in frame)
    if len(frame) != len(lines) or is_rounded:
        return None
    return frame.with_columns(pl.int_range(lines[0][0], lines[-1][0] + 1, eager=True).alias(vowpal.LINE))


def _json_frames(lines: vowpal.Lines) -> Iterator[pl.DataFrame]:
    fields: list[str] = []
    for part in _in_parts(lines):
        frame = _plain_json(part)
        if frame is None:
            frame = pl.DataFrame(list(_json_rows(iter(part))), infer_schema_length=None)
        if len(frame):
            # A field stays a column through a stretch of lines that lack it.
            frame = pl.concat([pl.DataFrame(schema=dict.fromkeys(fields, pl.Null)), frame], how="diagonal_relaxed")
            fields = frame.columns[:_MOST_REMEMBERED]
            yield frame


def _vowpal_frames(lines: vowpal.Lines, format: str) -> Iterator[pl.DataFrame]:
    columns = vowpal.RECORD | ({vowpal.EVALUATED: pl.String} if format == "vw-eval" else {})
    for rows in _in_parts(_READERS[format](lines)):
        yield pl.DataFrame(rows, columns, orient="row")


def _in_parts(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    while part := list(itertools.islice(remaining, PART_ROWS // 16)):
        yield part


def _read_records(text: TextIO, title: str, format: str) -> Iterator[Table]:
    lines = _numbered_lines(text)
    try:
        for frame in _json_frames(lines) if format == "jsonl" else _vowpal_frames(lines, format):
            yield Records(frame=frame, name=title, unit="line")
    except ValueError as error:
        raise ValueError(f"{title}, {error}") from None
