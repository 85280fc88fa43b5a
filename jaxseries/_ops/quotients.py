"""Quotients."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core import checks
from jaxseries._core.call import Call, Operand, Result, for_each_row
from jaxseries._core.domains import Domain
from jaxseries._core.lifting import Lifting, headroom, lifted, underflows
from jaxseries._core.op import Op
from jaxseries._core.overloads import overloaded
from jaxseries._core.unknown import nan_where, nans, passed_on, pulled_back
from jaxseries._jax.guard import guard_derivative
from jaxseries._kernels.functions.zeros import POLYNOMIAL
from jaxseries._kernels.primitives import (
    cancelled_p,
    cancelled_transposed,
    cancelling_p,
    leading_zeros,
    product_transposed,
    quotient_p,
    quotient_transposed,
)
from jaxseries._numbers.arrays import fit, indices, one, reverse, select, window
from jaxseries._numbers.scaling import power_of_two
from jaxseries._ops.linear import part, restarted

_DIVISOR = Domain(
    lambda out, x: x[..., 0] == 0, "the constant term is zero, so the result has a pole."
)
_CANCELLING = (
    Domain(
        lambda out, a, b: leading_zeros(a) < leading_zeros(b),
        "the divisor's constant term is zero, and it starts with more zeros than the dividend, "
        "so the result has a pole.",
    ),
    Domain(
        lambda out, a, b: fit(_lost(out, b), 1) & (leading_zeros(a) >= leading_zeros(b)),
        "the divisor's constant term is zero, and no coefficient is left after cancelling the "
        "zeros. Pass more known coefficients.",
    ),
)
_BESIDE_ZEROS = (
    "jaxseries.div: zeros have cancelled, and this derivative depends on coefficients that are not "
    "known. Start from a longer series, or raise n."
)
_DIVISOR_1P = Domain(
    lambda out, *xs: xs[-1][..., 0] == -1,
    "the constant term is -1, so the divisor's constant term is zero.",
)


def one_plus(x: Array, shift: int, n: int) -> Array:
    """Returns the polynomial 1 + z^shift x, cut to n coefficients."""
    if shift >= n:
        return one(x)
    x = window(x, -shift, min(x.shape[-1] + shift, n))
    return x + fit(one(x), x.shape[-1])


def solve_shifted(
    call: Call, op: Callable[..., Array], shift: int, domain: Domain | None, **options: int
) -> Result:
    """Applies a function of z^shift x. A shift beyond the length acts like the length."""
    shift = min(checks.count(call.name, "shift", shift), max(call.length(), 1))
    return call.solve(op, shift == 0, shift=shift, domain=None if shift else domain, **options)


@overloaded
def div(a: Operand, b: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns a / b, as long as the shorter operand.

    Zeros that both start with cancel, and the last coefficients, which that leaves undetermined,
    are NaN. If b starts with more zeros than a, all are inf or NaN.

    Examples:
      >>> print(js.div([1, 1], [1, -1], n=4))
      [1. 2. 2. 2.]
      >>> print(js.div([0, 1, 1, 1], [0, 2, 0, 0]))
      [0.5 0.5 0.5 nan]
    """
    call = Call("div", {"a": a, "b": b}, n=n, method=method)
    length, (first, second) = call.length(), (int(min(m, POLYNOMIAL)) for m in call.known)
    if call.stored[1] <= 1:
        stored = max(call.stored[0], 1) if call.series is not None and call.stored[1] else None
        return call.run(_div, length, stored, domain=_CANCELLING)
    lengths = (first, first - second) if first > second else (first,)
    # Cancelling zeros brings later coefficients of the operands into reach, if they are known.
    deep = first > length
    whole = (0, 1) if deep else ()
    options: dict[str, Any] = {"lengths": lengths, "deep": deep, "wide": call.wide}
    causes = call.causes(*_CANCELLING, cancelling=1)
    return call.run(_cancel, length, whole=whole, domain=causes, **options)


def _cancel(
    a: Array, b: Array, *, n: int, lengths: Sequence[int] | Array, deep: bool, **options: Any
) -> Array:
    size = n + b.shape[-1] - 1 if deep else n
    quotient = lifted(_cancelling, _larger_quotient)
    return quotient(a[..., :size], b, for_each_row(lengths, a), n=n, size=size, **options)


def _larger_quotient(a: Array, b: Array, known: Array) -> Lifting:
    """Divides b by a power of two, where the quotient's first term underflows."""
    info = jnp.finfo(a.dtype)
    first = lax.stop_gradient(jnp.log(abs(fit(a, 1))) - jnp.log(abs(fit(b, 1))))
    needed = select(underflows(first), math.log(info.tiny) - first + headroom(a.dtype), 0)
    octaves = jnp.minimum(needed / math.log(2), 0.75 * info.maxexp).astype(np.int32)
    factor = power_of_two(-octaves, a.dtype).astype(a.dtype)
    return Lifting([a, b * factor, known], lambda y: y * factor, octaves > 0)


