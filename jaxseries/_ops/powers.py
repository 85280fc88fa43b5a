"""Roots and powers. Each slope p x^(p-1) is a power too, so a short base stays cheap."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core import checks, read
from jaxseries._core.call import Call, Operand, Result, for_each_row
from jaxseries._core.domains import Domain, at_or_below
from jaxseries._core.lifting import Lifting, headroom, lifted, underflows
from jaxseries._core.op import Op, Scaled, times_slope
from jaxseries._core.overloads import overloaded
from jaxseries._core.truncated import Truncated
from jaxseries._core.unknown import nan_where, pulled_back
from jaxseries._jax import staging
from jaxseries._jax.guard import guard, guard_derivative
from jaxseries._jax.jaxprs import is_inexact
from jaxseries._kernels import noise
from jaxseries._kernels.functions.power import WHOLE_LIMIT
from jaxseries._kernels.functions.reruns import may_be_noise, needs_checks
from jaxseries._kernels.functions.zeros import ENDLESS, POLYNOMIAL, factored, first_degree
from jaxseries._kernels.primitives import (
    all_zero,
    leading_zeros,
    power_p,
    product,
    product_transposed,
    quotient,
    shifted,
)
from jaxseries._kernels.product.binary_powers import fixed_power
from jaxseries._kernels.rare import if_any
from jaxseries._numbers.arrays import (
    finite_part,
    fit,
    indices,
    magnitude,
    one,
    select,
    with_constant,
)
from jaxseries._numbers.scaling import power_of_two
from jaxseries._ops.exponentials import exponential, logarithm
from jaxseries._ops.linear import part
from jaxseries._ops.products import square, times
from jaxseries._ops.quotients import inverse

# Whole powers up to this one are unrolled, so that their first products are short.
_UNROLLED = 4
# A constant term of so many octaves is taken out of a slope.
_LARGE = 16
_ROOTS: dict[complex, str] = {0.5: "sqrt", -0.5: "rsqrt"}
_BASE = Domain(
    lambda out, x, p: at_or_below(x, 0) & ~jnp.isfinite(out).all(-1),
    "the constant term is zero or negative, so with a Series as the exponent this is a branch "
    "point or off the real line. A negative one needs a complex dtype.",
)
_NOISE = (
    "this power is smaller than the rounding errors of the terms that make it up, as it may be "
    "past its peak. Ask for fewer coefficients, or use a wider dtype."
)
_NOISE_IN_SLOPE = f"the derivative in the exponent is lost: {_NOISE}"
_SERIES_EXPONENT = (
    _BASE,
    Domain(
        lambda out, x, p: (
            jnp.isnan(out).any(-1) & ~jnp.isinf(out).any(-1) & _finite(x) & _finite(p)
        ),
        _NOISE,
    ),
)
_NEGATIVE = "the leading coefficient is negative. That needs a complex dtype."
_POLE = "the constant term is zero, so this negative power has a pole."
_BRANCH = (
    "the constant term is zero, and the exponent times the number of leading zeros is not whole, "
    "so this is a branch point."
)


def _finite(x: Array) -> Array:
    return jnp.isfinite(x).all(-1)


@overloaded
def sqrt(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the square root of x, which may start with an even number of zeros, as in `pow`.

    Examples:
      >>> js.sqrt(1 + js.Series.variable(4))
      1 + 0.5 z - 0.125 z^2 + 0.0625 z^3 + O(z^4)
      >>> print(js.sqrt([0, 0, 4, 4]))
      [ 0.  2.  1. nan]
    """
    return _apply(Call("sqrt", {"x": x}, n=n, method=method), root, True, p=0.5)


