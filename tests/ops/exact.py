"""Every series function on lists of mpmath numbers, with the inputs that it accepts."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import mpmath as mp

import jaxseries as js
from tests import reference as ref


class Function(NamedTuple):
    """A function, a letter for each argument, and its exact form, which also gets the length.

    s is any series, g one with no zeros and one growth rate, c any scalar, and p an exponent. In
    the rest a real constant term is + positive, l above -1, i inside (-1, 1), a above 1 or z zero.
    """

    call: Callable
    kinds: str
    exact: Callable


def _neg(x):
    return [-c for c in x]


def _sum(x, y, sign=1):
    return [a + sign * b for a, b in zip(x, y, strict=True)]


def _exp(x, n):
    return ref.exp(x, n, mp.exp(x[0]))


def _log(x, n):
    return ref.log(x, n, mp.log(x[0]))


def _power(x, p, n):
    return ref.power(x, p, n, mp.power(x[0], p))


def _whole(x, n, p):
    return functools.reduce(lambda y, _: ref.mul(y, x, n), range(p), [1])


def _integral(first, slope, x, n):
    rate = ref.mul(slope, [k * c for k, c in enumerate(x)], n)
    return [first, *(rate[k] / k for k in range(1, n))]


def _waves(x, n, circular):
    """Returns cos and sin, or cosh and sinh, from their coupled equations."""
    even, odd = ([f(x[0])] for f in ((mp.cos, mp.sin) if circular else (mp.cosh, mp.sinh)))
    for k in range(1, n):
        a, b = (mp.fsum(j * x[j] * y[k - j] for j in range(1, k + 1)) / k for y in (odd, even))
        even.append(-a if circular else a)
        odd.append(b)
    return even, odd


def _tangent(x, n, circular):
    even, odd = _waves(x, n, circular)
    return _integral(odd[0] / even[0], ref.div([1], ref.mul(even, even, n), n), x, n)


def _inverse(name, kinds, a, b, root=None):
    """The slope is 1 / (a + b x^2), or the reciprocal of the square root that `root` picks."""

    def exact(x, n):
        base, first = [b * c for c in ref.mul(x, x, n)], getattr(mp, name)(x[0])
        base[0] += a
        slope = ref.power(base, -0.5, n, 1 / root(first)) if root else ref.div([1], base, n)
        return _integral(first, slope, x, n)

    return Function(getattr(js, f"arc{name[1:]}"), kinds, exact)


def _erf(x, n):
    bell = [2 / mp.sqrt(mp.pi) * c for c in _exp(_neg(ref.mul(x, x, n)), n)]
    return _integral(mp.erf(x[0]), bell, x, n)


def _log1p(x, n, shift=0):
    y = ref.log(ref.one_plus(x, shift, n + shift), n + shift, mp.log1p(x[0]))
    return y[shift:]


def _softplus(x, n):
    far = x[0].real > 0
    y = _log1p(_exp(_neg(x) if far else x, n), n)
    y = _sum(y, x) if far else y
    return [mp.log1p(mp.exp(x[0])), *y[1:]]


def _pade(x, n):
    """By Cramer's rule."""
    det = x[2] * x[2] - x[1] * x[3]
    q = [mp.mpf(1), (x[1] * x[4] - x[2] * x[3]) / det, (x[3] * x[3] - x[2] * x[4]) / det]
    return ref.mul(x, q, 3) + q


def _partial_sums(f, g, n):
    """Returns those of Horner's rule, and g^2 over the square of its first term."""
    sums = [[0] * n]
    for c in f[:0:-1]:
        sums.append(_sum(ref.mul(sums[-1], g, n), ref.pad([c], n)))
    return [*sums, [c / (g[0] or 1) ** 2 for c in ref.mul(g, g, n)]]


def _large_terms_of_slope(a, b):
    """An inverse function has the slope 1 / sqrt(a + b x^2). Only its overflow is excused."""

    def on_the_way(x, n):
        base = [b * c for c in ref.mul(x, x, n)]
        base[0] += a
        return [[max(abs(c), 1) for c in ref.power(base, -0.5, n, 1 / mp.sqrt(base[0]))]]

    return on_the_way


def _termwise(call, factor):
    return Function(call, "s", lambda x, n: [c * factor(k) for k, c in enumerate(x)])


def _wave(call, circular, part):
    def exact(x, n):
        return _tangent(x, n, circular) if part is None else _waves(x, n, circular)[part]

    return Function(call, "s", exact)


