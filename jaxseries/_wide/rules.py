"""Runs a plain jaxpr on wide numbers. That is how every op, and every pullback, takes them.

A value is wide if it depends on a wide operand.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive

from jaxseries._jax import jaxprs, replay
from jaxseries._jax.batches import broadcast_batches
from jaxseries._jax.interpreter import Conform
from jaxseries._jax.replay import Replay, bind
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries._kernels import primitives, rare
from jaxseries._kernels.compose import brent_kung, tail
from jaxseries._kernels.functions import reruns, zeros
from jaxseries._kernels.multivariate import primitives as multivariate
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product.binary_powers import fixed_power
from jaxseries._numbers import transcendental, wide
from jaxseries._numbers.arrays import select
from jaxseries._numbers.wide import BIAS, Number, Wide, each
from jaxseries._online.primitive import steps_p, with_plain_primitives
from jaxseries._wide import product, solve
from jaxseries._wide.elementwise import FUNCTIONS, as_floats
from jaxseries._wide.fusion import LONGEST_CHAIN, materialized

_Rule = Callable[..., PyTree]  # Gets the plan, the equation, and then its operands.
_RULES: dict[str, _Rule] = {}

# They only move entries.
_MOVES = """
    broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather optimization_barrier pad
    reshape rev scatter select_n slice split squeeze stack tile transpose unstack
