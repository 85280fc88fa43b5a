"""Arithmetic on the interpreter's values, by the library's ops or their unrolled forms."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxseries._core.op import compiled
from jaxseries._jax.batches import batched_like
from jaxseries._jax.jaxprs import with_operands
from jaxseries._jax.scan import scan
from jaxseries._numbers.arrays import fit, indices, select
from jaxseries._online import recurrences
from jaxseries._ops import composition, evaluation, linear, powers, products, quotients
from jaxseries._taylor import online, streams
from jaxseries._taylor.values import (
    EXPANSION,
    Terms,
    Value,
    coefficients,
    each_term,
    first,
    from_terms,
    in_terms,
    is_stream,
    known,
    lift,
    series,
    stored,
    tape,
    terms_of,
    varies,
    with_head,
)

_SMALL_POWER = 8  # Up to this exponent, `unrolled.power` keeps a start from underflowing.
_BITS = 5  # Of a traced whole exponent, for a stream.


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """An op of the library, and its unrolled form if it has one.

    The unrolled form gives values only: derivatives and domain checks are the op's. It also serves
    streams, where it cannot cancel zeros.

    Attributes:
      name: of the op.
      op: gets `Series`, then any numbers.
      short: gets the terms of each operand, an `Order`, the numbers, and any options.
      real: complex operands go to the op, unless they are streams.
      checked: the op has a domain.
    """

    name: str
    op: Callable[..., Any]
    short: Callable[..., Sequence[Array]] | None = None
    real: bool = False
    checked: bool = False

    def __call__(self, *xs: Value, numbers: tuple[Any, ...] = (), **options: Any) -> Value:
        n, method = known(*xs), EXPANSION.get().method
        if self.short and tape():
            dtype = jnp.result_type(*map(first, xs))
            terms = ([lax.convert_element_type(v, dtype) for v in terms_of(x)] for x in xs)
            options.pop("cancels", None)
            return from_terms(self.short(*terms, tape(), *numbers, **options), n)
        serves = self.short and not (self.real and jnp.iscomplexobj(first(xs[0])))
        if not (serves and in_terms(*xs) and min(stored(*xs), n) > 1):
            return self.op(*(lift(x, n) for x in xs), *numbers, method=method)
        job = self.name, self, n, method, numbers, tuple(options.items())
        return from_terms(compiled(_unrolled, job)(*(terms_of(x)[:n] for x in xs)), n)


def _unrolled(job: tuple[Any, ...], *xs: Sequence[Array]) -> Sequence[Array]:
    f, n, method, numbers, options = job[1:]

    def by_op(*xs: Sequence[Array]) -> tuple[Array, ...]:
        y = f.op(*(series(jnp.stack(x, -1), n) for x in xs), *numbers, method=method)
        return tuple(jnp.unstack(y.stored, axis=-1))

    @jax.custom_jvp
    def value(*xs: Sequence[Array]) -> tuple[Array, ...]:
        dtype = jnp.result_type(*(x[0] for x in xs))
        xs = tuple([lax.convert_element_type(v, dtype) for v in x] for x in xs)
        ys = f.short(*xs, recurrences.Order(n), *numbers, **dict(options))
        # The op stacks the terms, so under `vmap` all that it gives is batched if any term is.
        everything = functools.reduce(batched_like, (v for x in xs for v in x))
        return tuple(batched_like(y, everything) for y in ys)

    @functools.partial(value.defjvp, symbolic_zeros=True)
    def _(xs: Any, ts: Any) -> Any:
        live = [i for i, t in enumerate(ts) if not all(isinstance(v, SymbolicZero) for v in t)]
        tangents = [
            tuple(
                jnp.zeros_like(x) if isinstance(t, SymbolicZero) else t
                for x, t in zip(xs[i], ts[i], strict=True)
            )
            for i in live
        ]
        return jax.jvp(with_operands(by_op, xs, live), [xs[i] for i in live], tangents)

    if f.checked:
        by_op(*xs)  # For `checkify`. To anything else it is dead code.
    return value(*xs)


_product = Function("mul", products.mul, recurrences.product)
_quotient = Function("div", quotients.div, recurrences.quotient, checked=True)
_power = Function("pow", powers.pow, recurrences.power, real=True, checked=True)
_any_power = Function("pow", powers.pow)
square = Function("sqr", products.sqr, recurrences.square)


def _plus(a: Value, b: Value, op: Any, plain: Any, alone: Callable[[Array], Array]) -> Value:
    if not (varies(a) or varies(b)):
        return plain(a, b)
    n = known(a, b)
    if not in_terms(a, b):
        return op(lift(a, n), lift(b, n))
    x, y = terms_of(a), terms_of(b)
    terms = [*map(plain, x, y), *x[len(y) :], *map(alone, y[len(x) :])]
    return from_terms([jnp.broadcast_to(v, terms[0].shape) for v in terms], n)


def add(a: Value, b: Value) -> Value:
    """Returns a + b."""
    return _plus(a, b, linear.add, jnp.add, lambda v: v)


def sub(a: Value, b: Value) -> Value:
    """Returns a - b."""
    return _plus(a, b, linear.sub, jnp.subtract, lax.neg)


def mul(a: Value, b: Value) -> Value:
    """Returns a b."""
    if not (varies(a) or varies(b)):
        return a * b
    for x, y in ((a, b), (b, a)):
        if is_stream(y) and streams.is_polynomial(x):
            return streams.times_polynomial(x, y)
    return square(a) if a is b else _product(a, b)


def div(a: Value, b: Value, cancels: bool = True) -> Value:
    """Returns a / b. Unless it `cancels`, a and b are known not to share a zero."""
    if is_stream(a) and streams.is_polynomial(b):
        return streams.over_polynomial(a, b)
    if varies(b):
        return _quotient(a, b, cancels=cancels)
    return _any_quotient(a, b) if varies(a) else a / b


_any_quotient = Function(
    "div", quotients.div, lambda a, b, on: [lax.div(v, b[0]) for v in a], checked=True
)


def power(x: Value, p: Value, cancels: bool = True) -> Value:
    """Returns x^p, where a number p is not a whole one from 0 up."""
    if varies(p):
        return _any_power(x, p)
    if isinstance(p, int | float) and abs(p) <= _SMALL_POWER:
        return _power(x, numbers=(p,), cancels=cancels and p > 0)
    return _stream_power(x, p) if tape() else _any_power(x, numbers=(p,))


def _stream_power(x: Value, p: Any) -> Value:
    """A whole power is multiplied out, since its recurrence would divide by x."""
    if not isinstance(p, Array):
        return _power(x, numbers=(jnp.asarray(p, first(x).dtype),))
    count = jnp.clip(jnp.round(lax.stop_gradient(p).real), 0, 2**_BITS - 1).astype(np.int32)
    count = select(count == p, count, 0)
    rest = (p - count).astype(first(x).dtype)
    x = each_term(lambda v: v + jnp.zeros_like(rest), x)
    y = _power(choose((rest == 0) & (first(x) == 0), 1, x), numbers=(rest,))
    for bit in range(_BITS):
        x = square(choose(count >> bit > 0, x, 1)) if bit else x
        y = mul(y, choose(count >> bit & 1 == 1, x, 1))
    return y


def choose(condition: Array, a: Value, b: Value) -> Value:
    """Returns a where the condition holds, and otherwise b."""
    if not (varies(a) or varies(b)):
        return select(condition, a, b)
    length, n = stored(a, b), known(a, b)
    dtype = first(a if varies(a) else b).dtype
    a, b = (x if varies(x) else jnp.asarray(x, dtype) for x in (a, b))
    if in_terms(a, b):
        pairs = zip(terms_of(a, length), terms_of(b, length), strict=True)
        return from_terms([jnp.where(condition, x, y) for x, y in pairs], n)
    length = min(length, n)
    data = jnp.where(condition[..., None], coefficients(a, length), coefficients(b, length))
    return series(data, n)


def spoil(x: Value, rows: Array) -> Value:
    """Returns x with NaN in every coefficient of these rows."""
    if tape():
        return from_terms([select(rows, np.nan, v) for v in terms_of(x, 2)], x.known)
    return series(select(rows[..., None], jnp.nan, coefficients(x, x.known)), x.known)


def slope(x: Value) -> Value:
    """Returns the derivative in z, which has one known coefficient less.

    Online it is z x', since coefficient k + 1 is not there yet. `integral` undoes either.
    """
    if tape():
        term = terms_of(x, 2)[1]
        return Terms((jnp.zeros_like(first(x)), tape().graded(term, 1)), min(x.known, tape().known))
    if stored(x) == 2:
        return terms_of(x)[1]
    if isinstance(x, Terms):
        return Terms(tuple(k * v for k, v in enumerate(x.terms) if k), x.known - 1)
    return linear.derivative(x)


def integral(head: Array, rate: Value, n: int) -> Value:
    """Returns n coefficients of the y with this constant term and y' = rate."""
    if tape():
        return Terms((head, tape().graded(terms_of(rate, 2)[1], 1, -1)), n)
    if varies(rate) and rate.known < n - 1:
        data = coefficients(rate, n - 1)
        rate = series(select(indices(data) < rate.known, data, jnp.nan), n - 1)
    if EXPANSION.get().unrolled:
        return from_terms([head, *(v / k for k, v in enumerate(terms_of(rate), 1))], n)
    y = linear.integral(series(coefficients(rate, min(stored(rate), n - 1)), n - 1), head)
    return series(y.stored, n)


