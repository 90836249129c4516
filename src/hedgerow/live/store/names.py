"""The names and ids that a store accepts."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from hedgerow.support.text import printable

OwnId: TypeAlias = str | int | uuid.UUID
"""The caller's id for a request or a user."""
LONGEST_NAME = 1000


def as_label(text: Any, what: str) -> str:
    """Text that every database, URL and file can hold."""
    if not isinstance(text, str) or not text.strip() or len(text) > LONGEST_NAME:
        raise ValueError(f"{what} must be text of 1 to {LONGEST_NAME:,} characters, not {printable(repr(text), 60)}")
    if "\0" in text or (not text.isascii() and any("\ud800" <= letter <= "\udfff" for letter in text)):
        raise ValueError(f"{what} has a character that cannot be stored: {printable(text, 60)}")
    return str(text)


def as_own_id(given: Any, what: str) -> str:
    """A whole number or a UUID stands for its text."""
    is_spelt = isinstance(given, int | np.integer | uuid.UUID) and not isinstance(given, bool)
    return as_label(str(given) if is_spelt else given, what)


def check_names(names: Iterable[Any], noun: str) -> None:
    """Names must stay apart in a file or a URL, where 1, "1" and " 1" look alike."""
    seen: dict[str, Any] = {}
    for name in names:
        if isinstance(name, bool) or not (isinstance(name, int | np.integer) and abs(int(name)) < 2**63):
            as_label(name, f"an {noun}'s name, unless it is a 64-bit whole number,")
        if (other := seen.setdefault(str(name).strip(), name)) != name:
            raise ValueError(f"the {noun}s {other!r} and {name!r} would look the same in the log")


def by_text(names: Iterable[Any]) -> dict[str, Any]:
    """From text to name, because a URL or a JSON key can only spell the arm 0 as "0"."""
    return {str(name): name for name in names}
