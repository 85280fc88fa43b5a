"""Rules that choose among the entries of an array, by their order for small z > 0."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxseries._jax import jaxprs
from jaxseries._numbers.arrays import select
from jaxseries._taylor import comparison
from jaxseries._taylor.algebra import Algebra, rule
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.rules.branches import off_the_edge
from jaxseries._taylor.rules.linear import affine
from jaxseries._taylor.values import Value, coefficients, each_term, first, varies


def _greatest(algebra: Algebra, step: Step, x: Value) -> Array:
    """Marks the entries that win a reduction. If there are NaNs, they do."""
    axes, sign = tuple(step.params["axes"]), 1 if "max" in step.name else -1
    nans = jnp.isnan(first(x))
    best = comparison.greatest(algebra, sign * coefficients(x), axes)
    return select(nans.any(axes, keepdims=True), nans, best)


@rule("argmax", "argmin", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Array:
    return lax.argmax(
        _greatest(algebra, step, x), step.params["axes"][0], step.params["index_dtype"]
    )


@rule("reduce_max", "reduce_min", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    """Returns the mean of the winners, which are equal. JAX's own derivative is their mean too."""
    axes = tuple(step.params["axes"])
    if not first(x).size:
        return step.bind(first(x))
    best = algebra.decide(lambda algebra, x: _greatest(algebra, step, x), x)
    count = best.sum(axes, np.float32, keepdims=True)
    return each_term(lambda v: (select(best, v, 0) / count.astype(v.dtype)).sum(axes), x)


def _ranks(algebra: Algebra, x: Value, axis: int) -> Array:
    if 0 in first(x).shape or jnp.iscomplexobj(first(x)):
        return first(x)
    return algebra.decide(functools.partial(comparison.ranks, axis=axis), x)


def _taken(x: Value, places: Array, axis: int) -> Value:
    take = functools.partial(jnp.take_along_axis, indices=places, axis=axis)
    return each_term(take, x) if varies(x) else take(x)


def _places(keys: Sequence[Array], axis: int) -> Array:
    """Returns the places of the entries in sorted order."""
    places = lax.broadcasted_iota(np.int32, keys[0].shape, axis)
    return lax.sort((*keys, places), axis, num_keys=len(keys))[-1]


