"""Judges a program in `taylor_coefficients`, in its derivative, in `ode` or in `root`."""

import dataclasses
import functools

import jax
import mpmath as mp
import numpy as np

import jaxseries as js
from tests.taylor.generated import grammar, vocabulary
from tests.taylor.sweep.check import interpolated

# "NaN" has a series and did not find all of it. "no series" has none, and says so.
VERDICTS = "right", "no series", "NaN", "refused", "WRONG"
_POINTS = 0.0, 0.0, 0.5, 1.0, -0.75, 0.3
# A finite coefficient is promised to be this close, against the largest one.
_ALLOWED = 1e-3


@dataclasses.dataclass(frozen=True)
class Trial:
    """A program, and where and how far it is expanded."""

    text: str
    x0: float
    n: int

    def function(self, names, convert):
        """Returns the program as a function of x and t."""
        point = {"x0": convert(self.x0), "t0": convert(0.0)}
        return eval(f"lambda x, t: {self.text}", names | point)

    @property
    def in_jax(self):
        return self.function(vocabulary.JAX, float)

    @property
    def in_mpmath(self):
        return self.function(vocabulary.MPMATH, mp.mpf)


def one_sided(f, n):
    """Returns n coefficients of f for small z > 0, with NaN from the first that does not exist."""

    def at(decades):
        with mp.workdps((n + 16) * decades + 100):
            try:
                return interpolated(f, mp.mpf(10) ** -decades, n + 1)[:n]
            except (ArithmeticError, TypeError, ValueError):
                return np.full(n, np.nan)

    coarse, fine = at(40), at(60)
    with np.errstate(invalid="ignore"):
        exists = (abs(coarse - fine) <= 1e-9 * (abs(coarse) + 1)) & (abs(fine.imag) < 1e-12)
    return np.where(np.cumprod(exists), fine.real, np.nan)


def verdict(actual, exact, largest):
    """Judges coefficients. A NaN in `exact` is one that does not exist."""
    finite, exists = np.isfinite(actual), np.isfinite(exact)
    if (finite & ~(abs(actual - exact) <= _ALLOWED * largest)).any():
        return "WRONG"
    return "no series" if not exists.all() else "right" if finite.all() else "NaN"


def _largest(terms):
    return abs(terms[np.isfinite(terms)]).max(initial=0) or 1


def of_taylor(trial, dtype=np.float64):
    trial = dataclasses.replace(trial, x0=float(dtype(trial.x0)))
    actual = js.taylor_coefficients(lambda x: trial.in_jax(x, 0.0), dtype(trial.x0), trial.n)
    exact = one_sided(lambda z: trial.in_mpmath(trial.x0 + z, 0), trial.n)
    return verdict(np.asarray(actual), exact, max(_largest(exact), np.finfo(dtype).eps ** 0.25))


def of_derivative(trial):
    """Moves the point. At a jump or a kink, the derivative is that of the side that was taken."""
    terms = functools.partial(js.taylor_coefficients, lambda x: trial.in_jax(x, 0.0), n=trial.n)
    has_a_while_loop = "counted_down" in trial.text or "newton_root" in trial.text
    actual = jax.jit((jax.jacfwd if has_a_while_loop else jax.jacrev)(terms))(trial.x0)
    exact = one_sided(lambda z: trial.in_mpmath(trial.x0 + z, 0), trial.n + 1)
    slopes = exact[1:] * np.arange(1, trial.n + 1)
    return verdict(np.asarray(actual), slopes, max(_largest(exact), 1e-9) * trial.n)


def _by_residual(terms, residual):
    """Judges a solution by its equation, which must hold as far as its coefficients are finite."""
    count = int(np.cumprod(np.isfinite(terms)).sum())
    if count > 1:
        with mp.workdps(30):
            polynomial = list(enumerate(mp.mpf(float(c)) for c in terms[:count]))

        def solution(z):
            slope = sum(k * c * z ** (k - 1) for k, c in polynomial)
            return sum(c * z**k for k, c in polynomial), slope

        misses = residual(solution, count)
        if not (abs(misses) <= _ALLOWED * max(_largest(terms), 1)).all():
            return "WRONG"
    return "right" if count == len(terms) else "NaN"


def of_ode(trial):
    def residual(solution, count):
        def miss(z):
            x, slope = solution(z)
            return trial.in_mpmath(x, z) - slope

        return one_sided(miss, count - 1)

    terms = jax.jit(lambda x0: js.ode(trial.in_jax, x0, trial.n))(trial.x0)
    return _by_residual(np.asarray(terms), residual)


def of_root(trial):
    """Solves x - x0 = t + t f(x, t) / 4, whose root at 0 is x0."""

    def equation(f, x, t):
        return x - trial.x0 - t - t * f(x, t) / 4

    def residual(solution, count):
        return one_sided(lambda z: equation(trial.in_mpmath, solution(z)[0], z), count)

    terms = js.root(functools.partial(equation, trial.in_jax), trial.x0, trial.n)
    return _by_residual(np.asarray(terms), residual)


KINDS = {
    "taylor": of_taylor,
    "float32": functools.partial(of_taylor, dtype=np.float32),
    "derivative": of_derivative,
    "ode": of_ode,
    "root": of_root,
}


def drawn(kind, rng):
    """Returns a trial for one of the `KINDS`."""
    solves = kind in ("ode", "root")
    text = grammar.expression(
        rng, rng.integers(1, 3 if solves else 4), ("x", "x", "t")[: 1 + 2 * solves]
    )
    lengths = [5, 6] if kind != "taylor" else [1, 2, 4, 6, 6, 6, 8, 8, 28]
    return Trial(text, float(rng.choice(_POINTS)), int(rng.choice(lengths)))


def judged(kind, trial):
    """Returns one of the `VERDICTS`."""
    try:
        return KINDS[kind](trial)
    except NotImplementedError:
        return "refused"
