"""Results as strict JSON, which has no NaN and no infinity."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def plain(value: Any, *, spell_infinity: bool = False) -> Any:
    """The value in dicts, lists, numbers, text and `None`.

    Dataclasses and named tuples become dicts, and any other object its text. A number that is not finite becomes
    `None`, except that with `spell_infinity` an infinite one becomes "inf" or "-inf".
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return str(value) if spell_infinity and math.isinf(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): plain(item, spell_infinity=spell_infinity) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, spell_infinity=spell_infinity) for item in value]
    return str(value)
