"""Measures the rounding noise of an expansion, from two `runs` of it.

The second run is *disturbed*: the result of each step is changed by a few thousand roundings, or a
hundred in float32. How far a later coefficient moves then tells how much of it is rounding.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core.op import compiled
from jaxseries._core.unknown import nan_derivatives, nan_where, zeros_with_nan_derivative
from jaxseries._jax.guard import guard
from jaxseries._kernels.noise import envelope
from jaxseries._numbers.arrays import (
    degrees,
    finite_part,
    indices,
    magnitude,
    select,
    times_real,
    window,
)
from jaxseries._taylor.algebra import Algebra, traced_once
from jaxseries._taylor.values import Terms, Value, first, series

# The name of the call that ends a measured expansion.
CHECK = "noise"
# A coefficient is NaN once its estimated error passes this share of the largest one.
_TOLERANCE = 1e-3
_DERIVATIVES = 2  # Up to this order, a derivative is NaN where it is noise.
_PERIOD = 251  # Of the pattern of disturbances along a long series.
_DROWNED = (
    "jaxseries.{}: rounding noise has drowned these coefficients. A nearby pole, a branch point or "
    "a steep growth cancels, or f compares values that have no series. Ask for fewer coefficients, "
    "use a wider dtype, or write f without what cancels, as jnp.sinc is written."
)


@dataclasses.dataclass(frozen=True)
class Scale:
    """How much to disturb one dtype, and how to read the distance between the runs.

    Attributes:
      roundings: the size of a disturbance, in units of eps.
      error: the estimated error, over that distance. It allows for a distance that is small by
        chance, and so is several times what one rounding in each step would give.
      constant_tie: a constant term counts as zero below this share of its distance.
      later_tie: a later coefficient does below this share.
    """

    roundings: int
    error: float
    constant_tie: float
    later_tie: float


# By the bits of a real number. Half precision has no digits to spare, for a margin or for ties.
_SCALES = {
    64: Scale(roundings=2**12, error=2**-7, constant_tie=2**-5, later_tie=1),
    32: Scale(roundings=2**7, error=2**-4, constant_tie=2**-3, later_tie=1),
    16: Scale(roundings=4, error=2**-2, constant_tie=0, later_tie=0),
}


def scale(dtype: np.dtype) -> Scale:
    """Returns the scale for a real or complex dtype."""
    return _SCALES[max(jnp.finfo(dtype).bits, 16)]


def disturbed(algebra: Algebra, x: Value) -> Value:
    """Returns the result of a step, which in the second run is changed a little.

    Each step and each degree has a change of its own, so that equal errors in two terms of a
    difference do not hide each other. The sign comes from a digit of the constant term, so that the
    changes in a loop do not all add up.
    """
    if not algebra.runs.are_two:
        return x
    generator = algebra.runs.generator
    count = min(len(x.terms) if isinstance(x, Terms) else x.nonzero, _PERIOD)
    shares = generator.uniform(0.5, 1, count) * generator.choice([-1, 1], count)
    # With opposite signs, the first two are sure to move a zero that is near.
    shares[1:2] = -np.sign(shares[0]) * abs(shares[1:2])
    return _moved(algebra, x, shares.astype(jnp.finfo(first(x).dtype).dtype))


@traced_once
def _moved(algebra: Algebra, x: Value, shares: Array) -> Value:
    change = _change(first(x), algebra.runs.is_second)
    if isinstance(x, Terms):
        return x.with_terms(map(_changed, x.terms, [change] * len(shares), shares))
    return series(_changed(x.stored, change[..., None], jnp.resize(shares, x.nonzero)), x.known)


def _change(head: Array, second: Array) -> Array:
    head = lax.stop_gradient(head).real
    size = scale(head.dtype).roundings * float(jnp.finfo(head.dtype).eps)
    odd = lax.bitcast_convert_type(head.astype(np.float32), np.int32) & 1 == 1
    return select(odd, size, -size).astype(head.dtype) * second.astype(head.dtype)


def _changed(v: Array, change: Array, share: Array) -> Array:
    """XLA would turn v (1 + c) into v + v c, which is NaN for an infinite v."""
    return v + times_real(finite_part(v), change * share)


def _measure(both: Array) -> tuple[Array, Array]:
    """Returns the first run's coefficients, and their estimated errors."""
    value, other = lax.stop_gradient(both)
    error = magnitude(other - value) * scale(value.dtype).error
    # One that is small by chance is seldom so beside its neighbours too.
    return value, jnp.maximum(error, envelope(finite_part(error)))


