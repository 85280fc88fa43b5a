"""The kernels, the functions that call them, and the transposes of those that are linear."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxseries._jax.batches import broadcast_batches
from jaxseries._jax.primitives import bilinear_transpose, set_transpose
from jaxseries._kernels.compose import tail
from jaxseries._kernels.functions import exponential, shortcuts, zeros
from jaxseries._kernels.functions.quotient import divide, integrate
from jaxseries._kernels.functions.shortcuts import Marked
from jaxseries._kernels.kernel import HasOpenLoops, define_kernel, like_the_first
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product.choose import convolve
from jaxseries._kernels.solve import valleys
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import fit, reverse

Cotangents = tuple[Array | None, ...]


def _long(plan: Plan, lengths: Sequence[int], method: str) -> bool:
    return max(lengths) > plan.fft.max_direct_length and method != "fft"


def _all_long(plan: Plan, lengths: Sequence[int], method: str) -> bool:
    return _long(plan, lengths, method) and min(lengths) > plan.short.max_shifts


def _quotient_loops(plan: Plan, lengths: Sequence[int], method: str) -> bool:
    """Says whether a quotient has a loop of unknown count. Its divisor is the second operand."""
    may_be_tested = plan.parallel.is_used and max(lengths) > plan.short.max_unrolled
    return may_be_tested or _long(plan, lengths, method) or valleys.can_matter(lengths[1], method)


def _always(*_: object) -> bool:
    return True


def _solving(
    name: str, kernel: Callable[..., Array], shortcut: Callable[..., Marked], loops: HasOpenLoops
) -> Primitive:
    return define_kernel(name, shortcuts.trying_first(shortcut, kernel), loops)


product_p = define_kernel("series_product", convolve, _all_long)
quotient_p = _solving("series_quotient", divide, shortcuts.quotient, _quotient_loops)
integral_p = _solving("series_integral", integrate, shortcuts.integral, _quotient_loops)
exponential_p = _solving("series_exponential", exponential.exponentiate, shortcuts.exp, _always)
power_p = _solving("series_power", zeros.raise_to, shortcuts.power, _always)
cancelling_p = _solving(
    "series_cancelling_quotient", zeros.divide, shortcuts.quotient, _quotient_loops
)
cancelled_p = _solving(
    "series_cancelled_quotient", zeros.divide_linearly, shortcuts.quotient, _quotient_loops
)
shift_p = define_kernel("series_shift", zeros.shift)
_zeros_p = define_kernel(
    "series_zeros",
    zeros.count,
    result_type=lambda x: like_the_first(x, n=1).update(dtype=np.dtype(np.int32)),
)
tail_p = define_kernel(
    "series_tail",
    tail.matters,
    _always,
    lambda y, *_, **__: y.update(dtype=np.dtype(bool), weak_type=False),
)


def product(
    x: Array, y: Array, n: int, method: str, cancel: tuple[bool, bool] = (False, False)
) -> Array:
    """Returns n coefficients of x y. `cancel` marks operands whose zeros cancel inf and NaN."""
    return product_p.bind(x, y, n=n, method=method, start=0, cotangents=cancel)


def entrywise(x: Array, y: Array, cancel: tuple[bool, bool] = (False, False)) -> Array:
    """Multiplies entry by entry, with `cancel` as in `product`. A zero cotangent cancels too."""
    x, y = broadcast_batches(x[..., None], y[..., None])
    return product(x, y, 1, "direct", cancel)[..., 0]


def product_transposed(ct: Array, y: Array, n: int, method: str, start: int = 0) -> Array:
    """Returns the cotangent of the n coefficients of x in x y.

    A zero in either operand cancels an inf or NaN in the other. So a coefficient that is not used
    spoils no derivative, and an unknown cotangent none in a parameter that does not move its term.
    """
    options = {"start": start + ct.shape[-1] - n, "cotangents": (True, True)}
    return reverse(product_p.bind(reverse(ct), y, n=n, method=method, **options))


def quotient(a: Array, b: Array, n: int, method: str) -> Array:
    """Returns n coefficients of a / b."""
    return quotient_p.bind(a, b, n=n, method=method, cotangent=False)


def integral_by_quotient(a: Array, b: Array, first: Array, *, n: int, method: str) -> Array:
    """Is `integral_p` in terms of other kernels, for coefficients that are not plain floats."""
    y = arrays.over_degrees(quotient(arrays.times_degrees(a), b, n, method))
    return arrays.nan_like(arrays.with_constant(y, arrays.constant_term(first)), first)


def quotient_transposed(ct: Array, b: Array, method: str) -> Array:
    """Returns the cotangent of a in a / b, as long as ct."""
    return reverse(quotient_p.bind(reverse(ct), b, n=ct.shape[-1], method=method, cotangent=True))


def cancelled_transposed(ct: Array, b: Array, n: int, method: str, late: bool = False) -> Array:
    """Returns the cotangent of the n coefficients of r in `zeros.divide_linearly`."""
    return reverse(cancelled_p.bind(reverse(ct), b, n=n, method=method, late=not late))


def shifted(x: Array, start: Array, n: int, end: Array | None = None) -> Array:
    """Returns n coefficients of each row from `start` on, with zeros from `end` on."""
    return shift_p.bind(x, start, jnp.full_like(start, n) if end is None else end, n=n)


def leading_zeros(x: Array) -> Array:
    """Returns how many zeros each row starts with, on a last axis of length 1."""
    return _zeros_p.bind(lax.stop_gradient(x))


def all_zero(x: Array) -> Array:
    """Marks the rows of zeros. This is one kernel to compile, where XLA makes four of `all`."""
    return leading_zeros(x) == zeros.ENDLESS


def _transpose_product(
    ct: Array, *xs: Array | ad.UndefinedPrimal, method: str, start: int, **_: object
) -> Cotangents:
    return bilinear_transpose(
        xs, lambda other, like: product_transposed(ct, other, like.shape[-1], method, start)
    )


def _transpose_quotient(
    ct: Array, a: ad.UndefinedPrimal, b: Array, *, method: str, **_: object
) -> Cotangents:
    return fit(quotient_transposed(ct, b, method), a.aval.shape[-1]), None


def _transpose_cancelled(
    ct: Array, r: ad.UndefinedPrimal, b: Array, *, n: int, method: str, late: bool
) -> Cotangents:
    return cancelled_transposed(ct, b, r.aval.shape[-1], method, late), None


def _transpose_shift(
    ct: Array, x: ad.UndefinedPrimal, start: Array, end: Array, **_: object
) -> Cotangents:
    n = x.aval.shape[-1]
    # A later start leaves nothing anyway, and its sum with the end might not fit in 32 bits.
    return shifted(ct, -start, n, jnp.minimum(start, n - 1) + end), None, None


set_transpose(product_p, _transpose_product)
set_transpose(quotient_p, _transpose_quotient)
set_transpose(cancelled_p, _transpose_cancelled)
set_transpose(shift_p, _transpose_shift)
ad.defjvp(shift_p, lambda t, x, *bounds, n: shift_p.bind(t, *bounds, n=n), None, None)
