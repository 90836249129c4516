"""Reading a PostgreSQL URL, and keeping its password out of every message."""

from __future__ import annotations

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from hedgerow.live.store.errors import StoreError

# Where a password has an unescaped @, / or ?, libpq takes part of it for the host, and its errors quote that.
_UNAMBIGUOUS = re.compile(r"postgresql://(?:[^@/?]*@)?[^@]*")


def read_url(url: str) -> dict[str, Any]:
    """The connection's parameters."""
    try:
        parameters = conninfo_to_dict(url) if _UNAMBIGUOUS.fullmatch(url) else None
    except (psycopg.Error, ValueError):  # its message quotes the URL
        parameters = None
    if parameters is None or _may_misplace_password(parameters):
        raise StoreError(
            "the URL is not of the form postgresql://user:password@host:port/database?parameter=value; "
            "within a password or any other part, write @ / ? & % and spaces as %40 %2F %3F %26 %25 and %20"
        )
    return parameters


def _may_misplace_password(parameters: dict[str, Any]) -> bool:
    """After a slip such as & for ?, the password is within another part, which messages quote."""
    user, host, port, database = (str(parameters.get(key, "")) for key in ("user", "host", "port", "dbname"))
    others = (str(value) for key, value in parameters.items() if not key.endswith("password"))
    return (
        not re.fullmatch(r"[\d,]*", port)
        or any(re.search("=|:.*@", part) for part in (f"{user}@", host, database))
        or any("password=" in value.lower() for value in others)
    )


def public_name(parameters: dict[str, Any]) -> str:
    """The URL with only its user, host, port and database."""
    user = f"{parameters['user']}@" if "user" in parameters else ""
    port = f":{parameters['port']}" if "port" in parameters else ""
    return f"postgresql://{user}{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"
