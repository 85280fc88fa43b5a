"""Series in several variables, graded by their total degree.

By degree, such a series is one in a single variable, whose coefficients are homogeneous
polynomials. So it has as many `known` coefficients as degrees, and the rules need not tell the two
apart. A value that varies is a `MultiSeries`, and all have the same variables and order.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._jax import jaxprs
from jaxseries._jax.types import PyTree
from jaxseries._multivariate import calculus, tables
from jaxseries._multivariate.call import Operands
from jaxseries._multivariate.series import MultiSeries, wrapped
from jaxseries._numbers.arrays import fit, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._online import bilinear
from jaxseries._taylor import lines
from jaxseries._taylor.algebra import Algebra, Function
from jaxseries._taylor.algebras.whole import WholeSeries
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import NotAtHand, Value, series, varies

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class SeveralVariables(WholeSeries):
    """The algebra of `taylor` for a `MultiSeries`. The methods are described in `Algebra`.

    Attributes:
      monomials: those of every value.
      choices: the questions that it has decided so far, which its result must be checked for.
    """

    monomials: Monomials = dataclasses.field(kw_only=True)
    choices: list[Callable[..., object]] = dataclasses.field(default_factory=list, compare=False)

    is_whole = False

    def whole(self) -> WholeSeries:
        return WholeSeries(**self.settings())

    # Coefficients.

    def coefficients(self, x: Value, length: int | None = None) -> Array:
        data = x.coeffs if varies(x) else jnp.asarray(x)[..., None]
        return data if length is None else fit(data, self.monomials.below(length))

    def series(self, data: Array, n: int) -> MultiSeries:
        return wrapped(fit(data, self.monomials.count), self.monomials)

    def degrees(self, data: Array) -> Array:
        return calculus.for_terms(self.monomials.degrees(), data, np.dtype(np.int32))

    def cross(
        self, times: Callable[[Array, Array], Array], a: Array, history: Array, k: Array
    ) -> Array:
        left, right, counts = self._divisors(k)
        return bilinear.sum_of_first(counts, jax.vmap(times)(a[left], history[right]))

    def _divisors(self, k: Array) -> tuple[Array, Array, Array]:
        """Returns the pairs whose product is monomial k, but for (1, k), and how many there are."""
        table = self.monomials.divisors()
        counts = np.bincount(table.product, minlength=self.monomials.count).astype(np.int32)
        start, most = jnp.asarray(np.cumsum(counts) - counts, np.int32)[k], int(counts.max())
        padded = (np.pad(v, (0, most)) for v in (table.left, table.right))
        left, right = (lax.dynamic_slice_in_dim(v, start, most) for v in padded)
        return left, right, jnp.asarray(counts)[k]

    def recurrence(
        self,
        start: PyTree,
        taps: PyTree,
        rhs: PyTree,
        n: int,
        times: Callable[..., PyTree],
        solve: Callable[..., PyTree],
    ) -> PyTree:
        """It finds one monomial's coefficient after another."""
        degrees, count = jnp.asarray(self.monomials.degrees()), self.monomials.count
        taps, rhs = jax.tree.map(lambda v: jnp.moveaxis(fit(v, count), -1, 0), (taps, rhs))

        def advance(k: Array, history: Array) -> list[Array]:
            left, right, pairs = self._divisors(k)
            factors = jax.tree.map(lambda v: v[left], taps), history[right], degrees[left]
            terms = jax.vmap(times, (0, 0, 0, None))(*factors, degrees[k])
            return [solve(rhs[k] - bilinear.sum_of_first(pairs, terms), degrees[k])]

        return self.series(bilinear.unfold(advance, [start], count)[0], n)

    # Programs.

    def take(self, step: Step, xs: Sequence[Value]) -> list[Value]:
        try:
            return self.by_rule(step, xs)
        except NotAtHand:
            if any(map(jaxprs.is_inexact, jaxprs.types(step.eqn.outvars))):
                raise
        return self.decide(lambda algebra, *xs: algebra.by_rule(step, xs), *xs)

    def decide(self, question: Callable[..., Result], *xs: Value) -> Result:
        """It answers for one line through the point. See `lines`."""
        self.choices.append(question)
        direction = lines.deciding_direction(self.monomials.variables)

        def on_the_line(x: MultiSeries) -> Value:
            return series(
                lines.along(lax.stop_gradient(x.coeffs), direction, self.monomials), x.known
            )

        return question(self.whole(), *(on_the_line(x) if varies(x) else x for x in xs))

    def fixed_point(
        self,
        improve: Callable[[Algebra, list[Value]], Sequence[Value]],
        heads: Sequence[Array],
        n: int,
        checked: bool = False,
    ) -> list[Value]:
        """It needs no check, since no zeros cancel: a rule that is 0/0 gives NaN by itself."""
        return super().fixed_point(improve, heads, n)

    # Arithmetic.

    def apply(
        self,
        f: Function,
        xs: Sequence[Value],
        numbers: tuple[ArrayLike, ...],
        options: dict[str, bool],
    ) -> Value:
        # A constant has only its first term, so that a product with it needs no pairs.
        return f.op(*(wrapped(self.coefficients(x), self.monomials) for x in xs), *numbers)

    def _composed(self, table: Array, x: Value) -> Value:
        return Operands("compose", self.monomials, [table, x.coeffs]).run(tables.substitute)

    # Linear algebra.

    def bilinear(self, times: Callable[[Array, Array], Array], a: Value, b: Value) -> Value:
        """It takes the monomials of a by degree, and each meets a prefix of those of b."""
        monomials, table = self.monomials, self.monomials.pairs().product
        a, b = (jnp.moveaxis(x.coeffs, -1, 0) for x in (a, b))
        each_pair = jax.vmap(jax.vmap(times, (None, 0)), (0, None))
        y, start = each_pair(a[:1], b)[0], monomials.count
        for degree in range(1, monomials.order + 1):
            terms = each_pair(
                a[monomials.of_degree(degree)], b[: monomials.below(monomials.order - degree + 1)]
            )
            places = table[start : start + terms.shape[0] * terms.shape[1]].reshape(terms.shape[:2])
            y, start = y.at[places].add(terms, mode="promise_in_bounds"), start + places.size
        return wrapped(jnp.moveaxis(y, 0, -1), monomials)

    def prefers_matmul(self, a: Value, b: Value, is_thin: bool) -> bool:
        return True

    # Calculus.

    def slope(self, x: Value) -> Value:
        """It multiplies each term by its degree, as z d/dz does along every line."""
        return wrapped(calculus.times_degrees(x.coeffs, self.monomials), self.monomials)

    def integral(self, head: Array, rate: Value, n: int) -> Value:
        data = calculus.over_degrees(self.coefficients(rate, n), self.monomials)
        return wrapped(with_constant(data, head), self.monomials)
