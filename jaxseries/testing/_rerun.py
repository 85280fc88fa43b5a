"""Runs a jaxpr in double precision, whatever dtypes it was traced in.

That separates two things that a run in the traced dtypes mixes: the mathematics of the path that
those dtypes take, and its rounding. With a `Jitter`, each result is moved as rounding could have
moved it, so that a few runs show how many digits each entry has (stochastic arithmetic: Vignes,
Mathematics and Computers in Simulation 35, 1993).
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.typing import DTypeLike

from jaxseries._jax import jaxprs
from jaxseries._jax.interpreter import Interpreter, repeat
from jaxseries._jax.types import Atom, Jaxpr, Shaped


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Primitives that round nothing.
_EXACT = _names("""abs broadcast_in_dim ceil clamp complex concatenate conj convert_element_type
copy cummax cummin dynamic_slice dynamic_update_slice floor gather get imag iota max min neg new_ref
pad real reduce_max reduce_min reduce_window_max reduce_window_min reshape rev round scatter
select_n sign slice sort split squeeze stack stop_gradient swap tile top_k transpose unstack""")
# Primitives that sum many terms, so that they err in proportion to their operands.
_SUMMING = _names("""cholesky conv_general_dilated cumsum dot_general eig eigh fft geqrf hessenberg
householder_product lu qr reduce_sum reduce_window_sum scatter-add schur svd triangular_solve
tridiagonal_solve""")
# Primitives that are the exponential of a sum that cancels: igamma(2e-8, 8e-5) is 12 eps off.
_ROUGH, _ROUGHNESS = _names("igamma igamma_grad_a igammac regularized_incomplete_beta"), 32
# Primitives that mean something else, or nothing, in another dtype.
_TYPED = ("bitcast_convert_type", "ffi_call", "io_callback", "nextafter", "pure_callback")
# The number of different slices of a table of moves.
_OFFSETS = 4096


def epsilon(dtype: DTypeLike) -> float:
    """Returns the machine epsilon of a real or complex dtype."""
    return float(jnp.finfo(dtype).eps)


def is_narrow(eps: float) -> bool:
    """Says whether this is the epsilon of a dtype with fewer than 32 bits."""
    return eps > epsilon(np.float32)


def double(dtype: DTypeLike) -> np.dtype:
    """Returns float64 or complex128."""
    return np.dtype(complex if jnp.issubdtype(dtype, jnp.complexfloating) else float)


def table_size(jaxpr: Jaxpr) -> int:
    """Returns how many moves a `Jitter` needs for this jaxpr."""
    atoms = (v for eqn in jaxprs.equations(jaxpr) for v in (*eqn.invars, *eqn.outvars))
    avals = (*jaxprs.types(list(atoms)), *jaxpr.out_avals)
    return _OFFSETS + max((a.size for a in avals if jaxprs.is_inexact(a)), default=0)


class Jitter:
    """Moves numbers by about their dtype's eps.

    Args:
      moves: random numbers up to 1 in size. Each value takes a slice, which is quick to compile.
      results: the most that a result moves, relatively.
      constants: the most that a constant moves.
    """

    def __init__(self, moves: Array, results: Array, constants: Array):
        # By the dtype's own eps, and for a result or a constant.
        self._factors = {
            eps: [1 + jnp.minimum(limit, eps) * moves for limit in (results, constants)]
            for eps in map(epsilon, ("float64", "float32", "float16", "bfloat16"))
        }
        self._offsets = itertools.cycle(np.random.default_rng(0).permutation(_OFFSETS).tolist())

    def _factor(self, aval: Shaped, constant: bool) -> Array:
        table = self._factors[min(epsilon(aval.dtype), max(self._factors))][constant]
        start = next(self._offsets)
        return lax.reshape(lax.slice(table, [start], [start + aval.size]), aval.shape)

    def result(self, x: Array, aval: Shaped, roundings: int = 1) -> Array:
        """Moves a value that has this type in the jaxpr."""
        if not jaxprs.is_inexact(aval):
            return x
        return lax.mul(x, (self._factor(aval, constant=False) ** roundings).astype(x.dtype))

    def constant(self, x: Array) -> Array:
        """Moves a constant, unless it is one like 2 or 0.5, which was never rounded."""
        if not jaxprs.is_inexact(x):
            return x
        value = np.asarray(x).astype(double(x.dtype))
        rounded = (16 * value != np.round(16 * value)) | (np.abs(value) > 256)
        if not rounded.any():
            return x
        factor = self._factor(jax.ShapeDtypeStruct(value.shape, x.dtype), constant=True)
        return value * jnp.where(rounded, factor, 1).astype(value.dtype)


def _is_entered(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name in (*jaxprs.CALLS, "cond", "scan", "while")


def _is_opaque(eqn: core.JaxprEqn) -> bool:
    """Says whether an equation runs in its own dtypes even here."""
    nested = any(True for _ in core.jaxprs_in_params(eqn.params))
    return eqn.primitive.name in _TYPED or (nested and "update_jaxpr" not in eqn.params)


def opaque_equations(jaxpr: Jaxpr) -> Iterator[core.JaxprEqn]:
    """Yields the equations that `in_double` runs in their own dtypes."""
    for eqn in jaxprs.own_equations(jaxpr):
        if _is_entered(eqn):
            for inner in core.jaxprs_in_params(eqn.params):
                yield from opaque_equations(inner)
        elif _is_opaque(eqn):
            yield from jaxprs.with_nested(eqn)


def _cast(values: Sequence[Any], atoms: Sequence[Atom], doubled: bool) -> list[Array]:
    def cast(x: Array, aval: Shaped) -> Array:
        if not isinstance(aval, jax.core.ShapedArray) or not jnp.issubdtype(aval.dtype, jnp.number):
            return x
        return jnp.asarray(
            x, double(aval.dtype) if doubled and jaxprs.is_inexact(aval) else aval.dtype
        )

    return list(map(cast, values, jaxprs.types(atoms)))


def _doubled_params(params: dict[str, Any]) -> dict[str, Any]:
    params = {
        name: double(p) if isinstance(p, np.dtype) and jnp.issubdtype(p, jnp.inexact) else p
        for name, p in params.items()
    }
    if "precision" in params:
        params["precision"] = None
    if (update := params.get("update_jaxpr")) is not None:
        zeros = _cast([0, 0], update.invars, doubled=True)
        doubled = jax.make_jaxpr(functools.partial(in_double, update, None))(*zeros)
        params["update_jaxpr"] = doubled.jaxpr
    return params


class _InDouble(Interpreter[Array]):
    """Runs a jaxpr with every float widened, and moved by the jitter if there is one."""

    def __init__(self, jitter: Jitter | None):
        self._jitter = jitter

    def run(self, jaxpr: Jaxpr, *operands: Array) -> list[Array]:
        return _cast(super().run(jaxpr, *operands), jaxprs.parts(jaxpr)[0].outvars, doubled=True)

    def constant(self, value: Array) -> Array:
        return self._jitter.constant(value) if self._jitter else value

    def equation(self, eqn: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
        return super().equation(eqn, _cast(operands, eqn.invars, doubled=True))

    def primitive(self, eqn: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
        name, jitter, opaque = eqn.primitive.name, self._jitter, _is_opaque(eqn)
        if jitter and (opaque or name in _SUMMING):
            operands = list(map(jitter.result, operands, jaxprs.types(eqn.invars)))
        if opaque:
            results = jaxprs.bind(eqn, _cast(operands, eqn.invars, doubled=False))
        else:
            results = jaxprs.bind(eqn.replace(params=_doubled_params(eqn.params)), operands)
        results = _cast(results, eqn.outvars, doubled=True)
        if jitter and name not in _EXACT:
            roundings = _ROUGHNESS if name in _ROUGH else 1
            pairs = zip(results, jaxprs.types(eqn.outvars), strict=True)
            return [jitter.result(y, aval, roundings) for y, aval in pairs]
        return results

    def while_loop(self, eqn: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
        """A jittered iteration may never converge, so an exact one beside it says when to stop."""
        loop, exact = jaxprs.While.of(eqn, operands), _InDouble(None)
        (start, advance_exactly), (_, advance) = exact.steps_of(loop), self.steps_of(loop)
        return repeat(
            lambda both: exact.run(loop.test, *loop.test_consts, *both[0])[0],
            lambda both: (advance_exactly(both[0]), advance(both[1])),
            (start, start),
        )[1]


def in_double(jaxpr: Jaxpr, jitter: Jitter | None, *operands: Array) -> list[Array]:
    """Runs a jaxpr with every float widened. It needs x64."""
    return _InDouble(jitter).run(jaxpr, *operands)
