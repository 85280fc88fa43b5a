"""The part of every algebra that runs a jaxpr: it gives each step to its rule."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray

from jaxseries._jax import jaxprs
from jaxseries._jax.interpreter import Values
from jaxseries._jax.types import Jaxpr
from jaxseries._taylor.algebra import RULES, USER_RULES, Algebra, at_zero
from jaxseries._taylor.precautions import noise, poles, ties
from jaxseries._taylor.precautions.runs import Marks
from jaxseries._taylor.reading import outline
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import (
    Terms,
    Value,
    coefficients,
    first,
    stored,
    varies,
    with_coefficients,
)

# Their results may leave the range of floats, although their operands are in it.
_LEAVING_THE_RANGE = {"cosh", "div", "erfc", "exp", "exp2", "expm1", "logistic", "mul", "sinh"}
_LEAVING_THE_RANGE |= {"dot_general", "integer_pow", "pow", "reduce_prod", "square"}
# These steps round nothing, or leave it to the steps inside them.
_EXACT = {*jaxprs.CALLS, "cond", "scan", "while", *outline.MOVES, *outline.KINKS, "sort", "top_k"}


class Expanding(Algebra):
    """An algebra that runs jaxprs by the table of rules, with the precautions of its `runs`."""

    def run(
        self, jaxpr: Jaxpr, *operands: Value, live: Sequence[bool] | None = None
    ) -> list[Value]:
        program, values = Values.at_the_start(jaxpr, operands, self.constant)
        for step in outline.steps(program, live, self.in_equation):
            if self.is_repeat and not step.eqn.outvars:
                continue
            xs = values.read(step.invars)
            if any(step.live) and any(map(varies, xs)):
                ys = self.take(step, xs)
                if self.runs.are_two and step.name not in _EXACT:
                    ys = [self._disturbed(step, xs, y) if varies(y) else y for y in ys]
            else:
                ys = self.on_constant_terms(step, values.read(step.eqn.invars))
            values.write(step.eqn, [poles.doubted(self, xs, y) for y in ys])
        return values.read(program.outvars)

    def take(self, step: Step, xs: Sequence[Value]) -> list[Value]:
        """Takes a step whose operands vary."""
        return self.by_rule(step, xs)

    def by_rule(self, step: Step, xs: Sequence[Value]) -> list[Value]:
        """Applies a step's rule."""
        is_primitive = step.name == step.eqn.primitive.name
        apply = (USER_RULES.get(step.eqn.primitive) if is_primitive else None) or RULES.get(
            step.name
        )
        if apply is None:
            raise NotImplementedError(
                f"taylor: there is no rule for the primitive {step.name!r}. Write the "
                "function with other operations, or add one with "
                "jaxseries.register_taylor_rule(primitive, rule)."
            )
        operands = (
            x if varies(x) or isinstance(x, Array) else jnp.asarray(x, like.dtype)
            for x, like in zip(xs, jaxprs.types(step.invars), strict=True)
        )
        out = apply(self, step, *operands)
        out = out if isinstance(out, list | tuple) else [out]
        return [
            _typed(y, like) for y, like in zip(out, jaxprs.types(step.eqn.outvars), strict=True)
        ]

    def _disturbed(self, step: Step, xs: Sequence[Value], y: Value) -> Value:
        """Returns a step's result, with all that the second run changes in it."""
        y = noise.disturbed(self, y)
        if step.name in ("add", "add_any", "reduce_sum", "sub"):
            return ties.kept_apart(self, y, xs, step.params.get("axes", ()))
        if step.name == "dot_general" and self.runs.keep_track_of(Marks.TIES):
            sizes = [ties.sizes_of(self, x) for x in xs]
            terms = self.by_rule(step, sizes) if self.is_whole else step.bind(*sizes)
            return ties.kept_apart(self, y, terms)
        return poles.marked(self, step, xs, y)

    def on_constant_terms(self, step: Step, xs: list[Value]) -> list[Value]:
        """Takes a step that needs no series. Of two runs, the first acts and decides for both."""
        freezes = step.name == "stop_gradient" and varies(xs[0])
        decides = freezes or step.name in ("ge", "gt", "le", "lt")
        xs = self._as_wide(step, xs)
        if step.eqn.effects:
            xs = [self.runs.of_first_run(first(x)) for x in xs]
        out = at_zero(step, *xs)
        return list(map(self.runs.of_first_run, out)) if decides else out

    def _as_wide(self, step: Step, xs: list[Value]) -> list[Value]:
        """Beside wide series, makes a step on constants wide too, if it may leave the range."""
        one, names = self.wide_one, (eqn.primitive.name for eqn in jaxprs.with_nested(step.eqn))
        if one is None or _LEAVING_THE_RANGE.isdisjoint(names):
            return xs

        def widened(x: Value, like: ShapedArray) -> Array:
            """This depends on a wide value, and so is wide, although it never chooses that."""
            never = jnp.broadcast_to(one.astype(like.dtype), like.shape)
            return lax.select(np.False_, never, jnp.asarray(first(x), like.dtype))

        pairs = zip(xs, jaxprs.types(step.eqn.invars), strict=True)
        return [widened(x, like) if jaxprs.is_inexact(like) else x for x, like in pairs]


def _typed(x: Value, aval: ShapedArray) -> Value:
    """Gives a result its equation's type, and turns a constant series into an array."""

    def typed(v: Array, *more: int) -> Array:
        v = v if v.dtype == aval.dtype else v.astype(aval.dtype)
        return v if v.shape == (*aval.shape, *more) else jnp.broadcast_to(v, (*aval.shape, *more))

    if not varies(x):
        return typed(jnp.asarray(x)) if jaxprs.is_inexact(aval) else x
    if stored(x) <= 1:
        return typed(coefficients(x, 1)[..., 0])
    if isinstance(x, Terms):
        return x.with_terms(map(typed, x.terms))
    data = typed(x.stored, x.stored.shape[-1])
    return x if data is x.stored else with_coefficients(x, data)
