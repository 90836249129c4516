"""The built-in noises' laws, as `quadrature` calls them. F and 1 − F are each accurate where they are tiny."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from hedgerow.compiled.jit import inline, kernel
from hedgerow.compiled.pointers import Routine, floats_at, record_reader
from hedgerow.compiled.vector_math import fast_exp, fast_log, greater, lesser
from hedgerow.support.checks import Floats


@kernel
def _arrays(points: int, count: int, out: int) -> tuple[Floats, Floats, Floats, Floats]:
    law = floats_at(out, 3 * count)
    return floats_at(points, count), law[:count], law[count : 2 * count], law[2 * count :]


def laplace(shape: int, points: int, count: int, out: int) -> float:
    z, cdf, tail, density = _arrays(points, count, out)
    for i in range(count):
        half, negative = 0.5 * fast_exp(-abs(z[i])), z[i] < 0
        cdf[i], tail[i], density[i] = half if negative else 1 - half, 1 - half if negative else half, half
    return 0.0


def exponential(shape: int, points: int, count: int, out: int) -> float:
    z, cdf, tail, density = _arrays(points, count, out)
    for i in range(count):
        beyond = fast_exp(-z[i])
        cdf[i], tail[i], density[i] = 1 - beyond, beyond, beyond
    return 0.0


def pareto(shape: int, points: int, count: int, out: int) -> float:
    z, cdf, tail, density = _arrays(points, count, out)
    a = floats_at(shape, 1)[0]
    for i in range(count):
        density[i] = -a * fast_log(z[i])
    for i in range(count):
        beyond = fast_exp(density[i])
        cdf[i], tail[i], density[i] = 1 - beyond, beyond, a * beyond / z[i]
    return 0.0


def frechet(shape: int, points: int, count: int, out: int) -> float:
    z, cdf, tail, density = _arrays(points, count, out)
    a = floats_at(shape, 1)[0]
    for i in range(count):
        density[i] = -a * fast_log(z[i])
    for i in range(count):
        density[i] = fast_exp(density[i])
    for i in range(count):
        u = density[i]
        below = fast_exp(-u)
        cdf[i], density[i] = below, a * u * below / z[i]
        tail[i] = u * (1 - u * (1 / 2 - u * (1 / 6 - u * (1 / 24)))) if u < 1e-3 else 1 - below
    return 0.0


def weibull(shape: int, points: int, count: int, out: int) -> float:
    z, cdf, tail, density = _arrays(points, count, out)
    k = floats_at(shape, 1)[0]
    for i in range(count):
        density[i] = k * fast_log(1 + z[i])
    for i in range(count):
        density[i] = fast_exp(density[i])
    for i in range(count):
        beyond = fast_exp(1 - density[i])
        cdf[i], tail[i], density[i] = 1 - beyond, beyond, k * density[i] * beyond / (1 + z[i])
    return 0.0


# A Chebyshev fit, to 7e-15, of (z + 4) (1 − F) / f in (z − 4) / (z + 4), for z from 0 to 40. Highest power first.
_MILLS = np.array([
    -3.052476026093408e-09, -1.0649664678406648e-07, -2.575334545223079e-07, 5.739638998586826e-07,
    2.37918176558373e-06, -1.5253669941251298e-06, -1.47031692439609e-05, 1.7864597059892087e-06,
    8.803343459606027e-05, -4.785254220066853e-06, -0.0005792523856099479, 0.00033424595488361694,
    0.004087852953606046, -0.008722295526213595, -0.01890045062090617, 0.15139176233236812,
    -0.4675409630081074, 0.9704095548670303, -1.5237709108198656, 1.8932190633084878,
])  # fmt: skip


@inline
def write_gaussian(z: Floats, cdf: Floats, tail: Floats, density: Floats) -> None:
    """The tail is the density times Mills' ratio, which vectorises where `erfc` does not."""
    count = len(z)
    for i in range(count):
        density[i] = fast_exp(-0.5 * z[i] * z[i]) * (1 / math.sqrt(2 * math.pi))
    for i in range(count):
        inverse = 1 / (abs(z[i]) + 4)
        t, ratio = 1 - 8 * inverse, 0.0
        for k in range(len(_MILLS)):
            ratio = ratio * t + _MILLS[k]
        small, negative = density[i] * ratio * inverse, z[i] < 0
        cdf[i], tail[i] = small if negative else 1 - small, 1 - small if negative else small


def gaussian(shape: int, points: int, count: int, out: int) -> float:
    z, cdf, tail, density = _arrays(points, count, out)
    write_gaussian(z, cdf, tail, density)
    return 0.0


_call_incomplete_gamma = Routine(float, float, ctypes.c_int).call  # Cython adds a flag, which these two ignore
GAMMA = np.dtype((np.record, [("k", "f8"), ("lower", "i8"), ("upper", "i8")]))
"""The shape, and the addresses of SciPy's `gammainc` and `gammaincc`."""
_gamma_at = record_reader(GAMMA)


def gamma(shape: int, points: int, count: int, out: int) -> float:
    z, cdf, tail, density = _arrays(points, count, out)
    parameters = _gamma_at(shape)
    k, lower, upper = parameters.k, parameters.lower, parameters.upper
    constant = math.lgamma(k)
    for i in range(count):
        density[i] = fast_exp((k - 1) * fast_log(greater(z[i], 1e-300)) - z[i] - constant)
    for i in range(count):
        small = _call_incomplete_gamma(lower if z[i] < k else upper, (k, lesser(z[i], 1e9), 0))
        cdf[i], tail[i] = (small, 1 - small) if z[i] < k else (1 - small, small)
    return 0.0
