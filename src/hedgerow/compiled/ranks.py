"""Ranks by counting, many at a time. It has no branches to mispredict, and so beats sorting on a short array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from hedgerow.compiled.instructions import INT32, borrowed_array, broadcast
from hedgerow.support.checks import Floats, Integers

BLOCK = 32
_WHOLE = ir.IntType(64)
_FLOATS, _WHOLES = ir.VectorType(ir.DoubleType(), BLOCK), ir.VectorType(_WHOLE, BLOCK)


def _python_ranks_from(values: Floats, first: int) -> Integers:
    return np.asarray(np.count_nonzero(values < values[first : first + BLOCK, None], axis=1))


def _load_block(builder: Any, start: Any, count: Any) -> Any:
    """The lanes past `count` are 0, and their memory is not touched."""
    is_read = builder.icmp_signed("<", _WHOLES(list(range(BLOCK))), broadcast(builder, count, BLOCK))
    arguments = [start, INT32(1), is_read, _FLOATS(None)]
    shape = ir.FunctionType(_FLOATS, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, shape, f"llvm.masked.load.v{BLOCK}f64.p0"), arguments
    )


def _ranks_from(typing: Any, values: Any, first: Any) -> Any:
    kind = numba.int64[::1]

    def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array = context.make_array(values)(context, builder, given[0])
        left = builder.sub(array.nitems, given[1])
        count = builder.select(builder.icmp_signed("<", left, _WHOLE(BLOCK)), left, _WHOLE(BLOCK))
        block = _load_block(builder, builder.gep(array.data, [given[1]]), count)
        counts = cgutils.alloca_once(builder, _FLOATS, zfill=True)
        with cgutils.for_range(builder, array.nitems) as loop:
            other = broadcast(builder, builder.load(builder.gep(array.data, [loop.index])), BLOCK)
            before = builder.load(counts)
            after = builder.fadd(before, _FLOATS([1.0] * BLOCK))
            builder.store(builder.select(builder.fcmp_ordered("<", other, block), after, before), counts)

        room = cgutils.alloca_once(builder, _WHOLES)
        narrow = builder.fptosi(builder.load(counts), ir.VectorType(INT32, BLOCK))  # which every processor can do
        builder.store(builder.sext(narrow, _WHOLES), room)
        return borrowed_array(context, builder, kind, room, [count])

    return (kind(values, numba.int64), codegen) if values.layout == "C" and values.dtype == numba.float64 else None


ranks_from: Callable[[Floats, int], Integers] = (
    _python_ranks_from if numba.config.DISABLE_JIT else intrinsic(_ranks_from)
)
"""For kernels: how many of all the values are less than each of the next `BLOCK`.

The result is on the caller's stack, and lasts until its next call.
"""
