"""What every series function does before and after its rule: check, promote, work out lengths."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries import _checks
from jaxseries._arrays import broadcast_batches, fit
from jaxseries._kernels import METHODS, Method
from jaxseries._rules.define import compiled
from jaxseries._rules.domain import guard
from jaxseries._series import Series

Operand: TypeAlias = Series | _checks.Coefficients
# A Series if any operand is one, and otherwise an Array. Not a union, which every caller would
# have to narrow.
Result: TypeAlias = Any

_ABSENT = object()


class Domain(NamedTuple):
    """Where a function is undefined, for `checkify`."""

    outside: Callable[..., Array]  # Gets the result, then the rule's arrays.
    cause: str


class _Job(NamedTuple):
    """The static part of a call."""

    name: str
    rule: Callable[..., Array]
    options: tuple[tuple[str, Any], ...]
    dtype: np.dtype
    used: tuple[int, ...]
    stored: int
    length: int | None
    domain: Domain | None


def _execute(job: _Job, series: list[Array], scalars: list[Array], integers: list[Array]) -> Array:
    dtype = _checks.working_dtype(job.dtype)
    rows = [fit(jnp.asarray(x, dtype), max(m, 1)) for x, m in zip(series, job.used, strict=True)]
    columns = [jnp.asarray(a, dtype) for a in scalars] + [jnp.asarray(e) for e in integers]
    arrays = broadcast_batches(*rows, *(a[..., None] for a in columns))
    arrays = (*arrays[: len(rows)], *(a[..., 0] for a in arrays[len(rows) :]))
    out = job.rule(*arrays, n=max(job.stored, 1), **dict(job.options))
    if job.domain is not None and job.stored:
        message = f"jaxseries.{job.name}: {job.domain.cause}"
        out = guard(out, job.domain.outside(out, *arrays), message)
    if job.length is not None:
        out = fit(out, job.length)
    return out.astype(job.dtype)


class Call:
    """One call of a series function, with its arguments checked.

    Attributes:
      stored: how many coefficients each series operand stores.
      known: how many each determines: infinitely many for an array under `n=`.
      batch: the common batch shape.
      dtype: the result's dtype.
      gives_series: whether the result is a `Series`.
    """

    def __init__(
        self,
        name: str,
        series: Mapping[str, Operand],
        scalars: Mapping[str, Any] | None = None,
        *,
        n: int | None = None,
        method: Any = _ABSENT,
        exponent: Any = None,
    ):
        self.name = name
        self._n = None if n is None else _checks.length(name, "n", n)
        self._options = {} if method is _ABSENT else {"method": self._method(method)}
        self._series = [
            _checks.coefficients(name, key, x.coeffs if isinstance(x, Series) else x)
            for key, x in series.items()
        ]
        self._scalars = [_checks.numbers(name, key, a) for key, a in (scalars or {}).items()]
        self._integers = [] if exponent is None else [_checks.exponents(name, exponent)]
        self.gives_series = any(isinstance(x, Series) for x in series.values())
        self.stored = [x.shape[-1] for x in self._series]
        self.known = [
            x.known if isinstance(x, Series) else m if n is None else math.inf
            for x, m in zip(series.values(), self.stored, strict=True)
        ]
        shapes = [x.shape[:-1] for x in self._series]
        self.batch = _checks.batch_shape(
            name, shapes + [np.shape(a) for a in self._scalars + self._integers]
        )
        self.dtype = _checks.common_dtype(self._series + self._scalars)

    def _method(self, method: str | Method) -> Method:
        if isinstance(method, Method):
            return method
        if not isinstance(method, str) or method not in METHODS:
            raise ValueError(f"{self.name}: got method={method!r}. Pass one of {METHODS}.")
        return Method(method)

    def length(self, shift: int = 0) -> int:
        """Returns the result's length, if the last operand only enters from `shift` on."""
        known = min([*self.known[:-1], self.known[-1] + min(shift, _checks.MAX_LENGTH)])
        if self._n is None:
            return int(known)
        if self._n > known:
            raise ValueError(
                f"{self.name}: got n={self._n}, but the Series operands determine only {known} "
                "coefficients. Lower n, or pass `.coeffs` to treat one as a polynomial."
            )
        return self._n

    def run(
        self,
        rule: Callable[..., Array],
        known: int,
        stored: int | None = None,
        *,
        whole: tuple[int, ...] = (),
        domain: Domain | None = None,
        **options: Any,
    ) -> Result:
        """Applies the rule.

        Args:
          rule: gets the series, then the scalars, then the exponent.
          known: the result's length.
          stored: a length beyond which the result is zero.
          whole: which series operands are needed beyond the result's length.
          domain: where the function is undefined.
          **options: static arguments of the rule.
        """
        stored = known if stored is None else min(stored, known)
        used = tuple(m if i in whole else min(m, stored) for i, m in enumerate(self.stored))
        out = self._apply(
            rule, used, stored, stored if self.gives_series else known, domain, options
        )
        return Series.tree_unflatten(known, [out]) if self.gives_series else out

    def solve(self, rule: Callable[..., Array], constant: bool = True, **arguments: Any) -> Result:
        """Applies a function of one series that, if `constant`, maps constants to constants."""
        short = constant and self.gives_series and self.stored[0] <= 1
        return self.run(rule, self.length(), 1 if short else None, **arguments)

    def plain(
        self, rule: Callable[..., Array], domain: Domain | None = None, **options: Any
    ) -> Array:
        """Applies a rule to the whole operands, and returns its array as it is."""
        return self._apply(rule, tuple(self.stored), 1, None, domain, options)

    def _apply(
        self,
        rule: Callable[..., Array],
        used: tuple[int, ...],
        stored: int,
        length: int | None,
        domain: Domain | None,
        options: dict[str, Any],
    ) -> Array:
        static = tuple({**self._options, **options}.items())
        job = _Job(self.name, rule, static, self.dtype, used, stored, length, domain)
        series, scalars = (
            [_checks.for_jit(v, self.dtype) for v in group]
            for group in (self._series, self._scalars)
        )
        return compiled(self.name, _execute)(job, series, scalars, self._integers)
