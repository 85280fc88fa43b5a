"""Checks that need no finite differences: a function's derivative rules against each other."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries.testing._close import widened
from jaxseries.testing._subject import Subject, epsilon, join, random_like


def index_of(flat_index: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns a flat index as a tuple of Python ints."""
    return tuple(map(int, np.unravel_index(flat_index, shape)))


@contextlib.contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Reports any error of the rule under test as a failed check."""
    try:
        yield
    except AssertionError:
        raise
    except Exception as error:
        raise AssertionError(f"{what} raised {type(error).__name__}: {error}") from error


def assert_finite(what: str, names: Sequence[str], arrays: Sequence[Any]) -> None:
    """Fails on the first inf or NaN."""
    for name, array in zip(names, arrays, strict=True):
        values = widened(array)
        if not np.isfinite(values).all():
            index = index_of(np.argmin(np.isfinite(values)), values.shape)
            raise AssertionError(
                f"{what} is not finite: {name} at index {index} is {values[index]}."
            )


def assert_near(
    what: str,
    names: Sequence[str],
    got: Sequence[Any],
    wanted: Sequence[Any],
    allowed: Sequence[Any],
) -> None:
    """Fails on the worst entry that differs by more than is allowed."""
    for name, a, b, bar in zip(names, got, wanted, allowed, strict=True):
        a, b = widened(a), widened(b)
        if a.shape != b.shape:
            raise AssertionError(f"{what}: {name} has shape {a.shape}, against {b.shape}.")
        excess = np.where(np.isfinite(b), np.nan_to_num(np.abs(a - b), nan=np.inf) - bar, 0)
        if (excess > 0).any():
            i = index_of(np.nanargmax(excess), a.shape)
            bar = np.broadcast_to(bar, a.shape)[i]
            raise AssertionError(
                f"{what}: {name} at index {i} is {a[i]:.12g}, against {b[i]:.12g} ± {bar:.2g}."
            )


def _peak(x: Any) -> float:
    values = np.abs(widened(x))
    return float(values[np.isfinite(values)].max(initial=0))


def output_names(subject: Subject) -> list[str]:
    """Names the float leaves of the result."""
    return [f"output {j}" for j in range(len(subject.ys))]


class Reverse:
    """The pullback of a subject, and the checks on it. Use it inside the subject's scope.

    Attributes:
      pull: maps a list of cotangents to a tuple of gradients.
      cts: one random cotangent.
      gradients: its pullback.
    """

    def __init__(self, subject: Subject, names: Sequence[str], rng: np.random.Generator, side: int):
        self.subject, self.names, self._rng, self._side = subject, names, rng, side
        with failing_as("Reverse mode"):
            self._value, self.pull = jax.vjp(subject.f, *subject.xs)
            self.cts = self.random_cts()
            self.gradients = self.pull(self.cts)
        for name, x, g in zip(names, subject.xs, self.gradients, strict=True):
            if (g.dtype, g.shape) != (x.dtype, x.shape):
                raise AssertionError(
                    f"The gradient of {name} has dtype {g.dtype} and shape {g.shape}, but the "
                    f"argument has {x.dtype} and {x.shape}."
                )
        assert_finite("The gradient", names, self.gradients)

    def random_cts(self) -> list[Array]:
        """Returns cotangents. All ones could not see a permutation."""
        return [jnp.asarray(random_like(self._rng, y)) for y in self.subject.ys]

    def vjp(self, xs: Sequence[Array], cts: list[Array]) -> Any:
        """Returns the value and the gradients at another point."""
        value, pull = jax.vjp(self.subject.f, *xs)
        return value, pull(cts)

    def nearby(self, distance: float) -> list[Array]:
        """Returns a point at this relative distance, on the side that the scheme allows."""

        def move(x: Array) -> Array:
            step = self._side * distance * np.abs(widened(x)) * self._rng.uniform(0.5, 1, x.shape)
            return jnp.asarray((widened(x) + step).astype(x.dtype))

        return [move(x) for x in self.subject.xs]

    def rounding(self, eps: float, rtol: float) -> tuple[list[Any], list[float]]:
        """Returns how far rounding at precision eps may move the value and the gradients.

        That is a multiple of eps times their size, plus their response to rounding the input,
        plus the gradient that differences at this precision could not resolve.
        """
        subject = self.subject
        value, gradients = self.vjp(self.nearby(2 * eps), self.cts)
        wide = min(256, 0.03 / eps)
        for_value = [
            rtol / 10 * np.abs(widened(y))
            + wide * eps * _peak(y)
            + 4 * _peak(widened(moved) - widened(y))
            for y, moved in zip(self._value, value, strict=True)
        ]
        terms = _peak(join(subject.ys) * join(self.cts))
        for_gradients = [
            (rtol + wide * eps) * _peak(g)
            + 8 * _peak(widened(moved) - widened(g))
            + 8 * eps * terms / max(_peak(x), 1)
            for x, g, moved in zip(subject.xs, self.gradients, gradients, strict=True)
        ]
        return for_value, for_gradients

    def check_consistency(self, rtol: float) -> None:
        """Checks the forward rule's value, linearity, jit and vmap."""
        subject, outputs = self.subject, output_names(self.subject)
        for_value, for_gradients = self.rounding(subject.eps, rtol)

        def compare(what: str, got: Any, wanted: Any, slack: float = 1) -> None:
            assert_near(
                f"{what}, the value differs",
                outputs,
                got[0],
                wanted[0],
                [slack * v for v in for_value],
            )
            assert_near(
                f"{what}, the gradient differs",
                self.names,
                got[1],
                wanted[1],
                [slack * g for g in for_gradients],
            )

        assert_near(
            "The forward rule's value differs from the function's",
            outputs,
            self._value,
            subject.ys,
            for_value,
        )
        other_cts = self.random_cts()
        other = self.pull(other_cts)
        self._check_linearity(other_cts, other, for_gradients)
        if subject.jaxpr is None:
            return
        eager = subject.ys, self.gradients
        with failing_as("Reverse mode under jit"):
            compare("Under jit", jax.jit(self.vjp)(subject.xs, self.cts), eager)
        point = self.nearby(max(2**-10, 4 * subject.eps))
        second = self.vjp(point, other_cts)
        if not np.isfinite(join([*second[0], *second[1]])).all():
            point, second = subject.xs, (subject.ys, other)
        rows = jax.tree.map(lambda *v: jnp.stack(v), (subject.xs, self.cts), (point, other_cts))
        with failing_as("Reverse mode under vmap"):
            try:
                mapped = jax.vmap(self.vjp)(*rows)
            except NotImplementedError:  # Something inside has no vmap rule, and says so.
                return
        # The second row's gradient may be far larger than the first's.
        growth = max(
            _peak(b) / (_peak(a) or np.inf) for a, b in zip(self.gradients, second[1], strict=True)
        )
        for row, wanted in enumerate((eager, second)):
            compare(
                "Under vmap",
                jax.tree.map(lambda v, row=row: v[row], mapped),
                wanted,
                1 + row * growth,
            )

    def _check_linearity(self, other_cts: list[Array], other: Any, allowed: list[float]) -> None:
        span = 2.0**20 if self.subject.eps < 1e-4 else 16.0
        for a, b in ((-1.3, 0.7), (span, 0.0), (1 / span, 0.0), (0.0, 0.0)):
            got = self.pull([a * p + b * q for p, q in zip(self.cts, other_cts, strict=True)])
            wanted = [
                a * widened(p) + b * widened(q) for p, q in zip(self.gradients, other, strict=True)
            ]
            tiny = float(jnp.finfo(got[0].dtype).tiny) if a else 0
            bars = [
                abs(a) * bar + tiny + b * bar * (_peak(q) / (_peak(p) or np.inf))
                for bar, p, q in zip(allowed, self.gradients, other, strict=True)
            ]
            limit = [
                np.where(np.abs(w) < float(jnp.finfo(g.dtype).max) / span, w, np.nan)
                for w, g in zip(wanted, got, strict=True)
            ]
            assert_near(
                "The pullback is not linear in the cotangent, or loses precision",
                self.names,
                got,
                limit,
                bars,
            )

    def check_precision(self, native: "Reverse", rtol: float) -> None:
        """Checks the gradient in the caller's own precision against this one, in double."""
        eps = max(epsilon(v.dtype) for v in (*native.subject.xs, *native.subject.ys))
        self.cts = [
            jnp.asarray(widened(ct), y.dtype)
            for ct, y in zip(native.cts, self.subject.ys, strict=True)
        ]
        self.gradients = self.pull(self.cts)
        for_gradients = self.rounding(eps, rtol)[1]
        # The gradient need be no more precise than the value is.
        lost = max(
            _peak(widened(a) - widened(b)) / (_peak(b) or np.inf)
            for a, b in zip(native.subject.ys, self.subject.ys, strict=True)
        )
        bars = [
            bar + 16 * lost * _peak(g) + float(jnp.finfo(x.dtype).tiny)
            for bar, g, x in zip(for_gradients, self.gradients, native.subject.xs, strict=True)
        ]
        assert_near(
            "The pullback loses precision, against itself in float64",
            self.names,
            native.gradients,
            self.gradients,
            bars,
        )

    def transposed(self, rtol: float) -> Callable[[list[Array]], list[Array]] | None:
        """Returns the pullback's transpose, which gives a derivative for every output, or None."""
        tangents = tuple(jnp.asarray(random_like(self._rng, x)) for x in self.subject.xs)
        try:
            transpose = jax.linear_transpose(self.pull, self.cts)
            left = join(transpose(tangents)[0]) * join(self.cts)
        except Exception:  # A callback, a loop or a nonlinear primitive in the pullback.
            return None
        right = join(tangents) * join(self.gradients)
        size = np.linalg.norm(left / (_peak(right) or 1)) + np.linalg.norm(
            right / (_peak(right) or 1)
        )
        gap = abs((left.sum() - right.sum()).real) / (_peak(right) or 1)
        if not gap <= (rtol + 64 * self.subject.eps) * size:
            return None
        return lambda tangents: transpose(tuple(tangents))[0]
