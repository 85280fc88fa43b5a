"""Branches hold for small z > 0, and zeros cancel."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax

import jaxseries as js
from jaxseries import testing
from tests.sampling import by_scope, draw, sampled, slow


def dip(t):
    return jnp.cos(t) - 1


def three(t):
    return jnp.stack([dip(t), 0 * t, dip(t) - t**4, -dip(t)])


DIP, ZERO, LINE = np.array([0, 0, -1 / 2, 0, 1 / 24]), np.zeros(5), np.array([0.0, 1, 0, 0, 0])
ONE, DEEPER = np.eye(5)[0], DIP - [0, 0, 0, 0, 1]
SINC = [1, 0, -1 / 6, 0, 1 / 120]
CASES = {
    "sin t / t": (lambda t: jnp.sin(t) / t, SINC),
    "abs": (lambda t: abs(dip(t)), -DIP),
    "sort": (lambda t: jnp.sort(three(t)), [DEEPER, DIP, ZERO, -DIP]),
    "a guard": (lambda t: jnp.where(t == 0, 1, jnp.sin(t) / jnp.where(t == 0, 1, t)), SINC),
    "reductions": (lambda t: jnp.stack([three(t).min(), three(t).max()]), [DEEPER, -DIP]),
    "modulus squared": (lambda t: abs(jnp.exp(1j * t) - 1) ** 2, -2 * DIP),
    "kinks": (
        lambda t: jnp.stack(
            [abs(-t), jnp.maximum(0, t), jnp.minimum(t, 0), jax.nn.relu(t), jnp.sign(t)]
        ),
        [LINE, LINE, ZERO, LINE, ONE],
    ),
    "more kinks": (
        lambda t: jnp.append(
            jnp.sort(jnp.stack([t, -t]) + t**3 - t**3), jnp.stack([t, t * t]).max()
        ),
        [-LINE, LINE, LINE],
    ),
    "a triple zero": (lambda t: (t - jnp.sin(t)) / t**3, [1 / 6, 0, -1 / 120, 0, 1 / 5040]),
    "a root": (lambda t: jnp.sqrt(dip(t) ** 2), -DIP),
    "a cube root": (lambda t: jnp.cbrt(-(t**3)), -LINE),
    "max and min": (
        lambda t: jnp.stack([jnp.maximum(dip(t), 0), jnp.minimum(dip(t), 0)]),
        [ZERO, DIP],
    ),
    "clip": (
        lambda t: jnp.stack([jnp.clip(dip(t), 0, 1), lax.clamp(-1.0, -dip(t), 0.0)]),
        [ZERO, ZERO],
    ),
    "where": (lambda t: jnp.where(dip(t) < 0, dip(t), 2 * dip(t)), DIP),
    "cond": (lambda t: lax.cond(dip(t) >= 0, lambda: 2 * dip(t), lambda: dip(t)), DIP),
    "indices": (
        lambda t: three(t)[jnp.append(jnp.argsort(three(t))[1], three(t).argmin())],
        [DIP, DEEPER],
    ),
    "top_k": (lambda t: lax.top_k(three(t), 3)[0], [-DIP, ZERO, DIP]),
    "cummax": (lambda t: lax.cummax(three(t)), [DIP, ZERO, ZERO, -DIP]),
    "sign": (lambda t: jnp.stack([jnp.sign(v) * abs(v) for v in (-t, dip(t))]), [-LINE, DIP]),
    "a jump": (lambda t: jnp.where(t == 0, 5, t), LINE),
    "a knot": (
        lambda t: jnp.interp(jnp.stack([t, -t]), jnp.array([-1.0, 0, 1]), jnp.array([0.0, 0, 1])),
        [LINE, ZERO],
    ),
    "whole edges": (
        lambda t: jnp.digitize(jnp.stack([dip(t), 0 * t, t]), jnp.arange(2, dtype=np.int8)),
        [ZERO, ONE, ONE],
    ),
    "sign bits": (lambda t: jnp.copysign(1, jnp.stack([dip(t), t, -0.0])), [-ONE, ONE, -ONE]),
    "a remainder at 0": (lambda t: jnp.fmod(dip(t), 2), DIP),
    "rounding functions": (
        lambda t: jnp.stack(
            [jnp.floor(-t), jnp.ceil(t**4), jnp.round(0.5 + t), (1 - t).astype(int), -t % 2]
        ),
        [-ONE, ONE, ONE, ZERO, 2 * ONE - LINE],
    ),
    "pooling": (
        lambda t: lax.reduce_window(three(t), -jnp.inf, lax.max, (2,), (2,), [(1, 1)]),
        [DIP, ZERO, -DIP],
    ),
    "the gradient of pooling": (
        lambda t: jax.grad(
            lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (4,), (1,), "VALID")[0]
        )(three(t)),
        [ZERO, ZERO, ZERO, ONE],
    ),
    "scatters": (lambda t: jnp.zeros(2).at[np.array([0, 0, 1, 1])].min(three(t)), [DIP, DEEPER]),
    "a loop's test": (
        lambda t: lax.while_loop(lambda y: y > 0, lambda y: y - 1, 3 + t),
        LINE - ONE,
    ),
    "a jump beyond the last term": (lambda t: jnp.sign(-(t**9)), -ONE),
    "ties by rounding": (
        lambda t: jnp.stack(
            [
                jnp.sign(jnp.sin(t + 0.7) ** 2 + jnp.cos(t + 0.7) ** 2 - 1),
                jnp.floor(jnp.sin(np.pi / 2 + t)),
                jnp.maximum(jnp.exp(t / 3) * jnp.exp(-t / 3) - 1 - t**4, 0),
            ]
        ),
        [ZERO, ZERO, ZERO],
    ),
    "tiny terms that are no rounding": (
        lambda t: jnp.stack(
            [jnp.sign(1e-20 * t - t * t), jnp.floor(jnp.cos(1e-9 * t)), 1.0 * (1 + 1e-20 * t > 1)]
        ),
        [ONE, ZERO, ONE],
    ),
    "a tie beside cancelled zeros": (
        lambda t: jnp.where(jnp.log(jnp.exp(jnp.sin(t) / t)) == jnp.sin(t) / t, t, 1),
        LINE,
    ),
    "zeros that rounding has spoilt": (
        lambda t: (jnp.exp(t + 0.3) * jnp.exp(-t - 0.3) - 1 + t**3) / t**3,
        ONE,
    ),
    "a guard against NaN": (lambda t: jnp.nan_to_num(jnp.log(t - 1)) + t, LINE),
    "an infinite mask beside a quotient": (
        lambda t: jnp.exp(np.array([0, -np.inf]) + 0 * t) * (jnp.sin(t) / t),
        [SINC, ZERO],
    ),
    "a pole that is cut off": (lambda t: jnp.minimum(1 / t, 1), ONE),
    "a platform's branch": (
        lambda t: lax.platform_dependent(t, cpu=dip, cuda=dip, tpu=dip, default=jnp.sin),
        DIP,
    ),
}


EXP = 1 / np.cumprod([1, *range(1, 11)])
# Each is positive for small z > 0, which only a late term shows.
FLAT = {
    "sin and tan": lambda t: jnp.tan(jnp.sin(t)) - jnp.sin(jnp.tan(t)),
    "their inverses": lambda t: jnp.arctan(jnp.arcsin(t)) - jnp.arcsin(jnp.arctan(t)),
    "Huygens' inequality": lambda t: 2 * jnp.sin(t) + jnp.tan(t) - 3 * t,
    "a product near 1": lambda t: 1 - jnp.cos(t) * jnp.cosh(t),
    "a sum of high powers": lambda t: t**40 + t**41,
    "a high power of a curve": lambda t: jnp.sin(t) ** 40,
    "a remainder by polyval": lambda t: jnp.exp(t) - jnp.polyval(EXP[::-1], t),
    "a remainder by powers": lambda t: jnp.exp(t) - (EXP * t ** jnp.arange(11)).sum(),
    "a remainder by dot": lambda t: jnp.exp(t) - EXP @ jnp.stack([t**k for k in range(11)]),
    "prod": lambda t: jnp.prod(t * jnp.ones(9)),
    "a counted loop": lambda t: lax.fori_loop(0, 9, lambda _, y: y * t, t),
    "the start of a loop": lambda t: lax.while_loop(lambda y: y > 0, lambda y: y - 1, t**7) * -1,
    "det": lambda t: jnp.linalg.det(t * jnp.eye(6)),
    "a power of a matrix": lambda t: jnp.linalg.matrix_power(t * jnp.eye(2), 7)[0, 0],
    "gammainc": lambda t: jax.scipy.special.gammainc(6.0, t),
}


def rotated(t):
    """Returns two orthogonal vectors."""
    return jnp.stack([jnp.cos(t), jnp.sin(t)]) / 3, jnp.stack([-jnp.sin(t), jnp.cos(t)]) * 0.7


IDENTITIES = {
    "Pythagoras": lambda t: jnp.sin(t) ** 2 + jnp.cos(t) ** 2 - 1,
    "the double angle": lambda t: jnp.sin(2 * t) - 2 * jnp.sin(t) * jnp.cos(t),
    "a binomial": lambda t: (t + 1) ** 2 - (t * t + 2 * t + 1),
    "a root": lambda t: jnp.sqrt(t * t + 1) ** 2 - t * t - 1,
    "tanh": lambda t: jnp.tanh(t) - (2 * jax.nn.sigmoid(2 * t) - 1),
    "a rotation": lambda t: jnp.einsum("i...,i...->...", *rotated(t)),
    "a sum along an axis": lambda t: jax.nn.softmax(jnp.stack([t, 2 * t, -t]), 0).sum(0) - 1,
}


class BranchTest(testing.TestCase):
    @sampled(CASES, quick=4, ci=9, always=["sin t / t", "abs"])
    def test_at_zero(self, f, expected):
        for n in by_scope(
            quick=[5], ci=[5, *draw([6, 12, 30], self._testMethodName, quick=0, ci=1)]
        ):
            actual = jax.jit(lambda x, n=n: js.taylor_coefficients(f, x, n))(0.0)
            self.assert_close(actual[..., :5], np.array(expected, float), atol=1e-15)

    @sampled(
        {
            "a pole behind a guard": lambda t: jnp.nan_to_num(t * (1 / t)),
            "a root in a comparison": lambda t: jnp.where(jnp.sqrt(t) > 0, 1.0, 1.01),
            "the sign of a root": lambda t: jnp.sign(jnp.sqrt(t)),
            "a pole from below": lambda t: jnp.minimum(1 / (0 - t), 2),
            "the angle at the origin": lambda t: jnp.arctan2(t, t),
            "a loop that never ends": lambda t: lax.while_loop(lambda y: y > 0, jnp.sin, t),
        },
        quick=1,
    )
    def test_what_cannot_be_decided_is_not_finite(self, f):
        self.assertFalse(np.isfinite(js.taylor_coefficients(f, 0.0, 3)[0]))

    @sampled(FLAT, quick=1, ci=6)
    def test_a_jump_looks_beyond_the_terms_asked_for(self, f):
        signs = jax.jit(lambda x: js.taylor_coefficients(lambda t: jnp.sign(f(t)), x, 2))(0.0)
        np.testing.assert_array_equal(signs, [1, 0])

    @sampled(
        {
            "a chain": (lambda x, t: jnp.hstack([1, x[:10], jnp.sign(x[10])]), 12),
            "a high power": (lambda x, t: jnp.stack([t**11, jnp.sign(x[0])]), 2),
        },
        quick=0,
    )
    def test_so_does_one_in_an_ode_at_rest(self, f, size):
        self.assert_close(js.ode(f, np.zeros(size), 3)[-1], [0, 1, 0])

    @sampled(IDENTITIES, quick=1, ci=3)
    def test_rounding_decides_no_sign_at_any_point(self, f):
        points = np.linspace(-2, 2, 2001, dtype=np.float32)
        signs = jax.jit(lambda x: js.taylor_coefficients(lambda t: jnp.sign(f(t)), x, 2))(points)
        np.testing.assert_array_equal(signs, 0)

    @slow
    def test_a_cube_root_has_a_slope_at_its_zero(self):
        def terms(x):
            return js.taylor_coefficients(lambda t: jnp.cbrt(t**3), x, 3)

        self.assert_close(jax.jit(jax.jacrev(terms))(0.0)[:2], [1, 0], atol=1e-15)

    @slow
    def test_a_root_that_runs_out_of_terms_has_no_wrong_slope(self):
        def terms(x):
            return js.taylor_coefficients(lambda t: jnp.cbrt(dip(jnp.expm1(dip(t))) ** 3), x, 6)

        slope = jax.jit(jax.jacrev(terms))(0.0)[3]
        self.assertTrue(np.isnan(slope) or np.isclose(slope, -0.5), slope)

    @slow
    def test_as_many_zeros_cancel_as_there_are(self):
        def arnold(x):
            top = jnp.sin(jnp.tan(x)) - jnp.tan(jnp.sin(x))
            return top / (jnp.arcsin(jnp.arctan(x)) - jnp.arctan(jnp.arcsin(x)))

        self.assert_close(js.taylor_coefficients(arnold, 0.0, 3), [1, 0, 5 / 3], atol=1e-9)
        staged = jax.jit(lambda x: js.taylor_coefficients(lambda t: jnp.sin(t) ** 12 / t**12, x, 3))
        self.assert_close(staged(0.0), [1, 0, -2], atol=1e-12)

    @slow
    def test_nested_zeros_cancel_only_if_they_move_together(self):
        def both(f):
            def in_y(x):
                return js.taylor_coefficients(lambda y: f(x, y), 0.0, 3)

            return jax.jit(lambda x: js.taylor_coefficients(in_y, x, 3))(0.0)

        exact = [[1, 0, -1 / 6], [0, -1 / 3, 0], [-1 / 6, 0, 1 / 20]]
        self.assert_close(both(lambda x, y: jnp.sin(x + y) / (x + y)), exact, atol=1e-14)
        self.assertTrue(np.isnan(both(lambda x, y: y / (x + y))).all())

    @slow
    def test_the_zeros_of_a_root_move_with_the_point(self):
        def terms(x):
            return js.taylor_coefficients(lambda t: jnp.sqrt(t * t) + (t * t) ** 1.5, x, 4)

        self.assert_close(jax.jit(jax.jacrev(terms))(0.0), [1, 0, 3, 0], atol=1e-15)

    def test_a_series_operand_is_not_extended(self):
        y = js.taylor(lambda t: jnp.sin(t) / t, [0, 1, 0, 0])
        np.testing.assert_allclose(y, [1, 0, -1 / 6, np.nan])

    @slow
    def test_gradients_follow_a_zero_that_moves(self):
        def terms(x):
            return js.taylor_coefficients(
                lambda t: jnp.sin(t) / t + abs(jnp.exp(1j * t) - 1) ** 2, x, 4
            )

        value, slope = jax.jit(lambda x: (terms(x), jax.jacrev(terms)(x)))(0.0)
        self.assert_close(slope[:3], value[1:] * np.arange(1, 4), atol=1e-15)


if __name__ == "__main__":
    absltest.main()
