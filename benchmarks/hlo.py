"""Counts what a compiled GPU program does, from its text, and estimates its time from that."""

import functools
import math
import re
from typing import NamedTuple

import numpy as np

_COMPUTATION = re.compile(r"^(ENTRY )?%?(\S+) \(.*\{\n((?:.*\n)*?)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%?(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
# Real operations for each entry of the result: if it is real, and if it is complex.
_ARITHMETIC = {"add": (1, 2), "subtract": (1, 2), "multiply": (1, 6), "divide": (1, 11)}
# The estimate's model of an H100: seconds for a launch and for a wait, and its rates per second.
_LAUNCH, _WAIT, _BYTES, _OPERATIONS = 4e-6, 20e-6, 2.7e12, 20e12
COLLECTIVES = r" (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("


class Counts(NamedTuple):
    """What one run does, if it enters no loop of unknown count and takes no costly branch.

    A loop in a scope named `at_least_once` takes one step.

    Attributes:
      launches: fused kernels, library calls and copies.
      waits: tests of a loop of unknown count, and branches. The host waits for the device at each.
      arithmetic: real additions, multiplications and divisions. An FFT counts as 5 n log2 n.
      traffic: bytes that the launches read and write.
      seconds: an estimate, never a measurement. A launch takes the longest of its overhead, its
        traffic and its arithmetic. An FFT counts as two launches, or four beyond 2^13 points.
    """

    launches: int
    waits: int
    arithmetic: int
    traffic: int
    seconds: float


class _Instruction(NamedTuple):
    name: str
    arrays: list[tuple[str, list[int]]]
    kind: str
    operands: list["_Instruction"]
    options: str

    def option(self, pattern: str) -> str:
        return "".join(re.findall(pattern, self.options)[:1])

    @property
    def size(self) -> int:
        return math.prod(self.arrays[0][1])

    @property
    def bytes(self) -> int:
        return sum(math.prod(s) * int(re.sub(r"\D", "", t) or 8) // 8 for t, s in self.arrays)


def _parse(body: str) -> list[_Instruction]:
    found: dict[str, _Instruction] = {}
    for match in filter(None, map(_INSTRUCTION.match, body.splitlines())):
        name, types, kind, operands, options = match.groups("")
        arrays = [(t, [int(d) for d in s.split(",") if d]) for t, s in _ARRAY.findall(types)]
        inputs = [found[operand] for operand in re.findall(r"%([\w.-]+)", operands)]
        kind = "fusion" if kind == "fusion-start" else kind  # It is the same work, not waited for.
        found[name] = _Instruction(name, arrays, kind, inputs, options)
    return list(found.values())


def count(text: str) -> Counts:
    """Returns the counts of a program, given `compiled.as_text()`."""
    bodies = {name: _parse(body) for _, name, body in _COMPUTATION.findall(text)}

    nothing, wait = np.zeros(5), np.array([0, 1, 0, 0, _WAIT])

    def called(i: _Instruction) -> list[_Instruction]:
        return bodies[i.option(r"(?:calls|to_apply)=%([\w.-]+)")]

    def arithmetic(i: _Instruction) -> float:
        if i.kind == "fusion":
            return sum(map(arithmetic, called(i)))
        if not i.arrays or i.arrays[0][0][0] not in "fc":
            return 0
        is_complex = i.arrays[0][0][0] == "c"
        if i.kind == "fft":
            length = int(i.option(r"fft_length=\{(\d+)"))
            share = 0.5 if "RFFT" in i.options else 1
            return 5 * share * math.log2(length) * max(i.size, i.operands[0].size)
        if i.kind == "reduce":
            return i.operands[0].size * sum(map(arithmetic, called(i)))
        if i.kind == "dot" or "lhs_contracting_dimensions" in i.options:
            axes = re.findall(r"\d+", i.option(r"lhs_contracting_dim\w*\W+?[\[{](.*?)[\]}]"))
            terms = math.prod(i.operands[0].arrays[0][1][int(axis)] for axis in axes)
            return (8 if is_complex else 2) * terms * i.size
        if "triangularSolve" in i.options:
            return (4 if is_complex else 1) * i.operands[0].arrays[0][1][-1] * i.size
        return _ARITHMETIC.get(i.kind, (0, 0))[is_complex] * i.size

    def traffic(i: _Instruction) -> int:
        """An operand that is only sliced, or updated in place, counts by those parts."""
        inside = called(i) if i.kind == "fusion" else [*i.operands, i]
        if i.kind == "fusion" and (phases := [j for j in inside if j.kind == "fusion"]):
            return sum(map(traffic, phases))  # XLA runs a cluster of fusions in one launch.
        inputs = [j for j in inside if j.kind == "parameter"] if i.kind == "fusion" else i.operands
        updates = [j for j in inside if j.kind == "dynamic-update-slice"]

        def read(value: _Instruction) -> int:
            users = (j for j in inside if any(operand is value for operand in j.operands))
            return min(value.bytes, sum(part(j, value) for j in users))

        def part(user: _Instruction, value: _Instruction) -> int:
            if user.kind == "bitcast" and user is not inside[-1]:
                return read(user)
            if user.kind == "dynamic-update-slice" and user.operands[0] is value:
                return 0
            return user.bytes if user.kind in ("slice", "dynamic-slice") else value.bytes

        untouched = sum(j.bytes - j.operands[1].bytes for j in updates)
        return sum(map(read, inputs)) + max(inside[-1].bytes - untouched, 0)

    def one(i: _Instruction) -> np.ndarray:
        if i.kind == "while":
            test, body = (run(i.option(rf"{key}=%([\w.-]+)")) for key in ("condition", "body"))
            trips = i.option(r'known_trip_count":\{"n":"(\d+)')
            if re.search(r'at_least_once\)*/while"', i.options):
                return 2 * (test + wait) + body
            return int(trips) * body if trips else test + wait
        if i.kind == "conditional":
            names = re.findall(r"%([\w.-]+)", i.options.split("control-predecessors")[0])
            return min(map(run, names), key=lambda counts: counts[2]) + wait
        if i.kind in ("call", "async-start"):
            return sum(map(one, called(i)), nothing)
        if i.kind in _FREE or i.kind.endswith("-done"):
            return nothing
        operations, size, passes = arithmetic(i), traffic(i), 1
        if i.kind == "fft":
            passes = 2 if int(i.option(r"fft_length=\{(\d+)")) <= 2**13 else 4
        seconds = max(passes * _LAUNCH, passes * size / _BYTES, operations / _OPERATIONS)
        return np.array([1, 0, operations, size, seconds])

    @functools.cache
    def run(name: str) -> np.ndarray:
        return sum(map(one, bodies[name]), nothing)

    (entry,) = (name for marked, name, _ in _COMPUTATION.findall(text) if marked)
    *counts, seconds = run(entry)
    return Counts(*map(int, counts), seconds)
