"""Long compositions: their memory, and the quasi-linear algorithm that the library does not use."""

import functools

import jax
import numpy as np
from scipy import signal

import jaxseries as js
from benchmarks.core import with_gradient
from benchmarks.timing import compiled, header, once, operand, race, row, unit


def kinoshita_li(weights: np.ndarray, g: np.ndarray) -> np.ndarray:
    """Returns the inner products of the weights with the powers of g: the transpose of `compose`.

    They are the last coefficient in x of P(x) / (1 - y g(x)). Each step multiplies above and below
    by the denominator at -x, which halves the degree in x and doubles that in y (arXiv:2404.05177).
    """
    n = len(g)
    top, bottom = weights[::-1, None], np.stack([np.arange(n) == 0, -g], -1)
    while len(top) > 1:
        mirror, terms = bottom * (-1.0) ** np.arange(len(bottom))[:, None], len(top)
        top = signal.fftconvolve(top, mirror)[(terms - 1) % 2 : terms : 2]
        bottom = signal.fftconvolve(bottom, mirror)[:terms:2]
    return top[0, :n]  # g starts with 0, so the denominator is now 1.


def _inner_series(n: int) -> dict[str, np.ndarray]:
    z = js.Series.variable(n)
    series = {
        "(z + z²)/2": (z + z * z) / 2,
        "z²": z * z,
        "log(1 + z)": js.log(1 + z),
        "z/2 + 2z⁹": z / 2 + 2 * z**9,
    }
    return {name: np.pad(g.coeffs, (0, n - len(g.coeffs))) for name, g in series.items()}


def composition() -> None:
    """Memory and time at 2^16 terms, and Kinoshita and Li's errors at 1,024."""
    n = 2**16
    f, g = operand(n), np.concatenate([[0, 1], operand(n, seed=1)[2:] / n])
    header("op", "MB", "with its gradient", "seconds", "F")
    for name, xs in {"compose": (f, g), "revert": (g,)}.items():
        tasks = [compiled(h, *xs) for h in (getattr(js, name), with_gradient(getattr(js, name)))]
        sizes = [task.func.memory_analysis().temp_size_in_bytes / 1e6 for task in tasks]
        seconds = once(tasks[0])
        row(name, *sizes, seconds, seconds / race(unit(n))[0])

    n = 1024
    weights = np.random.default_rng(0).uniform(0, 1, n)
    header("g", "their error over the largest term", "their terms right to 1e-9")
    for name, g in _inner_series(n).items():
        compose = functools.partial(js.compose, g=g, method="direct")
        exact = np.asarray(jax.vjp(compose, weights)[1](weights)[0])
        theirs = kinoshita_li(weights, g)
        error = abs(theirs - exact).max() / abs(exact).max()
        right = np.mean(abs(theirs - exact) <= 1e-9 * abs(exact))
        row(name, f"{error:.0e}", f"{right:.0%}")
