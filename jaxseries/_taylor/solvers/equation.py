"""What the solvers do around their work: read the start, trace and check f, and compile."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike

from jaxseries._core import checks, read
from jaxseries._core.truncated import data_of, is_wide
from jaxseries._jax import jaxprs, staging
from jaxseries._jax.batches import anywhere, vary_alike, zeros_of
from jaxseries._jax.debugging import as_one_step
from jaxseries._jax.fingerprint import fingerprint
from jaxseries._jax.jaxprs import OP_PREFIX
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import fit
from jaxseries._numbers.wide import Number
from jaxseries._taylor import nesting
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.algebras.whole import WholeSeries
from jaxseries._taylor.nesting import expanding
from jaxseries._taylor.precautions.runs import ONE_RUN, Runs
from jaxseries._taylor.reading import recognition
from jaxseries._taylor.reading.forecast import Forecast, forecast
from jaxseries._taylor.reading.outlook import Trait, of_operand
from jaxseries._taylor.solvers.unknowns import Vectors
from jaxseries._taylor.values import (
    Value,
    each_term,
    is_operand,
    series,
    varies,
)
from jaxseries._wide.primitive import widely

# The variable has at least so many more terms than the solution, for zeros that cancel in it.
_SPARE = 4
# A failure at the start shows within the first count of terms, and a jump within the second.
_EARLY, _BESIDE_A_JUMP = 4, 8


# What f closes over, and the coefficients of the variable.
Data = tuple[Sequence[Array], Array]


def for_equations(n: int, runs: Runs = ONE_RUN) -> WholeSeries:
    """Returns the algebra with which a solver expands f to n coefficients."""
    return WholeSeries(length=n, runs=runs, in_equation=True)


@dataclasses.dataclass(frozen=True)
class Equation:
    """An f that has been traced. Two are equal if they are the same program.

    Attributes:
      key: the fingerprint of the jaxpr.
      jaxpr: an open one, whose operands are the unknowns and then the variable.
    """

    key: Hashable
    jaxpr: Jaxpr = dataclasses.field(compare=False)

    @classmethod
    def of(cls, traced: Jaxpr) -> "Equation":
        """Keeps a copy of the trace without its constants, which may be tracers."""
        jaxpr, consts = jaxprs.parts(traced)
        copy = ClosedJaxpr(jaxpr, list(map(jax.typeof, consts)))
        return _first_of_its_kind(cls(fingerprint(traced), jaxprs.parts(copy)[0]))

    @property
    def unknowns(self) -> list[ShapedArray]:
        """Their types."""
        return jaxprs.types(self.jaxpr.invars[:-1])

    @functools.cached_property
    def vectors(self) -> Vectors:
        """Their layout for Newton's iteration."""
        return Vectors(self.jaxpr, self.unknowns)

    @functools.cached_property
    def needs(self) -> Forecast:
        """What an expansion of f needs."""
        unknowns = [of_operand(1, Trait.UNKNOWN | Trait.STEEP)] * len(self.unknowns)
        with expanding(WholeSeries()):
            return forecast(self.jaxpr, [*unknowns, of_operand(1)], self.vectors.size)

    def of_unknowns(self, data: Data, n: int) -> Callable[[Algebra, list[Value]], list[Value]]:
        """Returns f, given what it closes over and the coefficients of the variable."""
        consts, variable = data
        known = max(n + max(self.needs.spare, _SPARE), self.needs.least)

        def typed(y: Value, like: ShapedArray) -> Value:
            cast = functools.partial(jnp.asarray, dtype=like.dtype)
            return each_term(cast, y) if varies(y) else cast(y)

        def f(algebra: Algebra, xs: list[Value]) -> list[Value]:
            ys = algebra.run(ClosedJaxpr(self.jaxpr, consts), *xs, series(variable, known))
            return list(map(typed, ys, self.unknowns))

        return f


@functools.lru_cache(maxsize=256)
def _first_of_its_kind(f: Equation) -> Equation:
    """Returns an equal equation from an earlier call, which has worked out its `needs` already."""
    return f


# Gets f, what it closes over with the variable, the starts, n, and whether to expect a 0/0 there.
Solver = Callable[[Equation, Data, Sequence[Array], int, bool], list[Array]]


def _trace(
    name: str,
    f: Callable[..., PyTree],
    key: str,
    start: PyTree,
    likes: Sequence[Array],
    variable: Array,
) -> Jaxpr:
    """Returns f's jaxpr, if its results are like the unknowns."""
    structure: PyTree
    (entries, structure), leaves = jax.tree.flatten_with_path(start, is_operand), list(likes)
    # JAX would reuse its last trace of f itself, although what f closes over may have changed.
    trace = jax.make_jaxpr(lambda *args: f(*args), return_shape=True)
    jaxpr, shapes = trace(structure.unflatten(leaves), variable)
    found: PyTree = jax.tree.structure(shapes)
    if found != structure:
        if found == jax.tree.structure(start):  # A list stands for an array.

            def stacked(*args: PyTree) -> PyTree:
                return structure.unflatten(map(jnp.asarray, structure.flatten_up_to(f(*args))))

            return _trace(name, stacked, key, structure.unflatten(leaves), likes, variable)
        raise TypeError(
            f"{name}: f returns the pytree structure {found}, but {key} has "
            f"{structure}. Return one like {key}; jnp.stack makes an array of several values."
        )
    for (path, _), like, result in zip(entries, likes, jaxpr.out_avals, strict=True):
        if result.shape != like.shape:
            where = jax.tree_util.keystr(path)
            raise ValueError(
                f"{name}: f returns the shape {result.shape} for {key}{where}, which has the shape "
                f"{like.shape}. Return one value for each unknown, or use jax.vmap for a batch."
            )
    return jaxpr


