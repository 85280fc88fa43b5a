"""The finite-difference VJP."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax import jaxprs
from jaxseries._jax.types import PyTree
from jaxseries.testing import _ladder
from jaxseries.testing._arguments import concrete, flatten, float_leaves
from jaxseries.testing._close import as_doubles
from jaxseries.testing._subject import Subject

# The most bytes that one batch of perturbed evaluations may hold in one intermediate array.
_BATCH_BYTES = 2**24


def _entry_sampler(
    subject: Subject, place: int, cts: list[Array]
) -> Callable[[np.ndarray], PyTree]:
    """Returns a function that steps each entry of one leaf on its own, by the given amounts."""
    x = jnp.asarray(subject.xs[place])

    def one(item: tuple[Array, Array]) -> tuple[Array, Array]:
        index, step = item
        xs = list(map(jnp.asarray, subject.xs))
        xs[place] = x.ravel().at[index].add(step).reshape(x.shape)
        change = size = jnp.zeros((), float)
        for y, base, ct in zip(subject.value.function(*xs), subject.ys, cts, strict=True):
            change += (ct * (y - base)).real.sum(dtype=float)
            size += jnp.where(y != base, jnp.abs(ct * base), 0).sum(dtype=float)
        return change, size

    indices = jnp.arange(x.size)
    batched = None
    if subject.value.jaxpr is not None:
        avals = jaxprs.types([v for eqn in subject.value.equations() for v in eqn.outvars])
        largest = max([x.nbytes, *(jaxprs.nbytes(a) for a in avals if jaxprs.is_inexact(a))])
        batch = min(max(_BATCH_BYTES // largest, 1), x.size)
        batched = jax.jit(lambda steps: lax.map(one, (indices, steps), batch_size=batch))
        try:
            batched.trace(x.ravel())
        except NotImplementedError:  # f has no vmap rule.
            batched = jax.jit(lambda steps: lax.map(one, (indices, steps)))

    def evaluate(steps: np.ndarray) -> np.ndarray:
        moves = jnp.asarray(steps.astype(x.dtype))
        if batched is None:
            return np.array([one(item) for item in zip(indices, moves, strict=True)], np.float64).T
        return np.array(batched(moves), np.float64)

    # A batched program may round f(x) differently, which must not count as a change.
    offset = evaluate(np.zeros(x.size))[0]

    def sample(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        change, size = evaluate(steps)
        return change - offset, size

    return sample


def _leaf_gradient(
    subject: Subject, place: int, cts: list[Array], scheme: str, points: int, step: float | None
) -> np.ndarray:
    x = as_doubles(subject.xs[place])
    if x.size == 0:
        return x
    sample = _entry_sampler(subject, place, cts)

    def climb(direction: np.ndarray) -> _ladder.Estimate:
        return _ladder.climb(lambda t: sample(t * direction), scheme, points, subject.eps)

    def along(unit: complex) -> np.ndarray:
        if step is not None:
            weights = _ladder.stencil(scheme, points)
            return np.sum(
                [
                    w / step * sample(np.full(x.size, t * step * unit))[0]
                    for t, w in weights.items()
                ],
                0,
            )
        best, error = np.full(x.size, np.nan), np.full(x.size, np.inf)
        # Steps in proportion to each entry suit log x; steps near 1 suit exp x at a tiny x.
        for scale in (
            np.where(x == 0, 1, 2.0 ** np.frexp(np.abs(x))[1] / 2).ravel(),
            np.ones(x.size),
        ):
            found = climb(unit * scale)
            # Steps that all vanished in the rounding say nothing against steps that did not.
            bar = np.where(found.variation == 0, np.finfo(float).max, found.error / scale)
            best, error = np.where(bar < error, found.value / scale, best), np.fmin(bar, error)
            if np.all(error < 1e3 * subject.eps**0.8 * np.abs(best)):
                break
        return best

    return (along(1) - 1j * along(1j) if np.iscomplexobj(x) else along(1)).reshape(x.shape)


def estimate_gradient(
    f: Callable[[PyTree], PyTree],
    x: PyTree,
    cotangent: PyTree = None,
    *,
    scheme: str = "central",
    points: int = 5,
    step: float | None = None,
) -> PyTree:
    """Returns the VJP of f at x by finite differences, in the convention of `jax.vjp`.

    f is evaluated in double precision if it allows that. Each entry of x takes its own
    evaluations, batched through `vmap` within bounded memory.

    Args:
      f: a function of one pytree.
      x: the point. Its integer leaves get `float0` zeros.
      cotangent: shaped like f's result; all ones by default.
      scheme: "central"; or "forward" or "backward", which never evaluate on the other side.
      points: the size of the stencil.
      step: the distance between its points. By default it adapts to each entry, and an entry
        that no step resolves is NaN.

    Examples:
      >>> print(testing.estimate_gradient(lambda x: x**3, jnp.array([1.0, 2.0])))
      [ 3. 12.]
    """
    _ladder.check_scheme("estimate_gradient", scheme, points)
    if step is not None and not (step > 0 and math.isfinite(step)):
        raise ValueError(f"estimate_gradient: got step={step}. Pass a positive number, or None.")
    x = concrete(x, np.random.default_rng(0))
    flat, _, leaves = flatten(f, [x], [0], {})
    gradients = []
    if leaves:
        subject = next(Subject(flat, leaves, flat(*leaves)).finest_first())
        given = (
            [np.ones(y.shape) for y in subject.ys]
            if cotangent is None
            else _cotangents(cotangent, f(x))
        )
        with subject.value.scope(), np.errstate(all="ignore"):
            cts = [jnp.asarray(ct, y.dtype) for ct, y in zip(given, subject.ys, strict=True)]
            gradients = [
                _leaf_gradient(subject, i, cts, scheme, points, step) for i in range(len(leaves))
            ]
    found = iter(gradients)

    def result(leaf: PyTree) -> PyTree:
        if jaxprs.is_inexact(leaf):
            return jnp.asarray(next(found).astype(leaf.dtype))
        return np.zeros(np.shape(leaf), jax.dtypes.float0)

    return jax.tree.map(result, x)


def _cotangents(cotangent: PyTree, out: PyTree) -> list[np.ndarray]:
    """Returns the cotangents of the float leaves of `out`."""
    leaves = jax.tree.leaves(out)
    structure: PyTree = jax.tree.structure(out)
    pairs = [
        (np.asarray(c), y)
        for c, y in zip(structure.flatten_up_to(cotangent), leaves, strict=True)
        if float_leaves(y)
    ]
    for ct, y in pairs:
        if ct.shape != np.shape(y):
            raise ValueError(
                f"estimate_gradient: got a cotangent of shape {ct.shape} for a result of shape "
                f"{np.shape(y)}. Pass one shaped like the result."
            )
    return [ct for ct, _ in pairs]
