"""An op's `custom_vjp` is the derivative that runs, in every mode."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from jaxseries._core.op import Op, compiled
from tests.op_table import OPS, SOLVERS, loss, ops
from tests.sampling import sampled, slow


class CustomVjpTest(testing.TestCase):
    def rewire(self, change):
        """Passes every `bwd` through `change`, and returns a list that records the calls."""
        calls, defvjp = [], jax.custom_vjp.defvjp

        def spy(op, fwd, bwd):
            defvjp(
                op,
                lambda *xs: calls.append("fwd") or fwd(*xs),
                lambda *xs: calls.append("bwd") or jax.tree.map(change, bwd(*xs)),
            )

        self.enter_context(mock.patch.object(jax.custom_vjp, "defvjp", spy))
        # Traces with the spy in them must not outlive it, nor older ones hide it.
        compiled.cache_clear()
        self.addCleanup(compiled.cache_clear)
        return calls

    # A solver's derivative is a `custom_linear_solve`.
    @sampled(ops(lambda name, op: op.differentiable and name not in SOLVERS), quick=8)
    def test_grad_runs_fwd_and_bwd(self, op):
        calls = self.rewire(lambda ct: ct)
        jax.make_jaxpr(jax.grad(loss(op.call)))(*op.arguments())
        self.assertSameElements(calls, ["fwd", "bwd"])

    @parameterized.parameters("exp", "neg", "norm")
    def test_a_broken_bwd_breaks_both_modes(self, name):
        op = OPS[name]
        (x,), modes = op.arguments(), (jax.jacrev(op.call), jax.jacfwd(op.call))
        right = modes[0](x)
        self.rewire(lambda ct: 2 * ct)
        for mode in modes:
            self.assert_close(mode(x), 2 * right)

    def test_every_order_follows_from_the_pullback(self):
        sine = Op(jnp.sin)
        sine.pullback(lambda ct, out, x: (3 * ct * out,))  # As if it were exp(3x).
        first = jax.grad(sine)
        for derivative, factor in ((first, 3), (jax.jacfwd(first), 9), (jax.hessian(first), 27)):
            self.assert_close(derivative(0.5), factor * np.sin(0.5))

    @slow
    def test_an_overflow_in_an_unused_tail_spoils_no_second_derivative(self):
        def f(a):
            return js.inv(jnp.stack([jnp.ones_like(a), -2 * a]), n=200)[3]

        self.assert_close(jax.jit(jax.hessian(f))(np.float32(1)), np.float32(48))


if __name__ == "__main__":
    absltest.main()
