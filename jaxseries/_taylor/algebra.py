"""What a Taylor rule may do with its operands.

Each rule gets an `Algebra` as its first argument, and leaves to it all that depends on the kind of
series. So a new kind of series needs a new algebra, and no new rule.

A few rules, such as those for matrix factorizations, ask the algebra for all the `coefficients` of
an operand. One whose values cannot give them runs such a rule on `whole` series instead.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.typing import ArrayLike

from jaxseries._jax.interpreter import Interpreter
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries._online import bilinear
from jaxseries._taylor import values
from jaxseries._taylor.precautions.runs import ONE_RUN, Runs
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import Terms, Value, first, packed, varies

Result = TypeVar("Result")
# Gets the algebra, the step and its operands. It returns a value, or a list of them.
Rule = Callable[..., Value]
RULES: dict[str, Rule] = {}
USER_RULES: dict[Primitive, Rule] = {}


def on_series(f: Rule) -> Rule:
    """Gives a rule a `Series` or a `MultiSeries` for each operand that varies."""
    return lambda algebra, step, *xs: f(algebra, step, *map(packed, xs))


def rule(*names: str, any_form: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule for the steps with these names. With `any_form`, it may get `Terms`."""

    def register(f: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, f if any_form else on_series(f)))
        return f

    return register


