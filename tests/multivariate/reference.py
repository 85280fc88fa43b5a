"""Series in several variables by their definitions, with any kind of number as coefficients."""

import itertools
from fractions import Fraction

import mpmath
import numpy as np

import jaxseries as js


def exponents(variables, order):
    every = (e for e in itertools.product(range(order + 1), repeat=variables) if sum(e) <= order)
    return sorted(every, key=lambda e: (sum(e), [-k for k in e]))


class Polynomial:
    """A dict from exponents to numbers, which drops the terms beyond an order."""

    def __init__(self, terms, variables, order):
        self.terms, self.variables, self.order = terms, variables, order

    @classmethod
    def of(cls, s, number=Fraction):
        """Converts a MultiSeries with no batch, exactly."""
        pairs = zip(exponents(s.num_variables, s.order), np.asarray(s.coeffs).tolist(), strict=True)
        return cls({e: number(c) for e, c in pairs if c}, s.num_variables, s.order)

    def _like(self, other):
        if isinstance(other, Polynomial):
            return other
        return Polynomial({(0,) * self.variables: other}, self.variables, self.order)

    def __add__(self, other):
        terms = dict(self.terms)
        for e, c in self._like(other).terms.items():
            terms[e] = terms.get(e, 0) + c
        return Polynomial(terms, self.variables, self.order)

    def __mul__(self, other):
        terms = {}
        for (e, a), (f, b) in itertools.product(
            self.terms.items(), self._like(other).terms.items()
        ):
            if sum(e) + sum(f) <= self.order:
                place = tuple(map(sum, zip(e, f, strict=True)))
                terms[place] = terms.get(place, 0) + a * b
        return Polynomial(terms, self.variables, self.order)

    def __abs__(self):
        return Polynomial({e: abs(c) for e, c in self.terms.items()}, self.variables, self.order)

    @property
    def constant(self):
        return self.terms.get((0,) * self.variables, 0)

    def in_table(self, table):
        """Returns the sum of table[k] (self - its constant term)^k."""
        rest, total = self + -self.constant, self * 0
        for entry in reversed(table):
            total = total * rest + entry
        return total

    def __call__(self, *values):
        """Substitutes numbers or polynomials."""
        total = values[0] * 0
        for e, term in self.terms.items():
            for value, k in zip(values, e, strict=True):
                for _ in range(k):
                    term = value * term
            total = total + term
        return total

    def floats(self, kind=float):
        return np.array([kind(self.terms.get(e, 0)) for e in exponents(self.variables, self.order)])


def applied(f, x, table=None):
    """Returns f(x) by mpmath, and for each coefficient the sum of the magnitudes of its terms."""
    with mpmath.workdps(60):
        exact = Polynomial.of(x, mpmath.mpmathify)
        at = mpmath.mpmathify(exact.constant)
        table = table(at, x.order) if table else mpmath.taylor(f, at, x.order, chop=False)
        sizes = abs(exact).in_table(list(map(abs, table)))
        return exact.in_table(table).floats(complex), sizes.floats()


def drawn(rng, variables, order, at=None, batch=(), dtype=np.float64, spread=0):
    """Returns a series with exact zeros, whose variables have units up to 10^spread apart."""
    powers = np.array(exponents(variables, order))
    shape = *batch, len(powers)
    data = rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.7)
    if np.dtype(dtype).kind == "c":
        data = data * np.exp(2j * np.pi * rng.random(shape))
    data = data * 10.0 ** (powers @ rng.uniform(-spread, spread, variables))
    if at is not None:
        data[..., 0] = at
    return js.MultiSeries(data.astype(dtype), variables)


def assert_right(actual, expected, sizes, roundings=200):
    """Each coefficient is right relative to its own terms, and so one with no terms is 0."""
    info = np.finfo(actual.dtype)
    errors, allowed = abs(np.asarray(actual.coeffs) - expected), roundings * info.eps * sizes
    allowed = allowed + info.tiny * (sizes > 0)
    np.testing.assert_array_equal(errors <= allowed, True, f"{errors=}, {allowed=}")
