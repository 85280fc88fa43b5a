"""The kinds of case, and how each is judged. No reference uses a series or a derivative."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np

import jaxseries as js

TERMS = 12
X = object()  # The argument that varies.
EXTREMES = [sign * size for size in (1e-20, 1e-6, 30.0, 1e6, 1e20) for sign in (1, -1)]


class Wrong(NamedTuple):
    """A point where a finite coefficient differs from the reference."""

    point: object
    actual: np.ndarray
    exact: np.ndarray


class Gap(NamedTuple):
    """A point where the function has a finite value, but a coefficient is inf or NaN."""

    point: object


def resolve(name):
    return functools.reduce(getattr, name.split("."), jax)


def interpolated(f, step, n=TERMS):
    """Returns n coefficients of f at 0, on a last axis, from its values at step, 2 step, ..."""
    values = [np.asarray(f(step * j), object) for j in range(1, n + 1)]
    for level in range(1, n):
        values[level:] = [(b - a) / level for a, b in zip(values[level - 1 :], values[level:])]  # noqa: B905
    terms = [0] * n
    for j in reversed(range(n)):
        terms = [low - (j + 1) * own for low, own in zip([values[j], *terms], terms)]  # noqa: B905
    return np.stack([np.asarray(c / step**k, object) for k, c in enumerate(terms)], -1).astype(
        complex
    )


def sides(f, decades=0, n=TERMS + 1):
    """Yields f's coefficients from the right, if it is defined there.

    f may change on any scale within so many decades of 1.
    """
    with mp.workdps(n * (20 + 2 * decades) + 60):
        try:
            terms = interpolated(f, mp.mpf(10) ** (-20 - decades), n)
        except (ArithmeticError, TypeError, ValueError):
            return
    yield terms


def agree(actual, exact, rtol=1e-8, floor=0):
    """Marks the coefficients that are right, against their own size or their neighbours'."""
    size = np.nan_to_num(np.abs(exact))
    root = np.sqrt(np.pad(size, [(0, 0)] * (size.ndim - 1) + [(1, 1)], mode="edge"))
    slack = rtol * np.maximum(size, root[..., :-2] * root[..., 2:]) + floor + 1e-290
    with np.errstate(invalid="ignore"):
        return np.abs(actual - exact[..., :TERMS]) <= slack[..., :TERMS]


@dataclasses.dataclass
class Scalar:
    """An elementwise function, at an ordinary point, at 0, at points of its own and at extremes."""

    name: str
    exact: Callable
    arguments: tuple = (X,)
    points: tuple = ()
    ordinary: complex = 0.4
    extremes: tuple = tuple(EXTREMES)
    part: Callable = lambda y: y
    keywords: dict = dataclasses.field(default_factory=dict)
    logarithmic: bool = False  # JAX goes through a log, whose rounding stays when its terms cancel.
    poles: tuple = ()  # The function is infinite here, though JAX's value may round to a number.

    def _at(self, f, x, number=lambda v: v):
        return f(
            *(x if a is X else number(a) if isinstance(a, float) else a for a in self.arguments)
        )

    def _references(self, x):
        decades = round(abs(math.log10(abs(x)))) if x else 0
        both = sides(lambda z: self._at(self.exact, mp.mpmathify(x) + z, mp.mpf), decades)
        return (
            c for c in both if isinstance(x, complex) or (abs(c.imag) <= 1e-30 * abs(c.real)).all()
        )

    def _call(self, x):
        return self.part(self._at(functools.partial(resolve(self.name), **self.keywords), x))

    def function_and_point(self):
        return self._call, np.full(2, self.ordinary)

    def findings(self):
        """Yields each `Wrong` and each `Gap`."""
        points = np.array([self.ordinary, 0, *self.points, *self.extremes])
        both = jax.jit(lambda x: (self._call(x), js.taylor_coefficients(self._call, x, TERMS)))
        for i, (x, value, actual) in enumerate(
            zip(points.tolist(), *map(np.asarray, both(points)), strict=True)
        ):
            finite, ordinary = np.isfinite(actual), i == 0
            if not finite.all() and (ordinary or np.isfinite(value)) and x not in self.poles:
                yield Gap(x)
            if not finite[1:].any():
                continue
            wrong = [None] if ordinary else []  # The ordinary point must have a reference.
            for c in self._references(x):
                off = not abs(value - c[0]) <= 1e-9 * abs(c[0]) + 1e-18 * min(abs(c[1]), 1)
                if i and off and np.isclose(actual[0], value, 1e-6, 0, equal_nan=True):
                    continue  # JAX's own value is off, or is a convention. It does not jump here.
                right = agree(actual, c, floor=self._noise(c, x))
                if not np.isfinite(c[0]) or (right | ~finite).all():
                    break
                wrong.append(c[:TERMS])
            else:
                if wrong:
                    yield Wrong(x, actual, wrong[-1])

    def _noise(self, c, x):
        """The reference holds a trace of its step, and the constant term the rounding of x."""
        c, k, near = np.nan_to_num(abs(c), posinf=0), np.arange(len(c)), min(abs(x) or 1, 1)
        noise = 1e-17 * min(near, 1 / (abs(x) or 1)) * np.append(c[1:], 0) + 1e-60 * c[:4].max()
        noise[0] += 1e-15 * c[1] * abs(x)
        return noise + 1e-15 * c[:2].max() * float(near) ** -k if self.logarithmic else noise


