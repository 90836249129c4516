"""Events, tickets and sets of arms as they are stored."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any, NamedTuple

import numpy as np

from hedgerow.support.checks import Floats, Integers

LONGEST_LISTED = 32
"""Longer lists of arms are packed."""


class Entry(NamedTuple):
    """An event or a ticket."""

    facts: list[Any]
    """Plain JSON."""
    numbers: bytes = b""
    """Little-endian doubles."""


def with_checksum(entry: Entry) -> tuple[str, bytes, int]:
    """The facts as text, the numbers, and a checksum of both. SQLite has none, and the kernels trust their input."""
    text = json.dumps(entry.facts)
    return text, entry.numbers, zlib.crc32(entry.numbers, zlib.crc32(text.encode()))


def if_intact(text: Any, numbers: Any, checksum: Any) -> Entry | None:
    """The inverse of `with_checksum`."""
    if not (isinstance(text, str) and isinstance(numbers, bytes)):
        return None
    return Entry(json.loads(text), numbers) if zlib.crc32(numbers, zlib.crc32(text.encode())) == checksum else None


def to_doubles(array: Floats) -> bytes:
    return array.astype("<f8", copy=False).tobytes()


def from_doubles(numbers: bytes) -> Floats:
    return np.frombuffer(numbers, "<f8").astype(np.float64)


def pack(whole_numbers: Integers) -> str:
    """The differences, compressed. Ascending positions take a few bits each, and a run of them next to nothing."""
    differences = np.diff(whole_numbers, prepend=0).astype("<i4")
    by_byte = differences.view(np.uint8).reshape(-1, 4).T  # the high bytes are then one run of zeros
    return base64.b64encode(zlib.compress(by_byte.tobytes(), 1)).decode()


def unpack(text: str) -> Integers:
    """The inverse of `pack`."""
    by_byte = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(4, -1)
    return np.cumsum(np.ascontiguousarray(by_byte.T).view("<i4").ravel(), dtype=np.int64)


def encode_ticket(ticket: tuple[Any, ...]) -> Entry:
    """A ticket is some scalars, and then an array or `None`. An array that lists arms is packed."""
    *scalars, array = ticket
    if array is None:
        return Entry(scalars)
    if len(array) > LONGEST_LISTED and array.min() >= 0 and array.max() < 2**31 and (array % 1 == 0).all():
        return Entry([*scalars, {"packed": pack(array.astype(np.int64))}])
    return Entry(scalars, to_doubles(array))


def decode_ticket(facts: list[Any], numbers: bytes) -> tuple[Any, ...]:
    """The inverse of `encode_ticket`."""
    if isinstance(facts[-1], dict):
        return (*facts[:-1], unpack(facts[-1]["packed"]).astype(np.float64))
    return (*facts, from_doubles(numbers) if numbers else None)
