"""Labels: keeping them as typed, knowing them again, and finding those that tell rows apart."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import holds_numbers, holds_whole_numbers
from hedgerow.forecasting.inputs.names import is_called
from hedgerow.tables.cells import comes_in_runs, distinct, is_text, refuse_first
from hedgerow.tables.runs import starts_of_row_runs

JOINT = " | "
TELL_APART = "remove one, or name the column that tells them apart with --series"
_SAMPLED_ROWS = 20_000
NUMBER = r"^-?[0-9]{1,30}(\.[0-9]{1,30})?$"


def labels_as_text(labels: pl.Series) -> pl.Series:
    """The label 7 may be read as text on one day, as a whole number on the next, and as 7.0 beside a blank row."""
    text = labels.cast(pl.String)
    return text.str.strip_suffix(".0") if labels.dtype.is_float() else text


def tidy(labels: pl.Series) -> pl.Series:
    """Without the spaces and Unicode forms that typing varies. Rows are many, but distinct labels are few."""
    if not is_text(labels):
        return labels.fill_nan(None) if labels.dtype.is_float() else labels
    typed = distinct(labels).cast(pl.String)
    clean = typed.str.strip_chars().str.normalize("NFC").replace("", None)
    spaced = clean.str.replace_all(r"\s+", " ")
    clean = spaced.zip_with(spaced.is_in(clean.implode()).fill_null(False), clean)
    changed, labels = typed.ne_missing(clean), labels.cast(pl.String)
    return labels.replace(typed.filter(changed), clean.filter(changed)) if changed.any() else labels


def coded(labels: pl.Series, dtype: pl.DataType | None = None) -> pl.Series:
    """Text as categories, by default new ones. Most labels repeat the one above, and comparing beats looking up."""
    dtype = dtype or pl.Categorical(pl.Categories.random())
    if not comes_in_runs(labels):
        return labels.cast(dtype)
    lengths, values = labels.rle().struct.unnest()
    runs = np.arange(len(values), dtype=np.uint32).repeat(lengths.to_numpy())
    return values.cast(dtype).gather(runs).alias(labels.name)


def numbered(labels: pl.Series) -> pl.Series:
    """A small whole number for each label."""
    if labels.dtype.is_integer() and labels.is_between(0, len(labels)).all():
        return labels.cast(pl.UInt32)
    return coded(labels_as_text(labels)).to_physical()


def joined(columns: Sequence[pl.Series]) -> pl.Series:
    """One label for each row of several columns. No cell is empty. `split` undoes it."""
    if len(columns) == 1:
        return columns[0]
    # Most rows repeat the labels of the one above, and comparing beats spelling.
    changes = pl.Series(starts_of_row_runs(pl.DataFrame({str(at): column for at, column in enumerate(columns)})))
    parts = [labels_as_text(column.filter(changes)).str.replace_all("|", r"\|", literal=True) for column in columns]
    return pl.select(pl.concat_str(parts, separator=JOINT)).to_series().gather(changes.cum_sum() - 1)


def split(labels: pl.Series, names: Sequence[str]) -> pl.DataFrame:
    if len(names) == 1:
        return labels.to_frame(names[0])
    parts = labels.str.splitn(JOINT, len(names)).struct.rename_fields(names).struct.unnest()
    return parts.select(pl.all().str.replace_all(r"\|", "|", literal=True))


def spelt_as(labels: pl.Series, known: Collection[str], where: str) -> pl.Series:
    """Give a label such as 1 the spelling, such as 01, that it has elsewhere. Where that is in doubt, refuse."""
    own = set(labels_as_text(labels.drop_nulls().unique()))
    by_value, rivals = defaultdict(list), defaultdict(list)
    for label in known:
        if label not in own and re.match(NUMBER, label):
            by_value[Decimal(label)].append(label)
    for label in own.difference(known) if by_value else ():
        if re.match(NUMBER, label) and Decimal(label) in by_value:
            rivals[Decimal(label)].append(label)
    if not rivals:
        return labels
    text = labels_as_text(labels)
    for value, spellings in rivals.items():
        is_version = value % 1 and is_text(labels)  # 1.10 may follow 1.1, or be it
        if is_version or len(spellings) > 1 or len(by_value[value]) > 1:
            others = " or ".join(map(repr, sorted(by_value[value])))
            problem = f"{{}} may or may not be the label {others} of {where}; spell it the same, or unlike a number"
            refuse_first(text.is_in(spellings), text, problem)
    return text.replace({spellings[0]: by_value[value][0] for value, spellings in rivals.items()})


def row_hashes(columns: Sequence[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(at): column for at, column in enumerate(columns)}).hash_rows()


def count_distinct(columns: Sequence[pl.Series]) -> int:
    """NumPy sorts whole numbers several times as fast as a hash table counts them."""
    ordered = np.sort(row_hashes(columns).to_numpy())
    return len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def first_rows(columns: Sequence[pl.Series]) -> pl.Series:
    """For each row, the first that is the same in these columns."""
    frame = pl.DataFrame({str(at): column for at, column in enumerate(columns)})
    return frame.with_row_index().select(pl.first("index").over(frame.columns)).to_series()


def may_label(column: pl.Series) -> bool:
    if is_text(column) and not holds_numbers(column):
        return True
    return column.dtype in (pl.Boolean, pl.Duration) or is_called(column.name, "note") or holds_whole_numbers(column)


def without_fractions(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop at one stroke the columns that start with fractions, as most models' do, and no label or count does."""
    floats = frame.head(40).select(pl.selectors.float())
    starts = np.nan_to_num(floats.to_numpy())
    names = itertools.compress(floats.columns, (starts != starts.round()).any(axis=0))
    return frame.drop(name for name in names if not is_called(name, "note"))


