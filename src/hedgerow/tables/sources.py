"""Getting at a table's bytes: a file, a folder, a pipe or standard input, packed or not."""

from __future__ import annotations

import contextlib
import csv
import gzip
import os
import sys
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import polars as pl

from hedgerow.support.files import PathLike

MOST_BYTES = 64 * 2**30
MOST_GROWTH, ANY_GROWTH_BYTES = 200, 2**28
"""Tables pack to a tenth or a fiftieth of their size. Only small ones may unpack to more times their size than this."""

Kind = Literal["parquet", "arrow", "workbook", "text"]
_STARTS: dict[bytes, Kind] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}


@dataclass(frozen=True)
class Source:
    """An unpacked file, or a folder, that can be read any number of times."""

    path: Path
    name: str
    """As the user knows it."""

    def head(self, size: int) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)

    @property
    def kind(self) -> Kind:
        if self.path.is_dir():
            return "parquet"
        head = self.head(8)
        return next((kind for start, kind in _STARTS.items() if head.startswith(start)), "text")


@contextlib.contextmanager
def naming_file(name: str) -> Iterator[None]:
    """Turn what the readers raise into one line that names the file."""
    try:
        yield
    except (ValueError, LookupError, EOFError, csv.Error, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError) as e:
        raise ValueError(f"{name}: {str(e).splitlines()[0]}") from None


def most_unpacked(packed: int) -> int:
    return min(MOST_BYTES, max(ANY_GROWTH_BYTES, MOST_GROWTH * packed))


def _copied(file: IO[bytes] | gzip.GzipFile, most: int, stack: contextlib.ExitStack) -> Path:
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
    with path.open("wb") as copy:
        while block := file.read(2**20):
            copy.write(block)
            if copy.tell() > most:
                raise ValueError(f"it unpacks to more than the limit of {most // 2**20:,} MiB")
    return path


@contextlib.contextmanager
def opened(given: PathLike) -> Iterator[Source]:
    """`-` is standard input. A pipe or a gzipped file is copied to a temporary one."""
    piped = os.fspath(given) == "-"
    name, path = "standard input" if piped else os.fspath(given), Path(given).absolute()  # Polars would expand a ~
    with contextlib.ExitStack() as stack:
        with naming_file(name):
            if piped or not (path.is_file() or path.is_dir()):
                pipe = sys.stdin.buffer if piped else stack.enter_context(Path(given).open("rb"))
                path = _copied(pipe, MOST_BYTES, stack)
            if path.is_file() and Source(path, name).head(2) == b"\x1f\x8b":
                path = _copied(stack.enter_context(gzip.open(path)), most_unpacked(path.stat().st_size), stack)
        yield Source(path, name)
