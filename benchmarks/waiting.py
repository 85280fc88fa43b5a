"""How long users wait for the compiler."""

import functools
import json
import pathlib
import re
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

import jaxseries as js
from benchmarks.commits import ROOT, python
from benchmarks.programs import EAGER, EXPANSIONS, ONE_OP, PROGRAMS
from benchmarks.timing import assert_same, compiled, duel, header, once, operand, race, row


def _example(trees: list[pathlib.Path], name: str, *flags: str) -> tuple[np.ndarray, list[str]]:
    """Returns each tree's best time of three for its own example, and what that prints."""
    runs = [python(tree, tree / "examples" / name, *flags) for tree in trees * 3]
    seconds, outputs = zip(*runs, strict=True)
    return np.reshape(seconds, (3, -1)).min(0), list(outputs[: len(trees)])


def mandelbrot(*others: pathlib.Path) -> None:
    """The whole process of the Mandelbrot example, at 2^20 terms."""
    (ours, *theirs), outputs = _example([ROOT, *others], "mandelbrot_area.py", "--log2-terms=20")
    area, *their_areas = (float(output.split()[-3]) for output in outputs)
    for other in their_areas:
        assert_same(area, other)
    header("seconds", *["over that commit"] * len(others))
    row(ours, *(ours / seconds for seconds in theirs))


def _time_programs(names: Iterable[str], others: Sequence[pathlib.Path]) -> None:
    trees, ratios = [ROOT, *others], ["first call, over that commit", "warm call, over that commit"]
    header("program", "first call, s", "warm call, ms", *ratios * len(others))
    for name in names:
        rounds: list[list] = []
        for _ in range(3):  # Each tree keeps its best.
            outputs = (python(tree, "-m", "benchmarks.programs", name)[1] for tree in trees)
            rounds.append(list(map(json.loads, outputs)))
        for run in rounds[0][1:]:
            assert_same(rounds[0][0][2], run[2])
        ours, *theirs = np.min([[run[:2] for run in runs] for runs in rounds], 0)
        row(name, ours[0], 1e3 * ours[1], *(ratio for other in theirs for ratio in ours / other))


def first_expansions(*others: pathlib.Path) -> None:
    """Taylor mode and the solvers: trace, compile and run in a new process."""
    _time_programs(EXPANSIONS, others)


def first_calls(*others: pathlib.Path) -> None:
    """Trace, compile and run in a new process."""
    _time_programs(ONE_OP | EAGER | PROGRAMS, others)
    for name in ("insurance_loss.py", "archimedean_copula.py", "population_counts.py"):
        (ours, *theirs), outputs = _example([ROOT, *others], name)
        untimed = {re.sub(r" in [\d.]+ s", "", output) for output in outputs}
        assert len(untimed) == 1, f"The numbers of {name} differ."
        cells = (cell for seconds in theirs for cell in (ours / seconds, "-"))
        row(f"`{name}`, the whole process", ours, "-", *cells)


def eager() -> None:
    """Calls outside jit."""
    header("outside `jit`", "")
    x = jnp.asarray(operand(16))
    tasks = (lambda: js.mul(x, x, n=31)), (lambda: jnp.convolve(x, x))
    assert_same(*(task() for task in tasks))
    repeated = (lambda task=task: [task() for _ in range(200)] for task in tasks)
    ours, theirs = race(*repeated)
    row("warm `mul` of 16 terms, over `jnp.convolve`", ours / theirs)

    long = operand(21_000)
    for name in ("sqr", "exp"):
        f = getattr(js, name)
        first, *later = (once(functools.partial(f, long[:n])) for n in range(20_000, 20_010))
        row(f"`{name}` at a new length near 20,000, over the first call", max(later) / first)
        # This length is rounded up the most.
        x = jax.device_put(long[:18_433])
        ratio = duel(functools.partial(f, x), compiled(f, x))
        row(f"warm `{name}` of 18,433 terms, over the same under `jit`", ratio)

    x = jax.device_put(long[:20_000])
    exponents = np.linspace(-2, 2, 1000).tolist()
    row(
        "seconds for `pow` of 20,000 terms, 1,000 exponents",
        _each(lambda p: js.pow(x, p), exponents),
    )
    lengths = range(40, 20_001, 40)
    row(
        "seconds for `exp` at 500 lengths, up to 20,000", _each(lambda n: js.exp(long[:n]), lengths)
    )


def _each(f: Callable[..., jax.Array], values: Iterable[float]) -> float:
    return sum(once(functools.partial(f, value)) for value in values)
