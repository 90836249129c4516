"""Copying a whole store: to another database, or to a backup."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from hedgerow.live.store.backend import schema
from hedgerow.live.store.backend.database import Database
from hedgerow.live.store.backend.records import add_learner, find_learner, learner_names
from hedgerow.live.store.backend.sqlite import SQLite
from hedgerow.live.store.errors import Conflict, StoreError
from hedgerow.support.files import PathLike, atomic_write

_PAGE = 2000


def copy_learners(source: Database, target: Database) -> list[str]:
    """Copy every learner as it is at one moment, all or nothing, and name them. The source is only read."""
    with contextlib.ExitStack() as stack:
        if isinstance(source, SQLite) and not source.is_upgraded():  # upgrade a copy, and leave the source be
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()), "store.db")
            source.copy_file(scratch)
            source = stack.enter_context(contextlib.closing(SQLite(scratch, 0, False)))
            source.write("", lambda: None)
        view = stack.enter_context(source.frozen())
        names = learner_names(view)
        with target.batch():
            if clashes := set(names) & set(learner_names(target)):
                raise Conflict(f"{target.name} already has the learner {min(clashes)!r}, so nothing was copied")
            for name in names:
                _copy_learner(name, view, target)
    return names


def _copy_learner(name: str, source: Database, target: Database) -> None:
    original = find_learner(source, name)
    settings = original.settings() if original else None
    if original is None or settings is None:
        raise StoreError(f"{source.name} is damaged (the learner {name!r} cannot be found)")

    def copy() -> None:
        records = add_learner(target, name, settings)
        for table in schema.TABLES:
            for rows in original.all_rows(table, _PAGE):
                records.insert(table, rows)

    target.write(name, copy)


def back_up(source: Database, path: PathLike) -> None:
    """Write all that is committed to an SQLite file, whole or not at all."""
    with atomic_write(path) as draft:  # SQLite leaves a partial copy behind, and may not flush a whole one
        if isinstance(source, SQLite):
            shutil.copymode(source.path, draft.name)
            source.copy_file(draft.name)
            return
        os.chmod(draft.name, 0o600)  # noqa: PTH101  (the server kept these data from other users)
        with (
            tempfile.TemporaryDirectory(dir=Path(draft.name).parent) as folder,
            contextlib.closing(SQLite(Path(folder, "store.db"), 0, True)) as scratch,
        ):
            copy_learners(source, scratch)
            scratch.copy_file(draft.name)
