"""Whole series in one variable. Long ones go to the library's ops, and short ones are unrolled."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn
from jax.typing import ArrayLike

from jaxseries._core.op import compiled
from jaxseries._jax import jaxprs
from jaxseries._jax.batches import batched_like
from jaxseries._jax.interpreter import Conform
from jaxseries._jax.jaxprs import with_operands
from jaxseries._jax.scan import scan
from jaxseries._jax.tangents import Tangent, is_zero
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import indices, select
from jaxseries._online import bilinear, recurrences
from jaxseries._ops import batches, composition, evaluation, linear, powers, products, quotients
from jaxseries._series import Series
from jaxseries._taylor.algebra import Algebra, Function
from jaxseries._taylor.algebras.expanding import Expanding
from jaxseries._taylor.values import (
    Terms,
    Value,
    coefficients,
    first,
    known,
    packed,
    series,
    stored,
    terms_of,
    varies,
    with_head,
)

Result = TypeVar("Result")
_SMALL_POWER = 8  # Up to this exponent, `recurrences.power` keeps a start from underflowing.
_UNROLLED_PAIRS = 100  # A bilinear function is unrolled up to so many pairs of coefficients.

_product = Function("mul", products.mul, recurrences.product)
_square = Function("sqr", products.sqr, recurrences.square)
_quotient = Function("div", quotients.div, recurrences.quotient, checked=True)
_quotient_by_a_constant = Function(
    "div", quotients.div, lambda a, b, _: [lax.div(v, b[0]) for v in a], checked=True
)
power_by_recurrence = Function("pow", powers.pow, recurrences.power, real=True, checked=True)
_power_by_op = Function("pow", powers.pow)


class WholeSeries(Expanding):
    """The algebra of `taylor`. The methods are described in `Algebra`."""

    is_whole = True

    def whole(self) -> "WholeSeries":
        return self

    def terms_of(self, x: Value, length: int | None = None) -> tuple[Array, ...]:
        """Returns the arrays on which it works term by term."""
        return terms_of(x, length)

    def from_terms(self, terms: Sequence[Array], n: int) -> Terms:
        """Undoes `terms_of`, and drops any coefficients beyond the n known ones."""
        return Terms(tuple(terms[:n]), n)

    # Programs.

    def form_of_carry(
        self, operands: Sequence[Value], start: Sequence[Value], advance: Conform[Value]
    ) -> Conform[Value]:
        """Finds stored lengths that a step does not outgrow. One that grows twice gets them all."""
        n = known(*operands)
        lengths = [min(stored(x), n) for x in start]
        while True:
            conform = functools.partial(self._with_lengths, lengths, n)
            out = jax.eval_shape(lambda conform=conform: advance(conform(start)))
            grown = [
                old if stored(y) <= old else min(stored(y), n) if old == 1 else n
                for old, y in zip(lengths, out, strict=True)
            ]
            if grown == lengths:
                return conform
            lengths = grown

    def form_of_branches(
        self, operands: Sequence[Value], branches: Sequence[Callable[..., list[Value]]]
    ) -> Conform[Value]:
        n, results = known(*operands), [jax.eval_shape(branch, *operands) for branch in branches]
        return functools.partial(
            self._with_lengths, [min(stored(*ys), n) for ys in zip(*results, strict=True)], n
        )

    def _with_lengths(self, lengths: Sequence[int], n: int, xs: Sequence[Value]) -> list[Value]:
        """Gives each value a stored length, where 1 means a plain array."""
        pairs = zip(xs, lengths, strict=True)
        return [x if m == 1 else self.series(self.coefficients(x, m), n) for x, m in pairs]

    def scan(self, eqn: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        return super().scan(eqn, list(map(packed, operands)))

    def cond(self, eqn: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        """Both runs take one branch. If the second doubts that, its results count as noise."""
        index, *xs = map(packed, operands)
        chosen = self.runs.of_first_run(index)
        ys = super().cond(eqn, [chosen, *xs])
        if not self.runs.are_two:
            return ys
        return [
            self.choose(chosen != index, np.nan, y) if jaxprs.is_inexact(first(y)) else y
            for y in ys
        ]

    def decide(self, question: Callable[..., Result], *xs: Value) -> Result:
        return question(self, *xs)

    def fixed_point(
        self,
        improve: Callable[[Algebra, list[Value]], Sequence[Value]],
        heads: Sequence[Array],
        n: int,
        checked: bool = False,
    ) -> list[Value]:
        """Each pass gains one coefficient."""

        def step(ys: list[Array], k: Array) -> tuple[list[Array], None]:
            new = (self.coefficients(y, n) for y in improve(self, [self.series(y, n) for y in ys]))
            return [select(self.degrees(y) == k, v, y) for v, y in zip(new, ys, strict=True)], None

        start = [self.coefficients(head, n) for head in heads]
        start = [select(self.degrees(y) == 1, np.nan, y) for y in start] if checked else start
        return [self.series(y, n) for y in scan(step, start, jnp.arange(1, n, dtype=jnp.int32))[0]]

    # Arithmetic.

    def add(self, a: Value, b: Value) -> Value:
        return self._sum(a, b, linear.add, jnp.add, lambda v: v)

    def sub(self, a: Value, b: Value) -> Value:
        return self._sum(a, b, linear.sub, jnp.subtract, lax.neg)

    def _sum(
        self,
        a: Value,
        b: Value,
        of_series: Callable[[Series, Series], Series],
        of_arrays: Callable[[Array, Array], Array],
        of_second_alone: Callable[[Array], Array],
    ) -> Value:
        if not (varies(a) or varies(b)):
            return of_arrays(a, b)
        n = known(a, b)
        if not self.in_terms(a, b):
            return of_series(self.as_series(a, n), self.as_series(b, n))
        x, y = self.terms_of(a), self.terms_of(b)
        terms = [*map(of_arrays, x, y), *x[len(y) :], *map(of_second_alone, y[len(x) :])]
        return self.from_terms([jnp.broadcast_to(v, terms[0].shape) for v in terms], n)

    def mul(self, a: Value, b: Value) -> Value:
        if not (varies(a) or varies(b)):
            return a * b
        return _square(self, a) if a is b else _product(self, a, b)

    def div(self, a: Value, b: Value, cancels: bool = True) -> Value:
        if varies(b):
            return _quotient(self, a, b, cancels=cancels)
        return _quotient_by_a_constant(self, a, b) if varies(a) else a / b

    def power(self, x: Value, p: Value, cancels: bool = True) -> Value:
        if isinstance(p, int | float) and abs(p) <= _SMALL_POWER:
            return power_by_recurrence(self, x, numbers=(p,), cancels=cancels and p > 0)
        return self._any_power(x, p)

    def _any_power(self, x: Value, p: Value) -> Value:
        return _power_by_op(self, x, p) if varies(p) else _power_by_op(self, x, numbers=(p,))

    def apply(
        self,
        f: Function,
        xs: Sequence[Value],
        numbers: tuple[ArrayLike, ...],
        options: dict[str, bool],
    ) -> Value:
        n = known(*xs)
        unrolls = f.recurrence and not (f.real and jnp.iscomplexobj(first(xs[0])))
        if not (unrolls and self.in_terms(*xs) and min(stored(*xs), n) > 1):
            return f.op(*(self.as_series(x, n) for x in xs), *numbers, method=self.method)
        job = _Unrolled(f.name, f, n, self.method, numbers, tuple(options.items()))
        return self.from_terms(compiled(_unrolled, job)(*(terms_of(x)[:n] for x in xs)), n)

    def substitute(self, table: Array, x: Value, unit: Array | None = None) -> Value:
        rest = with_head(x, jnp.zeros_like(first(x)))
        return self._composed(
            table, rest if unit is None else self.div(rest, unit.astype(table.dtype))
        )

    def _composed(self, table: Array, x: Value) -> Value:
        """Substitutes a series with no constant term in a polynomial."""
        n = x.known
        if stored(x) == 2:
            return evaluation.rescale(series(table, n), terms_of(x)[1])
        return composition.compose(
            series(table, n), self.as_series(x, n), method=self.method, polynomial=True
        )

    def choose(self, condition: Array, a: Value, b: Value) -> Value:
        if not (varies(a) or varies(b)):
            return select(condition, a, b)
        length, n = stored(a, b), known(a, b)
        dtype = first(a if varies(a) else b).dtype
        a, b = (x if varies(x) else jnp.asarray(x, dtype) for x in (a, b))
        if self.in_terms(a, b):
            pairs = zip(self.terms_of(a, length), self.terms_of(b, length), strict=True)
            return self.from_terms([jnp.where(condition, x, y) for x, y in pairs], n)
        length = min(length, n)
        return self.series(
            jnp.where(
                condition[..., None], self.coefficients(a, length), self.coefficients(b, length)
            ),
            n,
        )

    def spoil(self, x: Value, rows: Array) -> Value:
        return self.series(select(rows[..., None], jnp.nan, self.coefficients(x, x.known)), x.known)

    # Linear algebra.

    def linear(
        self, f: Callable[..., list[Array]], heads: Sequence[Array], *xs: Value
    ) -> list[Value]:
        n, length = known(*xs), stored(*xs)
        if self.in_terms(*xs):
            once = jax.jit(f, inline=True)  # It is traced once for all the terms.
            tails = map(once, *(self.terms_of(x, length)[1:] for x in xs))
            return [self.from_terms(terms, n) for terms in zip(heads, *tails, strict=True)]
        data = jax.vmap(f, -1, -1)(*(self.coefficients(x, min(length, n)) for x in xs))
        return [with_head(self.series(y, n), head) for y, head in zip(data, heads, strict=True)]

    def bilinear(self, times: Callable[[Array, Array], Array], a: Value, b: Value) -> Value:
        n = known(a, b)
        if self._unrolls_pairs(a, b):
            return self.from_terms(
                recurrences.product(terms_of(a), terms_of(b), recurrences.Order(n), times), n
            )
        return series(bilinear.convolve(times, coefficients(a), coefficients(b), n), n)

    def _unrolls_pairs(self, a: Value, b: Value) -> bool:
        return self.in_terms(a, b) and stored(a) * stored(b) <= _UNROLLED_PAIRS

    def prefers_matmul(self, a: Value, b: Value, is_thin: bool) -> bool:
        return self.method != "direct" and not self._unrolls_pairs(a, b)

    def matmul(self, a: Value, b: Value) -> Value:
        return batches.matmul(packed(a), packed(b))

    # Calculus.

    def slope(self, x: Value) -> Value:
        """It is the derivative in z, which has one known coefficient less."""
        if stored(x) == 2:
            return terms_of(x)[1]
        if isinstance(x, Terms):
            return Terms(tuple(k * v for k, v in enumerate(x.terms) if k), x.known - 1)
        return linear.derivative(x)

    def integral(self, head: Array, rate: Value, n: int) -> Value:
        if varies(rate) and rate.known < n - 1:
            data = coefficients(rate, n - 1)
            rate = series(select(indices(data) < rate.known, data, jnp.nan), n - 1)
        if self.unrolled:
            return self.from_terms([head, *(v / k for k, v in enumerate(terms_of(rate), 1))], n)
        y = linear.integral(series(coefficients(rate, min(stored(rate), n - 1)), n - 1), head)
        return series(y.stored, n)


class _Unrolled(NamedTuple):
    """A call of a function on n coefficients, as straight-line code."""

    name: str
    function: Function
    n: int
    method: str
    numbers: tuple[Any, ...]
    options: tuple[tuple[str, bool], ...]


def _unrolled(job: _Unrolled, *xs: Sequence[Array]) -> Sequence[Array]:
    """The recurrence gives the values. The derivatives and the domain checks are the op's."""
    f, n, method, numbers, options = job[1:]

    def by_op(*xs: Sequence[Array]) -> tuple[Array, ...]:
        y = f.op(*(series(jnp.stack(x, -1), n) for x in xs), *numbers, method=method)
        return tuple(jnp.unstack(y.stored, axis=-1))

    @jax.custom_jvp
    def value(*xs: Sequence[Array]) -> tuple[Array, ...]:
        assert f.recurrence is not None
        dtype = jnp.result_type(*(x[0] for x in xs))
        xs = tuple([lax.convert_element_type(v, dtype) for v in x] for x in xs)
        ys = f.recurrence(*xs, recurrences.Order(n), *numbers, **dict(options))
        # The op stacks the terms, so under `vmap` all that it gives is batched if any term is.
        everything = functools.reduce(batched_like, (v for x in xs for v in x))
        return tuple(batched_like(y, everything) for y in ys)

    @functools.partial(value.defjvp, symbolic_zeros=True)
    def _(xs: Sequence[Sequence[Array]], ts: Sequence[Sequence[Tangent]]) -> PyTree:
        def filled(x: Array, t: Tangent) -> Array:
            return jnp.zeros_like(x) if is_zero(t) else cast(Array, t)

        live = [i for i, t in enumerate(ts) if not all(map(is_zero, t))]
        tangents = [tuple(map(filled, xs[i], ts[i])) for i in live]
        return jax.jvp(with_operands(by_op, xs, live), [xs[i] for i in live], tangents)

    if f.checked:
        by_op(*xs)  # For `checkify`. To anything else it is dead code.
    return value(*xs)
