"""Finds the integers of a lowered program that may wrap around, without running it.

This is interval analysis. Each integer array gets bounds that hold for all its entries, and each
operation maps its operands' bounds to its result's, in Python's unlimited integers. No array is
ever made, so a program on 2^30 terms takes as long as one on ten.

It covers indices, counts and offsets: all that follows from lengths, constants and masks. What
comes from the value of a float, as an exponent does, is `DATA` and has no bounds. Nor have unsigned
integers, which are meant to wrap. A count that grows in a loop of unknown length is unbounded.
"""

import functools
import math
import re
from typing import NamedTuple

from jax.interpreters.mlir import ir


class Bounds(NamedTuple):
    low: float
    high: float


ANY = Bounds(-math.inf, math.inf)
DATA = None


def _hull(*bounds):
    if DATA in bounds:
        return DATA
    return Bounds(min(b.low for b in bounds), max(b.high for b in bounds))


def _at_the_corners(f):
    """Returns the rule for an operation that is monotonic in each operand."""

    def rule(a, b):
        corners = [f(u, v) for u in a for v in b]
        return Bounds(min(corners), max(corners))

    return rule


def _divide(u, v):
    """Rounds toward zero, as XLA does."""
    return u * v if math.isinf(u) else 0 if math.isinf(v) else int(u / v)


def _size(a):
    return max(-a.low, a.high)


def _quotient(a, b):
    if b.low > 0 or b.high < 0:
        return _at_the_corners(_divide)(a, b)
    return Bounds(0 if min(a.low, b.low) >= 0 else -_size(a), _size(a))


def _remainder(a, b):
    return Bounds(min(max(a.low, 1 - _size(b)), 0), max(min(a.high, _size(b) - 1), 0))


def _and(a, b):
    positive = [v.high for v in (a, b) if v.low >= 0]
    return Bounds(0, min(positive)) if positive else ANY


def _or(a, b):
    most = max(a.high, b.high)
    if min(a.low, b.low) < 0 or math.isinf(most):
        return ANY
    return Bounds(0, 2 ** most.bit_length() - 1)


def _power_of_two(shift):
    return Bounds(*(2 ** min(max(v, 0), 64) for v in shift))


def _shift_left(a, shift):
    return ANY if math.isinf(shift.high) else _product(a, _power_of_two(shift))


