"""Compares derivative rules with the true derivative along a few directions per argument.

A *push* is a forward-mode rule, which maps a direction v to the derivative of every output. A
*pull* is a pullback, which maps weights on the outputs to a gradient. The truth comes from
`_ladder`, with an error bar. An output is *decided* once that bar is narrow enough to confirm or
refute the rule.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxseries.testing import _ladder
from jaxseries.testing._close import as_doubles, peak
from jaxseries.testing._program import Program
from jaxseries.testing._rerun import is_narrow
from jaxseries.testing._subject import Subject, join


class Tolerance(NamedTuple):
    """What a rule may differ by, beyond the estimate's own error bar."""

    rtol: float
    atol: float
    eps: float  # The coarsest precision in the rule.
    constants: float  # That of the constants in it, if it is coarser still.
    floor: float  # What any derivative may differ by, as a share of the largest.


class Verdict(NamedTuple):
    """For each output: how many error bars its derivative is off (0 if not), and if it is right."""

    off: np.ndarray
    decided: np.ndarray


class Probe:
    """Judges the derivatives with respect to one leaf.

    A push is judged on every output, and a pull only on sums of outputs.

    Attributes:
      gradient: the leaf's, for a random cotangent; or None if f has no reverse mode.
      careful: whether to allow for the rounding of every intermediate value. That takes more
        programs, so it is for a second opinion on a disagreement.
    """

    def __init__(
        self,
        subject: Subject,
        place: int,
        gradient: np.ndarray | None,
        scheme: str,
        tolerance: Tolerance,
        reference: Program | None,
        rng: np.random.Generator,
    ):
        self.subject, self.place, self._scheme = subject, place, scheme
        self.tolerance, self.reference, self.rng = tolerance, reference, rng
        self._x, self._base, self.careful = as_doubles(subject.xs[place]), join(subject.ys), False
        self.gradient, self._seed = gradient, rng.integers(2**32)
        self._resolution = min(max(0.01, 32 * subject.eps), 0.25)

    def with_care(self) -> "Probe":
        """Returns a careful twin, which takes the same directions."""
        twin = copy.copy(self)
        twin.careful = True
        return twin

    def _scatter(self, rng: np.random.Generator, signed: bool, size: np.ndarray) -> np.ndarray:
        """Returns random entries of about this size, with so few bits that steps add exactly."""

        def part() -> np.ndarray:
            values = rng.integers(32, 64, size.shape) / 64
            return values * rng.choice([-1, 1], size.shape) if signed else values

        power = np.where((size > 0) & np.isfinite(self._x), np.ldexp(0.5, np.frexp(size)[1]), 0)
        return power * (part() + 1j * part() if np.iscomplexobj(self._x) else part())

    def directions(self) -> Iterator[tuple[np.ndarray, bool]]:
        """Yields a few directions, each showing what the others can hide, and if it moves all."""
        size, signed = np.nan_to_num(np.abs(self._x), posinf=0), self._scheme == "central"
        scatter = functools.partial(self._scatter, np.random.default_rng(self._seed), signed)
        typical = np.median(size[size > 0]) if size.any() else 1.0
        yield scatter(np.where(size > 0, size, typical)), True
        yield scatter(np.ones(size.shape)), True
        if self.gradient is not None and size.size > 1:
            # Leave out the entries with a large effect, so that the small ones show.
            size = np.maximum(size, typical)
            effect = np.abs(self.gradient) * size
            for share in (1e-3, 1e-7):
                kept = effect <= max(share * effect.max(), effect.min())
                yield scatter(np.where(kept, size, 0)), bool(kept.all())

    def _operands(self, v: np.ndarray) -> list[np.ndarray]:
        xs = self.subject.xs
        return [*xs, *(v if i == self.place else np.zeros_like(x) for i, x in enumerate(xs))]

    def apply(self, push: Program, v: np.ndarray) -> np.ndarray:
        """Returns the derivative of each output along v."""
        return join(push(*self._operands(v)))

    def _rounding(self, program: Program, operands: list[np.ndarray]) -> list[np.ndarray]:
        return program.rounding(operands, self.tolerance.eps, self.tolerance.constants)

    def _noise(self, push: Program, v: np.ndarray) -> np.ndarray:
        """Returns how far rounding, in the rule and of the point, moves each derivative."""
        operands, side = self._operands(v), -1 if self._scheme == "backward" else 1
        ulp = side * self.subject.eps * np.nan_to_num(np.abs(self._x), posinf=0)
        # Both are beside the point, where a rule may take either side of a kink.
        near, far = (
            join(push(*self.subject.moved(self.place, k * ulp), *operands[len(operands) // 2 :]))
            for k in (1, 2)
        )
        return join(self._rounding(push, operands)) + np.nan_to_num(np.abs(far - near), posinf=0)

    def _scale(self, push: Program, v: np.ndarray) -> np.ndarray:
        """Estimates the size of the terms in each derivative, which cancellation can hide."""
        draws = [
            np.abs(self.apply(push, self._scatter(self.rng, True, np.abs(v)))) for _ in range(3)
        ]
        return np.nan_to_num(np.max(draws, 0))

    @functools.cached_property
    def _terms_of_f(self) -> np.ndarray:
        """The size of the terms in each output, which cancellation can hide."""
        subject = self.subject
        return join(subject.value.rounding(subject.xs, subject.eps)) / subject.eps

    def estimate(self, v: np.ndarray, outputs: slice = slice(None)) -> _ladder.Estimate:
        """Returns the true derivative of the outputs along v."""
        base, subject = self._base[outputs], self.subject
        if self.reference is not None:
            error = 16 * self.reference.eps * self._scale(self.reference, v)
            if self.careful:
                error = error + join(self._rounding(self.reference, self._operands(v)))
            return _ladder.exact(self.apply(self.reference, v)[outputs], error[outputs])
        terms, sizes = np.abs(base), (1.0, 1.0)
        if self.careful:
            relative = np.abs(self._x / v)
            relative = relative[(relative > 1e-12) & np.isfinite(relative)]
            sizes = relative.min(initial=1), relative.max(initial=1)
            terms = np.maximum(terms, self._terms_of_f[outputs])

        def sample(t: float) -> tuple[np.ndarray, np.ndarray]:
            values = join(subject.value(*subject.moved(self.place, t * v)))[outputs]
            return values - base, np.maximum(np.abs(values), terms)

        return _ladder.climb(sample, self._scheme, 5, subject.eps, sizes)

    def _slack(self, scale: np.ndarray, error: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Returns what a rule may be off by beyond the error bar, for derivatives of this scale."""
        rtol, atol, eps, _, floor = self.tolerance
        # A rule in lower precision than f may cancel, as 1 - tanh^2 does, where f does not.
        cancellation = 8 * eps * np.abs(self._base) if eps > self.subject.eps else 0
        tiny = float(jnp.finfo(self.subject.xs[self.place].dtype).tiny)
        largest = max(peak(scale), 0 if self.gradient is None else peak(self.gradient) * peak(v))
        relative = np.maximum(rtol * scale, floor * largest)
        if self.reference is None and is_narrow(self.subject.eps):
            relative = relative + error  # Even the least steps may cross a kink or two.
        return relative + atol * peak(v) + cancellation + tiny / self.subject.eps

    def _is_sharp(self, error: np.ndarray, size: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Says which error bars are narrow enough to confirm a derivative."""
        # One that vanishes, as where a sigmoid saturates, is confirmed to be that small.
        negligible = self.subject.eps ** (2 / 3) * max(
            peak(v), peak(np.where(error < size, size, 0))
        )
        return error <= np.maximum(self._resolution * size, negligible)

    def judge_each(self, push: Program, v: np.ndarray, truth: _ladder.Estimate) -> Verdict:
        """Judges the derivative of every output."""
        claimed = self.apply(push, v)
        scale = np.fmax(self._scale(push, v), np.abs(claimed))
        noise = self._noise(push, v) if self.careful else 0
        # Where f does not move at all, a rule may still leave the roundoff of its other entries.
        roundoff = np.where(truth.variation == 0, 16 * self.tolerance.eps * scale.max(), 0)
        slack = self._slack(scale, truth.error, v) + roundoff + noise
        bar, gap = truth.error + slack, np.nan_to_num(np.abs(claimed - truth.value), nan=np.inf)
        agrees = gap <= bar
        coarse = ~agrees & (np.abs(claimed - truth.coarse) <= truth.coarse_error + slack)
        excused = agrees | coarse | (gap <= bar + 1.01 * truth.kink) | ~np.isfinite(bar)
        size = np.maximum.reduce([scale, np.abs(truth.value), truth.variation])
        error = np.where(coarse, truth.coarse_error, truth.error)
        sharp = self._is_sharp(error, size, v) | ((size == 0) & np.isfinite(bar))
        # Nor is a rule confirmed by its own noise.
        sharp &= 4 * noise <= max(peak(v), peak(np.where(error < size, truth.value, 0)))
        return Verdict(np.where(excused, 0, gap / bar), (agrees | coarse) & sharp)

    def _terms_of_sum(
        self, pull: Program, ct: np.ndarray, v: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the terms of a weighted sum's derivative, the weights as rounded, and noise."""
        cts, noise = self._cotangents(ct), 0.0
        if self.careful:
            noise = _norm(v * self._rounding(pull, [*self.subject.xs, *cts])[len(cts) + self.place])
        return self._gradient(pull, cts) * v, join(cts), noise

    def common_factor(
        self, pull: Program, v: np.ndarray, truth: _ladder.Estimate
    ) -> tuple[float, float] | None:
        """Returns a factor that the derivatives are off by together, and its error bar.

        In 16 bits, that shows long before one output alone does.
        """
        if not is_narrow(self.tolerance.eps):
            return None
        usable = np.isfinite(truth.error) & np.isnan(truth.coarse) & (truth.kink <= truth.error)
        value, error = np.where(usable, truth.value, 0), np.where(usable, truth.error, 0)
        bars = error + self.tolerance.eps * peak(value) + self.tolerance.atol * peak(v)
        weights = np.nan_to_num(value.conj() / bars / bars)
        if not weights.any():
            return None
        terms, ct, noise = self._terms_of_sum(pull, weights / peak(weights), v)
        total = (ct * value).sum().real
        # Rounding errors are independent, but a quarter of each bar may be a bias of the steps.
        bar = self.tolerance.rtol + (_norm(ct * bars) + np.abs(ct) @ error / 4 + noise) / total
        factor = terms.sum().real / total
        return (factor, bar) if abs(factor - 1) > bar else None

    def _sums(
        self, pull: Program, v: np.ndarray, value: np.ndarray, error: np.ndarray, usable: np.ndarray
    ) -> int | None:
        """Returns an output that spoils a random sum of the usable ones, or None."""
        value, error = np.where(usable, value, 0), np.where(usable, error, 0)
        bars = error + self._slack(np.abs(value), error, v)
        typical, span = np.median(bars[usable]), self.tolerance.eps**-0.75

        def off(ct: np.ndarray) -> float:
            terms, ct, noise = self._terms_of_sum(pull, ct, v)
            allowed = _norm(ct * bars) + self.tolerance.rtol * _norm(terms) + noise
            return abs((terms.sum() - (ct * value).sum()).real) / (allowed or np.finfo(float).tiny)

        # Even weights, then weights that give every output the same error bar.
        for weights in (1, np.where(error > 0, np.clip(typical / bars, 1 / span, span), 1)):
            draws = self.rng.uniform(0.5, 1, len(bars)) * self.rng.choice([-1, 1], len(bars))
            ct = weights * usable * draws
            if np.iscomplexobj(value):
                ct = ct * np.exp(2j * np.pi * self.rng.random(len(bars)))
            if off(ct) > 1:
                return bisect(ct, off)
        return None

    def judge_sums(self, pull: Program, v: np.ndarray, truth: _ladder.Estimate) -> Verdict:
        """Judges random sums of outputs. It finds one wrong output at most."""
        twofold, off = np.isfinite(truth.coarse), np.zeros(len(self._base))
        usable = np.isfinite(truth.error) & ~twofold & (truth.kink <= 4 * truth.error)
        output = self._sums(pull, v, truth.value, truth.error, usable) if usable.any() else None
        if output is not None:
            off[output] = np.inf
        size = np.maximum(np.abs(truth.value), truth.variation)
        decided = usable & (self._is_sharp(truth.error, size, v) | (size == 0))
        # Where fine and coarse steps disagree, either may confirm the rule, but not refute it.
        for value, error in ((truth.value, truth.error), (truth.coarse, truth.coarse_error)):
            if twofold.any() and self._sums(pull, v, value, error, twofold) is None:
                decided |= twofold & self._is_sharp(error, size, v)
        return Verdict(off, decided)

    def row(self, pull: Program, output: int) -> Callable[[np.ndarray], complex]:
        """Returns the derivative that the pullback claims for one output, along any direction."""
        unit = (np.arange(len(self._base)) == output).astype(self._base.dtype)
        real = self._gradient(pull, self._cotangents(unit))
        if not np.iscomplexobj(unit):
            return lambda v: (real * v).sum().real
        imag = self._gradient(pull, self._cotangents(-1j * unit))
        return lambda v: complex((real * v).sum().real, (imag * v).sum().real)

    def _cotangents(self, ct: np.ndarray) -> list[np.ndarray]:
        """Returns a flat cotangent as arrays like the outputs."""
        ys = self.subject.ys
        parts = np.split(ct, np.cumsum([y.size for y in ys])[:-1])
        return [
            (p if np.iscomplexobj(y) else p.real).reshape(y.shape).astype(y.dtype)
            for p, y in zip(parts, ys, strict=True)
        ]

    def _gradient(self, pull: Program, cts: list[np.ndarray]) -> np.ndarray:
        return as_doubles(pull(*self.subject.xs, *cts)[len(cts) + self.place])


def _norm(x: np.ndarray) -> float:
    size = np.abs(x).max(initial=0)
    return float(size * np.linalg.norm(x / size)) if size else 0.0


def only_at(v: np.ndarray, indices: np.ndarray | int) -> np.ndarray:
    """Returns v with zeros everywhere but at these flat indices."""
    part = np.zeros(v.size, v.dtype)
    part[indices] = v.ravel()[indices]
    return part.reshape(v.shape)


def bisect(v: np.ndarray, badness: Callable[[np.ndarray], float]) -> int:
    """Returns the flat index of one entry of v, by keeping the worse half again and again."""
    candidates = np.flatnonzero(v)
    while len(candidates) > 1:
        candidates = max(np.array_split(candidates, 2), key=lambda half: badness(only_at(v, half)))
    return int(candidates[0])
