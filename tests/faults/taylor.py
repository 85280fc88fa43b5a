"""Difficult inputs of Taylor mode and the solvers."""

import math

import jax
import jax.numpy as jnp
import mpmath as mp
from jax import lax
from jax.scipy import stats

import jaxseries as js
from tests.faults.rows import Right, RightOrLoud, exact, under

expand, f32 = js.taylor_coefficients, jnp.float32


def exp_by_halving(x):
    r, halvings = lax.while_loop(lambda c: abs(c[0]) > 0.01, lambda c: (c[0] / 2, c[1] + 1), (x, 0))
    y = sum(r**k / math.factorial(k) for k in range(9))
    return lax.while_loop(lambda c: c[1] > 0, lambda c: (c[0] ** 2, c[1] - 1), (y, halvings))[0]


@jax.custom_vjp
def tabled_exp(x):
    return jnp.exp(jnp.round(x * 1024) / 1024)


tabled_exp.defvjp(lambda x: (tabled_exp(x),) * 2, lambda y, g: (g * y,))


@jax.custom_jvp
def x_exp_x(x):
    return x * jnp.exp(x)


@x_exp_x.defjvp
def x_exp_x_jvp(primals, tangents):
    y = x_exp_x(*primals)
    return y, (y + y / primals[0]) * tangents[0]


def after_a_change():
    settings = {"rate": 1.0}

    def growth(x, t):
        return settings["rate"] * x

    js.ode(growth, 1.0, 3)
    settings["rate"] = 2.0
    return js.ode(growth, 1.0, 3)


def kepler_rows():
    mean = jnp.linspace(0.001, 6.28, 2000)
    solve = jax.vmap(lambda m: js.root(lambda y, z: y - 0.99 * jnp.sin(y) - m - z, m, 2)[0])
    angle = solve(mean)
    return jnp.sum(~(abs(angle - 0.99 * jnp.sin(angle) - mean) < 1e-9))


def stable_sigmoid(x):
    e = jnp.exp(-abs(x))
    return jnp.where(x > 0, 1 / (1 + e), e / (1 + e))


def second_order(force, x0, v0, n):
    return js.ode(lambda s, t: (s[1], force(*s, t)), (x0, v0), n)[0]


