"""Removable singularities, and sides that touch or cross."""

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
DEEPER = DIP - [0, 0, 0, 0, 1]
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
        [-LINE, ZERO, ZERO, LINE, ZERO],
    ),
    "more kinks": (
        lambda t: jnp.append(
            jnp.sort(jnp.stack([t, -t]) + t**3 - t**3), jnp.stack([t, t * t]).max()
        ),
        [LINE, -LINE, [0, 0.5, 0.5, 0, 0]],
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
    "a jump": (lambda t: jnp.where(t == 0, 5, t), [5, 1, 0, 0, 0]),
}


class BranchTest(testing.TestCase):
    @sampled(CASES, quick=4, always=["sin t / t", "abs"])
    def test_at_zero(self, f, expected):
        for n in by_scope(
            quick=[5], ci=[5, *draw([6, 12, 30], self._testMethodName, quick=0, ci=1)]
        ):
            actual = jax.jit(lambda x, n=n: js.taylor_coefficients(f, x, n))(0.0)
            self.assert_close(actual[..., :5], np.array(expected, float), atol=1e-15)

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
