"""From each version of the saved format to the next.

A migration is a list of passes, and a pass is a dict from a class's saved name to the function that changes its `Saved`
in place. Each pass covers the whole file, inner objects first, before the next begins. Steps import nothing from the
classes that they serve, since those will change and an old file will not.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from hedgerow.saving.migrations import v2_bandits, v2_combining, v2_names, v2_pending, v3_ledger
from hedgerow.saving.plain import Saved, replace_objects

Steps: TypeAlias = Mapping[str, Callable[[Saved], None]]

MIGRATIONS: list[list[Steps]] = [
    [  # from 1 to 2
        v2_names.STEPS,
        v2_pending.STEPS,
        v2_bandits.STEPS,
        v2_combining.STEPS,
    ],
    [v3_ledger.STEPS],  # from 2 to 3
]
VERSION = len(MIGRATIONS) + 1


def migrate(saved: Saved, version: int) -> None:
    """Bring an object of this version up to date."""
    for migration in MIGRATIONS[version - 1 :]:
        for steps in migration:
            _apply(steps, saved)


def require_known(version: int, source: str) -> None:
    """Refuse a version that this release cannot read."""
    if version > VERSION:
        raise ValueError(f"{source} has format version {version}; upgrade hedgerow to open it")
    if version < 1:
        raise ValueError(f"{source} is damaged: there is no format version {version}")


def _apply(steps: Steps, saved: Saved) -> None:
    replace_objects(saved.fields, lambda inner: _apply(steps, inner))
    if saved.name in steps:
        steps[saved.name](saved)
