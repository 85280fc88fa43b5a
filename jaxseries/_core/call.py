"""What every series function does around its op: check, promote, work out lengths."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks, eager, read
from jaxseries._core.domains import Domain, out_of_range
from jaxseries._core.op import compiled
from jaxseries._core.truncated import Multivariate, Truncated, data_of, is_wide
from jaxseries._jax import staging
from jaxseries._jax.batches import broadcast_batches, vary_alike
from jaxseries._jax.guard import guard
from jaxseries._jax.jaxprs import with_operands
from jaxseries._numbers.arrays import fit
from jaxseries._numbers.wide import Number, Wide, each
from jaxseries._wide.primitive import widely

Operand: TypeAlias = Truncated | checks.Coefficients
# A Series if any operand is one, and otherwise an Array. Not a union, which every caller would
# have to narrow.
Result: TypeAlias = Any

_ABSENT = object()
# Padding copies the operands. Beyond this many entries, that is worth it only where each
# coefficient costs as much as a product of this many terms.
_LARGE, _COSTLY = 2**16, 1024


class _Job(NamedTuple):
    """All that is static in a call. Equal jobs share a compiled program.

    Attributes:
      name: of the public function.
      op: gets the arrays, n and the options.
      options: its static arguments.
      domains: where the function is undefined.
      broadcast: gives the op's arrays their batch shapes, unless it is None.
      dtype: of the result, or None if the operands show it.
      used: how many coefficients of each series operand the op needs.
      stored: how many the op computes.
      length: how many are returned, or None if the op's array is returned as it is.
    """

    name: str
    op: Callable[..., Array]
    options: tuple[tuple[str, Hashable], ...]
    domains: tuple[Domain, ...]
    broadcast: Callable[..., Sequence[Array]] | None
    dtype: np.dtype | None
    used: tuple[int, ...]
    stored: int
    length: int | None


def _execute(
    job: _Job, exponent: Array | None, lengths: ArrayLike | None, *values: Number
) -> Number:
    """Runs a job on its series and then its scalars, inside the op's `jit`."""
    dtype = checks.common_dtype(values) if job.dtype is None else job.dtype
    if any(isinstance(x, Wide) for x in values):
        leaves, tree = jax.tree.flatten(values)
        values = jax.tree.unflatten(tree, vary_alike(*leaves))
        places = [i for i, x in enumerate(values) if i < len(job.used) or isinstance(x, Wide)]
        plain = with_operands(functools.partial(_execute, job, exponent, lengths), values, places)
        operands = (values[i] for i in places)
        return widely(
            plain, [x if isinstance(x, Wide) else jnp.asarray(x, dtype) for x in operands]
        )
    floats = [jnp.asarray(x, checks.working_dtype(dtype)) for x in values]
    arrays = [fit(x, max(m, 1)) for x, m in zip(floats, job.used, strict=False)]
    scalars = floats[len(arrays) :] + ([] if exponent is None else [jnp.asarray(exponent)])
    arrays += [a[..., None] for a in scalars]
    if job.broadcast is not None:
        checks.batch_shape(job.name, [x.shape[:-1] for x in arrays])
        arrays = list(job.broadcast(*arrays))
    traced = {} if lengths is None else {"lengths": lengths}
    out = job.op(*arrays, n=max(job.stored, 1), **dict(job.options), **traced)
    for domain in job.domains if job.stored else ():
        message = f"jaxseries.{job.name}: {domain.cause}"
        out = guard(out, domain.outside(out, *arrays), message, domain.in_pullback)
    return (out if job.length is None else fit(out, job.length)).astype(dtype)


def _resized(x: Number, kept: int, length: int) -> Number:
    return each(functools.partial(eager.resized, kept=kept, length=length), x)


def for_each_row(numbers: ArrayLike | Sequence[int], x: Array) -> Array:
    """Returns the integers on a last axis, with the batch shape and the sharding of x."""
    return jnp.zeros_like(fit(x, 1), np.int32) + jnp.array(numbers, np.int32, ndmin=x.ndim)


