"""The contexts in a log: one column of JSON objects or lists, or a column for each feature."""

from __future__ import annotations

import ast
import contextlib
import json
from typing import Any

import numpy as np
import polars as pl

from hedgerow.tables.cells import CellError, is_text, to_numbers

CONTEXT = "context"
_NESTED = frozenset({dict, list})


def parse_literal(text: str) -> Any:
    """JSON, or a list or a dict as pandas writes one to CSV. `None` if it is neither."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def with_json_contexts(log: Any) -> Any:
    """A log in memory, with contexts that are objects turned to JSON, since no one type of column holds them all."""
    if isinstance(log, list):
        has_any = any(isinstance(row, dict) and CONTEXT in row for row in log)
        return [row | {CONTEXT: _as_json(row.get(CONTEXT))} for row in log] if has_any else log
    cells: Any = log.get(CONTEXT) if hasattr(log, "get") else None
    if not isinstance(cells, list) and getattr(cells, "dtype", None) != np.dtype(object):
        return log
    texts = list(map(_as_json, cells))
    return {**log, CONTEXT: texts} if isinstance(log, dict) else log.assign(**{CONTEXT: texts})


def _as_json(cell: Any) -> Any:
    if not isinstance(cell, dict | list | tuple | np.ndarray):
        return cell
    return json.dumps(cell, skipkeys=True, default=lambda it: it.tolist() if hasattr(it, "tolist") else str(it))


def holds_contexts(column: pl.Series) -> bool:
    """Whether each cell is a whole context, and not one feature."""
    if is_text(column):
        return bool(column.cast(pl.String).str.contains(r"^\s*[\[{]").any())
    return column.dtype.is_nested()


def as_feature(column: pl.Series, was_typed: bool) -> pl.Series:
    """Numbers or text. Where all cells were typed as text, they are numbers if they can be, and have no leading 0."""
    if is_text(column) and was_typed and not column.cast(pl.String).str.contains(r"^0\d").any():
        with contextlib.suppress(CellError):
            return to_numbers(column)
    return column.to_physical() if column.dtype.is_temporal() else column


def each_context(columns: pl.DataFrame) -> list[Any]:
    """A dict or a list for each row, or whatever else its cell held."""
    if columns.width > 1 or not (holds_contexts(cells := columns.to_series()) or columns.columns == [CONTEXT]):
        return columns.to_dicts()
    return [parse_literal(cell) if isinstance(cell, str) else cell for cell in cells.to_list()]


def flattened(context: Any, depth: int = 4) -> dict[str, Any]:
    """The features in a context of any shape, by names such as "user.age" and "0"."""
    if not isinstance(context, dict | list):
        return {}
    named = {str(name): value for name, value in (context.items() if isinstance(context, dict) else enumerate(context))}
    if _NESTED.isdisjoint(map(type, named.values())):
        return named
    features = {}
    for name, value in named.items():
        if type(value) not in _NESTED:
            features[name] = value
        elif depth:
            features |= {f"{name}.{inner}": cell for inner, cell in flattened(value, depth - 1).items()}
    return features
