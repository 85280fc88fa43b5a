"""Times the first call of one program, with whichever jaxseries is on the path. Prints JSON."""

import json
import sys
import time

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


def main(name: str) -> None:
    jax.config.update("jax_enable_x64", True)
    f, *args = PROGRAMS[name]
    f, args, seconds = jax.jit(f), jax.device_put(args), []
    for _ in range(16):
        start = time.perf_counter()
        out = jax.block_until_ready(f(*args))
        seconds.append(time.perf_counter() - start)
    result = np.concatenate([np.ravel(y) for y in jax.tree.leaves(out)])
    print(json.dumps([seconds[0], min(seconds[1:]), result.tolist()]))


if __name__ == "__main__":
    main(sys.argv[1])
