"""Each kind of rule inside a solver, and the solvers' derivatives, against whole expansions."""

import functools
import gc
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax
from jax.scipy import linalg, special

import jaxseries as js
from jaxseries import testing
from jaxseries._kernels.plan import platforms
from jaxseries._taylor.algebras.streams import Streams
from jaxseries._taylor.solvers import equation
from tests.sampling import by_scope, sampled, slow

N = 7
START = np.array([0.3, 0.7])
MATRIX = np.random.default_rng(0).normal(size=(2, 100)) / 20


def picard(f, x0, n=N):
    """Solves x' = f(x, t) by one `taylor` for each coefficient."""
    x, t = js.constant(x0, n), js.Series.variable(n).to_array()
    step = jax.jit(lambda x: js.integral(js.taylor(f, x, t)[..., :-1], x0))
    return functools.reduce(lambda x, _: step(x), range(n - 1), x)


def mass(x):
    return jnp.outer(x, x) + 2 * jnp.eye(2)


@jax.custom_jvp
def lambert(x):
    return lax.fori_loop(0, 20, lambda _, w: (w * w + x * jnp.exp(-w)) / (1 + w), x)


lambert.defjvps(lambda t, w, x: t * w / (x * (1 + w)))


@jax.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (x**3, x), lambda x, ct: (3 * x * x * ct,))


def layers(x, t):
    def layer(carry, w):
        total, h = carry
        return (total + h.sum() * t, jnp.sin(w * h[::-1])), h * w

    (total, h), ys = lax.scan(layer, (0.0, x), np.array([0.5, 1.5, -1.0]))
    return total + h + ys[1]


def doubled(x, t):
    return lax.while_loop(lambda y: y.sum() < 5, lambda y: y * (1 + x), x)


def spread(x):
    return (x @ MATRIX).reshape(10, 10)


# Each of their coefficients is computed once.
ONLINE = {
    "elementary": lambda x, t: jnp.tanh(x) * jnp.arcsin(x[::-1]) / jnp.sqrt(x + t) - jnp.log1p(x),
    "branches": lambda x, t: jnp.where(x > 0.5, jax.nn.softplus(x), abs(x - 1) * jnp.maximum(x, t)),
    "a solve": lambda x, t: jnp.linalg.solve(mass(x), jnp.cos(x * t)),
    "a scan": layers,
    "a rule that needs its result": lambda x, t: lambert(x) + special.erfinv(x) + cube(x),
    "a table": lambda x, t: special.gammaln(x) * jnp.sinc(x) + special.i1e(x + t),
    "a cond": lambda x, t: lax.cond(x[0] > 1, lambda x: jnp.sqrt(x - 1), jnp.exp, x),
    "large matrices": lambda x, t: (spread(x) @ spread(x + t))[0, :2] + jnp.convolve(x, x)[1:],
    "powers": lambda x, t: (x - 0.3) ** jnp.array([2.0, 1.5]) + x**x + 2**x + x**10.5 + x.prod(),
    "complex": lambda x, t: (
        jnp.arccosh(1j * x - 2) + jnp.tan(x + 1j) + jnp.arcsin(x + 2j) * x**0.5j
    ),
    "a triangle": lambda x, t: linalg.solve_triangular(mass(x), x * t + 1),
    "a checkpoint": lambda x, t: jax.checkpoint(lambda x: jnp.polyval(np.ones(4), x))(x),
}
# These take one expansion of a step for each coefficient.
REPEATED = {
    "a while_loop": doubled,
    "a factorization": lambda x, t: jnp.linalg.cholesky(mass(x))[1] + jnp.sort(x * t),
    "the library": lambda x, t: js.exp(x) + js.root(lambda y, z: y**3 - x[0] - z * y, 1.0, 3)[1:],
}


