"""Ranks by counting, many at a time. It has no branches to mispredict, and so beats sorting on a short array.

The values are compared in single precision, which fits twice as many to an instruction. So close ones may tie.
"""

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

BLOCK = 64
_WHOLE = ir.IntType(64)
_FLOATS, _SINGLES, _COUNTS = (ir.VectorType(kind, BLOCK) for kind in (ir.DoubleType(), ir.FloatType(), INT32))


def _python_ranks_from(values: Floats, first: int, origin: float) -> Integers:
    with np.errstate(over="ignore", under="ignore"):
        keys = (values - origin).astype(np.float32)
    return np.asarray(np.count_nonzero(keys < keys[first : first + BLOCK, None], axis=1))


def _load_block(builder: Any, start: Any, count: Any) -> Any:
    """The lanes past `count` are 0, and their memory is not touched."""
    is_read = builder.icmp_signed(
        "<", _COUNTS(list(range(BLOCK))), broadcast(builder, builder.trunc(count, INT32), BLOCK)
    )
    arguments = [start, INT32(1), is_read, _FLOATS(None)]
    shape = ir.FunctionType(_FLOATS, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, shape, f"llvm.masked.load.v{BLOCK}f64.p0"), arguments
    )


def _ranks_from(typing: Any, values: Any, first: Any, origin: Any) -> Any:
    kind = numba.uint32[::1]

    def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array = context.make_array(values)(context, builder, given[0])
        left = builder.sub(array.nitems, given[1])
        count = builder.select(builder.icmp_signed("<", left, _WHOLE(BLOCK)), left, _WHOLE(BLOCK))
        block = _load_block(builder, builder.gep(array.data, [given[1]]), count)
        keys = builder.fptrunc(builder.fsub(block, broadcast(builder, given[2], BLOCK)), _SINGLES)
        counts = cgutils.alloca_once(builder, _COUNTS, zfill=True)
        with cgutils.for_range(builder, array.nitems) as loop:
            value = builder.load(builder.gep(array.data, [loop.index]))
            other = broadcast(builder, builder.fptrunc(builder.fsub(value, given[2]), ir.FloatType()), BLOCK)
            before = builder.load(counts)
            after = builder.add(before, _COUNTS([1] * BLOCK))
            builder.store(builder.select(builder.fcmp_ordered("<", other, keys), after, before), counts)

        room = cgutils.alloca_once(builder, _COUNTS)
        builder.store(builder.load(counts), room)
        return borrowed_array(context, builder, kind, room, [count])

    is_fit = values.layout == "C" and values.dtype == numba.float64
    return (kind(values, numba.int64, numba.float64), codegen) if is_fit else None


ranks_from: Callable[[Floats, int, float], Integers] = (
    _python_ranks_from if numba.config.DISABLE_JIT else intrinsic(_ranks_from)
)
"""For kernels: how many of all the values are less than each of the next `BLOCK`.

They are measured from an origin, and the nearer that is to them, the fewer tie.
The result is on the caller's stack, and lasts until its next call.
"""
