"""Compares derivative rules with finite differences along a few directions per argument."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries.testing import _ladder
from jaxseries.testing._close import widened
from jaxseries.testing._rules import index_of
from jaxseries.testing._subject import Subject, join

Push = Callable[[list[Array]], list[Array]]
Pull = Callable[[list[Array]], tuple[Array, ...]]


class Tolerance(NamedTuple):
    """What a rule may differ by, beyond the estimate's own error bar."""

    rtol: float
    atol: float
    eps: float  # The coarsest precision in the rule.


class Probe:
    """Checks the derivatives with respect to one leaf. Use it inside the subject's scope."""

    def __init__(
        self,
        subject: Subject,
        place: int,
        name: str,
        scheme: str,
        tolerance: Tolerance,
        reference: Push | None,
        rng: np.random.Generator,
    ):
        self._subject, self._place, self._name, self._scheme = subject, place, name, scheme
        self._tolerance, self._reference, self._rng = tolerance, reference, rng
        self._x, self._base = widened(subject.xs[place]), join(subject.fast(*subject.xs))
        self._resolution = max(0.01, 32 * subject.eps)

    def _scatter(self, size: np.ndarray, signed: bool) -> np.ndarray:
        """Returns random entries of about this size, with so few bits that steps add exactly."""

        def part() -> np.ndarray:
            values = self._rng.integers(32, 64, size.shape) / 64
            return values * self._rng.choice([-1, 1], size.shape) if signed else values

        power = np.where(size > 0, np.ldexp(0.5, np.frexp(size)[1]), 0)
        return power * (part() + 1j * part() if np.iscomplexobj(self._x) else part())

    def directions(self, gradient: np.ndarray | None) -> Iterator[np.ndarray]:
        """Yields a fixed number of directions, each of which shows what the others can hide."""
        size, signed = np.abs(self._x), self._scheme == "central"
        typical = np.median(size[size > 0]) if size.any() else 1.0
        yield self._scatter(np.where(size > 0, size, typical), signed)
        yield self._scatter(np.ones(size.shape), signed)
        if gradient is not None and size.size > 1:
            # Leave out the entries with a large effect, so that the small ones show.
            size = np.maximum(size, typical)
            effect = np.abs(gradient) * size
            for share in (1e-3, 1e-7):
                yield self._scatter(
                    np.where(effect <= max(share * effect.max(), effect.min()), size, 0), signed
                )

    def _apply(self, push: Push, v: np.ndarray) -> np.ndarray:
        xs = self._subject.xs
        tangents = [
            jnp.asarray(v, x.dtype) if i == self._place else jnp.zeros_like(x)
            for i, x in enumerate(xs)
        ]
        return join(push(tangents))

    def _scale(self, push: Push, v: np.ndarray) -> np.ndarray:
        """Estimates the size of the terms in each derivative, which cancellation can hide."""
        draws = [np.abs(self._apply(push, self._scatter(np.abs(v), True))) for _ in range(3)]
        return np.nan_to_num(np.max(draws, 0))

    def estimate(self, v: np.ndarray, only: slice = slice(None)) -> _ladder.Estimate:
        """Returns the true derivative of the outputs along v."""
        base = self._base[only]
        if self._reference is not None:
            scale = self._scale(self._reference, v)
            floor = np.minimum(np.abs(base), max(scale.max(), 1))  # For rules that cancel.
            return _ladder.exact(
                self._apply(self._reference, v)[only],
                16 * self._subject.eps * (scale[only] + floor),
            )

        def sample(t: float) -> tuple[np.ndarray, np.ndarray]:
            values = join(self._subject.fast(*self._subject.moved(self._place, t * v)))[only]
            return values - base, np.maximum(np.abs(values), np.abs(base))

        return _ladder.climb(sample, self._scheme, 5, self._subject.eps)

    def _slack(self, scale: np.ndarray, v: np.ndarray, base: np.ndarray) -> np.ndarray:
        rtol, atol, eps = self._tolerance
        # A rule in lower precision than f may cancel, as 1 - tanh^2 does, where f does not.
        cancellation = 8 * eps * np.abs(base) if eps > self._subject.eps else 0
        tiny = float(jnp.finfo(self._subject.xs[self._place].dtype).tiny)
        return rtol * scale + atol * np.abs(v).max() + cancellation + tiny / self._subject.eps

    def _judge(
        self, claimed: np.ndarray, truth: _ladder.Estimate, slack: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns how many error bars each claim is off (0 if excused), and which are decided."""
        bar, gap = truth.error + slack, np.nan_to_num(np.abs(claimed - truth.value), nan=np.inf)
        agrees = gap <= bar
        coarse = ~agrees & (np.abs(claimed - truth.coarse) <= truth.coarse_error + slack)
        excused = coarse | (gap <= bar + 1.01 * truth.kink)
        size = np.maximum.reduce([scale, np.abs(truth.value), truth.variation])
        error = np.where(coarse, truth.coarse_error, truth.error)
        sharp = (error <= self._resolution * size) | ((size == 0) & np.isfinite(bar))
        decided = (agrees | coarse) & sharp
        return np.where(agrees | excused | ~np.isfinite(bar), 0, gap / bar), decided

    def check_each(
        self, mode: str, push: Push, v: np.ndarray, truth: _ladder.Estimate
    ) -> np.ndarray:
        """Checks the derivative of every output, and returns which were decided."""
        claimed = self._apply(push, v)
        scale = np.fmax(self._scale(push, v), np.abs(claimed))
        slack = self._slack(scale, v, self._base)
        # Where f does not move at all, a rule may still leave the roundoff of its other entries.
        slack = slack + np.where(truth.variation == 0, 16 * self._tolerance.eps * scale.max(), 0)
        off, decided = self._judge(claimed, truth, slack, scale)
        if off.any():
            output = int(np.argmax(off))
            raise self._failure(mode, output, v, lambda u: self._apply(push, u)[output])
        return decided

    def _sums(
        self, pull: Pull, v: np.ndarray, value: np.ndarray, error: np.ndarray, usable: np.ndarray
    ) -> int | None:
        """Returns an output that spoils a random sum of the usable ones, or None."""
        value, error = np.where(usable, value, 0), np.where(usable, error, 0)
        bars = error + self._slack(np.abs(value), v, self._base)
        typical, span = np.median(bars[usable]), self._subject.eps**-0.75

        def off(ct: np.ndarray) -> float:
            gradient, ct = self._gradient(pull, ct)
            allowed = _norm(ct * bars) + self._tolerance.rtol * _norm(gradient * v)
            gap = abs(((gradient * v).sum() - (ct * value).sum()).real)
            return gap / (allowed or np.finfo(float).tiny)

        # Even weights, then weights that give every output the same error bar.
        for weights in (1, np.where(error > 0, np.clip(typical / bars, 1 / span, span), 1)):
            draws = self._rng.uniform(0.5, 1, len(bars)) * self._rng.choice([-1, 1], len(bars))
            ct = weights * usable * draws
            if np.iscomplexobj(value):
                ct = ct * np.exp(2j * np.pi * self._rng.random(len(bars)))
            if off(ct) > 1:
                return _bisect(ct, off)
        return None

    def check_sums(self, pull: Pull, v: np.ndarray, truth: _ladder.Estimate) -> np.ndarray:
        """Like `check_each`, by random sums, for a pullback that cannot be transposed."""
        twofold = np.isfinite(truth.coarse)
        usable = np.isfinite(truth.error) & ~twofold & (truth.kink <= 4 * truth.error)
        output = self._sums(pull, v, truth.value, truth.error, usable) if usable.any() else None
        if output is not None:
            raise self._failure("The gradient", output, v, self._row(pull, output))
        size = np.maximum(np.abs(truth.value), truth.variation)
        decided = usable & ((truth.error <= self._resolution * size) | (size == 0))
        # Where fine and coarse steps disagree, either may confirm the rule, but not refute it.
        for value, error in ((truth.value, truth.error), (truth.coarse, truth.coarse_error)):
            if twofold.any() and self._sums(pull, v, value, error, twofold) is None:
                decided |= twofold & (error <= self._resolution * size)
        return decided

    def _row(self, pull: Pull, output: int) -> Callable[[np.ndarray], complex]:
        """Returns the derivative that the pullback claims for one output, along any direction."""
        unit = (np.arange(len(self._base)) == output).astype(self._base.dtype)
        real = self._gradient(pull, unit)[0]
        if not np.iscomplexobj(unit):
            return lambda v: (real * v).sum().real
        imag = self._gradient(pull, -1j * unit)[0]
        return lambda v: complex((real * v).sum().real, (imag * v).sum().real)

    def _gradient(self, pull: Pull, ct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pullback of a flat cotangent, and that cotangent as it was rounded."""
        ys = self._subject.ys
        parts = np.split(ct, np.cumsum([y.size for y in ys])[:-1])
        cts = [
            jnp.asarray((p if jnp.iscomplexobj(y) else p.real).reshape(y.shape), y.dtype)
            for p, y in zip(parts, ys, strict=True)
        ]
        return widened(pull(cts)[self._place]), join(cts)

    def _failure(
        self, mode: str, output: int, v: np.ndarray, claim: Callable[[np.ndarray], complex]
    ) -> AssertionError:
        """Narrows a disagreement down to one entry of the argument."""

        def compare(u: np.ndarray) -> tuple[complex, complex, float]:
            truth = self.estimate(u, slice(output, output + 1))
            claimed = claim(u)
            return claimed, truth.value[0], truth.error[0] + self._tolerance.rtol * abs(claimed)

        def excess(u: np.ndarray) -> float:
            claimed, value, bar = compare(u)
            return float(
                np.nan_to_num(
                    abs(claimed - value) - bar, nan=np.inf if np.isnan(claimed) else -np.inf
                )
            )

        entry = _bisect(v, excess)
        step = v.flat[entry]
        claimed, value, bar = compare(np.where(np.arange(v.size).reshape(v.shape) == entry, v, 0))
        along = ""
        if np.iscomplexobj(v):
            along, step = f" along {step / abs(step):.3f}", abs(step)
        ends = np.cumsum([y.size for y in self._subject.ys])
        leaf = int(np.searchsorted(ends, output, side="right"))
        y = self._subject.ys[leaf]
        source = "finite differences give" if self._reference is None else "the reference gives"
        return AssertionError(
            f"{mode} is wrong for {self._name} at index {index_of(entry, v.shape)}: "
            f"for output {leaf} at index {index_of(output - ends[leaf] + y.size, y.shape)}{along} "
            f"the rule gives {claimed / step:.12g}, "
            f"but {source} {value / step:.12g} ± {bar / abs(step):.2g}."
        )


def _norm(x: np.ndarray) -> float:
    peak = np.abs(x).max(initial=0)
    return float(peak * np.linalg.norm(x / peak)) if peak else 0.0


def _bisect(v: np.ndarray, badness: Callable[[np.ndarray], float]) -> int:
    """Returns the flat index of one entry of v, by keeping the worse half again and again."""
    candidates = np.flatnonzero(v)

    def only(indices: np.ndarray) -> np.ndarray:
        part = np.zeros(v.size, v.dtype)
        part[indices] = v.ravel()[indices]
        return part.reshape(v.shape)

    while len(candidates) > 1:
        candidates = max(np.array_split(candidates, 2), key=lambda half: badness(only(half)))
    return int(candidates[0])
