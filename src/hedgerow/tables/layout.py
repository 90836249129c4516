"""Finding the header row and the decimal mark of a table that a person saved."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl

from hedgerow.tables.cells import MISSING, filled_text, name_key, refuse_first, refuse_pattern_names

UNNAMED = "unnamed: {}"
MOST_COLUMNS, HEAD_ROWS = 50_000, 60
_MANY_ROWS = 5000

_VALUE = re.compile(
    r"[-+−]?(\d{1,3}([., \u00a0]\d{3})+|\d*)[.,]?\d+([eE][-+]?\d+)?|\d+([-/.])\d+\4\d+([ T][\d:.+Z-]+)?"
)
_GAPS = r" '’\u00a0\u202f"
_NUMBER = {
    mark: rf"^[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}{_GAPS}][0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
    r"([eE][-+]?[0-9]+)?$"
    for mark, other in ((".", ","), (",", "."))
}


def count_values(row: Sequence[str]) -> int:
    """How many cells are numbers or dates."""
    return sum(_VALUE.fullmatch(cell.strip()) is not None for cell in row)


def rows_naming(rows: Sequence[Sequence[str]], key: str | None) -> list[int]:
    """The rows of names that include this one. A name may be a whole number, such as a year, but no other value."""
    named = [at for at, row in enumerate(rows) if key and name_key(key) in map(name_key, row)]
    return [at for at in named if not count_values([cell for cell in rows[at] if not cell.strip().isdigit()])]


def find_header(rows: Sequence[Sequence[str]], key: str | None = None) -> int:
    """The position of the row of names, below any title, notes or row of group names. `key` is a name to expect."""
    filled = [len({cell.strip() for cell in row if cell.strip().lower() not in MISSING}) for row in rows]
    if not any(filled):
        raise ValueError("it holds no table")
    if keyed := [at for at in rows_naming(rows, key) if filled[at] > 1]:
        return max(keyed, key=lambda at: (filled[at] - count_values(rows[at]), -at))
    widest = max(filled)
    # Of the rows of words that are wider than all above them, the last one before the numbers start.
    wordy = [at for at, row in enumerate(rows) if 2 * filled[at] > widest and not count_values(row)]
    wordy = [at for at in wordy if filled[at] > max(filled[:at], default=0)]
    data = [at for at, row in enumerate(rows) if wordy and at > wordy[0] and count_values(row)]
    if wordy:
        return max(at for at in wordy if not data or at < data[0])
    header = next(at for at, width in enumerate(filled) if width >= max(widest - 1, min(widest, 2)))
    if 2 * sum("." in cell and bool(count_values([cell])) for cell in rows[header]) > filled[header] + 1 or (
        count_values(rows[header]) >= filled[header] and [cell for cell in rows[header] if cell][:2] != ["0", "1"]
    ):
        raise ValueError("the table starts with numbers; it needs a first row of column names")
    return header


def column_names(header: Sequence[str]) -> list[str]:
    if len(header) > MOST_COLUMNS:
        raise ValueError(f"it has {len(header):,} columns; the limit is {MOST_COLUMNS:,}")
    names = [cell.strip() or UNNAMED.format(at) for at, cell in enumerate(header)]
    refuse_pattern_names(names)
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{times} columns are called {name!r}; give each its own name")
    return names


def _tidied(column: pl.Series) -> pl.Series:
    text = filled_text(column)
    return text.str.replace("−", "-", literal=True) if text.str.contains("−", literal=True).any() else text


def _decimal_mark(cells: pl.DataFrame, separator: str | None) -> str:
    """The mark that most cells need. If all fit both, as 1.234 does, the separator may speak for one."""
    votes, unclear = {".": 0, ",": 0}, []
    for column in cells:
        text = _tidied(column.filter(column.str.contains("[.,]")))
        point, comma = (text.str.contains(_NUMBER[mark]) for mark in votes)
        votes["."] += int((point & ~comma).sum())
        votes[","] += int((comma & ~point).sum())
        if max(votes.values()) > 100_000:
            break
        if (point & comma).any():
            unclear.append((column, "," if "," in text.filter(point & comma)[0] else "."))
    if any(votes.values()) or not unclear:
        return max(votes, key=votes.__getitem__)
    column, mark = unclear[0]
    # Beside 987, the mark in 1.002 may well part thousands. In a few rows, so may a point among semicolons.
    doubtful = any(other != mark or text.str.contains(r"^\s*-?\d{1,3}\s*$").any() for text, other in unclear)
    if mark == ",":
        doubtful |= separator != ";"
    else:
        doubtful = (doubtful and separator != ",") or (separator == ";" and cells.height < 10)
        doubtful |= separator is None or any(other != mark for _, other in unclear)
    if doubtful:
        text = _tidied(column)
        problem = "the mark in {} could be a decimal or separate thousands; pass --decimal point or --decimal comma"
        refuse_first(text.str.contains(_NUMBER["."]) & text.str.contains("[.,]"), text, problem)
    return mark


def _numbers_in(text: pl.Series, mark: str) -> pl.Series:
    """The cells that are numbers, spelt plainly. The others are null."""
    plain, grouping = text, f"[{',' if mark == '.' else '.'}{_GAPS}]"
    if not (fits := text.str.contains(_NUMBER[mark])).all():
        plain = plain.set(~fits.fill_null(True), None)
    if plain.str.contains(grouping).any():
        plain = plain.str.replace_all(grouping, "")
    return plain.str.replace(",", ".", literal=True) if mark == "," else plain


def _plain_integers(text: pl.Series) -> pl.Series | None:
    if text.head(HEAD_ROWS).drop_nulls().cast(pl.Int64, strict=False).has_nulls():
        return None
    whole = text.cast(pl.Int64, strict=False)
    return whole if 0 < whole.count() == text.count() and (whole.cast(pl.String) == text).all() else None


def _has_codes(plain: pl.Series) -> bool:
    """007 is a label, and so is a number too long to keep its digits."""
    return plain.str.contains(r"^0[0-9]|^-?[0-9]{19,}$").any()


def _plain_spellings(text: pl.Series, mark: str) -> pl.Series | None:
    """The distinct cells of a long column, if they are all numbers that need no tidying."""
    start = text.head(HEAD_ROWS).drop_nulls()
    if len(text) < _MANY_ROWS or start.cast(pl.Float64, strict=False).has_nulls():
        return None
    typed = text.drop_nulls().unique()
    return typed if _numbers_in(_tidied(typed), mark).equals(typed) and not _has_codes(typed) else None


def _unless_labels(plain: pl.Series, typed: pl.Series) -> pl.Series:
    """Plainly spelt numbers as numbers. `typed` has the distinct ones."""
    whole = typed.head(0) if typed.str.contains(".", literal=True).any() else typed.cast(pl.Int64, strict=False)
    dtype = pl.Int64() if 0 < whole.count() == len(typed) else pl.Float64()
    return plain if _respells_labels(typed, dtype, plain.count()) else plain.cast(dtype)


def _respells_labels(typed: pl.Series, dtype: pl.DataType, cells: int) -> bool:
    """Cells that repeat may be labels, and 1.10 is not the label 1.1."""
    if 2 * len(typed) > cells or typed.str.contains("[eE]-").any():
        return False
    respelt = typed.cast(dtype).cast(pl.String)
    return respelt.n_unique() < len(typed) or not ((typed == respelt) | (typed + ".0" == respelt)).all()


def with_numbers(
    cells: pl.DataFrame, mark: str | None, separator: str | None, exact: Mapping[str, pl.Series] | None = None
) -> list[pl.Series]:
    """Each column of text as numbers, if it holds nothing else. `exact` has cells that a workbook stores as numbers."""
    integers = {raw.name: whole for raw in cells if not exact and (whole := _plain_integers(raw)) is not None}
    mark = mark or _decimal_mark(cells.drop(*integers), separator)
    columns = []
    for raw in cells:
        if raw.name in integers:
            columns.append(integers[raw.name])
            continue
        if not exact and (typed := _plain_spellings(raw, mark)) is not None:
            columns.append(_unless_labels(raw, typed))
            continue
        text = _tidied(raw)
        plain = _numbers_in(text, mark)
        misfits = text.count() - plain.count()
        if exact:
            stored = exact[raw.name].cast(pl.String).str.strip_suffix(".0")
            if mark == "," and plain.count():  # the workbook's reader does not say which cells are text
                problem = "{} may be text with a thousands point, like its neighbours; store the column as numbers"
                refuse_first(stored.str.contains(r"^-?[1-9]\d{0,2}\.\d{1,3}$"), stored, problem)
            plain, text, raw = stored.fill_null(plain), stored.fill_null(text), stored.fill_null(raw)
        if not misfits and not _has_codes(plain):
            columns.append(_unless_labels(plain, plain.drop_nulls().unique()))
        elif plain.count() >= misfits:
            # Respell the good cells, so that whoever wants numbers here names the bad one.
            foreign = plain.is_null() & text.cast(pl.Float64, strict=False).is_finite()
            refuse_first(foreign & (mark == ","), text, "{} has a decimal point, but other cells have a decimal comma")
            columns.append(plain.fill_null(raw))
        else:
            columns.append(raw)
    return columns