@functools.lru_cache(maxsize=256)
def _compiled(
    name: str, solver: Solver, f: Equation, n: int, removable: bool | None
) -> Callable[..., list[Array]]:
    """Jits a solver. Unless `removable` says so, the form of f decides whether to expect a 0/0."""

    def op(consts: Sequence[Array], variable: Array, starts: Sequence[Array]) -> list[Array]:
        recognition.refuse(f.needs.approximation, n)
        with expanding(for_equations(n)):
            expected = f.needs.removable if removable is None else removable
            # Noise, and the side of a jump, may show only in later terms than were asked for.
            length = max(
                n + f.needs.noisy, f.needs.least, _BESIDE_A_JUMP if f.needs.least else _EARLY
            )
            return [fit(y, n) for y in solver(f, (consts, variable), starts, length, expected)]

    op.__name__ = op.__qualname__ = OP_PREFIX + name
    return jax.disable_jit(False)(jax.jit(op))


def forget_solvers() -> None:
    """Has every solver traced and compiled again, as it must be once a rule has changed."""
    _compiled.cache_clear()


@jax.numpy_dtype_promotion("standard")
def _read(name: str, key: str, leaves: Sequence[PyTree], at: ArrayLike) -> list[Number]:
    """Returns the coefficients of the variable and the starts. Bare numbers follow the arrays."""
    values = [data_of(x) if varies(x) else read.numbers(name, key, x) for x in leaves]
    real = jnp.finfo(checks.common_dtype(values)).dtype

    def typed(x: PyTree) -> Array:
        own = jaxprs.is_inexact(x) and not getattr(x, "weak_type", False)
        return jnp.asarray(x, jnp.result_type(x) if own else checks.common_dtype([real.type(0), x]))

    at = jnp.asarray(at, checks.common_dtype([checks.working_dtype(real).type(0), at]))
    starts = (v if varies(x) else typed(v)[..., None] for x, v in zip(leaves, values, strict=True))
    return [jnp.stack([at, jnp.ones_like(at)], -1), *starts]


def _fitted(
    trace: Callable[..., Jaxpr], at: Array, heads: Sequence[Array]
) -> tuple[Jaxpr, list[Array]]:
    """Traces f until the unknowns have the types that it gives them: wider, complex or sharded."""
    with nesting.tracing(nesting.Outer()):
        jaxpr = trace(heads, at)
    with jax.numpy_dtype_promotion("standard"):
        dtypes = map(jnp.result_type, heads, jaxpr.out_avals)
        types = (v.update(dtype=d) for v, d in zip(jaxpr.out_avals, dtypes, strict=True))
        wider = list(map(jnp.add, heads, map(zeros_of, types)))
    given = [at, *heads]
    new = vary_alike(at, *wider, *jaxprs.parts(jaxpr)[1])[: len(given)]
    same = list(map(jax.typeof, new)) == list(map(jax.typeof, given))
    return (jaxpr, given) if same else _fitted(trace, new[0], new[1:])


def _like(x: Array, head: Array) -> Array:
    """Gives coefficients the type of a constant term."""
    x = fit(x, max(x.shape[-1], 1)).astype(head.dtype)
    return x - zeros_of(head)[..., None]  # Unlike a sum, this keeps the sign of a zero.


def _narrowed(y: Array, start: Array) -> Array:
    """Returns to half precision, unless f has made the result wider."""
    return y.astype(start.dtype) if y.dtype == checks.working_dtype(start.dtype) else y


def _solved(name: str, solver: Solver, f: Equation, n: int, args: PyTree) -> list[Array]:
    """Outside `jit`, the result shows whether there is a 0/0 at the start, so none is expected."""
    program = functools.partial(_compiled, name, solver, f, n)
    if not (f.needs.cancels and staging.is_eager()):
        return program(None)(*args)
    ys = program(False)(*args)
    return program(True)(*args) if staging.value_now(anywhere(has_failed(ys))) else ys


@jax.jit
def has_failed(ys: Sequence[Array]) -> Array:
    """Says whether a solution is NaN from the start. A later NaN may come from an overflow."""
    return jnp.stack([jnp.isnan(y[..., :_EARLY]).any() for y in ys]).any()


def solve(
    name: str,
    solver: Solver,
    f: Callable[..., PyTree],
    key: str,
    start: PyTree,
    at: ArrayLike,
    n: int,
) -> PyTree:
    """Applies a solver, where the variable is `at` + z."""
    n, (leaves, structure) = checks.length(name, "n", n), jax.tree.flatten(start, is_operand)
    if not leaves or any(varies(x) and not x.known for x in leaves):
        raise ValueError(f"{name}: got {key}={start!r}, with no unknown. Pass one or more.")
    operands = _read(name, key, leaves, at)
    given = [fit(wide.mantissa(x), 1)[..., 0] for x in operands]
    at, *heads = (x.astype(checks.working_dtype(x.dtype)) for x in given)
    jaxpr, likes = _fitted(functools.partial(_trace, name, f, key, start), at, heads)

    def plain(*xs: Array) -> list[Array]:
        variable, *starts = map(_like, xs, likes)
        equation, args = Equation.of(jaxpr), (list(jaxprs.parts(jaxpr)[1]), variable, starts)
        ys = as_one_step(functools.partial(_solved, name, solver, equation, n, args))
        return list(map(_narrowed, ys, given[1:]))

    ys = widely(plain, operands) if any(map(is_wide, leaves)) else plain(*operands)
    ys = [series(y, n) for y in ys] if any(map(varies, leaves)) else ys
    return jax.tree.unflatten(structure, ys)
