"""Coefficient shapes on which an FFT returns noise, for the benchmarks and the accuracy tests."""

import numpy as np
from scipy import special


def shapes(n: int) -> dict[str, np.ndarray]:
    """Returns non-negative sequences of n terms that sum to 1, each with a zero constant term."""
    k = np.arange(n, dtype=float)
    size = np.maximum(k, 1)

    def bump(centre: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * ((k - centre * n) / (width * n)) ** 2)

    raw = {
        "flat": np.random.default_rng(0).uniform(0, 1, n),
        "power law": size**-2.5,
        "lognormal": np.exp(-0.5 * (np.log(size) - 3) ** 2) / size,
        "geometric decay": np.exp(-400 * k / n),
        "geometric growth": np.exp(200 * (k / n - 1)),
        "light tail": 0.7**k,
        "1/k!": np.exp(-special.gammaln(k + 1)),
        "bell": np.exp(k * np.log(n / 4) - n / 4 - special.gammaln(k + 1)),
        "wide bell": bump(0.25, 0.02),
        "narrow bump": bump(0.3, 0.0005),
        "two bumps": bump(0.05, 0.002) + bump(0.4, 0.002),
        "every third": (k % 3 == 0) * size**-1.5,
    }
    for x in raw.values():
        x[0] = 0
        x /= x.sum()
        x[x < 1e-300] = 0  # XLA flushes subnormals, and they would slow a reference down.
    return raw


def compound_poisson(sizes: np.ndarray, mean: float) -> np.ndarray:
    """Returns the series whose exp is the law of a Poisson number of claims of these sizes."""
    return np.concatenate([[-mean], mean * sizes[1:]])


def renewal(sizes: np.ndarray, survival: float = 0.9) -> np.ndarray:
    """Returns the series whose inverse is the renewal sequence for these waiting times."""
    return np.concatenate([[1.0], -survival * sizes[1:]])
