"""`residual_bytes`."""

from collections.abc import Callable, Mapping

import jax

from jaxseries._jax import jaxprs
from jaxseries._jax.trees import is_data, split
from jaxseries._jax.types import PyTree
from jaxseries.autograd._variable import holds_variables, is_variable, on_values
from jaxseries.testing._arguments import Argnums, float_leaves, positions


def residual_bytes(
    f: Callable[..., PyTree],
    *args: PyTree,
    argnums: Argnums = None,
    kwargs: Mapping[str, PyTree] | None = None,
) -> int:
    """Returns the bytes that the forward pass of `f(*args)` keeps for the backward pass.

    It only traces, so a `jax.ShapeDtypeStruct` can stand for an array. Kept arguments count.

    Args:
      f: takes and returns pytrees. It gets plain values in place of Variables.
      *args: its arguments. If they hold Variables, only the tracked ones are differentiated.
      argnums: the arguments to differentiate, by default all. The others reach f untouched, but
        that JAX arrays are traced.
      kwargs: keywords for f, which are treated as those others are.

    Examples:
      >>> testing.residual_bytes(js.exp, jnp.ones(1000, jnp.float32))
      4000
    """
    places = positions("residual_bytes", argnums, len(args))
    chosen = [args[i] for i in places]
    others = {i: x for i, x in enumerate(args) if i not in places}, dict(kwargs or {})
    _, data, rebuild = split(chosen, is_data)
    _, arrays, refill = split(others, lambda x: isinstance(x, jax.Array | jax.ShapeDtypeStruct))
    with_variables = holds_variables(chosen)

    def is_input(x: PyTree) -> bool:
        return is_variable(x) and x.tracked if with_variables else jaxprs.is_inexact(x)

    def pullback(data: list[PyTree], arrays: list[PyTree]) -> PyTree:
        fixed, keywords = refill(arrays)
        _, inputs, with_inputs = split(rebuild(data), is_input, is_variable)

        def call(inputs: list[PyTree]) -> list[PyTree]:
            given = fixed | dict(zip(places, with_inputs(inputs), strict=True))
            return float_leaves(on_values(f, *(given[i] for i in range(len(args))), **keywords))

        return jax.vjp(call, inputs)[1]

    return jaxprs.result_bytes(jax.make_jaxpr(pullback)(data, arrays))
