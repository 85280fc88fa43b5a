"""Timing on a noisy machine: rivals take turns, and each keeps its best time."""

import ctypes
import functools
import platform
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import signal

Task = Callable[[], Any]


def keep_memory() -> None:
    """Stops glibc from handing memory back. Otherwise page faults are 40% of a long FFT's time."""
    if platform.libc_ver()[0] == "glibc":
        # XLA's threads would have arenas of their own, which hand it back regardless.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def assert_same(ours: Any, theirs: Any, scale: float = 0) -> None:
    """Checks that rivals agree to half their digits, against the largest entry or `scale`."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    tolerance = np.sqrt(np.finfo(ours.dtype).eps) * max(np.abs(theirs).max(), scale)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)


def duel(ours: Task, theirs: Task, scale: float = 0, **options: Any) -> float:
    """Returns our time over theirs, for tasks that must give the same array."""
    assert_same(ours(), theirs(), scale)
    times = race(ours, theirs, **options)
    return times[0] / times[1]


def compiled(f: Callable[..., Any], *args: Any) -> Task:
    """Returns a task that runs the jitted f on arguments that are already on the device."""
    args = jax.device_put(args)
    return functools.partial(jax.jit(f).lower(*args).compile(), *args)


def once(task: Task) -> float:
    """Returns the seconds of one run."""
    start = time.perf_counter()
    jax.block_until_ready(task())
    return time.perf_counter() - start


def race(*tasks: Task, seconds: float = 1.0, rounds: int = 5) -> np.ndarray:
    """Returns each task's best time, over at least so many rounds and so many seconds."""
    best, end = np.full(len(tasks), np.inf), time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < end:
        for i, task in enumerate(tasks):
            first = once(task)
            # A short task runs twice, so that it does not pay for its rival's use of the cache.
            best[i] = min(best[i], first, once(task) if first < 0.02 else first)
        rounds -= 1
    return best


def compile_seconds(f: Callable[..., Any], *args: Any, rounds: int = 3) -> float:
    """Returns the best time to trace, lower and compile f, with empty caches."""

    def attempt() -> float:
        jax.clear_caches()
        return once(lambda: jax.jit(lambda *xs: f(*xs)).lower(*args).compile())

    return min(attempt() for _ in range(rounds))


def operand(n: int, *batch: int, seed: int = 0) -> np.ndarray:
    """Returns a signed power law with constant term 1, on which every op stays in range."""
    x = np.random.default_rng(seed).uniform(-0.5, 0.5, (*batch, n)) / (1 + np.arange(n))
    x[..., 0] = 1
    return x


def unit(n: int) -> Task:
    """Returns the task whose time is F(n)."""
    return functools.partial(signal.fftconvolve, operand(n), operand(n, seed=1))


def plain_product(x: jax.Array, y: jax.Array) -> jax.Array:
    """The three-FFT product that one would write by hand."""
    n, fft = x.shape[-1], jax.numpy.fft
    return fft.irfft(fft.rfft(x, 2 * n) * fft.rfft(y, 2 * n))[..., :n]


def header(*titles: str) -> None:
    """Starts a Markdown table."""
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: Any) -> None:
    """Prints a row of a table, with two significant digits from 0.01 to 100."""

    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:.0f}" if cell >= 9.95 else f"{cell:#.2g}"

    print("|", " | ".join(map(text, cells)), "|", flush=True)
