"""The logs of coefficients, plain or wide. A zero gives -inf, and spoils no other's gradient."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._numbers import wide
from jaxseries._numbers.arrays import select
from jaxseries._numbers.transcendental import times_ln2
from jaxseries._numbers.wide import Number


@jax.jit
def log(x: Number) -> Array:
    """Returns log(x)."""
    m = wide.mantissa(x)
    # Neither has a derivative here. The cotangent of one that goes unused stays 0.
    zero, unknown = m == 0, jnp.isnan(m)
    m = select(zero | unknown, 1, m)
    if isinstance(x, wide.Wide):
        high = abs(m) > 1.5
        y = jnp.log(select(high, m / 2, m))
        size = times_ln2(x.exponent - wide.BIAS + high.astype(np.int32), y.real)
        y = lax.complex(size, y.imag) if jnp.iscomplexobj(y) else size
    else:
        # The log1p is 0, and has the derivatives. Those of `log` itself may form 1 / m^2, which
        # overflows where they do not.
        finite = select(jnp.isinf(m), 1, m)
        fixed = lax.stop_gradient(finite)
        y = jnp.log(fixed) + jnp.log1p((finite - fixed) / fixed)
        y += jnp.log(select(jnp.isinf(m), m, 1))
    return select(zero, -np.inf, select(unknown, np.nan, y))


@jax.jit
def slog(x: Number) -> tuple[Array, Array]:
    """Returns the sign of x and the log of its magnitude."""
    m = wide.mantissa(x)
    size = wide.Wide(abs(m), x.exponent) if isinstance(x, wide.Wide) else abs(m)
    if not jnp.iscomplexobj(m):
        return jnp.sign(m), log(size)
    safe = select(m == 0, 1, m)
    return select(m == 0, 0, safe / abs(safe).astype(m.dtype)), log(size)