def primitive_of(head: Array, derivative: Value, x: Value) -> Value:
    """Returns f(x), from its constant term and f'(x)."""
    return integral(head, mul(derivative, slope(x)), x.known) if varies(x) else head


def substitute(table: Array, x: Value, unit: Array | None = None) -> Value:
    """Returns f(x), from the coefficients of f(x[0] + unit z) on a last axis."""
    rest = with_head(x, jnp.zeros_like(first(x)))
    rest = rest if unit is None else div(rest, unit.astype(table.dtype))
    if is_stream(x):
        return streams.substitute(fit(table, x.known), rest)
    if stored(x) == 2:
        return evaluation.rescale(series(table, x.known), terms_of(rest)[1])
    inner = lift(rest, x.known)
    method = EXPANSION.get().method
    return composition.compose(series(table, x.known), inner, method=method, polynomial=True)


def fixed_point(
    improve: Callable[[list[Value]], Sequence[Value]],
    heads: Sequence[Array],
    n: int,
    checked: bool = False,
) -> list[Value]:
    """Returns the y = improve(y) with these constant terms.

    Coefficient k of `improve(y)` must depend on y's earlier ones alone, so each pass gains one.
    If that is `checked`, and fails for coefficient 1, the result is NaN.
    """
    if tape():
        return online.fixed_point(improve, heads, n)

    def step(ys: list[Array], k: Array) -> tuple[list[Array], None]:
        new = (coefficients(y, n) for y in improve([series(y, n) for y in ys]))
        return [select(indices(y) == k, v, y) for v, y in zip(new, ys, strict=True)], None

    start = [coefficients(head, n) for head in heads]
    start = [select(indices(y) == 1, np.nan, y) for y in start] if checked else start
    return [series(y, n) for y in scan(step, start, jnp.arange(1, n, dtype=jnp.int32))[0]]