def _lost(out: Array, b: Array) -> Array:
    """Marks the coefficients that are not finite, in the rows where b starts with a zero."""
    return (fit(b, 1) == 0) & ~jnp.isfinite(out)


_cancelling, _cancelled = Op.of(cancelling_p), Op.of(cancelled_p)


# In both, b dy = da - y db comes before the shift. So a zero that a and b share may move. If v
# zeros cancel, term k of dy then needs term k + v of y, which is NaN if it is not at hand.
@_cancelling.pullback
def _(
    ct: Array, out: Array, a: Array, b: Array, known: Array, *, n: int, method: str, size: int
) -> tuple[Array, Array, None]:
    lost, zeros = _lost(out, b), leading_zeros(b)
    rows, pole = zeros > 0, fit(lost, 1)
    ct = guard_derivative(ct, rows, _BESIDE_ZEROS)
    r_ct = cancelled_transposed(select(lost, 0, ct), select(pole, jnp.nan, b), size, method)
    y = fit(out, size)
    y = nan_where(rows & (indices(y) >= n), y) if size > n else y
    a_ct, b_ct = fit(r_ct, a.shape[-1]), -product_transposed(r_ct, y, b.shape[-1], method)
    if known.shape[-1] > 1:
        # b is known to fewer terms than a. The further zeros of a make up for that, until they
        # move.
        spared = indices(out) >= known[..., :1] - known[..., 1:] - zeros
        a_ct += passed_on(ct, nans(spared, ct), nans(rows & (indices(a) < leading_zeros(a)), ct))
    a_ct, b_ct = (
        guard_derivative(v + pulled_back(ct, out, lost, x), rows, _BESIDE_ZEROS)
        for v, x in ((a_ct, a), (b_ct, b))
    )
    return a_ct, b_ct, None


@_cancelled.pullback
def _(
    ct: Array, out: Array, r: Array, b: Array, *, n: int, method: str, late: bool
) -> tuple[Array, Array]:
    r_ct, terms = cancelled_transposed(ct, b, r.shape[-1], method, late), b.shape[-1]
    # One of the two is a quotient that lacks its last terms, and the other is its adjoint.
    y, adjoint = (reverse(r_ct), reverse(out)) if late else (out, r_ct)
    size = adjoint.shape[-1]
    zeros = leading_zeros(b)
    unknown = (zeros > 0) & (indices(fit(y, size)) >= jnp.minimum(size - zeros, y.shape[-1]))
    y = select(unknown, 0, fit(y, size)) + passed_on(y, nans(zeros > 0, y), nans(unknown, y))
    return r_ct, -product_transposed(adjoint, y, terms, method)


_quotient = Op.of(quotient_p)
_div = functools.partial(_quotient, cotangent=False)


@_quotient.pullback
def _(
    ct: Array, out: Array, a: Array, b: Array, *, n: int, method: str, cotangent: bool
) -> tuple[Array, Array]:
    ct = quotient_transposed(ct, b, method)
    return fit(ct, a.shape[-1]), -product_transposed(ct, out, b.shape[-1], method)


@overloaded
def inv(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns 1 / x. A zero constant term gives inf or NaN.

    Examples:
      >>> print(js.inv([1, -1, -1], n=6))
      [1. 1. 2. 3. 5. 8.]
    """
    return Call("inv", {"x": x}, n=n, method=method).solve(inverse, domain=_DIVISOR)


def inverse(x: Array, *, n: int, method: str) -> Array:
    """Returns n coefficients of 1 / x."""
    return _div(one(x), x, n=n, method=method)


@overloaded
def div1p(
    a: Operand, b: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto"
) -> Result:
    """Returns a / (1 + z^shift b), with `min(len(a), len(b) + shift)` coefficients.

    Examples:
      >>> print(js.div1p([1], [-1], 2, n=5))
      [1. 0. 1. 0. 1.]
    """
    call = Call("div1p", {"a": a, "b": b}, n=n, method=method)
    shift = checks.count("div1p", "shift", shift)
    known, domain = call.length(shift), call.causes(None if shift else _DIVISOR_1P)
    return call.run(_div1p, known, domain=domain, shift=min(shift, known))


def _div1p(a: Array, b: Array, *, n: int, method: str, shift: int) -> Array:
    return _div(a, one_plus(b, shift, n), n=n, method=method)


@overloaded
def inv1p(x: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns z^-shift (1 / (1 + z^shift x) - 1), accurately for tiny x too.

    Examples:
      >>> print(js.inv1p([1, 0, 0], 1))
      [-1.  1. -1.]
    """
    return solve_shifted(Call("inv1p", {"x": x}, n=n, method=method), _inv1p, shift, _DIVISOR_1P)


def _inv1p(x: Array, *, n: int, method: str, shift: int) -> Array:
    if shift >= n:
        return part(-x, n=n)
    if shift:
        return _div1p(-x, x, n=n, method=method, shift=shift)
    # Past the constant term, subtracting 1 changes nothing.
    y = inverse(one_plus(x, 0, n), n=n, method=method)
    return restarted(y, -x[..., 0] / (1 + x[..., 0]))
