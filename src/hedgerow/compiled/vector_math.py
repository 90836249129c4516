"""Arithmetic for kernels that the compiler can vectorise; the C library's versions stop it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.extending import intrinsic

from hedgerow.compiled.jit import inline, inline_in_order
from hedgerow.support.checks import LARGEST, Floats

_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a rounded, biased exponent in the low bits
_ROOT_HALF_BITS, _TWO_52_BITS = 0x3FE6A09E667F3BCD, 0x4330000000000000


def _selector(comparison: str, plain: Callable[[float, float], float]) -> Callable[[float, float], float]:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = ("nnan", "nsz")
        return builder.select(builder.fcmp_ordered(comparison, *arguments, flags=flags), *arguments, flags=flags)

    def select(typing: Any, a: Any, b: Any) -> Any:
        return numba.float64(numba.float64, numba.float64), codegen

    return plain if numba.config.DISABLE_JIT else cast(Callable[[float, float], float], intrinsic(select))


# The smaller and the larger of two floats, for reductions. Undefined for NaN.
lesser, greater = _selector("<", min), _selector(">", max)


@inline
def squared(x: float) -> float:
    """Numba writes `x ** 2` as a loop, which a compact kernel keeps."""
    return x * x


@inline
def least_of(values: Floats) -> float:
    """The minimum of values that hold no NaN."""
    least: float = values[0]
    for i in range(len(values)):
        least = lesser(least, values[i])
    return least


@inline
def all_valid(values: Floats) -> bool:
    """Whether every value is a number of size at most `LARGEST`."""
    faults = 0
    for i in range(len(values)):
        faults += not abs(values[i]) <= LARGEST
    return faults == 0


@inline_in_order
def fast_exp(x: float) -> float:
    """e^x to a relative 2e-15 + 1e-16 |x|, for x ≤ 709. Exactly 0 below −709."""
    x = greater(x, -709.0)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    r = x - power * math.log(2)
    r2 = r * r
    # A Chebyshev fit on |r| ≤ ln(2)/2, in two halves that the processor can work on at once.
    odd = 0.1666666666664829 + r2 * (8.333333353729397e-3 + r2 * (1.9841208732536384e-4 + r2 * 2.762511557828763e-6))
    even = 1.3888888905881542e-3 + r2 * (2.4801536388690766e-5 + r2 * 2.761380686153829e-7)
    even = 0.5 + r2 * (0.04166666666665136 + r2 * even)
    two_to_power: float = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return ((1.0 + r) + r2 * (even + r * odd)) * two_to_power


@inline_in_order
def fast_log(x: float) -> float:
    """ln x to a relative 1e-15, for finite x ≥ 1e-307."""
    bits = np.float64(x).view(np.int64)
    biased = np.uint64(bits + (0x3FF0000000000000 - _ROOT_HALF_BITS)) >> np.uint64(52)
    power: float = np.uint64(biased | np.uint64(_TWO_52_BITS)).view(np.float64) - (2.0**52 + 1023)
    mantissa: float = np.int64(bits - ((np.int64(biased) - 1023) << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    z2 = z * z
    # A Chebyshev fit of (2 atanh(s)/s − 2)/s².
    low = (0.666666666666667 + 0.39999999999899444 * z) + z2 * (0.2857142862600327 + 0.22222211130259878 * z)
    high = 0.18182889455674947 + 0.15331710618210773 * z + 0.14616585424888623 * z2
    return power * math.log(2) + s * (2.0 + z * (low + z2 * z2 * high))
