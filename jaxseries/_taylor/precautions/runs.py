"""Runs an expansion twice side by side, so that `noise` can compare the two.

The runs are the rows of one `vmap`. So they are compiled once, and a step can look at both. They
always take the same branches, which the first run decides.
"""

import dataclasses
import enum
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import select
from jaxseries._taylor.values import Terms, Value, series, varies


class Marks(enum.Flag):
    """What the second of two runs keeps track of, because a choice in f may depend on it."""

    NONE = 0
    POLES = enum.auto()  # f may make something finite of a pole, as a comparison or arctan does.
    TIES = enum.auto()  # f may compare sums that differ only by rounding.
    SIDES = enum.auto()  # f has several variables, so a tie may have more than one side.


@dataclasses.dataclass(frozen=True, eq=False)
class Runs:
    """Which run this is. If there is only one, each method does the least that it can.

    Attributes:
      second: False in the first of two runs, and True in the second. None if there is only one.
      marks: what else the second run keeps track of.
      generator: of the disturbances in the second run.
    """

    second: Array | None = None
    marks: Marks = Marks.NONE
    generator: np.random.Generator = dataclasses.field(
        default_factory=lambda: np.random.default_rng(0)
    )

    @property
    def are_two(self) -> bool:
        """Whether the expansion runs twice."""
        return self.second is not None

    @property
    def is_second(self) -> Array:
        """Whether this is the second of two runs."""
        assert self.second is not None
        return self.second

    def keep_track_of(self, marks: Marks) -> bool:
        """Says whether there is a second run that keeps these marks."""
        return marks in self.marks

    def of_both_runs(self, x: Array) -> Array:
        """Returns the x of two runs, on a new first axis."""
        return _gathered(jnp.asarray(x), self.is_second)

    def of_first_run(self, x: Array) -> Array:
        """Returns the first run's x, to both runs."""
        return self.of_both_runs(x)[0] if self.are_two else x

    def of_second_run(self, x: Array) -> Array:
        """Returns the second run's x, to both runs."""
        return self.of_both_runs(x)[1] if self.are_two else x

    def in_second_run(self, where: Array, number: float, x: Value) -> Value:
        """Returns x. In the second run, it has this number for each coefficient of some entries."""
        if self.second is None:
            return x
        where = where & self.second
        if not varies(x):
            return select(where, number, x)
        if isinstance(x, Terms):
            return x.with_terms(select(where, number, v) for v in x.terms)
        return series(select(where[..., None], number, x.stored), x.known)

    def in_doubt(self, unsure: Array, answer: Array) -> Array:
        """Returns an answer that the second run contradicts where it is `unsure`.

        A boolean has no NaN. This way, whatever depends on it will count as noise.
        """
        return answer if self.second is None else answer ^ (unsure & self.second)


ONE_RUN = Runs()


def twice(compute: Callable[..., PyTree], *xs: PyTree, marks: Marks) -> PyTree:
    """Returns `compute(runs, *xs)` for both runs, which are the first axis of xs and results."""
    return jax.vmap(lambda second, *xs: compute(Runs(second, marks), *xs))(
        jnp.array([False, True]), *xs
    )


@jax.custom_batching.custom_vmap
def _gathered(x: Array, second: Array) -> Array:
    """Is `all_gather` over the `vmap` that batches `second`. JAX's own fails in a `shard_map`."""
    return jnp.stack([x, x])


@_gathered.def_vmap
def _(size: int, batched: Sequence[bool], x: Array, second: Array) -> tuple[Array, bool]:
    if batched[1]:
        return x if batched[0] else jnp.stack([x, x]), False
    return jnp.moveaxis(_gathered(x, second), 1, 0), True  # Some rule has a `vmap` of its own.
