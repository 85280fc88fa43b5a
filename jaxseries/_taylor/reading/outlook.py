"""What can be expected of a value before it is expanded, and how arithmetic changes that.

An *outlook* is a guess from the form of f alone. Take sin(z) / z: the divisor may vanish, so its
reciprocal is `SINGULAR`. The product with sin(z) may cancel that pole, so it is `NOISY`, and has
`lost` a term to the zeros that cancel. The forecast then asks for a second run, and for more terms.
"""

import enum
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxseries._taylor.precautions import deflation
from jaxseries._taylor.reading.outline import Step

LOGS = {"log", "log1p", "log2", "xlog1py", "xlogy"}
_EXPONENTIALS = {"exp", "exp2", "expm1"}
_INVERSES_OF_LOGS = _EXPONENTIALS | {"cosh", "sinh", "tan"}
# Of a steep operand, these have coefficients that rise far before they fall.
_GROWING = _EXPONENTIALS | {"cosh", "logistic", "sinh", "tanh"}
# These may undo such growth. The large terms then cancel, and leave their rounding errors, which
# the recurrences of the first kind magnify further.
_UNSTABLE = {"acosh", "asinh", "atan", "root"}
_TAMING = LOGS | _UNSTABLE | {"reciprocal"}
_HIGH_POWER = 5  # From this exponent on, a power grows as an exponential does.
_WAVES = {"cos", "cospi", "sin", "sinpi"}
# The slope of these never vanishes.
_MONOTONE = LOGS | _EXPONENTIALS | {"asin", "asinh", "atan", "atanh", "erf", "logistic"}
_MONOTONE |= {"sinh", "tan", "tanh"}

# How many zeros to expect at most of a function, as of 1 - cos(z), and of a sum of powers.
FUNCTION_ZEROS, _POLYNOMIAL_ZEROS = 2, 4
# No guess goes beyond these, unless f spells out a higher power.
_MOST_ZEROS, FLATTEST = 16, 32
# Two curves may touch to this order at least, as sin(tan z) and tan(sin z) do to order 7.
_CONTACT = 8


class Trait(enum.Flag):
    """What may be true of a value. All but the last three only serve to foresee those three."""

    NONE = 0
    UNKNOWN = enum.auto()  # It depends on the unknown of a solver.
    SHIFTED = enum.auto()  # A constant was added on the way.
    OFFSET = enum.auto()  # A parameter was added to a curve, which so has its zeros anywhere.
    CURVED = enum.auto()  # It has been through a function that is not linear.
    CANCELLED = enum.auto()  # Terms may have cancelled, and left a coefficient of pure rounding.
    MIXED = enum.auto()  # It has been through a product of matrices, where nothing cancels exactly.
    VARIANCE = enum.auto()  # It is like the variance of a layer, with a constant just added.
    SPREAD = enum.auto()  # It is the root of that, which normalizes the layer and is not near zero.
    DISTANCE = enum.auto()  # It is a power of a sum of squares of the unknowns.
    STEEP = enum.auto()  # Its slope may be large.
    GROWING = enum.auto()  # It is like the exponential of something steep.
    LOGARITHM = enum.auto()  # It has the singularities of a log, which exp would remove.
    SINGULAR = enum.auto()  # It has a pole or a branch point that may be near.
    NOISY = enum.auto()  # Such a singularity or growth may have cancelled, and left noise.
    UNSTABLE = enum.auto()  # A recurrence may have magnified its own share of that noise.
    REMOVABLE = enum.auto()  # It holds a 0/0 or a root of 0 that depends on the unknown.


class Outlook(NamedTuple):
    """What is expected of a value. A constant has the defaults.

    Attributes:
      degree: its degree in z, which is infinite unless it is a polynomial.
      zeros: a modest guess at how many zeros it may start with. One too few makes a NaN.
      flatness: a generous guess at how late its first term after the constant one may come. One too
        few would put a jump on the wrong side.
      lost: how many of its last coefficients may be undetermined, because zeros have cancelled.
      traits: what else may be true of it.
    """

    degree: float = 0
    zeros: int = 0
    flatness: int = 0
    lost: int = 0
    traits: Trait = Trait.NONE


def of_operand(degree: float, traits: Trait = Trait.NONE) -> Outlook:
    """Returns the outlook for a polynomial of this degree."""
    zeros, flatness = int(min(degree, _POLYNOMIAL_ZEROS)), int(min(degree, FLATTEST))
    return Outlook(degree, zeros, flatness, 0, traits)


