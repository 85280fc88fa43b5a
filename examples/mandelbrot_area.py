"""Bounds the area of the Mandelbrot set, from millions of terms of its exterior map.

The map is w f(1/w), with f = 1 - z/2 + z^2/8 - ..., and N terms bound the area by
pi sum_(k<N) (1 - k) f_k^2. With u_0 = f and s_i = 2^(i+1) - 1, the iteration c -> c^2 + c reads

    u_(i+1) = u_i^2 + z^(s_i) u_0,   where u_i = 1 + O(z^(s_i)).

Running that forward is unstable, so every u_i is an unknown, and one linear solve doubles the
known terms of them all.

The published bounds are from github.com/girving/mandelbrot, and from Bittner et al.,
arXiv:1410.1212, as quoted there.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import jax
import numpy as np

import jaxseries as js

jax.config.update("jax_enable_x64", True)

PUBLISHED = {
    2**2: "2.699806186678728564",
    2**4: "2.308922157473564944",
    2**8: "1.979385924615547984",
    2**12: "1.834655732626155658",
    2**16: "1.753375772356926300",
    2**18: "1.726163784541790700",
    1_000_000: "1.70393",
    2**20: "1.703279867134997773",
    2**22: "1.685865115638091231",
    5_000_000: "1.68288",
    2**23: "1.676454088173227014",
    2**27: "1.651587035834859458",
}


def window(x: np.ndarray, start: int, length: int) -> np.ndarray:
    """Returns `length` coefficients from `start` on, with zeros beyond either end of x."""
    out, part = np.zeros(length), x[max(start, 0) : max(start + length, 0)]
    out[max(-start, 0) :][: len(part)] = part
    return out


def double(u: list[np.ndarray], size: int) -> list[np.ndarray]:
    """Takes the m known terms of each u_i to 2m. Operands are padded to `size`.

    The new terms d_i solve 2 u_i d_i + z^(s_i) d_0 - d_(i+1) = -r_i modulo z^m, where r_i is the
    upper half of u_i^2 + z^(s_i) u_0, and the top level's d is 0.
    """
    m = len(u[0])

    def apply(f, *xs: np.ndarray, n: int = size) -> np.ndarray:
        padded = (x if len(x) == size else window(x, 0, size) for x in xs)
        return np.asarray(f(*padded, n=n, method="fft"))

    u = [*u, window(np.ones(1), 0, m)]
    # Sweep down with d_i = a_i + b_i d_0, and close with one division.
    a, b, sweep = np.zeros(m), np.zeros(m), []
    for i in reversed(range(len(u))):
        progress(f"{2 * m} terms: level {i}")
        shift = 2 ** (i + 1) - 1
        r = apply(js.sqr, u[i], n=2 * size)[m : 2 * m] + window(u[0], m - shift, m)
        half = apply(js.inv, u[i])[:m] / 2
        a = apply(js.mul, a - r, half)[:m]
        b = apply(js.mul, b, half)[:m] - window(half, -shift, m)
        sweep.append((a, b))
    first = apply(js.mul, a, apply(js.inv, window(np.ones(1), 0, m) - b))[:m]
    for i in range(len(u)):
        a, b = sweep.pop()
        u[i] = np.concatenate([u[i], a + apply(js.mul, b, first)[:m]])
    return u


def doublings(log2_terms: int) -> Iterator[np.ndarray]:
    """Yields 2, 4, 8, ... terms of f."""
    # Each size costs a compilation, so the short steps share a few sizes.
    top = log2_terms - 1
    sizes = [2**k for k in (min(top, 14), *range(17, top), top)]
    u: list[np.ndarray] = [np.array([1, -0.5])]
    yield u[0]
    for k in range(1, log2_terms):
        u = double(u, min(size for size in sizes if size >= 2**k))
        yield u[0]


def progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"{text}\033[K\r", end="", file=sys.stderr, flush=True)


def area_bound(f: np.ndarray) -> float:
    return float(np.pi * np.sum((1 - np.arange(len(f))) * f**2))


def plot(path: str, f: np.ndarray) -> None:
    """Draws the image of the unit circle."""
    from matplotlib.figure import Figure  # Only needed here.

    points = max(4 * len(f), 4096) if len(f) <= 2**18 else len(f)
    curve = np.fft.rfft(f, points) * np.exp(2j * np.pi / points * np.arange(points // 2 + 1))
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    for half in (curve, curve.conj()):
        axes.plot(half.real, half.imag, "k", linewidth=0.3)
    axes.set(aspect="equal", title=f"{len(f):,} terms: area below {area_bound(f):.6f}")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--log2-terms", type=int, default=18, help="from 1 to 30 (default 18)")
    parser.add_argument("--save", help="save the coefficients to this .npy file")
    parser.add_argument("--plot", help="save a picture of the boundary to this file")
    args = parser.parse_args()
    if not 1 <= args.log2_terms <= 30:
        parser.error(f"--log2-terms must be from 1 to 30, not {args.log2_terms}")

    start = time.perf_counter()
    print(f"{'terms':>10}  {'area bound':17}  {'published':20}  seconds")
    for f in doublings(args.log2_terms):
        progress("")
        for n in [*(n for n in PUBLISHED if len(f) // 2 < n < len(f)), len(f)]:
            bound, seconds = area_bound(f[:n]), time.perf_counter() - start
            print(f"{n:10}  {bound:.15f}  {PUBLISHED.get(n, ''):20}  {seconds:7.1f}", flush=True)
    if args.save:
        np.save(args.save, f)
    if args.plot:
        plot(args.plot, f)


if __name__ == "__main__":
    main()
