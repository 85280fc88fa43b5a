"""`MultiSeries` as a type: its layout, its batch axes, its display, its limits and its errors."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify

import jaxseries as js
from jaxseries import autograd, testing
from jaxseries._numbers.monomials import Monomials
from tests.multivariate import reference


class LayoutTest(parameterized.TestCase):
    @parameterized.parameters((1, 0), (1, 5), (2, 2), (3, 4), (5, 3))
    def test_the_tables_agree_with_the_exponents(self, variables, order):
        monomials, rows = (
            Monomials(variables, order),
            np.array(reference.exponents(variables, order)),
        )
        np.testing.assert_array_equal(monomials.exponents(), rows)
        left, right, product = monomials.pairs()
        np.testing.assert_array_equal(rows[left] + rows[right], rows[product])
        self.assertLen(set(zip(left, right, strict=True)), monomials.pair_count)

    def test_variables_put_their_components_first(self):
        at = np.arange(6).reshape(3, 2)
        s = js.variables(at, order=2)
        self.assertEqual((s.shape, s.order, s.num_variables), ((2, 3), 2, 2))
        np.testing.assert_array_equal(s[1, 2].coeffs, [5, 0, 1, 0, 0, 0])
        np.testing.assert_array_equal(js.variables([3.0, 4.0], order=0).coeffs, [[3], [4]])

    def test_coefficients_by_their_exponents(self):
        s = js.MultiSeries(np.arange(40.0).reshape(2, 20), 3)
        traced = jax.jit(checkify.checkify(lambda e: s.coefficient(e)))
        np.testing.assert_array_equal(s.coefficient(s.exponents), s.coeffs)
        np.testing.assert_array_equal(traced(s.exponents)[1], s.coeffs)
        self.assertEqual(s.coefficient(np.zeros((4, 5, 3), np.uint8)).shape, (2, 4, 5))
        np.testing.assert_allclose(s.log_coefficient((0, 0, 1)), np.log([3, 23]))
        for beyond in ([2, 1, 1], [-1, 1, 0], [2**62, 2**62, 0], [2**32, 0, 0]):
            self.assertRaisesRegex(IndexError, "the order 3", s.coefficient, beyond)
            error, found = traced(np.array(beyond))
            self.assertIsNotNone(error.get())
            self.assertTrue(np.isnan(found).all())

    def test_it_acts_as_an_array(self):
        data = np.arange(18.0).reshape(2, 3, 3)
        s = js.MultiSeries(data, 2)
        with_ones = np.stack([data[0], np.eye(3)[[0, 0, 0]]])
        for found, expected in (
            (s[1, ::2], data[1, ::2]),
            (s.sum(0), data.sum(0)),
            (s.T, data.swapaxes(0, 1)),
            (s.reshape(-1), data.reshape(6, 3)),
            (np.arange(3) * s, data * np.arange(3)[:, None]),
            (1 - s, [1, 0, 0] - data),
            (js.stack([s[0], 1]), with_ones),
            (js.where([[True], [False]], s, 1), with_ones),
        ):
            self.assertIsInstance(found, js.MultiSeries)
            np.testing.assert_array_equal(found.coeffs, expected)
        np.testing.assert_array_equal(s == s[0], [[True] * 3, [False] * 3])

    def test_the_lower_order_wins(self):
        long, short = (js.variables([1.0, 2.0], order=order)[0] for order in (4, 2))
        for found in (long + short, short * long, js.stack([long, short]), js.low(long, 3)):
            self.assertEqual((found.order, found.coeffs.shape[-1]), (2, 6))

    @parameterized.parameters(
        (np.float32, 2.0, np.float32),
        (np.float32, 1j, np.complex64),
        (jnp.bfloat16, 2, jnp.bfloat16),
        (np.int32, 2, np.float64),
    )
    def test_dtypes_promote_as_in_jax(self, given, number, expected):
        def f(at):
            x, y = js.variables(at, order=2)
            return js.exp(x * number) * y + number

        self.assertEqual(jax.eval_shape(f, np.ones(2, given)).dtype, expected)

    def test_repr(self):
        s = js.MultiSeries([0, 1, -2, 0, 0.5, -1], 2)
        self.assertEqual(repr(s), "z0 - 2 z1 + 0.5 z0 z1 - z1^2 + O(|z|^3)")
        self.assertEndsWith(repr(js.MultiSeries(np.ones(10), 2)), "z0^2 z1 + ... + O(|z|^4)")
        self.assertRegex(repr(s[None]), r"(?s)MultiSeries\(Array.*num_variables=2\)")


class StorageTest(testing.TestCase):
    def test_pickles_and_exports(self):
        s = js.variables([1.0, 2.0], order=2)
        self.assert_close(pickle.loads(pickle.dumps(s)), s)
        blob = jax.export.export(jax.jit(js.sqr))(s).serialize()
        self.assert_close(jax.export.deserialize(blob).call(s), s * s)

    def test_a_variable_holds_one(self):
        x = js.variables([3.0, 0.0], order=1)[0]
        variable = autograd.Variable(x, persistable=True)
        _, (found,) = autograd.backward(lambda s: (s * s).coefficient([1, 0]), variable)
        self.assert_close(found.grad, js.MultiSeries([2.0, 6, 0], 2))
        blank = {"s": autograd.Variable(0 * x, persistable=True)}
        self.assert_close(autograd.load_state(blank, autograd.state({"s": found}))["s"].value, x)

    def test_a_jacobian_is_not_taken_for_coefficients(self):
        jacobian = jax.jacfwd(lambda c: js.MultiSeries(c, 2))(np.ones(3))
        self.assertRaisesRegex(ValueError, "MultiSeries: .*jacfwd", lambda: jacobian.coeffs)


ERRORS = {
    "other variables": (lambda x: x + js.variables([0, 0, 0], order=3)[0], "in 2 and in 3"),
    "a Series after": (lambda x: x * js.Series.variable(3), "beside a MultiSeries"),
    "a Series before": (lambda x: js.Series.variable(3) - x, "beside a MultiSeries"),
    "an array": (lambda x: js.mul(x, [1, 2]), "use an operator"),
    "n": (lambda x: js.exp(x, n=3), "js.low"),
    "a shift": (lambda x: js.log1p(x, 1), "no single z"),
    "no wrt": (js.derivative, "wrt=0"),
    "a wrong wrt": (lambda x: js.integral(x, wrt=2), "below 2"),
    "too many derivatives": (lambda x: js.derivative(x, 4, wrt=0), "higher order"),
    "a short point": (lambda x: x([1.0]), "each of the 2 variables"),
    "a short map": (lambda x: x(x), "first axis"),
    "no map": (js.revert, "Pass a map"),
    "short exponents": (lambda x: x.coefficient(1), "each of the 2 variables"),
    "batches": (lambda x: js.stack([x] * 2) * js.stack([x] * 3), "do not broadcast"),
    "a ragged order": (lambda x: js.MultiSeries(np.ones(4), 2), "Pass 6, for order 2"),
    "no variables": (lambda x: js.variables([], order=2), "at least one"),
    "too many terms": (lambda x: js.variables(np.zeros(2000), order=2), "beyond the limits"),
    "too many pairs": (lambda x: js.variables(np.zeros(6), order=17), "beyond the limits"),
    "absurd": (lambda x: js.variables(np.zeros(10**6), order=10**9), "beyond the limits"),
    "an array function": (np.asarray, "js.taylor"),
    "wide": (js.wide, "got a MultiSeries"),
    "taylor": (lambda x: js.taylor(jnp.add, x, [1, 2]), "close over"),
    "root": (lambda x: js.root(lambda y, z: y - z, x, 3), "got a MultiSeries"),
    "pade": (lambda x: js.pade(x, 1, 1), "one variable"),
}
ERRORS |= {
    f.__name__: (lambda x, f=f: f(x, 1), "one variable")
    for f in (
        js.high,
        js.rescale,
        js.recenter,
        js.derivative_shift,
        js.integral_shift,
        js.add_shifted,
    )
}


class ErrorTest(parameterized.TestCase):
    @parameterized.named_parameters((name, *case) for name, case in ERRORS.items())
    def test_it_names_the_cause(self, call, message):
        with self.assertRaisesRegex((TypeError, ValueError), message):
            call(js.variables([0.0, 0.0], order=3)[0])

    def test_a_wide_series_cannot_reach_one(self):
        def f(a):
            return js.exp(js.MultiSeries(a * np.ones(2), 1)).coeffs

        with self.assertRaisesRegex(NotImplementedError, "cannot be wide"):
            js.taylor(f, js.wide(js.Series.variable(1)))

    @parameterized.parameters((6, 16), (8, 12), (10, 10), (2, 165))
    def test_the_limits_allow(self, variables, order):
        s = jax.eval_shape(lambda at: js.exp(js.variables(at, order=order)), np.zeros(variables))
        self.assertEqual(s.order, order)


if __name__ == "__main__":
    absltest.main()