def joined(xs: Sequence[Outlook]) -> Outlook:
    """Returns the outlook for a value that may be any of these."""
    *counts, traits = zip(Outlook(), *xs, strict=True)
    return Outlook(*map(max, counts))._replace(traits=functools.reduce(operator.or_, traits))


def amended(
    x: Outlook, add: Trait = Trait.NONE, drop: Trait = Trait.NONE, **fields: Any
) -> Outlook:
    """Returns x with more traits, fewer traits, or other fields."""
    return x._replace(traits=x.traits & ~drop | add, **fields)


def _combined(xs: Sequence[Outlook]) -> Outlook:
    """Returns the outlook for arithmetic on two series, in which their terms may cancel."""
    y = amended(joined(xs), drop=Trait.VARIANCE | Trait.SPREAD)
    noisy = Trait.NOISY if Trait.SINGULAR in y.traits else Trait.NONE
    distance = all(Trait.DISTANCE in x.traits for x in xs)
    return amended(y, Trait.CANCELLED | noisy, Trait.NONE if distance else Trait.DISTANCE)


def of_sum(xs: Sequence[Outlook]) -> Outlook:
    """Returns the outlook for a sum, some of whose terms may be constants."""
    moving = [x for x in xs if x.degree]
    if len(moving) == 1:
        (x,) = moving
        many_terms = Trait.SHIFTED in x.traits or x.degree == math.inf
        zeros = min(x.zeros, _POLYNOMIAL_ZEROS) if many_terms else x.zeros
        variance = Trait.VARIANCE if Trait.MIXED | Trait.CANCELLED in x.traits else Trait.NONE
        return amended(x, Trait.SHIFTED | variance, Trait.DISTANCE | Trait.SPREAD, zeros=zeros)
    y = _combined(moving)
    zeros, flatness = min(x.zeros for x in moving), min(x.flatness for x in moving)
    if y.degree < math.inf:
        return guessed(y, min(y.degree, max(zeros, _POLYNOMIAL_ZEROS)), y.degree)
    # The first terms may cancel, and by symmetry the next are often absent, as in u - sin(u).
    contact = _CONTACT if all(x.degree == math.inf for x in moving) else 0
    return guessed(y, zeros + 2, max(3 * flatness, y.flatness + 2, contact))


def of_product(a: Outlook, b: Outlook) -> Outlook:
    """Returns the outlook for a b."""
    if not (a.degree and b.degree):
        return joined([a, b])
    y = _combined([a, b])._replace(degree=a.degree + b.degree)
    if Trait.GROWING in a.traits & b.traits and Trait.MIXED not in y.traits:
        y = amended(y, Trait.NOISY)  # One may fall as the other rises.
    # As a product nears a constant, one factor nears the reciprocal of the other.
    contact = _CONTACT if a.degree == b.degree == math.inf else 0
    return guessed(y, a.zeros + b.zeros, max(a.flatness + b.flatness, contact))


def _is_a_power_of_z(x: Outlook) -> bool:
    return x.degree == x.zeros and Trait.SHIFTED not in x.traits


def guessed(x: Outlook, zeros: float, flatness: float) -> Outlook:
    """Gives x these two guesses, within their limits."""
    y = x._replace(zeros=math.ceil(zeros), flatness=math.ceil(flatness))
    if _is_a_power_of_z(y):
        return y
    # The layers of a network do not add to its flatness, since their weights are unrelated.
    in_network = Trait.MIXED in x.traits and x.degree == math.inf
    most = max(x.flatness, FUNCTION_ZEROS if in_network else FLATTEST)
    return y._replace(zeros=min(y.zeros, _MOST_ZEROS), flatness=min(y.flatness, most))


