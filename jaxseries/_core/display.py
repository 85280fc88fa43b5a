"""Writes a series as a formula."""

import cmath
import itertools
import math
from collections.abc import Iterable

_SHOWN_TERMS = 8


def power(variable: str, k: int) -> str:
    """Writes a variable to the power k, or nothing if k is 0."""
    return {0: "", 1: variable}.get(k, f"{variable}^{k}")


def term(value: complex, monomial: str, bits: int = 0) -> str:
    """Writes value 2^bits times a monomial."""
    bits = bits if cmath.isfinite(value) else 0
    decades = math.floor(bits * math.log10(2) + math.log10(abs(value))) if abs(bits) > 900 else 0
    if bits:
        value *= 10 ** (bits * math.log10(2) - decades) if decades else 2.0**bits
    number = f"({value:g})" if isinstance(value, complex) else f"{value:g}"
    number += f"e{decades:+}" if decades else ""
    if monomial and number in ("1", "-1"):
        return number[:-1] + monomial
    return f"{number} {monomial}".strip()


def total(terms: Iterable[str], rest: str) -> str:
    """Writes the sum of the first few terms, and of unknown ones from the monomial `rest` on."""
    shown = list(itertools.islice(terms, _SHOWN_TERMS + 1))
    if len(shown) > _SHOWN_TERMS:
        shown[-1] = "..."
    return " + ".join([*shown, f"O({rest or 1})"]).replace("+ -", "- ")