@overloaded
def rsqrt(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns 1 / sqrt(x). A zero constant term is a pole or a branch point, and gives inf or NaN.

    Examples:
      >>> js.rsqrt(1 - 4 * js.Series.variable(4))
      1 + 2 z + 6 z^2 + 20 z^3 + O(z^4)
    """
    return _apply(Call("rsqrt", {"x": x}, n=n, method=method), root, False, p=-0.5)


def _apply(call: Call, power: Callable[..., Array], cancels: bool, **options: Any) -> Result:
    """Applies a power. If it `cancels` zeros, its exponent may be positive and not whole."""
    if cancels:
        options |= {"lengths": (int(min(call.known[0], POLYNOMIAL)),), "whole": (0,)}
        options["cancelling"] = 0
    return call.solve(_checked, power=power, name=call.name, **options)


def _checked(
    x: Array,
    *exponent: Array,
    n: int,
    power: Callable[..., Array],
    name: str,
    lengths: Sequence[int] | Array | None = None,
    **options: Any,
) -> Array:
    """Returns the power, with a check for each way that it can fail."""
    # One number has no zeros to cancel, and its root keeps its infinite slope at 0.
    known = [] if lengths is None or x.shape[-1] == n == 1 else [for_each_row(lengths, x)]
    y = power(x, *exponent, *known, n=n, **options)
    p, zeros = exponent[0] if exponent else jnp.full_like(fit(x, 1), options["p"]), leading_zeros(x)
    fails, whole = ~jnp.isfinite(y), first_degree(p, zeros, n)[0] | (zeros == ENDLESS)
    causes = {
        _BRANCH: (zeros > 0) & ~whole,
        _POLE: (zeros > 0) & (p.real < 0),
    }
    if not jnp.iscomplexobj(x):
        negative = (select(indices(x) == zeros, x, 0) < 0).any(-1, keepdims=True)
        causes[_NEGATIVE] = negative & (p != jnp.round(p))
    if may_be_noise(x, n, options):
        # A NaN has other causes if the base is not finite, or if the power has overflowed.
        sound = (jnp.isfinite(x) & ~jnp.isinf(fit(y, x.shape[-1]))).all(-1, keepdims=True)
        unstable = needs_checks(p) & ((p.real < 0) | (p != jnp.round(p.real)))
        causes[_NOISE] = sound & jnp.isnan(y) & (zeros == 0) & unstable
    for cause, rows in causes.items():
        y = guard(y, fails & rows, f"jaxseries.{name}: {cause}")
    return y


def root(x: Array, *known: Array, n: int, method: str, p: float) -> Array:
    """Returns x^p, where p is 1/2 or -1/2. Given x's known length, it cancels zeros."""
    bits = jnp.zeros_like(one(x), np.int32)
    return _power(x, p * one(x), bits, *known, n=n, method=method, kind=_ROOTS[p])


@overloaded
def pow(
    x: Operand, p: Truncated | ArrayLike, *, n: int | None = None, method: str = "auto"
) -> Result:
    """Returns x^p.

    A whole p >= 0, even a traced float, allows any constant term; a negative whole p allows any
    but zero. Any other p > 0 allows v leading zeros if v p is whole: the result starts at z^(v p),
    on the branch of the leading coefficient, and is NaN where that leaves it undetermined.

    Later coefficients are right even if x[0]^p underflows. The gradient in p involves log(x), so
    it is NaN where that is, unless all of x is 0.

    Args:
      x: the base.
      p: a number, an array of numbers that broadcasts against the batch, or a `Series`.
      n: the number of coefficients; an array x then counts as a polynomial.
      method: "auto", "fft" or "direct".

    Examples:
      >>> print(js.pow([1, 1], 3, n=5))
      [1. 3. 3. 1. 0.]
    """
    if isinstance(p, Truncated):
        call = Call("pow", {"x": x, "p": p}, n=n, method=method)
        if call.stored[1] <= 1:  # A constant is a number like any other, and may cancel zeros.
            return _apply(call, _to_constant, True, kind="any", wide=call.wide)
        return call.run(_to_series, call.length(), domain=_SERIES_EXPONENT)
    value = read.numbers("pow", "p", p)
    bits = value if isinstance(value, Array) else read.low_bits(p)
    p = int(p) if isinstance(p, int | np.integer) else value
    call = Call("pow", {"x": x}, {"p": p}, n=n, method=method, exponent=bits)
    if not isinstance(p, checks.Weak) or isinstance(p, np.generic):
        return _apply(call, _general_power, True, kind="any", wide=call.wide)
    whole = p.imag == 0 and 0 <= p.real < WHOLE_LIMIT and p.real == int(p.real)
    # Outside jit, one program serves every float.
    general = not isinstance(p, int) and staging.is_eager()
    # On the cut, jnp.power heeds the sign of a zero, and jnp.sqrt may not.
    roots = {} if isinstance(p, complex) or jnp.iscomplexobj(call.arrays[0]) else _ROOTS
    kind = "any" if general else "whole" if whole else roots.get(p, "other")
    op: Callable[..., Array] = _lifted_power
    options: dict[str, Any] = {"kind": kind, "wide": call.wide}
    if kind in ("whole", "other") and not staging.is_eager() and abs(p) < WHOLE_LIMIT:
        options["most"] = math.ceil(abs(p)) if needs_checks(p) else 0
    if not general and (p == -1 or (whole and p.real <= _UNROLLED)):
        op, options = _small_power, {"p": int(p.real)}
    if whole and (call.series is not None or not general):
        stored = max(call.stored[0] - 1, 0) * int(p.real) + 1
        return call.run(op, call.length(), stored, domain=call.causes(), **options)
    return _apply(call, op, general or (p.real > 0 and p.real % 1 != 0), **options)


_power = Op.of(power_p)


@_power.pullback
def _(
    ct: Array, out: Array, x: Array, p: Array, bits: Array, *known: Array, kind: str, **options: Any
) -> tuple[Array | None, ...]:
    n, method, u, u_ct = options["n"], options["method"], x, ct
    if known:  # The zeros stay where they are.
        zeros, start, end = factored(leading_zeros(x), p, known[0], n)
        u, u_ct = shifted(x, zeros, min(x.shape[-1], n)), shifted(ct, start, n, end - start)
    x_ct = times_slope(u_ct, _slope(out, u, p, bits, kind, **options), u, method)
    if known:
        x_ct = shifted(x_ct, -zeros, x.shape[-1]) + pulled_back(ct, out, indices(out) >= end, x)
    return x_ct, _exponent_cotangent(ct, out, x, p, method), None, *[None] * len(known)


def _slope(
    out: Array, x: Array, p: Array, bits: Array, kind: str, **options: Any
) -> Array | Scaled:
    """Returns p x^(p-1). For a large x[0], that may underflow where x^p does not."""
    n, method = options["n"], options["method"]

    def times_p(lower: Array) -> Array:
        return product(lower, p, n, method, (False, True))

    if kind == "rsqrt":  # Another kind of power might take another branch.
        shrink = _shrinking(x, 1)
        return Scaled(times_p(quotient(out, x * shrink, n, method)), shrink)
    # The slope is 0 for p = 0, even where x has no inverse.
    flat = (p == 0) & ((kind == "whole") | (fit(x, 1) == 0))
    less, bits = select(flat, 0, p - 1), select(flat, 0, bits - 1)
    lower = functools.partial(power_p.bind, kind="rsqrt" if kind == "sqrt" else kind, **options)
    if kind == "whole":
        return times_p(lower(x, less, bits))
    shrink = select(less.real < 0, _shrinking(x, jnp.maximum(-less.real, 1)), 1)
    factor = select(shrink == 1, 1, shrink**-less)
    return Scaled(times_p(lower(x * shrink, less, bits)), factor)


def _shrinking(x: Array, root: Array | int) -> Array:
    """Returns a power of two near this root of 1 / x[0], if x[0] is large, and otherwise 1."""
    octaves = jnp.log2(magnitude(finite_part(fit(x, 1))))
    octaves = lax.stop_gradient(select(octaves > _LARGE, octaves / root, 0))
    return power_of_two(-octaves.astype(np.int32), x.dtype).astype(x.dtype)


def _exponent_cotangent(ct: Array, out: Array, x: Array, p: Array, method: str) -> Array:
    """Returns the cotangent of p in x^p, from the slope x^p log(x)."""
    # For every p > 0, 0^p is 0, and so has the slope 0.
    x = select(all_zero(x) & (fit(p, 1).real > 0), fit(one(x), x.shape[-1]), x)
    n, log = out.shape[-1], logarithm(x, n=out.shape[-1], method=method)
    slope = product(out, log, n, method)
    # The terms of that product are up to about n^p times as large as their sum.
    spare = math.log(noise.tolerance(x.dtype) / jnp.finfo(x.dtype).eps) / math.log(max(n, 16))
    risky = (lax.stop_gradient(fit(p, 1)).real > spare) | (p.shape[-1] > 1)
    fixed = lax.stop_gradient((slope, out, log))
    lost = risky & if_any(risky, _cancelled, *fixed, n=n, dtype=bool, method=method)
    rows, message = lost.any(-1, keepdims=True), f"jaxseries.pow: {_NOISE_IN_SLOPE}"
    ct = guard_derivative(ct, rows, message)
    p_ct = product_transposed(ct, nan_where(lost, slope), p.shape[-1], method)
    return guard_derivative(p_ct, rows, message)


def _cancelled(result: Array, power: Array, log: Array, method: str) -> Array:
    """Marks the result's coefficients that are lost in the rounding of the terms of power * log."""
    a, b = (magnitude(finite_part(v)).astype(v.dtype) for v in (power, with_constant(log, 0)))
    terms = product(a, b, result.shape[-1], method).real
    error = float(jnp.finfo(result.dtype).eps) * terms
    return noise.is_noise(result, error / 2, method, magnitude(finite_part(power)))


def _larger_power(x: Array, p: Array, *rest: Array) -> Lifting:
    """Multiplies the base by a number, where the power's first term underflows."""
    size = abs(lax.stop_gradient(fit(x, 1)))
    exponent = lax.stop_gradient(p).real
    low = underflows(exponent * jnp.log(size))
    factor = jnp.exp(select(low, headroom(x.dtype) / exponent, 0))
    # A large exponent amplifies the rounding of the new constant term, so undo what was done to it.
    change = select(low, (lax.optimization_barrier(size * factor) - size) / size, 0)
    back = jnp.exp(-p * select(change > -0.5, jnp.log1p(change), jnp.log(factor)).astype(p.dtype))
    return Lifting([x * factor.astype(x.dtype), p, *rest], lambda y: y * select(low, back, 1), low)


_lifted_power = lifted(_power, _larger_power)


def _general_power(x: Array, p: Array, bits: Array, *known: Array, **options: Any) -> Array:
    """Takes for `bits` an exponent that was on a device, in the dtype that it had there."""
    if is_inexact(bits):
        real = lax.stop_gradient(bits).astype(checks.working_dtype(bits.dtype)).real
        bits = jnp.fmod(jnp.round(finite_part(real)), 2**30)
    return _lifted_power(x, p, bits.astype(np.int32), *known, **options)


def _small_power(x: Array, *_: Array, n: int, method: str, p: int) -> Array:
    """Uses the static exponent; the traced copy only took part in promotion."""

    def multiply(a: Array, b: Array) -> Array:
        length = min(n, a.shape[-1] + b.shape[-1] - 1)
        if a is b:
            return square(a, n=length, method=method)
        return times(a, b, n=length, method=method)

    if p < 0:
        return inverse(x, n=n, method=method)
    return part(fixed_power(x, p, multiply) if p else one(x), n=n)


def through_exp_and_log(x: Array, p: Array, *, n: int, method: str) -> Array:
    """Returns exp(p log(x))."""
    exponent = times(p, logarithm(x, n=n, method=method), n=n, method=method)
    return exponential(exponent, n=n, method=method, bounded=False)


def _to_constant(x: Array, p: Array, *known: Array, **options: Any) -> Array:
    """Returns x^p, where p is a series of one term."""
    return _general_power(x, p, p, *known, **options)


def _to_series(x: Array, p: Array, *, n: int, method: str) -> Array:
    """Returns x^p, where p is a series."""
    if p.shape[-1] == 1:  # The result has one term.
        return _to_constant(x, p, n=n, method=method, kind="any")
    if x.shape[-1] == 1:
        return _constant_to_series(x, p, n=n, method=method)
    return _series_to_series(x, p, n=n, method=method)


def _constant_to_series(x: Array, p: Array, *, n: int, method: str) -> Array:
    """Returns x^p, where x is a series of one term.

    A base with no log may still have a power, which is then a constant: 0^(1 + z) is 0.
    """
    first, steady = fit(p, 1), all_zero(p[..., 1:])
    no_log = at_or_below(x, 0)[..., None]
    constant = no_log & (steady | ((x == 0) & (first.real > 0)))
    y = through_exp_and_log(select(constant, 1, x), p, n=n, method=method)
    # In those rows, y is 1. The others are multiplied by 1^0.
    return y * select(constant & (first != 0), x, 1) ** select(constant, first, 0)


@Op
def _series_to_series(x: Array, p: Array, *, n: int, method: str) -> Array:
    """Returns x^c exp((p - c) log(x)), where c is p in the rows where that is constant, or 0.

    The log has the singularities that a power smooths away, so the exponential may be lost in the
    log's rounding. It is NaN there.
    """
    constant = select((p[..., 1:] == 0).all(-1, keepdims=True), fit(p, 1), 0)
    power = _general_power(x, constant, constant, n=n, method=method, kind="any")
    rest, log = p - fit(constant, p.shape[-1]), logarithm(x, n=n, method=method)
    exponent = product(rest, log, n, method, (True, False))
    y = exponential(exponent, n=n, method=method, bounded=False)
    y = select(_cancelled(*lax.stop_gradient((y, y, exponent)), method), np.nan, y)
    return product(power, y, n, method, (True, True))


@_series_to_series.pullback
def _(ct: Array, out: Array, x: Array, p: Array, *, n: int, method: str) -> tuple[Array, Array]:
    lower = _series_to_series(x, p - fit(one(p), p.shape[-1]), n=n, method=method)
    slope = product(lower, p, n, method, (False, True))
    x_ct = product_transposed(ct, slope, x.shape[-1], method)
    p_ct, lost = _exponent_cotangent(ct, out, x, p, method), jnp.isnan(out)
    return x_ct + pulled_back(ct, out, lost, x), p_ct + pulled_back(ct, out, lost, p)
