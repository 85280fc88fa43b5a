"""Equations with a 0/0, or a root of 0, at the start."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled, slow

SINC = np.array([0, 1, 0, -1 / 18, 0, 29 / 5400])


def second_order(force, x0, n=6):
    return js.ode(lambda s, t: (s[1], force(*s, t)), (x0, jnp.zeros_like(x0)), n)[0]


def sinc(x0, rate=1.0):
    return js.ode(lambda x, t: rate * jnp.sin(x) / x, x0, 6)


def polytrope(x0):
    """Lane and Emden's equation, of index 3."""
    return second_order(lambda x, v, t: -2 * v / t - x**3, x0)


def thrown(force):
    return lambda v0: js.ode(lambda v, t: force(v, jnp.linalg.norm(v)), v0 * jnp.ones(2), 4)


CASES = {
    "sin x / x": (sinc, 0.0, SINC),
    "a singular point": (polytrope, 1.0, [1, 0, -1 / 6, 0, 1 / 40, 0]),
    "a square root": (
        lambda x0: second_order(lambda x, v, t: 2 - jnp.sqrt(x), x0, 5),
        0.0,
        [0, 0, 1, -1 / 6, 1 / 144],
    ),
    "drag from rest": (
        thrown(lambda v, speed: np.array([0, -1.0]) - v * speed),
        0.0,
        [[0, 0, 0, 0], [0, -1, 0, 1 / 3]],
    ),
    "a gate of Hodgkin and Huxley": (
        lambda v0: js.ode(lambda v, t: (v + 40) / (1 - jnp.exp(-(v + 40) / 10)), v0, 4),
        -40.0,
        [-40, 10, 5 / 2, 25 / 36],
    ),
    "a root at a 0/0": (
        lambda guess: js.root(lambda y, z: jnp.expm1(y) / y - 1 - z, guess, 4),
        0.1,
        [0, 2, -4 / 3, 10 / 9],
    ),
}


class SingularTest(testing.TestCase):
    @sampled(CASES, quick=0, ci=3, always=["a singular point"])
    def test_values(self, solve, start, exact):
        self.assert_close(jax.jit(solve)(start), np.array(exact, float), rtol=1e-9, atol=1e-12)

    @slow
    def test_outside_jit_any_quotient_cancels(self):
        """Friction from rest, whose direction is that of the motion that it slows."""
        found = thrown(lambda v, speed: np.array([3, -4.0]) - v / speed)(0.0)
        self.assert_close(found, np.outer([2.4, -3.2], [0, 1, 0, 0]), atol=1e-9)

    @slow
    def test_each_row_takes_its_own_way_and_has_its_own_derivative(self):
        starts = np.array([0.0, 1.0])
        values, slopes = jax.jit(jax.vmap(lambda x: (sinc(x), jax.jacrev(sinc, 1)(x, 1.0))))(starts)
        self.assert_close(values[0], SINC, atol=1e-12)
        self.assert_close(values[1], js.ode(lambda x, t: jnp.sinc(x / np.pi), 1.0, 6))
        self.assert_close(slopes, values * np.arange(6), atol=1e-12)  # The rate scales time.

    @slow
    def test_checkify_reports_nothing(self):
        self.assertIsNone(jax.jit(checkify.checkify(sinc))(0.0)[0].get())

    @slow
    def test_several_solutions_are_nan(self):
        self.assertTrue(np.isnan(js.ode(lambda x, t: jnp.sqrt(x), 0.0, 30)[2:]).all())


if __name__ == "__main__":
    absltest.main()
