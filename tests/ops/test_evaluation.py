"""Evaluation and rescaling."""

import math
from fractions import Fraction

import jax
import numpy as np
from absl.testing import absltest

import jaxseries as js
from jaxseries import testing


class EvaluationTest(testing.TestCase):
    def test_evaluate(self):
        x = self.random_series(200)
        z = np.array([0, 0.9, -1.1, 0.5j])
        self.assert_close(js.evaluate(x, z), np.polyval(np.asarray(x)[::-1], z))
        self.assert_close(jax.grad(js.evaluate, (0, 1))(x, 0.0), (np.eye(200)[0], x[1]))
        self.assert_close(jax.hessian(js.evaluate, 1)(x, 0.0), 2 * x[2])

    def test_no_overflow_on_the_way(self):
        x = np.eye(201)[200] * 1e-300
        self.assert_close(js.rescale(x, 100.0)[200], 1e100)
        self.assert_close(js.to_derivatives(x)[200], float(Fraction(1e-300) * math.factorial(200)))
        self.assert_close(js.from_derivatives(js.to_derivatives(x)), x)


if __name__ == "__main__":
    absltest.main()
