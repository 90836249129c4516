"""The learners that a command takes beside the named ones: a user's script, or a saved file."""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import Any

import hedgerow
from hedgerow.learners.recipes import Name, UnknownLearner


def is_script(text: str) -> bool:
    """Whether this is FILE.py:NAME."""
    return text.rpartition(":")[0].endswith(".py")


def find_learner(text: str) -> Any:
    """A parsed `Name`, or else the object that the text points to."""
    if is_script(text):
        script, _, variable = text.rpartition(":")
        defined = runpy.run_path(script)
        if variable not in defined:
            raise ValueError(f"{script} defines no {variable!r}")
        found = defined[variable]
        return Name(text, "experts", {"potential": found}) if isinstance(found, hedgerow.Potential) else found
    try:
        return Name.parse(text)
    except UnknownLearner as error:
        if Path(text).is_file() and not text.endswith(".py"):
            return hedgerow.load(text)
        raise ValueError(f"{error}; or give a saved file, or FILE.py:NAME") from None
