"""The one compilation policy: flags, the disk cache, and cheap calls into compiled code."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

from hedgerow.compiled.pipeline import (
    CompactCompiler,
    KernelCompiler,
    LeanCompiler,
    Piece,
    PieceCompiler,
    UnrolledPieceCompiler,
)

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath would delete the NaN checks.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}
_KERNEL = OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
_PIECE = OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from hedgerow((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)
_UNUSABLE_FILE = (OSError, EOFError, pickle.UnpicklingError)
"""An unwritable or damaged cache only means compiling again. Any other error means that Numba has changed."""
_bound: dict[Any, Any] = {}


def kernel(function: Function) -> Function:
    """Compile a function on first use, cache it on disk, and release the GIL while it runs."""
    return cast(Function, _cached(numba.njit(pipeline_class=KernelCompiler, **_KERNEL)(function), function))


def lean_kernel(function: Function) -> Function:
    """Like `kernel`, for one that neither creates nor returns an array, and so counts no references."""
    return cast(Function, _cached(numba.njit(pipeline_class=LeanCompiler, _nrt=False, **_KERNEL)(function), function))


def compact_kernel(function: Function) -> Function:
    """Like `lean_kernel`, for one of many short loops. Unrolling those would double the compiling and gain nothing."""
    compiled = numba.njit(pipeline_class=CompactCompiler, _nrt=False, **_KERNEL)(function)
    return cast(Function, _cached(compiled, function))


def inline(function: Function) -> Function:
    """Compile a piece into the kernels that call it. It creates no array, and Python must not call it."""
    return _piece(function, _PIECE)


def inline_in_order(function: Function) -> Function:
    """Like `inline`, where the order of the arithmetic matters."""
    return _piece(function, _PIECE | {"fastmath": {"contract"}})


def inline_unrolled(function: Function) -> Function:
    """Like `inline`, for a piece whose loops of a constant length are to be unrolled even in a `compact_kernel`."""
    return _piece(function, _PIECE, UnrolledPieceCompiler)


def _piece(function: Function, options: dict[str, Any], compiler: type = PieceCompiler) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    return cast(Function, Piece(function, targetoptions=options | {"nopython": True}, pipeline_class=compiler))


def bind(function: Function, *example: Any) -> Function:
    """Return a kernel's compiled form for arguments typed as in `example`.

    A call through it skips Numba's dispatch, so the caller must pass exactly those types and layouts.
    """
    if numba.config.DISABLE_JIT:
        return function
    # Working out Numba's types takes far longer than the rest of making a learner.
    key = (function, *map(_kind, example))
    if key not in _bound:
        _bound[key] = cast(Any, function).compile(tuple(numba.typeof(value) for value in example))
    return cast(Function, _bound[key])


def _kind(value: Any) -> Any:
    """All that decides a value's Numba type."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(_kind, value)) if isinstance(value, tuple) else getattr(value, "dtype", type(value))


def read_only(array: Any) -> Any:
    """A view that cannot be written. As an example for `bind`, it admits arrays of both kinds."""
    view = array.view()
    view.flags.writeable = False
    return view


@functools.cache
def compile_callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that kernels reach by address. The result has an `.address`."""
    callback = _cached(CFunc(function, (signature.args, signature.return_type), {}, OPTIONS, KernelCompiler), function)
    callback.compile()
    return callback


def _cached(compiled: Any, function: Function) -> Any:
    if compiled is not function:
        compiled._cache = _SourceAwareCache(function)
    return compiled


class _SourceAwareCache(NullCache):  # type: ignore[misc]
    """Numba's disk cache, keyed on every source file that a kernel's module imports.

    Numba's own key covers one file, so it would run stale code after an edit to a callee. Each signature
    has files of its own, since two processes that add to one index can swap each other's machine code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._stamp = _stamp(Path(function.__code__.co_filename))

    def _open(self, signature: Any, context: Any) -> Any:
        try:
            cache = FunctionCache(self._function)
        except RuntimeError as error:  # how Numba says that no folder can be written
            raise OSError(error) from error
        variant = repr((signature, context.codegen().magic_tuple(), numba.config.BOUNDSCHECK))
        name = f"{cache._impl.filename_base}.{self._stamp}.{_digest(variant.encode())}"
        cache._cache_file = IndexDataCacheFile(cache.cache_path, name, self._stamp)
        return cache

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = None
        # The public method would first import all that compiling needs: a quarter of a second.
        rtsys.initialize(context)
        with contextlib.suppress(*_UNUSABLE_FILE):
            found = self._open(signature, context)._load_overload(signature, context)
        if found is None:
            _announce()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(*_UNUSABLE_FILE):
            cache = self._open(signature, compiled.target_context)
            for old in Path(cache.cache_path).glob(cache._impl.filename_base.partition("-")[0] + "-*.nb[ic]"):
                if self._stamp not in old.name:
                    old.unlink(missing_ok=True)
            cache.flush()
            cache.save_overload(signature, compiled)


@functools.cache
def _announce() -> None:
    print("hedgerow: compiling for this machine; later runs start at once.", file=sys.stderr)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def _read(source: Path) -> tuple[str, list[Path]]:
    """A source file's digest, and the package's files that it imports at its top level."""
    text = source.read_text(encoding="utf-8") if source.is_file() else ""
    candidates = []
    for module, names in _IMPORT.findall(text):
        base = _PACKAGE.joinpath(*module.split("."))
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return _digest(text.encode()), [path for path in candidates if path.is_file()]


@functools.cache
def _stamp(source: Path) -> str:
    reached = [source]
    for path in reached:
        reached += [imported for imported in dict.fromkeys(_read(path)[1]) if imported not in reached]
    return _digest("".join(_read(path)[0] for path in reached).encode())
