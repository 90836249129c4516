"""Pickles written by release 0.1.0, which hold attributes as they were and name modules that have since moved."""

from __future__ import annotations

import importlib
import io
import pickle
from pathlib import Path
from typing import Any, ClassVar

from hedgerow.saving.archive import Storable, pickled
from hedgerow.saving.migrations.v2_names import ATTRIBUTES
from hedgerow.saving.plain import Saved
from hedgerow.support.files import PathLike


def load_pickle(path: PathLike) -> Any:
    """`pickle.load` for a file that release 0.1.0 may have written, with a learner or an adapter anywhere in it.

    Pickle the result again, and plain `pickle` opens it from then on. Like any pickle, the file can run code, so it
    must be one that you trust.
    """
    unpickler = _Unpickler(io.BytesIO(Path(path).read_bytes()))
    try:
        loaded = unpickler.load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{path} is damaged or is not a pickle ({error})") from error
    except _Unconvertible as error:
        raise ValueError(f"{path} {error}") from None
    # The stand-ins may be anywhere inside other libraries' objects. A second trip through pickle reaches them all.
    return pickle.loads(pickle.dumps(loaded)) if unpickler.found_old else loaded


class _Unconvertible(Exception):
    pass


class _StandIn:
    """Holds an old object's attributes, and pickles as that object in format version 1."""

    name: ClassVar[str]
    kind: ClassVar[type | None]
    """The class to make, if it is an adapter or a user's subclass."""

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.attributes = attributes

    def saved(self) -> Saved:
        return Saved(self.name, getattr(self, "attributes", {}))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return pickled(self.saved(), self.kind, 1, _describe_inner)


def _describe_inner(value: Any) -> Saved | None:
    is_ours = isinstance(value, _StandIn) and value.kind is None and value.name not in ("Noise", "Separable")
    return value.saved() if is_ours else None


class _Unpickler(pickle.Unpickler):
    found_old = False
    _found_new = False

    def find_class(self, module: str, name: str) -> Any:
        if module == "joblib.numpy_pickle":
            raise _Unconvertible("was written by joblib; if release 0.1.0 wrote it, load it there and use pickle.dump")
        self._found_new |= module == "hedgerow"
        if self._found_new:
            return super().find_class(module, name)
        if module.startswith("hedgerow.") and not module.startswith("hedgerow.integrations."):
            return self._stand_in(name, None) if name in ATTRIBUTES else self._moved(module, name)
        found = super().find_class(module, name)
        if isinstance(found, type) and issubclass(found, Storable):
            ours = (base for base in found.__mro__ if base.__module__.startswith("hedgerow."))
            return self._stand_in(next(base.__name__ for base in ours if base.__name__ in ATTRIBUTES), found)
        return found

    def _moved(self, module: str, name: str) -> Any:
        """What has no saved format, such as a decision, a certificate or a store's handle."""
        is_public = name in importlib.import_module("hedgerow").__all__
        try:
            return super().find_class("hedgerow" if is_public else module, name)
        except (ModuleNotFoundError, AttributeError):
            raise _Unconvertible(f"holds a {name} of release 0.1.0; results are not carried over") from None

    def _stand_in(self, name: str, kind: type | None) -> type:
        self.found_old = True
        return type(name, (_StandIn,), {"name": name, "kind": kind})
