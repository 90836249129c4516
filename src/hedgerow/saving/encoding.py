"""Values as JSON, with their arrays and the user's own parts set aside."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from hedgerow.saving.plain import MAPPINGS, SEQUENCES, Saved

_SEQUENCE_OF = {tag: kind for kind, tag in SEQUENCES.items()}
_MAPPING_OF = {tag: kind for kind, tag in MAPPINGS.items()}


class Encoder:
    """Encodes one object. `describe` gives the `Saved` of each object inside it, or `None` for a user's part."""

    def __init__(self, describe: Callable[[Any], Saved | None]) -> None:
        self._describe = describe
        self.arrays: list[np.ndarray[Any, Any]] = []
        self.parts: dict[str, Any] = {}
        self._part_names: dict[int, str] = {}

    def encode_object(self, saved: Saved) -> Any:
        fields = {name: self._encode(value, name.lstrip("_")) for name, value in saved.fields.items()}
        if saved.subclass is None:
            return {"object": [saved.name, fields]}
        return {"subclass": [self._name_part(saved.subclass, saved.subclass.__name__), saved.name, fields]}

    def _encode(self, value: Any, name: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        kind = type(value)
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, np.random.Generator):
            return {"generator": value.bit_generator.state}
        if kind in SEQUENCES:
            return {SEQUENCES[kind]: self._encode_all(value, name)}
        if kind is dict and value and all(type(item) is float for item in value.values()):
            # In an array, running totals take the same room however long the run.
            return {"floats": [self._encode_all(value, name), self._encode(np.array(list(value.values())), name)]}
        if kind in MAPPINGS:
            values = [self._encode(item, key.lstrip("_") if type(key) is str else name) for key, item in value.items()]
            return {MAPPINGS[kind]: [self._encode_all(value, name), values]}
        saved = self._describe(value)
        return {"part": self._name_part(value, name)} if saved is None else self.encode_object(saved)

    def _encode_all(self, values: Iterable[Any], name: str) -> list[Any]:
        return [self._encode(item, name) for item in values]

    def _name_part(self, value: Any, name: str) -> str:
        if id(value) not in self._part_names:
            name = f"{name}_{len(self.parts)}" if name in self.parts else name
            self._part_names[id(value)], self.parts[name] = name, value
        return self._part_names[id(value)]


def decode(node: Any, array_at: Callable[[int], Any], parts: Mapping[str, Any]) -> Any:
    """The plain data that a node stands for."""
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "array":
        return array_at(content)
    if tag == "generator":
        bits = np.random.PCG64()
        bits.state = content
        return np.random.Generator(bits)
    if tag == "part":
        return parts[content]
    if tag == "floats":
        names = [decode(name, array_at, parts) for name in content[0]]
        return dict(zip(names, decode(content[1], array_at, parts).tolist(), strict=True))
    if tag in _SEQUENCE_OF:
        return _SEQUENCE_OF[tag](decode(item, array_at, parts) for item in content)
    if tag in _MAPPING_OF:
        keys, values = ([decode(item, array_at, parts) for item in side] for side in content)
        return _MAPPING_OF[tag](zip(keys, values, strict=True))
    *subclass, name, fields = content
    decoded = {field: decode(item, array_at, parts) for field, item in fields.items()}
    return Saved(name, decoded, parts[subclass[0]] if subclass else None)
