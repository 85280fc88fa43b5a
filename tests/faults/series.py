"""Inputs on which a series, a function or a gradient could easily be silently wrong."""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np

import jaxseries as js
from tests.faults.rows import Right, RightOrLoud, exact_power, under

Z, f32 = js.Series.variable, jnp.float32


def pade_value(a):
    z = Z(5)
    top, bottom = js.pade((1 / (1 - z / 2) + a / (1 + 0.6 * z)).to_array(), 2, 2)
    return js.evaluate(top, 1.0) / js.evaluate(bottom, 1.0)


def thinned(law, p):
    return law(1 - p + p * Z(law.known))


def exported_and_read_back(f, x):
    return jax.export.deserialize(jax.export.export(jax.jit(f))(x).serialize()).call(x)


def x64_inside_jit():
    @jax.jit
    def f(x):
        with jax.enable_x64(True):
            return js.revert(x.astype("float64")).astype("float32")

    return under(jax.enable_x64(False), lambda: f(jnp.array([0.0, 1, 1, 0])))


ROWS = {
    "an unknown tail is read as zeros: thinning a law": RightOrLoud(
        lambda: js.exp(5 * (Z(10) - 1))(0.5 + Z(10) / 2).coefficient(5),
        math.exp(-2.5) * 2.5**5 / 120,
    ),
    "an unknown tail is read as zeros: recenter": RightOrLoud(
        lambda: js.recenter(1 / (1 - Z(10)), 0.5).coefficient(5), 64
    ),
    "coeffs clamps an index": Right(lambda: ((0.7 + 0.3 * Z(8)) ** 3).coeffs[5], 0),
    "== is identity": Right(lambda: js.stack([1 + Z(3), Z(3)]) == 1 + Z(3), [True, False]),
    "a traced row that does not exist": Right(
        lambda: jax.jit(lambda i: js.stack([Z(5), 1 + Z(5)])[i].coefficient(3))(7), np.nan
    ),
    "a new last axis is read as coefficients": RightOrLoud(
        lambda: jax.jacfwd(lambda p: js.exp(p[0] * Z(4) + p[1] * Z(4) ** 2))(
            jnp.array([1.0, 0.5])
        ).coefficient(1),
        [1, 0],
    ),
    "a new last axis of a wide series": RightOrLoud(
        lambda: jax.jacfwd(lambda a: js.exp(a * js.wide(Z(4))))(2.0).coefficient(2), 2
    ),
    "slog's results in the wrong order": RightOrLoud(
        lambda: js.from_log(*js.Series(jnp.array([2.0, -3.0])).slog()).to_array(), [2, -3]
    ),
    "a NaN value has a finite gradient": Right(
        lambda: jax.grad(lambda r: js.exp(r * (Z(9) - 1)).log_coefficient(3))(np.nan), np.nan
    ),
    "a finite gradient outside the domain": Right(
        lambda: jax.grad(lambda a: js.sqrt(a + Z(4)).log_coefficient(1))(-1.0), np.nan
    ),
    "a neighbour underflows in a gradient": Right(
        lambda: jax.grad(lambda r: js.exp(r * (js.Series(f32([0, 1]), 41) - 1)).log_coefficient(4))(
            f32(100)
        ),
        -0.96,
        1e-3,
    ),
    "the derivative beside a cancelled zero": RightOrLoud(
        lambda: jax.grad(lambda a: (js.sin(a + Z(5)) / (a + Z(5))).coefficient(3))(0.0), 1 / 30
    ),
    "the derivative of an undetermined coefficient": RightOrLoud(
        lambda: jax.grad(lambda a: (js.expm1(a * Z(4)) / Z(4)).coefficient(3))(1.0), 1 / 6
    ),
    "a gradient across a change of Padé degrees": RightOrLoud(
        lambda: jax.grad(pade_value)(0.0), 0.625
    ),
    "a fractional power past its peak": RightOrLoud(
        lambda: js.pow(jnp.array([0.2, 0.3, 0.5]), 40.5, n=160)[150],
        lambda: exact_power([0.2, 0.3, 0.5], 40.5, 150),
        1e-6,
        0,
    ),
    "the derivative of a whole power past its peak": RightOrLoud(
        lambda: jax.grad(lambda p: js.pow(jnp.array([0.5, 0.3, 0.2]), p, n=110)[100])(40.0),
        lambda: exact_power([0.5, 0.3, 0.2], "40.000000000000000000000001", 100) * 1e24,
        1e-6,
        0,
    ),
    "a Series exponent goes through exp and log": Right(
        lambda: ((0.01 + Z(13)) ** js.Series(jnp.array([3.0]), 13)).coefficient(12), 0
    ),
    "like factors at a fixed stride": Right(
        lambda: js.prod(jnp.array([[1.0, 1, 0], [1, -1, 0], [1, 0, 1]] * 81), n=81)[80],
        float(math.comb(81, 20)),
        1e-3,
    ),
    "a quotient's term underflows on the way": Right(
        lambda: js.div(f32([1e-30]), f32([1e10, -1e11]), n=21)[20], 1e-20, 1e-3, 0
    ),
    "an operand spans the range": Right(
        lambda: js.pow(f32([1e15, 1e-25, 1e-20]), 2.5)[1], 2.5 * 10**-2.5, 1e-3
    ),
    "a constant beside a wide series underflows": Right(
        lambda: (js.wide([10**400, 1]) * Fraction(1, 10**400)).coefficient(0), 1
    ),
    "a constant underflows in taylor of a wide series": Right(
        lambda: js.taylor(
            lambda x: jnp.exp(-800.0) * jnp.exp(800 * x), js.wide(Z(801))
        ).coefficient(800),
        lambda: float(mp.exp(-800) * mp.mpf(800) ** 800 / mp.factorial(800)),
    ),
    "an empty inner axis of a wide @": Right(
        lambda: (js.wide(jnp.ones((2, 0, 3))) @ js.wide(jnp.ones((0, 2, 3)))).to_array(),
        np.zeros((2, 2, 3)),
    ),
    "strict dtype promotion": Right(
        lambda: under(
            jax.numpy_dtype_promotion("strict"),
            lambda: js.where(jnp.array([True, False]), js.Series(f32([1, 2])), 0).to_array(),
        ),
        [[1, 2], [0, 0]],
    ),
    "x64 switched on inside jit": Right(x64_inside_jit, [0, 1, -1, 2]),
    "serializing an export": Right(
        lambda: exported_and_read_back(js.exp, Z(3)).to_array(), [1, 1, 0.5]
    ),
    # These resemble the rows that may be NaN, but must have their numbers.
    "thinning a law whose tail is negligible": Right(
        lambda: js.exp(5 * (Z(80) - 1))(0.5 + Z(80) / 2).coefficient(5),
        math.exp(-2.5) * 2.5**5 / 120,
    ),
    "Legendre's oscillating series": Right(
        lambda: js.pow(jnp.array([1.0, -1, 1]), -0.5, n=200)[199],
        lambda: exact_power([1, -1, 1], -0.5, 199),
    ),
    "Motzkin's root": Right(
        lambda: js.pow(jnp.array([1.0, -2, -3]), 0.5, n=200)[199],
        lambda: exact_power([1, -2, -3], 0.5, 199),
    ),
    "the gradient of a law that is thinned twice": Right(
        lambda: jax.grad(lambda p: thinned(thinned(js.exp(5 * (Z(80) - 1)), p), p).coefficient(1))(
            0.5
        ),
        5 * (1 - 1.25) * math.exp(-1.25),
    ),
    "a binomial's neighbour underflows in a gradient": Right(
        lambda: jax.grad(
            lambda q: ((1 - q + q * js.Series(f32([0, 1]), 41)) ** 150).log_coefficient(4)
        )(f32(0.5)),
        -284,
        1e-4,
    ),
    "the gradient of a quotient whose first term underflows": Right(
        lambda: jax.grad(lambda b: 1e20 * js.div(f32([1e-30]), b, n=21)[20])(f32([1e10, -1e11])),
        [-21e-10, -20e-11],
        1e-4,
        0,
    ),
    "a quotient's first term underflows, after a zero and in many rows": Right(
        lambda: js.div(np.tile([0, 1e-300], (2000, 1)), [1e30, -1e31], n=52)[-1, 51], 1e-280, atol=0
    ),
    "a divisor spans the range, in many rows": Right(
        lambda: js.div(np.tile([1e300, 0], (2000, 1)), [1e100, 1e-250], n=2)[-1, 1], -1e-150, atol=0
    ),
    "a log's first term underflows": Right(
        lambda: js.log(f32([1e20, 1e-20, -1e22]), n=12)[11], 1e-30, 1e-5, 0
    ),
    "a whole power's partial products underflow": Right(
        lambda: js.pow(f32([2e-9, 1e31]), 7)[1], 7 * 2e-9**6 * 1e31, 1e-5, 0
    ),
    "a complex power of a base that spans the range": Right(
        lambda: js.pow(np.complex64([1e15, 1e-25, 1e-20]), 2.5 + 1j)[:2],
        [1e15 ** (2.5 + 1j), (2.5 + 1j) * 1e15 ** (1.5 + 1j) * 1e-25],
        1e-4,
    ),
    "a constant Series exponent cancels zeros": Right(
        lambda: ((Z(5) ** 2 * (1 + Z(5)) ** 2) ** js.Series([0.5], 5)).coeffs, [0, 1, 1, 0, np.nan]
    ),
    "a series with no inverse has a finite derivative": Right(
        lambda: jax.jacfwd(lambda a: js.revert(a + Z(3)).coeffs)(1.0), [np.nan] * 3
    ),
    "the odd powers in sinh of a tiny series": Right(
        lambda: js.sinh([0, 1e-9, 1e-9], n=7)[3:], 1e-27 / 6 * np.array([1, 3, 3, 1]), atol=0
    ),
    "the same in tanh": Right(
        lambda: js.tanh([0, 1e-9, 1e-9], n=7)[3:], -1e-27 / 3 * np.array([1, 3, 3, 1]), atol=0
    ),
    "a tiny constant term in softplus": Right(
        lambda: js.log1p_exp([1e-20, 1], n=4)[3], -1e-20 / 48, atol=0
    ),
    "a tiny constant term in a complex sine": Right(
        lambda: js.sin([1e-20j, 1], n=3), [1e-20j, 1, -0.5e-20j], atol=0
    ),
    '"fft" in a composition whose powers grow': Right(
        lambda: js.compose(np.ones(512), [0, 1, 1], n=512, method="fft")[np.array([10, 511])],
        lambda: [89, float(mp.fib(512))],
    ),
    "a derivative that keeps Padé's lower degrees": Right(
        lambda: jax.jacfwd(lambda t: js.pade(1 / (1 - t * Z(5)), 2, 2)[1].stored)(0.5), [0, -1, 0]
    ),
    "a NaN in a wide series has a NaN derivative": Right(
        lambda: jax.jacfwd(lambda a: (js.wide([1, np.nan]) + a * (1 + Z(2))).coeffs)(1.0),
        [1, np.nan],
    ),
}

# These are finite and wrong. In the first two, a step on the way underflows, and a large term
# multiplies it later.
FAULTS = {
    "a square underflows in arcsinh": RightOrLoud(
        lambda: js.arcsinh(f32([1, -1e-20, 0, 0, -1e30]), n=7)[6], -8.838834e-12, 1e-3, 0
    ),
    "a square underflows in a whole power": RightOrLoud(
        lambda: js.pow(f32([1, 1e-25, 0, 0, 1e30]), 3, n=7)[6], 3e-20, 1e-3, 0
    ),
    "the squarings of an exponential cancel": RightOrLoud(
        lambda: js.exp(f32([0, -50.161816, 53.74593, 40.892822, 10.688554]), n=300)[141:162:5],
        [-6.684757e21, 6.540170e20, 2.330716e20, 4.774380e20, 7.996573e20],
        1e-3,
        0,
    ),
}
