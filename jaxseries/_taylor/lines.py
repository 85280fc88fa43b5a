"""Restricts series in several variables to lines through the point, where they have one variable.

The order of series, and all the precautions, are those of one variable. So an expansion in several
variables makes each choice as it holds along one line. Its result is then checked against
expansions of f along others. They show where noise has drowned it, and where f has a kink.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core.unknown import nan_where
from jaxseries._jax.guard import guard
from jaxseries._multivariate.calculus import over_factors, taken
from jaxseries._numbers.arrays import finite_part, fit, magnitude, select
from jaxseries._numbers.monomials import Monomials
from jaxseries._series import Series
from jaxseries._taylor.precautions import noise, sides, ties

_TERMS_AT_ONCE = 2**16  # In each entry of a batch, over the lines that are taken side by side.
_BY_CHANCE = 64  # The estimate of one line's rounding may be so many times too small.
_KINK = (
    "jaxseries.taylor: f compares values that are equal at this point, as abs(x) does at 0. In "
    "several variables it has no series at such a kink or jump, so expand beside it. If f is "
    "smooth all the same, write it without the tie: call jax.nn.softplus or logsumexp, or put a "
    "maximum that only guards against overflow in stop_gradient."
)
_NO_SERIES = (
    "jaxseries.taylor: f has another series along some lines through the point than along others, "
    "as at a pole. Or rounding noise has drowned these coefficients. Expand at another point, or "
    "write f without what cancels."
)


def directions(variables: int) -> np.ndarray:
    """Returns the directions of the lines, as rows: one in general position, and then the axes.

    A variable's terms may be too small to show on any other line than its axis.
    """
    general = np.random.default_rng(0).uniform(0.4, 1, (1, variables))
    return np.concatenate([general / general.max(), np.eye(variables)])


def deciding_direction(variables: int) -> np.ndarray:
    """Returns the direction that decides ties. No simple relation holds among its entries."""
    entries = np.random.default_rng(1).uniform(0.7, 1, variables)
    return entries / entries.max()


def along(x: Array, direction: Array | np.ndarray, monomials: Monomials) -> Array:
    """Returns the coefficients in z of x(z direction)."""
    steps = over_factors(
        jnp.multiply, 1, jnp.asarray(direction, jnp.finfo(x.dtype).dtype), monomials
    )
    terms = x * lax.expand_dims(steps, range(x.ndim - 1)).astype(x.dtype)
    sums = jnp.zeros_like(x[..., : monomials.order + 1])
    return sums.at[..., monomials.degrees()].add(terms, indices_are_sorted=True, mode="clip")


def along_each(x: Array, lines: np.ndarray, monomials: Monomials) -> Array:
    """Is `along` for each of some directions, on a new first axis."""
    at_once = max(_TERMS_AT_ONCE // monomials.count, 1)
    return lax.map(lambda direction: along(x, direction, monomials), lines, batch_size=at_once)


class Expected(NamedTuple):
    """The expansion of one result of f along a line.

    Attributes:
      coefficients: with NaN where noise has drowned them.
      rounding: the size up to which an error in each of them is only rounding.
      has_kink: for each entry, whether it depends on the side of a tie.
    """

    coefficients: Array
    rounding: Array
    has_kink: Array

    @classmethod
    def of(cls, both: Array, n: int, unstable: bool, chose: bool) -> Self:
        """Reads n coefficients of two runs. If f `chose`, the second may have marks."""
        has_kink = sides.is_marked(both) & chose
        both = Series(fit(select(has_kink[..., None], both[:1], both), n)).stored
        return cls(noise.checked("taylor", both, n, unstable), ties.rounding(both)[1], has_kink)


def checked(
    y: Array, each: Expected, lines: np.ndarray, monomials: Monomials, chose: bool
) -> Array:
    """Returns y, with NaN at kinks, and from the first degree at which a line is not as expected.

    Args:
      y: the coefficients of a result.
      each: what is expected along each line, on a first axis.
      lines: the directions.
      monomials: those of y.
      chose: whether f made a choice. If any coefficient is then not as expected, all are NaN.
    """
    expected, rounding, has_kink = each
    at_a_kink = jnp.broadcast_to(has_kink.any(0)[..., None], y.shape)
    y = guard(nan_where(at_a_kink, y), at_a_kink, _KINK)
    fixed = lax.stop_gradient(y)
    found = along_each(fixed, lines, monomials)
    sizes = along_each(magnitude(fixed), lines, monomials)
    rounding += noise.scale(y.dtype).roundings * float(jnp.finfo(y.dtype).eps) * sizes
    # Terms may cancel along one line, so that its own rounding is less than that of y. On an axis
    # they do not, and its rounding may be far below that of the other variables.
    is_axis = lax.expand_dims(np.count_nonzero(lines, -1) == 1, range(1, found.ndim))
    most = finite_part(rounding).max(0, keepdims=True)
    allowed = select(is_axis, jnp.minimum(_BY_CHANCE * rounding, most), most)
    differs = (magnitude(found - expected) > allowed).any(0)
    differs = differs.any(-1, keepdims=True) if chose else differs
    drowned = (jnp.isnan(expected) & jnp.isfinite(found)).any(0)
    lost = taken((differs | drowned).cumsum(-1) > 0, monomials.degrees())
    return guard(nan_where(lost, y), lost, _NO_SERIES)
