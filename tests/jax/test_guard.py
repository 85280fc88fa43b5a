"""Domain checks reach `checkify` through every transformation, and cost nothing without it."""

import jax
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import checkify

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled

BAD = np.array([[1.0, 1], [-1, 1]])


def total(x):
    return js.log(x).sum()


def looped(x):
    return lax.scan(lambda c, _: (c, total(c)), x, length=2)[1].sum()


TRANSFORMS = {
    "plain": js.log,
    "vmap twice": lambda x: jax.vmap(jax.vmap(js.log))(x[None]),
    "jvp": lambda x: jax.jvp(js.log, (x,), (x,)),
    "grad of jit": jax.grad(jax.jit(total)),
    "vmap of grad": jax.vmap(jax.grad(total)),
    "grad of vmap": jax.grad(lambda x: jax.vmap(total)(x).sum()),
    "hessian": jax.hessian(total),
    "checkpoint": jax.grad(jax.checkpoint(total)),
    "taylor": lambda x: js.taylor_coefficients(js.log, x, 3),
}


class GuardTest(testing.TestCase):
    @parameterized.named_parameters(
        ("inv", js.inv, 0, 1, "constant term is zero"),
        ("log", js.log, -1, 1, "negative"),
        ("log at 0", js.log, 0, 1, "zero"),
        ("log1p", js.log1p, -2, 1, "negative"),
        ("inv1p", js.inv1p, -1, 1, "zero"),
        ("sqrt", js.sqrt, -1, 1, "negative"),
        ("arcsin", js.arcsin, 2, 0.5, "between"),
        ("arctanh", js.arctanh, 2, 0.5, "between"),
        ("arccosh", js.arccosh, -2, 2, "exceed 1"),
        ("revert", js.revert, 1, 0, "no inverse"),
    )
    def test_one_row_is_not_finite_and_checkify_says_why(self, f, outside, inside, cause):
        x = np.array(self.random_series(12, batch=(2,)))
        x[:, 0] = outside, inside
        checked = jax.jit(checkify.checkify(f))
        error, y = checked(x)
        self.assertRegex(error.get(), f"jaxseries.{f.__name__}: .*{cause}")
        self.assertFalse(np.isfinite(y[0]).any())
        error, good = checked(x[[1, 1]])
        self.assertIsNone(error.get())
        self.assertTrue(np.isfinite(good).all())
        self.assert_close(y[1], good[1])

    @sampled(TRANSFORMS, quick=2)
    def test_is_seen_by_checkify_alone(self, f):
        checked = jax.jit(checkify.checkify(f))
        self.assertIn("jaxseries.log", checked(BAD)[0].get())
        self.assertIsNone(checked(abs(BAD))[0].get())
        # An effect would slow every call of an enclosing jit, and could not be serialized.
        self.assertNotEmpty(jax.export.export(jax.jit(f))(BAD).serialize())

    def test_through_the_gradient_of_a_scan(self):
        self.assertIn("jaxseries.log", checkify.checkify(jax.grad(looped))(BAD)[0].get())

    def test_a_gradient_names_the_same_cause_as_the_value(self):
        def read(x, k):
            return js.Series(x).log_coefficient(k)

        for f in (read, jax.grad(read)):
            checked = jax.jit(checkify.checkify(f))
            for k, cause in ((0, "negative"), (1, "is NaN"), (2, "beyond")):
                self.assertIn(cause, checked(np.array([-1, np.nan]), k)[0].get())

    def test_a_gradient_names_a_pole(self):
        gradient = jax.grad(lambda b: js.div([1, 0], b).sum())
        self.assertIn("pole", checkify.checkify(gradient)(np.array([0.0, 1]))[0].get())

    def test_vmap_of_checkify_names_the_row(self):
        message = jax.vmap(checkify.checkify(js.log))(BAD)[0].get()
        self.assertRegex(message, r"\Aat mapped index 1: jaxseries.log[^\n]*\Z")

    def test_follows_the_configuration(self):
        for x64 in (False, True, False):
            with jax.enable_x64(x64):
                error, y = checkify.checkify(js.log)(BAD)
            self.assertIn("jaxseries.log", error.get())
            self.assertEqual(y.dtype, np.float64 if x64 else np.float32)


if __name__ == "__main__":
    absltest.main()
