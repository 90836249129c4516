"""Turning callers' values into what kernels need, or into an error that names the cause."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None

LARGEST = 1e100
"""No input may be larger in size, so that sums of squares stay finite."""
_REAL = (float, int, numbers.Real)  # the abstract class is slow to test, so it comes last


def as_floats(values: ArrayLike, name: str, shape: tuple[int | None, ...]) -> Floats:
    """A C-ordered float64 array of this shape (`None` for any length). It may be the caller's own, and read-only."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"got {array.dtype} values")
        array = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if array.shape != shape and (
        array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    return array


def as_rows(values: ArrayLike, name: str, width: int) -> NDArray[Any]:
    """Rounds × `width` numbers. A numeric array keeps its type and layout, for `chunks_of` to convert."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.shape[1:] == (width,):
        return np.asarray(values)
    return as_floats(values, name, (None, width))


def chunks_of(table: NDArray[Any], effort: int = 1) -> Iterator[tuple[slice, Floats]]:
    """Successive rows as C-ordered float64, so that no whole copy is made and Ctrl-C is heard.

    `effort` is the work per entry, in rough nanoseconds.
    """
    ready = table.dtype == np.float64 and table.flags.c_contiguous
    entries = min(2**26 // effort, 2**26 if ready else 2**17)  # a converted chunk should stay in the cache
    step = max(1 if ready else 8, entries // max(table[:1].size, 1))
    for start in range(0, len(table), step):
        yield slice(start, start + step), np.asarray(table[start : start + step], dtype=np.float64, order="C")


def require_finite(array: Floats, name: str) -> Floats:
    """Refuse NaN, infinity and anything beyond `LARGEST`, naming the first such entry."""
    if array.size and not -LARGEST <= array.min() <= array.max() <= LARGEST:
        where = np.argwhere(~(np.abs(array) <= LARGEST))[0]
        entry = f"{name}[{', '.join(map(str, where))}]" if array.ndim else name
        raise ValueError(f"{entry} is {array[tuple(where)]}; it must be finite and at most {LARGEST:g} in size")
    return array


def require_unit(values: Floats, name: str) -> Floats:
    """Refuse anything outside [0, 1], naming the first such entry."""
    if values.size and not 0 <= values.min() <= values.max() <= 1:
        where = np.argwhere(~((values >= 0) & (values <= 1)))[0]
        raise ValueError(f"{name}[{', '.join(map(str, where))}] is {values[tuple(where)]}; it must be from 0 to 1")
    return values


def as_number(
    value: Any, name: str, *, above: float = -math.inf, least: float = -LARGEST, below: float = math.inf,
    most: float = LARGEST,
) -> float:  # fmt: skip
    """A finite float within the given open (`above`, `below`) and closed (`least`, `most`) limits."""
    number = value.item() if isinstance(value, np.generic) else value  # the limits overflow single precision
    if isinstance(number, _REAL) and above < number < below and least <= number <= most:  # type: ignore[operator]
        return float(number)
    limits = (("above", above), ("at least", least), ("below", below), ("at most", most))
    stated = " and ".join(f"{word} {limit:g}" for word, limit in limits if abs(limit) < LARGEST)
    raise ValueError(f"{name} must be a finite number {stated or f'of size at most {LARGEST:g}'}, not {value!r}")


def as_bounds(bounds: ArrayLike) -> tuple[float, float]:
    """The least and the greatest loss or reward."""
    low, high = as_floats(bounds, "bounds", (2,)).tolist()
    return as_number(low, "the lower bound"), as_number(high, "the upper bound", above=low)


def as_count(value: Any, name: str, *, least: int = 1, most: int = 2**62) -> int:
    """A whole number within closed limits."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and least <= value <= most:
        return int(value)
    limit = f"from {least:,} to {most:,}" if most < 2**62 else f"of at least {least:,}"
    raise ValueError(f"{name} must be a whole number {limit}, not {value!r}")


def one_of(value: Any, name: str, valid: Iterable[str]) -> str:
    """One of the valid names, in any letter case."""
    valid = list(valid)
    if isinstance(value, str) and value.lower() in valid:
        return value.lower()
    raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(valid)}")


def own_generator(seed: Seed) -> np.random.Generator:
    """A generator that no other learner shares."""
    if isinstance(seed, np.random.Generator):
        seed = np.random.SeedSequence(seed.integers(2**63, size=2).tolist())
    elif seed is not None and not isinstance(seed, np.random.SeedSequence):
        # With the key, seed=0 does not repeat the draws of the default_rng(0) that makes the caller's losses.
        seed = np.random.SeedSequence(as_count(seed, "seed", least=0, most=2**256), spawn_key=tuple(b"hedgerow"))
    return np.random.Generator(np.random.PCG64(seed))
