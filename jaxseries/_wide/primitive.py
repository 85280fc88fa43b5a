"""Applies a plain function to wide numbers, under every transformation.

The function is traced on floats, and a primitive holds that program. `rules` runs it on wide
numbers when it is lowered. Until then, `vmap` and the derivatives transform the plain program, so
the pullbacks of the plain ops serve.

The primitive has two forms. Without frames for its results, it computes values, and each result
comes with its own frame. With them, it is a linear map of tangents, which come in those frames.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, jaxpr_as_fun
from jax.interpreters import ad
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike

from jaxseries._jax import interpreter, jaxprs, trees
from jaxseries._jax.batches import vary_alike
from jaxseries._jax.casts import with_casts
from jaxseries._jax.guard import guard
from jaxseries._jax.primitives import Lowering, Target, define
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries._kernels.plan.platforms import plan_for
from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import indices, select
from jaxseries._numbers.scaling import times_power_of_two
from jaxseries._numbers.wide import Number, Wide
from jaxseries._wide import rules
from jaxseries._wide.frames import (
    Framed,
    Operand,
    as_numbers,
    frame_of,
    framed,
    in_units,
    inverted,
    value_of,
)
from jaxseries._wide.fusion import materialized

# To find the frame for a zero, the derivative is run once on a trial direction. There, any zero
# that it saved from the value counts as this share of its own frame, so that products with it have
# a size.
_SHARE_OF_A_ZERO = 2.0**-20


# The parameter of the primitive: the plain jaxpr, and the structure of the operands and the frames.
_Call = tuple[Jaxpr, PyTreeDef]


def _is_framed(x: object) -> bool:
    return isinstance(x, Framed)


def _call(
    f: Callable[..., Sequence[PyTree]], xs: Sequence[PyTree], frames: Sequence[Array] | None = None
) -> list[PyTree]:
    """Applies f. Its float results come in the `frames` or, with none given, in their own."""
    return _apply(jax.make_jaxpr(f)(*map(value_of, xs)), xs, frames)


def _apply(
    jaxpr: Jaxpr, xs: Sequence[PyTree], frames: Sequence[Array] | None = None
) -> list[PyTree]:
    leaves, tree = jax.tree.flatten((list(xs), frames))
    out = _wide_p.bind(*leaves, call=(jaxpr, tree))
    return list(out) if frames is not None else _grouped(jaxpr, out)


def _grouped(jaxpr: Jaxpr, leaves: Sequence[Array]) -> list[Operand]:
    """Pairs each float among the primitive's results with its frame."""
    rest = iter(leaves)
    floats = map(jaxprs.is_inexact, jaxpr.out_avals)
    return [Framed(next(rest), next(rest)) if inexact else next(rest) for inexact in floats]


def _result_types(*leaves: PyTree, call: _Call) -> list[ShapedArray]:
    jaxpr, tree = call
    own = tree.unflatten(leaves)[1] is None
    return [
        aval.update(dtype=dtype, weak_type=False)
        for aval in jaxpr.out_avals
        for dtype in [aval.dtype, *[np.dtype(np.int32)] * (own and jaxprs.is_inexact(aval))]
    ]


def _run(*leaves: Array, plan: Plan, jaxpr: Jaxpr, tree: PyTreeDef) -> list[Array]:
    xs, frames = tree.unflatten(leaves)
    operands = (as_numbers(x, i, frames is not None) for i, x in enumerate(xs))
    ys = rules.run(plan, jaxpr, *(materialized(x, plan) for x in operands))
    ys = [
        y if isinstance(y, Wide) else jnp.asarray(y, aval.dtype)
        for y, aval in zip(ys, jaxpr.out_avals, strict=True)
    ]
    if frames is None:
        return jax.tree.leaves(list(map(rules.widened, ys)))
    return list(map(in_units, ys, frames))


def _lower(target: Target, *, call: _Call) -> Lowering:
    run = functools.partial(_run, plan=plan_for(target), jaxpr=call[0], tree=call[1])
    return Lowering(run, jaxprs.has_64_bits(call[0], target.operands))


def _batch(leaves: Sequence[Array], axes: Sequence[int | None], *, call: _Call) -> list[Array]:
    jaxpr, tree = call
    xs, frames = tree.unflatten(jax.vmap(lambda *leaves: leaves, tuple(axes))(*leaves))
    return jax.tree.leaves(_call(jax.vmap(jaxpr_as_fun(jaxpr)), xs, frames))