class RulesTest(testing.TestCase):
    def compare(self, f):
        x0 = START.astype(jax.eval_shape(f, START, 0.0).dtype)
        self.assert_close(js.ode(f, x0, N), picard(f, x0), rtol=1e-11, atol=1e-14)

    @sampled(ONLINE, quick=0, ci=5, always=["elementary"])
    def test_online(self, f):
        with mock.patch.object(Streams, "_on_the_terms_so_far", side_effect=AssertionError):
            self.compare(f)

    @sampled(REPEATED, quick=0)
    def test_repeated(self, f):
        self.compare(f)

    @sampled(["a solve", "a scan", "a table", "a while_loop"], quick=0, ci=2)
    def test_roots(self, name):
        f = (ONLINE | REPEATED)[name]
        y = js.root(lambda y, z: y - START - z * f(y, z), START + 0.1, N)
        moved = js.taylor(f, y, js.Series.variable(N).to_array())
        self.assert_close(y[:, 1:], moved[:, :-1], rtol=1e-11)

    @slow
    def test_sides_that_touch(self):
        """A body at rest on a one-sided spring falls into it: x = cos z - 1."""

        def fall(g):
            return js.ode(lambda s, t: (s[1], jnp.maximum(0, -s[0]) - g), (0.0, 0.0), 7)[0]

        exact = np.array([0, 0, -1 / 2, 0, 1 / 24, 0, -1 / 720])
        self.assert_close(jax.jit(lambda g: jax.jvp(fall, [g], [1.0]))(1.0), (exact, exact))
        free = np.array([0, 0, 1 / 2, 0, 0, 0, 0])
        self.assert_close(jax.vmap(fall)(np.array([1.0, -1])), np.stack([exact, free]))

    def test_a_switch_with_no_answer(self):
        found = js.ode(lambda s, t: (s[1], jnp.where(s[0] > 0, -1.0, 1.0)), (0.0, 0.0), 4)
        self.assertTrue(np.isnan(found).all())

    def test_a_root_on_the_branch_that_holds(self):
        found = js.root(lambda y, z: y + z * z - abs(y) / 2, 0.0, 4)
        self.assert_close(found, [0, 0, -2 / 3, 0])

    @slow
    def test_a_primitive_with_a_rule_alone(self):
        square_p = jax.extend.core.Primitive("square_for_solvers")
        square_p.def_abstract_eval(lambda x: x)
        js.register_taylor_rule(square_p, lambda x: x * x)
        found = js.root(lambda y, z: y - 1 - z * square_p.bind(y), 2.0, 5)
        self.assert_close(found, [1, 1, 2, 5, 14.0])
        js.register_taylor_rule(square_p, lambda x: 2 * x * x)
        found = js.root(lambda y, z: y - 1 - z * square_p.bind(y), 2.0, 5)
        self.assert_close(found, [1, 2, 8, 40, 224.0])

    @sampled(
        {"cpu": platforms.CPU, "gpu": platforms.GPU, "tpu": platforms.TPU},
        quick=0,
        ci=1,
        always=["cpu"],
    )
    def test_several_levels_on_each_plan(self, own):
        """1 / (1 - 2 c z + z^2) oscillates, and 1 / (1 - z / 2) is too steep to certify."""

        def solve(c, d):
            return js.ode(lambda x, t: (2 * c - 2 * d * t) * x * x, 1.0, 600)

        equation.forget_solvers()  # The same equation has been compiled for another plan.
        tiny = own.changed(online={"max_direct_terms": 8, "min_block": 8, "level_ratio": 2})
        with mock.patch.object(platforms, "CPU", tiny):
            found = jax.vmap(solve)(np.array([np.cos(1), 0.25]), np.array([1.0, 0]))
        k = np.arange(600)
        self.assert_close(found[0], np.sin(k + 1) / np.sin(1), atol=1e-8)
        self.assert_close(found[1], 0.5**k, rtol=1e-11, atol=0)


def riccati(p):
    """x' = a x^2 from x0, whose coefficient k is a^k x0^(k + 1)."""
    return js.ode(lambda x, t: p[0] * x * x, p[1], 5)


def catalan(p):
    """y = c + a z y^2, through a square root so that Newton's iteration has work to do."""
    return js.root(lambda y, z: jnp.sqrt(y - p[0] * z * y * y) - jnp.sqrt(p[1]), 1.0, 5) / np.array(
        [1, 1, 2, 5, 14]
    )


