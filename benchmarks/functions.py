"""The further functions, Taylor mode and the tensor ops, each beside its peer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxseries as js
from benchmarks import peers
from benchmarks.core import problem
from benchmarks.timing import (
    compile_seconds,
    compiled,
    header,
    operand,
    plain_product,
    race,
    row,
    unit,
)
from jaxseries import tensor


def further() -> None:
    """Elementary functions and composition, with method="fft"."""
    header("op", "terms", "F", "times faster than FLINT", "compile")
    large = operand(2**20)
    plain = compile_seconds(plain_product, large, large)
    for name in ("pow", "sin", "tan", "arctan", "compose", "revert"):
        f, xs = problem(name, n := 2**14)
        if name == "pow":
            f = functools.partial(f, p=1.7)
        elif name in ("compose", "revert"):
            # This inner series and its inverse both have a radius of convergence near 1.
            inner = np.append([0, 1], 1e-3 * operand(n := 2**10)[2:] / np.arange(2, n))
            xs = [operand(n), inner] if name == "compose" else [inner]
        times = race(unit(n), compiled(f, *xs), *peers.flint_tasks(name, *xs), rounds=3)
        slower = compile_seconds(f, *([large] if n == 2**14 else xs)) / plain
        row(name, n, times[1] / times[0], times[2] / times[1] if peers.flint else "-", slower)


def taylor() -> None:
    """Taylor mode against jet."""
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=(64, 64)) / 8 for _ in range(3)]

    def network(x: jax.Array) -> jax.Array:
        return functools.reduce(lambda h, w: jnp.tanh(h @ w), weights, x)

    def scalar(x: jax.Array) -> jax.Array:
        return jnp.exp(jnp.sin(x)) / (1 + x**2)

    header(
        "function",
        "order",
        "compile, s",
        "compiles times faster than jet",
        "runs times faster than jet",
    )
    cases = (("exp(sin x)/(1 + x²)", scalar, (256,)), ("tanh network", network, (256, 64)))
    for name, f, shape in cases:
        for order in (4, 32, 1000):
            point = rng.uniform(-1, 1, shape)

            def ours(x: jax.Array, f=f, order=order) -> jax.Array:
                return js.taylor_coefficients(f, x, order + 1)

            def theirs(x: jax.Array, f=f, order=order) -> jax.Array:
                return peers.by_jet(f)(js.Series.variable(order + 1, x).to_array())

            seconds, ratios = compile_seconds(ours, point), ["-", "-"]
            if order < 1000:
                slower = compile_seconds(theirs, point, rounds=1) / seconds
                tasks = compiled(ours, point), compiled(theirs, point)
                np.testing.assert_allclose(*(task()[..., :5] for task in tasks), atol=1e-10)
                times = race(*tasks)
                ratios = [slower, times[1] / times[0]]
            row(name, order, seconds, *ratios)


def tensors() -> None:
    """Tensor ops under jit, on a 1024 by 1024 matrix."""
    x = operand(1024, 1024)
    pairs = {
        "flat": (lambda x: tensor.flat(x, order="F"), lambda x: x.ravel("F")),
        "moddims": (lambda x: tensor.moddims(x, (512, 2048)), lambda x: x.reshape(512, 2048)),
        "tile_as": (lambda x: tensor.tile_as(x, (1024, 2048)), lambda x: jnp.tile(x, (1, 2))),
        "sum_as": (lambda x: tensor.sum_as(x, (1, 1024)), lambda x: x.sum(0, keepdims=True)),
        "dot": (lambda x: tensor.dot(x, x[::-1]), lambda x: jnp.vdot(x, x[::-1])),
        "norm2": (tensor.norm2, lambda x: jnp.vdot(x, x)),
    }
    header("op", *pairs)
    times = [race(*(compiled(f, x) for f in pair)) for pair in pairs.values()]
    row("time over `jax.numpy`", *(ours / plain for ours, plain in times))