ROWS = {
    "a kink at the start: falling with drag": Right(
        lambda: js.ode(lambda v, t: -1 - v * abs(v), 0.0, 4), [0, -1, 0, 1 / 3]
    ),
    "a kink at the start: a ramp": Right(
        lambda: js.ode(lambda x, t: jnp.maximum(0, t), 0.0, 3), [0, 0, 0.5]
    ),
    "a kink at the start: friction": Right(
        lambda: js.ode(lambda v, t: -2 - jnp.sign(v), 0.0, 3), [0, -1, 0]
    ),
    "a smooth function written with kinks": Right(
        lambda: expand(lambda x: jnp.maximum(0, x) + jnp.log1p(jnp.exp(-abs(x))), 0.0, 3),
        [math.log(2), 0.5, 0.125],
    ),
    "a smooth function written with > and abs": Right(
        lambda: expand(stable_sigmoid, 0.0, 4), [0.5, 0.25, 0, -1 / 48]
    ),
    "only constant terms decide: floor": Right(
        lambda: expand(lambda t: jnp.floor(jnp.cos(t)) + t, 0.0, 2), [0, 1]
    ),
    "only constant terms decide: a scatter": Right(
        lambda: expand(lambda t: jnp.zeros(1).at[0].max(t**2)[0], 0.0, 3), [0, 0, 1]
    ),
    "stop_gradient changes an equation": Right(
        lambda: js.ode(lambda x, t: lax.stop_gradient(x), 1.0, 4), [1, 1, 1 / 2, 1 / 6]
    ),
    "an old trace of f is used": Right(after_a_change, [1, 2, 2]),
    "platform_dependent takes the default": Right(
        lambda: js.ode(
            lambda x, t: lax.platform_dependent(x, cpu=lambda x: x, default=lambda x: -x), 1.0, 3
        ),
        [1, 1, 0.5],
    ),
    "a threshold is taken for a tolerance": Right(
        lambda: expand(exp_by_halving, 1.0, 3), [math.e, math.e, math.e / 2]
    ),
    "a custom_vjp whose body is a table": RightOrLoud(
        lambda: expand(tabled_exp, 0.0, 3), [1, 1, 0.5]
    ),
    "a rule that is 0/0 at the point": RightOrLoud(lambda: expand(x_exp_x, 0.0, 4), [0, 1, 1, 0.5]),
    "JAX's guard inside a derivative": RightOrLoud(
        lambda: expand(jax.grad(lambda t: jnp.linalg.det(t * jnp.eye(4))), 0.0, 4), [0, 0, 0, 4]
    ),
    "a pole cancels near the point": Right(
        lambda: expand(lambda t: jnp.sin(t) / t, 0.001, 8), lambda: exact(mp.sinc, 0.001, 8)
    ),
    "a pole cancels near the point, in float32": Right(
        lambda: expand(lambda t: jnp.log1p(t) / t, f32(0.05), 7),
        lambda: exact(lambda t: mp.log1p(t) / t, 0.05, 7),
        1e-4,
    ),
    "exp of a log, where the result is smoother": RightOrLoud(
        lambda: expand(lambda p: stats.binom.pmf(3, 10, p), 0.01, 13)[10:], [-120, 0, 0], 1e-3, 4
    ),
    "a branch point that an even function removes": RightOrLoud(
        lambda: expand(lambda t: jnp.sinc(jnp.sqrt(t) / jnp.pi), 0.0, 3), [1, -1 / 6, 1 / 120]
    ),
    "a removed branch point in two variables": RightOrLoud(
        lambda: expand(
            lambda x: expand(lambda y: jnp.cos(jnp.sqrt(4 * x**2 + y**2)), 0.0, 3), 0.0, 3
        ),
        [[1, 0, -2], [0, 0, 0], [-0.5, 0, 1 / 3]],
    ),
    "the derivative of a root at its zeros": Right(
        lambda: jax.grad(
            lambda a: expand(lambda t: jnp.cos(jnp.linalg.norm(jnp.array([t, 2 * t]))), a, 3)[1]
        )(0.0),
        -5,
    ),
    "the derivative of the last coefficient of 0/0": Right(
        lambda: jax.grad(lambda a: expand(lambda t: (1 - jnp.cos(t)) / t**2, a, 4)[3])(0.0), 4 / 720
    ),
    "more than four zeros cancel": Right(
        lambda: expand(lambda x: (x - jnp.sin(x)) ** 2 / x**6, 0.0, 3), [1 / 36, 0, -1 / 360]
    ),
    "0/0 in the state": Right(
        lambda: js.ode(lambda x, t: jnp.where(x == 0, 1, jnp.sin(x) / x), 0.0, 6),
        [0, 1, 0, -1 / 18, 0, 29 / 5400],
    ),
    "0/0 in the unknown of root": Right(
        lambda: js.root(lambda y, z: y - z * jnp.where(y == 0, 1, y / -jnp.expm1(-y)), 0.0, 5),
        [0, 1, 1 / 2, 1 / 3, 1 / 4],
    ),
    "a root of a state that starts at 0": Right(
        lambda: second_order(lambda x, v, t: 2 - x**1.5, 0.0, 0.0, 6), [0, 0, 1, 0, 0, -1 / 20]
    ),
    "Newton's iteration overshoots": Right(kepler_rows, 0),
    "debug_nans": Right(
        lambda: under(jax.debug_nans(True), lambda: expand(lambda x: jnp.expm1(x) / x, 0.0, 3)),
        [1, 1 / 2, 1 / 6],
    ),
    "rounding picks no branch": Right(
        lambda: expand(lambda t: jnp.ceil(jnp.exp(t) * jnp.exp(-t)) + t, 0.0, 6), [1, 1, 0, 0, 0, 0]
    ),
    "an exact quotient": Right(
        lambda: expand(lambda t: (1 - t**2) / (1 - t), 0.3, 12), [1.3, 1] + [0] * 10
    ),
}
