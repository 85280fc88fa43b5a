"""Carries an uncertain Kepler orbit through one revolution, by jet transport.

One integration gives the end of every nearby orbit, as a polynomial in the errors of its start.
That is checked against sampled orbits, which Kepler's equation solves exactly. Then `jax.grad` says
how the spread at the end depends on the launch speed.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from matplotlib.figure import Figure

import jaxseries as js

jax.config.update("jax_enable_x64", True)

SPEED = 1.1  # At the distance 1, in units in which a circular orbit has the speed 1.
PERIOD = 2 * np.pi * (2 - SPEED**2) ** -1.5
DEVIATIONS = np.array([0.004, 0.004, 0.002, 0.002])  # Of x, y and their rates, at the start.
ORDER, TERMS, STEPS = 6, 14, 40


def gravity(state: Array, t: Array) -> Array:
    position, velocity = state[:2], state[2:]
    return jnp.concatenate([velocity, -position * (position**2).sum() ** -1.5])


def transport(speed: Array) -> js.MultiSeries:
    """Returns the state after the nominal period, as a series in the standardized errors."""
    errors = js.variables(jnp.zeros(4), order=ORDER)
    powers_of_a_step = (PERIOD / STEPS) ** np.arange(TERMS)

    def step(state: js.MultiSeries, _: None) -> tuple[js.MultiSeries, None]:
        return js.ode(gravity, state, TERMS) @ powers_of_a_step, None

    return lax.scan(step, jnp.array([1, 0, 0, speed]) + DEVIATIONS * errors, length=STEPS)[0]


def mean(s: js.MultiSeries) -> Array:
    """Returns the mean of a polynomial in independent standard normal variables."""
    moments = np.array([0 if k % 2 else np.prod(np.arange(k - 1, 0, -2)) for k in range(ORDER + 1)])
    return s.coeffs @ moments[s.exponents].prod(-1)


def spread(speed: Array) -> tuple[Array, js.MultiSeries]:
    """Returns the standard deviation of y at the end, and the whole state there."""
    end = transport(speed)
    return jnp.sqrt(mean((end[1] - mean(end[1])) ** 2)), end


def exact_positions(starts: np.ndarray) -> np.ndarray:
    """Solves Kepler's equation for the change E in the eccentric anomaly, by Newton's iteration."""
    position, velocity = starts[:, :2], starts[:, 2:]
    distance = np.linalg.norm(position, axis=-1, keepdims=True)
    axis = 1 / (2 / distance - (velocity**2).sum(-1, keepdims=True))
    a, b = 1 - distance / axis, (position * velocity).sum(-1, keepdims=True) / np.sqrt(axis)
    anomaly = mean_anomaly = PERIOD * axis**-1.5
    for _ in range(10):
        sin, cos = np.sin(anomaly), np.cos(anomaly)
        anomaly = anomaly - (anomaly - a * sin + b * (1 - cos) - mean_anomaly) / (
            1 - a * cos + b * sin
        )
    f = 1 - axis / distance * (1 - np.cos(anomaly))
    g = PERIOD - axis**1.5 * (anomaly - np.sin(anomaly))
    return f * position + g * velocity


def main() -> None:
    (deviation, end), slope = jax.jit(jax.value_and_grad(spread, has_aux=True))(SPEED)
    errors = np.random.default_rng(0).normal(size=(20_000, 4))

    def sampled(speed: float) -> np.ndarray:
        return exact_positions(np.array([1, 0, 0, speed]) + DEVIATIONS * errors)

    exact = sampled(SPEED)
    found = {order: np.asarray(js.low(end[:2], order + 1)(errors)).T for order in (1, 3, ORDER)}
    for order, positions in found.items():
        miss = np.median(np.linalg.norm(positions - exact, axis=-1))
        print(f"order {order} misses the median sampled orbit by {miss:.1e}")
    faster, slower = (sampled(SPEED + change)[:, 1].std() for change in (1e-6, -1e-6))
    print(f"deviation of y: {deviation:.4f}, sampled {exact[:, 1].std():.4f}")
    print(f"its slope in the speed: {slope:.4f}, sampled {(faster - slower) / 2e-6:.4f}")

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes, shown = figure.subplots(), slice(1500)
    axes.plot(*exact[shown].T[::-1], "o", color="0.8", label="sampled orbits")
    for order in (1, ORDER):
        axes.plot(*found[order][shown].T[::-1], ".", markersize=2, label=f"order {order}")
    axes.set(xlabel="y", ylabel="x", title="Where the orbits are after one nominal revolution")
    axes.legend()
    figure.savefig("kepler_orbit.png", dpi=90)
    print("Saved kepler_orbit.png")


if __name__ == "__main__":
    main()
