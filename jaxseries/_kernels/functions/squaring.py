"""Whole powers of a series, and *scaling and squaring*.

A recurrence is linear, so a first term that underflows would make all the others zero. An
exponential or a power then divides its exponent into *parts*, a power of two, so that the first
term of that root is in range. The root is squared back up.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.loops import shared
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product.binary_powers import drift_correction, traced_power
from jaxseries._kernels.product.choose import convolve
from jaxseries._kernels.reductions import first_marked
from jaxseries._kernels.rows import has_rows
from jaxseries._kernels.slices import shifted_rows
from jaxseries._numbers.arrays import constant_term, fit, magnitude, select, with_constant
from jaxseries._numbers.scaling import MARGIN


def parts_for(log_first: Array, climbs: int, plan: Plan) -> Array:
    """Returns the power of two to divide an exponent by, so that y[0] does not underflow.

    The recurrence is linear, so a constant term that underflows would make every term zero.
    The terms climb through the range of floats at most `climbs` times, so from further down they
    all do underflow.
    """
    excess = log_first / (0.9 * math.log(plan.tiny(log_first.dtype)))
    excess = jnp.where(lax.is_finite(excess) & (excess > 1), jnp.minimum(excess, 2**29), 0)
    most = 2 ** min((2 * climbs).bit_length(), 30)
    return jnp.minimum(1 << (32 - lax.clz(excess.astype(jnp.int32))), most)


def squared_back(root: Array, parts: Array, method: str, plan: Plan) -> Array:
    """Returns root^parts, for the parts that `parts_for` or `stability` has chosen."""
    # It is a remedy, and one segment of a short product has the least to compile.
    plan = plan.changed(short={"max_unrolled": root.shape[-1]})
    return _raised(_squares, root, parts, for_a_remedy(method), plan)


def whole_power(x: Array, exponent: Array, method: str, plan: Plan) -> Array:
    """Raises each row to its own whole power from 1 up."""
    return _raised(_squares_and_products, x, exponent, method, plan)


def for_a_remedy(method: str) -> str:
    """Returns the method for a rare path, which is not worth compiling a certified product for."""
    return "direct" if method == "auto" else method


def _raised(
    power: Callable[..., Array], x: Array, exponent: Array, method: str, plan: Plan
) -> Array:
    if has_rows(x.shape[:-1], 2):  # A shared loop would copy the batch.
        return power(x, exponent, method, plan)
    return shared(power, plan, "method", "plan")(x, exponent, method=method, plan=plan)


def _squares(x: Array, exponent: Array, method: str, plan: Plan) -> Array:
    return traced_power(x, exponent, lambda y, _: _times(y, y, fit(x, 1), method, plan))


def _squares_and_products(x: Array, exponent: Array, method: str, plan: Plan) -> Array:
    lead = fit(x, 1)
    if method == "fft":
        return traced_power(x, exponent, lambda a, b: _times(a, b, lead, method, plan))

    def times(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        """Multiplies two powers of x, each with its exponent."""
        y = _times(a[0], b[0], lead, method, plan)
        k = a[1] + b[1]
        first = fit(a[0], 1) * fit(b[0], 1)
        return drift_correction(first, lead, k) * with_constant(y, constant_term(first)), k

    return traced_power((x, jnp.ones_like(lead.real)), exponent, times)[0]


def _times(a: Array, b: Array, lead: Array, method: str, plan: Plan) -> Array:
    """Multiplies two powers of a series that starts with `lead`.

    Unless that is 0, any leading zeros of a are underflows. The last of them is the largest, and
    the product is NaN where a large term of b would have made it count.
    """
    n = a.shape[-1]
    if n <= 2 * plan.fft.max_direct_length and method == "direct":
        plan = plan.changed(device={"shares_calls": False})  # The whole loop is then one kernel.
    y = convolve(a, b, n=n, method=method, plan=plan)
    if method == "fft":
        return y
    zeros = first_marked(a != 0, n)
    partner = magnitude(shifted_rows(b, 1 - zeros, n))
    faint = plan.tiny(y.dtype) / float(jnp.finfo(y.dtype).eps)
    lacks_terms = (
        (zeros > 0) & (partner > 2.0**MARGIN) & (y != 0) & (magnitude(y) < faint * partner)
    )
    return select((lead != 0) & lacks_terms, np.nan, y)
