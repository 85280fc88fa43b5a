"""The kernels for several variables, the functions that call them, and their transposes."""

from collections.abc import Callable
from typing import Any

from jax import Array
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxseries._jax.primitives import set_transpose
from jaxseries._kernels.kernel import define_kernel, like_the_first
from jaxseries._kernels.multivariate import horner, product, solve
from jaxseries._numbers.monomials import Monomials


def _all_terms(*xs: ShapedArray, monomials: Monomials, **_: object) -> ShapedArray:
    return like_the_first(*xs, n=monomials.count)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "multivariate_product": product.multiply,
    "multivariate_quotient": solve.divide,
    "multivariate_exponential": solve.exponentiate,
    "multivariate_power": solve.raise_to,
    "multivariate_substitute": horner.substitute,
}
# Each device always takes its own rows, a few at a time, and decides alone to solve them again.
product_p, quotient_p, exponential_p, power_p, substitute_p = (
    define_kernel(name, function, lambda *_: True, _all_terms)
    for name, function in FUNCTIONS.items()
)


def product_transposed(ct: Array, y: Array, monomials: Monomials) -> Array:
    """Returns the cotangent of x in x y. A zero in either cancels an inf or NaN in the other."""
    return product_p.bind(y, ct, monomials=monomials, transposed=True, cancels=True)


def cotangent_of_left(ct: Array, b: Array, monomials: Monomials, transposed: bool) -> Array:
    """Returns the cotangent of a in the product of a and b, which may be a `transposed` one."""
    return product_transposed(*((b, ct) if transposed else (ct, b)), monomials)


def cotangent_of_right(ct: Array, a: Array, monomials: Monomials, transposed: bool) -> Array:
    """Returns that of b."""
    return product_p.bind(a, ct, monomials=monomials, transposed=not transposed, cancels=True)


def cotangent_of_dividend(ct: Array, a: Array, monomials: Monomials, transposed: bool) -> Array:
    """Returns the cotangent of r in the quotient of r by a, which may be a `transposed` one."""
    return quotient_p.bind(ct, a, monomials=monomials, transposed=not transposed, cancels=True)


def _transpose_product(
    ct: Array, a: Any, b: Any, *, cancels: bool, **options: Any
) -> tuple[Array | None, Array | None]:
    if isinstance(a, ad.UndefinedPrimal):
        return cotangent_of_left(ct, b, **options), None
    return None, cotangent_of_right(ct, a, **options)


def _transpose_quotient(
    ct: Array, r: ad.UndefinedPrimal, a: Array, *, cancels: bool, **options: Any
) -> tuple[Array, None]:
    return cotangent_of_dividend(ct, a, **options), None


set_transpose(product_p, _transpose_product)
set_transpose(quotient_p, _transpose_quotient)
