"""The functions of wide numbers, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from jaxseries._numbers import wide
from jaxseries._wide.primitive import widely
from tests.sampling import sampled

ANY, SMALL, MODERATE = (-(10**6), 10**6), (-(10**6), -1), (-200, 20)
# Each with its reference, the range of its operands' exponents, and whether they may be negative.
FUNCTIONS = {
    "arithmetic": (lambda x, y: (x + y) * x / y**3, lambda x, y: (x + y) * x / y**3, ANY, False),
    "extremes": (lambda x, y: jnp.stack([x, y]).max(0) * jnp.minimum(x, y / 2), None, ANY, True),
    "roots": (
        lambda x, y: lax.rsqrt(x) * jnp.cbrt(y),
        lambda x, y: mp.cbrt(y) / x**0.5,
        ANY,
        False,
    ),
    "exp": (lambda x, y: jnp.exp(x), lambda x, y: mp.exp(x), MODERATE, True),
    "exp2": (lambda x, y: lax.pow(jnp.full_like(x, 2), x), lambda x, y: 2**x, MODERATE, True),
    "expm1": (lambda x, y: jnp.expm1(x), lambda x, y: mp.expm1(x), MODERATE, True),
    "sinh": (
        lambda x, y: jnp.sinh(x) * jnp.cosh(y),
        lambda x, y: mp.sinh(x) * mp.cosh(y),
        MODERATE,
        True,
    ),
    "logistic": (lambda x, y: lax.logistic(x), lambda x, y: 1 / (1 + mp.exp(-x)), MODERATE, True),
    "log": (
        lambda x, y: jnp.log(x) * jnp.log1p(y),
        lambda x, y: mp.log(x) * mp.log1p(y),
        ANY,
        False,
    ),
    "asinh": (
        lambda x, y: jnp.arcsinh(x) * jnp.arctan(y),
        lambda x, y: mp.asinh(x) * mp.atan(y),
        ANY,
        True,
    ),
    "sin": (lambda x, y: jnp.sin(x) * lax.erf(y), lambda x, y: mp.sin(x) * mp.erf(y), SMALL, True),
    "atan2": (jnp.arctan2, mp.atan2, ANY, True),
}


def draw(rng, ends, signed, dtype):
    exponents = [rng.integers(*np.clip(ends, -most, most), 40) for most in (3, 30, 200, 10**6)]
    mantissas = rng.uniform(1, 2, 160) * rng.choice([1, -1 if signed else 1], 160)
    return wide.of(mantissas.astype(dtype), np.concatenate(exponents).astype(np.int32) + wide.BIAS)


def exactly(x):
    pairs = zip(x.mantissa.tolist(), x.exponent.tolist(), strict=True)
    return [mp.mpmathify(m) * mp.ldexp(1, e - wide.BIAS) for m, e in pairs]


class FunctionsTest(parameterized.TestCase):
    def check(self, f, reference, xs, tolerance):
        found = exactly(jax.jit(lambda *xs: widely(f, xs))(*xs))
        with mp.workdps(40):
            for y, *args in zip(found, *map(exactly, xs), strict=True):
                self.assertLess(abs(y / reference(*args) - 1), tolerance, args)

    @sampled(
        {f"{name} {t.__name__}": (name, t) for t in (np.float32, np.float64) for name in FUNCTIONS},
        quick=5,
        always=["arithmetic float64"],
    )
    def test_right_to_a_few_roundings(self, name, dtype):
        f, reference, *form = FUNCTIONS[name]
        reference = reference or (lambda x, y: max(x, y) * min(x, y / 2))
        xs = [draw(np.random.default_rng(seed), *form, dtype) for seed in range(2)]
        self.check(f, reference, xs, 16 * np.finfo(dtype).eps)

    @parameterized.parameters(np.float32, np.float64)
    def test_a_large_power_keeps_its_digits(self, dtype):
        rng = np.random.default_rng(0)
        xs = draw(rng, (-200, 200), False, dtype), draw(rng, (-5, 17), True, dtype)
        self.check(lax.pow, mp.power, xs, 1500 * np.finfo(dtype).eps)

    def test_erfc_far_out(self):
        self.check(lax.erfc, mp.erfc, [wide.of(np.array([-30.0, 1, 20, 25, 30, 1000]))], 1e-13)

    def test_zero_inf_nan_and_the_ends_of_the_range(self):
        x = np.array([0, np.inf, -np.inf, np.nan, 1e9, -1e9])
        for f in (jnp.exp, jnp.sqrt, jnp.log, lambda x: 1 / x + 0 * x, lambda x: x**2.5, jnp.sinh):
            np.testing.assert_allclose(wide.plain(widely(f, [x])), f(jnp.asarray(x)), rtol=1e-14)


if __name__ == "__main__":
    absltest.main()
