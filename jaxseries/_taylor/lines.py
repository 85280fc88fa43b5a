"""Restricts series in several variables to lines through the point, where they have one variable.

The order of series, and all the precautions, are those of one variable. So an expansion in several
variables makes each choice as it holds along one line, and its result is then checked against
expansions of f along others. They differ if f has a kink or a jump, and they are NaN where noise
has drowned them.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core.unknown import nan_where
from jaxseries._jax.guard import guard
from jaxseries._multivariate.calculus import taken
from jaxseries._numbers.arrays import finite_part, magnitude, select
from jaxseries._numbers.monomials import Monomials
from jaxseries._taylor.precautions import noise

# So many lines in general position look for a kink, each in both directions. Noise shows on any.
_FOR_A_KINK, _FOR_NOISE = 32, 1
_TERMS_AT_ONCE = 2**16  # In each entry of a batch, over the lines that are taken side by side.
_BY_CHANCE = 64  # The estimate of one line's rounding may be so many times too small.
_NO_SERIES = (
    "jaxseries.taylor: f has no series in several variables here: it has another one along some "
    "lines through the point than along others, as at a kink or a jump. Or rounding noise has "
    "drowned these coefficients. Expand beside the kink, or write f without what cancels."
)


def directions(variables: int, for_a_kink: bool) -> np.ndarray:
    """Returns the directions of the lines, as rows. They are the same in every call.

    The axes are among them, since a variable's terms may be too small to show on any other line.
    """
    count = _FOR_A_KINK if for_a_kink else _FOR_NOISE
    general = np.random.default_rng(0).normal(size=(count, variables))
    # The lines pass through every orthant of up to six variables.
    signs = 1 - 2 * (np.arange(count)[:, None] >> np.arange(min(variables, 6)) & 1)
    general[:, :6] = signs * abs(general[:, :6])
    lines = np.concatenate([general / abs(general).max(-1, keepdims=True), np.eye(variables)])
    return np.concatenate([lines, -lines]) if for_a_kink else lines


def deciding_direction(variables: int) -> np.ndarray:
    """Returns the direction that decides ties. No simple relation holds among its entries."""
    entries = np.random.default_rng(1).uniform(0.7, 1, variables)
    return entries / entries.max()


def along(x: Array, direction: Array | np.ndarray, monomials: Monomials) -> Array:
    """Returns the coefficients in z of x(z direction)."""
    parent, variable = monomials.tree()
    steps = jnp.asarray(direction, jnp.finfo(x.dtype).dtype)[variable].at[0].set(1)
    # A monomial is the product of the steps up the tree, and each pass doubles how many it has.
    for _ in range(monomials.order.bit_length()):
        steps, parent = steps * steps[parent], parent[parent]
    terms = x * lax.expand_dims(steps, range(x.ndim - 1)).astype(x.dtype)
    sums = jnp.zeros_like(x[..., : monomials.order + 1])
    return sums.at[..., monomials.degrees()].add(terms, indices_are_sorted=True, mode="clip")


def along_each(x: Array, lines: np.ndarray, monomials: Monomials) -> Array:
    """Is `along` for each of some directions, on a new first axis."""
    at_once = max(_TERMS_AT_ONCE // monomials.count, 1)
    return lax.map(lambda direction: along(x, direction, monomials), lines, batch_size=at_once)


def checked(
    y: Array, expected: Array, rounding: Array, lines: np.ndarray, monomials: Monomials, chose: bool
) -> Array:
    """Returns y, with NaN from the first degree at which its lines are not as expected.

    Args:
      y: the coefficients of a result.
      expected: for each line, the expansion of f along it.
      rounding: the size up to which an error in each of those coefficients is only rounding.
      lines: the directions.
      monomials: those of y.
      chose: whether f made a choice. Other coefficients than expected then show a kink, and all
        are NaN.
    """
    fixed = lax.stop_gradient(y)
    found = along_each(fixed, lines, monomials)
    sizes = along_each(magnitude(fixed), abs(lines), monomials)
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
