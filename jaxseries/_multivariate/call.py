"""What a function of a `MultiSeries` does around its op: check, promote, and cut to one order."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core import checks, read
from jaxseries._core.domains import Domain
from jaxseries._core.op import compiled
from jaxseries._core.overloads import overload
from jaxseries._core.truncated import Truncated, data_of
from jaxseries._jax.batches import broadcast_batches
from jaxseries._jax.guard import guard
from jaxseries._multivariate.series import MultiSeries, monomials_of, wrapped
from jaxseries._numbers.monomials import Monomials


def _has_failed(out: Array, *xs: Array) -> Array:
    """Marks the rows whose operands are finite, and whose result has NaN or starts with inf."""
    finite = functools.reduce(jnp.logical_and, (jnp.isfinite(x).all(-1) for x in xs))
    return finite & (jnp.isnan(out).any(-1) | jnp.isinf(out[..., 0]))


ANY_CAUSE = Domain(
    _has_failed,
    "the constant term is outside the domain, or at a pole or a branch point, where in several "
    "variables no zeros cancel. Or the coefficients leave the range of floats, or are lost in "
    "rounding errors at a high order. A real series stays real, so a root of a negative number "
    "needs a complex dtype.",
)


class Operands(NamedTuple):
    """The operands of a call.

    Attributes:
      name: of the public function.
      monomials: of the operand with the lowest order.
      arrays: the coefficients of each. A constant has only its first.
    """

    name: str
    monomials: Monomials
    arrays: list[Array]

    def run(
        self,
        op: Callable[..., Array],
        *,
        domain: Domain | None = None,
        broadcast: Callable[..., Sequence[Array]] = broadcast_batches,
        **options: Hashable,
    ) -> MultiSeries:
        """Applies an op, which gets the arrays cut to the order, `monomials` and the options."""
        if broadcast is broadcast_batches:
            checks.batch_shape(self.name, [x.shape[:-1] for x in self.arrays])
        options["monomials"] = self.monomials
        return wrapped(run(self.name, op, self.cut(), domain, broadcast, **options), self.monomials)

    def cut(self) -> list[Array]:
        """Returns the arrays, without the terms beyond the lowest order."""
        count = self.monomials.count
        return [x if x.shape[-1] <= count else x[..., :count] for x in self.arrays]


def operands(
    name: str,
    series: Mapping[str, Any],
    constants: Mapping[str, Any] | None = None,
    *,
    n: int | None = None,
    method: str = "auto",
    shift: int = 0,
) -> Operands:
    """Reads the arguments of a function. At least one of the `series` is a `MultiSeries`.

    Args:
      name: of the function.
      series: the operands that may be series, by their names. A number is a constant.
      constants: those that come after them, in which an array holds constants too.
      n: must not be given.
      method: is only checked, since no product in several variables uses an FFT.
      shift: must be 0.
    """
    refuse_options(name, n, method, shift)
    given = {**series, **(constants or {})}
    several = [x for x in given.values() if isinstance(x, MultiSeries)]
    counts = sorted({x.num_variables for x in several})
    if len(counts) > 1:
        raise ValueError(
            f"{name}: got series in {counts[0]} and in {counts[1]} variables. Make them all from "
            "one call of js.variables."
        )

    def coefficients(key: str, x: Any) -> Array:
        if isinstance(x, MultiSeries):
            return data_of(x)
        if isinstance(x, Truncated):
            raise TypeError(
                f"{name}: got a Series for {key}, beside a MultiSeries. To put a variable x in "
                "place of its z, call it: s(x)."
            )
        if key in series and not read.is_number(x):
            raise TypeError(
                f"{name}: got an array for {key}, beside a MultiSeries. If it holds constants, use "
                "an operator, as in s * a. If it holds coefficients, wrap it in js.MultiSeries."
            )
        return read.constant(name, key, x)

    lowest = min(several, key=lambda x: x.order)
    return Operands(name, monomials_of(lowest), [coefficients(*item) for item in given.items()])


def refuse_options(name: str, n: int | None, method: str, shift: int = 0) -> None:
    """Checks the arguments that only have a meaning in one variable."""
    checks.method(name, method)
    if n is not None:
        raise TypeError(
            f"{name}: got n={n} with a MultiSeries, whose order fixes the result's. To lower it, "
            "call js.low."
        )
    if checks.count(name, "shift", shift):
        raise TypeError(
            f"{name}: got shift={shift} with a MultiSeries, which has no single z. Multiply by a "
            "variable instead."
        )


class _Job(NamedTuple):
    """All that is static in a call. Equal jobs share a compiled program."""

    name: str
    op: Callable[..., Array]
    domain: Domain | None
    broadcast: Callable[..., Sequence[Array]]
    dtype: np.dtype | None
    options: tuple[tuple[str, Hashable], ...]


def run(
    name: str,
    op: Callable[..., Array],
    arrays: Sequence[Array],
    domain: Domain | None = None,
    broadcast: Callable[..., Sequence[Array]] = broadcast_batches,
    **options: Hashable,
) -> Array:
    """Applies an op to arrays of one dtype, in a `jit` that has the function's name."""
    values, dtype = checks.for_jit(arrays)
    job = _Job(name, op, domain, broadcast, dtype, tuple(options.items()))
    return compiled(_execute, job)(*values)


def _execute(job: _Job, *values: Array) -> Array:
    dtype = checks.common_dtype(values) if job.dtype is None else job.dtype
    arrays = job.broadcast(*(jnp.asarray(x, checks.working_dtype(dtype)) for x in values))
    out = job.op(*arrays, **dict(job.options))
    if job.domain:
        message = f"jaxseries.{job.name}: {job.domain.cause}"
        out = guard(out, job.domain.outside(out, *arrays), message)
    return out.astype(dtype)


def define(function: Callable[..., Any], op: Callable[..., Array], domain: Domain | None) -> None:
    """Overloads a function of one series with an op."""

    @overload(function)
    def _(x: MultiSeries, shift: int = 0, **options: Any) -> MultiSeries:
        return operands(function.__name__, {"x": x}, shift=shift, **options).run(op, domain=domain)
