import subprocess
import sys
import unittest

import chex
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from benchmarks.rule_catalog import with_vjp
from jaxseries import testing

NAN, INF = np.nan, np.inf


class AssertCloseTest(testing.TestCase):
    @parameterized.parameters(
        (np.float32([0.1, 2]), [0.1, 2]),
        (0.1, np.float16(0.1)),
        (np.arange(3), [0, 1, 2]),
        ({"a": (np.array([NAN, INF, -INF]), None, "x")}, {"a": ([NAN, INF, -INF], None, "x")}),
        (np.array([1, 1e-17]), [1, 0]),
        (np.float32(1), np.float32(1 + 1e-6)),
        ([1.0, np.ones(2)], [1.0, [1, 1]]),
        (np.zeros((0, 2)), np.zeros((0, 2))),
    )
    def test_passes(self, actual, expected):
        self.assert_close(actual, expected)

    @parameterized.parameters(
        ({"a": 1.0}, {"b": 1.0}, "structures"),
        ((1.0,), [1.0], "structures"),
        (None, np.zeros(1), "structures"),
        ("x", "y", "expected 'y'"),
        (np.ones(2), np.ones((1, 2)), "shape"),
        (np.ones(2), 1.0, "shape"),
        (np.ones(2), np.ones(2, np.float32), "dtype"),
        (np.arange(2), [0, 1.5], "dtype"),
        (np.ones(1), [1j], "dtype"),
        (np.array([NAN, 1]), [1, NAN], "2 of 2"),
        (np.array([INF]), [-INF], "differ"),
        (np.array([1e308]), [INF], "differ"),
        (np.float64(1), 1 + 1e-9, "differ"),
        (np.array([1e-30]), [2e-30], "differ"),
        (np.array([2**60]), [2**60 + 1], "differ"),
        (
            {"w": np.array([1, 2.1, 9])},
            {"w": [1, 2, 3]},
            r"\['w'\].*\n  at \(2,\): got 9.0, expected 3.0",
        ),
    )
    def test_fails(self, actual, expected, pattern):
        with self.assertRaisesRegex(AssertionError, pattern):
            self.assert_close(actual, expected)

    def test_options(self):
        self.assert_close(1.0, 1.05, rtol=0.1)
        self.assert_close(0.05, 0.0, atol=0.1)
        with self.assertRaises(AssertionError):
            self.assert_close(NAN, NAN, equal_nan=False)

    def test_series(self):
        self.assert_close(js.Series([1.0], 3), js.Series([1.0, 0, 0]))
        with self.assertRaisesRegex(AssertionError, "know 3 and 4"):
            self.assert_close(js.Series([1.0], 3), js.Series([1.0], 4))
        with self.assertRaisesRegex(AssertionError, r"at \(2,\)"):
            self.assert_close(js.Series([1.0], 3), js.Series([1.0, 0, 1]))


class EstimateGradientTest(testing.TestCase):
    @parameterized.product(scheme=["central", "forward", "backward"], step=[None, 1e-3])
    def test_matches_the_vjp(self, scheme, step):
        def f(p):
            return {"y": jnp.abs(p["z"]) * jnp.exp(p["z"] * p["x"][p["i"]]), "k": p["i"] + 1}

        x = {
            "x": self.random_series(3),
            "z": self.random_series(2, dtype=complex) + 2,
            "i": jnp.array(1),
        }
        ct = {"y": self.random_series(2, dtype=complex), "k": np.zeros((), jax.dtypes.float0)}
        estimate = self.estimate_gradient(f, x, ct, scheme=scheme, step=step)
        self.assert_close(estimate, jax.vjp(f, x)[1](ct)[0], rtol=1e-8, atol=1e-10)

    @parameterized.parameters(("central", 3, 3.01), ("forward", 2, 3.31), ("backward", 2, 2.71))
    def test_uses_the_given_stencil(self, scheme, points, expected):
        estimate = self.estimate_gradient(
            lambda x: x**3, 1.0, scheme=scheme, points=points, step=0.1
        )
        self.assert_close(estimate, expected)

    def test_adapts_to_each_entry(self):
        x = jnp.array([1e-20, 1e-5, 1.0, 1e9])
        self.assert_close(self.estimate_gradient(jnp.log, x), 1 / x, rtol=1e-8)
        self.assert_close(
            self.estimate_gradient(jnp.cosh, x[:3] + 1), jnp.sinh(x[:3] + 1), rtol=1e-8
        )
        self.assert_close(self.estimate_gradient(jnp.exp, x[:3]), jnp.exp(x[:3]), rtol=1e-8)

    def test_ignores_the_rule_and_so_exposes_it(self):
        wrong, x = with_vjp(jnp.sin, lambda g, x: g), jnp.float32([0.5, 1])
        with jax.enable_x64(False):
            estimate = self.estimate_gradient(wrong, x)
            self.assert_close(estimate, jnp.cos(x))
            with self.assertRaises(AssertionError):
                self.assert_close(jax.grad(lambda x: wrong(x).sum())(x), estimate)

    def test_more_entries_than_one_batch(self):
        x = self.random_series(3000)
        self.assert_close(self.estimate_gradient(jnp.sin, x, step=1e-3), jnp.cos(x), rtol=1e-9)

    def test_plain_numpy_function(self):
        self.assert_close(
            self.estimate_gradient(lambda x: np.sin(np.asarray(x)), 1.0), np.cos(1.0), rtol=1e-9
        )

    @parameterized.parameters(
        {"step": 0}, {"points": 1}, {"scheme": "x"}, {"cotangent": np.ones(3)}
    )
    def test_bad_options(self, **options):
        with self.assertRaisesRegex(ValueError, "estimate_gradient"):
            self.estimate_gradient(jnp.sin, np.ones(2), **options)


