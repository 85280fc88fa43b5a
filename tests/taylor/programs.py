"""Functions that need most of Taylor mode, for the tests that only lower or compile."""

import jax
import jax.numpy as jnp
from jax.scipy import linalg, special

import jaxseries as js


def _everything(x):
    a = jnp.outer(x, x) + jnp.eye(len(x), dtype=x.dtype)
    functions = (
        special.gammaln,
        special.erfinv,
        special.dawsn,
        special.spence,
        special.i0,
        special.i1e,
        jnp.sinc,
        jnp.sort,
    )
    parts = [f(x * x) for f in functions] + [special.gammainc(2.5, x), special.hyp1f1(1.5, 2.5, x)]
    return sum(parts) * jnp.linalg.det(a) + linalg.expm(a).max(0) + jnp.linalg.cholesky(a)[-1]


def everything(x):
    """Returns a few coefficients and their gradient, for a vector x."""
    return jax.value_and_grad(lambda x: js.taylor_coefficients(_everything, x, 4).sum())(x)


def solvers(xs, n):
    """Returns a sum over both solvers and its gradient, for a batch of vectors."""

    def total(x):
        y = js.root(lambda y, z: y[::-1] - x - z * y * y, x, n)
        return (y + js.ode(lambda x, t: jnp.exp(x[::-1]) * t, x, n)).real.sum()

    return jax.vmap(jax.value_and_grad(total))(xs)
