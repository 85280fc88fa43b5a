"""A recurrence whose one step stands for every degree.

Step k gets what the last step carried, and the sums `a[1] b[k - 1] + ... + a[k - 1] b[1]` of
products whose operands the earlier steps gave.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
from jax import Array
from jax.extend.core import jaxpr_as_fun

from jaxseries._jax import replay
from jaxseries._jax.types import Jaxpr, PyTree, Shaped
from jaxseries._online.recurrences import Times


class StepResults(NamedTuple):
    """What a step gives: its carry, coefficient k of each product's operands, and the outputs.

    The same record also holds their types, their tangents, or their values for every k.
    """

    carry: Sequence[PyTree]
    pairs: Sequence[tuple[PyTree, PyTree]]
    out: PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class System:
    """A traced step.

    Attributes:
      jaxpr: gets the constants, k, the carry and the sums.
      results: the types of what it gives. The outputs are a list.
      sums: the types of the sums.
      times: each product's bilinear function as a jaxpr, or None if it is elementwise.
      steps: k runs from 1 to this.
    """

    jaxpr: Jaxpr
    results: StepResults
    sums: Sequence[Shaped]
    times: Sequence[Jaxpr | None]
    steps: int

    def product(self, i: int) -> Times | None:
        """Returns the function of a product, unless it is elementwise."""
        times = self.times[i]
        return None if times is None else lambda a, b: jaxpr_as_fun(times)(a, b)[0]

    def without_sharding(self) -> "System":
        """Returns the system as it is lowered, with no sharding in its types."""
        times = [t and replay.without_sharding(t) for t in self.times]
        return dataclasses.replace(self, jaxpr=replay.without_sharding(self.jaxpr), times=times)


def take_step(
    system: System, consts: Sequence[Array], k: Array, carry: Sequence[Array], sums: Sequence[Array]
) -> StepResults:
    """Takes one step."""
    out = jaxpr_as_fun(system.jaxpr)(*consts, k, *carry, *sums)
    return jax.tree.unflatten(jax.tree.structure(system.results), out)