"""
_CHEAP = "abs add add_any complex conj div imag max min mul neg real sub"
# Entries within so many bits of the largest go through a linear primitive together.
_BAND = 48


def _rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(f: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names.split(), f))
        return f

    return register


def widened(x: Number) -> Any:
    """Returns floats as wide numbers, and anything else as it is."""
    return wide.of(x) if jaxprs.is_inexact(x) and not isinstance(x, Wide) else x


class WideInterpreter(Replay[Number]):
    """Runs a jaxpr on wide and plain arrays."""

    def __init__(self, plan: Plan):
        self.plan = plan
        # XLA fuses a chain of cheap functions into one kernel, so a long one is cut by
        # `materialized`. This maps the id of each result to the length of the chain that it ends.
        # It holds the result too, or Python could give the same id to a later one.
        self._chains: dict[int, tuple[int, Number]] = {}

    def typed(self, x: Number, like: ShapedArray) -> Number:
        return x if isinstance(x, Wide) else super().typed(x, like)

    def primitive(self, eqn: JaxprEqn, operands: list[Number]) -> Sequence[Number]:
        name = eqn.primitive.name
        if not any(isinstance(x, Wide) for x in operands):
            return bind(eqn, operands)
        chain = max((self._chains[id(x)][0] for x in operands if id(x) in self._chains), default=0)
        if name in FUNCTIONS:
            y = FUNCTIONS[name](lambda *xs: bind(eqn, xs)[0], *map(widened, operands))
            if name not in _CHEAP.split() or chain + 1 == LONGEST_CHAIN:
                return [materialized(y, self.plan)]
            results, chain = [y], chain + 1
        else:
            out = _RULES.get(name, _on_floats)(self.plan, eqn, *operands)
            results = out if isinstance(out, list) else [out]
        self._chains.update((id(y), (chain, y)) for y in results)
        return results

    def form_of_carry(self, operands: Sequence[Number], *_: object) -> Conform[Number]:
        """If any operand of a loop or a branch is wide, so is every float that it gives."""
        if not any(isinstance(x, Wide) for x in operands):
            return list
        return lambda ys: [widened(y if isinstance(y, Wide) else jnp.asarray(y)) for y in ys]

    def form_of_branches(self, operands: Sequence[Number], *_: object) -> Conform[Number]:
        return self.form_of_carry(operands)


def run(plan: Plan, jaxpr: Jaxpr, *operands: Number) -> list[Any]:
    """Runs a jaxpr on wide and plain arrays."""
    return WideInterpreter(plan).run(jaxpr, *operands)


def _expand(plan: Plan, f: Callable[..., Array], *xs: Number) -> Any:
    """Runs a function that was written for plain arrays."""
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in xs]
    return run(plan, jax.make_jaxpr(f)(*shapes), *xs)[0]


def _on_floats(plan: Plan, eqn: JaxprEqn, *xs: Number) -> list[Number]:
    """Serves any other primitive. It gets NaN for a number that no float can hold."""
    return list(map(widened, bind(eqn, list(map(as_floats, xs)))))


@_rule(" ".join(multivariate.FUNCTIONS))
def _(plan: Plan, eqn: JaxprEqn, *xs: Number) -> NoReturn:
    raise NotImplementedError(
        "jaxseries: a MultiSeries cannot be wide, and this one depends on a wide Series. Start "
        "from a plain one."
    )


@_rule(_MOVES)
def _(plan: Plan, eqn: JaxprEqn, *xs: Number) -> list[Number]:
    xs = tuple(map(widened, xs))
    mantissas = bind(eqn, [wide.mantissa(x) for x in xs])
    fill = (
        {"fill_value": BIAS * (eqn.params["fill_value"] != 0)} if "fill_value" in eqn.params else {}
    )
    exponents = bind(eqn, [x.exponent if isinstance(x, Wide) else x for x in xs], **fill)
    pairs = zip(mantissas, exponents, strict=True)
    return [Wide(m, e) if jaxprs.is_inexact(m) else m for m, e in pairs]


@_rule("convert_element_type")
def _(plan: Plan, eqn: JaxprEqn, x: Wide) -> Number:
    if jaxprs.is_inexact(eqn.outvars[0].aval):
        return wide.tidied(bind(eqn, [x.mantissa])[0], x.exponent)
    return bind(eqn, [x.mantissa if eqn.params["new_dtype"] == np.bool_ else wide.plain(x)])[0]


@_rule("integer_pow")
def _(plan: Plan, eqn: JaxprEqn, x: Wide) -> Wide:
    p, one = eqn.params["y"], wide.of(jnp.ones_like(x.mantissa))
    y = fixed_power(x, abs(p), wide.mul) if p else one
    return wide.div(one, y) if p < 0 else y


@_rule("series_ldexp")
def _(plan: Plan, eqn: JaxprEqn, x: Wide, k: Array) -> Wide:
    return wide.shifted(x, k)


@_rule("reduce_sum")
def _(plan: Plan, eqn: JaxprEqn, x: Wide) -> Wide:
    return wide.summed(x, eqn.params["axes"])


@_rule("reduce_max reduce_min argmax argmin")
def _(plan: Plan, eqn: JaxprEqn, x: Wide) -> Number:
    axes, sign = eqn.params["axes"], 1 if "max" in eqn.primitive.name else -1
    ahead, behind = (sign * x.mantissa).real > 0, (sign * x.mantissa).real < 0
    # The winner is the largest number on its side of 0, or else the smallest on the other.
    large = select(ahead, x.exponent, 0).max(axes, keepdims=True, initial=0)
    small = select(behind, x.exponent, 2 * BIAS).min(axes, keepdims=True, initial=2 * BIAS)
    scale = select(large > 0, large, small)
    (y,) = bind(eqn, [wide.scaled(x.mantissa, jnp.clip(x.exponent - scale, -8, 8))])
    return wide.tidied(y, scale.squeeze(axes)) if jaxprs.is_inexact(y) else y


@_rule("cummax cumsum")
def _(plan: Plan, eqn: JaxprEqn, x: Wide) -> Wide:
    axis, order = eqn.params["axis"], -1 if eqn.params["reverse"] else 1
    join: Callable[..., Any] = (
        wide.add if eqn.primitive.name == "cumsum" else functools.partial(FUNCTIONS["max"], lax.max)
    )
    y = wide.cumulative(join, each(lambda v: jnp.moveaxis(v, axis, -1)[..., ::order], x))
    return each(lambda v: jnp.moveaxis(v[..., ::order], -1, axis), y)


def _in_bands(linear: Callable[..., list[Wide]], xs: Sequence[Wide]) -> list[Wide]:
    """Applies a linear map of floats to one *band* of sizes after another, and adds the results."""

    def step(state: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        totals, rest = state
        top = functools.reduce(lax.max, (x.exponent.max(initial=0) for x in rest))
        taken = [x.exponent > top - _BAND for x in rest]
        bands = map(wide.masked, taken, rest)
        ys = linear(*(wide.scaled(x.mantissa, x.exponent - top) for x in bands))
        totals = [wide.add(a, wide.shifted(b, top - BIAS)) for a, b in zip(totals, ys, strict=True)]
        return totals, [wide.masked(~gone, x) for gone, x in zip(taken, rest, strict=True)]

    def unfinished(state: tuple[PyTree, ...]) -> Array:
        return functools.reduce(lax.bitwise_or, ((x.exponent > 0).any() for x in state[1]))

    shapes = jax.eval_shape(linear, *map(wide.mantissa, xs))
    start = [wide.zeros(y.shape, y.dtype) for y in shapes]
    return lax.while_loop(unfinished, step, (start, list(xs)))[0]


def _linear(eqn: JaxprEqn, xs: Sequence[Number], places: Sequence[int]) -> list[Wide]:
    others = [x if i in places else as_floats(x) for i, x in enumerate(xs)]
    apply = jaxprs.with_operands(lambda *xs: list(map(wide.of, bind(eqn, xs))), others, places)
    return _in_bands(apply, [widened(xs[i]) for i in places])


@_rule("fft reduce_window_sum scatter-add scatter-sub")
def _(plan: Plan, eqn: JaxprEqn, *xs: Number) -> list[Wide]:
    return _linear(eqn, xs, [i for i, x in enumerate(xs) if jaxprs.is_inexact(x)])


@_rule("triangular_solve")
def _(plan: Plan, eqn: JaxprEqn, *xs: Number) -> list[Wide]:
    return _linear(eqn, xs, [1])


@_rule("custom_linear_solve")
def _(plan: Plan, eqn: JaxprEqn, *xs: Number) -> list[Wide]:
    solver, operands = replay.linear_solver(eqn, xs)
    if any(e.primitive is steps_p for e in jaxprs.own_equations(solver)):
        return run(plan, solver, *operands)  # Its matrix is wide too.
    return _linear(eqn, xs, range(sum(eqn.params["const_lengths"]), len(xs)))


@_rule("conv_general_dilated")
def _(plan: Plan, eqn: JaxprEqn, x: Number, y: Number) -> list[Wide]:
    return _in_bands(lambda a: _linear(eqn, [a, y], [1]), [widened(x)])


@_rule("dot_general")
def _(plan: Plan, eqn: JaxprEqn, x: Number, y: Number) -> Wide:
    (inner, batch), aval = eqn.params["dimension_numbers"], eqn.outvars[0].aval

    def laid_out(v: Array, side: int) -> Array:
        """Returns v with the axes (inner, batch, own)."""
        own = [a for a in range(v.ndim) if a not in (*inner[side], *batch[side])]
        groups = inner[side], batch[side], own
        sizes = [np.prod([v.shape[a] for a in group], dtype=object) for group in groups]
        return v.transpose([a for group in groups for a in group]).reshape(sizes)

    def dot(x: Array, y: Array) -> Array:
        a, b = (laid_out(v.astype(aval.dtype), i) for i, v in enumerate((x, y)))  # type: ignore[attr-defined]
        return _sum_of(lax.mul, a[..., None], b[..., None, :]).reshape(aval.shape)  # type: ignore[attr-defined]

    return _expand(plan, dot, x, y)


def _sum_of(times: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Returns the sum of products along the first axis, one at a time."""
    like = jax.eval_shape(lambda a, b: times(a.sum(0), b.sum(0)), a, b)
    start = jnp.zeros(like.shape, like.dtype)
    if not len(a):
        return start
    return lax.fori_loop(0, len(a), lambda i, total: total + times(a[i], b[i]), start)


