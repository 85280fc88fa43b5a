"""Arithmetic on lengths, which are Python integers."""

import math


def ceil_div(a: int, b: int) -> int:
    """Returns a / b, rounded up."""
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    """Returns the least multiple of b that is at least a."""
    return ceil_div(a, b) * b


def next_power_of_two(x: float) -> int:
    """Returns the least power of two that is at least x."""
    return 1 << max(math.ceil(x) - 1, 0).bit_length()


def previous_power_of_two(x: float) -> int:
    """Returns the greatest power of two that is at most x, or 1."""
    return 1 << max(int(x).bit_length() - 1, 0)


def next_fft_length(x: int) -> int:
    """Returns a length from x to 1.13 x that has only small prime factors."""
    unit = max(next_power_of_two(x) // 16, 1)
    return min(f * unit for f in (1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 14, 15, 16) if f * unit >= x)