@with_casts
def _jvp(leaves: PyTree, tangents: PyTree, *, call: _Call) -> tuple[list[PyTree], list[PyTree]]:
    jaxpr, tree = call
    (xs, frames), (ts, _) = tree.unflatten(leaves), tree.unflatten(tangents)
    live = [i for i, t in enumerate(ts) if not isinstance(value_of(t), ad.Zero)]
    ts = [Framed(value_of(ts[i]), framed(xs[i]).frame) for i in live]
    f, count = jaxpr_as_fun(jaxpr), len(xs)
    if frames is None:
        return _jvp_in_own_frames(f, xs, live, ts)

    def push(*args: Array) -> list[Array]:
        varying = jaxprs.with_operands(f, args[:count], live)
        return jax.jvp(varying, [args[i] for i in live], list(args[count:]))[1]

    return _apply(jaxpr, xs, frames), _call(push, [*xs, *ts], frames)


def _jvp_in_own_frames(
    f: Callable[..., list[Array]], xs: list[PyTree], live: list[int], ts: list[Framed]
) -> PyTree:
    """Differentiates the form that computes values.

    One call gives the values and all that the derivative saves. A second is that linear derivative.
    """

    def forward(*args: Array) -> PyTree:
        def floats(*moving: Array) -> tuple[list[Array], list[Array]]:
            ys = jaxprs.with_operands(f, args, live)(*moving)
            return list(filter(jaxprs.is_inexact, ys)), ys

        return jax.linearize(floats, *(args[i] for i in live), has_aux=True)[:0:-1]

    program, (shapes, linear) = jax.make_jaxpr(forward, return_shape=True)(*map(value_of, xs))
    results, structure = _without_copies(program, xs, len(shapes)), jax.tree.structure(linear)
    ys, saved = results[: len(shapes)], results[len(shapes) :]

    def push(*args: Array) -> list[Array]:
        return jax.tree.unflatten(structure, args[: len(saved)])(*args[len(saved) :])

    program = jax.make_jaxpr(push)(*map(value_of, (*saved, *ts)))
    floats = [y for y in ys if isinstance(y, Framed)]
    frames = _frames_for_zeros(
        program, *lax.stop_gradient((floats, saved, [framed(xs[i]) for i in live]))
    )
    pushed = iter(zip(frames, _apply(program, [*saved, *ts], frames), strict=True))
    primals, tangents = [], []
    for y in ys:
        if isinstance(y, Framed):
            frame, t = next(pushed)
            # An outer derivative may have given a zero a tangent already, in the old frame.
            primals += [times_power_of_two(y.value, y.frame - frame), frame]
            tangents += [t, _no_tangent(frame)]
        else:
            primals.append(y)
            tangents.append(_no_tangent(y))
    return primals, tangents


def _without_copies(program: Jaxpr, xs: list[PyTree], count: int) -> list[PyTree]:
    """Is `_apply`, but after the first `count` results it computes no operand, and no repeat."""
    jaxpr = jaxprs.parts(program)[0]
    values = dict(zip(map(id, jaxpr.invars), xs, strict=True))
    results = list(map(id, jaxpr.outvars))
    fresh = [i for i, v in enumerate(results) if i < count or v not in (*values, *results[:i])]
    ys = _call(lambda *xs: [y for i, y in enumerate(jaxpr_as_fun(program)(*xs)) if i in fresh], xs)
    values |= {results[i]: y for i, y in zip(fresh, ys, strict=True)}
    return [*ys[:count], *(values[v] for v in results[count:])]


def _no_tangent(x: Array) -> ad.Zero:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def _frames_for_zeros(
    push: Jaxpr, ys: list[Framed], saved: list[PyTree], xs: list[Framed]
) -> PyTree:
    """Returns the results' frames. A zero's is the size of its tangent in a typical direction."""

    def with_sizes(x: PyTree) -> PyTree:
        return (
            x._replace(value=select(x.value == 0, _SHARE_OF_A_ZERO, x.value))
            if _is_framed(x)
            else x
        )

    def direction(place: int, x: Framed) -> Framed:
        # Each entry gets its own size from 1 to 2, by a hash of its position.
        axes = range(x.frame.ndim)
        steps = sum((indices(x.frame, -1 - a) % 251 * (7 + 4 * a) for a in axes), place)
        size = 1 + jnp.asarray(steps * 92 % 251, np.int32).astype(np.float32) / 251
        return x._replace(value=jnp.ones_like(x.value) * size.astype(x.value.dtype))

    def probe() -> list[Array]:
        found = _apply(
            push, [*map(with_sizes, saved), *(direction(*pair) for pair in enumerate(xs))]
        )
        return [frame_of(y, t) for y, t in zip(ys, found, strict=True)]

    zeros = jnp.array([(y.value == 0).any() for y in ys]).any()
    return lax.cond(zeros, probe, lambda: [y.frame for y in ys])


