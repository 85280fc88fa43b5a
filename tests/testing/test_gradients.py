import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from benchmarks import rule_catalog as catalog
from jaxseries import testing
from tests import EXHAUSTIVE, SCAN3, sample

SEEDS = range(2 if EXHAUSTIVE else 1)
X = catalog.X


def narrow(cases):
    """Returns the named cases that have no 64-bit argument."""
    return [
        (name, case)
        for name, case in cases.items()
        if all(np.asarray(x).dtype.itemsize <= 4 for x in jax.tree.leaves(case.args))
    ]


class CatalogTest(testing.TestCase):
    def check(self, case, **options):
        self.assert_gradients(case.f, *case.args, order=case.order, **options)

    @parameterized.named_parameters(*sample(catalog.WRONG.items(), 2))
    def test_catches(self, case):
        for seed in SEEDS:
            with self.assertRaises(AssertionError):
                self.check(case, seed=seed)

    @parameterized.named_parameters(*sample(catalog.RIGHT.items(), 4))
    def test_accepts(self, case):
        if SCAN3 and case is catalog.RIGHT["fast-growing series"]:
            self.skipTest("It needs the gradient of a lax.scan.")
        for seed in SEEDS:
            self.check(case, seed=seed)

    @parameterized.named_parameters(*sample(narrow(catalog.WRONG), 4))
    def test_catches_without_x64(self, case):
        with jax.enable_x64(False), self.assertRaises(AssertionError):
            self.check(case)

    @parameterized.named_parameters(*sample(narrow(catalog.RIGHT), 4))
    def test_accepts_without_x64(self, case):
        with jax.enable_x64(False):
            self.check(case)


class ReportTest(testing.TestCase):
    @parameterized.parameters(
        ("one entry in 10,000", r"args\[0\] at index \(7777,\).*gives \S+, but .* ± "),
        ("one entry in 10,000, summed, float32", r"args\[0\] at index \(7777,\)"),
        ("one entry in 10,000, callback", r"args\[0\] at index \(7777,\)"),
        ("beside a much larger argument", r"wrong for args\[1\]"),
        ("NaN value", "value is not finite"),
        ("NaN gradient", "gradient is not finite"),
        ("not linear", "not linear"),
        ("wrong dtype", "dtype|float32"),
        ("cancels in float32", "loses precision"),
        ("forward rule's value", "forward rule's value"),
        ("only under jit", "Under jit"),
        ("only under vmap", "Under vmap"),
        ("only in forward mode", "Forward mode"),
        ("only at second order", "At order 2"),
    )
    def test_names_the_cause(self, name, pattern):
        case = catalog.WRONG[name]
        with self.assertRaisesRegex(AssertionError, pattern):
            self.assert_gradients(case.f, *case.args, order=case.order)

    def test_names_the_path(self):
        f = catalog.WRONG["sign"].f
        with self.assertRaisesRegex(AssertionError, r"args\[0\]\['layer'\]\[1\]"):
            self.assert_gradients(lambda p: p["layer"][0] + f(p["layer"][1]), {"layer": [X, X]})

    def test_reports_undecided_entries(self):
        with self.assertWarnsRegex(testing.UndecidedWarning, "1 of 3 outputs"):
            self.assert_gradients(jax.nn.relu, np.array([0.0, 1.0, -1.0]))

    @parameterized.parameters((lambda x: 1e30 + x,), (lambda x: jnp.sin(1e18 * x),))
    def test_fails_if_nothing_is_decided(self, f):
        with self.assertRaisesRegex(AssertionError, "Nothing was decided"):
            self.assert_gradients(f, X)

    def test_fails_with_nothing_to_check(self):
        with self.assertRaisesRegex(AssertionError, "No argument"):
            self.assert_gradients(jnp.sin, 3)
        with self.assertRaisesRegex(AssertionError, "no float output"):
            self.assert_gradients(jnp.argmax, X)


class OptionsTest(testing.TestCase):
    @parameterized.parameters(("forward", 1), ("backward", -1))
    def test_one_sided_stays_on_its_side(self, scheme, side):
        seen = []

        def f(x):
            jax.debug.callback(lambda v: seen.append(np.min(side * (v - X))), x)
            return jnp.exp(x)

        self.assert_gradients(f, X, scheme=scheme, order=2)
        jax.effects_barrier()
        self.assertGreater(len(seen), 10)
        self.assertGreaterEqual(min(seen), 0)

    def test_one_sided_at_a_kink(self):
        ramp = catalog.with_vjp(jax.nn.relu, lambda g, x: g * (x >= 0))
        self.assert_gradients(ramp, np.zeros(3), scheme="forward")
        with self.assertRaises(AssertionError):
            self.assert_gradients(ramp, np.zeros(3), scheme="backward")

    def test_elementwise(self):
        def f(x, y):
            return jax.lax.cond(x > 0.8, jnp.sin, jnp.exp, x * y)

        self.assert_gradients(f, X, X[:3, None], elementwise=True)
        with self.assertRaisesRegex(AssertionError, r"args\[0\] at index"):
            self.assert_gradients(catalog.WRONG["0.1% off"].f, X, elementwise=True)

    def test_reference_decides_what_differences_cannot(self):
        def offset(x):
            return 1e30 + jnp.sin(x)

        right = catalog.with_vjp(offset, lambda g, x: g * jnp.cos(x))
        self.assert_gradients(right, X, reference=offset, order=2)
        with self.assertRaisesRegex(AssertionError, "the reference gives"):
            self.assert_gradients(catalog.with_vjp(offset, lambda g, x: g), X, reference=offset)
        with self.assertRaisesRegex(AssertionError, "value differs from the reference"):
            self.assert_gradients(jnp.sin, X, reference=lambda x: jnp.sin(x) + 1)

    def test_tolerances_can_be_loosened(self):
        f = catalog.WRONG["0.1% off"].f
        self.assert_gradients(f, X, rtol=2e-3)
        self.assert_gradients(f, X, atol=2e-3)

    def test_fills_shapes_at_random(self):
        spec = jax.ShapeDtypeStruct((3, 2), np.float32)
        self.assert_gradients(jnp.tanh, spec)
        with self.assertRaises(AssertionError):
            self.assert_gradients(catalog.WRONG["sign"].f, spec)

    def test_evaluations_do_not_grow_with_the_input(self):
        def count(size):
            calls = []

            def f(x):
                jax.debug.callback(lambda _: calls.append(1), x[0])
                return jnp.sin(x)

            self.assert_gradients(f, np.linspace(0.1, 1, size))
            jax.effects_barrier()
            return len(calls)

        self.assertEqual(count(10), count(10**6 if EXHAUSTIVE else 10**4))

    @parameterized.parameters({"scheme": "sideways"}, {"order": 0})
    def test_bad_options(self, **options):
        with self.assertRaisesRegex(ValueError, "assert_gradients"):
            self.assert_gradients(jnp.sin, X, **options)


if __name__ == "__main__":
    absltest.main()
