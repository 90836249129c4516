"""Errors about a table advise the command's flags. A caller in Python is told the keywords instead."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from hedgerow.tables.cells import CellError

_FLAG = re.compile(
    r"(?<= )--(target|time|cutoff|horizon|fold|series|model|value|experts|ignore|benchmark|by|quantiles)\b(?: (?='))?"
)


class TableError(CellError):
    """Reads with keywords, while `at`, which the command prints, keeps the flags."""

    def __str__(self) -> str:
        return _FLAG.sub(r"\1=", super().__str__()).replace(" --accept-gap", " accept_gap=True")


@contextlib.contextmanager
def naming_keywords() -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise TableError(error.problem, error.row, error.column).with_traceback(error.__traceback__) from None
