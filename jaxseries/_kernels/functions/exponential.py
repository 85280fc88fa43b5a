"""The exponential: y' = x' y."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.functions import squaring, stability
from jaxseries._kernels.loops import once_if
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import any_marked
from jaxseries._kernels.solve import valleys
from jaxseries._kernels.solve.choose import solve
from jaxseries._kernels.solve.equation import Equation
from jaxseries._numbers.arrays import constant_term, fit, magnitude, select
from jaxseries._numbers.scaling import octaves


def exponentiate(x: Array, *, n: int, bounded: bool, method: str, plan: Plan) -> Array:
    """Returns exp(x). `bounded` waives the care for an exp(x[0]) that underflows.

    Where that underflows, or the recurrence is unstable, it solves for exp(x / parts), and squares
    that back up.
    """
    x, lead = x[..., :n], fit(x, 1)
    is_long = plan.device.rows_in_turn and n >= valleys.LONG
    look_first = is_long or plan.looks_first(x.shape[:-1], n)
    checked = method != "fft" and stability.can_matter(x, n)

    def for_rows(rows: Array, step: Callable[[Array], Array], state: Array) -> Array:
        """Applies a step that changes only these rows."""
        return once_if(any_marked(rows), step, state) if look_first else step(state)

    fewest = jnp.ones_like(lead, np.int32)  # The fewest parts that keep the first term in range.
    if not bounded:
        low = may_underflow(lead, plan)
        fewest = for_rows(low, lambda _: squaring.parts_for(lead.real, n, plan), fewest)

    def root(parts: Array, nudge: Array | int = 1) -> Array:
        scale = 1 / parts.astype(x.dtype)
        e = Equation("exponential", jnp.exp(lead * scale), scale * nudge, x, x[..., :0])
        return solve(e, n, method, plan)

    if checked:
        y, parts = stability.stable_root(root, x, fewest, n, arithmetic(x.dtype, plan), look_first)
    elif bounded:
        return root(fewest)
    else:
        y, parts = root(fewest), fewest

    def squared(y: Array) -> Array:
        y = squaring.squared_back(y, constant_term(parts), method, plan)
        if not checked:
            return y
        ratio = jnp.exp(lead) / fit(y, 1)  # Each squaring has doubled the error in the row's size.
        return select((parts > fewest) & (magnitude(ratio - 1) < 0.5), y * ratio, y)

    return for_rows(parts > 1, squared, y)


def may_underflow(lead: Array, plan: Plan) -> Array:
    """Marks the constant terms whose exponential is near the bottom of the range, or below it."""
    return lead.real < 0.85 * math.log(plan.tiny(lead.dtype))


def arithmetic(dtype: np.dtype, plan: Plan) -> stability.Arithmetic[Array]:
    """Returns that of plain numbers."""

    def size(x: Array) -> Array:
        rounded = octaves(x, plan.device.narrow_float64).astype(np.float32)
        return select((x != 0) & jnp.isfinite(x), rounded, -np.inf)

    return stability.Arithmetic(size, lax.sub, plan.least_exponent(dtype) + jnp.finfo(dtype).nmant)
