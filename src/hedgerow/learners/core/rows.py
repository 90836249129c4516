"""Vectors and tables in the forms that users hold them."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.support.checks import Floats, as_floats, as_rows

_FLOAT, _PLAIN = np.dtype(np.float64), (list, np.ndarray)


def is_sparse(values: Any) -> bool:
    """Whether this is a SciPy sparse array or matrix."""
    sparse = sys.modules.get("scipy.sparse")  # whoever made one has imported it
    return bool(sparse and sparse.issparse(values))


def as_array(values: Any, name: str) -> NDArray[Any]:
    """A dense array of numbers, of any shape."""
    if type(values) not in _PLAIN:
        if is_sparse(values):
            values = values.toarray()
        elif isinstance(values, np.ndarray) and np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries; fill them in or drop their rows")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    return array if array.dtype.kind in "biuf" else as_floats(array, name, array.shape)


def one_row(values: Any, name: str, width: int) -> Floats:
    """A C-ordered float64 vector. A table of one row counts as one, and so does a number if `width` is 1."""
    if type(values) is np.ndarray and values.dtype is _FLOAT and values.shape == (width,) and values.strides == (8,):
        return values
    array = as_array(values, name)
    return as_floats(array.ravel() if array.size == width and array.shape[:-1] in ((), (1,)) else array, name, (width,))


def many_rows(values: Any, name: str, width: int) -> NDArray[Any]:
    """Rounds × `width` numbers, in their own type and layout. A flat list counts if it is empty or `width` is 1."""
    array = as_array(values, name)
    flat = array.ndim == 1 and (width == 1 or not len(array))
    return as_rows(array.reshape(-1, width) if flat else array, name, width)