class Call:
    """One call of a series function, with its arguments checked.

    An `exponent` is an array that reaches the op in its own dtype. `broadcast` gives the op's
    arrays their batch shapes, and None leaves them as they are. With `constants`, a number is a
    constant series, as is an array beside a `Series`.

    Attributes:
      arrays: the series operands' coefficients.
      stored: how many coefficients each stores.
      known: how many each determines: infinitely many for a constant, or an array under `n=`.
      series: an operand that is a `Series`, if any is. The result is then one too.
    """

    def __init__(
        self,
        name: str,
        series: Mapping[str, Operand],
        scalars: Mapping[str, object] | None = None,
        *,
        n: int | None = None,
        method: object = _ABSENT,
        exponent: ArrayLike | None = None,
        broadcast: Callable[..., Sequence[Array]] | None = broadcast_batches,
        constants: bool = False,
    ):
        self.name, self._n = name, None if n is None else checks.length(name, "n", n)
        self._method = () if method is _ABSENT else (("method", checks.method(name, method)),)
        self.arrays, self.stored, self.known, self.series = [], [], [], None
        beside = constants and any(isinstance(x, Truncated) for x in series.values())
        widest = next((data_of(x) for x in series.values() if is_wide(x)), None)  # type: ignore[arg-type]
        for key, x in series.items():
            known: float = math.inf
            if isinstance(x, Multivariate):
                raise TypeError(
                    f"{name}: got a MultiSeries for {key}, but this function is only for series in "
                    "one variable. For the series along a curve, call s(curve) with a Series."
                )
            if isinstance(x, Truncated):
                self.series, known = x, x.known
                data = data_of(x) if is_wide(x) else read.coefficients(name, key, data_of(x))
            elif beside or (constants and read.is_number(x)):
                data = read.constant(name, key, x, widest)
            else:
                far = read.beyond_floats(name, key, x, widest, read.coefficients)
                data = far or read.coefficients(name, key, x)
                checks.stored(name, key, data.shape[-1])
                known = data.shape[-1] if n is None else known
            self.arrays.append(data)
            self.stored.append(data.shape[-1])
            self.known.append(known)
        self._scalars = [
            read.beyond_floats(name, key, a, widest) or read.numbers(name, key, a)
            for key, a in (scalars or {}).items()
        ]
        self._exponent, self._broadcast = exponent, broadcast

    @property
    def wide(self) -> bool:
        """Whether any operand is wide. The result is then wide too."""
        return any(isinstance(x, Wide) for x in self.arrays)

    def length(self, shift: int = 0) -> int:
        """Returns the result's length, if the last operand only enters from `shift` on."""
        known = min([*self.known[:-1], self.known[-1] + min(shift, checks.MAX_LENGTH)])
        if self._n is None:
            return int(known)
        if self._n > known:
            raise ValueError(
                f"{self.name}: got n={self._n}, but the Series operands determine only {known} "
                "coefficients. Lower n, or pass `.stored` to treat one as a polynomial."
            )
        return self._n

    def run(
        self,
        op: Callable[..., Array],
        known: int,
        stored: int | None = None,
        *,
        whole: tuple[int, ...] = (),
        domain: Domain | tuple[Domain, ...] | None = None,
        **options: Any,
    ) -> Result:
        """Applies the op.

        Args:
          op: gets the series, then the scalars and the exponent as series of one term.
          known: the result's length.
          stored: a length beyond which the result is zero.
          whole: which series operands are needed beyond the result's length.
          domain: where the function is undefined. `checkify` gives the first cause that holds.
          **options: static arguments of the op. Where the operands are padded, `lengths` reaches
            it as an array, so that one program serves them all.
        """
        stored = known if stored is None else min(stored, known)
        used = [m if i in whole else min(m, stored) for i, m in enumerate(self.stored)]
        if self.series is None:
            return self._apply(op, options, domain, used, stored, known)
        out = self._apply(op, options, domain, used, stored, stored)
        return self.series._of(out, known)

    def causes(self, *domains: Domain | None, cancelling: int | None = None) -> tuple[Domain, ...]:
        """Returns a solve's domains and, unless it is wide, `out_of_range`."""
        last = None if self.wide else out_of_range(cancelling)
        return tuple(domain for domain in (*domains, last) if domain is not None)

    def solve(
        self,
        op: Callable[..., Array],
        constant: bool = True,
        *,
        domain: Domain | None = None,
        cancelling: int | None = None,
        **arguments: Any,
    ) -> Result:
        """Applies a function of one series that, if `constant`, maps constants to constants."""
        short = constant and self.series is not None and self.stored[0] <= 1
        causes = self.causes(domain, cancelling=cancelling)
        return self.run(op, self.length(), 1 if short else None, domain=causes, **arguments)

    def plain(
        self, op: Callable[..., Array], domain: Domain | None = None, **options: Any
    ) -> Result:
        """Applies an op to the whole operands, and returns its array as it is."""
        return self._apply(op, options, domain, self.stored, 1, None)

    def _apply(
        self,
        op: Callable[..., Array],
        options: dict[str, Any],
        domain: Domain | tuple[Domain, ...] | None,
        used: Sequence[int],
        stored: int,
        length: int | None,
    ) -> Result:
        values, dtype = checks.for_jit(self.arrays + self._scalars)
        domains = (domain,) if isinstance(domain, Domain) else domain or ()
        static = (*self._method, *options.items())
        job = _Job(
            self.name, op, static, domains, self._broadcast, dtype, tuple(used), stored, length
        )
        if max(0, length or 0, *self.stored) <= eager.EXACT or not self._pads(job):
            return compiled(_execute, job)(self._exponent, None, *values)

        # Outside `jit`, all lengths are rounded up, and the true ones become an operand.
        if any(getattr(x, "weak_type", False) for x in self.arrays):  # Padding would drop that.
            dtype = checks.common_dtype(self.arrays + self._scalars)
        lengths = np.int32(options.pop("lengths")) if "lengths" in options else None
        job = job._replace(
            options=(*self._method, *options.items()),
            dtype=dtype,
            used=tuple(map(eager.rounded, used)),
            stored=eager.rounded(stored),
            length=length and eager.rounded(stored),
        )
        arrays = map(_resized, values, used, job.used)
        with jax.transfer_guard_host_to_device("allow"):  # A CPU array is padded on the host.
            out = compiled(_execute, job)(self._exponent, lengths, *arrays, *values[len(used) :])
        return out if length is None else each(eager.as_array, _resized(out, stored, length))

    def _pads(self, job: _Job) -> bool:
        """Says whether to round the lengths up, so that one program serves many of them."""
        if all(m == eager.rounded(m) for m in (*self.stored, job.stored, job.length or 0)):
            return False
        if not staging.is_eager():
            return False
        entries = max([job.stored, *(x.size for x in self.arrays)])
        return entries <= _LARGE or (bool(self._method) and min(job.used) >= _COSTLY)
