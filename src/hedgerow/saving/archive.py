"""Objects that are saved by their declared fields: as a zip of JSON and plain arrays, or in a pickle.

Loading a zip runs no code from the file.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np

from hedgerow.saving.encoding import Encoder, decode
from hedgerow.saving.fields import Field, Fields, require_names
from hedgerow.saving.migrations import VERSION, migrate, require_known
from hedgerow.saving.plain import EXTRAS, Saved, replace_objects
from hedgerow.support.files import PathLike, atomic_write

_DOCUMENT = "hedgerow.json"
_COPIED_ON_SETTING = (np.ndarray, int, float, str, type(None))
_CLASSES: dict[str, type[Storable]] = {}


class _WrongPart(ValueError):
    """The caller's mistake, and no fault of the file."""


class Storable:
    """An object that can be saved, pickled and copied, by the fields that its class declares.

    The class's name and its fields' names are part of the saved format; its module and its attributes are not. Fields
    may hold numbers, text, `None`, lists, tuples, dicts, arrays, generators and other storables. Anything else is a
    user's own part: it is left out of a file, and handed back to `load`.
    """

    _saved: ClassVar[Fields] = {}
    """The attribute behind each field. A class also has the fields of its bases."""
    _transient: ClassVar[tuple[str, ...]] = ()
    """Attributes that are not saved, because `_restore` rebuilds them."""
    _users_own: ClassVar[bool] = False
    """Whether the object wraps a user's code, and so is handed back whole."""
    _is_adapter: ClassVar[bool] = False
    """Whether it extends another library's class, whose attributes are kept as they are."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("hedgerow."):
            _CLASSES[cls.__name__] = cls

    def __getstate__(self) -> dict[str, Any]:
        """The fields, by their declared names."""
        fields, ours = _declared(cast(type, type(self)))
        state = {
            name: getattr(self, field) if isinstance(field, str) else field.pack(getattr(self, field.attribute))
            for name, field in fields.items()
        }
        found: Any = object.__getstate__(self)
        attributes = {**(found[0] or {}), **found[1]} if isinstance(found, tuple) else found or {}  # with slots or not
        extras = {name: value for name, value in attributes.items() if name not in ours}
        if extras:
            state[EXTRAS] = self._checked_extras(extras)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = _declared(cast(type, type(self)))[0]
        require_names(state.keys() - {EXTRAS}, fields, type(self).__name__)
        if extras := state.get(EXTRAS):
            for name, value in self._checked_extras(extras).items():
                object.__setattr__(self, name, value)
        for name, field in fields.items():
            value = state[name]
            if isinstance(field, str):
                # Unpickled arrays can be read-only views of a network buffer, and kernels write in place.
                value = np.array(value, order="C") if isinstance(value, np.ndarray) else value
                object.__setattr__(self, field, value)
            else:
                object.__setattr__(self, field.attribute, field.unpack(value))
        self._restore()

    def _checked_extras(self, extras: dict[str, Any]) -> dict[str, Any]:
        """A user may add anything to a subclass, and a public attribute to a learner. Ours must be declared."""
        if self._is_adapter or _our_class(type(self)) is not type(self):
            return extras
        for name in extras:
            if name.startswith("_") or not isinstance(self, Saveable):
                raise ValueError(f"{type(self).__name__} has the unknown field {name!r}")
        return extras

    def _restore(self) -> None:
        """Rebuild the transient attributes, and raise `ValueError` if the arrays do not fit together."""

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        state, fields = self.__getstate__(), _declared(cast(type, type(self)))[0]
        for name, value in state.items():
            # Audits copy a learner thousands of times, so nothing is copied that `__setstate__` will copy anyway.
            field = fields.get(name)
            if not (field.copies if isinstance(field, Field) else isinstance(value, _COPIED_ON_SETTING)):
                state[name] = copy.deepcopy(value, memo)
        twin.__setstate__(state)
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        saved = _describe(self)
        # An adapter's module is public, and must be imported before its name is known.
        return pickled(saved, type(self) if self._is_adapter else saved.subclass, VERSION, _describe_inner)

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


@functools.cache
def _declared(kind: type) -> tuple[Fields, frozenset[str]]:
    """A class's fields, and all the attributes that it accounts for."""
    bases = [vars(base) for base in reversed(kind.__mro__)]
    fields = {name: field for base in bases for name, field in base.get("_saved", {}).items()}
    attributes = [field if isinstance(field, str) else field.attribute for field in fields.values()]
    return fields, frozenset(attributes).union(*(base.get("_transient", ()) for base in bases))


