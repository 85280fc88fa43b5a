"""How long users wait for the compiler."""

import contextlib
import functools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jaxseries as js
from benchmarks.programs import PROGRAMS
from benchmarks.timing import assert_same, compiled, duel, header, once, operand, race, row

_ROOT = pathlib.Path(__file__).parents[1]
_BASELINE = "4136157"


def _python(tree: pathlib.Path, folder: str, *args: object) -> tuple[float, str]:
    """Returns the seconds and the output of a new process that imports jaxseries from `tree`."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(tree)}
    command = [sys.executable, *map(str, args)]
    output = subprocess.check_output(command, env=environment, cwd=folder, text=True)
    return time.perf_counter() - start, output


@contextlib.contextmanager
def _baseline() -> Iterator[str]:
    """Yields a folder that holds the earlier commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", _BASELINE], cwd=_ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield folder


def mandelbrot() -> None:
    """The whole process of the Mandelbrot example, at 2^20 terms. Needs a git clone."""
    with _baseline() as folder:
        script, trees = "examples/mandelbrot_area.py", (_ROOT, pathlib.Path(folder))
        runs = [_python(t, folder, t / script, "--log2-terms=20") for t in trees * 3]
    assert_same(*(float(output.split()[-3]) for _, output in runs[:2]))
    ours, theirs = np.reshape([seconds for seconds, _ in runs], (-1, 2)).min(0)
    header("seconds", f"over commit {_BASELINE}")
    row(ours, ours / theirs)


def first_calls() -> None:
    """Trace, compile and run in a new process, beside an earlier commit. Needs a git clone."""
    header("program", "seconds", f"over commit {_BASELINE}", "run time, over that commit")
    with _baseline() as folder:
        trees = _ROOT, pathlib.Path(folder)
        for name in PROGRAMS:
            runs: list[list] = []
            # Up to five rounds, of which each side keeps its best.
            while len(runs) < 10 and sum(run[0] for run in runs) < 45:
                script = _ROOT / "benchmarks" / "programs.py"
                runs += [json.loads(_python(tree, folder, script, name)[1]) for tree in trees]
            assert_same(runs[0][2], runs[1][2])
            ours, theirs = np.array([run[:2] for run in runs]).reshape(-1, 2, 2).min(0)
            row(name, ours[0], *(ours / theirs))
        script = trees[1] / "examples" / "insurance_loss.py"
        seconds, outputs = zip(*(_python(t, folder, script) for t in trees * 3), strict=True)
        assert len(set(outputs)) == 1, "The example's numbers differ."
        ours, theirs = np.reshape(seconds, (-1, 2)).min(0)
        row("that commit's `insurance_loss.py`, the whole process", ours, ours / theirs, "-")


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
