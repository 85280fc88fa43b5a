"""Fits a batch of recursive filters to noisy impulse responses.

The impulse response of the filter b / a is the series of that quotient.
"""

import argparse
import functools
import timeit
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import signal

import jaxseries as js

jax.config.update("jax_enable_x64", True)

ORDER, SAMPLES, NOISE = 4, 2048, 1e-3


def divide_by_scan(b: jax.Array, a: jax.Array, n: int) -> jax.Array:
    """The hand-written recurrence that `js.div` replaces."""

    def step(recent: jax.Array, drive: jax.Array) -> tuple[jax.Array, jax.Array]:
        y = (drive - a[1:] @ recent) / a[0]
        return jnp.append(y, recent[:-1]), y

    return jax.lax.scan(step, jnp.zeros(ORDER), jnp.pad(b, (0, n - len(b))))[1]


def split(params: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the numerator, and the denominator with its leading 1."""
    return params[: ORDER + 1], jnp.append(1.0, params[ORDER + 1 :])


def fit(target: jax.Array, divide: Callable) -> jax.Array:
    """Fits one filter by Levenberg-Marquardt, starting from a Pade-like least-squares guess."""

    def residual(params: jax.Array) -> jax.Array:
        return divide(*split(params), n=SAMPLES) - target

    def step(_: int, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        params, damping = carry
        r, jacobian = residual(params), jax.jacfwd(residual)(params)
        normal = jacobian.T @ jacobian
        trial = params - jnp.linalg.solve(
            normal + damping * jnp.diag(normal.diagonal()), r @ jacobian
        )
        better = jnp.sum(residual(trial) ** 2) < r @ r
        return jnp.where(better, trial, params), damping * jnp.where(better, 0.2, 5.0)

    past = jnp.stack([target[ORDER + 1 - j : -j] for j in range(1, ORDER + 1)], -1)
    tail = jnp.linalg.solve(past.T @ past, -past.T @ target[ORDER + 1 :])
    start = jnp.append(js.mul(target[: ORDER + 1], jnp.append(1.0, tail)), tail)
    return jax.lax.fori_loop(0, 25, step, (start, 1e-3))[0]


def random_filter(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns a filter with two resonances."""
    poles = rng.uniform(0.98, 0.997, 2) * np.exp(1j * rng.uniform([0.2, 1.2], [0.8, 2.5]))
    return rng.normal(size=ORDER + 1), np.poly([*poles, *poles.conj()]).real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--filters", type=int, default=64)
    parser.add_argument("--plot", default="fit_filter.png", help="where to save the plot")
    args = parser.parse_args()
    if args.filters < 1:
        parser.error("--filters must be at least 1")

    rng, impulse = np.random.default_rng(0), signal.unit_impulse(SAMPLES)
    clean = np.stack([signal.lfilter(*random_filter(rng), impulse) for _ in range(args.filters)])
    targets = clean + NOISE * rng.normal(size=clean.shape)
    for name, divide in {"scan": divide_by_scan, "js.div": js.div}.items():
        run = functools.partial(jax.jit(jax.vmap(functools.partial(fit, divide=divide))), targets)
        params = run().block_until_ready()
        seconds = min(timeit.repeat(lambda run=run: run().block_until_ready(), number=1, repeat=3))
        print(f"Fitting {args.filters} filters with {name:6} takes {1e3 * seconds:6.0f} ms")

    b, a = jax.device_get(jax.vmap(split)(params))
    fitted = np.asarray(js.div(b, a, n=SAMPLES))
    check = np.stack([signal.lfilter(*pair, impulse) for pair in zip(b, a, strict=True)])
    print(f"Largest difference from scipy.signal.lfilter: {np.abs(fitted - check).max():.1e}")
    error = np.sqrt(np.mean((check - clean) ** 2, -1)).max()
    print(f"Largest RMS error against the true response: {error:.1e} (the noise is {NOISE:.0e})")

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(targets[0, :120], ".", color="0.6", label="measured")
    left.plot(fitted[0, :120], label="fitted")
    left.set(title="Impulse response of the first filter", xlabel="sample")
    left.legend()
    frequency = np.fft.rfftfreq(SAMPLES)
    for target, response in zip(targets[:3], fitted, strict=False):
        right.semilogy(frequency, np.abs(np.fft.rfft(target)), ".", color="0.6", markersize=2)
        right.semilogy(frequency, np.abs(np.fft.rfft(response)))
    right.set(title="Gain of the first filters", xlabel="cycles per sample")
    figure.savefig(args.plot, dpi=90)
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
