"""Sparse rows of features, checked and laid out for the kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.compiled.jit import lean_kernel
from hedgerow.learners.core.roster import Roster
from hedgerow.support.checks import LARGEST, Floats, Integers, as_count, as_floats, as_number


@lean_kernel
def first_invalid(indices: Integers, values: Floats, features: int) -> int:
    for entry in range(len(values)):
        if not (abs(values[entry]) <= LARGEST and 0 <= indices[entry] < features):
            return entry
    return -1


_first_invalid = Direct(first_invalid)


class SparseRows:
    """Valid rows in CSR form, with each row's columns in rising order."""

    def __init__(self, starts: Integers, indices: Integers, values: Floats) -> None:
        self.starts, self.indices, self.values = starts, indices, values
        self.longest = len(values) if len(starts) <= 2 else int(np.diff(starts).max())
        """No row has more entries."""

    @classmethod
    def of_matrix(cls, matrix: Any, features: int, name: str) -> SparseRows:
        if matrix.ndim > 2 or matrix.shape[-1] != features:
            raise ValueError(f"{name} must have {features} columns, not shape {matrix.shape}")
        if matrix.ndim == 1 and matrix.format == "coo" and (matrix.coords[0][1:] > matrix.coords[0][:-1]).all():
            layout = [0, len(matrix.data)], matrix.coords[0]  # what `table[row]` gives, and slow to convert
        else:
            matrix = matrix.tocsr()
            if not matrix.has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            layout = matrix.indptr, matrix.indices
        starts, indices = (np.ascontiguousarray(part, np.int64) for part in layout)
        rows = cls(starts, indices, as_floats(matrix.data, name, (len(indices),)))
        if (entry := _first_invalid.call(rows.indices, rows.values, features)) >= 0:
            where = f"{name}[{np.searchsorted(starts, entry, 'right') - 1}, {indices[entry]}]"
            as_number(float(rows.values[entry]), where)
            raise ValueError(f"{where} is outside the matrix")
        return rows

    @classmethod
    def of_dicts(cls, rows: Sequence[Mapping[Any, Any]], features: int, names: Roster | None) -> SparseRows:
        def position(key: Any) -> int:
            if names is not None:
                return names.position(key)
            if type(key) is int and 0 <= key < features:
                return key
            if isinstance(key, str):
                raise ValueError(f"the features have no names, so {key!r} is unknown; give LinearModel a list of them")
            return as_count(key, "a feature's position", least=0, most=features - 1)

        starts, positions, numbers = [0], [], []
        for row in rows:
            keys = {position(key): key for key in row}
            positions += sorted(keys)
            numbers += [row[keys[place]] for place in positions[starts[-1] :]]
            starts.append(len(positions))
        indices, values = np.array(positions, np.int64), as_floats(numbers, "x", (len(numbers),))
        if (entry := _first_invalid.call(indices, values, features)) >= 0:
            as_number(float(values[entry]), f"x[{names.names[indices[entry]] if names else positions[entry]!r}]")
        return cls(np.array(starts, np.int64), indices, values)
