"""The Taylor rule of each elementwise primitive, against mpmath. Every run checks them all."""

import jax
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxseries as js
from jaxseries import testing

TERMS = 4
_SAME_NAME = "exp expm1 log log1p sqrt cbrt erf erfc sin cos tan sinh cosh tanh asin acos atan"

# A family is one program.
FAMILIES = {
    "elementary": {
        **{name: (getattr(lax, name), getattr(mp, name)) for name in _SAME_NAME.split()},
        "asinh": (lax.asinh, mp.asinh),
        "acosh": (lambda x: lax.acosh(1 + x), lambda x: mp.acosh(1 + x)),
        "atanh": (lax.atanh, mp.atanh),
        "atan2": (lambda x: lax.atan2(x, x - 1), lambda x: mp.atan2(x, x - 1)),
        "exp2": (lax.exp2, lambda x: 2**x),
        "logistic": (lax.logistic, mp.sigmoid),
        "rsqrt": (lax.rsqrt, lambda x: x**-0.5),
    },
    "special": {
        "digamma": (lax.digamma, mp.digamma),
        "polygamma": (lambda x: lax.polygamma(2.0, x), lambda x: mp.polygamma(2, x)),
        "lgamma": (lax.lgamma, mp.loggamma),
        "erf_inv": (lax.erf_inv, mp.erfinv),
        "bessel_i0e": (lax.bessel_i0e, lambda x: mp.besseli(0, x) * mp.exp(-x)),
        "igamma": (lambda x: lax.igamma(2.5, x), lambda x: mp.gammainc(2.5, 0, x, True)),
    },
}


def inner(z, start):
    """A series that is not linear, so that the chain rule matters."""
    return start + z * (0.5 + z / 4)


class PrimitivesTest(testing.TestCase):
    @parameterized.parameters(*FAMILIES)
    def test_against_mpmath(self, family):
        @jax.jit
        def expand(start):
            def every_function(z):
                return {name: f(inner(z, start)) for name, (f, _) in FAMILIES[family].items()}

            return js.taylor_coefficients(every_function, 0.0, TERMS)

        def exact(f, start):
            with mp.workdps(20):
                return np.array(mp.taylor(lambda z: f(inner(z, start)), 0, TERMS - 1), float)

        for start in (0.125, 0.75):
            expected = {name: exact(f, start) for name, (_, f) in FAMILIES[family].items()}
            self.assert_close(expand(start), expected, rtol=1e-11, atol=1e-14)


if __name__ == "__main__":
    absltest.main()
