"""A rule leaves its arithmetic to the algebra that it is given."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxseries as js
from jaxseries._taylor.algebras.whole import WholeSeries


class Exponential(WholeSeries):
    """Series of derivatives: coefficient k counts in units of 1/k!. Only the product is given."""

    def mul(self, a, b):
        if not isinstance(a, js.Series) or not isinstance(b, js.Series):
            return super().mul(a, b)
        return js.to_derivatives(js.from_derivatives(a) * js.from_derivatives(b))


def horner(x):
    return lax.scan(lambda total, c: (total * x + c, None), x, jnp.array([2.0, -1.0]))[0]


PROGRAMS = {
    "products": lambda x: x * (x + 2) * (3 - x),
    "a call": jax.jit(lambda x: (x * (x + 1)) * x),
    "a loop": horner,
    "a branch": lambda x: lax.cond(x > 0, lambda x: x * (x - 4), lambda x: -x, x),
}


class AlgebraTest(parameterized.TestCase):
    @parameterized.named_parameters(PROGRAMS.items())
    def test_another_algebra_needs_no_other_rule(self, f):
        x = js.Series(np.array([0.5, 1.0, 0.0, 0.0]))
        (got,) = Exponential(length=4).run(jax.make_jaxpr(f)(0.5), x)
        wanted = [f, jax.grad(f), jax.grad(jax.grad(f)), jax.grad(jax.grad(jax.grad(f)))]
        np.testing.assert_allclose(got.coeffs, [g(0.5) for g in wanted], rtol=1e-14)


if __name__ == "__main__":
    absltest.main()
