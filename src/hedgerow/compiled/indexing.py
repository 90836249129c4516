"""Short LLVM code for `a[i]` and `a[i, j]` on C-ordered arrays, which is most of what a kernel says.

Numba's general indexing copies the array's description to the stack and reads every field back. The machine code is the
same in the end, but writing those instructions and removing them again was much of the compiling.
"""

from __future__ import annotations

from typing import Any

from numba.core import cgutils, types
from numba.core.lowering import Lower
from numba.np.arrayobj import load_item, store_item


class DirectIndexing(Lower):  # type: ignore[misc]
    """For code that counts no references. Anything but whole numbers as indices is left to Numba."""

    def lower_getitem(self, kind: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if not (positions := self._positions(array, index)):
            return super().lower_getitem(kind, expression, array, index, signature)
        array_type, start = self.typeof(array.name), self._start(array, positions)
        if len(positions) == array_type.ndim:
            found = load_item(self.context, self.builder, array_type, start)
        else:
            found = self._view(array, signature.return_type, start)
        return self.context.cast(self.builder, found, signature.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        array_type, value_type = self.typeof(array.name), self.typeof(value.name)
        positions = self._positions(array, index) if isinstance(value_type, types.Number) else []
        if not positions or len(positions) < array_type.ndim:
            return super().lower_setitem(array, index, value, signature)
        item = self.context.cast(self.builder, self.loadvar(value.name), value_type, array_type.dtype)
        return store_item(self.context, self.builder, array_type, item, self._start(array, positions))

    def _field(self, array: Any, name: str) -> Any:
        return self.context.data_model_manager[self.typeof(array.name)].get(
            self.builder, self.loadvar(array.name), name
        )

    def _positions(self, array: Any, index: Any) -> list[Any]:
        """The index along each of the first axes, counted from the start. Empty if it is not a case for this class."""
        array_type, index_type, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_type, types.BaseTuple)
        kinds = list(index_type) if is_tuple else [index_type]
        is_plain = isinstance(array_type, types.Array) and array_type.layout == "C"
        if self.context.enable_boundscheck or not is_plain or not all(isinstance(k, types.Integer) for k in kinds):
            return []
        given, shape, positions = self.loadvar(index.name), self._field(array, "shape"), []
        for axis, kind in enumerate(kinds):
            at = self.context.cast(builder, builder.extract_value(given, axis) if is_tuple else given, kind, types.intp)
            if kind.signed:
                from_end = builder.add(at, builder.extract_value(shape, axis))
                at = builder.select(cgutils.is_neg_int(builder, at), from_end, at)
            positions.append(at)
        return positions

    def _start(self, array: Any, positions: list[Any]) -> Any:
        """The address of the entry or the sub-array."""
        builder, offset = self.builder, positions[0]
        for axis in range(1, self.typeof(array.name).ndim):
            offset = builder.mul(offset, builder.extract_value(self._field(array, "shape"), axis))
            if axis < len(positions):
                offset = builder.add(offset, positions[axis])
        return builder.gep(self._field(array, "data"), [offset])

    def _view(self, array: Any, kind: Any, start: Any) -> Any:
        """The array of the last axes that begins at this address."""
        builder, model = self.builder, self.context.data_model_manager[kind]
        fields = {name: self._field(array, name) for name in ("meminfo", "parent", "itemsize")}
        shape, strides = (
            cgutils.unpack_tuple(builder, self._field(array, name))[-kind.ndim :] for name in ("shape", "strides")
        )
        fields["shape"], fields["strides"] = cgutils.pack_array(builder, shape), cgutils.pack_array(builder, strides)
        fields["data"], fields["nitems"] = start, shape[0]
        for length in shape[1:]:
            fields["nitems"] = builder.mul(fields["nitems"], length)
        view = model.get_value_type()(None)
        for name, field in fields.items():
            view = model.set(builder, view, field, name)
        return view
