"""Series as the entries of arrays: stacking, choosing, comparing, and products of matrices."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core import checks, read
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.op import Op, linear
from jaxseries._core.overloads import overloaded
from jaxseries._core.truncated import Truncated
from jaxseries._jax.batches import broadcast_batches, vary_alike
from jaxseries._jax.casts import with_casts
from jaxseries._kernels.contraction import contraction_p, contraction_transposed
from jaxseries._numbers.arrays import fit
from jaxseries._numbers.wide import Number, Wide
from jaxseries._wide.primitive import widely


def stack(series: Iterable[Operand], axis: int = 0) -> Result:
    """Joins series along a new batch axis. The result is as long as the shortest of them.

    Args:
      series: their batch shapes broadcast. Numbers, and arrays beside a `Series`, are constants.
        A list that holds a `Series` is stacked first. Numbers alone give an array of them.
      axis: where the new axis goes. A negative one counts as in `prod`.

    Examples:
      >>> z = js.Series.variable(4)
      >>> matrix = js.stack([[1, z], [z, 0]])
      >>> (matrix @ matrix)[0, 0]
      1 + z^2 + O(z^4)
    """
    operands = [stack(x) if _nested(x) else x for x in series]
    if not operands:
        raise ValueError("stack: got no series. Pass at least one.")
    return stacked(*operands, axis=axis)


@overloaded
def stacked(*series: Operand, axis: int) -> Result:
    """Is `stack`, once no operand is a list of series."""
    call = Call("stack", {f"series[{i}]": x for i, x in enumerate(series)}, constants=True)
    if min(call.known) == math.inf:
        return jnp.stack([x[0] for x in call.arrays], axis)
    rank = max(x.ndim for x in call.arrays)
    index = checks.batch_axis("stack", axis, rank, call.series is None)
    return call.run(_stack, call.length(), max(call.stored), axis=index)


def _nested(x: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(x, list | tuple) and any(isinstance(v, Truncated) or _nested(v) for v in x)


_stack = linear(lambda *xs, n, axis: jnp.stack([fit(x, n) for x in xs], axis))


@overloaded
def where(condition: ArrayLike, x: Operand, y: Operand) -> Result:
    """Returns x in the batch rows where the condition holds, and otherwise y.

    The result is as long as the shorter operand. Numbers, and an array beside a `Series`, are
    constants. Two numbers give an array of them.

    Examples:
      >>> js.where([True, False], js.Series.variable(3), 5).to_array().tolist()
      [[0.0, 1.0, 0.0], [5.0, 0.0, 0.0]]
    """
    chosen = read.numbers("where", "condition", condition)
    chosen = chosen.astype(bool) if hasattr(chosen, "astype") else chosen != 0
    call = Call("where", {"x": x, "y": y}, exponent=chosen, constants=True)
    if min(call.known) == math.inf:
        return jnp.where(chosen, *(v[0] for v in call.arrays))
    return call.run(_where, call.length(), max(call.stored))


_where = linear(lambda x, y, chosen, *, n: jnp.where(chosen, fit(x, n), fit(y, n)))


@overloaded
def equal(x: Truncated, y: Truncated) -> Array:
    """Says, for each batch entry, whether the coefficients that both series know are equal."""
    call = Call("equal", {"x": x, "y": y})
    checks.batch_shape("==", [v.shape[:-1] for v in call.arrays])
    values, dtype = checks.for_jit(call.arrays)
    return _equal(*values, n=min(call.length(), max(call.stored)), dtype=dtype)


@functools.partial(jax.jit, static_argnames=("n", "dtype"))
@with_casts
def _equal(x: Number, y: Number, n: int, dtype: np.dtype | None) -> Array:
    common = checks.common_dtype([x, y]) if dtype is None else dtype

    def compare(x: Array, y: Array) -> Array:
        x, y = broadcast_batches(*(fit(v.astype(common), max(n, 1)) for v in (x, y)))
        return (x == y)[..., :n].all(-1)

    x, y = lax.stop_gradient((x, y))
    if isinstance(x, Wide) or isinstance(y, Wide):
        return widely(compare, [v if isinstance(v, Wide) else v.astype(common) for v in (x, y)])
    return compare(x, y)


@overloaded
def matmul(x: Operand, y: Operand) -> Result:
    """Returns x @ y over the batch axes, with series as the entries."""
    call = Call("matmul", {"x": x, "y": y}, broadcast=None)
    check_matrices(*call.arrays)
    return call.run(_matmul, call.length(), sum(call.stored) - 1 if all(call.stored) else 0)


def check_matrices(x: Number, y: Number) -> None:
    """Checks the batch shapes of the operands of `@`."""
    a, b = x.shape[:-1], y.shape[:-1]
    if not (a and b and a[-1] == b[-min(len(b), 2)]):
        raise ValueError(
            f"matmul: the batch shapes {a} and {b} are not those of matrices or vectors with "
            "equal inner sizes. Use * to multiply entry by entry."
        )
    checks.batch_shape("matmul", [a[:-2], b[:-2]])


def _matmul(x: Array, y: Array, *, n: int) -> Array:
    def contract(a: Array, b: Array) -> Array:
        return _contraction(a, b, axes=(a.ndim - 3,), n=n, start=0, cotangents=(False, False))

    return contracted(x, y, contract)


def contracted(x: Array, y: Array, contract: Callable[[Array, Array], Array]) -> Array:
    """Returns x @ y, given a function that multiplies, and sums over axis -3 but keeps it."""
    rank = max(x.ndim, y.ndim, 3) + 1
    # Lays them out as (..., i, k, 1) and (..., 1, k, j). A vector has 1 for its i or j.
    a, b = x[..., None, :], y[:, None] if y.ndim == 2 else y[..., None, :, :, :]
    a, b = vary_alike(*(jnp.expand_dims(v, range(rank - v.ndim)) for v in (a, b)))
    return contract(a, b).squeeze([-3, *[-4] * (x.ndim == 2), *[-2] * (y.ndim == 2)])


_contraction = Op.of(contraction_p)


@_contraction.pullback
def _(ct: Array, out: Array, x: Array, y: Array, **options: Any) -> tuple[Array, Array]:
    x_ct = contraction_transposed(ct, y, jax.typeof(x), options["start"])
    return x_ct, contraction_transposed(ct, x, jax.typeof(y), options["start"])
