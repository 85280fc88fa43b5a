"""Outside `jit`, lengths are rounded up, so that a program serves many of them."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxseries._numbers.arrays import fit
from jaxseries._numbers.lengths import round_up

# Lengths up to this one are not rounded: their programs are small.
EXACT = 64


def rounded(n: int) -> int:
    """Returns one of nine lengths per octave: at most 1/9 more, or 1/4 more quadratic work."""
    if n <= EXACT:
        return n
    unit = 1 << (n - 1).bit_length() - 5
    return round_up(n, unit if n <= 18 * unit else 2 * unit)


def resized(x: Any, kept: int, length: int) -> Any:
    """Returns the first `kept` coefficients, padded to `length`. On the host, nothing compiles."""
    if kept == length == x.shape[-1]:
        return x
    on_device = not isinstance(x, np.ndarray)
    traced = isinstance(x, jax.core.Tracer)
    if traced or (on_device and [device.platform for device in x.devices()] != ["cpu"]):
        return fit(fit(x, kept), length)
    data = np.asarray(x)[..., :kept]
    if kept < length:
        data = np.concatenate([data, np.zeros((*x.shape[:-1], length - kept), x.dtype)], -1)
    return jax.device_put(data, x.sharding) if on_device and x.committed else data


def as_array(x: Array | np.ndarray) -> Array:
    """Moves what `resized` left on the host to the default device."""
    return jax.device_put(x) if isinstance(x, np.ndarray) else x
