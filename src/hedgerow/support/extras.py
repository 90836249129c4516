"""Optional dependencies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'in a clone of hedgerow, run: pip install ".[{extra}]"'
        raise ModuleNotFoundError(f"{error.name} is not installed; {advice}", name=error.name) from None