def flat(y):
    """Joins a result's float arrays."""
    leaves = [
        jnp.ravel(v) for v in jax.tree.leaves(y) if jnp.issubdtype(jnp.result_type(v), jnp.inexact)
    ]
    return jnp.concatenate(leaves)


@dataclasses.dataclass
class _OfAnArray:
    name: str
    call: Callable

    def _call(self, x):
        return flat(self.call(resolve(self.name), x))

    def function_and_point(self):
        return self._call, np.ones(self.shape)


@dataclasses.dataclass
class Polynomial(_OfAnArray):
    """A function of an array that is a polynomial, at least while the entries keep their order.

    So its plain values, at a few points, determine the whole series.
    """

    shape: tuple = (3, 3)
    degree: int = 1
    ordered: bool = False

    def findings(self):
        """Yields each `Wrong` and each `Gap`. A point is the size of the start of a path."""
        rng, size = np.random.default_rng(0), math.prod(self.shape)
        start = (rng.permutation(size) - size // 3 + 0.3).reshape(self.shape)
        drift = rng.uniform(-0.1, 0.1, self.shape)
        # At 0, entries that keep their order must touch.
        paths = {1: (start, drift, 0), 0: (0, drift * (not self.ordered), start)}
        paths |= {s: (s * start, s * drift, 0) for s in (1e-30, 1e30) if self.degree < 5}

        def f(t, a, b, c):
            return self._call(a + t * (b + t * c))

        both = jax.jit(
            lambda ts, *path: (
                jax.lax.map(lambda t: f(t, *path), ts),
                js.taylor(lambda t: f(t, *path), js.Series.variable(TERMS)).to_array(),
            )
        )
        nodes = np.cos(np.pi * (np.arange(2 * self.degree + 2) + 0.5) / (2 * self.degree + 2))
        for scale, path in paths.items():
            values, actual = map(
                np.asarray, both(np.append(nodes, 0), *(v + np.zeros(self.shape) for v in path))
            )
            fit = np.polynomial.polynomial.polyfit(nodes, values[:-1], len(nodes) - 1).T
            exact, size = np.pad(fit, [(0, 0), (0, TERMS)])[:, :TERMS], np.abs(fit).max()
            assert np.abs(fit[:, -1]).max() <= 1e-9 * size, f"{self.name} is of higher degree."
            finite = np.isfinite(actual)
            if not finite.all():
                yield Gap(scale)
            if not (agree(actual, exact, 0, 1e-9 * size) | ~finite).all():
                yield Wrong(scale, actual, exact)


@dataclasses.dataclass
class Smooth(_OfAnArray):
    """A function of an array, along a line, beside the same function of mpmath's numbers."""

    exact: Callable
    shape: tuple = (3, 3)
    scales: tuple = (1e-30, 1e30)
    rtol: float = 1e-8
    jumps: bool = False  # At 0, where it then has no series.

    def findings(self):
        """Yields each `Wrong` and each `Gap`. A point is the size of the start of a line."""
        rng = np.random.default_rng(0)
        start, drift = rng.normal(size=(2, *self.shape))

        def f(t, a, b):
            return self._call(a + t * b)

        @jax.jit
        def both(a, b):
            return f(0.0, a, b), js.taylor_coefficients(lambda t: f(t, a, b), 0.0, TERMS)

        lines = {s: (s * start, s * drift) for s in (1, *self.scales)}
        lines |= {} if self.jumps else {0: (0 * start, drift)}
        for scale, (a, b) in lines.items():
            value, actual = map(np.asarray, both(a, b))
            finite = np.isfinite(actual)
            if not finite.all() and (scale == 1 or np.isfinite(value).all()):
                yield Gap(scale)
            if not finite[:, 1:].any():
                continue

            def exact(t, a=a, b=b):
                y = self.exact(a.astype(object) + t * b.astype(object))
                return np.concatenate(
                    [
                        np.ravel(v.tolist() if hasattr(v, "tolist") else v)
                        for v in (y if isinstance(y, tuple) else [y])
                    ]
                )

            def right(c, actual=actual, finite=finite):
                floor = 1e-3 * self.rtol * np.abs(c).max(0) + 1e-14 * np.abs(c[:, :3]).max()
                lost = ~finite | ~finite[:, 1:2]  # With no series, the value is JAX's convention.
                return (agree(actual, c, self.rtol, floor) | lost).all()

            references = list(sides(exact))
            if not any(map(right, references)):
                yield Wrong(scale, actual, references[0][:, :TERMS])
