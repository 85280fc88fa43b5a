"""Optimises the noise shaping of differentially private training.

The prefix-sum matrix is factored as B C, with C banded, lower triangular and Toeplitz. Such
matrices multiply like the series in their first columns, so B is 1 / ((1 - z) c(z)). The privacy
noise scales with C's column norm, and reaches step t through row t of B.
"""

import argparse
import functools
import timeit
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import jaxseries as js

jax.config.update("jax_enable_x64", True)


# The losses are norms, so they have no use for the relative accuracy of tiny coefficients.
divide_by_fft = functools.partial(js.div, method="fft")


def divide_by_scan(a: jax.Array, c: jax.Array, n: int) -> jax.Array:
    """The hand-written recurrence that `js.div` replaces."""

    def step(recent: jax.Array, a_k: jax.Array) -> tuple[jax.Array, jax.Array]:
        y = (a_k - c[1:] @ recent) / c[0]
        return jnp.roll(recent, 1).at[0].set(y), y

    return jax.lax.scan(step, jnp.zeros(len(c) - 1), a, length=n)[1]


def squared_errors(c: jax.Array, steps: int, divide: Callable = divide_by_fft) -> jax.Array:
    """Returns the variance of each private prefix sum, per unit of noise."""
    return (c @ c) * jnp.cumsum(divide(jnp.ones(steps), c, n=steps) ** 2)


def optimise(loss: Callable, start: jax.Array, iterations: int) -> jax.Array:
    """Minimises the loss by L-BFGS, with c[0] held at 1."""
    solver = optax.lbfgs()

    def objective(tail: jax.Array) -> jax.Array:
        return jnp.log(loss(jnp.append(1.0, tail)))

    def step(_: int, carry: tuple) -> tuple:
        tail, state = carry
        value, grad = optax.value_and_grad_from_state(objective)(tail, state=state)
        move, state = solver.update(grad, state, tail, value=value, grad=grad, value_fn=objective)
        return tail + move, state

    tail = jax.lax.fori_loop(0, iterations, step, (start[1:], solver.init(start[1:])))[0]
    return jnp.append(1.0, tail)


def gradient_cost(c: jax.Array, steps: int, divide: Callable) -> tuple[float, float]:
    """Returns the seconds and the temporary megabytes of one gradient."""
    gradient = jax.grad(lambda c: squared_errors(c, steps, divide).mean())
    compiled = jax.jit(gradient).lower(c).compile()
    seconds = min(timeit.repeat(lambda: compiled(c).block_until_ready(), number=1, repeat=5))
    return seconds, compiled.memory_analysis().temp_size_in_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--bands", type=int, default=1000)
    parser.add_argument("--plot", default="private_prefix_sums.png", help="where to save the plot")
    args = parser.parse_args()
    if not 2 <= args.bands <= args.steps:
        parser.error("--bands must be from 2 to --steps")

    found = optimise(lambda c: squared_errors(c, 64)[-1], js.constant(1.0, 64), 60)
    gap = jnp.abs(found - js.rsqrt([1, -1], n=64)).max()
    print(f"Full bands, max error, 64 steps: within {gap:.1e} of the optimum 1/sqrt(1 - z)")

    errors = jax.jit(functools.partial(squared_errors, steps=args.steps))
    start = js.rsqrt([1, -1], n=args.bands)
    best = optimise(lambda c: errors(c).mean(), start, 100)
    choices = {"truncated 1/sqrt(1 - z)": start, "optimised": best}
    print(f"RMS error over {args.steps} steps, with {args.bands} bands:")
    for name, c in {"independent noise": js.constant(1.0, args.bands), **choices}.items():
        print(f"  {name:24} {errors(c).mean() ** 0.5:8.3f}")
    ours, scan = (gradient_cost(best, args.steps, f) for f in (divide_by_fft, divide_by_scan))
    for name, (seconds, megabytes) in {"js.div": ours, "scan": scan}.items():
        print(f"Gradient with {name:6} {1e3 * seconds:8.1f} ms {megabytes:8.1f} MB")
    print(
        f"js.div is {scan[0] / ours[0]:.0f} times faster, in 1/{scan[1] / ours[1]:.0f} the memory"
    )

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, c in choices.items():
        left.loglog(np.arange(1, args.bands + 1), c, label=name)
        right.plot(np.sqrt(errors(c)))
    left.set(title="First column of C", xlabel="band")
    right.set(title="Error of each prefix sum", xlabel="step", ylabel="standard deviation")
    left.legend()
    figure.savefig(args.plot, dpi=90)
    print(f"Saved {args.plot}")


if __name__ == "__main__":
    main()
