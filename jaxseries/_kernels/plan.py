"""How each kind of device runs the kernels: the cutoffs, and the block sizes that follow."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxseries._numbers.arrays import ceil_div, round_up

METHODS = ("auto", "direct", "fft")


def power_of_two(x: float) -> int:
    """Returns the least power of two that is at least x."""
    return 1 << max(math.ceil(x) - 1, 0).bit_length()


def _smooth(x: int) -> int:
    """Returns a length from x to 1.13 x that has only small prime factors."""
    unit = max(power_of_two(x) // 16, 1)
    return min(f * unit for f in (1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 14, 15, 16) if f * unit >= x)


def _at_most(x: float) -> int:
    """Returns the greatest power of two that is at most x, or 1."""
    return 1 << max(int(x).bit_length() - 1, 0)


def phases(terms: int, outputs: int) -> int:
    """Returns how many rows the matrix product of a direct sum has."""
    return min(power_of_two(math.sqrt(terms / 2)), power_of_two(outputs), 1024)


@dataclasses.dataclass(frozen=True)
class Plan:
    """The defaults are for one CPU device. Each cutoff is where the two ways take equal time.

    Attributes:
      cheap_loops: a loop step costs nanoseconds, not a kernel launch. Otherwise steps are
        large, and loops have known counts on all input that needs no rare path.
      waits: the host waits for the device at each branch, and each test of a loop of unknown
        count. "fft" then has none, and takes every step of its rare paths.
      room: how many entries the matrices of one step may have. See `fitted`.
      batch_axes: how many axes the kernel of one row is vectorized over. `fitted` sets it.
      library: XLA's FFT and triangular solve can be used. Otherwise transforms are matrix
        products, and triangles are solved by substitution.
      probes: nobody has measured the transform's error, so each certified kernel does.
      narrow: float64 may have only float32's range, as a pair of float32 has.
      barriers: XLA fuses nothing across an optimization barrier.
      map_rows: batch rows run one after another, which keeps each in cache and lets it take its
        own branches. Otherwise they are vectorized, as a sharded batch needs.
      shared: all calls of a one-row kernel with equal shapes use one compiled copy.
      alike: solves up to this length, and so many terms in all rows, are padded to a common form.
        More of them then share, but they run slower.
      unrolled: solves up to this length are straight-line code.
      fused: and up to this length if the batch is `crowded`.
      slices: products with an operand up to this length are sums of shifted slices.
      lanes: how many short rows count as many. From a sixteenth of that, they run side by side.
      abreast: the least rows that do so at a time, and how many coefficients they may have in all.
      together: the least rows of a long "fft" solve that do so, as a batch of FFTs is quicker.
      stepwise: the longest recurrence solved a few terms at a time, for one row and for many.
      direct: products with an operand up to this length use no FFT, for "fft" and for "auto".
      direct_total: nor does "auto" on products up to this length, or solves of twice that.
      shared_transforms: matrices share their entries' FFTs once their separate products would
        have this many terms in all.
      tile: the least number of coefficients that a direct product yields at a time.
      span: how many terms a direct sum adds in one step.
      chunk: a long direct sum adds or skips at least this many terms at a time.
      matrix: a direct sum longer than the first adds chunks of the second by matrix products.
      tilted: with a longer operand, and rows that run in turn, "auto" tries FFTs of the chunks
        before it sums them directly.
      sparse: those sums then visit the terms one by one, if fewer than one in so many is not zero.
      listed: a product of operands as long as the first visits each pair of terms that are not
        zero, if there are fewer pairs than the second for each coefficient.
      blocks: how many blocks an FFT product is cut into, for "fft" and for "auto".
      matrix_blocks: the same for matrices, where each pair of blocks costs far more.
      group: the most blocks that are transformed at once, unless they are short; and how many at a
        time if there are more.
      written: with blocks this long, it pays to compile a kernel for each sum of their products.
      longest_block: up to 32 blocks are used when they would be longer than this, to stay in cache.
      head: leading terms (2 or more) that "auto" keeps out of an FFT, as they often dwarf the rest.
      base: the least and greatest size of the triangles on a solve's diagonal.
      base_steps: between those, the size is chosen for this many steps.
      base_per_tap: but is at most so many times the taps, for a fixed matrix and a varying one.
      near: lags below this are summed directly in a solve, or all if that is at most twice as many.
      radix: the most blocks that a level of a solve spans, if it is the only one and if it is not.
      pairs: how many products of blocks a `LeanLevel` adds in one step, or 0 for a plain `Level`.
      segments: unless loops are cheap, a solve looks at its certificates at most this often.
      wide_tiles: on wide numbers, the tile of direct sums, the least tile of an FFT, and the ratio
        of each larger one to the last.
      relaxed: the most terms that a solver sums directly; beyond them, its least block of an FFT,
        and the ratio of each larger one to the last.
      gathered: with rows side by side, how many terms of a solver's sums are added in one step, and
        about how many sums those rows have in all.
    """

    cheap_loops: bool = True
    waits: bool = False
    room: int = 0
    batch_axes: int = 0
    library: bool = True
    probes: bool = False
    narrow: bool = False
    barriers: bool = True
    map_rows: bool = True
    shared: bool = True
    alike: tuple[int, int] = (2**16, 2**20)
    unrolled: int = 8
    fused: int = 20
    slices: int = 32
    lanes: int = 256
    abreast: tuple[int, int] = (16, 1024)
    together: int = 8
    stepwise: tuple[int, int] = (64, 192)
    direct: tuple[int, int] = (256, 1024)
    direct_total: int = 4096
    shared_transforms: int = 2**14
    tile: int = 256
    span: int = 8
    chunk: int = 512
    matrix: tuple[int, int] = (2**15, 2048)
    tilted: int = 24576
    sparse: int = 5
    listed: tuple[int, int] = (2**16, 32)
    blocks: tuple[int, int] = (8, 16)
    matrix_blocks: int = 8
    group: tuple[int, int] = (16, 8)
    written: int = 2**15
    longest_block: int = 2**16
    head: int = 4
    base: tuple[int, int] = (8, 8)
    base_steps: int = 512
    base_per_tap: tuple[int, int] = (16, 8)
    near: int = 256
    radix: tuple[int, int] = (96, 16)
    pairs: int = 4
    segments: int = 14
    wide_tiles: tuple[int, int, int] = (64, 256, 8)
    relaxed: tuple[int, int, int] = (2048, 128, 8)
    gathered: tuple[int, int] = (3, 2**14)

    def fitted(self, batch: tuple[Any, ...], n: int) -> "Plan":
        """Returns the plan for one row: it has its share of the room, or twice its length."""
        if self.cheap_loops:
            return self
        rows = math.prod(batch)
        share = 0 if jax.export.is_symbolic_dim(rows) else self.room // max(rows, 1)
        return dataclasses.replace(self, room=max(share, 2 * n), batch_axes=len(batch))

    def forbids_branches(self, method: str) -> bool:
        """Says whether the program may have no branch, and no loop of unknown count."""
        return self.waits and method == "fft"

    def crowded(self, batch: tuple[Any, ...]) -> bool:
        """Says whether a CPU has so many rows that each pass through memory counts."""
        rows = math.prod(batch)
        return self.map_rows and not jax.export.is_symbolic_dim(rows) and rows >= 4 * self.lanes

    def pads(self, batch: tuple[Any, ...], n: int) -> bool:
        """Says whether a solve takes the form that is `alike` for all."""
        rows = math.prod(batch)
        small = jax.export.is_symbolic_dim(rows) or rows * n <= self.alike[1]
        return self.shared and n <= self.alike[0] and small

    def abreast_for(self, n: int) -> int:
        """Returns how many rows of a short product or solve run side by side."""
        return max(self.abreast[0], _at_most(self.abreast[1] / n))

    def vectorized(self) -> "Plan":
        """Returns the plan for rows that are solved `together`. FFTs then pay at shorter lags."""
        return dataclasses.replace(self, map_rows=False, near=self.near // 2)

    def together_for(self, batch: tuple[Any, ...], taps: int) -> int:
        """Returns how many rows are solved `together`, or 0 unless one FFT level serves."""
        rows = math.prod(batch)
        if not self.map_rows or jax.export.is_symbolic_dim(rows) or rows < self.together:
            return 0
        suits = 2 * self.near < taps <= self.radix[0] * self.vectorized().near
        return ceil_div(rows, rows // self.together) if suits else 0

    def tiny(self, dtype: np.dtype) -> float:
        """Returns the least number that is sure not to be flushed to zero."""
        return float(np.finfo(np.float32 if self.narrow else dtype).tiny)

    def span_for(self, terms: int, outputs: int) -> int:
        """Returns how many terms a direct sum adds in one step."""
        if self.cheap_loops:
            return min(self.span, terms)

        def fits(span: int) -> bool:
            rows = phases(span, outputs)
            return (span // rows + rows) * (outputs + rows) <= self.room

        spans = (2**i for i in range(power_of_two(terms).bit_length()))
        return min(max([self.span, *filter(fits, spans)]), terms)

    def tile_for(self, length: int, skips: bool) -> int:
        """Returns the tile of a direct product with this many outputs."""
        if not self.cheap_loops:
            # A tile meets a chunk of its own size in one step.
            return min(_at_most(self.room ** (2 / 3) / 2), length) if skips else length
        wide = self.matrix[1] // 4 if length > self.matrix[0] else 0
        least = max(self.tile, wide)
        return (
            least
            if skips
            else round_up(ceil_div(length, ceil_div(length, least)), min(self.span, 16))
        )

    def skips(self, terms: int, others: int, outputs: int) -> bool:
        """Says whether a direct product is long enough to look for chunks that it can skip."""
        least = terms if self.cheap_loops else min(terms, outputs)
        return least > self.chunk and max(terms, others) > 2 * self.direct_total

    def tilts(self, terms: int) -> bool:
        """Says whether a sum of so many terms that is not certified tries FFTs of its chunks."""
        return self.map_rows and terms > self.tilted

    def listed_pairs(self, terms: int, outputs: int) -> int:
        """Returns below how many pairs of terms a sparse product visits each, or 0."""
        return self.listed[1] * outputs if self.map_rows and terms >= self.listed[0] else 0

    def tilted_tile(self, terms: int) -> int:
        """Returns the tile of a product that `tilts`. Matrix products need a wider one."""
        chunk, span = self.chunk_for(terms, self.tile, tilts=True)
        return max(self.tile, chunk // 4) if span == chunk else self.tile

    def chunk_for(self, terms: int, tile: int, tilts: bool) -> tuple[int, int]:
        """Returns the chunk of a sum that skips some, and its span."""
        if not self.cheap_loops:
            chunk = round_up(self.span_for(terms, tile), tile)
            return chunk, math.gcd(chunk, self.span_for(chunk, tile))
        # Choosing a chunk takes a step for each, so they grow as a root.
        if tilts:
            chunk = tile * power_of_two(max(self.chunk, 2 * math.isqrt(terms)) / tile)
            return chunk, chunk if chunk >= self.matrix[1] else min(self.span, chunk)
        wide = self.matrix[1] if terms > self.matrix[0] else 0
        chunk = round_up(min(max(self.chunk, wide, 2 * math.isqrt(terms)), terms), tile)
        return chunk, chunk if wide else min(self.span, chunk)

    def block_for(self, shortest: int, longest: int, certified: bool) -> int:
        """Returns the block of an FFT product, from its operands' and output's lengths."""
        blocks = self.blocks[certified]
        block = min(ceil_div(longest, blocks), max(self.longest_block, ceil_div(longest, 32)))
        return _smooth(min(block, shortest))

    def solve_blocks(self, n: int, taps: int, method: str, varying: bool) -> tuple[int, int]:
        """Returns the size of a solve's triangles, and of its tiles."""
        least, most = self.base
        if not self.cheap_loops:
            # Below 8 taps, a smaller triangle would only add steps.
            limit = min(math.sqrt(self.room), self.base_per_tap[varying] * max(taps, 8))
            most = min(most, max(_at_most(limit), least))
        elif not self.map_rows:
            # Larger ones go to LAPACK, where two batches at once can deadlock in jaxlib 0.10.
            most = min(most, self.span)
        base = min(max(power_of_two(n / self.base_steps), least), most, power_of_two(n))
        near = max(self.near, self.tile) if method == "direct" else self.near
        return base, round_up(taps if taps <= 2 * self.near else min(near, taps), base)

    def levels(self, tile: int, taps: int) -> list[int]:
        """Returns the block size at each FFT level of a solve, smallest first."""
        span = taps / tile
        if span <= self.radix[0]:
            return [tile] if span > 1 else []
        depth = math.ceil(math.log2(span) / math.log2(self.radix[1]))
        ratio = _smooth(math.ceil(span ** (1 / depth)))
        return [size for size in (tile * ratio**i for i in range(depth)) if size < taps]

    def relaxed_levels(self, terms: int) -> list[int]:
        """Returns the block size at each FFT level of a solver's sums, smallest first.

        The largest has 32 blocks or more, so that few series in range are steep within one.
        """
        most, size, ratio = self.relaxed
        sizes = [size] if terms > most else []
        while sizes and terms > 32 * ratio * sizes[-1]:
            sizes.append(ratio * sizes[-1])
        return sizes

    def wide_levels(self, terms: int, method: str) -> list[int]:
        """Returns the tiles of a sum of so many wide terms, largest first. The last is direct."""
        base, size, ratio = self.wide_tiles
        # Each tile looks at a bound for every block, so they grow as a root.
        base *= _at_most(math.sqrt(terms) / (4 * base))
        sizes = [max(size, 4 * base) * ratio**i for i in range(8) if method != "direct"]
        return [*(size for size in sizes[::-1] if size * ratio <= terms), base]


