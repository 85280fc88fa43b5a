"""The interpreter rebuilds calls, loops and branches around a subclass's own values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

from jaxseries._jax import jaxprs
from jaxseries._jax.interpreter import Interpreter, repeat


class Dual(NamedTuple):
    value: jax.Array
    slope: jax.Array


def as_dual(x):
    return x if isinstance(x, Dual) or not jaxprs.is_inexact(x) else Dual(x, jnp.zeros_like(x))


class DualNumbers(Interpreter):
    """Forward mode, which knows nothing of control flow. A constant stays a plain array."""

    def constant(self, value):
        return jnp.asarray(value)

    def primitive(self, eqn, operands):
        places = [i for i, x in enumerate(operands) if isinstance(x, Dual)]
        if not places:
            return jaxprs.bind(eqn, operands)
        f = jaxprs.with_operands(lambda *xs: jaxprs.bind(eqn, xs), operands, places)
        ys, slopes = jax.jvp(f, *zip(*(operands[i] for i in places), strict=True))
        return [Dual(y, t) if jaxprs.is_inexact(y) else y for y, t in zip(ys, slopes, strict=True)]

    def form_of_carry(self, *_):
        return lambda xs: list(map(as_dual, xs))

    form_of_branches = form_of_carry


def scanned(x):
    carry, ys = lax.scan(lambda c, k: (c * x + k, jnp.sin(c)), 1.0, jnp.arange(4.0), reverse=True)
    return carry + ys @ jnp.arange(4.0)


def looped(x):
    return lax.while_loop(lambda c: c < 20, lambda c: c * x + 1, 1.0)


def switched(x):
    return lax.switch(x.astype(int), [lambda x: 2.0, jnp.exp, jnp.square], x)


PROGRAMS = {
    "calls": jax.jit(jax.checkpoint(lambda x: jax.nn.softplus(x) * x)),
    "scan": scanned,
    "while": looped,
    "while under vmap": lambda x: jax.vmap(looped)(x * jnp.array([1.0, 2.0, 9.0])).sum(),
    "switch": switched,
    "a constant branch": lambda x: switched(x / 2),
    "platforms": lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
    "nested": lambda x: lax.fori_loop(0, 2, lambda _, c: c + switched(x) * looped(x + c), 0.0),
}


class InterpreterTest(parameterized.TestCase):
    @parameterized.named_parameters(PROGRAMS.items())
    def test_a_subclass_gets_control_flow(self, f):
        x, one = jnp.float64(1.3), jnp.float64(1)
        (got,) = DualNumbers().run(jax.make_jaxpr(f)(x), Dual(x, one))
        np.testing.assert_allclose(got, jax.jvp(f, (x,), (one,)), rtol=1e-14)

    def test_finished_rows_keep_their_values(self):
        got = repeat(lambda x: x[:, 0] < 10, lambda x: 2 * x, jnp.array([[1, 1], [6, 1], [11, 1]]))
        np.testing.assert_array_equal(got, [[16, 16], [12, 2], [11, 1]])


if __name__ == "__main__":
    absltest.main()