def telling_apart(keys: Sequence[pl.Series], others: Sequence[pl.Series]) -> list[str]:
    """The fewest of `others` that label the rows which share their `keys`.

    A label recurs from one key to the next. Whole numbers may be forecasts, and so must tell all the rows apart.
    """
    rows, key = len(keys[0]), row_hashes(keys)
    sizes = np.unique(key.to_numpy(), return_counts=True)[1]
    if (crowd := sizes.max(initial=0)) <= 1:
        return []
    named, words, numbers = {}, {}, {}
    for column in others:
        if (count := len(distinct(column))) == 1 or (count == rows and crowd < rows):
            continue
        if is_called(column.name, "label", "series", "horizon", "step", "fold") and 2 * column.null_count() < rows:
            named[column.name] = column
        elif not column.has_nulls() and not holds_numbers(column) and count <= max(rows / 2, crowd):
            words[column.name] = column
        elif not column.has_nulls() and (count <= 2 * crowd or (count <= rows / 2 and _runs_through(column, count))):
            numbers[column.name] = column

    def told_apart(columns: Mapping[str, pl.Series]) -> int:
        return count_distinct([key, *columns.values()]) if columns else len(sizes)

    chosen = named | words | numbers
    if (after := told_apart(chosen)) < 0.98 * rows and numbers:
        chosen = named | words
        after = told_apart(chosen)
    for name in reversed(list(chosen)):
        rest = {other: column for other, column in chosen.items() if other != name}
        stray = 0 if name in named else 0.02 * rows  # a flag may part a few repeated rows
        if (without := told_apart(rest)) >= after - stray:
            chosen, after = rest, without
    return [column.name for column in others if column.name in chosen]


def _runs_through(column: pl.Series, count: int) -> bool:
    """Whether the numbers are 0 or 1 and so on, each about as often, as those of folds are."""
    if not column.dtype.is_integer() or column.min() not in (0, 1) or column.max() != column.min() + count - 1:  # type: ignore[operator]
        return False
    sizes = column.unique_counts().to_numpy()
    return bool(sizes.max() <= 2 * sizes.min())


def share_outcomes(keys: Sequence[pl.Series], outcomes: pl.Series) -> bool | None:
    """Whether rows with the same keys have the same outcome. `None` if none can tell, as zeros cannot."""
    rows = pl.DataFrame({"key": row_hashes(keys), "outcome": outcomes})
    if rows.height > _SAMPLED_ROWS:  # all the rows of some keys
        some = rows["key"].gather_every(rows.height // 1000).sort()
        rows = rows.filter(rows["key"] <= some[len(some) * _SAMPLED_ROWS // rows.height])
    rows = rows.drop_nulls()
    outcome = pl.col("outcome")
    telling = (outcome != 0).any() if outcomes.dtype.is_numeric() else pl.lit(True)
    groups = rows.group_by("key").agg(pl.len(), same=outcome.n_unique() == 1, telling=telling)
    same = groups.filter(pl.col("len") > 1, "telling")["same"]
    return same.sum() >= 0.9 * len(same) if len(same) else None
