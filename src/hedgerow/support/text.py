"""Showing users' text and numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

# Control codes, the marks that reverse the direction of text, and code points that no encoding can hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object, most: int | None = None) -> str:
    """One line of text that cannot steer a terminal, cut in the middle to at most `most` characters."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))
    if most is None or len(text) <= most:
        return text
    tail = most // 3
    return f"{text[: most - tail - 1]}…{text[len(text) - tail :]}"


def encodable(text: str, encoding: str) -> str:
    """The text, with an escape for each character that this encoding lacks."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def number(value: float | None, digits: int = 4) -> str:
    """A number for reading: `digits` significant figures, and an exponent only if it is huge or tiny."""
    if value is None or math.isnan(value):
        return "-"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0.0:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    shown = names if len(names) <= most + 1 else names[:most]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(shown) < len(names) else "")
