"""Every public op, with arguments and an independent implementation. It drives most tests."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import jaxseries as js
from jaxseries import tensor
from tests import reference as ref


class Op(NamedTuple):
    """A row of the table.

    `kinds` has a letter per argument: s is a series with constant term 0.6, S one with 1.6, z one
    that starts 0, 1, and e one that is close to exp; c is a scalar, and m a (4, 3) matrix. A batch
    comes before those axes.
    """

    call: Callable
    kinds: str
    naive: Callable
    solves: bool = False  # Whether it takes n= and method=.
    complex_ok: bool = True
    differentiable: bool = True

    def arguments(self, n=5, batch=(), dtype=np.float64, seed=0):
        """Returns well-conditioned arguments. The seed may be a random generator."""
        rng = np.random.default_rng(seed)

        def make(kind):
            shape = (*batch, *{"c": (), "m": (4, 3)}.get(kind, (n,)))
            x = rng.uniform(-1, 1, shape)
            if np.issubdtype(dtype, np.complexfloating):
                x = x + 1j * rng.uniform(-1, 1, shape)
            if kind in "sSz":
                x = x * 0.3 / (1 + np.arange(n)) ** 2
                x[..., :1] += {"s": 0.6, "S": 1.6, "z": 0}[kind]
                x[..., 1:2] += kind == "z"
            if kind == "e":
                x = (1 + x / 50) * special.rgamma(1 + np.arange(n))
            return jnp.asarray(x, dtype)

        return tuple(map(make, self.kinds))


def on_lists(f):
    """Lets a function of lists of coefficients, and of their number, take arrays."""

    def naive(*args):
        lists = [list(a) if a.ndim else a for a in args]
        return jnp.stack([jnp.asarray(c, args[0].dtype) for c in f(*lists, len(args[0]))])

    return naive


def by_cauchy(f):
    """Returns the series of f(x), from Cauchy's integral over the circle of radius 1/2."""

    def naive(x):
        powers = (np.exp(2j * np.pi / 64 * np.arange(64)) / 2)[:, None] ** np.arange(len(x))
        y = f(powers @ x) @ (1 / powers) / 64
        return y if jnp.iscomplexobj(x) else y.real

    return naive


def _erf(x):
    """The Maclaurin series, since JAX has no complex erf."""
    terms = [(-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(24)]
    return 2 / math.sqrt(math.pi) * x * jnp.polyval(np.array(terms[::-1]), x * x, unroll=1)


def _exp(x, n):
    return ref.exp(x, n, jnp.exp(x[0]))


def _log1p(x, shift, n):
    return ref.log(ref.one_plus(x, shift, n + shift), n + shift, 0)[shift:]


def pinned(x):
    """Returns x with a constant term of exactly 0, whatever a finite difference did to it."""
    return jnp.where(np.arange(x.shape[-1]).reshape((1,) * (x.ndim - 1) + (-1,)) > 0, x, 0)


def _pade(x):
    tail = jnp.linalg.solve(jnp.array([[x[2], x[1]], [x[3], x[2]]]), -x[3:5])
    denominator = jnp.concatenate([jnp.ones(1, x.dtype), tail])
    return jnp.convolve(x, denominator)[:3], denominator


def _ramp(x, shift=0):
    return jnp.arange(len(x)).astype(x.dtype) + shift


def _factorials(x):
    return np.array([math.factorial(k) for k in range(len(x))], x.dtype)


def _delayed(x):
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(2, 0)])


def _matmul(x, y):
    s, t = js.Series(js.stack([x, y], -2)), js.Series(js.stack([y, x], -2))
    return (s[..., None, :] @ t[..., None])[..., 0, 0].to_array()


def _solver(call, kinds, naive):
    return Op(call, kinds, on_lists(naive), solves=True)


def _elementary(name, kinds="s"):
    f = _erf if name == "erf" else getattr(jnp, name)
    return Op(getattr(js, name), kinds, by_cauchy(f), solves=True)


