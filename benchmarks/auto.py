"""What the default method costs."""

import functools
import re
from collections.abc import Callable

import jax
import numpy as np

import jaxseries as js
from benchmarks import families
from benchmarks.timing import compile_seconds, compiled, duel, header, row

_OPS = "mul", "inv", "exp"
# The first pattern that matches a family's name gives its group.
_GROUPS = {
    "flat, power law, geometric": "flat|power law|lognormal|geometric",
    "light tails": "light tail|1/k!",
    "two bumps": "two bumps",
    "bells": "bell|bump",
    "combs": r"every third|multiples of \d+$|odd",
    "several residues, or an offset": "modulo| or ",
    "sparse, or in runs": "",
}
# Their solves are still quadratic, and would take minutes at 2^20 terms.
_SLOW = "several residues, or an offset"


def _groups(n: int) -> dict[str, list[np.ndarray]]:
    groups: dict[str, list[np.ndarray]] = {name: [] for name in _GROUPS}
    for name, x in (families.shapes(n) | families.bells(n) | families.gapped(n)).items():
        groups[next(g for g, pattern in _GROUPS.items() if re.search(pattern, name))].append(x)
    return groups


@functools.cache
def _program(op: str, method: str) -> Callable[..., jax.Array]:
    return jax.jit(functools.partial(getattr(js, op), method=method))


def _over_fft(op: str, x: np.ndarray, signed: bool) -> float:
    x, y = x * np.random.default_rng(1).choice([-1.0, 1.0] if signed else [1.0], (2, len(x)))
    xs = {"mul": (x, y), "inv": (families.renewal(x),), "exp": (families.compound_poisson(x, 5),)}
    tasks = [functools.partial(_program(op, m), *jax.device_put(xs[op])) for m in ("auto", "fft")]
    # An FFT's noise follows its operands, which can dwarf their truncated product.
    scale = np.abs(x).max() ** 2 if op == "mul" else 0
    return duel(*tasks, scale=scale, seconds=0.3, rounds=2)


def shapes() -> None:
    """Time over method="fft", by the shape of the coefficients: the median, and the worst."""
    groups = {k: _groups(2**k) for k in (16, 20)}
    columns = [(k, op, False) for k in groups for op in _OPS] + [(16, op, True) for op in _OPS[:2]]
    header("coefficients", *(f"{op}{', signed' * signed}, 2^{k}" for k, op, signed in columns))

    def cell(name: str, k: int, op: str, signed: bool) -> str:
        if name == _SLOW and k == 20 and op != "mul":
            return "-"
        ratios = [_over_fft(op, x, signed) for x in groups[k][name]]
        return f"{np.median(ratios):.1f} ({max(ratios):.1f})"

    for name in _GROUPS:
        row(name, *(cell(name, *column) for column in columns))


def overheads() -> None:
    """Zero padding, vmap, compile time, and the direct product."""
    header("default method", "")
    padded = np.pad([-5.0, 5.0], (0, 2**20 - 2))
    tasks = (compiled(functools.partial(js.exp, method=m), padded) for m in ("auto", "fft"))
    row('`exp([-5, 5])` padded to 2^20 terms, over "fft"', duel(*tasks))
    sizes = families.shapes(2**14)["power law"]
    rows = jax.device_put(
        np.stack([families.compound_poisson(sizes, m) for m in np.linspace(4, 6, 64)])
    )
    for name, f in {"sqr": js.sqr, "exp": js.exp}.items():
        each = list(rows)
        ratio = duel(compiled(jax.vmap(f), rows), lambda f=f, each=each: [f(x) for x in each])
        row(f"`vmap({name})` over 64 rows of 2^14 terms, over 64 calls", ratio)
    for name, xs in {"mul": (padded, padded), "inv": (padded,), "exp": (padded,)}.items():
        auto, fft = (
            compile_seconds(functools.partial(getattr(js, name), method=m), *xs, rounds=2)
            for m in ("auto", "fft")
        )
        row(f'compile time of `{name}` at 2^20 terms, over "fft"', auto / fft)
    x = families.shapes(2**16)["flat"]
    direct = compiled(functools.partial(js.mul, n=2 * len(x) - 1, method="direct"), x, x)
    row('"direct" at 2^16 terms, over `np.convolve`', duel(direct, lambda: np.convolve(x, x)))
