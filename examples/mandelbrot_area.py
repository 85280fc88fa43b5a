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
import jax.numpy as jnp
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


@jax.jit
def window(x: jax.Array, start: int, length: int) -> jax.Array:
    """Returns `length` coefficients from `start` on, in zeros to the size of x. Both are traced."""
    k = jnp.arange(len(x))
    return jnp.where(
        k < length, x.at[k + start].get(mode="fill", fill_value=0, wrap_negative_indices=False), 0
    )


@jax.jit
def residual(u_i: jax.Array, u_0: jax.Array, shift: int, m: int) -> jax.Array:
    """Returns the upper half of u_i^2 + z^shift u_0."""
    square = js.sqr(u_i, n=2 * len(u_i), method="fft")
    return window(square, m, m)[: len(u_i)] + window(u_0, m - shift, m)


@jax.jit
def update(a: jax.Array, b: jax.Array, c: jax.Array, m: int) -> jax.Array:
    """Returns m terms of a + b c. With one program for all products, there is less to compile."""
    return jnp.where(jnp.arange(len(a)) < m, a + js.mul(b, c, method="fft"), 0)


def refine(inverse: jax.Array, x: jax.Array, one: jax.Array, m: int) -> jax.Array:
    """Takes 1 / x from m / 2 terms to m. This step of Newton's is quicker than a new `js.inv`."""
    return update(inverse, inverse, update(one, x, -inverse, m), m)


def double(u: list[jax.Array], inverses: list[jax.Array], m: int, size: int, last: bool) -> None:
    """Takes the m known terms of each u_i to 2m, or if it is the `last` time, of u_0 alone.

    The new terms d_i solve 2 u_i d_i + z^(s_i) d_0 - d_(i+1) = -r_i modulo z^m, where r_i is the
    upper half of u_i^2 + z^(s_i) u_0, and the top level's d is 0. `inverses` holds m / 2 terms of
    1 / (1 - b_0), and then of each 1 / (2 u_i).
    """

    def grown(x: jax.Array, size: int) -> jax.Array:
        return jnp.pad(x, (0, size - len(x)))

    a = b = zero = jnp.zeros_like(u[0])
    one = zero.at[0].set(1)
    u.append(one)
    inverses.append(one / 2)
    # Sweep down with d_i = a_i + b_i d_0, and close with one division.
    sweep = []
    for i in reversed(range(len(u))):
        progress(f"{2 * m} terms: level {i}")
        shift, half = 2 ** (i + 1) - 1, refine(grown(inverses[i + 1], len(one)), 2 * u[i], one, m)
        a = update(zero, a - residual(u[i], u[0], shift, m), half, m)
        b = update(-window(half, -shift, m), b, half, m).block_until_ready()
        if i == 0 or not last:
            inverses[i + 1] = half
            sweep.append((a, b))
    inverses[0] = refine(grown(inverses[0], len(one)), one - b, one, m)
    d_0 = update(zero, a, inverses[0], m)
    for i in range(len(sweep)):
        d_i = grown(update(*sweep.pop(), d_0, m), size)
        u[i] = (grown(u[i], size) + window(d_i, -m, 2 * m)).block_until_ready()


def doublings(log2_terms: int) -> Iterator[np.ndarray]:
    """Yields 2, 4, 8, ... terms of f. The u_i stay on the device."""
    # Each size costs a compilation, so the short steps share a few sizes.
    top = log2_terms - 1
    sizes = [2**k for k in (max(min(top, 14), 1), *range(17, top), top, top + 1)]
    u = [jnp.zeros(sizes[0]).at[:2].set(np.array([1, -0.5]))]
    inverses = [jnp.ones(1), jnp.ones(1) / 2]
    yield np.asarray(u[0])[:2]
    for k in range(1, log2_terms):
        double(u, inverses, 2**k, min(size for size in sizes if size > 2**k), last=k == top)
        yield np.asarray(u[0])[: 2 ** (k + 1)]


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
