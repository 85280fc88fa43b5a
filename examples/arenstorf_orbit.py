"""An adaptive Taylor integrator, on Arenstorf's periodic orbit around the Earth and the Moon.

It closes the orbit, beside SciPy's DOP853. Then `jax.grad` corrects a start that is too fast.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import jaxseries as js

jax.config.update("jax_enable_x64", True)

MOON = 0.012277471  # Its share of the mass.
# x, y and their rates. The start is 0.994 from the centre of mass, but x counts from the Moon: the
# orbit is so sensitive there that the rounding of a number near 1 would show.
START = np.array([0.006277471, 0, 0, -2.00158510637908252])
PERIOD = 17.0652165601579626


def three_bodies(state: Array, t: Array) -> Array:
    """The motion of a light body, in the frame that turns with the two heavy ones."""
    x, y, u, v = state
    earth = (1 - MOON) * ((x + 1) ** 2 + y**2) ** -1.5
    pull = 1 - earth - MOON * (x**2 + y**2) ** -1.5
    return jnp.stack([u, v, pull * x + (1 - MOON) - earth + 2 * v, pull * y - 2 * u])


def step(f: Callable, end: float, order: int, tolerance: float, state: tuple) -> tuple:
    """Takes the longest step in which the last two terms of the series stay within tolerance."""
    t, x, lost = state
    series = js.ode(f, x, order + 1, t0=t)
    sizes = lax.stop_gradient(abs(series[:, -2:]).max(0))
    h = ((tolerance / sizes) ** (1 / np.array([order - 1, order]))).min()
    h = jnp.minimum(t + h, end) - t
    # Kahan's summation: the rounding of each step goes into the next.
    change = h * js.evaluate(series[:, 1:], h) + lost
    return t + h, x + change, change - ((x + change) - x)


def integrate(f: Callable, x: Array, end: float, order=20, tolerance=1e-17, steps=300) -> Array:
    """Returns the states after each step. They rest at x(end), or end in NaN if that is too far."""

    def advance(state: tuple, _: None) -> tuple:
        state = step(f, end, order, tolerance, state)
        return state, state[1]

    (t, *_), path = lax.scan(advance, (jnp.zeros(()), x, jnp.zeros_like(x)), length=steps)
    return path.at[-1].multiply(jnp.where(t == end, 1, jnp.nan))


def crossing(speed: Array) -> Array:
    """By its symmetry, the periodic orbit is back on the x axis after half a period."""
    return integrate(three_bodies, jnp.append(START[:3], speed), PERIOD / 2, steps=150)[-1, 1]


def main() -> None:
    orbit = jax.jit(functools.partial(integrate, three_bodies, end=PERIOD))
    path = np.asarray(orbit(START))
    steps = len(np.unique(path, axis=0))
    print(f"Taylor: {steps} steps, misses its start by {abs(path[-1] - START).max():.1e}")
    rates, tightest = jax.jit(three_bodies), 100 * np.finfo(float).eps
    peer = solve_ivp(
        lambda t, x: rates(x, t), (0, PERIOD), START, "DOP853", rtol=tightest, atol=1e-16
    )
    print(f"DOP853: {len(peer.t) - 1} steps, misses it by {abs(peer.y[:, -1] - START).max():.1e}")

    speed = perturbed = START[3] - 0.002
    newton = jax.jit(jax.value_and_grad(crossing))
    for _ in range(4):
        miss, slope = newton(speed)
        print(f"speed {speed:.15f} is off the axis by {miss:8.1e}")
        speed -= float(miss / slope)

    figure = Figure(figsize=(6, 5.5), layout="constrained")
    axes = figure.subplots()
    for value, label in ((perturbed, "too fast by 0.002"), (speed, "corrected")):
        axes.plot(*orbit(np.append(START[:3], value))[:, :2].T, ".-", label=label)
    axes.plot([-1, 0], [0, 0], "ko", label="Earth and Moon")
    axes.set(aspect="equal", xlabel="x", ylabel="y", title="One dot for each step")
    axes.legend(loc="lower right")
    figure.savefig("arenstorf_orbit.png", dpi=90)
    print("Saved arenstorf_orbit.png")


if __name__ == "__main__":
    main()
