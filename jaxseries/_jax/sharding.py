"""Gives each device its own rows of a batch, in a program that XLA partitions.

XLA keeps the devices in step through a loop whose count depends on the data, with an all-reduce at
every test. Inside `shard_map` each device runs its own loops. A kernel is lowered before XLA has
decided how its operands are sharded, so with automatic mesh axes that has to be inferred.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jaxseries._jax.primitives import Target


class ShardedRows(NamedTuple):
    """How the rows of a batch are spread over the devices."""

    mesh: AbstractMesh
    spec: PartitionSpec

    def by_device(self, f: Callable[..., Array], *xs: Array) -> Array:
        """Returns f(*xs), with each device on its own rows. XLA moves any that lie elsewhere."""
        mesh, spec = self
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.shard_map(f, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)(*xs)


def sharded_rows(target: Target) -> ShardedRows | None:
    """Returns how the batch is sharded: as its type says, or along the one axis that can be.

    It is None for one device, and where that does not settle it.
    """
    (out,), count = target.results, target.devices
    if count == 1:
        return None
    meshes = (a.sharding.mesh for a in (out, *target.operands))
    any_mesh = AbstractMesh((count,), ("rows",), (AxisType.Auto,))
    mesh = next((m for m in meshes if m.size == count), any_mesh)
    if mesh.explicit_axes:
        *spec, last = out.sharding.spec
        known = mesh.are_all_axes_explicit and last is None
    else:
        divisible = [isinstance(size, int) and size % mesh.size == 0 for size in out.shape[:-1]]
        spec, known = [mesh.axis_names if fits else None for fits in divisible], sum(divisible) == 1
    automatic = mesh.update_axis_types(dict.fromkeys(mesh.axis_names, AxisType.Auto))
    return ShardedRows(automatic, PartitionSpec(*spec)) if known else None
