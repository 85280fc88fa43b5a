"""A sharded batch stays sharded, on host devices and across processes."""

import functools
import re
import socket
import subprocess
import sys

import jax
import numpy as np
from absl.testing import absltest, parameterized
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from benchmarks import hlo
from jaxseries import testing
from jaxseries._kernels.functions import quotient
from jaxseries._kernels.plan import platforms
from tests.op_table import SERIES_OPS, SOLVERS, ops, with_pullback
from tests.sampling import sampled, slow

BATCHED = ops(lambda name, _: name not in SOLVERS, SERIES_OPS)
# Every op short, and one long op for each kernel.
CASES = {f"{name} 12": (op, 12) for name, op in BATCHED.items()}
CASES |= {f"{name} 9000": (BATCHED[name], 9000) for name in ("mul", "div", "exp", "pow")}
some_cases = sampled(CASES, quick=0, ci=5, always=["exp 12"])
WAYS = ("shard_map", "automatic", "explicit")
NEWEST = jax.__version_info__ >= (0, 12)


@functools.cache
def unsharded(op, n):
    return jax.device_get(jax.jit(with_pullback(op.call))(*op.arguments(n=n, batch=(8,))))


class HostDevicesTest(testing.TestCase):
    def check(self, op, n, kind, wrap, talks=False):
        mesh = jax.make_mesh((4,), ("batch",), (kind,), devices=jax.devices("cpu"))
        sharding, f = NamedSharding(mesh, P("batch")), with_pullback(op.call)
        args = op.arguments(n=n, batch=(8,))
        expected = unsharded(op, n)
        with jax.set_mesh(mesh):
            args = jax.device_put(args, sharding)
            compiled = jax.jit(wrap(f)).lower(*args).compile()
            actual = compiled(*args)
        self.assertEqual(bool(re.search(hlo.COLLECTIVES, compiled.as_text())), talks)
        for y in jax.tree.leaves(actual):
            self.assertTrue(y.sharding.is_equivalent_to(sharding, y.ndim))
        self.assert_close(actual, expected, rtol=1e-7, atol=1e-10)

    @some_cases
    def test_shard_map(self, op, n):
        self.check(op, n, AxisType.Auto, jax.shard_map(in_specs=P("batch"), out_specs=P("batch")))

    @some_cases
    @absltest.skipUnless(NEWEST, "Older JAX gathers the batch around an FFT.")
    def test_automatic_axes(self, op, n):
        self.check(op, n, AxisType.Auto, lambda f: f)

    @some_cases
    @absltest.skipUnless(NEWEST, "Older JAX gathers the batch around an FFT.")
    def test_explicit_axes(self, op, n):
        self.check(op, n, AxisType.Explicit, lambda f: f)

    @sampled(BATCHED, quick=1)
    def test_every_op_keeps_an_explicit_axis_in_its_type(self, op):
        mesh = jax.make_mesh((4,), ("batch",), (AxisType.Explicit,), devices=jax.devices("cpu"))
        with jax.set_mesh(mesh):
            args = jax.device_put(op.arguments(n=12, batch=(8,)), P("batch"))
            types = jax.eval_shape(with_pullback(op.call), *args)
        self.assertEqual({y.sharding.spec[0] for y in jax.tree.leaves(types)}, {"batch"})

    @parameterized.parameters((platforms.SHARDED_CPU, 72), (platforms.CPU, 128))
    def test_lapack_gets_no_batch(self, plan, count):
        """Two batches of triangular solves at once can hang jaxlib 0.10."""
        divide = functools.partial(quotient.divide, n=2**14, method="fft", plan=plan)
        x = np.ones((count, 700))
        lines = jax.jit(divide).lower(x, x).as_text().splitlines()
        calls = [line for line in lines if "lapack" in line]
        self.assertEmpty([call for call in calls if re.search(r"tensor<(\d+x){3}", call)])

    @sampled([(name, way) for way in WAYS for name in SOLVERS], quick=0, ci=2)
    def test_a_solver(self, name, way):
        op = SERIES_OPS[name]
        kind = AxisType.Explicit if way == "explicit" else AxisType.Auto
        wrap = jax.shard_map(in_specs=P("batch"), out_specs=P("batch"))
        # Newton's iteration stops when every row has converged.
        talks = name == "root" and way != "shard_map"
        batched = op._replace(call=jax.vmap(op.call))
        self.check(batched, 0, kind, wrap if way == "shard_map" else lambda f: f, talks)

    @sampled([(None,), ("a",), (None, "b"), (("a", "b"),)], quick=1)
    def test_any_other_sharding_gives_the_same_numbers(self, *spec):
        mesh = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2, devices=jax.devices("cpu"))
        op = SERIES_OPS["exp"]
        (x,) = op.arguments(n=12, batch=(4, 2))
        y = jax.jit(op.call)(jax.device_put(x, NamedSharding(mesh, P(*spec))))
        self.assert_close(y, op.call(x))

    @slow
    def test_a_replicated_operand_gets_the_summed_gradient(self):
        op, mesh = (
            SERIES_OPS["div"],
            jax.make_mesh((4,), ("batch",), (AxisType.Auto,), devices=jax.devices("cpu")),
        )
        a, b = op.arguments(batch=(4,))[0], op.arguments()[1]
        mapped = jax.shard_map(op.call, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"))
        actual, expected = (
            jax.jit(jax.grad(lambda b, f=f: f(a, b).sum()))(b) for f in (mapped, op.call)
        )
        self.assert_close(actual, expected)


WORKER = """
import sys
import jax, numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P
import jaxseries as js

address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
mesh = jax.make_mesh((2,), ("batch",))
x = jax.make_array_from_process_local_data(
    NamedSharding(mesh, P("batch")), np.float32([[0, rank + 1]])
)
slope = jax.grad(lambda x: js.exp(x, n=40).sum())
y = jax.jit(jax.shard_map(slope, mesh=mesh, in_specs=P("batch"), out_specs=P("batch")))(x)
assert not y.is_fully_addressable
print(float(y.addressable_data(0)[0, 1]))
"""


class ProcessesTest(testing.TestCase):
    @slow
    def test_two_processes_on_loopback(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        workers = [
            subprocess.Popen(
                [sys.executable, "-c", WORKER, address, str(rank)], stdout=subprocess.PIPE
            )
            for rank in range(2)
        ]
        for worker in workers:
            self.addCleanup(worker.kill)
        for rank, worker in enumerate(workers):
            output = worker.communicate(timeout=120)[0]
            self.assertEqual(worker.returncode, 0)
            self.assert_close(float(output.split()[-1]), np.exp(rank + 1), rtol=1e-5)


if __name__ == "__main__":
    absltest.main()
