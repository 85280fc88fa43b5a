"""Every op under the settings of JAX that the library must not lean on. These only lower."""

import contextlib
import warnings
from unittest import mock

import jax
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from tests.op_table import SERIES_OPS, SOLVERS, ops, with_gradient
from tests.sampling import sampled

# These rows are written for arrays, or take no series.
_NOT_WIDE = "prod pow/series stack stack/matmul div/zeros pow/zeros revert constant"
_NOT_WIDE = (*_NOT_WIDE.split(), "taylor_coefficients", *SOLVERS)


def on_wide_series(op):
    def call(*xs):
        operands = (x if kind == "c" else js.wide(x) for x, kind in zip(xs, op.kinds, strict=True))
        out = op.call(*operands)
        return [
            y.coeffs if isinstance(y, js.Series) else y
            for y in (out if type(out) is tuple else [out])
        ]

    return op._replace(call=call)


ROWS = SERIES_OPS | {
    f"wide {name}": on_wide_series(op) for name, op in SERIES_OPS.items() if name not in _NOT_WIDE
}
# Without the casts, JAX's own `pad` fails in the code of these rows. So does its linear solve in
# older versions, which `pade` needs.
_FAILING_IN_JAX = ("/zeros",) if jax.__version_info__ >= (0, 12) else ("/zeros", "pade")
WITH_NO_CASTS = ops(lambda name, _: not name.endswith(_FAILING_IN_JAX), ROWS)


@contextlib.contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


class SettingsTest(parameterized.TestCase):
    def check_lowers(self, f, *args, dtype=np.float32):
        types = {y.dtype for y in jax.tree.leaves(jax.jit(f).lower(*args).out_info)}
        self.assertEqual(types, {np.dtype(dtype)})

    @sampled(ROWS, quick=2, ci=8, always=["where"])
    def test_strict_promotion(self, op):
        args = op.arguments(dtype=np.float32)
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            self.check_lowers(with_gradient(op.call), *args)

    @sampled(ROWS, quick=1, ci=8, always=["ldexp"])
    def test_x64_inside_jit(self, op):
        def f(*xs):
            with jax.enable_x64(True):
                out = with_gradient(op.call)(*(x.astype("float64") for x in xs))
                return jax.tree.map(lambda y: y.astype("float32"), out)

        args = op.arguments(dtype=np.float32)
        with jax.enable_x64(False), no_warning():
            self.check_lowers(f, *args)

    @sampled(WITH_NO_CASTS, quick=1, ci=5, always=["mul", "taylor_coefficients"])
    def test_shard_map_with_no_automatic_casts(self, op):
        def f(*xs):
            return jax.tree.map(lambda y: y[None], op.call(*(x[0] for x in xs)))

        mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,))
        sharded = jax.shard_map(f, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
        args = op.arguments(batch=(4,), dtype=np.float32)
        with getattr(jax, "auto_pcast", contextlib.nullcontext)(False):
            self.check_lowers(sharded, *args)

    @sampled(ops(lambda name, _: name not in SOLVERS, ROWS), quick=1, ci=5)
    def test_an_empty_batch(self, op):
        self.check_lowers(with_gradient(op.call), *op.arguments(batch=(0,), dtype=np.float32))

    def test_flags_that_jax_has_dropped(self):
        kept = {k: v for k, v in jax.config.values.items() if k != "jax_scan3"}
        with mock.patch.object(type(jax.config), "values", kept):
            self.assertEqual(js.evaluate(np.ones(23), 1.0), 23)

    def test_no_cpu_backend(self):
        unknown = RuntimeError("Unknown backend cpu")
        with (
            mock.patch.object(jax, "local_devices", side_effect=unknown),
            self.assertRaisesRegex(RuntimeError, "JAX_PLATFORMS=cuda,cpu"),
        ):
            testing.assert_devices_agree(js.exp, np.ones(3))


if __name__ == "__main__":
    absltest.main()
