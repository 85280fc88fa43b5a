"""Products and quotients in several variables."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxseries._core import checks
from jaxseries._core.domains import Domain
from jaxseries._core.op import Op
from jaxseries._core.overloads import overload
from jaxseries._jax.batches import broadcast_batches, vary_alike
from jaxseries._jax.scan import scan
from jaxseries._kernels.multivariate.primitives import (
    cotangent_of_dividend,
    cotangent_of_left,
    cotangent_of_right,
    product_p,
    product_transposed,
    quotient_p,
)
from jaxseries._multivariate.call import operands
from jaxseries._multivariate.series import MultiSeries
from jaxseries._multivariate.termwise import termwise
from jaxseries._numbers.arrays import constant_term, fit, one, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import batches, prod, products, quotients
from jaxseries._ops.linear import restarted

_POLE = "In several variables no zeros cancel, so the result has a pole."
_DIVISOR = Domain(
    lambda out, *xs: xs[-1][..., 0] == 0, f"the divisor's constant term is zero. {_POLE}"
)
_DIVISOR_1P = Domain(lambda out, x: x[..., 0] == -1, f"the constant term is -1. {_POLE}")

_product, _quotient = Op.of(product_p), Op.of(quotient_p)


@_product.pullback
def _(ct: Array, out: Array, a: Array, b: Array, cancels: bool, **options: Any) -> list[Array]:
    return [cotangent_of_left(ct, b, **options), cotangent_of_right(ct, a, **options)]


@_quotient.pullback
def _(ct: Array, out: Array, r: Array, a: Array, cancels: bool, **options: Any) -> list[Array]:
    # From a y = r: a dy = dr - da y.
    r_ct = cotangent_of_dividend(ct, a, **options)
    return [r_ct, -cotangent_of_left(r_ct, out, **options)]


def times(a: Array, b: Array, *, monomials: Monomials) -> Array:
    """Returns a b. Their batch shapes broadcast."""
    a, b = broadcast_batches(a, b)
    return _product(a, b, monomials=monomials, transposed=False, cancels=False)


def over(r: Array, a: Array, *, monomials: Monomials) -> Array:
    """Returns r / a, where r may be a constant."""
    r, a = broadcast_batches(fit(r, monomials.count), a)
    return _quotient(r, a, monomials=monomials, transposed=False, cancels=False)


def inverse(x: Array, *, monomials: Monomials) -> Array:
    """Returns 1 / x."""
    return over(one(x), x, monomials=monomials)


def one_plus(x: Array) -> Array:
    """Returns 1 + x."""
    return with_constant(x, 1 + constant_term(x))


@overload(products.mul)
def _(x: Any, y: Any, **options: Any) -> MultiSeries:
    given = operands("mul", {"x": x, "y": y}, **options)
    if min(v.shape[-1] for v in given.arrays) == 1:
        return termwise(products.mul, given)
    return given.run(times)


@Op
def square(x: Array, *, monomials: Monomials) -> Array:
    """Returns x^2."""
    return times(x, x, monomials=monomials)


@square.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    return [product_transposed(ct, 2 * x, monomials)]


@overload(products.sqr)
def _(x: MultiSeries, **options: Any) -> MultiSeries:
    return operands("sqr", {"x": x}, **options).run(square)


@overload(products.mul1p)
def _(x: Any, y: Any, shift: int = 0, **options: Any) -> MultiSeries:
    operands("mul1p", {"x": x, "y": y}, shift=shift, **options)
    return x + products.mul(x, y)


@overload(quotients.div)
def _(a: Any, b: Any, **options: Any) -> MultiSeries:
    given = operands("div", {"a": a, "b": b}, **options)
    if given.arrays[1].shape[-1] == 1:
        return termwise(quotients.div, given)
    return given.run(over, domain=_DIVISOR)


@overload(quotients.inv)
def _(x: MultiSeries, **options: Any) -> MultiSeries:
    return operands("inv", {"x": x}, **options).run(inverse, domain=_DIVISOR)


@overload(quotients.div1p)
def _(a: Any, b: Any, shift: int = 0, **options: Any) -> MultiSeries:
    operands("div1p", {"a": a, "b": b}, shift=shift, **options)
    return quotients.div(a, 1 + b)


@overload(quotients.inv1p)
def _(x: MultiSeries, shift: int = 0, **options: Any) -> MultiSeries:
    return operands("inv1p", {"x": x}, shift=shift, **options).run(_inv1p, domain=_DIVISOR_1P)


def _inv1p(x: Array, *, monomials: Monomials) -> Array:
    # Past the constant term, subtracting 1 changes nothing.
    return restarted(inverse(one_plus(x), monomials=monomials), -x[..., 0] / (1 + x[..., 0]))


@overload(prod.prod)
def _(x: MultiSeries, axis: int = 0, **options: Any) -> MultiSeries:
    index = checks.batch_axis("prod", axis, x.ndim, False)
    return operands("prod", {"x": x}, **options).run(_prod, axis=index)


def _prod(x: Array, *, monomials: Monomials, axis: int) -> Array:
    def step(total: Array, factor: Array) -> tuple[Array, None]:
        return times(total, factor, monomials=monomials), None

    start = with_constant(jnp.zeros_like(x.sum(axis)), 1)
    return scan(step, start, jnp.moveaxis(x, axis, 0))[0]


@overload(batches.matmul)
def _(x: Any, y: Any) -> MultiSeries:
    given = operands("matmul", {"x": x, "y": y})
    if min(v.shape[-1] for v in given.arrays) == 1:
        return termwise(batches.matmul, given)
    batches.check_matrices(*given.arrays)
    return given.run(_matmul, broadcast=vary_alike)


def _matmul(x: Array, y: Array, *, monomials: Monomials) -> Array:
    product = functools.partial(times, monomials=monomials)
    return batches.contracted(x, y, lambda a, b: product(a, b).sum(-3, keepdims=True))