@with_casts
def _transpose(cts: PyTree, *leaves: PyTree, call: _Call) -> list[PyTree]:
    jaxpr, tree = call
    xs, frames = tree.unflatten(leaves)
    unknown = [i for i, x in enumerate(xs) if ad.is_undefined_primal(value_of(x))]
    known = [i for i in range(len(xs)) if i not in unknown]
    used = [j for j, ct in enumerate(cts) if not isinstance(ct, ad.Zero)]

    def pull(*args: Array) -> PyTree:
        def f(*ts: Array) -> list[Array]:
            given = dict(zip((*known, *unknown), (*args[: len(known)], *ts), strict=True))
            ys = jaxpr_as_fun(jaxpr)(*(given[i] for i in range(len(xs))))
            return [ys[j] for j in used]

        return jax.linear_transpose(f, *(jaxpr.in_avals[i] for i in unknown))(
            list(args[len(known) :])
        )

    if not used:
        return [None] * len(leaves)
    operands = [*(xs[i] for i in known), *(Framed(cts[j], inverted(frames[j])) for j in used)]
    results = iter(_call(pull, operands, [inverted(xs[i].frame) for i in unknown]))
    return [next(results) if ad.is_undefined_primal(leaf) else None for leaf in leaves]


_wide_p = define("series_wide", _result_types, _batch, _lower, multiple_results=True)
ad.primitive_jvps[_wide_p] = _jvp
ad.primitive_transposes[_wide_p] = _transpose


@with_casts
def widely(
    f: Callable[..., PyTree],
    series: Sequence[Number | np.ndarray],
    others: Sequence[ArrayLike] = (),
) -> PyTree:
    """Returns `f(*series, *others)`, with each float array of the result wide.

    The series count as wide even if they are plain. What depends on the others alone, or on what f
    closes over, is computed in floats.
    """
    _, traced, rebuild = trees.split((series, others), lambda x: isinstance(x, jax.core.Tracer))
    series, others = rebuild(vary_alike(*traced))
    program, shapes = jax.make_jaxpr(f, return_shape=True)(*map(wide.mantissa, series), *others)
    consts = jaxprs.parts(program)[1]
    series = [wide.without_strays(x) if isinstance(x, Wide) else x for x in series]
    operands = [*consts, *map(framed, series), *others]
    messages: list[str] = []

    def unguarded(*args: Array) -> list[Array]:
        """Returns f's results, and the flags of its domain checks, which `checkify` must see."""
        flags = []

        def handle(eqn: JaxprEqn, xs: list[PyTree]) -> Sequence[PyTree]:
            if eqn.primitive.name == "jit" and _is_guarded(jaxprs.callee(eqn)):
                return interpreter.interpret(jaxprs.callee(eqn), xs, handle)
            if eqn.primitive.name != "series_guard":
                return [] if eqn.primitive.name == "check" else jaxprs.bind(eqn, xs)
            flags.append(xs[1])
            messages.append(eqn.params["message"])
            return xs[:1]

        def constant(value: Array) -> Array:
            return given.get(id(value), value)

        given = dict(zip(map(id, consts), args, strict=False))
        out = interpreter.interpret(program, args[len(consts) :], handle, constant)
        return [*out, *flags]

    results, structure = _call(unguarded, operands), jax.tree.structure(shapes)
    ys, flags = results[: len(program.out_avals)], results[len(program.out_avals) :]
    for flag, message in zip(flags, messages, strict=True):
        ys = [y._replace(value=guard(y.value, flag, message)) if _is_framed(y) else y for y in ys]
    return jax.tree.unflatten(structure, [Wide(*y) if _is_framed(y) else y for y in ys])


def _is_guarded(jaxpr: Jaxpr) -> bool:
    return any(eqn.primitive.name == "series_guard" for eqn in jaxprs.equations(jaxpr))
