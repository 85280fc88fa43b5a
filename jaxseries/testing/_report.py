"""Turns a disagreement along a direction into a message about entries."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxseries.testing._close import index_of, ratio
from jaxseries.testing._directions import Probe, Verdict, bisect, only_at
from jaxseries.testing._ladder import Estimate
from jaxseries.testing._program import Program

# The most entries of an argument that are checked one by one, to count the wrong ones.
_SAMPLE = 32


class Claim(NamedTuple):
    """A derivative rule under test."""

    mode: str
    program: Program
    pushes: bool  # Whether the program is a push, or else a pull.

    def judge(self, probe: Probe, v: np.ndarray, truth: Estimate) -> Verdict:
        """Judges the rule along v."""
        return (probe.judge_each if self.pushes else probe.judge_sums)(self.program, v, truth)

    def row(self, probe: Probe, output: int) -> Callable[[np.ndarray], complex]:
        """Returns the claimed derivative of one output, along any direction."""
        if self.pushes:
            return lambda v: probe.apply(self.program, v)[output]
        return probe.row(self.program, output)


def _extent(probe: Probe, claim: Claim, v: np.ndarray, off: np.ndarray, entry: int) -> str:
    """Says how many entries are wrong."""
    if claim.pushes and off.size >= v.size:
        return (
            f"{np.count_nonzero(off)} of {off.size} entries of the result have a wrong derivative"
        )

    def is_wrong(u: np.ndarray) -> bool:
        return bool(claim.judge(probe, u, probe.estimate(u)).off.any())

    v = next(probe.directions())[0]
    others = np.setdiff1d(np.flatnonzero(v), entry)
    tried = probe.rng.permutation(others)[:_SAMPLE] if is_wrong(only_at(v, others)) else others[:0]
    count = sum(is_wrong(only_at(v, i)) for i in tried)
    if len(tried) in (0, len(others)):
        return f"{1 + count} of {v.size} entries of the gradient are wrong"
    about = f"About {1 + round(count / len(tried) * len(others))}" if count else "At least 2"
    return f"{about} of {v.size} entries of the gradient are wrong, by a sample of {len(tried)}"


def _advice(probe: Probe, name: str, claimed: complex, truth: Estimate) -> str:
    """Names the option that applies if the rule is as it was meant to be."""
    if not np.isfinite(claimed):
        return "Look for a 0 times an infinity, as in the branch that a `where` does not take."
    value, error = truth.value[0], truth.error[0]
    gap = abs(claimed - value) / max(abs(claimed), abs(value))
    iterates = probe.subject.value.iterates()
    if probe.gradient is not None and not probe.gradient.any() and len(probe.subject.xs) > 1:
        return f"If {name} is meant to have no gradient, leave it out of argnums=."
    if truth.kink[0] > error:
        return 'f has a kink there: for a one-sided rule, pass scheme="forward" or "backward".'
    if gap < 0.05 or probe.reference is not None or (iterates and abs(value) > error):
        return (
            "If the rule is meant to be approximate, as an iterative solver's is, pass an rtol= "
            f"above this relative error of {gap:.1e}."
        )
    return (
        "If the rule is meant to differ, as a straight-through estimator does, pass the function "
        "whose derivative it is as reference=."
    )


def failure(
    probe: Probe, name: str, v: np.ndarray, claim: Claim, off: np.ndarray
) -> AssertionError:
    """Narrows a disagreement down to one entry of the argument, if one alone shows it.

    Args:
      probe: what found it.
      name: the argument's.
      v: the direction.
      claim: the rule.
      off: the verdict on each output.
    """
    output = int(np.argmax(off))
    row = claim.row(probe, output)

    def compare(u: np.ndarray) -> tuple[complex, Estimate, float]:
        truth, claimed = probe.estimate(u, slice(output, output + 1)), row(u)
        return claimed, truth, truth.error[0] + probe.tolerance.rtol * np.nan_to_num(abs(claimed))

    def excess(u: np.ndarray) -> float:
        claimed, truth, bar = compare(u)
        gap = abs(claimed - truth.value[0]) - bar
        return float(np.nan_to_num(gap, nan=np.inf if np.isnan(claimed) else -np.inf))

    entry = bisect(v, excess)
    u, step, along = only_at(v, entry), v.flat[entry], ""
    where = f"at index {index_of(entry, v.shape)}"
    if excess(u) <= 0 and excess(v) <= 0:
        return AssertionError(
            f"{claim.mode} is wrong for {name} in a random sum over all {off.size} entries of the "
            "result, though each alone is within its error bar. If the rule is meant to be "
            "approximate, pass a fitting rtol=."
        )
    if excess(u) <= 0:
        u, step, where = v, 1, "along a direction that moves many entries"
    elif np.iscomplexobj(v):
        along, step = f" along {step / abs(step):.3f}", abs(step)
    claimed, truth, bar = compare(u)
    ends = np.cumsum([y.size for y in probe.subject.ys])
    leaf = int(np.searchsorted(ends, output, side="right"))
    y = probe.subject.ys[leaf]
    source = "finite differences give" if probe.reference is None else "the reference gives"
    return AssertionError(
        f"{claim.mode} is wrong for {name} {where}: for output {leaf} at index "
        f"{index_of(output - ends[leaf] + y.size, y.shape)}{along} the rule gives "
        f"{claimed / step:.12g}, but {source} {truth.value[0] / step:.12g} ± {bar / abs(step):.2g}"
        f"{ratio(claimed, truth.value[0], bar)}. {_extent(probe, claim, v, off, entry)}. "
        f"{_advice(probe, name, claimed, truth)}"
    )


def common_failure(name: str, outputs: int, factor: float, bar: float) -> AssertionError:
    """Reports derivatives that are only wrong on average."""
    return AssertionError(
        f"The gradient is wrong for {name}: the derivatives of the {outputs} entries of the result "
        f"are off by a ratio of {factor:.3f} ± {bar:.3f} on average. In 16 bits, no entry alone "
        "shows it. If the rule is meant to be approximate, pass a fitting rtol=."
    )
