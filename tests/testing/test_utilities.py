import functools
import itertools
import subprocess
import sys
import unittest
from unittest import mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from benchmarks.rule_catalog import with_vjp
from jaxseries import autograd, testing
from tests.sampling import sampled, slow

NAN, INF = np.nan, np.inf


class AssertCloseTest(testing.TestCase):
    @parameterized.parameters(
        (np.float32([0.1, 2]), [0.1, 2]),
        (0.1, np.float16(0.1)),
        (np.arange(3), [0, 1, 2]),
        ({"a": (np.array([NAN, INF, -INF]), None, "x")}, {"a": ([NAN, INF, -INF], None, "x")}),
        (np.array([1, 1e-17]), [1, 0]),
        (np.float32([9.002, 2e3, -2e4, *[1e4] * 9]), [9, 2e3, -2e4, *[1e4] * 9]),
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
        (np.float32([1, 2, -1e9]), [100, -50, -1e9], "2 of 3"),
        (np.float32([1e-3, -1e9]), [0, -1e9], "1 of 2"),
        (np.float32([1.001, *[-1e9] * 99]), [1, *[-1e9] * 99], "1 of 100"),
        (np.float32([1.001, *10.0 ** np.arange(9)]), [1, *10.0 ** np.arange(9)], "1 of 10"),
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

    def test_other_dtypes(self):
        self.assert_close(np.float32([0.1, 2]), np.float64([0.1, 2]), check_dtype=False)
        self.assert_close(np.arange(2), jnp.bfloat16([0, 1]), check_dtype=False)
        with self.assertRaisesRegex(AssertionError, "differ"):
            self.assert_close(np.float64(0.1001), np.float32(0.1), check_dtype=False)

    def test_series(self):
        self.assert_close(js.Series([1.0], 3), js.Series([1.0, 0, 0]))
        with self.assertRaisesRegex(AssertionError, "know 3 and 4"):
            self.assert_close(js.Series([1.0], 3), js.Series([1.0], 4))
        with self.assertRaisesRegex(AssertionError, r"at \(2,\)"):
            self.assert_close(js.Series([1.0], 3), js.Series([1.0, 0, 1]))


class EstimateGradientTest(testing.TestCase):
    @sampled(itertools.product(["central", "forward", "backward"], [None, 1e-3]), quick=2)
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

    @slow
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

    def test_looks_at_each_entry(self):
        def f(x, i):
            return (x + 1) * np.array([1, 1e-20, 1e-20 * (1 + device_id())])

        with self.assertRaisesRegex(AssertionError, "1 of 3"):
            self.agree(f)
        self.agree(f, rtol=1.1)
        self.agree(f, atol=1e-19)

    def test_allows_for_rounding_that_cancels(self):
        def f(x):
            # The second device adds in another order, and has a third as many digits left.
            here = jax.config.jax_default_device.id
            return (x + 1e10) - 1e10 if here else x + 1e10 * x - 1e10 * x

        options = {"devices": jax.devices("cpu")[:2]}
        self.assert_devices_agree(f, np.array([0.1, 0.7]), **options)
        with self.assertRaises(AssertionError):
            self.assert_devices_agree(f, np.array([0.1, 0.7]), atol=0, **options)

    def test_products_run_at_the_highest_precision(self):
        def f(x, i):
            self.assertIn("HIGHEST", str(jax.make_jaxpr(lambda v: v @ v)(x)))
            return x @ x

        self.agree(f)

    def test_real_signatures(self):
        def f(key, x, mask, power, *, scale):
            self.assertIsInstance(power, float)
            self.assertEqual((key.device.id, mask.device.id), (device_id(),) * 2)
            frozen = jax.lax.stop_gradient(mask) if device_id() else mask
            return scale * frozen * jax.random.normal(key, (3,)) * x**power

        args = jax.random.key(0), np.ones(3), jnp.ones(3), 2.0
        options = {"kwargs": {"scale": 2}, "devices": jax.devices("cpu")[:2]}
        self.assert_devices_agree(f, *args, argnums=1, **options)
        with self.assertRaisesRegex(AssertionError, r"gradient of args\[1\]"):
            self.assert_devices_agree(
                lambda x, mask: jax.lax.stop_gradient(mask) if device_id() else mask,
                *args[1:3],
                devices=options["devices"],
            )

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

    @sampled([jax.jit, jax.grad, jax.checkpoint], quick=1)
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

    def test_leaves_the_caches_warm(self):
        def new_with_a_table(x):
            with jax.ensure_compile_time_eval():
                table = jnp.arange(100.0)
            return (x * table).sum()

        warm, cold, x, kept = jax.jit(jnp.cos), jax.jit(new_with_a_table), jnp.ones(()), []
        warm(x)
        with self.assert_no_leaks():
            float(cold(x))
        with self.assertRaises(AssertionError), self.assert_no_leaks():
            kept.append(jnp.ones(3))
        with self.assert_no_recompiles():
            warm(x), cold(x)

    @sampled(
        [
            lambda: jax.random.key(0),
            lambda: jax.vjp(jnp.sin, np.ones(2))[1],
            lambda: jax.jit(functools.partial(jnp.add, jnp.ones(2))),
            lambda: jax.device_put(np.ones(2), jax.devices("cpu")[-1]),
        ],
        quick=1,
    )
    def test_sees_what_a_local_variable_holds(self, make):
        with self.assertRaisesRegex(AssertionError, "an array"), self.assert_no_leaks():
            _kept = make()

    def test_asks_every_backend(self):
        with (
            mock.patch("jax.extend.backend.backends", return_value={"cpu": None, "other": None}),
            mock.patch("jax.live_arrays", return_value=[]) as live_arrays,
            self.assert_no_leaks(),
        ):
            live_arrays.assert_has_calls([mock.call("cpu"), mock.call("other")])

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

    @parameterized.parameters(
        (np.ones(3), 1, r"f64\[3\].*f64\[2\]"),
        (np.ones(2, np.float32), 1, r"f32\[2\].*f64\[2\]"),
        (np.ones(2), 2, "[Ss]tatic"),
    )
    def test_recompiles_say_what_changed(self, x, factor, pattern):
        @functools.partial(jax.jit, static_argnums=1)
        def scaled(x, factor):
            return factor * x

        scaled(np.ones(2), 1)
        with (
            self.assertNoLogs("jax", "WARNING"),
            self.assertRaisesRegex(AssertionError, f"(?s)for scaled.*{pattern}"),
            self.assert_no_recompiles(),
        ):
            scaled(x, factor)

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

    def test_residual_bytes_of_real_signatures(self):
        def f(x, y, key, power, *, times):
            self.assertIsInstance(power, float)
            return times * (jnp.sin(x) + jnp.sin(y) + jax.random.normal(key) * power)

        x = jax.ShapeDtypeStruct((100,), np.float64)
        for argnums, expected in ((1, 800), ((0, -3), 1600)):
            found = self.residual_bytes(
                f, x, x, jax.random.key(0), 2.0, argnums=argnums, kwargs={"times": 2}
            )
            self.assertBetween(found, expected, expected + 8)

    @parameterized.parameters(lambda x: x, lambda x: x.value)
    def test_residual_bytes_of_variables(self, read):
        x = jax.ShapeDtypeStruct((100,), np.float64)
        model = [autograd.Variable(x), autograd.Variable(x, stop_gradient=True)]
        self.assertEqual(self.residual_bytes(lambda p: [jnp.sin(read(v)) for v in p], model), 800)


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
    @slow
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
