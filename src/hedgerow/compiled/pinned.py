"""Many arrays behind one address, for a kernel so short that handing them over one by one would slow it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from hedgerow.compiled.jit import bind, lean_kernel

_WORDS = 1024  # an array of three dimensions takes 11


def _write(typing: Any, room: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kind = context.get_data_type(value)
        assert context.get_abi_sizeof(kind) <= 8 * _WORDS
        start = context.make_array(room)(context, builder, given[0]).data
        context.pack_value(builder, value, given[1], builder.bitcast(start, kind.as_pointer()))
        return context.get_dummy_value()

    return numba.void(room, value), codegen


_write_value = intrinsic(_write)


@lean_kernel
def _pin(room: Any, value: Any) -> None:
    _write_value(room, value)


class Pinned:
    """Tuples of arrays typed as `example` is. As with `bind`, nothing checks that they are."""

    def __init__(self, example: tuple[Any, ...]) -> None:
        def read(typing: Any, address: Any) -> Any:
            kind = numba.typeof(example)

            def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
                start = builder.inttoptr(given[0], context.get_data_type(kind).as_pointer())
                return context.unpack_value(builder, kind, start)

            return kind(numba.int64), codegen

        self._example = example
        self.read: Callable[[Any], Any] = (lambda value: value) if numba.config.DISABLE_JIT else intrinsic(read)
        """For lean kernels: the tuple, from its address."""

    def pin(self, value: tuple[Any, ...]) -> tuple[Any, Any]:
        """The tuple's address, and an object to keep for as long as that is used."""
        if numba.config.DISABLE_JIT:
            return value, None
        room = np.empty(_WORDS, np.int64)
        bind(_pin, room, self._example)(room, value)
        return room.ctypes.data, (room, value)
