"""Every op takes wide series. Scaled far out of range, it gives the plain result so scaled."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest

import jaxseries as js
from jaxseries import Series, testing
from tests.op_table import SERIES_OPS, loss, with_gradient
from tests.sampling import by_scope, sampled


def _up(x):
    return js.add_shifted(Series(np.zeros(1, x.dtype), x.known + 2), x, 2)


def _pinned(x):
    return js.integral(js.derivative(x))


# The table's calls that only take arrays, written for a Series.
CALLS = {
    "stack": lambda x, y: js.stack([x, y]),
    "stack/matmul": lambda x, y: js.stack([x, y]) @ js.stack([y, x]),
    "div/zeros": lambda a, b: js.low(_up(a) / _up(b), 5),
    "pow/zeros": lambda x: js.high(js.low(js.pow(_up(x), np.float32(0.5)), 6), 1),
    "pow/series": js.pow,
    "compose": lambda f, g: js.compose(f, g, polynomial=True),
    "recenter": lambda x, a: js.recenter(x, a, polynomial=True),
    "revert": lambda f: js.revert(_pinned(f)),
    "prod": lambda x, y: js.prod(js.stack([x, y, x])),
}
# These commute with z -> rz. The others are linear in their series, or get neither scaling.
TILTED = """mul sqr inv div log exp sqrt rsqrt pow pow/whole pow/series inv1p log1p expm1 log1p_exp
sin cos tan sinh cosh tanh tanh/far arcsin arccos arctan arcsinh arctanh arccosh erf prod pade
taylor stack/matmul add_scalar"""
LINEAR = """add sub neg ldexp add_shifted low high derivative derivative/high stack where rescale
derivative_shift integral_shift to_derivatives from_derivatives recenter"""
TABLE = {name: op for name, op in SERIES_OPS.items() if set(op.kinds) & set("sSze")}


def scalings(name, dtype):
    """Returns a map that takes a series out of range, and its inverse."""
    r = 2.0 ** (-100 if jnp.finfo(dtype).bits == 32 else -900)
    if name in TILTED.split():
        return lambda s: js.rescale(s, r), lambda s: js.rescale(s, 1 / r)
    shift = 10**6 * (name in LINEAR.split())
    return lambda s: js.ldexp(s, -shift), lambda s: js.ldexp(s, shift)


def widely(name, dtype):
    op, (there, back) = TABLE[name], scalings(name, dtype)

    def f(*xs):
        args = [
            x if kind == "c" else there(js.wide(x)) for x, kind in zip(xs, op.kinds, strict=True)
        ]
        out = CALLS.get(name, op.call)(*args)
        if name == "pade":
            return tuple(back(y).stored for y in out)
        return back(out).to_array() if isinstance(out, Series) else out

    return f


class WideTest(testing.TestCase):
    def check(self, name, dtype, transform, rtol, **options):
        args = TABLE[name].arguments(dtype=dtype, **options)
        actual, expected = (
            jax.jit(transform(f))(*args) for f in (widely(name, dtype), TABLE[name].call)
        )
        self.assert_close(actual, expected, rtol=rtol, atol=rtol)

    @sampled(list(TABLE), quick=0, ci=4, always=["inv"])
    def test_value_and_gradient(self, name):
        self.check(name, np.float64, with_gradient, 1e-10)

    @sampled(list(TABLE), quick=1)
    def test_lowers_with_the_plain_types(self, name):
        args, forms = TABLE[name].arguments(), (widely(name, np.float64), TABLE[name].call)
        wide, plain = (jax.jit(f).trace(*args) for f in forms)
        self.assertEqual(wide.lower().out_info, plain.out_info)

    @sampled(list(TABLE), quick=0, ci=2, always=by_scope(quick=[], ci=["erf"]))
    def test_complex_float32_under_vmap(self, name):
        self.check(name, np.complex64, jax.vmap, 2e-4, batch=(2,))

    @sampled(list(TABLE), quick=0, ci=1)
    def test_hessian(self, name):
        self.check(name, np.float64, lambda f: jax.hessian(loss(f)), 1e-9)


if __name__ == "__main__":
    absltest.main()
