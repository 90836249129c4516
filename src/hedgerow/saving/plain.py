"""Saved data as it is after decoding and before any class sees it. Migrations work on this."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

SEQUENCES: dict[type, str] = {list: "list", tuple: "tuple"}
MAPPINGS: dict[type, str] = {dict: "dict", collections.OrderedDict: "ordered"}
EXTRAS = "extras"
"""The field for attributes that are not ours: those that a user, a user's subclass or an adapter's host has set."""


@dataclass(eq=False)
class Saved:
    """An object: its class's saved name, and its fields.

    Those hold numbers, text, `None`, lists, tuples, dicts, arrays, generators, users' parts and more of `Saved`.
    """

    name: str
    fields: dict[str, Any]
    subclass: Any = None
    """The user's own class, if the object is of one."""


def replace_objects(value: Any, replacement: Callable[[Saved], Any]) -> Any:
    """The value with each outermost `Saved` in it replaced."""
    kind = type(value)
    if kind is Saved:
        return replacement(value)
    if kind in SEQUENCES:
        return kind([replace_objects(item, replacement) for item in value])
    if kind in MAPPINGS:
        return kind({key: replace_objects(item, replacement) for key, item in value.items()})
    return value
