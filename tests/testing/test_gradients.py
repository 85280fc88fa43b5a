import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from benchmarks import rule_catalog as catalog
from jaxseries import testing
from tests.sampling import by_scope, sampled, slow

SEEDS = range(by_scope(quick=1, ci=1, everything=3))
X = catalog.X


def narrow(cases):
    """Returns the named cases that have no 64-bit argument."""
    return {
        name: case
        for name, case in cases.items()
        if all(np.asarray(x).dtype.itemsize <= 4 for x in jax.tree.leaves(case.args))
    }


class CatalogTest(testing.TestCase):
    def check(self, case, **options):
        self.assert_gradients(case.f, *case.args, order=case.order, **options)

    @sampled(catalog.WRONG, quick=3)
    def test_catches(self, case):
        for seed in SEEDS:
            with self.assertRaises(AssertionError):
                self.check(case, seed=seed)

    @sampled(catalog.RIGHT, quick=2)
    def test_accepts(self, case):
        for seed in SEEDS:
            self.check(case, seed=seed)

    @sampled(narrow(catalog.WRONG), quick=1, ci=6)
    def test_catches_without_x64(self, case):
        with jax.enable_x64(False), self.assertRaises(AssertionError):
            self.check(case)

    @sampled(narrow(catalog.RIGHT), quick=1, ci=6)
    def test_accepts_without_x64(self, case):
        with jax.enable_x64(False):
            self.check(case)


class ReportTest(testing.TestCase):
    @sampled(
        [
            (
                "one entry in 10,000",
                r"args\[0\] at index \(7777,\).*gives \S+, but .* ± .*1.5. 1 of 10000",
            ),
            ("one entry in 10,000, summed, float32", r"args\[0\] at index \(7777,\).* 1 of 10000"),
            ("one entry in 10,000, callback", r"args\[0\] at index \(7777,\).* 1 of 10000"),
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
            (
                "0.1% off",
                r"a ratio of 1\.001\. 6 of 6 entries.*rtol= above this relative error of 1.0e-03",
            ),
            ("sign", "a ratio of -1.*reference="),
            ("10% off only in bfloat16", r"In bfloat16, but not in float64.*ratio of 1\.1"),
        ],
        quick=4,
        always=[14],
    )
    def test_names_the_cause(self, name, pattern):
        case = catalog.WRONG[name]
        with self.assertRaisesRegex(AssertionError, pattern):
            self.assert_gradients(case.f, *case.args, order=case.order)

    @parameterized.parameters((6, "3 of 6"), (200, r"About (\d\d|1[0-4]\d) of 200"))
    @slow
    def test_counts_the_wrong_entries_of_a_sum(self, n, pattern):
        f = catalog.with_vjp(lambda x: x.sum(), lambda g, x: g * (1.0 + np.arange(n) % 2))
        with self.assertRaisesRegex(AssertionError, f"ratio of 2. {pattern}"):
            self.assert_gradients(f, np.ones(n))

    def test_blames_no_entry_that_is_within_its_error_bar(self):
        f = catalog.with_vjp(lambda x: 1e9 + x.sum(), lambda g, x: g * jnp.full_like(x, 1 + 1e-7))
        with self.assertRaisesRegex(AssertionError, "along a direction that moves many entries"):
            self.assert_gradients(f, np.ones(4096), scheme="forward")

    def test_an_overflow_is_no_mask(self):
        with self.assertRaisesRegex(AssertionError, "value is not finite in 1 of 2"):
            self.assert_gradients(jnp.square, np.float16([1, 300]))

    def test_names_the_path(self):
        f = catalog.WRONG["sign"].f
        with self.assertRaisesRegex(AssertionError, r"args\[0\]\['layer'\]\[1\]"):
            self.assert_gradients(lambda p: p["layer"][0] + f(p["layer"][1]), {"layer": [X, X]})

    def test_reports_undecided_entries(self):
        with self.assertWarnsRegex(testing.UndecidedWarning, "1 of 3 outputs"):
            self.assert_gradients(jax.nn.relu, np.array([0.0, 1.0, -1.0]))

    def test_a_jump_is_undecided(self):
        with self.assertWarnsRegex(testing.UndecidedWarning, "1 of 2 outputs"):
            self.assert_gradients(jnp.floor, np.array([4096.0, 0.5]))

    @parameterized.parameters((lambda x: 1e30 + x,), (lambda x: jnp.sin(1e18 * x),))
    def test_fails_if_nothing_is_decided(self, f):
        with self.assertRaisesRegex(AssertionError, "Nothing was decided"):
            self.assert_gradients(f, X)

    def test_fails_with_nothing_to_check(self):
        with self.assertRaisesRegex(AssertionError, "No argument"):
            self.assert_gradients(jnp.sin, 3)
        with self.assertRaisesRegex(AssertionError, "no float output"):
            self.assert_gradients(jnp.argmax, X)


def fixed_point(tolerance, factor=1):
    """Returns the y with y = cos(x y) / 2. Its adjoint stops at an absolute tolerance."""

    def iterate(step, start):
        return jax.lax.while_loop(
            lambda pair: jnp.abs(pair[0] - pair[1]).max() > tolerance,
            lambda pair: (step(pair[0]), pair[0]),
            (step(start), start),
        )[0]

    def solve(x):
        return iterate(lambda y: jnp.cos(x * y) / 2, jnp.zeros_like(x))

    def pullback(g, x):
        y = solve(x)
        slope = -jnp.sin(x * y) / 2
        return factor * slope * y * iterate(lambda u: g + slope * x * u, jnp.zeros_like(g))

    return catalog.with_vjp(solve, pullback)


