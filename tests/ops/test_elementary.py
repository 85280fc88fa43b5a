"""The elementary functions, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled, slow

N = 64


def cauchy(f, x, n=N, radius=0.25, points=256):
    """Returns the coefficients of f(x(z)) from its values on a circle, to 30 digits."""
    with mpmath.workdps(150):
        roots = mpmath.unitroots(points)
        x = [mpmath.mpmathify(c) for c in x]
        values = [f(sum(c * (radius * w) ** j for j, c in enumerate(x))) for w in roots]
        sums = (
            mpmath.fdot(values, [roots[-j * k % points] for j in range(points)]) for k in range(n)
        )
        out = np.array([complex(s / points / mpmath.mpf(radius) ** k) for k, s in enumerate(sums)])
    return out if any(isinstance(c, mpmath.mpc) for c in x) else out.real


FUNCTIONS = (
    "sqrt",
    "erf",
    *(a + f + h for a in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")),
)

CUTS = {
    **{f: (getattr(js, f), getattr(jnp, f)) for f in (*FUNCTIONS[8:], "log", "log1p", "sqrt")},
    "rsqrt": (js.rsqrt, lambda x: 1 / jnp.sqrt(x)),
    "pow": (lambda x: js.pow(x, 0.5), lambda x: jnp.power(x, 0.5)),
    "taylor": (lambda x: js.taylor(jax.lax.rsqrt, x), jax.lax.rsqrt),
}


class ElementaryTest(testing.TestCase):
    def assert_accurate(self, actual, exact):
        """A coefficient may be small by cancellation, so its neighbours set the scale."""
        size = np.abs(np.pad(exact, 1))
        scale = np.maximum.reduce([size[:-2], size[1:-1], size[2:]])
        self.assertLess((np.abs(np.asarray(actual) - exact) / scale).max(), 1e-11)

    @sampled(
        {f"{name} {shift}": (name, shift) for name in FUNCTIONS for shift in (0, 0.3j)},
        quick=3,
        ci=8,
    )
    def test_against_mpmath(self, name, imaginary):
        x = np.array([1.8 if name == "arccosh" else 0.4, 0.5, 0.25]) + imaginary
        exact = cauchy(getattr(mpmath, name.replace("arc", "a")), x)
        self.assert_accurate(getattr(js, name)(x, n=N), exact)

    @sampled([-0.5, 2.5, -7, 0.3 + 1j], quick=1)
    def test_powers_against_mpmath(self, p):
        x = np.array([0.8, 0.5, 0.25], type(p + 0.0))
        self.assert_accurate(js.pow(x, p, n=N), cauchy(lambda v: v**p, x))

    @parameterized.parameters(30, -30)
    def test_tanh_keeps_its_tiny_coefficients(self, at):
        self.assert_close(js.tanh([at, 1], n=8), cauchy(mpmath.tanh, [at, 1], 8), rtol=1e-12)

    @slow
    def test_large_constant_terms(self):
        self.assert_close(js.tanh([1000, 1], n=8), [1] + [0] * 7)
        self.assert_close(jax.grad(lambda x: js.tanh(x, n=8).sum())(jnp.array([1000.0, 1])), [0, 0])
        self.assert_close(js.log1p_exp([1000, 1, 0]), [1000, 1, 0])
        self.assert_close(js.arcsinh([1e200, 1e200, 0])[1:], [1, -0.5])
        self.assert_close(js.erf([10, 1], n=8), cauchy(mpmath.erf, [10, 1], 8), rtol=1e-12)

    @sampled(list(CUTS), quick=0)
    def test_on_a_cut_the_series_follows_the_value(self, name):
        f, plain = CUTS[name]
        points = np.array(
            [
                complex(*(v, zero)[::order])
                for v in (-3, -0.5, 0.5, 3)
                for zero in (0.0, -0.0)
                for order in (1, -1)
            ]
        )
        # Step off each axis to the side whose values are continuous with the point's own.
        sides = points + np.where(points.imag == 0, 1j, 1) * np.array([[1e-12], [-1e-12]])
        beside = sides[np.abs(plain(sides) - plain(points)).argmin(0), np.arange(len(points))]

        def series_and_slope(at):
            x = jnp.stack([at, 1, 0.5, 0])
            return f(x), jax.jacrev(f, holomorphic=True)(x)[:, 0]

        actual, expected = map(jax.jit(jax.vmap(series_and_slope)), (points, beside))
        self.assert_close(actual[0][:, 0], plain(points))
        self.assert_close(actual, expected, rtol=1e-9, atol=1e-9)

    @slow
    def test_parity_gives_exact_zeros(self):
        for f in (js.sin, js.tan, js.tanh, js.arctan, js.erf):
            self.assertFalse(f([0, 1], n=8)[::2].any(), f.__name__)

    @sampled(["fft", "auto"], quick=0)
    def test_identities_at_length(self, method):
        x = self.random_series(9000, constant=0.3) * 0.3 / (1 + np.arange(9000)) ** 2
        self.assert_close(js.arctan(js.tan(x, method=method), method=method), x, atol=1e-14)


if __name__ == "__main__":
    absltest.main()
