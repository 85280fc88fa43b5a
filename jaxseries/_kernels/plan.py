"""Every tuning constant, and the block sizes that follow from them."""

import dataclasses
import math

import numpy as np
from jax.typing import DTypeLike

from jaxseries._arrays import ceil_div, round_up

METHODS = ("auto", "direct", "fft")

# What method="auto" promises for a sum, relative to the sum of its terms' magnitudes.
_PROMISE = {32: 1e-4, 64: 1e-10}
# An FFT product errs by at most this many eps, times its bound in `certify`.
_FFT_ERROR = 4


def noise_ratio(dtype: DTypeLike) -> float:
    """Returns the share of an FFT's bound that a sum's magnitudes must reach to be certified."""
    info = np.finfo(dtype)
    return _FFT_ERROR * float(info.eps) / _PROMISE[info.bits]


def _power_of_two(x: float) -> int:
    """Returns the least power of two that is at least x."""
    return 1 << max(math.ceil(x) - 1, 0).bit_length()


def _smooth(x: int) -> int:
    """Returns a length from x to 1.13 x that has only small prime factors."""
    unit = max(_power_of_two(x) // 16, 1)
    return min(f * unit for f in (1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 14, 15, 16) if f * unit >= x)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How one kind of device runs the kernels. The defaults are for one CPU device.

    Attributes:
      cheap_loops: a loop step costs nanoseconds, not a kernel launch.
      map_rows: batch rows run one after another, which keeps each in cache and lets it take its
        own branches. Otherwise they are vectorized, as a sharded batch needs.
      unrolled: solves up to this length are straight-line code.
      slices: products with an operand up to this length are sums of shifted slices.
      lanes: how many short rows are solved side by side.
      stepwise: the longest recurrence solved one coefficient at a time, for one row and for many.
      direct: products with an operand up to this length use no FFT, for "fft" and for "auto".
      direct_total: nor does "auto" on products up to this length, or solves of twice that.
      tile: the least number of coefficients that a direct sum yields at a time.
      tiles: a direct product has at most this many tiles.
      chunk: how many terms a direct sum adds at a time.
      phases: the most rows in a direct sum's matrix product.
      blocks: how many blocks an FFT product is cut into, for "fft" and for "auto".
      group: how many blocks are transformed at a time, unless they are short.
      longest_block: up to 32 blocks are used when they would be longer than this.
      head: leading terms that "auto" keeps out of an FFT product, as they often dwarf the rest.
      base: the least and greatest size of a dense triangular solve.
      base_steps: between those, the size is chosen for this many steps.
      near: lags below this are summed directly in a solve, or all if that is at most 4 times more.
      radix: the most blocks that one level of a solve spans.
    """

    cheap_loops: bool = True
    map_rows: bool = True
    unrolled: int = 8
    slices: int = 32
    lanes: int = 256
    stepwise: tuple[int, int] = (64, 192)
    direct: tuple[int, int] = (256, 1024)
    direct_total: int = 4096
    tile: int = 512
    tiles: int = 2**30
    chunk: int = 2048
    phases: int = 32
    blocks: tuple[int, int] = (8, 16)
    group: int = 8
    longest_block: int = 2**16
    head: int = 4
    base: tuple[int, int] = (64, 64)
    base_steps: int = 512
    near: int = 256
    radix: int = 16

    def phases_for(self, terms: int) -> int:
        """Returns the number of phases for a direct sum of this many terms."""
        return min(self.phases, _power_of_two(math.sqrt(terms / 2)))

    def tile_for(self, length: int) -> int:
        """Returns the tile of a direct product with this many outputs."""
        return min(max(self.tile, _power_of_two(length / self.tiles)), _power_of_two(length))

    def chunk_for(self, terms: int) -> tuple[int, int]:
        """Returns the chunk of a direct sum of this many terms, and its number of phases."""
        chunk = ceil_div(terms, ceil_div(terms, self.chunk))
        phases = self.phases_for(chunk)
        return round_up(chunk, phases), phases

    def block_for(self, shortest: int, longest: int, certified: bool) -> int:
        """Returns the block of an FFT product, from its operands' and output's lengths."""
        blocks = self.blocks[certified]
        block = min(ceil_div(longest, blocks), max(self.longest_block, ceil_div(longest, 32)))
        return _smooth(min(block, shortest))

    def group_for(self, block: int) -> int:
        """Returns how many blocks of this length are transformed at a time."""
        return max(self.group, self.longest_block // block)

    def solve_blocks(self, n: int, taps: int, method: str) -> tuple[int, int]:
        """Returns the size of a solve's dense blocks, and the reach of its direct sums."""
        least, most = self.base
        base = min(max(_power_of_two(n / self.base_steps), least), most, _power_of_two(n))
        all_near = (2 if method == "fft" and n > self.direct_total else 4) * self.near
        return base, round_up(taps if taps <= all_near else self.near, base)

    def levels(self, near: int, taps: int) -> list[int]:
        """Returns the block size at each FFT level of a solve, smallest first."""
        span = taps / near
        if span <= 1:
            return []
        depth = math.ceil(math.log2(span) / math.log2(self.radix))
        ratio = _smooth(math.ceil(span ** (1 / depth)))
        return [size for size in (near * ratio**i for i in range(depth)) if size < taps]


CPU = Plan()
SHARDED_CPU = Plan(map_rows=False)
ACCELERATOR = Plan(
    cheap_loops=False,
    map_rows=False,
    stepwise=(0, 0),
    direct=(32, 256),
    direct_total=1024,
    tile=1024,
    tiles=64,
    chunk=2**30,
    phases=1024,
    blocks=(1, 16),
    group=2**30,
    longest_block=2**30,
    base=(128, 2048),
    near=128,
    radix=32,
)


@dataclasses.dataclass(frozen=True)
class Method:
    """A name from `METHODS`, and a plan to use in place of the platform's (for tests)."""

    name: str
    plan: Plan | None = None