class SignatureTest(testing.TestCase):
    @parameterized.parameters(np.float64, jnp.bfloat16)
    @slow
    def test_keys(self, dtype):
        def dropout(key, x, rule=jnp.sin):
            return rule(x) * jax.random.uniform(key, x.shape, x.dtype)

        key, x = jax.random.key(0), X.astype(dtype)
        self.assert_gradients(dropout, key, x)
        self.assert_gradients(dropout, jax.eval_shape(lambda: key), x, reference=dropout)
        with self.assertRaisesRegex(AssertionError, r"wrong for args\[1\]"):
            self.assert_gradients(dropout, key, x, kwargs={"rule": catalog.sine_off_in(dtype, 1.1)})

    @slow
    def test_a_scan_that_is_pinned_to_float32(self):
        def total(x):
            return jax.lax.scan(lambda c, v: (jnp.sin(c + v), None), np.float32(0), x)[0]

        def rule(factor):
            return catalog.with_vjp(total, lambda g, x: factor * g * jax.grad(total)(x))

        x = X.astype(np.float32)
        self.assert_gradients(rule(1), x)
        with self.assertRaisesRegex(AssertionError, "ratio of 1.01"):
            self.assert_gradients(rule(1.01), x)

    def test_static_arguments(self):
        @functools.partial(jax.custom_vjp, nondiff_argnums=(0, 2))
        def power(p, x, sizes):
            return x**p

        power.defvjp(
            lambda p, x, sizes: (x**p, x),
            lambda p, sizes, x, g: (g * math.fabs(p) * x ** (p - sizes[0]),),
        )
        self.assert_gradients(power, 2.5, X, (1.0,), argnums=1)
        with self.assertRaisesRegex(AssertionError, r"wrong for args\[1\]"):
            self.assert_gradients(power, 2.5, X, (2.0,), argnums=[-2])
        with self.assertRaisesRegex(AssertionError, "argnums="):
            self.assert_gradients(power, 2.5, X, (1.0,))

    @slow
    def test_a_mask_with_no_gradient(self):
        f = catalog.with_vjp(jnp.multiply, lambda g, x, mask: (g * mask, None))
        mask = (X > 0.5).astype(float)
        self.assert_gradients(f, X, mask, argnums=0, order=2)
        with self.assertRaisesRegex(AssertionError, r"If args\[1\] is meant.*argnums="):
            self.assert_gradients(f, X, mask)

    def test_a_wrong_rule_beside_masked_outputs(self):
        with self.assertRaisesRegex(AssertionError, "ratio of 1.001"):
            self.assert_gradients(
                lambda x: jnp.where(X > 0.5, catalog.WRONG["0.1% off"].f(x), -np.inf), X
            )

    @slow
    def test_conjugate_gradients(self):
        a = np.diag(np.linspace(1, 4, 40)) + 0.01
        self.assert_gradients(
            lambda b: jax.scipy.sparse.linalg.cg(a, b, tol=1e-5)[0],
            np.cos(np.arange(40)),
            rtol=1e-3,
        )

    @slow
    def test_a_fixed_point(self):
        self.assert_gradients(fixed_point(1e-6), X, rtol=1e-3)
        with self.assertRaisesRegex(AssertionError, "rtol="):
            self.assert_gradients(fixed_point(1e-6), X)
        with self.assertRaisesRegex(AssertionError, "ratio of 1.0[12]"):
            self.assert_gradients(fixed_point(1e-6, 1.02), X, rtol=1e-3)

    @slow
    def test_a_straight_through_estimator(self):
        f = catalog.with_vjp(jnp.sign, lambda g, x: g * (jnp.abs(x) < 1))
        self.assert_gradients(f, X, reference=jax.nn.hard_tanh)
        with self.assertRaisesRegex(AssertionError, "the reference gives"):
            self.assert_gradients(f, X, reference=lambda x: x)
        with self.assertRaisesRegex(AssertionError, "straight-through.*reference="):
            self.assert_gradients(f, X)

    @slow
    def test_a_reference_for_a_narrow_kernel(self):
        self.assert_gradients(catalog.rms_kernel(1), catalog.ROWS16, reference=catalog.rms_norm)
        with self.assertRaisesRegex(AssertionError, "the reference gives"):
            self.assert_gradients(catalog.rms_kernel(0), catalog.ROWS16, reference=catalog.rms_norm)


class OptionsTest(testing.TestCase):
    @sampled([("forward", 1), ("backward", -1)], quick=0)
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

    @slow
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

    @slow
    def test_under_disable_jit(self):
        with jax.disable_jit(), self.assertWarns(testing.UndecidedWarning):
            self.assert_gradients(jnp.abs, np.array([0.0, 1.0]))

    @slow
    def test_fills_shapes_at_random(self):
        spec = jax.ShapeDtypeStruct((3, 2), np.float32)
        self.assert_gradients(jnp.tanh, spec)
        with self.assertRaises(AssertionError):
            self.assert_gradients(catalog.WRONG["sign"].f, spec)

    @slow
    def test_evaluations_do_not_grow_with_the_input(self):
        def count(size):
            calls = []

            def f(x):
                jax.debug.callback(lambda _: calls.append(1), x[0])
                return jnp.sin(x)

            self.assert_gradients(f, np.linspace(0.1, 1, size))
            jax.effects_barrier()
            return len(calls)

        self.assertEqual(count(10), count(by_scope(quick=10**4, ci=10**6)))

    @parameterized.parameters({"scheme": "sideways"}, {"order": 0}, {"argnums": 1})
    def test_bad_options(self, **options):
        with self.assertRaisesRegex(ValueError, "assert_gradients"):
            self.assert_gradients(jnp.sin, X, **options)


if __name__ == "__main__":
    absltest.main()
