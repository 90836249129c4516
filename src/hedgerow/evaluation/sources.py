"""Any kind of log as a series of tables, so that memory does not grow with its length."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import functools
import gzip
import io
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import narwhals as nw
import polars as pl

from hedgerow.evaluation import vowpal
from hedgerow.support.checks import one_of
from hedgerow.support.files import PathLike
from hedgerow.support.sqlite import is_sqlite
from hedgerow.tables.reading import ARROW, GZIP, PARQUET, WORKBOOKS, Table, open_table

FORMATS = ("table", "vw", "vw-multiline", "dsjson", "jsonl")
PART_BYTES, PART_ROWS, LONGEST_LINE = 2**23, 2**18, 2**26
_MOST_REMEMBERED = 1000
_READERS = {"vw": vowpal.read_lines, "vw-multiline": vowpal.read_blocks, "dsjson": vowpal.read_dsjson}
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
            title = "standard input" if log == "-" else os.fspath(log)
            path = _rereadable(log, stack)
            if path.is_file() and os.access(path, os.R_OK) and is_sqlite(path):
                yield _from_store(path, name, stack)
                return
            source = functools.partial(_read_file, path, title, format, reading)
        elif isinstance(log, dict | list) or nw.dependencies.is_into_dataframe(log):
            source = functools.partial(_read_frame, _as_frame(log))
        else:
            yield _from_store(log, name, stack)
            return
        if name is not None:
            raise ValueError(f"the name {name!r} picks a learner from a store, and this log is not a store")
        yield source


def _rereadable(log: PathLike, stack: contextlib.ExitStack) -> Path:
    """The path, or for a pipe that of a temporary copy."""
    if log != "-" and (Path(log).is_file() or Path(log).is_dir()):
        return Path(log)
    pipe = sys.stdin.buffer if log == "-" else stack.enter_context(Path(log).open("rb"))  # noqa: SIM115
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
    with path.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return path


def _from_store(log: Any, name: str | None, stack: contextlib.ExitStack) -> Source:
    from hedgerow.live.store.store import Store  # not at the top, so that other logs are read without loading Numba
    from hedgerow.live.store.stored import StoredBandit

    if isinstance(log, Path):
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


def _as_frame(log: Any) -> pl.DataFrame:
    try:
        if isinstance(log, dict):  # Open Bandit Pipeline's has matrices too, and not all have a row per decision
            log = {name: cells for name, cells in log.items() if getattr(cells, "ndim", 1) <= 1}
        if isinstance(log, dict | list):
            return pl.DataFrame(log, strict=False, infer_schema_length=None)
        frame = nw.from_native(log, eager_only=True)
        return pl.DataFrame([_as_column(frame.get_column(name)).alias(str(name)) for name in frame.columns])
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"the log cannot be read as a table ({str(error).splitlines()[0]})") from None


def _as_column(cells: nw.Series[Any]) -> pl.Series:
    """A pandas column of mixed objects, such as contexts, becomes text. It matters only if it is used."""
    try:
        return cells.to_polars()
    except (TypeError, ValueError, OverflowError):
        return pl.Series([str(cell) for cell in cells.to_list()]).set(pl.Series(cells.is_null().to_list()), None)


def _read_frame(frame: pl.DataFrame) -> Iterator[Table]:
    for start in range(0, max(len(frame), 1), PART_ROWS):
        yield Table(frame=frame.slice(start, PART_ROWS), name="the log", first=start, unit="row at position")


def _first_id(page: pl.DataFrame) -> int:
    return int(page["id"][0]) if len(page) else 0


def _read_file(path: Path, title: str, format: str | None, reading: dict[str, Any]) -> Iterator[Table]:
    try:
        if path.is_dir():
            yield from _read_parquet(path, title)
            return
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            if file.peek().startswith(PARQUET):
                yield from _read_parquet(path, title)
                return
            if file.peek().startswith(GZIP):
                file = stack.enter_context(gzip.open(file))
            head = file.read(2**18)
            file.seek(0)
            if head.startswith((*WORKBOOKS, ARROW, PARQUET)):
                yield _read_table(path, title, 0, reading)
                return
            wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            encoding = reading.get("encoding") or ("utf-16" if wide else "utf-8-sig")
            start = head.decode(encoding, "replace")
            format = format or _format_of(start.splitlines())
            # Bytes that are not UTF-8 pass through, for `open_table` to make sense of.
            text = stack.enter_context(io.TextIOWrapper(file, encoding, "surrogateescape"))
            if _JSON_ARRAY.match(start):
                yield _read_json_array(text, title)
            elif format == "table":
                yield from _read_delimited(text, title, {**reading, "encoding": None})
            else:
                yield from _read_records(text, title, format)
    except (EOFError, gzip.BadGzipFile, zlib.error, UnicodeError, LookupError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{title}: {str(error).splitlines()[0]}") from None


def _format_of(head: list[str]) -> str:
    first = next((line for line in head if line.strip()), "")
    if first.lstrip().startswith("{"):
        return "dsjson" if any(re.search(r'"_(label|skipLearn|outcomes)', line) for line in head) else "jsonl"
    if _LABELLED.match(first) or (_UNLABELLED.match(first) and any(map(_LABELLED.match, head))):
        return "vw-multiline" if vowpal.is_multiline(head) else "vw"
    return "table"


def _read_parquet(path: Path, title: str) -> Iterator[Table]:
    scan, size = pl.scan_parquet(path.absolute(), glob=False), 2 * PART_ROWS  # Polars would expand a leading ~
    for start in range(0, max(scan.select(pl.len()).collect().item(), 1), size):
        yield Table(frame=scan.slice(start, size).collect(), name=title, first=start + 1)


def _read_table(path: Path, title: str, lines_before: int, reading: dict[str, Any]) -> Table:
    """A part of a log, with the name and the line numbers of the whole."""
    try:
        table = open_table(path, **reading)
    except ValueError as error:
        message = re.sub(r"\bline (\d+)", lambda line: f"line {int(line[1]) + lines_before}", str(error), count=1)
        raise ValueError(message.replace(str(path), title)) from None
    return dataclasses.replace(table, name=table.name.replace(str(path), title), first=table.first + lines_before)


def _read_delimited(text: TextIO, title: str, reading: dict[str, Any]) -> Iterator[Table]:
    """Each part is cut at the end of a row, put under the file's own header, and read like any small table."""
    header, lines_before = b"", 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "part")
        while (part := text.read(PART_BYTES) + text.readline(LONGEST_LINE)) or not header:
            pieces, quotes = [part], part.count('"')
            while quotes % 2 and len(pieces) < 1000 and (line := text.readline(2**16)):
                pieces.append(line)
                quotes += line.count('"')
            content = "".join(pieces).encode("utf-8", "surrogateescape")
            if header and content.isspace():
                lines_before += content.count(b"\n")
                continue
            path.write_bytes(header + content)
            table = _read_table(path, title, lines_before, reading)
            yield table
            lines_before += content.count(b"\n")
            if not header:
                header = b"\n".join(content.split(b"\n", table.first - 1)[: table.first - 1]) + b"\n"
                lines_before -= table.first - 1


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


def _read_records(text: TextIO, title: str, format: str) -> Iterator[Table]:
    records: Iterator[Any] = _READERS.get(format, _json_rows)(_numbered_lines(text))
    blanks: dict[str, None] = {}
    try:
        while rows := list(itertools.islice(records, PART_ROWS // 16)):
            if format == "jsonl":
                rows[0] = blanks | rows[0]  # a field stays a column through a stretch of lines that lack it
                frame = pl.DataFrame(rows, infer_schema_length=None)
                blanks = dict.fromkeys(frame.columns[:_MOST_REMEMBERED])
            else:
                frame = pl.DataFrame(rows, vowpal.RECORD, orient="row")
            yield Records(frame=frame, name=title, unit="line")
    except ValueError as error:
        raise ValueError(f"{title}, {error}") from None
