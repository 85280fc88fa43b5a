"""The further functions, Taylor mode and the tensor ops, each beside its peer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxseries as js
from benchmarks import peers
from benchmarks.core import problem, with_gradient
from benchmarks.timing import (
    assert_same,
    compile_seconds,
    compiled,
    duel,
    header,
    operand,
    race,
    row,
    unit,
)
from jaxseries import tensor


def further() -> None:
    """Elementary functions and composition, with the default method."""
    header("op", "terms", "F", "times faster than FLINT", "gradient", "compile, s")
    for name in ("pow", "sin", "tan", "arctan", "compose", "revert"):
        f, xs = problem(name, n := 2**14, "auto")
        if name == "pow":
            f = functools.partial(f, p=1.7)
        elif name in ("compose", "revert"):
            # This inner series and its inverse both have a radius of convergence near 1.
            inner = np.append([0, 1], 1e-3 * operand(n := 2**10)[2:] / np.arange(2, n))
            xs = [operand(n), inner] if name == "compose" else [inner]
        task = compiled(f, *xs)
        tasks = unit(n), task, peers.by_flint(name, xs, task), compiled(with_gradient(f), *xs)
        times = race(*tasks, rounds=3)
        seconds = compile_seconds(f, *xs, rounds=2)
        row(name, n, times[1] / times[0], *(times[2:] / times[1]), seconds)


def taylor() -> None:
    """Taylor mode against jet."""
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=(64, 64)) / 8 for _ in range(3)]

    def network(x: jax.Array) -> jax.Array:
        return functools.reduce(lambda h, w: jnp.tanh(h @ w), weights, x)

    def scalar(x: jax.Array) -> jax.Array:
        return jnp.exp(jnp.sin(x)) / (1 + x**2)

    def quotient(x: jax.Array) -> jax.Array:
        return jnp.exp(x * x - x) * x / (jnp.cos(x) + x + 2)

    header(
        "function",
        "order",
        "compile, s",
        "compiles times faster than jet",
        "runs times faster than jet",
    )
    cases = (
        ("exp(sin x)/(1 + x²)", scalar, (256,)),
        ("tanh network", network, (256, 64)),
        ("x exp(x² - x)/(cos x + x + 2)", quotient, (256,)),
    )
    for name, f, shape in cases:
        for order in (2, 4, 8, 16, 24, 32, 1000):
            point = rng.uniform(-1, 1, shape)

            def ours(x: jax.Array, f=f, order=order) -> jax.Array:
                return js.taylor_coefficients(f, x, order + 1)

            def theirs(x: jax.Array, f=f, order=order) -> list[jax.Array]:
                zeros = [jnp.zeros_like(x)] * (order - 1)
                return peers.by_jet(f)([x, jnp.ones_like(x), *zeros])

            rounds = 5 if order < 16 else 2
            seconds, ratios = compile_seconds(ours, point, rounds=rounds), ["-", "-"]
            if order < 1000:
                slower = compile_seconds(theirs, point, rounds=rounds) / seconds
                tasks = compiled(ours, point), compiled(theirs, point)
                assert_same(tasks[0](), np.stack(tasks[1](), -1))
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
    ratios = (duel(*(compiled(f, x) for f in pair)) for pair in pairs.values())
    row("time over `jax.numpy`", *ratios)
