"""The core functions, long and short."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal

import jaxseries as js
from benchmarks import peers
from benchmarks.timing import (
    Task,
    assert_same,
    compile_seconds,
    compiled,
    duel,
    header,
    operand,
    race,
    row,
    unit,
)

OPS = {"mul": 2, "inv": 1, "div": 2, "log": 1, "exp": 1}


def problem(
    name: str, n: int, method: str = "fft"
) -> tuple[Callable[..., jax.Array], list[np.ndarray]]:
    """Returns an op and its operands."""
    f = functools.partial(getattr(js, name), method=method)
    return f, [operand(n, seed=seed) for seed in range(OPS.get(name, 1))]


def with_gradient(f: Callable[..., jax.Array]) -> Callable[..., object]:
    """Returns the value, and the pullback of a dense cotangent to every operand."""

    def both(*xs: jax.Array) -> object:
        value, pull = jax.vjp(f, *xs)
        return value, pull(value)

    return both


def speed() -> None:
    """Time in F, the gradient's cost, and FLINT beside the default method."""
    columns = (
        f"{what}, 2^{k}" for what in ('"fft", F', "default, F", "gradient") for k in (14, 20)
    )
    header("op", *columns, "default, times faster than FLINT", "compile, s")
    for name in OPS:
        ratios = []
        for n in (2**14, 2**20):
            (fft, xs), (auto, _) = problem(name, n), problem(name, n, "auto")
            tasks = unit(n), *(compiled(f, *xs) for f in (fft, auto, with_gradient(auto)))
            assert_same(tasks[1](), tasks[0]()[:n] if name == "mul" else tasks[2]())
            assert_same(tasks[1](), tasks[2]())
            f, *times = race(*tasks, seconds=2, rounds=7)
            ratios.append([times[0] / f, times[1] / f, times[2] / times[1]])
        seconds = compile_seconds(auto, *xs, rounds=2)
        # A slow rival would leave the others few turns, so it has its own race.
        xs = problem(name, 2**14)[1]
        ours, flint = race(task := compiled(auto, *xs), peers.by_flint(name, xs, task))
        row(name, *np.transpose(ratios).ravel(), flint / ours, seconds)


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
    """Batches of short series, and short denominators. Needs a C compiler."""
    plain = {"mul": jnp.multiply, "inv": jnp.reciprocal, "log": jnp.log, "exp": jnp.exp}
    columns = [("C", n) for n in (8, 24, 96)] + [("jet", n) for n in (4, 8, 16, 32)]
    header("16,384 series, time", *(f"over {peer}, {n} terms" for peer, n in columns))
    for name, f in plain.items():
        ratios = []
        for peer, n in columns:
            xs = [operand(n, 16384, seed=seed) for seed in range(OPS[name])]
            ours, orders = compiled(getattr(js, name), *xs), [list(x.T.copy()) for x in xs]
            theirs = peers.by_c(name, xs) if peer == "C" else compiled(peers.by_jet(f), *orders)
            assert_same(ours(), theirs() if peer == "C" else np.stack(theirs(), -1))
            ratios.append(np.divide(*race(ours, theirs, seconds=2)))
        row(name, *ratios)

    header("short denominators", "")
    a, b = operand(2**20), operand(9)
    ours = compiled(functools.partial(js.div, n=len(a)), a, b)
    ratio = duel(ours, lambda: signal.lfilter([1], b, a))
    row("2^20 terms by 9: time over `scipy.signal.lfilter`", ratio)
    a, b = operand(10**5), operand(1000)
    rivals = {"js.div": functools.partial(js.div, n=len(a)), "scan": peers.divide_by_scan}
    tasks = [compiled(with_gradient(divide), a, b) for divide in rivals.values()]
    assert_same(*(np.concatenate(jax.tree.leaves(task())) for task in tasks))
    for name, task in zip(rivals, tasks, strict=True):
        megabytes = task.func.memory_analysis().temp_size_in_bytes / 1e6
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


def filters() -> None:
    """The value and gradient of a batch of float32 filters, over a ratio of FFTs."""
    n, (b, a) = 2**14, (operand(1025, 128, seed=seed).astype(np.float32) for seed in (0, 1))
    # The ratio wraps around, so it is the same series only if the response has died out.
    a[:, 1:] *= 0.3
    weights = np.random.default_rng(2).normal(size=(128, n)).astype(np.float32)

    def wrapped(b: jax.Array, a: jax.Array) -> jax.Array:
        return jnp.fft.irfft(jnp.fft.rfft(b, n) / jnp.fft.rfft(a, n))

    def task(divide: Callable[..., jax.Array]) -> Task:
        def both(b: jax.Array, a: jax.Array, weights: jax.Array) -> object:
            value, pull = jax.vjp(divide, b, a)
            return value, pull(weights)

        return compiled(both, b, a, weights)

    ours, theirs = task(functools.partial(js.div, n=n, method="fft")), task(wrapped)
    assert_same(ours()[0], theirs()[0])
    header("128 filters of order 1,024 into 16,384 terms", "")
    row('"fft", over the ratio', np.divide(*race(ours, theirs, seconds=5)))