def errors(algebra: Algebra, data: Array) -> tuple[Array, Array]:
    """Returns the first run's coefficients, and their estimated errors, to both runs."""
    return _measure(algebra.runs.of_both_runs(data))


def with_doubtful_end(algebra: Algebra, data: Array) -> Array:
    """Gives the last coefficient an estimated error as large as the last two."""
    error = magnitude(data[..., -2:]).sum(-1, keepdims=True) / scale(data.dtype).error
    return data + select(algebra.runs.is_second & (indices(data) == data.shape[-1] - 1), error, 0)


def checked(name: str, both: Array, n: int, unstable: bool) -> Array:
    """Returns up to n coefficients of the first run, with NaN in those that noise has drowned.

    An `unstable` step loses more digits than any disturbance of its operand accounts for. The runs
    may then be wrong by their whole distance, and not by a small share of it.
    """
    return compiled(_checked, (CHECK, name, n, unstable))(both)


def _checked(job: tuple[str, str, int, bool], both: Array) -> Array:
    _, name, n, unstable = job
    value, error = (v[..., :n] for v in _measure(both))
    error = error / scale(error.dtype).error if unstable else error
    drowned = _is_drowned(error, magnitude(value))
    y = guard(nan_where(drowned, both[0, ..., :n]), drowned, _DROWNED.format(name))
    # With no slope, there is no derivative in the point. In cos(sqrt(t)), a zero hides that.
    slope = window(both[0], 1, 1) + jnp.zeros_like(y)
    y += zeros_with_nan_derivative(slope, ~jnp.isfinite(slope))
    return _without_noisy_derivatives(y, value, error)


def corrected(data: Array, where: Array, values: Array, measured: tuple[Array, Array]) -> Array:
    """Returns coefficients that have better values in some places, and their old derivatives.

    Those are still NaN where they are noise, by what `errors` has `measured` of the data.
    """
    moving = _without_noisy_derivatives(finite_part(data), *measured)
    return select(where, values + (moving - lax.stop_gradient(moving)), data)


def _without_noisy_derivatives(y: Array, value: Array, error: Array) -> Array:
    """Returns y, with derivatives that are NaN where those of this value would be noise.

    Each derivative in the point brings the noise of the next coefficient down to this one.
    """
    size, masks = magnitude(value), []
    for order in range(1, _DERIVATIVES + 1):
        error, size = _continued(error), _continued(size)
        lost = _is_drowned(error, size)[..., order:]
        masks.append(lost | ~jnp.isfinite(value))
    return nan_derivatives(y, masks)


def _is_drowned(error: Array, size: Array) -> Array:
    own = scale(size.dtype)
    of_one_step = own.roundings * own.error * float(jnp.finfo(size.dtype).eps)
    # Noise does not die away. Where the runs agree again after it, they do so by chance.
    error = jnp.maximum(error, lax.cummax(finite_part(error), error.ndim - 1))
    stands_out = error < size * max(1 / 64, 8 * of_one_step)
    largest = select(stands_out, finite_part(size), 0).max(-1, keepdims=True, initial=0)
    # If no coefficient stands out from its noise, f is zero but for rounding.
    largest = select(largest > 0, largest, 1)
    # Rounding the operands alone costs about k roundings at degree k, in each of several steps.
    share = _TOLERANCE + 8 * of_one_step * (degrees(size) + 1)
    return jnp.isfinite(size) & ~(error <= share * largest)


def _continued(sizes: Array) -> Array:
    """Appends one more size, if they go on growing as the last ones do."""
    last, before = sizes[..., -1:], sizes[..., -3:-1].max(-1, keepdims=True, initial=0)
    return jnp.concatenate([sizes, last * select(before > 0, last / before, 1)], -1)