FUNCTIONS = {
    "add": Function(js.add, "ss", lambda x, y, n: _sum(x, y)),
    "sub": Function(js.sub, "ss", lambda x, y, n: _sum(x, y, -1)),
    "add_scalar": Function(js.add_scalar, "sc", lambda x, a, n: _sum(x, ref.pad(a, n))),
    "add_shifted": Function(
        lambda y, x: js.add_shifted(y, x, 1, exponent=-70),
        "ss",
        lambda y, x, n: _sum(y, [0, *(c / 2**70 for c in x[:-1])]),
    ),
    "neg": _termwise(js.neg, lambda k: -1),
    "ldexp": _termwise(lambda x: js.ldexp(x, 100), lambda k: 2**100),
    "derivative_shift": _termwise(lambda x: js.derivative_shift(x, 2), lambda k: k + 2),
    "integral_shift": _termwise(lambda x: js.integral_shift(x, 2), lambda k: 1 / mp.mpf(k + 2)),
    "to_derivatives": _termwise(js.to_derivatives, math.factorial),
    "from_derivatives": _termwise(js.from_derivatives, lambda k: 1 / mp.factorial(k)),
    "derivative": Function(js.derivative, "s", lambda x, n: [k * x[k] for k in range(1, n)]),
    "integral": Function(
        js.integral, "sc", lambda x, a, n: a + [c / (k + 1) for k, c in enumerate(x)]
    ),
    "mul": Function(js.mul, "ss", ref.mul),
    "sqr": Function(js.sqr, "s", lambda x, n: ref.mul(x, x, n)),
    "mul1p": Function(js.mul1p, "ss", lambda x, y, n: ref.mul(x, ref.one_plus(y, 0, n), n)),
    "prod": Function(
        lambda x, y: js.prod(jnp.stack([x, y, x])),
        "ss",
        lambda x, y, n: ref.mul(ref.mul(x, y, n), x, n),
    ),
    "inv": Function(js.inv, "s", lambda x, n: ref.div([1], x, n)),
    "div": Function(js.div, "ss", ref.div),
    "div1p": Function(js.div1p, "ss", lambda a, b, n: ref.div(a, ref.one_plus(b, 0, n), n)),
    "inv1p": Function(js.inv1p, "s", lambda x, n: ref.div(_neg(x), ref.one_plus(x, 0, n), n)),
    "exp": Function(js.exp, "s", _exp),
    "expm1": Function(js.expm1, "s", lambda x, n: [mp.expm1(x[0]), *_exp(x, n)[1:]]),
    "expm1/shifted": Function(
        lambda x: js.expm1(x, 2), "s", lambda x, n: _exp([0, 0, *x], n + 2)[2:]
    ),
    "log": Function(js.log, "+", _log),
    "log1p": Function(js.log1p, "l", _log1p),
    "log1p/shifted": Function(lambda x: js.log1p(x, 2), "s", functools.partial(_log1p, shift=2)),
    "log1p_exp": Function(js.log1p_exp, "s", _softplus),
    "sqrt": Function(js.sqrt, "+", lambda x, n: _power(x, 0.5, n)),
    "rsqrt": Function(js.rsqrt, "+", lambda x, n: _power(x, -0.5, n)),
    "pow": Function(js.pow, "+p", lambda x, p, n: _power(x, p[0], n)),
    "pow/whole": Function(lambda x: js.pow(x, 7), "s", functools.partial(_whole, p=7)),
    "pow/negative": Function(lambda x: js.pow(x, -3), "s", lambda x, n: _power(x, -3, n)),
    "pow/series": Function(
        lambda x, p: js.pow(x, js.Series(p)).coeffs,
        "+s",
        lambda x, p, n: _exp(ref.mul(p, _log(x, n), n), n),
    ),
    "sin": _wave(js.sin, True, 1),
    "cos": _wave(js.cos, True, 0),
    "tan": _wave(js.tan, True, None),
    "sinh": _wave(js.sinh, False, 1),
    "cosh": _wave(js.cosh, False, 0),
    "tanh": _wave(js.tanh, False, None),
    "arcsin": _inverse("asin", "i", 1, -1, mp.cos),
    "arccos": _inverse("acos", "i", 1, -1, lambda y: -mp.sin(y)),
    "arctan": _inverse("atan", "s", 1, 1),
    "arcsinh": _inverse("asinh", "s", 1, 1, mp.cosh),
    "arccosh": _inverse("acosh", "a", -1, 1, mp.sinh),
    "arctanh": _inverse("atanh", "i", 1, -1),
    "erf": Function(js.erf, "s", _erf),
    "compose": Function(js.compose, "ss", ref.compose),
    "compose/zero": Function(js.compose, "sz", ref.compose),
    "recenter": Function(js.recenter, "sc", lambda x, a, n: ref.compose(x, [*a, 1], n)),
    "revert": Function(js.revert, "z", ref.revert),
    "evaluate": Function(
        lambda x, z: js.evaluate(x, z)[None], "sc", lambda x, z, n: ref.compose(x, z, 1)
    ),
    "rescale": Function(js.rescale, "sc", lambda x, r, n: [c * r[0] ** k for k, c in enumerate(x)]),
    "pade": Function(lambda x: jnp.concatenate(js.pade(x, 2, 2)), "g", _pade),
}

# What docs/accuracy.md says of each function.
# These are right whatever the span of the coefficients.
ANY_SPAN = (
    *list(FUNCTIONS)[: list(FUNCTIONS).index("prod")],
    "evaluate",
    "rescale",
)
# These take differences of exponentials, which may lose a few digits before a slower way takes
# over. That acts like an absolute error in the constant term.
EXPONENTIAL = {float: ("sinh", "cosh", "tanh", "log1p_exp")}
EXPONENTIAL[complex] = (*EXPONENTIAL[float], "sin", "cos", "tan")
# These are chains. The series on the way must not overflow, nor span more than the range.
ON_THE_WAY = {
    "log1p_exp": lambda x, n: [_exp(_neg(x) if x[0].real > 0 else x, n)],
    "pow/series": lambda x, p, n: [_log(x, n), ref.mul(p, _log(x, n), n)],
    "compose": _partial_sums,
    "arcsin": _large_terms_of_slope(1, -1),
    "arccos": _large_terms_of_slope(1, -1),
    "arcsinh": _large_terms_of_slope(1, 1),
    "arccosh": _large_terms_of_slope(-1, 1),
}
