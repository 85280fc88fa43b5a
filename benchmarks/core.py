"""The core functions with method="fft", and short series with the default method."""

import functools
import pathlib
import subprocess
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal

import jaxseries as js
from benchmarks import peers
from benchmarks.timing import (
    compile_seconds,
    compiled,
    header,
    operand,
    plain_product,
    race,
    row,
    unit,
)

OPS = {"mul": 2, "inv": 1, "div": 2, "log": 1, "exp": 1}


def problem(name: str, n: int) -> tuple[Callable[..., jax.Array], list[np.ndarray]]:
    """Returns an op with method="fft", and its operands."""
    f = functools.partial(getattr(js, name), method="fft")
    return f, [operand(n, seed=seed) for seed in range(OPS.get(name, 1))]


def with_gradient(f: Callable[..., jax.Array]) -> Callable[..., object]:
    """Returns the value, and the pullback of a dense cotangent to every operand."""

    def both(*xs: jax.Array) -> object:
        value, pull = jax.vjp(f, *xs)
        return value, pull(value)

    return both


def speed() -> None:
    """Time in F, the gradient's cost, and compile time."""
    header(
        "op",
        "F at 2^14",
        "F at 2^20",
        "FLINT, F at 2^14",
        "with gradient, 2^14",
        "with gradient, 2^20",
        "compile",
    )
    for name in OPS:
        times = []
        for n in (2**14, 2**20):
            f, xs = problem(name, n)
            tasks = unit(n), compiled(f, *xs), compiled(with_gradient(f), *xs)
            times.append(race(*tasks, seconds=3, rounds=15))
        slower = compile_seconds(f, *xs) / compile_seconds(plain_product, xs[0], xs[0])
        # A slow rival would leave the others few turns, so it has its own race.
        rival = race(unit(2**14), *peers.flint_tasks(name, *problem(name, 2**14)[1]))
        flint = rival[1] / rival[0] if peers.flint else "-"
        row(name, *(t[1] / t[0] for t in times), flint, *(t[2] / t[1] for t in times), slower)


def lengths() -> None:
    """Time per term, over that at the nearest power of two."""
    pairs = ((2**16 + 1, 2**16), (100_003, 2**17), (10**6, 2**20))
    header("op", *(f"{n:,} terms" for n, _ in pairs))
    for name in ("mul", "div", "exp"):
        ratios = []
        for pair in pairs:
            odd, even = race(
                *(compiled(f, *xs) for f, xs in (problem(name, n) for n in pair)), rounds=9
            )
            ratios.append(odd / pair[0] / (even / pair[1]))
        row(name, *ratios)


def short() -> None:
    """Batches of short series, and short denominators."""
    header("16,384 series", "times faster than jet, 8 terms", "32 terms")
    for name, plain in {"mul": jnp.multiply, "exp": jnp.exp, "log": jnp.log}.items():
        ratios = []
        for n in (8, 32):
            xs = [operand(n, 16384, seed=seed) for seed in range(OPS[name])]
            ours, theirs = race(
                compiled(getattr(js, name), *xs), compiled(peers.by_jet(plain), *xs)
            )
            ratios.append(theirs / ours)
        row(name, *ratios)

    header("short denominators", "")
    a, b = operand(2**20), operand(9)
    ours, theirs = race(
        compiled(functools.partial(js.div, n=len(a)), a, b), lambda: signal.lfilter([1], b, a)
    )
    row("2^20 terms by 9: time over `scipy.signal.lfilter`", ours / theirs)
    a, b = operand(10**5), operand(1000)
    for name, divide in {
        "js.div": functools.partial(js.div, n=len(a)),
        "scan": peers.divide_by_scan,
    }.items():
        program = jax.jit(with_gradient(divide)).lower(a, b).compile()
        megabytes = program.memory_analysis().temp_size_in_bytes / 1e6
        row(f"10^5 terms by 1000: temporary MB for the gradient, `{name}`", megabytes)


def long() -> None:
    """2^24 terms."""
    header("op", "time per term at 2^24, over 2^20", "peak memory at 2^24, over one operand")
    for name in ("mul", "exp"):
        small, large = (compiled(f, *xs) for f, xs in (problem(name, n) for n in (2**20, 2**24)))
        times, memory = race(small, large, rounds=3), large.func.memory_analysis()
        peak = (
            memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        )
        row(name, times[1] / times[0] / 16, peak / (8 * 2**24))


def mandelbrot() -> None:
    """The whole process of the Mandelbrot example, at 2^20 terms."""
    script = pathlib.Path(__file__).parents[1] / "examples" / "mandelbrot_area.py"
    command = [sys.executable, script, "--log2-terms=20"]
    f, seconds = race(unit(2**20), lambda: subprocess.check_output(command), rounds=3)
    header("seconds", "F")
    row(seconds, seconds / f)
