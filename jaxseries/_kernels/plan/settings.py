"""A plan: what a kind of device is good at, and the cutoffs between the algorithms.

The defaults are for one CPU. Each cutoff lies where the two algorithms take equal time there.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxseries._jax.types import Shape

METHODS = ("auto", "direct", "fft")


@dataclasses.dataclass(frozen=True)
class Device:
    """What the device and its compiler can do.

    Attributes:
      cheap_loops: a loop step costs nanoseconds, and not a kernel launch. Otherwise steps are
        large, and loops have known counts on all input that needs no remedy.
      host_waits: the host waits for the device at each branch, and at each test of a loop of
        unknown count.
      has_libraries: XLA's FFT and triangular solve can be used. Otherwise transforms are matrix
        products, and triangles are solved by substitution.
      substitutes: that triangular solve is known to use substitution. Otherwise it is tested.
      scales_inverse_fft: that inverse FFT is known to divide by its length, at any size.
      rounds_division: float32 division is correctly rounded.
      fft_error_is_known: it has been measured. Otherwise each certified kernel measures it.
      narrow_float64: float64 may have only the range of float32, as a pair of float32 has.
      honors_barriers: XLA fuses nothing across an optimization barrier.
      shares_calls: all calls of a one-row kernel with equal shapes use one compiled copy.
      rows_in_turn: batch rows run one after another, which keeps each in cache and lets it take
        its own branches. Otherwise they are vectorized, as a sharded batch needs.
      step_entries: unless loops are cheap, how many entries the matrices of one step may have.
    """

    cheap_loops: bool = True
    host_waits: bool = False
    has_libraries: bool = True
    substitutes: bool = True
    scales_inverse_fft: bool = True
    rounds_division: bool = True
    fft_error_is_known: bool = True
    narrow_float64: bool = False
    honors_barriers: bool = True
    shares_calls: bool = True
    rows_in_turn: bool = True
    step_entries: int = 0


@dataclasses.dataclass(frozen=True)
class ShortSeries:
    """Cutoffs for short series, whose batch rows run side by side in the *lanes* of a vector.

    Attributes:
      max_unrolled: solves up to this length are straight-line code.
      max_unrolled_in_huge_batch: the same, where each pass through memory counts.
      max_shifts: a product with an operand up to this length is a sum of shifted copies.
      max_stepwise: the longest recurrence that is solved a few terms at a time.
      max_stepwise_in_lanes: the same, with rows side by side.
      many_rows: how many rows count as many. Four times as many make a huge batch.
      min_lanes: the fewest rows that run side by side at a time.
      lane_entries: more do if they have no more than this many coefficients in all.
      min_entries_to_look_first: see `Plan.looks_first`. The fewest coefficients in all rows.
      max_length_to_look_first: and the most in one row.
    """

    max_unrolled: int = 8
    max_unrolled_in_huge_batch: int = 20
    max_shifts: int = 32
    max_stepwise: int = 64
    max_stepwise_in_lanes: int = 192
    many_rows: int = 256
    min_lanes: int = 16
    lane_entries: int = 1024
    min_entries_to_look_first: int = 2**13
    max_length_to_look_first: int = 2048


@dataclasses.dataclass(frozen=True)
class DirectSums:
    """Sizes for the sums of a product or a recurrence that use no FFT.

    Attributes:
      tile: the least number of outputs that are summed together.
      span: how many terms are added to each of them in one step.
      chunk: a long sum adds or skips at least this many terms at a time.
      max_terms_without_matmul: a longer sum adds its chunks by matrix products.
      matmul_chunk: the least chunk that is added in that way.
      max_terms_without_bells: a longer sum that is not certified first tries `sums.bells`.
      sparsity: it visits its terms one by one if fewer than one in so many is not zero.
      min_terms_for_pairs: a product of operands this long may visit each pair of their terms.
      pairs_per_output: it does if there are fewer pairs than this for each coefficient.
    """

    tile: int = 256
    span: int = 8
    chunk: int = 512
    max_terms_without_matmul: int = 2**15
    matmul_chunk: int = 2048
    max_terms_without_bells: int = 24576
    sparsity: int = 5
    min_terms_for_pairs: int = 2**16
    pairs_per_output: int = 32


@dataclasses.dataclass(frozen=True)
class Transforms:
    """When a product uses FFTs, and how it is cut into blocks for them.

    Attributes:
      max_direct_terms_for_fft: with an operand up to this length, "fft" sums directly.
      max_direct_terms_for_auto: the same for "auto".
      max_direct_length: "auto" also does for products up to this length, and solves of twice that.
      min_matrix_terms: matrices share the FFTs of their entries once their separate products would
        have this many terms in all.
      blocks_for_fft: into how many blocks "fft" cuts a product.
      blocks_for_auto: the same for "auto". Smaller blocks are more often certified.
      blocks_for_matrices: the same for matrices, where each pair of blocks costs far more.
      cached_block: to keep a block this short, and so in cache, there may be up to 32.
      max_blocks_at_once: the most that are transformed together, unless they are short.
      blocks_per_group: how many are transformed together if there are more.
      min_unrolled_block: from this length on, a loop over the pairs of blocks is unrolled.
      head: how many leading terms, 2 or more, "auto" keeps out of an FFT. They often dwarf the
        rest.
    """

    max_direct_terms_for_fft: int = 256
    max_direct_terms_for_auto: int = 1024
    max_direct_length: int = 4096
    min_matrix_terms: int = 2**14
    blocks_for_fft: int = 8
    blocks_for_auto: int = 16
    blocks_for_matrices: int = 8
    cached_block: int = 2**16
    max_blocks_at_once: int = 16
    blocks_per_group: int = 8
    min_unrolled_block: int = 2**15
    head: int = 4


@dataclasses.dataclass(frozen=True)
class LongSolves:
    """Sizes for a long recurrence.

    Attributes:
      max_padded_length: solves up to this length are padded to a common form. Those of div, log,
        exp and pow then share one compiled copy, but run slower.
      max_padded_entries: and up to so many coefficients in all rows.
      min_triangle: the fewest equations that are solved together, as a triangular system.
      max_triangle: the most.
      triangles: between those two, the size is chosen for this many steps.
      triangle_per_tap: unless loops are cheap, it is also at most so many times the taps.
      triangle_per_varying_tap: the same, where each triangle has its own matrix.
      near_lags: lags below this are summed directly, or all if they are at most twice as many.
      min_rows_per_group: where rows would run in turn, "fft" may solve this many side by side.
      max_taps_in_groups: with more taps, rows are quicker in turn.
      near_lags_in_groups: `near_lags` for a group, whose FFTs pay at shorter lags.
      max_blocks_of_one_level: the most blocks that an FFT level spans, if it is the only one.
      max_level_ratio: the same, if there are several.
      pairs_per_step: how many products of blocks a level adds in one step of a cheap loop.
    """

    max_padded_length: int = 2**16
    max_padded_entries: int = 2**20
    min_triangle: int = 8
    max_triangle: int = 8
    triangles: int = 512
    triangle_per_tap: int = 16
    triangle_per_varying_tap: int = 8
    near_lags: int = 256
    min_rows_per_group: int = 8
    max_taps_in_groups: int = 2**12
    near_lags_in_groups: int = 128
    max_blocks_of_one_level: int = 96
    max_level_ratio: int = 32
    pairs_per_step: int = 4


@dataclasses.dataclass(frozen=True)
class ParallelSolves:
    """Sizes for the solves that do more arithmetic in fewer steps, where each step is a launch.

    Attributes:
      is_used: whether the device has these at all.
      max_triangles: up to so many steps, forward substitution is still the quickest.
      max_blocks: the same, if each triangle is only one `block`.
      max_taps_for_scan: beyond those, a recurrence with so few taps is a scan over chunks. Any
        other goes to Newton's iteration.
      chunk: the least number of coefficients in a chunk.
      block: how many coefficients one launch solves, as straight-line code.
      min_start: Newton's iteration starts from one triangle, or from so many terms if that is more.
      blocks_per_segment: into how many blocks its test cuts each of the `product.segments`.
      tries: how often a solution is tested, before forward substitution takes over.
      max_straight_line: many rows up to this length first try straight-line code with no remedy.
    """

    is_used: bool = False
    max_triangles: int = 8
    max_blocks: int = 24
    max_taps_for_scan: int = 17
    chunk: int = 128
    block: int = 16
    min_start: int = 128
    blocks_per_segment: int = 32
    tries: int = 3
    max_straight_line: int = 0


@dataclasses.dataclass(frozen=True)
class OnlineProducts:
    """Sizes for the products of `ode` and `root`, whose operands arrive one term at a time.

    Attributes:
      max_direct_terms: longer series use FFT levels.
      min_block: the block of the lowest level.
      level_ratio: the ratio of each level's block to the last one's.
      terms_per_step: with rows side by side, how many terms of a sum are added in one step.
      lane_entries: about how many sums those rows have in all.
    """

    max_direct_terms: int = 2048
    min_block: int = 128
    level_ratio: int = 8
    terms_per_step: int = 3
    lane_entries: int = 2**14


@dataclasses.dataclass(frozen=True)
class WideTiles:
    """Sizes for long sums of wide numbers.

    Attributes:
      direct: the least tile that is summed term by term.
      min_fft: the least tile that is summed by FFT.
      ratio: the ratio of each larger tile to the last.
    """

    direct: int = 64
    min_fft: int = 256
    ratio: int = 8


@dataclasses.dataclass(frozen=True)
class MultivariateTiles:
    """Sizes for the sums over pairs of monomials, in several variables.

    Attributes:
      tiles_of_a_product: about how many steps a product takes.
      tiles_per_degree: about how many a solve takes for each degree. With fewer, more of each
        degree's last tile is padding.
      max_chunks: the largest tile, which bounds the memory of a step.
      lanes: with rows in turn, the most that run side by side.
    """

    tiles_of_a_product: int = 32
    tiles_per_degree: int = 4
    max_chunks: int = 2048
    lanes: int = 16


@dataclasses.dataclass(frozen=True)
class Plan:
    """All the settings of the kernels, for one kind of device."""

    device: Device = Device()
    short: ShortSeries = ShortSeries()
    sums: DirectSums = DirectSums()
    fft: Transforms = Transforms()
    solve: LongSolves = LongSolves()
    parallel: ParallelSolves = ParallelSolves()
    online: OnlineProducts = OnlineProducts()
    wide: WideTiles = WideTiles()
    multivariate: MultivariateTiles = MultivariateTiles()

    def changed(self, **records: Mapping[str, Any]) -> "Plan":
        """Returns the plan with other values in some fields, as in `changed(sums={"tile": 8})`."""
        new = {name: dataclasses.replace(getattr(self, name), **v) for name, v in records.items()}
        return dataclasses.replace(self, **new)

    def for_one_row(self, batch: Shape, n: int) -> "Plan":
        """Gives a row of n terms its share of a step's entries, or at least twice its length."""
        if self.device.cheap_loops:
            return self
        rows = math.prod(batch)
        share = 0 if jax.export.is_symbolic_dim(rows) else self.device.step_entries // max(rows, 1)
        return self.changed(device={"step_entries": max(share, 2 * n)})

    def with_rows_side_by_side(self) -> "Plan":
        """Returns the plan in which no row takes a branch of its own."""
        return self.changed(device={"rows_in_turn": False})

    def is_huge(self, batch: Shape) -> bool:
        """Says whether a CPU has so many rows that each pass through memory counts."""
        rows = math.prod(batch)
        many = not jax.export.is_symbolic_dim(rows) and rows >= 4 * self.short.many_rows
        return self.device.rows_in_turn and many

    def has_many_short_rows(self, batch: Shape, n: int) -> bool:
        """Says whether a GPU should solve rows of n terms as straight-line code."""
        rows = math.prod(batch)
        many = jax.export.is_symbolic_dim(rows) or rows >= self.short.many_rows
        return n <= self.parallel.max_straight_line and many

    def looks_first(self, batch: Shape, n: int) -> bool:
        """Says whether a solve should ask if any row needs a remedy, before it works one out.

        That takes longer to compile, but saves passes through memory, which a CPU notices in a
        large batch of short rows.
        """
        rows = math.prod(batch)
        if not self.device.rows_in_turn or jax.export.is_symbolic_dim(rows):
            return False
        short = n <= self.short.max_length_to_look_first
        return self.is_huge(batch) or (short and rows * n >= self.short.min_entries_to_look_first)

    def tiny(self, dtype: DTypeLike) -> float:
        """Returns the least number that is sure not to be flushed to zero."""
        return float(jnp.finfo(np.float32 if self.device.narrow_float64 else dtype).tiny)

    def least_exponent(self, dtype: DTypeLike) -> int:
        """Returns the base-2 log of `tiny`."""
        return int(math.log2(self.tiny(dtype)))
