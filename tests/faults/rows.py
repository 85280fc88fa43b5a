"""What a row asks for, and the references that several rows use."""

import dataclasses
from collections.abc import Callable

import mpmath as mp
import numpy as np


@dataclasses.dataclass
class Right:
    """A computation that must give a value. A value that is slow to find is a function."""

    compute: Callable
    value: object
    rtol: float = 1e-8
    atol: float = 1e-12

    def compare(self, actual, where=True):
        expected = np.asarray(self.value() if callable(self.value) else self.value)
        np.testing.assert_equal(actual.shape, expected.shape)
        np.testing.assert_allclose(actual[where], expected[where], self.rtol, self.atol)

    def check(self):
        self.compare(np.asarray(self.compute()))


@dataclasses.dataclass
class RightOrLoud(Right):
    """A computation that may instead raise, or give inf or NaN in any entry."""

    rtol: float = 1e-6

    def check(self):
        try:
            actual = np.asarray(self.compute())
        except (NotImplementedError, TypeError, ValueError):
            return
        self.compare(actual, np.isfinite(actual))


def exact(f, at, n):
    """The first n Taylor coefficients of a function of mpmath's numbers."""
    with mp.workdps(120):
        return np.array([float(mp.re(c)) for c in mp.taylor(f, mp.mpf(at), n - 1)])


def exact_power(base, p, k):
    """Coefficient k of a polynomial to the power p, by its recurrence in 300 digits."""
    with mp.workdps(300):
        x, p = [mp.mpf(float(c)) for c in base], mp.mpf(p)
        y = [x[0] ** p]
        for i in range(1, k + 1):
            y.append(
                sum((p * j - i + j) * x[j] * y[i - j] for j in range(1, min(i + 1, len(x))))
                / (i * x[0])
            )
        return float(y[k])


def under(context, compute):
    with context:
        return compute()
