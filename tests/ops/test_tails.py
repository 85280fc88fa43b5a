"""Coefficients that a result does not depend on, and zeros that pad an operand, change nothing."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest

import jaxseries as js
from jaxseries import testing
from tests.op_table import SERIES_OPS, pinned
from tests.sampling import by_scope, sampled, slow

# The others take all of an operand, or none.
CAUSAL = {
    name: op for name, op in SERIES_OPS.items() if op.solves and name not in ("compose", "recenter")
} | {
    "compose": SERIES_OPS["compose"]._replace(
        kinds="sz", call=lambda f, g: js.compose(f, pinned(g))
    )
}


def derivatives(f, *modes):
    """Returns, for each word of modes, that derivative of the scalar function f at 1."""

    def forward(g):
        return lambda t: jax.jvp(g, (t,), (jnp.ones_like(t),))[1]

    def apply(word):
        return {"f": forward, "r": jax.grad}[word[0]](apply(word[1:])) if word else f

    return [apply(word)(1.0) for word in modes]


class TailTest(testing.TestCase):
    @sampled(CAUSAL, quick=0, ci=3, always=["mul", "revert"])
    def test_an_overflow_in_later_terms(self, op):
        def slopes(*args):
            def term(t):
                scaled = [js.rescale(x, jnp.sqrt(t)) if x.ndim else x * t for x in args]
                return op.call(*scaled)[2]

            return jnp.stack(derivatives(term, "r", "rr", "rf", "fr"))

        # The first row is tame, the second overflows in the result, and the third already has.
        tails = np.array([[0], [1e300], [np.inf]]) * np.ones(4)
        heads = [np.broadcast_to(x, (3, *x.shape)) for x in op.arguments(n=3)]
        cases = [np.concatenate([x, tails], -1) if x.ndim == 2 else x for x in heads]
        tame, *others = jax.jit(jax.vmap(slopes))(*cases)
        self.assert_close(others, [tame, tame], rtol=1e-9, atol=1e-13)

    @sampled(["auto", "direct"], quick=0, ci=1)
    def test_every_mix_of_modes(self, method):
        words = ["".join(w) for w in itertools.product("rf", repeat=3)]

        def term(a):  # It is 16 a^4, and the terms overflow from about 1,024 on.
            return js.inv(jnp.stack([1, -2 * a]), n=1500, method=method)[4]

        actual = jax.jit(lambda: derivatives(term, *words))()
        self.assert_close(np.array(actual), [384] * len(words))

    @slow
    def test_the_gradient_of_a_reversion(self):
        gradient = jax.grad(lambda v: js.revert(jnp.pad(v, (1, 0)), n=100)[2])(np.float32([1, -2]))
        self.assert_close(gradient, [-6, -1])


class PaddingTest(testing.TestCase):
    def test_recenter(self):
        n = by_scope(quick=400, ci=30_000)
        y = js.recenter(np.pad(np.ones(3), (0, n - 3)), 100)
        self.assert_close(y, np.pad([10101.0, 201, 1], (0, n - 3)), rtol=0)

    @slow
    def test_polynomials_in_a_huge_number(self):
        def results(x):
            return (
                js.evaluate(x, 1e100),
                js.rescale(x, 1e100)[:3],
                js.compose(x, [1e100, 1e100], n=3),
                jax.grad(js.evaluate, 1)(x, 1e100),
            )

        expected = 1e200, [1, 1e100, 1e200], [1e200, 2e200, 1e200], 2e100
        for actual, wanted in zip(results(np.pad(np.ones(3), (0, 197))), expected, strict=True):
            self.assert_close(actual, wanted)


if __name__ == "__main__":
    absltest.main()
