"""Every function and its gradient against mpmath, over the whole range of each dtype.

An error is judged against the problem's own sensitivity: how far the exact answer moves when the
input is rounded.

Within the span that docs/accuracy.md promises, every result must be right, on inputs that change
with the seed. Beyond it, a fixed corpus must be right or not finite.
"""

import functools
import zlib
from typing import NamedTuple

import jax
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized

from tests import reference
from tests.ops.exact import ANY_SPAN, EXPONENTIAL, FUNCTIONS, ON_THE_WAY
from tests.sampling import by_scope, generator, sampled

DTYPES = np.float32, np.complex64, np.float64, np.complex128
# The error may be this many times the sensitivity, and the range's ends are this far away.
SLACK, EDGE = 100, 2**26
# A power is NaN where its estimated error is above this share, in float32.
NOISE = 1e-4
# Up to 8 terms are straight-line code. From 17 on, composition forms powers.
SHORT, LONG = 7, 18
ROWS = 20  # In one call of a program.
CORPUS_SIZE = 2 * ROWS


def corpus_dtype(name):
    return DTYPES[zlib.crc32(name.encode()) % len(DTYPES)]


class Verdict(NamedTuple):
    promised: bool
    right: bool
    finite: bool
    description: str


def draw(rng, kind, n, dtype):
    """Returns an argument whose constant term, size and growth rate may be anywhere in range."""
    imaginary, top = np.issubdtype(dtype, np.complexfloating), np.finfo(dtype).maxexp - 3
    # The smaller part of a complex number must be normal too, and so must a Pade table's products.
    bottom = -top + 26 * (imaginary or kind == "g")

    def exponent():
        return max(rng.uniform(-1, 1) * rng.choice([2, 8, top / 8, top]), bottom)

    if kind == "p":
        p = rng.uniform(-1, 1) * rng.choice([1, 5, 50])
        return np.array(p + 1j * rng.choice([0, rng.uniform(-3, 3)]) if imaginary else p, dtype)
    first, k = exponent(), np.arange(n)
    size = first if kind == "g" else rng.choice([first, exponent()])
    e = np.where(k > 0, size + k * exponent() / rng.choice([1, n]), first)
    e = np.linspace(first, exponent(), n) if kind == "g" else e
    turn = np.exp(2j * np.pi * rng.random(n)) if imaginary else rng.choice([-1, 1], n)
    if imaginary and rng.random() < 0.3:  # Just off an axis, where the cuts are.
        turn[0] = 1j ** rng.integers(4) * (1 + rng.choice([-1j, 1j]) * 2.0**-24)
    x = turn * rng.uniform(0.5, 1, n) * 2 ** np.clip(e, bottom, top) * (e >= bottom) * (e <= top)
    if kind in "cg":
        return (x if kind == "g" else x[0]).astype(dtype)
    x[1:] *= (rng.random(n) < rng.choice([1, 1, 0.6]))[1:] & (k < rng.integers(3, 2 * n))[1:]
    if kind == "z":
        x[:2] = 0, x[1] or 1
    elif not imaginary:
        size = abs(x[0])
        inside = np.sign(x[0]) * min(size, 1 / size) * 0.999
        above = x[0] if x[0] > -1 else inside
        x[0] = {"s": x[0], "+": size, "l": above, "i": inside, "a": 1 + max(size, 1e-5)}[kind]
    return x.astype(dtype)


