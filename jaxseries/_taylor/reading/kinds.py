"""What each kind of step does to the outlook, by the name of its primitive or function."""

import math

from jaxseries._jax import jaxprs
from jaxseries._taylor.reading import outline
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.reading.outlook import (
    FLATTEST,
    FUNCTION_ZEROS,
    LOGS,
    Outlook,
    Trait,
    amended,
    guessed,
    joined,
    of_function,
    of_product,
    of_sum,
)

# These have poles or a log's branch point. Only a later step can cancel that, as a rule.
_WITH_POLES = LOGS | {"digamma", "gamma", "lgamma", "log2p1", "polygamma", "tan", "tanpi"}
# These have singularities that their operands can remove, as in arccos(cos(z)). After the functions
# come the matrices, then this library's ops, and last `custom_root` as JAX 0.12 traces it.
_REMOVABLE_BY_OPERANDS = frozenset(
    """
    acos acosh acospi asin asinpi atan2 atan2pi atanh betaincinv betaln boxcox boxcox1p erf_inv
    erfcinv expi expn gammainccinv gammaincinv hyp2f1 igamma igammac isf kn loggamma ndtri ndtri_exp
    poch ppf regularized_incomplete_beta sici spence yn zeta
    cholesky custom_linear_solve eig eigh lu pinv qr svd triangular_solve tridiagonal_solve
    arccos arccosh arcsin arctanh div div1p inv inv1p ode pade pow revert root rsqrt sqrt
    call_hi_primitive
    """.split()  # noqa: SIM905
)
# Among those, a matrix or an equation can remove one even if its only operand is linear in z.
_REMOVABLE_BY_ANY_OPERAND = {
    "call_hi_primitive",
    "cholesky",
    "eig",
    "eigh",
    "ode",
    "qr",
    "root",
    "svd",
}
_SOLVES = {"custom_linear_solve", "triangular_solve", "tridiagonal_solve"}
# These multiply many entries, or start with a power of their operand that a parameter sets.
_OF_ANY_FLATNESS = {"bessel_jn", "cumprod", "det", "hyp1f1", "hyp2f1", "igamma", "igammac"}
_OF_ANY_FLATNESS |= {"reduce_prod", "regularized_incomplete_beta"}
_FEW_TERMS = 4  # A dot product of up to this many terms is not taken for a network's layer.
_GENTLE = 2  # A factor up to this size does not make a value steep.


def _distance(x: Outlook) -> Trait:
    """Returns the trait of a sum of squares of x. Only a solver has a use for it."""
    return Trait.DISTANCE if Trait.UNKNOWN in x.traits else Trait.NONE


def steepness(step: Step, xs: list[Outlook]) -> Trait:
    """Returns the trait of a product or a quotient with a constant that may make it large."""
    for x, number in zip(xs, map(outline.literal, step.invars), strict=True):
        power = -1 if step.name == "div" and x is xs[1] else 1
        if not x.degree and (number is None or (number and abs(number) ** power > _GENTLE)):
            return Trait.STEEP
    return Trait.NONE


def after_a_sum(step: Step, xs: list[Outlook]) -> Outlook:
    """Returns the outlook for a sum of operands, or of the entries of one."""
    x, y = joined(xs), of_sum(xs * 2 if len(xs) == 1 else xs)
    terms = zip(xs, map(outline.literal, step.invars), strict=True)
    if Trait.CURVED in x.traits and any(not v.degree and number is None for v, number in terms):
        y = amended(y, Trait.OFFSET)
    # Squares do not cancel each other.
    return amended(y, _distance(x), zeros=x.zeros) if step.is_sum_of_squares else y


def _has_few_terms(step: Step) -> bool:
    if step.name != "dot_general":
        return False
    (summed, _), _ = step.params["dimension_numbers"]
    shape = jaxprs.types(step.invars)[0].shape
    return math.prod(shape[axis] for axis in summed) in range(_FEW_TERMS + 1)


def after_a_contraction(step: Step, xs: list[Outlook]) -> Outlook:
    """Returns the outlook for a product of matrices, or a convolution."""
    y = of_product(*xs)
    if step.is_sum_of_squares:
        return amended(y, _distance(y))
    if Trait.SINGULAR in y.traits:  # The poles of the entries may cancel each other.
        y = amended(y, Trait.NOISY)
    # A sum of powers, or of as few curves as a rotation has, is not the layer of a network.
    curved = joined(xs).traits & (Trait.CURVED | Trait.CANCELLED) and Trait.MIXED not in y.traits
    if curved and (y.degree < math.inf or _has_few_terms(step)):
        return of_sum([y, y])
    return amended(y, Trait.MIXED, zeros=int(min(y.degree, FUNCTION_ZEROS)))


def after_a_singularity(name: str, xs: list[Outlook]) -> Outlook:
    """Is `of_function`, for a function whose singularities may be anywhere."""
    y = of_function(name, joined(xs))
    if name in _REMOVABLE_BY_OPERANDS:
        removes = sum(x.degree for x in xs) > 1 or name in _REMOVABLE_BY_ANY_OPERAND
        return amended(y, Trait.SINGULAR | (Trait.NOISY if removes else Trait.NONE))
    return amended(y, Trait.SINGULAR) if name in _WITH_POLES else y


def _has_a_constant_matrix(step: Step, xs: list[Outlook]) -> bool:
    """Says whether a step solves a linear system in which only the right side depends on z."""
    count = sum(step.params["const_lengths"]) if "const_lengths" in step.params else len(xs) - 1
    return step.name in _SOLVES and not joined(xs[:count]).degree


def after_a_function(name: str, step: Step, xs: list[Outlook]) -> Outlook:
    """Returns the outlook for any step that is neither arithmetic nor a choice."""
    x = joined(xs)
    y = of_function(name, x)
    if name in _OF_ANY_FLATNESS:
        y = guessed(y, y.zeros, FLATTEST)
    if name == "pow" and not xs[0].degree:
        return of_function("exp", amended(x, Trait.STEEP))
    if name == "abs" or (step.match and step.match.function.cancels):
        # A complex modulus and `hypot` are the root of a sum of squares.
        traits = Trait.SINGULAR | Trait.NOISY | _distance(x)
        traits |= Trait.REMOVABLE if _distance(x) else Trait.NONE
        return amended(y, traits, lost=y.lost + max(x.zeros, FUNCTION_ZEROS))
    if name == "pow":  # It is the exp of a log.
        return amended(y, Trait.SINGULAR | Trait.NOISY)
    if (name in _WITH_POLES and not step.near_zero[-1]) or _has_a_constant_matrix(step, xs):
        return y
    # The log of a tail probability is far smoother than the tail.
    tail = name in LOGS and x.degree == math.inf and Trait.MIXED not in x.traits
    return joined([y, amended(after_a_singularity(name, xs), Trait.NOISY if tail else Trait.NONE)])
