"""Calls by address, so that one compiled loop serves every potential, a user's Python one included."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from hedgerow.compiled.instructions import borrowed_array, hint_read
from hedgerow.compiled.jit import compile_callback
from hedgerow.support.checks import Floats

_KINDS: dict[type, tuple[Any, Any]] = {
    int: (numba.int64, ctypes.c_int64),
    float: (numba.float64, ctypes.c_double),
    ctypes.c_int: (numba.intc, ctypes.c_int),
}
_failures = threading.local()


class Routine:
    """The calling convention of functions that take these `int`, `float` and `c_int` arguments and return a float."""

    def __init__(self, *arguments: type) -> None:
        self._signature = numba.float64(*(_KINDS[kind][0] for kind in arguments))
        self._prototype = ctypes.CFUNCTYPE(ctypes.c_double, *(_KINDS[kind][1] for kind in arguments))
        self.call: Callable[[int, tuple[Any, ...]], float] = (
            self.call_from_python if numba.config.DISABLE_JIT else self._intrinsic()
        )
        """For kernels: `call(address, (arguments...))`."""

    def call_from_python(self, address: int, arguments: tuple[Any, ...]) -> float:
        """Call the function at an address."""
        return float(self._prototype(int(address))(*arguments))

    @functools.cache  # noqa: B019  (routines live as long as their module)
    def compiled(self, function: Callable[..., float]) -> Any:
        """The function in machine code, as an object with an `.address`."""
        if numba.config.DISABLE_JIT:
            return self.interpreted(function)
        return compile_callback(function, self._signature)

    def interpreted(self, function: Callable[..., float]) -> Any:
        """A Python function as an object with an `.address`, which is valid while that object lives.

        An exception cannot cross compiled code, so the call returns NaN and `raise_failure` raises it afterwards.
        """

        def guarded(*arguments: Any) -> float:
            try:
                return function(*arguments)
            except BaseException as error:
                _failures.error = error
                return math.nan

        callback: Any = self._prototype(guarded)
        callback.address = python_callback_address(callback)
        return callback

    def _intrinsic(self) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [builder.extract_value(arguments[1], i) for i in range(len(self._signature.args))]
            shape = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
            return builder.call(builder.inttoptr(arguments[0], shape.as_pointer()), values)

        def call(typing: Any, address: Any, arguments: Any) -> Any:
            return numba.float64(numba.int64, numba.types.Tuple(self._signature.args)), codegen

        return intrinsic(call)


def raise_failure(otherwise: str) -> None:
    """After a routine returned NaN: raise what it caught, or a `ValueError` with this message."""
    error = vars(_failures).pop("error", None)
    raise error or ValueError(otherwise)


def _floats_at(typing: Any, address: Any, count: Any) -> Any:
    kind = numba.float64[::1]

    def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address, length = given
        return borrowed_array(context, builder, kind, address, [length])

    return kind(numba.int64, numba.intp), codegen


def _address_of(typing: Any, data: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        is_array = isinstance(data, numba.types.Array)
        start = context.make_array(data)(context, builder, given[0]).data if is_array else given[0]
        return builder.ptrtoint(start, ir.IntType(64))

    return numba.int64(data), codegen


def _prefetch(typing: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        hint_read(builder, builder.inttoptr(given[0], ir.IntType(8).as_pointer()), locality=3)
        return context.get_dummy_value()

    return numba.none(numba.int64), codegen


def record_reader(dtype: np.dtype[Any]) -> Callable[[int], Any]:
    """For kernels: a function from an address to the record of this type that is there."""

    def python_record_at(address: int) -> Any:
        return np.ctypeslib.as_array((ctypes.c_uint8 * dtype.itemsize).from_address(int(address))).view(dtype)[0]

    def record_at(typing: Any, address: Any) -> Any:
        kind = numba.from_dtype(dtype)

        def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            return builder.inttoptr(given[0], context.get_value_type(kind))

        return kind(numba.int64), codegen

    reader: Callable[[int], Any] = python_record_at if numba.config.DISABLE_JIT else intrinsic(record_at)
    return reader


def python_floats_at(address: int, count: int) -> Floats:
    """The array that starts at an address. Its owner must outlive it."""
    return np.ctypeslib.as_array((ctypes.c_double * int(count)).from_address(int(address)))


def python_callback_address(callback: Any) -> int:
    """Where a ctypes function starts."""
    return ctypes.c_void_p.from_buffer(callback).value or 0


def python_address_of(data: Any) -> int:
    """Where an array or a record starts."""
    return int(np.asarray(data).__array_interface__["data"][0])


# The same for kernels.
floats_at: Callable[[int, int], Floats] = python_floats_at if numba.config.DISABLE_JIT else intrinsic(_floats_at)
address_of: Callable[[Any], int] = python_address_of if numba.config.DISABLE_JIT else intrinsic(_address_of)
prefetch: Callable[[int], object] = id if numba.config.DISABLE_JIT else intrinsic(_prefetch)
"""A hint to bring an address into the cache. It reads nothing, so any address is safe."""