# The library's own kernels.


def _kernel(f: Callable[..., Wide]) -> _Rule:
    return lambda plan, eqn, *xs: f(
        *(materialized(widened(x), plan) for x in xs), plan=plan, **eqn.params
    )


def _by_other_primitives(
    f: Callable[..., Array], primitive: Primitive | None = None, **defaults: Any
) -> _Rule:
    """Serves a kernel by tracing it. What it calls as `by` becomes this primitive."""

    def by(*xs: Array, plan: Plan, **options: Any) -> Array:
        assert primitive is not None
        return primitive.bind(*xs, **(defaults | options))

    def apply(plan: Plan, eqn: JaxprEqn, *xs: Number) -> Wide:
        options = {"plan": plan.with_rows_side_by_side(), **eqn.params}
        return _expand(
            plan, functools.partial(f, **options, **({"by": by} if primitive else {})), *xs
        )

    return apply


@_rule("series_power")
def _(plan: Plan, eqn: JaxprEqn, x: Number, p: Number, bits: Array, *known: Array) -> Wide:
    if known:
        return _by_other_primitives(zeros.raise_to, primitives.power_p)(
            plan, eqn, x, p, bits, *known
        )
    options: dict[str, Any] = eqn.params | {"method": product.exact_method(eqn.params["method"])}
    if options.get("once") or not reruns.may_be_noise(x, options["n"], options):
        return solve.raise_to(widened(x), p, bits, plan=plan, **options)

    def checked(x: Array, p: Array, bits: Array) -> Array:
        def one_pass(x: Array) -> Array:
            return primitives.power_p.bind(x, p, bits, **options, once=True)

        check = reruns.noise_check(x, p, options["n"], options["method"])
        return reruns.with_reruns(one_pass, x, options["n"], [check])

    return _expand(plan, checked, x, p, bits)