def _shift_right(a, shift):
    return _at_the_corners(lambda u, v: u if math.isinf(u) else u // v)(a, _power_of_two(shift))


def _leading_zeros(a, bits):
    if a.low < 0 or math.isinf(a.high):
        return Bounds(0, bits)
    return Bounds(bits - a.high.bit_length(), bits - a.low.bit_length())


_product = _at_the_corners(lambda u, v: u * v if u and v else 0)
_ARITHMETIC = {
    "add": lambda a, b: Bounds(a.low + b.low, a.high + b.high),
    "subtract": lambda a, b: Bounds(a.low - b.high, a.high - b.low),
    "multiply": _product,
    "divide": _quotient,
    "remainder": _remainder,
    "negate": lambda a: Bounds(-a.high, -a.low),
    "abs": lambda a: Bounds(max(a.low, -a.high, 0), _size(a)),
    "sign": lambda a: Bounds(-(a.low < 0), int(a.high > 0)),
    "minimum": _at_the_corners(min),
    "maximum": _at_the_corners(max),
    "clamp": lambda low, a, high: _at_the_corners(min)(_at_the_corners(max)(a, low), high),
    "and": _and,
    "or": _or,
    "xor": _or,
    "shift_left": _shift_left,
    "shift_right_arithmetic": _shift_right,
    "popcnt": lambda a: Bounds(0, 32),
    "select": lambda condition, a, b: _hull(a, b),
    "concatenate": _hull,
    "pad": _hull,
}
# The result of each has entries of its first operand.
_MOVES = {"broadcast_in_dim", "convert", "dynamic_slice", "gather", "reshape", "reverse"}
_MOVES |= {"slice", "transpose", "sharding_constraint"}


def _extrapolated(steps, before, after):
    return before if before == after else before + steps * (after - before)


class _Step:
    """One operation, read out of MLIR once, since loops visit it several times."""

    def __init__(self, op):
        self.op, self.name = op, op.name.split(".")[-1]
        self.operands, self.results = list(op.operands), list(op.results)
        self.bits = [_bits(result.type) for result in self.results]

    @functools.cached_property
    def blocks(self):
        return [_Block(region.blocks[0]) for region in self.op.regions]


class _Block:
    def __init__(self, block):
        self.arguments = list(block.arguments)
        *steps, last = (_Step(op.operation) for op in block.operations)
        self.steps = [s for s in steps if any(s.bits) or len(s.op.regions) or s.name == "call"]
        self.results = last.operands


def _bits(array_type):
    """Returns the width of a signed integer or a boolean, and 0 for any other type."""
    found = re.search(r"[<x]i(\d+)>$", str(array_type))
    return int(found[1]) if found else 0


class _Analysis:
    def __init__(self, module):
        functions = (op for op in module.body.operations if op.operation.name == "func.func")
        self._functions = {f.name.value: _Block(f.body.blocks[0]) for f in functions}
        self._known, self.wraps = {}, set()
        self.call = functools.cache(lambda name, *xs: self._run(self._functions[name], xs))
        self.call("main", *[DATA] * len(self._functions["main"].arguments))

    def _read(self, values):
        return [self._known.get(v, DATA) for v in values]

    def _run(self, block, arguments):
        self._known.update(zip(block.arguments, arguments, strict=True))
        for step in block.steps:
            results = self._apply(step, self._read(step.operands))
            for value, bounds, bits in zip(step.results, results, step.bits, strict=True):
                self._known[value] = self._checked(step, bounds, bits)
        return self._read(block.results)

    def _checked(self, step, bounds, bits):
        if bits <= 1:
            return Bounds(0, 1) if bits else DATA
        top = 2 ** (bits - 1)
        if bounds and any(math.isfinite(v) and not -top <= v < top for v in bounds):
            where = str(step.op.location)[:300]
            self.wraps.add(f"{step.name} gives {bounds.low} to {bounds.high}, at {where}")
            return DATA
        return bounds

    def _apply(self, step, operands):
        match step.name:
            case "while":
                return self._loop(*step.blocks, operands)
            case "case":
                return list(map(_hull, *(self._run(block, []) for block in step.blocks)))
            case "call":
                return self.call(step.op.attributes["callee"].value, *operands)
            case "reduce":
                return self._reduce(step, operands)
            case "optimization_barrier":
                return operands
        if max(step.bits, default=0) <= 1:
            return [DATA] * len(step.results)
        match step.name:
            case "constant":
                entries = ir.DenseIntElementsAttr(step.op.attributes["value"])
                entries = [entries[0]] if entries.is_splat else list(entries) or [0]
                return [Bounds(min(entries), max(entries))]
            case "iota":
                axis = step.op.attributes["iota_dimension"].value
                return [Bounds(0, max(step.results[0].type.shape[axis] - 1, 0))]
            case "dynamic_update_slice":
                return [_hull(*operands[:2])]
            case name if name in _MOVES:
                return operands[:1]
            case _ if DATA in operands:
                return [DATA] * len(step.results)
            case "count_leading_zeros":
                return [_leading_zeros(*operands, *step.bits)]
            case name if name in _ARITHMETIC:
                return [_ARITHMETIC[name](*operands)]
        return [DATA] * len(step.results)

    def _reduce(self, step, operands):
        """Combines neighbours in a binary tree, which is as deep as the logarithm of the count."""
        before, after = (math.prod(v[0].type.shape) for v in (step.operands, step.results))
        count, results = before // max(after, 1), len(step.results)
        pairs, total = operands[:results], operands[results:]
        while count:
            if count & 1:
                total = self._run(step.blocks[0], [*total, *pairs])
            count >>= 1
            pairs = self._run(step.blocks[0], pairs * 2) if count else pairs
        return total

    def _loop(self, test, body, start):
        """Returns bounds on the state of a loop that hold at every step."""
        self._run(test, start)
        last = test.steps[-1] if test.steps else None
        counter, steps = None, math.inf
        compares = last and last.name == "compare" and last.operands[0] in test.arguments
        if compares and "LT" in str(last.op.attributes["comparison_direction"]):
            counter, limit = test.arguments.index(last.operands[0]), self._read(last.operands)[1]
            if DATA in (limit, start[counter]):
                counter = None
            else:
                steps = max(limit.high - start[counter].low, 1)

        def advance(state):
            if counter is not None and state[counter]:
                low = state[counter].low
                state = [*state[:counter], Bounds(low, low + steps - 1), *state[counter + 1 :]]
            self._run(test, state)
            return self._run(body, state)

        once = list(map(_hull, start, advance(start)))
        if all(a == b for i, (a, b) in enumerate(zip(start, once, strict=True)) if i != counter):
            return once
        twice = list(map(_hull, once, advance(once)))
        if twice == once:
            return once
        # What still grows is taken to grow as much in each later step.
        state = [
            b and Bounds(*map(functools.partial(_extrapolated, steps - 1), a, b))
            for a, b in zip(once, twice, strict=True)
        ]
        advance(state)
        return state


def wraps(lowered):
    """Describes each operation whose integers may not fit their type."""
    return _Analysis(lowered.compiler_ir()).wraps