CPU = Plan()
if jax.__version_info__ < (0, 12):
    # This XLA runs each step of a loop as separate kernels, so the steps must be larger.
    CPU = Plan(shared=hasattr(jax, "Inline"), span=16, chunk=1024, tile=512, base=(64, 64))
    CPU = dataclasses.replace(CPU, gathered=(4, 2**15), sparse=32, listed=(0, 0))
    CPU = dataclasses.replace(CPU, pairs=0, abreast=(256, 0))
    CPU = dataclasses.replace(CPU, barriers=jax.__version_info__ >= (0, 11, 1))
SHARDED_CPU = dataclasses.replace(CPU, map_rows=False, shared=False)
# Chosen from the counts of the compiled programs, and not timed on a device.
GPU = Plan(
    cheap_loops=False,
    waits=True,
    room=2**20,
    probes=True,
    map_rows=False,
    shared=False,
    stepwise=(0, 0),
    direct=(32, 256),
    direct_total=1024,
    tile=1024,
    span=32,
    chunk=1024,
    blocks=(1, 16),
    group=(2**30, 2**30),
    longest_block=2**30,
    base=(8, 2048),
    base_steps=1,
    near=128,
    pairs=0,
    radix=(64, 64),
)
# A TPU runs its loops on the chip, so short recurrences go a few coefficients at a time.
TPU = dataclasses.replace(
    GPU,
    waits=False,
    library=False,
    narrow=True,
    stepwise=(64, 64),
    direct=(256, 256),
    base=(8, 128),
    base_per_tap=(4, 4),
)
