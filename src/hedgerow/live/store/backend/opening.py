"""From a path or a URL to its database."""

from __future__ import annotations

import os
import re

from hedgerow.live.store.backend.database import Database
from hedgerow.live.store.backend.sqlite import SQLite
from hedgerow.live.store.errors import StoreError
from hedgerow.support.files import PathLike

_POSTGRES = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)  # SQLAlchemy's URLs also name a driver
_ADDRESS = re.compile(
    r"""
    ^[^/\\]{2,}:/              # a scheme, whatever precedes it; one letter and a colon is a Windows drive
    | (?:password|pwd)\s*=     # keywords
    | ^/*[^/\\]{2,}:.*@        # user:password@, with no scheme
    | ^[^/\\]*//.*:.*@         # or with a mistyped one
    """,
    re.IGNORECASE | re.VERBOSE,
)


def is_address(location: PathLike) -> bool:
    """Whether this is meant for a server, and is no path. It may then hold a password."""
    return bool(_ADDRESS.search(os.fspath(location))) and not os.path.exists(location)  # noqa: PTH110


def open_database(location: PathLike, timeout: float, create: bool) -> Database:
    """PostgreSQL for its URL, and SQLite for a path."""
    if isinstance(location, str) and (scheme := _POSTGRES.match(location)):
        from hedgerow.live.store.backend.postgres import Postgres

        return Postgres("postgresql://" + location[scheme.end() :].strip(), timeout, create)
    if is_address(location):
        raise StoreError("a store is the path of a file, or a string such as postgresql://user@host/database")
    return SQLite(location, timeout, create)
