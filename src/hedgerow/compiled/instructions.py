"""The runs of LLVM instructions that several intrinsics write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

INT32 = ir.IntType(32)


def broadcast(builder: Any, value: Any, width: int) -> Any:
    """A vector with the value in every lane."""
    vector = builder.insert_element(ir.VectorType(value.type, width)(None), value, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, width)(None))


def borrowed_array(context: Any, builder: Any, kind: Any, address: Any, shape: Sequence[Any]) -> Any:
    """A C-ordered array of this Numba type, over memory that it does not own."""
    size = context.get_constant(numba.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(length, strides[0]))
    array = context.make_array(kind)(context, builder)
    convert = builder.inttoptr if isinstance(address.type, ir.IntType) else builder.bitcast
    start = convert(address, array.data.type)
    context.populate_array(array, data=start, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


def hint_read(builder: Any, pointer: Any, *, locality: int) -> None:
    """Prefetch data that is about to be read. `locality` is from 0, to use once, to 3, to keep in every cache."""
    for_reading, of_data = INT32(0), INT32(1)
    hint = [builder.bitcast(pointer, cgutils.voidptr_t), for_reading, INT32(locality), of_data]
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in hint])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), hint)