def at_zero(step: Step, *xs: Value) -> list[Array]:
    """Applies the primitive to the constant terms alone."""
    return step.bind(*map(first, xs))


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A function of series, in two forms. It is called as `function(algebra, *operands)`.

    Attributes:
      name: of the op.
      op: the library's op. It gets `Series`, and then any numbers.
      recurrence: its formula for one coefficient, if it has one: see `_online.recurrences`. That
        gets the terms of each operand, an `Order`, the numbers, and any options.
      real: the recurrence is less careful with complex operands than the op is.
      checked: the op has a domain.
    """

    name: str
    op: Callable[..., Value]
    recurrence: Callable[..., Sequence[Array]] | None = None
    real: bool = False
    checked: bool = False

    def __call__(
        self, algebra: "Algebra", *xs: Value, numbers: tuple[ArrayLike, ...] = (), **options: bool
    ) -> Value:
        return algebra.apply(self, xs, numbers, options)


@dataclasses.dataclass(frozen=True)
class Algebra(Interpreter[Value], abc.ABC):
    """The arithmetic of one kind of series, and the settings of one expansion.

    Any operand of a method may be a plain array, unless it says otherwise.

    Attributes:
      method: of every product.
      length: how many coefficients were asked for.
      spare: how many of the last coefficients may be NaN only because zeros have cancelled.
      unrolled: arithmetic is straight-line code on `Terms`.
      runs: which run this is, if the expansion runs twice to measure its noise.
      wide_one: the number 1, which counts as wide, if the operands do.
      in_library: the code is this library's own, whose loops are all meant as written.
      in_equation: the code is a solver's f, in which `stop_gradient` changes nothing.
      in_check: the code is the rule of a `custom_vjp`, which is being checked against its body.
      in_smooth_function: the code is JAX's or ours, and all its branches are known to agree.
      is_repeat: f has been run before, so a step that only has a side effect is left out.
      callers: the calls whose `custom_jvp` rules are being expanded, the outermost first.
    """

    method: str = "auto"
    length: int = 1
    spare: int = 0
    unrolled: bool = False
    runs: Runs = ONE_RUN
    wide_one: Array | None = None
    in_library: bool = False
    in_equation: bool = False
    in_check: bool = False
    in_smooth_function: bool = False
    is_repeat: bool = False
    callers: tuple[Any, ...] = ()

    # Whether each value has all its coefficients, in one variable. A rule may then take a shortcut.
    is_whole: ClassVar[bool]

    def changed(self, **settings: Any) -> Self:
        """Returns the algebra with other settings."""
        return dataclasses.replace(self, **settings)

    def settings(self) -> dict[str, Any]:
        """Returns the settings that every algebra has, from which another can be made."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(Algebra)}

    def undisturbed(self) -> Self:
        """Returns the algebra for steps that do not look at the other run."""
        return self.changed(runs=ONE_RUN)

    def bare(self) -> Self:
        """Returns only the settings of the arithmetic. They hold no traced value."""
        return type(self)(self.method, spare=self.spare, unrolled=self.unrolled)

    def in_terms(self, *xs: Value) -> bool:
        """Says whether it works on these values term by term. Half precision needs the full ops."""
        dtypes = (first(x).dtype if isinstance(x, Terms) else x.dtype for x in xs if varies(x))
        return self.unrolled and all(jnp.finfo(dtype).bits >= 32 for dtype in dtypes)

    @abc.abstractmethod
    def whole(self) -> "Algebra":
        """Returns the algebra of whole series in one variable, with the same settings."""

    # Coefficients. Here they are those of one variable, and there is one for each degree.

    def coefficients(self, x: Value, length: int | None = None) -> Array:
        """Returns those that are stored, or those of so many degrees, on a last axis."""
        return values.coefficients(x, length)

    def series(self, data: Array, n: int) -> Value:
        """Undoes `coefficients`, for a series with n known degrees."""
        return values.series(data, n)

    def as_series(self, x: Value, n: int) -> Value:
        """Returns x as a series, and not as `Terms`. A constant gets n known degrees."""
        return packed(x) if varies(x) else self.series(self.coefficients(x), n)

    def degrees(self, data: Array) -> Array:
        """Returns the degree of each of these coefficients, with axes of length 1 for the batch."""
        return lax.broadcasted_iota(
            np.int32, (1,) * (data.ndim - 1) + data.shape[-1:], data.ndim - 1
        )

    def cross(
        self, times: Callable[[Array, Array], Array], a: Array, history: Array, k: Array
    ) -> Array:
        """Returns coefficient k of a product, without the term that has a's constant term.

        Both factors have their coefficients on the first axis.
        """
        return bilinear.cross(times, a, history, k)

    def recurrence(
        self,
        start: PyTree,
        taps: PyTree,
        rhs: PyTree,
        n: int,
        times: Callable[..., PyTree],
        solve: Callable[..., PyTree],
    ) -> PyTree:
        """Returns the series of `bilinear.solve`, whose j and k are degrees."""
        solution = bilinear.solve(start, taps, rhs, n, times, solve)
        return jax.tree.map(lambda y: self.series(y, n), solution)

    # Programs.

    @abc.abstractmethod
    def run(
        self, jaxpr: Jaxpr, *operands: Value, live: Sequence[bool] | None = None
    ) -> list[Value]:
        """Runs a jaxpr by the rules. Results that are not `live` may lack all but their value."""

    def expand(self, f: Callable[..., PyTree], *xs: Value, **static: object) -> PyTree:
        """Applies an ordinary JAX function. This is how most rules are written."""
        jaxpr, shapes = jax.make_jaxpr(functools.partial(f, **static), return_shape=True)(
            *map(first, xs)
        )
        ys = self.changed(in_equation=False).run(jaxpr, *xs)
        return jax.tree.unflatten(jax.tree.structure(shapes), ys)

    @abc.abstractmethod
    def decide(self, question: Callable[..., Result], *xs: Value) -> Result:
        """Returns `question(algebra, *xs)`, which may read all their coefficients.

        It is for a choice, such as which of two series is larger. Its answer has no derivative.
        """

    @abc.abstractmethod
    def fixed_point(
        self,
        improve: Callable[["Algebra", list[Value]], Sequence[Value]],
        heads: Sequence[Array],
        n: int,
        checked: bool = False,
    ) -> list[Value]:
        """Returns n coefficients of the y with these constant terms and y = improve(algebra, y).

        Coefficient k of the right side must depend on y's earlier ones alone. If that is `checked`,
        and fails for coefficient 1, the result is NaN.
        """

    # Arithmetic.

    @abc.abstractmethod
    def add(self, a: Value, b: Value) -> Value:
        """Returns a + b."""

    @abc.abstractmethod
    def sub(self, a: Value, b: Value) -> Value:
        """Returns a - b."""

    @abc.abstractmethod
    def mul(self, a: Value, b: Value) -> Value:
        """Returns a b."""

    @abc.abstractmethod
    def div(self, a: Value, b: Value, cancels: bool = True) -> Value:
        """Returns a / b. Unless it `cancels`, a and b are known not to share a zero."""

    @abc.abstractmethod
    def power(self, x: Value, p: Value, cancels: bool = True) -> Value:
        """Returns x^p, where a Python number p is not a whole one from 0 up."""

    @abc.abstractmethod
    def apply(
        self,
        f: Function,
        xs: Sequence[Value],
        numbers: tuple[ArrayLike, ...],
        options: dict[str, bool],
    ) -> Value:
        """Applies a function, such as exp, to operands of which at least one varies."""

    @abc.abstractmethod
    def substitute(self, table: Array, x: Value, unit: Array | None = None) -> Value:
        """Returns f(x), from the coefficients of f(x[0] + unit z) on a last axis."""

    @abc.abstractmethod
    def choose(self, condition: Array, a: Value, b: Value) -> Value:
        """Returns a where the condition holds, and otherwise b."""

    @abc.abstractmethod
    def spoil(self, x: Value, rows: Array) -> Value:
        """Returns x, which varies, with NaN in every coefficient of the marked entries."""

    # Linear algebra.

    @abc.abstractmethod
    def linear(
        self, f: Callable[..., list[Array]], heads: Sequence[Array], *xs: Value
    ) -> list[Value]:
        """Applies a linear map to each coefficient of xs. The results start with these heads."""

    @abc.abstractmethod
    def bilinear(self, times: Callable[[Array, Array], Array], a: Value, b: Value) -> Value:
        """Applies a bilinear function of arrays to two values that vary."""

    @abc.abstractmethod
    def prefers_matmul(self, a: Value, b: Value, is_thin: bool) -> bool:
        """Says whether `matmul` beats `bilinear`. A thin product has few terms for each entry."""

    @abc.abstractmethod
    def matmul(self, a: Value, b: Value) -> Value:
        """Multiplies stacks of matrices that vary."""

    # Calculus.

    @abc.abstractmethod
    def slope(self, x: Value) -> Value:
        """Returns a derivative of a value that varies. It obeys the chain rule."""

    @abc.abstractmethod
    def integral(self, head: Array, rate: Value, n: int) -> Value:
        """Returns n coefficients of the y with this constant term and this `slope`."""

    def antiderivative(self, head: Array, derivative: Value, x: Value) -> Value:
        """Returns f(x), from its constant term and f'(x)."""
        return (
            self.integral(head, self.mul(derivative, self.slope(x)), x.known) if varies(x) else head
        )


def traced_once(helper: Callable[..., Result]) -> Callable[..., Result]:
    """Is `jax.jit` for `helper(algebra, *values)`, if that looks at two runs of whole series.

    Such a helper has many steps and many callers. Which run it is in becomes an argument.
    """

    @functools.partial(jax.jit, static_argnums=0)
    def jitted(algebra: Algebra, second: Array, *xs: Value) -> Result:
        return helper(algebra.changed(runs=Runs(second)), *xs)

    @functools.wraps(helper)
    def call(algebra: Algebra, *xs: Value) -> Result:
        if algebra.is_whole and algebra.runs.are_two:
            return jitted(algebra.bare(), algebra.runs.second, *xs)
        return helper(algebra, *xs)

    return call