def _our_class(kind: type) -> type | None:
    """The class itself, or for a user's subclass its nearest base of ours."""
    return next((base for base in kind.__mro__ if _CLASSES.get(base.__name__) is base), None)


def _describe(value: Any) -> Saved:
    kind = type(value)
    ours = _our_class(kind) or Storable
    return Saved(ours.__name__, value.__getstate__(), None if ours is kind else kind)


def _describe_inner(value: Any) -> Saved | None:
    is_ours = isinstance(value, Storable) and _our_class(type(value)) is type(value) and not value._users_own
    return _describe(value) if is_ours else None


def _class_named(name: str) -> type[Storable]:
    # A public name's first use imports it, with the classes that it holds.
    package = importlib.import_module("hedgerow")
    for public in [name] if name in package.__all__ else package.__all__:
        if name in _CLASSES:
            break
        getattr(package, public)
    return _CLASSES[name]


def _build(saved: Saved) -> Any:
    kind = _class_named(saved.name)
    value = object.__new__(saved.subclass or kind)
    value.__setstate__(replace_objects(saved.fields, _build))
    return value


def load(path: PathLike, parts: Any = None) -> Any:
    """Read back what `save` wrote.

    A file holds no code, so hand your own potential, domain, loss, minimiser or subclass back as `parts`: the one
    object, or a dict by the names that the error lists.
    """
    return from_bytes(Path(path).read_bytes(), parts, source=str(path))


def to_bytes(value: Storable) -> bytes:
    """The content of a saved file."""
    encoder, buffer = Encoder(_describe_inner), io.BytesIO()
    body = encoder.encode_object(_describe(value))
    document = {"version": VERSION, "parts": list(encoder.parts), "body": body}
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def from_bytes(content: bytes, parts: Any = None, *, source: str) -> Any:
    """The inverse of `to_bytes`, for any version. Errors call the content `source`."""

    def array_at(number: int) -> Any:  # reading the member whole checks its CRC
        return np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)

    with _blaming(source):
        archive = zipfile.ZipFile(io.BytesIO(content))
        document = json.loads(archive.read(_DOCUMENT))
        version, needed = int(document["version"]), list(document["parts"])
    require_known(version, source)
    given = _match_parts(needed, parts, source)
    with _blaming(source):
        saved = decode(document["body"], array_at, given)
        migrate(saved, version)
        if "subclass" in document["body"]:
            _require_subclass(saved, part=document["body"]["subclass"][0])
        return _build(saved)


def _require_subclass(saved: Saved, part: str) -> None:
    if not (isinstance(saved.subclass, type) and issubclass(saved.subclass, _class_named(saved.name))):
        raise _WrongPart(f"the part {part!r} must be your subclass of {saved.name}, not {saved.subclass!r}")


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


def pickled(saved: Saved, kind: type | None, version: int, describe: Callable[[Any], Saved | None]) -> tuple[Any, ...]:
    """What `__reduce_ex__` returns: the content of a saved file, with the user's parts, which a pickle can hold."""
    encoder, fields = Encoder(describe), dict(saved.fields)
    extras = fields.pop(EXTRAS, {}) if version > 1 else {}  # left to pickle, which keeps what they share with others
    body = encoder.encode_object(Saved(saved.name, fields))
    content = {"version": version, "body": body, "arrays": encoder.arrays, "parts": encoder.parts, EXTRAS: extras}
    return _blank, (kind or saved.name,), content, None, None, _fill


def _blank(kind: type | str) -> Any:
    return object.__new__(_class_named(kind) if isinstance(kind, str) else kind)


def _fill(value: Storable, content: dict[str, Any]) -> None:
    require_known(content["version"], "the pickle")
    saved = decode(content["body"], content["arrays"].__getitem__, content["parts"])
    migrate(saved, content["version"])
    value.__setstate__({EXTRAS: content[EXTRAS]} | replace_objects(saved.fields, _build))


# Every pickle names these two, so they go by the one module that cannot move.
_blank.__module__ = _fill.__module__ = "hedgerow"