@rule("sort", any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    axis, count = step.params["dimension"], step.params["num_keys"]
    places = _places([_ranks(algebra, x, axis) if varies(x) else x for x in xs[:count]], axis)
    return [_taken(x, places, axis) for x in xs]


@rule("top_k", "approx_top_k", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> list[Value]:
    p, rank = step.params, first(x).ndim
    axis = p.get("axis", p.get("reduction_dimension", -1)) % rank
    ranks, count = _ranks(algebra, x, axis), jaxprs.types(step.eqn.outvars)[0].shape[axis]
    order = _places([-ranks if p.get("is_max_k", True) else ranks], axis)
    places = lax.slice_in_dim(order, 0, count, axis=axis)
    return [_taken(x, places, axis), places]


@rule("cummax", "cummin", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    axis, reverse = step.params["axis"], step.params["reverse"]
    ranks = _ranks(algebra, x, axis) * (1 if step.name == "cummax" else -1)
    records = (ranks == lax.cummax(ranks, axis, reverse)) | jnp.isnan(first(x))
    # Each entry takes the latest record.
    places = lax.broadcasted_iota(np.int32, ranks.shape, axis) * (-1 if reverse else 1)
    latest = lax.cummax(select(records, places, -ranks.shape[axis]), axis, reverse)
    y = _taken(x, abs(latest), axis)
    return algebra.choose(jnp.isnan(step.bind(first(x))[0]), np.nan, y)


@rule("reduce_window_max", "reduce_window_min", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    """Pools along one axis at a time, by a maximum over the gathered windows."""
    p, sign = step.params, 1 if step.name.endswith("max") else -1
    shape = jaxprs.types(step.eqn.outvars)[0].shape

    def pool(x: Array) -> Array:
        pairs = zip(p["padding"], p["base_dilation"], strict=True)
        x = lax.pad(x, np.array(-sign * np.inf, x.dtype), [(*ends, gap - 1) for ends, gap in pairs])
        windows = p["window_dimensions"], p["window_strides"], p["window_dilation"]
        for axis, (size, stride, gap) in enumerate(zip(*windows, strict=True)):
            if size > 1 or stride > 1:
                places = stride * np.arange(shape[axis])[:, None] + gap * np.arange(size)
                x = (jnp.max if sign > 0 else jnp.min)(x.take(places, axis, mode="clip"), axis + 1)
        return x

    return algebra.expand(pool, x)


def _keys(algebra: Algebra, *xs: Value) -> list[Array]:
    """Returns floats that order all the entries of these arrays together, in their own dtypes."""
    heads = list(map(first, xs))
    if any(map(jnp.iscomplexobj, heads)) or not all(x.size for x in heads):
        return heads
    dtypes = sorted((x.dtype for x in heads), key=lambda dtype: dtype.itemsize)
    narrow, wide = dtypes[0], dtypes[-1]
    joined = algebra.expand(lambda *xs: jnp.concatenate([x.ravel().astype(wide) for x in xs]), *xs)
    if not varies(joined):
        return heads
    # Positive floats are in the order of their bits, so each rank gets its own float.
    bits = np.dtype(f"int{jnp.finfo(narrow).bits}")
    start = np.array(jnp.finfo(narrow).tiny, narrow).view(bits)
    keys = lax.bitcast_convert_type(start + _ranks(algebra, joined, 0).astype(bits), narrow)
    parts = jnp.split(keys, np.cumsum([x.size for x in heads])[:-1])
    return [part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, heads, strict=True)]


@rule("searchsorted", any_form=True)
def _(algebra: Algebra, step: Step, edges: Value, x: Value, *sorter: Array) -> list[Array]:
    """JAX's function compares bits, or is a primitive. It gets numbers in place of the series."""
    if all(jaxprs.is_inexact(first(v)) for v in (edges, x)):
        return step.bind(*_keys(algebra, edges, x), *sorter)
    return step.bind(*(off_the_edge(algebra, v) if varies(v) else v for v in (edges, x)), *sorter)


@rule("scatter-max", "scatter-min", any_form=True)
def _(algebra: Algebra, step: Step, x: Value, where: Array, updates: Value) -> list[Value]:
    return affine(
        algebra,
        step,
        x,
        where,
        updates,
        keys=dict(zip((0, 2), _keys(algebra, x, updates), strict=True)),
    )


@rule("select_and_gather_add", "select_and_scatter_add", any_form=True)
def _(algebra: Algebra, step: Step, tangent: Value, x: Value) -> Value:
    """These are the derivatives of pooling. They are linear in the tangent, and x only chooses."""
    (keys,) = _keys(algebra, x)

    def apply(v: Array) -> Array:
        return step.bind(v, keys)[0]

    return each_term(apply, tangent) if varies(tangent) else apply(tangent)


@rule("reduce", any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    """Applies the reducer to halves."""
    axes, count = step.params["dimensions"], len(xs) // 2
    shape = jaxprs.types(step.eqn.outvars)[0].shape
    join = jax.vmap(jaxpr_as_fun(ClosedJaxpr(*jaxprs.parts(step.params["jaxpr"]))))

    def reduce(*xs: Array) -> list[Array]:
        rows = [
            jnp.moveaxis(x, axes, range(len(axes))).reshape(-1, math.prod(shape))
            for x in xs[:count]
        ]
        rows = [
            jnp.concatenate([jnp.full((1, x.shape[1]), start), x])
            for x, start in zip(rows, xs[count:], strict=True)
        ]
        while half := len(rows[0]) // 2:
            joined = jax.vmap(join)(*(x[i : 2 * half : 2] for i in (0, 1) for x in rows))
            rows = [jnp.concatenate([y, x[2 * half :]]) for x, y in zip(rows, joined, strict=True)]
        return [x.reshape(shape) for x in rows]

    return algebra.expand(reduce, *xs)
