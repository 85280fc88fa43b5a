"""What the default method costs."""

import functools

import jax
import numpy as np

import jaxseries as js
from benchmarks import families
from benchmarks.timing import compile_seconds, compiled, duel, header, row

# Direct sums over the whole of these shapes are quadratic, and take minutes at 2^20 terms.
_SLOW = ("wide bell", "two bumps", "every third")


def _problems(n: int) -> dict[str, dict[str, tuple[np.ndarray, ...]]]:
    shapes, signs = families.shapes(n), np.random.default_rng(1).choice([-1.0, 1.0], (2, n))
    pairs = {name: (x, np.append(x[1:], 0)) for name, x in shapes.items()}
    signed = {f"{name}, signed": tuple(signs * pairs[name]) for name in ("flat", "power law")}
    return {
        name: {
            "mul": (x, y),
            "inv": (families.renewal(x),),
            "exp": (families.compound_poisson(x, 5),),
        }
        for name, (x, y) in (signed | pairs).items()
    }


def shapes() -> None:
    """Time over method="fft" and over method="direct", by the shape of the coefficients."""
    ops, short, long = ("mul", "inv", "exp"), _problems(2**16), _problems(2**20)
    header(
        "coefficients", *(f"{op}, 2^{k}" for k in (16, 20) for op in ops), "worst over direct, 2^16"
    )

    @functools.cache
    def program(op: str, method: str) -> object:
        return jax.jit(functools.partial(getattr(js, op), method=method))

    def ratio(op: str, xs: tuple[np.ndarray, ...], rival: str) -> float:
        tasks = [functools.partial(program(op, m), *jax.device_put(xs)) for m in ("auto", rival)]
        # An FFT's noise follows its operands, which can dwarf their truncated product.
        scale = np.abs(xs).max(-1).prod() if (op, rival) == ("mul", "fft") else 0
        return duel(*tasks, scale=scale, seconds=0.5, rounds=2)

    for name in short:
        first = [ratio(op, short[name][op], "fft") for op in ops]
        second = ["-" if name in _SLOW else ratio(op, long[name][op], "fft") for op in ops]
        row(name, *first, *second, max(ratio(op, short[name][op], "direct") for op in ops))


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
