"""Several arrays as one argument, for a kernel so short that passing each would be most of its time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from hedgerow.compiled.instructions import borrowed_array
from hedgerow.compiled.pointers import python_address_of

Kind = tuple[DTypeLike, int]
"""An array's dtype and its number of dimensions, which is 1 or 2."""


def bundle(kinds: tuple[Kind, ...], arrays: tuple[NDArray[Any], ...]) -> Any:
    """A row of address and shape for each array. The arrays must outlive it."""
    for (dtype, dimensions), array in zip(kinds, arrays, strict=True):
        if array.dtype != dtype or array.ndim != dimensions or not array.flags.carray:
            raise ValueError(f"a kernel needs a writable, contiguous array of {np.dtype(dtype)}")
    if numba.config.DISABLE_JIT:
        return arrays
    return np.array([(python_address_of(array), array.shape[0], array.shape[-1]) for array in arrays], np.int64)


def bundle_reader(kinds: tuple[Kind, ...]) -> Callable[[Any], Any]:
    """For kernels: a function from a `bundle` of these kinds to its arrays."""
    types = [numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C") for dtype, dimensions in kinds]

    def codegen(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        cells, arrays = context.make_array(signature.args[0])(context, builder, given[0]).data, []
        for row, kind in enumerate(types):
            places = (context.get_constant(numba.intp, 3 * row + column) for column in range(3))
            address, *shape = (builder.load(builder.gep(cells, [place])) for place in places)
            arrays.append(borrowed_array(context, builder, kind, address, shape[: kind.ndim]))
        return context.make_tuple(builder, signature.return_type, arrays)

    def read(typing: Any, rows: Any) -> Any:
        return numba.types.Tuple(types)(rows), codegen

    reader: Callable[[Any], Any] = tuple if numba.config.DISABLE_JIT else intrinsic(read)
    return reader
