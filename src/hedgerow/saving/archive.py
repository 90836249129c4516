"""The saved format: a zip of one JSON document and plain arrays. Loading it runs no code from the file."""

from __future__ import annotations

import collections
import contextlib
import copy
import importlib
import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from hedgerow.support.files import PathLike, atomic_write

FORMAT_VERSION = 1
_DOCUMENT = "hedgerow.json"
_CLASSES: dict[str, type[Storable]] = {}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered": collections.OrderedDict}


class _WrongPart(ValueError):
    """The caller's mistake, and no fault of the file."""


class Storable:
    """An object whose attributes can be saved, pickled and copied.

    Its class name and attribute names are part of the saved format. Attributes may be numbers, text, `None`,
    lists, tuples, dicts, arrays, generators and other storables. Anything else is a user's own part: it is
    left out of the file, and handed back to `load`.
    """

    _transient: ClassVar[tuple[str, ...]] = ()
    """Attributes that are not saved, because `_restore` rebuilds them."""
    _users_own: ClassVar[bool] = False
    """Whether the object wraps a user's code, and so is handed back whole."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("hedgerow.") and not cls._users_own:
            _CLASSES[cls.__name__] = cls

    def __getstate__(self) -> dict[str, Any]:
        found: Any = super().__getstate__()
        attributes = {**(found[0] or {}), **found[1]} if isinstance(found, tuple) else found or {}  # with slots or not
        return {name: value for name, value in attributes.items() if name not in self._transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            # Unpickled arrays can be read-only views of a network buffer, and kernels write in place.
            object.__setattr__(self, name, value.copy() if isinstance(value, np.ndarray) else value)
        self._restore()

    def _restore(self) -> None:
        """Rebuild the transient attributes, and raise `ValueError` if the arrays do not fit together."""

    @contextlib.contextmanager
    def _undone_if_failing(self, part: Any) -> Iterator[None]:
        """Put the whole state back if the block fails, where this part runs a user's code and so can fail midway."""
        state = copy.deepcopy(self.__getstate__(), {id(part): part}) if getattr(part, "_users_own", False) else None
        try:
            yield
        except BaseException:
            if state is not None:
                self.__setstate__(state)
            raise


class Saveable(Storable):
    """A storable with a `save` method."""

    def save(self, path: PathLike) -> None:
        """Write the whole state atomically. `hedgerow.load` resumes from it bit for bit."""
        content = to_bytes(self)
        with atomic_write(path) as file:
            file.write(content)


def load(path: PathLike, parts: Any = None) -> Any:
    """Read back what `save` wrote.

    A file holds no code, so hand your own potential, domain, loss, minimiser or subclass back as `parts`: the one
    object, or a dict by the names that the error lists.
    """
    return from_bytes(Path(path).read_bytes(), parts, source=str(path))


def to_bytes(value: Storable) -> bytes:
    """The content of a saved file."""
    writer, buffer = _Writer(), io.BytesIO()
    body = writer.encode(value, "", top=True)
    document = {"version": FORMAT_VERSION, "parts": list(writer.parts.values()), "body": body}
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for number, array in enumerate(writer.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def from_bytes(content: bytes, parts: Any = None, *, source: str) -> Any:
    """The inverse of `to_bytes`. Errors call the content `source`."""
    with _blaming(source):
        archive = zipfile.ZipFile(io.BytesIO(content))
        document = json.loads(archive.read(_DOCUMENT))
        version, needed = int(document["version"]), list(document["parts"])
    if version > FORMAT_VERSION:
        raise ValueError(f"{source} has format version {version}; upgrade hedgerow to open it")
    given = _match_parts(needed, parts, source)
    with _blaming(source):
        return _decode(document["body"], archive, given)


@contextlib.contextmanager
def _blaming(source: str) -> Any:
    try:
        yield
    except _WrongPart:
        raise
    except Exception as error:  # damage can surface as almost any error of zipfile, json or NumPy
        raise ValueError(f"{source} is damaged or is not a saved hedgerow file ({error})") from error


def _match_parts(needed: list[str], parts: Any, source: str) -> Mapping[str, Any]:
    if isinstance(parts, list | tuple):
        parts = dict(zip(needed, parts, strict=False))
    elif not isinstance(parts, Mapping):
        parts = {} if parts is None else dict.fromkeys(needed[:1], parts)
    if any(name not in parts for name in needed):
        example = ", ".join(f"{name!r}: ..." for name in needed)
        raise ValueError(f"{source} was saved with your own parts; hand them back with parts={{{example}}}")
    return dict(parts)


class _Writer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray[Any, Any]] = []
        self.parts: dict[int, str] = {}

    def encode(self, value: Any, name: str, top: bool = False) -> Any:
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
        for tag, container in _SEQUENCES.items():
            if kind is container:
                return {tag: self._encode_all(value, name)}
        for tag, container in _MAPPINGS.items():
            if kind is container:
                return {tag: [self._encode_all(value, name), self._encode_all(value.values(), name)]}
        known = next((base for base in kind.__mro__ if _CLASSES.get(base.__name__) is base), None)
        if known is kind or (top and known):
            state = {key: self.encode(item, key.lstrip("_")) for key, item in value.__getstate__().items()}
            if known is kind:
                return {"object": [known.__name__, state]}
            return {"subclass": [self._name_part(kind, kind.__name__), known.__name__, state]}
        return {"part": self._name_part(value, name)}

    def _name_part(self, value: Any, name: str) -> str:
        if id(value) not in self.parts:
            self.parts[id(value)] = name if name not in self.parts.values() else f"{name}_{len(self.parts)}"
        return self.parts[id(value)]

    def _encode_all(self, values: Iterable[Any], name: str) -> list[Any]:
        return [self.encode(item, name) for item in values]


def _decode(node: Any, archive: zipfile.ZipFile, parts: Mapping[str, Any]) -> Any:
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "array":  # reading the member whole checks its CRC
        return np.load(io.BytesIO(archive.read(f"{content}.npy")), allow_pickle=False)
    if tag == "generator":
        bits = np.random.PCG64()
        bits.state = content
        return np.random.Generator(bits)
    if tag == "part":
        return parts[content]
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](_decode(item, archive, parts) for item in content)
    if tag in _MAPPINGS:
        keys, values = ([_decode(item, archive, parts) for item in side] for side in content)
        return _MAPPINGS[tag](zip(keys, values, strict=True))
    *subclass, name, state = content
    if name not in _CLASSES:  # a public name's first use imports it, with the classes that it holds
        getattr(importlib.import_module("hedgerow"), name)
    kind = parts[subclass[0]] if subclass else _CLASSES[name]
    if not (isinstance(kind, type) and issubclass(kind, _CLASSES[name])):
        raise _WrongPart(f"the part {subclass[0]!r} must be your subclass of {name}, not {kind!r}")
    value = object.__new__(kind)
    value.__setstate__({key: _decode(item, archive, parts) for key, item in state.items()})
    return value
