"""Device checks and benchmarks for a GPU or TPU."""

import functools
import unittest

import jax
import numpy as np

import jaxseries as js
from benchmarks import peers
from benchmarks.timing import assert_same, compiled, header, operand, plain_product, race, row
from jaxseries import testing

_CHECKED = {"mul": 2, "div": 2, "log": 1, "exp": 1, "sqrt": 1, "sin": 1, "tanh": 1, "arctan": 1}


def check(dtype: type) -> None:
    """Compares values and gradients with the CPU's, for every kernel and method."""
    for name, count in _CHECKED.items():
        for n, method in ((30, "auto"), (20_000, "auto"), (20_000, "fft"), (3000, "direct")):
            f = functools.partial(getattr(js, name), method=method)
            testing.assert_devices_agree(
                f, *(operand(n, 2, seed=i).astype(dtype) for i in range(count))
            )
        several = (js.MultiSeries(operand(924, 2, seed=i).astype(dtype), 6) for i in range(count))
        testing.assert_devices_agree(getattr(js, name), *several)
        print(f"{name} agrees with the CPU in {dtype.__name__}", flush=True)


def measure(dtype: type) -> None:
    """Times the ops beside a plain FFT product and, where that is bearable, a scan."""
    header(dtype.__name__, "method", "ms", "over a plain FFT product", "times faster than a scan")
    for name, batch, n in (("mul", (), 2**24), ("div", (512,), 2**14), ("exp", (), 2**24)):
        x, y = (operand(n, *batch, seed=seed).astype(dtype) for seed in range(2))
        xs, methods = (x, y)[: _CHECKED[name]], ("fft", "auto")
        tasks = [compiled(functools.partial(getattr(js, name), method=m), *xs) for m in methods]
        tasks.append(compiled(plain_product, x, y))
        assert_same(tasks[0](), tasks[2 if name == "mul" else 1]())
        *times, plain = race(*tasks)
        scan = None
        if name == "div" and jax.default_backend() != "cpu":
            rival = compiled(jax.vmap(peers.divide_by_scan), x, y)
            assert_same(tasks[1](), rival())
            (scan,) = race(rival, rounds=2)
        for method, seconds in zip(methods, times, strict=True):
            row(
                f"{name} {x.shape}",
                method,
                1e3 * seconds,
                seconds / plain,
                scan / seconds if scan else "-",
            )


def accelerator() -> None:
    """Runs on JAX's default device."""
    for dtype in (np.float32, np.float64):
        try:
            check(dtype)
        except unittest.SkipTest as skip:
            print(f"\nSkipped the checks, and timing the CPU. {skip}")
        measure(dtype)
