"""Evaluation and rescaling."""

import math
from fractions import Fraction

import jax
import numpy as np
from absl.testing import absltest

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled, slow

FORMS = {
    "gradient": jax.grad(lambda x, z: (js.evaluate(x, z) ** 2).sum(), (0, 1)),
    "value": js.evaluate,
    "vmap": jax.vmap(js.evaluate, (None, 0)),
    "jvp": lambda *xs: jax.jvp(js.evaluate, xs, xs),
}


class EvaluationTest(testing.TestCase):
    @slow
    def test_evaluate(self):
        x = self.random_series(200)
        z = np.array([0, 0.9, -1.1, 0.5j])
        self.assert_close(js.evaluate(x, z), np.polyval(np.asarray(x)[::-1], z))
        self.assert_close(jax.grad(js.evaluate, (0, 1))(x, 0.0), (np.eye(200)[0], x[1]))
        self.assert_close(jax.hessian(js.evaluate, 1)(x, 0.0), 2 * x[2])

    @sampled(list(FORMS), quick=0)
    def test_memory_is_points_plus_terms(self, form):
        x, z = (jax.ShapeDtypeStruct((m,), float) for m in (10**5, 1000))
        compiled = jax.jit(FORMS[form]).lower(x, z).compile()
        self.assertLess(compiled.memory_analysis().temp_size_in_bytes, 16 * 8 * (10**5 + 1000))

    def test_no_overflow_on_the_way(self):
        x = np.eye(201)[200] * 1e-300
        self.assert_close(js.rescale(x, 100.0)[200], 1e100)
        self.assert_close(js.to_derivatives(x)[200], float(Fraction(1e-300) * math.factorial(200)))
        self.assert_close(js.from_derivatives(js.to_derivatives(x)), x)


if __name__ == "__main__":
    absltest.main()