@_rule("series_tail")
def _(plan: Plan, eqn: JaxprEqn, y: Number, f: Number, g: Number, known: Array) -> Array:
    sizes = (wide.tidied(abs(v.mantissa), v.exponent) for v in map(widened, (y, f, g)))
    log_y, log_f, log_g = map(transcendental.log, sizes)
    return tail.matters_by_logs(log_y, log_f, log_g, known, -np.inf, plan)


@_rule("series_integral")
def _(plan: Plan, eqn: JaxprEqn, *xs: Number) -> Wide:
    return _expand(plan, functools.partial(primitives.integral_by_quotient, **eqn.params), *xs)


@_rule("series_steps")
def _(plan: Plan, eqn: JaxprEqn, *xs: Number) -> list[Wide]:
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in xs]
    options: dict[str, Any] = eqn.params | {"system": eqn.params["system"].without_sharding()}
    return run(
        plan, jax.make_jaxpr(functools.partial(with_plain_primitives, **options))(*shapes), *xs
    )


@_rule("series_contraction")
def _(plan: Plan, eqn: JaxprEqn, x: Number, y: Number) -> Wide:
    options: dict[str, Any] = eqn.params | {"method": "auto"}
    axes = options.pop("axes")

    def contract(*xs: Array) -> Array:
        sizes = lax.broadcast_shapes(*(v.shape[:-1] for v in xs))

        def laid_out(v: Array) -> Array:
            shape = [sizes[a] if a in axes else m for a, m in enumerate(v.shape)]
            v = jnp.moveaxis(jnp.broadcast_to(v, shape), axes, range(len(axes)))
            return v.reshape(np.prod(v.shape[: len(axes)], dtype=object), *v.shape[len(axes) :])

        def times(a: Array, b: Array) -> Array:
            return primitives.product_p.bind(*broadcast_batches(a, b), **options)

        return jnp.expand_dims(_sum_of(times, *map(laid_out, xs)), axes)

    return _expand(plan, contract, x, y)


_RULES |= {
    "series_product": _kernel(product.convolve),
    "series_quotient": _kernel(solve.divide),
    "series_exponential": _kernel(solve.exponentiate),
    "series_cancelling_quotient": _by_other_primitives(
        zeros.divide, primitives.quotient_p, cotangent=False
    ),
    "series_cancelled_quotient": _by_other_primitives(zeros.divide_linearly, primitives.quotient_p),
    "series_rare": _by_other_primitives(rare.branch),
    "series_shift": _by_other_primitives(zeros.shift),
    "series_zeros": _by_other_primitives(zeros.count),
    "series_substitute": _by_other_primitives(brent_kung.substitute),
    "series_project": _by_other_primitives(brent_kung.project),
}
