"""The contexts in a log: one column of JSON objects or lists, or a column for each feature."""

from __future__ import annotations

import ast
import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from hedgerow.support.text import printable
from hedgerow.tables.cells import CellError, is_text, to_numbers

CONTEXT = "context"
_NESTED, _NUMBERS = frozenset({dict, list}), frozenset({int, float, bool})
_DEPTH = 4
_MOST_BRACKETS = 200  # Polars parses JSON by recursion
_CURRENCY = r"[A-Z]{0,2}\p{Sc}\s*|[A-Z]{3}\s+"
_SUFFIX = r"\s+[^\d\s]\S*|[^\d\s.,]{2,}|[%°\p{Sc}]"  # one letter with no space is a code, as in 4G
_QUANTITY = rf"^(?<sign>[-+]?)(?<before>{_CURRENCY})?(?<number>-?[\d.]+)(?<after>{_SUFFIX})?$"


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
    """Numbers or text. Cells that were typed as text are numbers if all can be, bar one unit, with no leading 0."""
    if is_text(column) and was_typed:
        text = column.cast(pl.String).str.strip_chars()
        if not text.str.contains(r"^0\d").any():
            with contextlib.suppress(CellError):
                return to_numbers(_without_unit(text))
    return column.to_physical() if column.dtype.is_temporal() else column


def _without_unit(text: pl.Series) -> pl.Series:
    parts = text.str.extract_groups(_QUANTITY).struct.unnest()
    units = pl.concat([parts["before"], parts["after"]]).str.strip_chars().drop_nulls()
    return text.str.replace(_QUANTITY, "${sign}${number}") if units.n_unique() == 1 else text


def doubt_about(feature: pl.Series) -> str | None:
    """A note, if a feature is text although most of its cells start with a number."""
    if not is_text(feature):
        return None
    text = feature.cast(pl.String).drop_nulls()
    if 2 * text.str.contains(rf"^\s*[-+]?({_CURRENCY})?[-.]?\d").sum() <= len(text):
        return None
    odd = text.filter(text.str.strip_chars().cast(pl.Float64, strict=False).is_null())
    example = printable(repr(odd[0] if len(odd) else text[0]), 40)
    return f"The context's {feature.name!r} has text such as {example}, so it is read as categories, not as numbers."


def each_context(columns: pl.DataFrame) -> list[Any]:
    """A dict or a list for each row, or whatever else its cell held."""
    if not _are_whole(columns):
        return columns.to_dicts()
    return [parse_literal(cell) if isinstance(cell, str) else cell for cell in columns.to_series().to_list()]


def _are_whole(columns: pl.DataFrame) -> bool:
    return columns.width == 1 and (columns.columns == [CONTEXT] or holds_contexts(columns.to_series()))


def flattened(context: Any, depth: int = _DEPTH) -> dict[str, Any]:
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


def common_type(values: list[Any], depth: int = _DEPTH) -> pl.DataType | None:
    """The one type of column that holds these JSON values as they are, if there is one."""
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if kinds <= _NUMBERS:
        return pl.Float64()
    if kinds == {str}:
        return pl.String()
    if kinds == {list} and depth:
        inner = common_type([item for value in values for item in value], depth - 1)
        return None if inner is None else pl.List(inner)
    if kinds == {dict} and depth:
        by_name = defaultdict(list)
        for value in values:
            for name, item in value.items():
                by_name[str(name)].append(item)
        fields = {name: kind for name, items in by_name.items() if (kind := common_type(items, depth - 1)) is not None}
        return pl.Struct(fields) if len(fields) == len(by_name) else None
    return None


def flattened_columns(columns: pl.DataFrame, kind: pl.DataType, most_items: int) -> dict[str, pl.Series] | None:
    """`flattened` for all rows at once, which is far quicker. `None` unless every context is of this type."""
    contexts = columns.to_series() if _are_whole(columns) else columns.to_struct()
    if is_text(contexts):
        text = contexts.cast(pl.String)
        if (
            text.str.count_matches("[", literal=True) + text.str.count_matches("{", literal=True) > _MOST_BRACKETS
        ).any():
            return None
        try:
            contexts = text.str.json_decode(kind)
        except (pl.exceptions.PolarsError, UnicodeEncodeError):  # JSON allows half a surrogate pair in a name
            return None
        # Polars joins the cells before it parses them, and takes a lone value for a list.
        if len(contexts) != len(text) or not text.str.starts_with("[" if kind == pl.List else "{").all():
            return None

    def leaves(column: pl.Series, prefix: str) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype == pl.Struct:
            parts = column.struct.unnest().to_dict()
        else:
            lists = column.arr.to_list() if column.dtype == pl.Array else column
            longest = min(int(lists.list.len().fill_null(0).to_numpy().max()), most_items)
            parts = {str(item): lists.list.get(item, null_on_oob=True) for item in range(longest)}
        for name, part in parts.items():
            yield from leaves(part, f"{prefix}{name}.") if part.dtype.is_nested() else [(prefix + name, part)]

    if not contexts.dtype.is_nested():
        return None
    features = dict(leaves(contexts, ""))
    are_plain = all(
        is_text(it) or it.dtype.is_numeric() or it.dtype in (pl.Boolean, pl.Null) for it in features.values()
    )
    return features if are_plain else None
