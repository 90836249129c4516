"""Parquet and Arrow, as files and folders."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from hedgerow.tables.zones import zone_named

_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


@contextlib.contextmanager
def any_time_zone() -> Iterator[None]:
    """Arrow allows a zone such as +05:30, at which Polars panics unless it is told not to look."""
    chosen = _ANY_ZONE in os.environ
    os.environ.setdefault(_ANY_ZONE, "1")
    try:
        yield
    finally:
        if not chosen:
            os.environ.pop(_ANY_ZONE, None)


def with_named_zones(frame: pl.DataFrame) -> pl.DataFrame:
    """Give each column of times at a bare offset a zone that Polars can work in."""
    offsets = {name: zone for name, dtype in frame.schema.items() if ":" in (zone := _zone_of(dtype))}
    for name, offset in offsets.items():
        instants = frame[name].to_physical().cast(pl.Datetime(frame.schema[name].time_unit, "UTC"))  # type: ignore[attr-defined]
        frame = frame.with_columns(instants.dt.convert_time_zone(zone_named(offset, instants)))
    return frame


def _zone_of(dtype: pl.DataType) -> str:
    return getattr(dtype, "time_zone", None) or ""


def collected(rows: pl.LazyFrame) -> pl.DataFrame:
    with any_time_zone():
        return with_named_zones(rows.collect())


def data_files(folder: Path) -> list[Path]:
    """Those that are not hidden, and no writer's notes such as `_SUCCESS`."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        files += [Path(parent, name) for name in names if name[0] not in "._"]
    return sorted(file for file in files if file.is_file())


def scan_parquet(source: str | Path) -> pl.LazyFrame:
    """A file, a folder, or else a pattern or address. A folder's files may differ in their columns."""
    path = Path(source).absolute()
    if not path.is_dir():
        return pl.scan_parquet(path, glob=False) if path.exists() else pl.scan_parquet(source)
    if not (files := [file for file in data_files(path) if file.stat().st_size]):
        raise ValueError("the folder holds no files")
    partitions = pl.DataFrame([dict(_partition_of(file.relative_to(path))) for file in files], infer_schema_length=None)
    partitions = partitions.with_columns(
        column.cast(pl.Int64)
        for column in partitions
        if column.cast(pl.String).str.contains(r"^(0|[1-9]\d{0,17})$").all()
    )
    scans = [
        pl.scan_parquet(file, glob=False).with_columns(
            pl.lit(part[at], part.dtype).alias(part.name) for part in partitions
        )
        for at, file in enumerate(files)
    ]
    with any_time_zone():
        return pl.concat(scans, how="diagonal_relaxed")


def _partition_of(file: Path) -> Iterator[tuple[str, str | None]]:
    """The labels in a path such as `store=7/0.parquet`."""
    for folder in file.parent.parts:
        name, equals, label = folder.partition("=")
        if equals:
            yield name, None if label == "__HIVE_DEFAULT_PARTITION__" else unquote(label)
