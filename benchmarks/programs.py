"""Times the first call of one program, with whichever jaxseries is on the path. Prints JSON."""

import functools
import json
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxseries as js


def _sizes(n: int) -> np.ndarray:
    x = 1 / (1.0 + np.arange(n)) ** 2
    return x / x.sum()


def _likelihood(params: jax.Array, x: jax.Array) -> jax.Array:
    a, b, c = params
    return jnp.log(js.exp(a * (js.pow(1 + b * js.Series(x), c) - 1)).coeffs[5000])


def _products(x: jax.Array) -> jax.Array:
    y = x
    for _ in range(32):
        y = js.mul(y, x)
    return y


def _chain(x: jax.Array) -> jax.Array:
    return js.tanh(js.log(js.sqrt(js.exp(x)))).sum()


def _poisson_binomial(p: jax.Array) -> jax.Array:
    return js.prod(jnp.stack([1 - p, p], -1), n=len(p) + 1)[len(p) // 2]


def _log_tail(rate: float) -> jax.Array:
    z = js.wide(js.Series.variable(100_000))
    return js.exp(rate * (z / 2 + z**2 / 2 - 1)).log_coefficient(5000)


def _log_compound_geometric(p: float) -> jax.Array:
    return ((1 - p) / (1 - p * js.wide(js.Series(_sizes(5000))))).log_coefficient(4000)


def _value_then_gradient(f: Callable[[float], jax.Array]) -> Callable[[float], tuple]:
    return lambda x: (f(x), jax.grad(f)(x))


_OPS = {"mul": lambda x: js.mul(x, x[::-1]), "inv": js.inv, "exp": js.exp, "sqrt": js.sqrt}
ONE_OP = {
    f"`{name}`, {n:,} terms": (f, _sizes(n))
    for n in (5000, 2**16, 2**20)
    for name, f in _OPS.items()
}
# These run outside `jit`.
EAGER = {
    "the README's snippet": (_value_then_gradient(_log_tail), 5.0),
    "a wide quotient and its gradient, likewise": (
        _value_then_gradient(_log_compound_geometric),
        0.5,
    ),
}
_MODES = {"value": lambda f: f, "gradient": jax.grad, "Hessian": jax.hessian}
PROGRAMS = {
    **{
        f"likelihood, {name}, {n:,} terms": (
            mode(_likelihood),
            np.array([-3, -0.5, 0.7]),
            _sizes(n),
        )
        for n in (5001, 20_000)
        for name, mode in _MODES.items()
    },
    "gradient of 4 chained ops, 20,000 terms": (jax.grad(_chain), _sizes(20_000)),
    "32 chained products, 20,000 terms": (_products, _sizes(20_000)),
    "`pade`, p = q = 400": (lambda x: js.pade(x, 400, 400), np.cos(np.arange(801.0) ** 2)),
    "`prod` of 10^5 factors, with gradient": (
        jax.value_and_grad(_poisson_binomial),
        np.linspace(0.4, 0.6, 10**5),
    ),
}


def _expansion(f: Callable[[jax.Array], jax.Array], n: int, shape: tuple[int, ...]) -> tuple:
    points = np.random.default_rng(0).uniform(0.5, 1, shape)
    return (lambda x: js.taylor_coefficients(f, x, n)), points


def _network(activation: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    weights = np.random.default_rng(0).normal(size=(3, 64, 64)) / 8
    return lambda x: functools.reduce(lambda h, w: activation(h @ w + 0.1), weights, x)


def _bell(x: jax.Array) -> jax.Array:
    return jnp.exp(jnp.sin(x)) / (1 + x**2)


def _quotient(x: jax.Array) -> jax.Array:
    return jnp.exp(x * x - x) * x / (jnp.cos(x) + x + 2)


def _newton(x: jax.Array) -> jax.Array:
    def far(y: jax.Array) -> jax.Array:
        return abs(y * y - x).max() > 1e-12

    return jax.lax.while_loop(far, lambda y: (y + x / y) / 2, jnp.ones_like(x))


@jax.custom_vjp
def _softened(x: jax.Array) -> jax.Array:
    return jnp.tanh(x)


_softened.defvjp(lambda x: (jnp.tanh(x),) * 2, lambda y, ct: (ct * (1 - y * y),))


def _solutions(solver: Callable, f: Callable, n: int, *shape: int) -> tuple:
    starts = np.random.default_rng(0).uniform(0.5, 1, (256, *shape))
    return jax.vmap(lambda x: solver(lambda y, t: f(y, t, x), x, n)), starts


def _lorenz(s: jax.Array, *_: jax.Array) -> jax.Array:
    x, y, z = s
    return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def _orbit(s: jax.Array, *_: jax.Array) -> jax.Array:
    return jnp.concatenate([s[2:], -s[:2] / jnp.linalg.norm(s[:2]) ** 3])


def _gradient(f: Callable[[jax.Array], jax.Array], x: np.ndarray) -> tuple:
    return jax.grad(lambda x: f(x).sum()), x


# Each has 256 points. The second half takes precautions: a second run, a check, or a slow solver.
EXPANSIONS = {
    "exp(sin x)/(1 + x²), order 8": _expansion(_bell, 9, (256,)),
    "the same, order 100": _expansion(_bell, 101, (256,)),
    "its gradient, order 8": _gradient(*_expansion(_bell, 9, (256,))),
    "tanh network, order 4": _expansion(_network(jnp.tanh), 5, (256, 64)),
    "relu network, order 4": _expansion(_network(jax.nn.relu), 5, (256, 64)),
    "elu network, order 4": _expansion(_network(jax.nn.elu), 5, (256, 64)),
    "`ode`, Lorenz, order 20": _solutions(js.ode, _lorenz, 21, 3),
    "`ode`, an orbit, order 20": _solutions(js.ode, _orbit, 21, 4),
    "`ode`, drag v·abs(v), order 20": _solutions(js.ode, lambda v, t, _: -1 - v * abs(v), 21),
    "`root`, Kepler, order 20": _solutions(js.root, lambda y, z, m: y - jnp.sin(y) / 2 - m - z, 21),
    "x exp(x² - x)/(cos x + x + 2), order 8": _expansion(_quotient, 9, (256,)),
    "the same quotient, order 100": _expansion(_quotient, 101, (256,)),
    "the quotient's gradient, order 8": _gradient(*_expansion(_quotient, 9, (256,))),
    "abs(sin x - x/2), order 8": _expansion(lambda x: abs(jnp.sin(x) - x / 2), 9, (256,)),
    "a converging loop, order 8": _expansion(_newton, 9, (256,)),
    "a `custom_vjp`, order 8": _expansion(_softened, 9, (256,)),
    "`ode`, sin(x)/x, order 8": _solutions(js.ode, lambda x, t, _: jnp.sin(x) / x, 9),
}


def main(name: str) -> None:
    jax.config.update("jax_enable_x64", True)
    f, *args = (ONE_OP | EAGER | PROGRAMS | EXPANSIONS)[name]
    if name not in EAGER:
        f, args = jax.jit(f), jax.device_put(args)
    seconds = []
    for _ in range(16):
        start = time.perf_counter()
        out = jax.block_until_ready(f(*args))
        seconds.append(time.perf_counter() - start)
    result = np.concatenate([np.ravel(y) for y in jax.tree.leaves(out)])
    print(json.dumps([seconds[0], min(seconds[1:]), result[:: len(result) // 10**5 + 1].tolist()]))


if __name__ == "__main__":
    main(sys.argv[1])
