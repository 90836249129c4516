"""Four floats at a time, for loops that are too short for the compiler to vectorise.

Lanes take +, − and × with each other and with floats. So one `@inline` formula serves a loop's body, given lanes as
`like`, and its remainder, given a float. With compilation off there is one lane, which is a float.
`LinearModel` alone uses this; docs/benchmarks.md has what it gains.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hedgerow.compiled.instructions import INT32, broadcast, hint_read

WIDTH = 1 if numba.config.DISABLE_JIT else 4
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _LanesType(numba.types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _widen(builder: Any, value: Any) -> Any:
    return value if value.type == _VECTOR else broadcast(builder, value, WIDTH)


def _define(operation: Any, instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, instruction)(*(_widen(builder, value) for value in operands), flags=("contract",))

    pairs = (_LANES, _LANES), (_LANES, numba.float64), (numba.float64, _LANES)
    type_callable(operation)(lambda context: lambda left, right: _LANES if (left, right) in pairs else None)
    for pair in pairs:
        lower_builtin(operation, *pair)(lower)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _or_plain(plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda typer: plain if numba.config.DISABLE_JIT else intrinsic(typer)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector, index, like = arguments
    start = context.make_array(signature.args[0])(context, builder, vector).data
    return builder.bitcast(builder.gep(start, [index]), like.type.as_pointer())


@_or_plain(float)
def spread(typing: Any, value: Any) -> Any:
    """A float in every lane."""
    return _LANES(numba.float64), lambda context, builder, signature, arguments: _widen(builder, arguments[0])


@_or_plain(float)
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (builder.extract_element(arguments[0], INT32(lane)) for lane in range(WIDTH))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return numba.float64(_LANES), lower


@_or_plain(lambda vector, index, like: vector[index])
def load(typing: Any, vector: Any, index: Any, like: Any) -> Any:
    """As many entries of a contiguous float64 vector as `like` has. The index is not checked."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1, typ=arguments[2].type)

    return like(vector, numba.intp, like), lower


@_or_plain(operator.setitem)
def store(typing: Any, vector: Any, index: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return numba.void(vector, numba.intp, value), lower


@_or_plain(lambda vector, index: None)
def prefetch(typing: Any, vector: Any, index: Any) -> Any:
    """Start to bring an entry into the cache. It is only a hint, so the index may lie past the end."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        hint_read(builder, builder.gep(start, [arguments[1]]), locality=2)
        return context.get_dummy_value()

    return numba.void(vector, numba.intp), lower


def _limiter(comparison: str, plain: Callable[[float, float], float]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, limit = arguments
        limit = _widen(builder, limit) if value.type == _VECTOR else limit
        return builder.select(builder.fcmp_ordered(comparison, limit, value), limit, value)

    def limited(typing: Any, value: Any, limit: Any) -> Any:
        return value(value, numba.float64), lower

    return _or_plain(plain)(limited)


# Each takes a value and a float limit, and keeps a NaN value.
at_most, at_least = _limiter("<", min), _limiter(">", max)
