"""The later parts of a long text file, parsed straight to the types that its first part showed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import polars as pl

from hedgerow.tables.layout import UNNAMED


class Form(NamedTuple):
    """How each row is written."""

    separator: str
    types: Mapping[str, type[pl.DataType]]


def plain_form(header: bytes, rows: bytes, first: pl.DataFrame, keeps_text: Callable[[str], bool]) -> Form | None:
    """The form of the `first` part, read from these `rows`. `None` unless it leaves no doubt about the marks."""
    line = header.decode(errors="replace").splitlines()[-1]
    for separator in ",;\t|":
        names = [name.strip(' "') for name in line.split(separator)]
        names = [name or UNNAMED.format(at) for at, name in enumerate(names)]
        if names == first.columns and (separator == "," or b"," not in rows):
            numeric = {column.name for column in first if not keeps_text(column.name) and _are_numbers(column)}
            return Form(separator, {name: pl.Float64 if name in numeric else pl.String for name in names})
    return None


def _are_numbers(column: pl.Series) -> bool:
    has_labels = column.dtype == pl.String and column.str.contains(r"^0\d").any()
    return not has_labels and 0 < column.count() == column.cast(pl.Float64, strict=False).count()


def read_plain(rows: bytes, form: Form) -> pl.DataFrame | None:
    """`None` if the rows do not keep to the form."""
    # Polars drops blank lines at the start, takes x^ for zlib's mark, and keeps quotation marks after a space.
    if rows.startswith((b"\n", b"x^")) or (b'"' in rows and f'{form.separator} "'.encode() in rows):
        return None
    try:
        frame = pl.read_csv(rows, has_header=False, separator=form.separator, schema=form.types)
    except pl.exceptions.PolarsError:
        return None
    return frame.with_columns(it.fill_nan(None) for it in frame if it.dtype == pl.Float64 and it.is_nan().any())
