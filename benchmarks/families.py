"""Coefficient shapes on which an FFT returns noise, for the benchmarks and the accuracy tests."""

import numpy as np
from scipy import special


def _bump(n: int, centre: float, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((np.arange(n) - centre * n) / (width * n)) ** 2)


def _laws(raw: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for x in raw.values():
        x[0] = 0
        x /= x.sum()
        x[x < 1e-300] = 0  # XLA flushes subnormals, and they would slow a reference down.
    return raw


def shapes(n: int) -> dict[str, np.ndarray]:
    """Returns non-negative sequences of n terms that sum to 1, each with a zero constant term."""
    k = np.arange(n, dtype=float)
    size = np.maximum(k, 1)
    raw = {
        "flat": np.random.default_rng(0).uniform(0, 1, n),
        "power law": size**-2.5,
        "lognormal": np.exp(-0.5 * (np.log(size) - 3) ** 2) / size,
        "geometric decay": np.exp(-400 * k / n),
        "geometric growth": np.exp(200 * (k / n - 1)),
        "light tail": 0.7**k,
        "1/k!": np.exp(-special.gammaln(k + 1)),
        "bell": np.exp(k * np.log(n / 4) - n / 4 - special.gammaln(k + 1)),
        "wide bell": _bump(n, 0.25, 0.02),
        "narrow bump": _bump(n, 0.3, 0.0005),
        "two bumps": _bump(n, 0.05, 0.002) + _bump(n, 0.4, 0.002),
        "every third": (k % 3 == 0) * size**-1.5,
    }
    return _laws(raw)


def bells(n: int) -> dict[str, np.ndarray]:
    """Returns more such sequences: bells whose standard deviation is n/4 to n/4,096, and pairs."""
    raw = {f"bell, n/{m}": _bump(n, 0.25, 1 / m) for m in 2 ** np.arange(2, 13)}
    raw |= {
        f"two bumps, n/{m}": _bump(n, 0.1, 1 / m) + _bump(n, 0.4, 0.5 / m) for m in (30, 100, 300)
    }
    return _laws(raw)


def gapped(n: int) -> dict[str, np.ndarray]:
    """Returns more such sequences, with patterns of exact zeros."""
    rng, k = np.random.default_rng(0), np.arange(n)
    flat, draws = rng.uniform(0, 1, (2, n))
    supports = {
        **{f"multiples of {d}": k % d == 0 for d in (2, 7, 100, 1009)},
        "odd": k % 2 == 1,
        "1 modulo 3": k % 3 == 1,
        "3 modulo 7": k % 7 == 3,
        "0 or 3 modulo 7": np.isin(k % 7, (0, 3)),
        "multiples of 4 or 6": (k % 4 == 0) | (k % 6 == 0),
        "runs of 1,000": k % 3000 < 1000,
        "squares": np.sqrt(k) % 1 == 0,
        **{f"1 in {m} at random": draws < 1 / m for m in (10, 100, 1000)},
    }
    return _laws({name: flat * support for name, support in supports.items()})


def compound_poisson(sizes: np.ndarray, mean: float) -> np.ndarray:
    """Returns the series whose exp is the law of a Poisson number of claims of these sizes."""
    return np.concatenate([[-mean], mean * sizes[1:]])


def renewal(sizes: np.ndarray, survival: float = 0.9) -> np.ndarray:
    """Returns the series whose inverse is the renewal sequence for these waiting times."""
    return np.concatenate([[1.0], -survival * sizes[1:]])
