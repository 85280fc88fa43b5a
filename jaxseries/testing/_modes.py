"""A subject's derivative rules in reverse and in forward mode, as programs."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import Array

from jaxseries.testing._arguments import Flat, HostOrDevice, random_like
from jaxseries.testing._close import peak
from jaxseries.testing._program import Program
from jaxseries.testing._subject import Subject, join


@contextlib.contextmanager
def failing_as(what: str, advice: str = "") -> Iterator[None]:
    """Reports any error of the rule under test as a failed check."""
    try:
        yield
    except AssertionError:
        raise
    except Exception as error:
        raise AssertionError(f"{what} raised {type(error).__name__}: {error}{advice}") from error


def value_and_pullback(f: Flat, count: int) -> Flat:
    """Returns a function from the point and the cotangents to the value and the gradients."""

    def pullback(*arrays: Array) -> list[Array]:
        ys, pull = jax.vjp(f, *arrays[:count])
        cts = [ct.astype(y.dtype) for ct, y in zip(arrays[count:], ys, strict=True)]
        return [*ys, *pull(cts)]

    return pullback


class ClaimedDerivatives:
    """The derivatives that a subject's rules claim.

    Args:
      subject: the function and the point.
      cts: random cotangents, or None for a function with no reverse mode.
      limit: the user's own precision. A rule that is coarser than that is at fault.

    Attributes:
      pull: the program of `value_and_pullback`, or None.
      ys, gradients: its results for `cts`.
      eps: the coarsest precision in the rule, up to `limit`.
    """

    def __init__(self, subject: Subject, cts: Sequence[HostOrDevice] | None, limit: float):
        self.subject, self.cts, self.pull = subject, cts or [], None
        self.eps = limit
        if cts is not None:
            xs, ys = subject.given
            self.pull = subject.program(value_and_pullback(subject.f, len(xs)), [*xs, *ys])
            results = self.pull(*subject.xs, *cts)
            self.ys, self.gradients = results[: len(ys)], results[len(ys) :]
            if [g.dtype for g in self.gradients] != [x.dtype for x in subject.xs]:
                raise TypeError("the gradient keeps a dtype of its own")
            self.eps = max(subject.eps, min(self.pull.eps, limit))

    @functools.cached_property
    def forward(self) -> Program | None:
        """The JVP, from the point and the tangents; or None if f refuses forward mode."""
        subject, count = self.subject, len(self.subject.xs)

        def push(*arrays: Array) -> list[Array]:
            return jax.jvp(subject.f, arrays[:count], arrays[count:])[1]

        with failing_as("Forward mode"):
            try:
                program = subject.program(push, [*subject.given[0]] * 2)
                program(*subject.xs, *subject.xs)
            except (TypeError, NotImplementedError, ValueError) as error:
                refusals = ("custom_vjp", "custom_lin", "callbacks do not support JVP")
                if not any(refusal in str(error) for refusal in refusals):
                    raise
                return None
        return program

    def transposed(self, rtol: float, rng: np.random.Generator) -> Program | None:
        """Returns the pullback's transpose, which gives a derivative for every output, or None."""
        if self.pull is None:
            return None
        subject, count = self.subject, len(self.subject.xs)

        def push(*arrays: Array) -> list[Array]:
            ys, pull = jax.vjp(subject.f, *arrays[:count])
            return jax.linear_transpose(pull, ys)(arrays[count:])[0]

        tangents = [random_like(rng, x) for x in subject.xs]
        try:
            program = subject.program(push, [*subject.given[0]] * 2)
            left = join(program(*subject.xs, *tangents)) * join(self.cts)
        except Exception:  # A callback, a loop or a nonlinear primitive in the pullback.
            return None
        right = join(tangents) * join(self.gradients)
        left, right = (side / (peak(right) or 1) for side in (left, right))
        size = np.linalg.norm(left) + np.linalg.norm(right)
        gap = abs((left.sum() - right.sum()).real)
        return program if gap <= (rtol + 64 * self.eps) * size else None
