"""What the H100 compiler makes of the kernels. It needs that compiler, but no device."""

import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxseries as js
from benchmarks import hlo, offline
from benchmarks.peers import divide_by_scan
from benchmarks.timing import header, plain_product, row

# The shape of the result, and the length of the last operand.
SHAPES = {
    "16384 x 32": ((16384, 32), 32),
    "4096 x 256": ((4096, 256), 256),
    "64 x 2^16": ((64, 2**16), 2**16),
    "2^20": ((2**20,), 2**20),
    "2^27": ((2**27,), 2**27),
    "9 taps into 2^24": ((2**24,), 9),
}
# Each op, and how many operands it has.
_OPS: dict[str, tuple[Callable[..., Any], int]] = {
    "mul": (js.mul, 2),
    "div": (js.div, 2),
    "log": (js.log, 1),
    "exp": (js.exp, 1),
    "sqrt": (js.sqrt, 1),
    "pow": (lambda x, **options: js.pow(x, -0.7, **options), 1),
}
# Shapes on both sides of the cutoffs in `ParallelSolves`, each with the length of the divisor.
_NEAR_CUTOFFS = (
    ((4096,), 4096),
    ((8192,), 8192),
    ((16384,), 16384),
    ((4096, 256), 256),
    ((4096, 512), 512),
    ((512,), 9),
    ((4096,), 9),
)


def program(name: str, shape: str, method: str, gradient: bool = False) -> tuple[Any, ...]:
    """Returns an op, or with its `gradient` the sum of its squares, and its operands' shapes."""
    (*batch, n), taps = SHAPES[shape]
    op, operands = _OPS[name]
    f: Callable[..., Any] = functools.partial(op, n=n, method=method)
    shapes = [(*batch, n), (*batch, taps)][-operands:]
    both = jax.value_and_grad(
        lambda *xs: jnp.square(jnp.abs(f(*xs))).sum(), tuple(range(len(shapes)))
    )
    return both if gradient else f, *shapes


def over_result(size: int, shape: str, dtype: Any = np.float32) -> float:
    """Returns a number of bytes over the size of the result."""
    return float(size / (np.prod(SHAPES[shape][0]) * np.dtype(dtype).itemsize))


def temporaries(compiled: jax.stages.Compiled, shape: str, dtype: Any = np.float32) -> float:
    """Returns the temporary memory over the size of the result."""
    return over_result(compiled.memory_analysis().temp_size_in_bytes, shape, dtype)


def over_recurrence(counts: hlo.Counts, shape: str) -> float:
    """Returns the arithmetic over that of the textbook loop: two operations for each term."""
    (*batch, n), taps = SHAPES[shape]
    return float(counts.arithmetic / (np.prod(batch) * taps * (2 * n - taps)))


def mandelbrot_bytes(log2_terms: int) -> int:
    """Bounds the device memory of the example: what it keeps, and the most that a step takes."""
    example = importlib.import_module("examples.mandelbrot_area")
    size, levels = 2 ** (log2_terms - 1), log2_terms
    steps = (
        (lambda u, v, *numbers: example.residual(u, v, *(x.astype(int) for x in numbers)), 2, 2),
        (lambda *xs: example.update(*xs[:3], xs[3].astype(int)), 3, 1),
    )

    def need(f: Callable[..., Any], arrays: int, numbers: int) -> int:
        shapes = [(size,)] * arrays + [()] * numbers
        memory = offline.compile_for("gpu", f, *shapes, dtype=np.float64).memory_analysis()
        return memory.temp_size_in_bytes + memory.output_size_in_bytes

    # The doubling before the last keeps the most: four arrays of half the size for each level.
    return (2 * levels + 10) * 8 * size + max(need(*step) for step in steps)


def counts() -> None:
    """Counts of float32 programs compiled for an H100. No time here is measured on one."""
    titles = "launches", "host waits", "arithmetic over the recurrence", "traffic", "temporaries"
    header("shape", "program", *titles, "estimated ms", "seconds to compile")

    def show(shape: str, title: str, f: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
        start = time.perf_counter()
        compiled = offline.compile_for("gpu", f, *shapes, dtype=np.float32)
        seconds, found = time.perf_counter() - start, hlo.count(compiled.as_text())
        traffic = over_result(found.traffic, shape)
        ratios = over_recurrence(found, shape), traffic, temporaries(compiled, shape)
        row(shape, title, found.launches, found.waits, *ratios, 1e3 * found.seconds, seconds)

    for shape, (result, _) in SHAPES.items():
        operands = program("div", shape, "fft")[1:]
        show(shape, "three FFTs", plain_product, *operands)
        if result[-1] <= 2**20:  # XLA takes minutes to compile a longer scan.
            scan = jax.vmap(divide_by_scan) if len(result) > 1 else divide_by_scan
            show(shape, "div by scan", scan, *operands)
        for name in _OPS:
            show(shape, name, *program(name, shape, "auto"))
        for name in ("mul", "div"):
            show(shape, f"{name}, fft", *program(name, shape, "fft"))
        for name in ("div", "exp"):
            show(shape, f"{name}, with gradient", *program(name, shape, "auto", True))
    print(f"\nThe Mandelbrot example needs {mandelbrot_bytes(27) / 1e9:.0f} GB at 2^27 terms.")


def estimates() -> None:
    """Estimated ms of a float32 quotient on an H100, by each of its plans. None is measured."""
    # The other sections also run on commits that do not have these modules.
    from jaxseries._kernels.functions import quotient
    from jaxseries._kernels.plan.platforms import GPU

    plans = {
        "substitution": GPU.changed(parallel={"max_triangles": 2**30, "max_blocks": 2**30}),
        "the CPU's algorithm": GPU.changed(parallel={"is_used": False}),
        "Newton or scan": GPU.changed(parallel={"max_triangles": 1, "max_blocks": 1}),
        "as chosen": GPU,
    }
    header("shape", "taps", *plans)
    for shape, taps in _NEAR_CUTOFFS:
        milliseconds = []
        for plan in plans.values():
            f = functools.partial(quotient.divide, n=shape[-1], method="auto", plan=plan)
            compiled = offline.compile_for("gpu", f, shape, (*shape[:-1], taps), dtype=np.float32)
            milliseconds.append(1e3 * hlo.count(compiled.as_text()).seconds)
        row(" x ".join(map(str, shape)), taps, *milliseconds)