def of_function(name: str, x: Outlook) -> Outlook:
    """Returns the outlook for a function of x that is no polynomial."""
    steep = x.degree > 1 or Trait.STEEP in x.traits
    # An arctan or an arcsinh is a log, whose branch points a steep operand brings near.
    is_log = name in LOGS or (name in ("asinh", "atan") and steep)
    traits = Trait.CURVED | (Trait.LOGARITHM if is_log else Trait.NONE)
    # A wave is stationary where no float is, so its slope there is rounding.
    if Trait.CURVED in x.traits or name in _WAVES:
        traits |= Trait.CANCELLED
    if Trait.SINGULAR in x.traits or (Trait.LOGARITHM in x.traits and name in _INVERSES_OF_LOGS):
        traits |= Trait.NOISY
    if name in _GROWING and steep:
        traits |= Trait.GROWING
    if name in _TAMING and Trait.GROWING in x.traits and Trait.MIXED not in x.traits:
        traits |= Trait.NOISY | (Trait.UNSTABLE if name in _UNSTABLE else Trait.NONE)
    y = amended(x, traits, Trait.DISTANCE | Trait.VARIANCE | Trait.SPREAD, degree=math.inf)
    if name in _MONOTONE:
        return guessed(y, x.zeros, x.flatness)
    zeros = FUNCTION_ZEROS * x.zeros if x.degree < math.inf else max(x.zeros, FUNCTION_ZEROS)
    return guessed(y, zeros, 2 * x.flatness)


def _reciprocal(x: Outlook, vanishes: bool) -> Outlook:
    y = of_function("reciprocal", x)
    if Trait.DISTANCE in x.traits:
        # This is the pole of a force such as gravity. It is real, and hides any noise in x.
        return amended(y, drop=Trait.NOISY | Trait.REMOVABLE | Trait.SINGULAR, lost=0)
    return amended(y, Trait.SINGULAR) if vanishes and Trait.SPREAD not in x.traits else y


def of_quotient(a: Outlook, b: Outlook, step: Step) -> Outlook:
    """Returns the outlook for a / b."""
    if not b.degree:
        return a
    polynomials = a.degree < math.inf and b.degree < math.inf
    if Trait.DISTANCE in b.traits and a.degree == math.inf:
        b = amended(b, drop=Trait.DISTANCE)
    y = of_product(a, _reciprocal(b, step.near_zero[1]))
    if a.degree == b.degree == 1 and Trait.UNKNOWN in b.traits:
        y = amended(y, drop=Trait.NOISY & ~(a.traits | b.traits))  # x / (k + x) keeps its pole.
    if step.near_zero[1] and b.degree <= deflation.DEGREE and a.degree == math.inf:
        y = y._replace(lost=y.lost + deflation.SPARE)
    if not (a.degree and step.cancels):
        return y
    cancelled = a.zeros if _is_a_power_of_z(a) and b.degree == math.inf else b.zeros
    # Polynomials seldom share a zero, except in the x / t of an equation that is singular at 0.
    singular_point = not b.traits & (Trait.UNKNOWN | Trait.SHIFTED)
    may_share = singular_point or not (polynomials or b.traits & (Trait.OFFSET | Trait.DISTANCE))
    if Trait.UNKNOWN in y.traits and may_share:
        y = amended(y, Trait.REMOVABLE)
    return y._replace(lost=y.lost + cancelled, zeros=max(a.zeros, FUNCTION_ZEROS))


def of_power(x: Outlook, p: float | None, step: Step) -> Outlook:
    """Returns the outlook for x^p. An exponent that the program does not spell out is None."""
    distance = x.traits & Trait.DISTANCE
    if p and p % 1 and Trait.VARIANCE in x.traits:
        return amended(of_function("root", x), Trait.SPREAD, zeros=1)
    if p is not None and p < 0:
        return _reciprocal(x, step.near_zero[0])
    if p is not None and p % 1 == 0:
        centred = Trait.SHIFTED if x.degree == 1 else Trait.NONE  # (z - a)^p is a power too.
        traits = distance | (Trait.GROWING if p >= _HIGH_POWER else Trait.NONE)
        y = amended(of_function("power", x), traits, centred, degree=x.degree * p if p else 0)
        y = y._replace(flatness=max(x.flatness, int(p) * min(x.flatness, FUNCTION_ZEROS)))
        return guessed(y, x.zeros * p, x.flatness * p)
    y = amended(of_function("root", x), distance)
    unknown = FLATTEST if p is None and step.cancels else 1
    y = guessed(y, x.zeros * (p or 1), x.flatness * max(p or 1, unknown))
    if step.near_zero[0]:  # A root of a square has no branch point.
        y = amended(y, Trait.SINGULAR | (Trait.NOISY if x.degree > 1 else Trait.NONE))
    if step.cancels:
        lost = math.ceil(x.zeros * (1 - min(p or 0, 1))) if x.zeros > 1 else 0
        at_rest = Trait.UNKNOWN in x.traits and (distance or Trait.SHIFTED not in x.traits)
        y = amended(y, Trait.REMOVABLE if p and at_rest else Trait.NONE, lost=y.lost + lost)
    return y