def closed_form(p):
    return jnp.stack([p[0] ** k * p[1] ** (k + 1) for k in range(5)])


def _looped(f):
    return lambda p: lax.scan(lambda p, _: (p + f(p)[3:] / 10, None), p, length=2)[0]


MODES = {
    "reverse": jax.jacrev,
    "forward": jax.jacfwd,
    "hessian": jax.hessian,
    "reverse twice": lambda f: jax.jacrev(jax.jacrev(f)),
    "forward inside reverse": lambda f: jax.jacrev(jax.jacfwd(f)),
    "of a batch": lambda f: jax.grad(lambda p: jax.vmap(f)(jnp.stack([p, p * p])).sum()),
    "of a checkpoint": lambda f: jax.jacrev(jax.checkpoint(f)),
    "twice in a scan": lambda f: jax.hessian(_looped(f)),
    "by taylor": lambda f: lambda p: js.taylor_coefficients(f, p, 3),
}


class DerivativesTest(testing.TestCase):
    @sampled(
        {f"{m} {f.__name__}": (MODES[m], f) for m in MODES for f in (riccati, catalan)},
        quick=0,
        ci=2,
        always=by_scope(quick=["reverse riccati"], ci=["reverse riccati", "reverse catalan"]),
    )
    def test_modes(self, mode, f):
        self.assert_close(jax.jit(mode(f))(START), mode(closed_form)(START), rtol=1e-10, atol=1e-13)

    @sampled(
        ["large matrices", "a cond", "a scan", "a solve", "powers", "a factorization"],
        quick=0,
        ci=1,
        always=by_scope(quick=[], ci=["large matrices"]),
    )
    def test_through_rules(self, name):
        f = (ONLINE | REPEATED)[name]
        solve = jax.jit(lambda x: js.ode(f, x, 5))
        steps = 1e-5 * np.eye(2)
        slopes = np.stack([solve(START + h) - solve(START - h) for h in steps], -1) / 2e-5
        self.assert_close(jax.jit(jax.jacrev(solve))(START), slopes, rtol=1e-6, atol=1e-8)

    @sampled([jax.grad, jax.jacfwd, lambda f: jax.grad(jax.grad(f))], quick=0)
    def test_a_parameter_that_one_unknown_lacks(self, mode):
        def second(t0):
            return js.ode(lambda x, t: (x[0] * jnp.sin(t), x[1] ** 2), (1.0, 1.0), 4, t0=t0)[0][2]

        exact = mode(lambda t: (jnp.sin(t) ** 2 + jnp.cos(t)) / 2)
        self.assert_close(jax.jit(mode(second))(0.3), exact(0.3))

    @slow
    def test_an_overflow_spoils_no_earlier_gradient(self):
        def pull(k):
            y, back = jax.vjp(lambda a: js.root(lambda y, z: y - a * z * jnp.exp(y), 0, 2100), 1.0)
            return y[k], back(jnp.zeros(2100).at[k].set(1))[0]

        values, slopes = jax.jit(jax.vmap(pull))(np.array([3, 700, 2000]))
        self.assert_close(slopes[:2], values[:2] * np.array([3, 700]))
        self.assertFalse(np.isfinite(slopes[2]))

    @slow
    def test_a_while_loop_has_forward_mode(self):
        slopes = [
            jax.jvp(lambda x, solve=solve: solve(doubled, x, 4), [START], [START])[1]
            for solve in (js.ode, picard)
        ]
        self.assert_close(*slopes)

    @slow
    def test_f_is_not_kept(self):
        def f(x, t):
            return abs(x) * t

        with self.assert_no_leaks():
            jax.grad(lambda a: js.ode(lambda x, t: a * abs(x), a, 3).sum())(1.0)
        js.ode(f, 1.0, 3)
        kept = weakref.ref(f)
        del f
        gc.collect()
        self.assertIsNone(kept())


if __name__ == "__main__":
    absltest.main()