class Judge:
    """Knows a function's exact value and one column of its Jacobian, and their sensitivities."""

    def __init__(self, name, args, n, rng):
        self.name, self.n, self.rng, self.info = name, n, rng, np.finfo(args[0].dtype)
        self.field = complex if np.iscomplexobj(args[0]) else float
        self.xs = [[mp.mpmathify(c) for c in x.ravel().tolist()] for x in args]
        # The constant term of a reversion is pinned.
        self.first = int(name == "revert")
        self.operand = int(rng.integers(len(args)))
        self.index = int(rng.integers(self.first, args[self.operand].size))

    def answers(self, xs, *entries):
        """Returns the value, then its derivative in each (operand, index)."""
        exact, step = FUNCTIONS[self.name].exact, mp.ldexp(1, -2 * self.info.maxexp - 200)
        found = [exact(*xs, self.n)]
        for operand, index in entries:
            moved = [list(x) for x in xs]
            moved[operand][index] += step
            pairs = zip(exact(*moved, self.n), found[0], strict=True)
            found.append([(after - before) / step for after, before in pairs])
        return found

    def rounded(self, step):
        def move(c, k):
            size = max(abs(c), 1) if k == 0 and self.name in EXPONENTIAL[self.field] else c
            return c + step * size * self.field(*self.rng.normal(size=1 + (self.field is complex)))

        return [[move(c, k) for k, c in enumerate(x)] for x in self.xs]

    def verdicts(self, value, column):
        """Yields a `Verdict` on each term, up to the first that is not right."""
        tiny, huge = (mp.mpf(float(v)) for v in (self.info.tiny, self.info.max))
        entry, step = (self.operand, self.index), mp.ldexp(1, -100)
        slopes = [(i, self.first) for i in range(len(self.xs))]
        y, derivative, *slopes = self.answers(self.xs, entry, *slopes)
        moved = [self.answers(self.rounded(step), entry) for _ in range(4)]
        between = ON_THE_WAY.get(self.name, lambda *_: [])(*self.xs, self.n)

        def sizes(series, k):
            return [abs(c) for c in series[: k + 1] if c] or [1]

        for i, (actual, exact) in enumerate(((value, y), (column, derivative))):
            made = [y, *between, *([derivative, *slopes] if i else [])]
            own = list(map(abs, exact))
            if self.name == "pow/series":  # It rounds p log(x) on the way.
                own = reference.mul(own, [1, *map(abs, between[-1][1:])], self.n)
            for k, wanted in enumerate(exact):
                spread = own[k] + max(abs(m[i][k] - wanted) for m in moved) / step
                if max(spread, abs(y[k])) > huge / 2**10:
                    break  # Nothing is promised from an overflow on.
                spans = [sizes(x, self.n) for x in self.xs] + [sizes(v, k) for v in made]
                promised = all(max(v) < min(v) * huge / EDGE for v in spans)
                promised &= all(max(sizes(v, k)) < huge for v in between)
                if i or self.name.startswith("div"):
                    promised &= all(min(sizes(v, k)) > tiny for v in made)
                bound = SLACK * float(self.info.eps) * spread + tiny * EDGE
                finite = bool(np.isfinite(actual[k]))
                right = finite and abs(actual[k].item() - wanted) <= bound
                if not finite and self.name.startswith("pow") and bound > NOISE * abs(wanted):
                    break  # A power this ill-conditioned is rounding noise, and NaN.
                what = f"the derivative in {entry}" if i else "the value"
                yield Verdict(
                    promised or (self.name in ANY_SPAN and not i),
                    right,
                    finite,
                    f"Term {k} of {what} is {actual[k]}, not {mp.nstr(mp.mpmathify(wanted), 9)}",
                )
                if not right:
                    break


@functools.cache
def program(name, holomorphic):
    call, kinds, _ = FUNCTIONS[name]
    jacobian = jax.jacrev(call, tuple(range(len(kinds))), holomorphic=holomorphic)
    return jax.jit(jax.vmap(lambda *xs: (call(*xs), jacobian(*xs))))


def judged(name, dtype, n, rng):
    """Draws `ROWS` inputs, and returns each with its verdicts."""
    rows = [[draw(rng, kind, n, dtype) for kind in FUNCTIONS[name].kinds] for _ in range(ROWS)]
    both = program(name, np.issubdtype(dtype, np.complexfloating))
    values, jacobians = jax.device_get(both(*map(np.stack, zip(*rows, strict=True))))
    found = []
    with mp.workprec(4 * np.finfo(dtype).maxexp + 600):
        for row, (args, value) in enumerate(zip(rows, values, strict=True)):
            judge = Judge(name, args, n, rng)
            column = jacobians[judge.operand][row].reshape(len(value), -1)[:, judge.index]
            found.append((args, list(judge.verdicts(value, column))))
    return found


@functools.cache
def corpus(name):
    """Returns the judged rows that are the same in every run."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    calls = (judged(name, corpus_dtype(name), SHORT, rng) for _ in range(CORPUS_SIZE // ROWS))
    return [row for rows in calls for row in rows]


def complaints(rows, is_fault):
    return [
        f"{verdict.description}, for {args}"
        for args, verdicts in rows
        for verdict in verdicts
        if not verdict.right and is_fault(verdict)
    ]


class RangeTest(parameterized.TestCase):
    def check_drawn_rows(self, name, dtype, n):
        rng = generator(name, dtype.__name__, n)
        for _ in range(by_scope(quick=1, ci=1, everything=10 if n == SHORT else 1)):
            rows = judged(name, dtype, n, rng)
            self.assertEmpty(complaints(rows, lambda verdict: verdict.promised))
            promised = sum(v.promised for _, verdicts in rows for v in verdicts)
            self.assertGreater(promised, ROWS // 2)

    @sampled(list(FUNCTIONS), quick=0, ci=8, always=["div", "rescale"])
    def test_as_right_as_the_input(self, name):
        self.check_drawn_rows(name, corpus_dtype(name), SHORT)
        for i, row in enumerate(corpus(name)):
            faults = complaints([row], lambda verdict: verdict.promised or verdict.finite)
            self.assertEmpty(faults, f"This is row {i} of the corpus.")

    @sampled(
        {
            f"{name} {dtype.__name__} {n}": (name, dtype, n)
            for name in FUNCTIONS
            for dtype in DTYPES
            for n in (SHORT, LONG)
        },
        quick=0,
        ci=6,
    )
    def test_other_dtypes_and_lengths(self, name, dtype, n):
        self.check_drawn_rows(name, dtype, n)


if __name__ == "__main__":
    absltest.main()