def device_id():
    return jnp.zeros(()).device.id


class DevicesTest(testing.TestCase):
    def agree(self, f, **options):
        self.assert_devices_agree(
            f, np.arange(3.0), np.arange(3), devices=jax.devices("cpu")[:2], **options
        )

    def test_passes(self):
        self.agree(lambda x, i: {"y": js.exp(x)[i], "i": i, "none": None})

    def test_catches_values(self):
        with self.assertRaisesRegex(AssertionError, "the value"):
            self.agree(lambda x, i: x + 1e-8 * device_id())

    def test_catches_gradients(self):
        def f(x, i):
            return jax.lax.stop_gradient(x) if device_id() else x

        self.agree(f, check_grad=False)
        with self.assertRaisesRegex(AssertionError, r"gradient of args\[0\]"):
            self.agree(f)

    def test_catches_an_absent_result(self):
        with self.assertRaisesRegex(AssertionError, "structures"):
            self.agree(lambda x, i: (x, None if device_id() else x))

    @unittest.skipIf(jax.default_backend() != "cpu", "needs a machine with no accelerator")
    def test_never_compares_the_cpu_with_itself(self):
        with self.assertRaises(unittest.SkipTest):
            self.assert_devices_agree(jnp.sin, 1.0)
        with self.assertRaises(ValueError):
            self.assert_devices_agree(jnp.sin, 1.0, devices=jax.devices("cpu")[:1])


class LeaksTest(testing.TestCase):
    def test_lists_leaked_arrays(self):
        kept = []
        with self.assertRaisesRegex(AssertionError, r"\(5, 7\).*280 bytes"), self.assert_no_leaks():
            kept.append(jnp.ones((5, 7)))

    def test_a_release_does_not_hide_a_leak(self):
        kept = [jnp.ones(4)]
        with self.assertRaises(AssertionError), self.assert_no_leaks():
            kept.clear()
            kept.append(jnp.zeros(4))

    @parameterized.parameters(jax.jit, jax.grad, jax.checkpoint)
    def test_catches_escaped_tracers(self, transform):
        kept = []
        with self.assertRaisesRegex(AssertionError, "escaped tracer"), self.assert_no_leaks():
            float(transform(lambda x: kept.append(x) or x)(1.0))

    def test_a_first_jit_call_is_no_leak(self):
        @jax.jit
        def f(x):
            with jax.ensure_compile_time_eval():
                table = jnp.arange(100.0)
            return (x * table).sum()

        with self.assert_no_leaks():
            float(jax.grad(f)(1.0))

    def test_decorates(self):
        kept = []
        check = self.assert_no_leaks()(lambda keep: keep(jnp.ones(2)))
        check(len)
        with self.assertRaises(AssertionError):
            check(kept.append)

    def test_recompiles(self):
        f, x, longer = jax.jit(lambda x: 2 * x), jnp.ones(2), jnp.ones(3)
        f(x)
        with self.assert_no_recompiles():
            f(x)
        with self.assertRaisesRegex(AssertionError, "compiled"), self.assert_no_recompiles():
            f(longer)

    def test_an_eager_scan_recompiles(self):
        def f(x):
            return jax.lax.scan(lambda c, v: (c + v, c), 0.0, x)

        x = jnp.ones(2)
        f(x)
        with self.assertRaises(AssertionError), self.assert_no_recompiles():
            f(x)

    def test_residual_bytes(self):
        x = jax.ShapeDtypeStruct((100,), np.float64)
        self.assertEqual(self.residual_bytes(jnp.negative, x), 0)
        self.assertEqual(self.residual_bytes(lambda x, i: jnp.sin(jnp.sin(x)), x, 3), 1600)
        self.assertEqual(self.residual_bytes(jax.checkpoint(lambda x: jnp.sin(jnp.sin(x))), x), 800)


class TestCaseTest(testing.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.parameters(np.float32, np.complex128)
    def test_works_with_variants(self, dtype):
        x = self.random_series(5, batch=(2,), dtype=dtype, constant=2, decay=0.1)
        self.assertEqual((x.shape, x.dtype), ((2, 5), dtype))
        self.assertLess(np.abs(x[:, 4]).max(), 2e-4)
        self.assert_close(self.variant(js.inv)(x)[:, 0], [0.5, 0.5])

    def test_random_series_depends_on_the_test_alone(self):
        twin = TestCaseTest("test_random_series_depends_on_the_test_alone")
        first = self.random_series(4)
        self.assert_close(twin.random_series(4), first)
        self.assertFalse(np.array_equal(self.random_series(4), first))

    def test_sweep_reports_every_failing_length(self):
        class Sweep(testing.TestCase):
            def runTest(self):
                self.sweep_lengths(lambda n: self.assertLess(n, 2), range(4))

        result = unittest.TestResult()
        Sweep().run(result)
        self.assertEqual([case.params["n"] for case, _ in result.failures], [2, 3])


class ImportTest(absltest.TestCase):
    def test_import_is_light(self):
        # An unknown platform makes any start of a backend raise.
        code = (
            "import sys, jax; jax.config.update('jax_platforms', 'none');"
            "before = dict(jax.config.values); import jaxseries;"
            "assert before == dict(jax.config.values);"
            "assert not {'chex', 'absl'} & set(sys.modules)"
        )
        self.assertEqual(subprocess.run([sys.executable, "-c", code]).returncode, 0)


if __name__ == "__main__":
    absltest.main()