SERIES_OPS = {
    "constant": Op(lambda a: js.constant(a, 3), "c", lambda a: jnp.array([a, 0, 0])),
    "add": Op(js.add, "ss", jnp.add),
    "sub": Op(js.sub, "ss", jnp.subtract),
    "neg": Op(js.neg, "s", jnp.negative),
    "add_scalar": Op(js.add_scalar, "sc", lambda x, a: x.at[0].add(a)),
    "ldexp": Op(lambda x: js.ldexp(x, -3), "s", lambda x: x / 8),
    "add_shifted": Op(
        lambda y, x: js.add_shifted(y, x, 2, sign=-1, exponent=1),
        "ss",
        lambda y, x: y.at[2:].add(-2 * x[:-2]),
    ),
    "low": Op(lambda x: js.low(x, 3), "s", lambda x: x[:3]),
    "high": Op(lambda x: js.high(x, 2), "s", lambda x: x[2:]),
    "derivative": Op(js.derivative, "s", lambda x: (_ramp(x) * x)[1:]),
    "derivative/high": Op(
        lambda x: js.derivative(x, 2, normalized=True),
        "s",
        lambda x: (_ramp(x) * _ramp(x, -1) / 2 * x)[2:],
    ),
    "stack": Op(lambda x, y: js.stack([x, y], -2), "ss", lambda x, y: jnp.stack([x, y])),
    "stack/matmul": Op(_matmul, "ss", on_lists(lambda x, y, n: ref.mul(x, [2 * c for c in y], n))),
    "where": Op(lambda x, y: js.where(False, x, y), "ss", lambda x, y: y),
    "integral": Op(js.integral, "sc", lambda x, c: jnp.append(c, x / _ramp(x, 1))),
    "derivative_shift": Op(lambda x: js.derivative_shift(x, 2), "s", lambda x: x * _ramp(x, 2)),
    "integral_shift": Op(lambda x: js.integral_shift(x, 2), "s", lambda x: x / _ramp(x, 2)),
    "to_derivatives": Op(js.to_derivatives, "s", lambda x: x * _factorials(x)),
    "from_derivatives": Op(js.from_derivatives, "s", lambda x: x / _factorials(x)),
    "mul": _solver(js.mul, "ss", ref.mul),
    "sqr": _solver(js.sqr, "s", lambda x, n: ref.mul(x, x, n)),
    "inv": _solver(js.inv, "s", lambda x, n: ref.div([1], x, n)),
    "div": _solver(js.div, "ss", ref.div),
    "div/zeros": Op(
        lambda a, b: js.div(_delayed(a), _delayed(b))[..., :-2], "ss", on_lists(ref.div)
    ),
    "log": _solver(js.log, "s", lambda x, n: ref.log(x, n, jnp.log(x[0]))),
    "exp": _solver(js.exp, "s", _exp),
    "sqrt": _solver(js.sqrt, "s", lambda x, n: ref.power(x, 0.5, n, jnp.sqrt(x[0]))),
    "rsqrt": _solver(js.rsqrt, "s", lambda x, n: ref.power(x, -0.5, n, x[0] ** -0.5)),
    "pow": _solver(js.pow, "sc", lambda x, p, n: ref.power(x, p, n, x[0] ** p)),
    "pow/zeros": Op(
        lambda x: js.pow(_delayed(x), np.float32(0.5).astype(x.dtype))[..., 1:-1],
        "s",
        on_lists(lambda x, n: ref.power(x, 0.5, n, jnp.sqrt(x[0]))),
    ),
    "pow/whole": _solver(
        lambda x, **k: js.pow(x, 7, **k), "s", lambda x, n: ref.power(x, 7, n, x[0] ** 7)
    ),
    "pow/series": _solver(
        lambda x, p, **k: js.pow(x, js.Series(p), **k).coeffs,
        "ss",
        lambda x, p, n: _exp(ref.mul(p, ref.log(x, n, jnp.log(x[0])), n), n),
    ),
    "mul1p": _solver(
        lambda x, y, **k: js.mul1p(x, y, 2, **k),
        "ss",
        lambda x, y, n: ref.mul(x, ref.one_plus(y, 2, n), n),
    ),
    "div1p": _solver(
        lambda a, b, **k: js.div1p(a, b, 1, **k),
        "ss",
        lambda a, b, n: ref.div(a, ref.one_plus(b, 1, n), n),
    ),
    "inv1p": _solver(
        js.inv1p, "s", lambda x, n: ref.div([-c for c in x], ref.one_plus(x, 0, n), n)
    ),
    "inv1p/shifted": _solver(
        lambda x, **k: js.inv1p(x, 2, **k),
        "s",
        lambda x, n: ref.div([1], ref.one_plus(x, 2, n + 2), n + 2)[2:],
    ),
    "log1p": _solver(
        js.log1p, "s", lambda x, n: ref.log(ref.one_plus(x, 0, n), n, jnp.log1p(x[0]))
    ),
    "log1p/shifted": _solver(lambda x, **k: js.log1p(x, 2, **k), "s", lambda x, n: _log1p(x, 2, n)),
    "expm1": _solver(js.expm1, "s", lambda x, n: [jnp.expm1(x[0]), *_exp(x, n)[1:]]),
    "expm1/shifted": _solver(
        lambda x, **k: js.expm1(x, 2, sign=-1, **k),
        "s",
        lambda x, n: ref.exp(ref.shifted([-c for c in x], 2), n + 2, 1.0)[2:],
    ),
    "log1p_exp": Op(js.log1p_exp, "s", by_cauchy(lambda x: jnp.log1p(jnp.exp(x))), solves=True),
    "log1p_exp/shifted": _solver(
        lambda x, **k: js.log1p_exp(x, 1, **k), "s", lambda x, n: _log1p(_exp(x, n), 1, n)
    ),
    **{name: _elementary(name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _elementary(name) for name in ("arcsin", "arccos", "arctan", "arcsinh", "arctanh")},
    "tanh/far": _elementary("tanh", "S"),
    "arccosh": _elementary("arccosh", "S"),
    "erf": _elementary("erf"),
    "compose": _solver(js.compose, "ss", ref.compose),
    "revert": _solver(lambda f, **k: js.revert(pinned(f), **k), "z", ref.revert),
    "recenter": _solver(js.recenter, "sc", lambda x, a, n: ref.compose(x, [a, 1], n)),
    "prod": _solver(
        lambda x, y, **k: js.prod(jnp.stack([x, y, x]), **k),
        "ss",
        lambda x, y, n: ref.mul(ref.mul(x, y, n), x, n),
    ),
    "evaluate": Op(js.evaluate, "sc", lambda x, z: jnp.polyval(x[::-1], z)),
    "rescale": Op(js.rescale, "sc", on_lists(lambda x, r, n: [c * r**k for k, c in enumerate(x)])),
    "pade": Op(lambda x: js.pade(x, 2, 2), "e", _pade),
    "taylor": Op(
        lambda x: js.taylor(lambda v: v * jnp.exp(v), x),
        "s",
        by_cauchy(lambda v: v * jnp.exp(v)),
    ),
    "taylor_coefficients": Op(
        lambda c: js.taylor_coefficients(jnp.exp, c, 3),
        "c",
        lambda c: jnp.exp(c) / jnp.array([1, 1, 2], c.dtype),
    ),
    "ode": Op(
        lambda c: js.ode(lambda x, t: x * x, c, 4),
        "c",
        lambda c: jnp.stack([c, c**2, c**3, c**4]),
    ),
    "root": Op(
        lambda c: js.root(lambda y, z: y - c - z * y * y, c, 4),
        "c",
        lambda c: jnp.stack([c, c**2, 2 * c**3, 5 * c**4]),
    ),
}


# They run a function that is given to them.
SOLVERS = ("ode", "root")


def _argmax(x):
    return jax.nn.one_hot(x.argmax(0), 4, dtype=x.dtype).T


def _softmax(x):
    return jnp.exp(x) / jnp.exp(x).sum(1, keepdims=True)


TENSOR_OPS = {
    "flat": Op(lambda x: tensor.flat(x, order="F"), "m", lambda x: x.T.ravel()),
    "moddims": Op(
        lambda x: tensor.moddims(x, (2, 6), order="F"), "m", lambda x: x.T.reshape(6, 2).T
    ),
    "tile_as": Op(lambda x: tensor.tile_as(x, (2, 8, 9)), "m", lambda x: jnp.tile(x, (2, 2, 3))),
    "sum_as": Op(
        lambda x: tensor.sum_as(x, (2, 1)), "m", lambda x: (x[:2] + x[2:]).sum(1, keepdims=True)
    ),
    "constant_as": Op(lambda c: tensor.constant_as(c, (4, 3)), "c", lambda c: jnp.full((4, 3), c)),
    "as_scalar": Op(lambda x: tensor.as_scalar(x[1:2, 2:]), "m", lambda x: x[1, 2]),
    "scale": Op(tensor.scale, "cm", jnp.multiply),
    "dot": Op(tensor.dot, "mm", lambda x, y: (x * y).sum()),
    "norm2": Op(tensor.norm2, "m", lambda x: (jnp.abs(x) ** 2).sum()),
    "norm": Op(tensor.norm, "m", jnp.linalg.norm),
    "max_as": Op(
        lambda x: tensor.max_as(x, (1, 3)), "m", lambda x: x.max(0, keepdims=True), complex_ok=False
    ),
    "argmax_as": Op(
        lambda x: tensor.argmax_as(x, (3,)), "m", _argmax, complex_ok=False, differentiable=False
    ),
    "softmax_as": Op(lambda x: tensor.softmax_as(x, (4, 1)), "m", _softmax),
}

OPS = SERIES_OPS | TENSOR_OPS


def ops(keep=lambda name, op: True, table=OPS):
    """Returns the rows of the table that `keep` accepts."""
    return {name: op for name, op in table.items() if keep(name, op)}


def loss(f):
    """Returns a real scalar that depends on every entry of f's result, and not linearly."""

    def scalar(*args):
        y = jnp.concatenate([v.ravel() for v in jax.tree.leaves(f(*args))])
        return jnp.sin(y * (1 / np.arange(1, y.size + 1)).astype(y.dtype)).real.sum()

    return scalar


def with_gradient(f, argnums=None):
    def both(*args):
        every = tuple(range(len(args)))
        return f(*args), jax.grad(loss(f), every if argnums is None else (argnums,))(*args)

    return both


def with_pullback(f):
    """Returns f's value, and the pullback of that value, which keeps the batch rows apart."""

    def both(*args):
        value, pull = jax.vjp(f, *args)
        return value, pull(value)

    return both
