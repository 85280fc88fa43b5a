"""Agreement between devices."""

import unittest
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxseries._core.trees import is_data, split
from jaxseries.testing._close import array_pairs, compare, default_rtol, widened
from jaxseries.testing._subject import concrete, flatten, random_like


def _results(f: Callable[..., Any], args: Any, device: Any, check_grad: bool) -> dict[str, Any]:
    _, arrays, rebuild = split(args, is_data)
    with jax.default_device(device):
        args = rebuild(jax.device_put(arrays, device))
        results = {"the value": f(*args)}
        flat, names, xs = flatten(f, args)
        if check_grad and xs:
            ys, pull = jax.vjp(flat, *xs)
            rng = np.random.default_rng(0)
            gradients = pull([jax.device_put(random_like(rng, y), device) for y in ys])
            results |= {
                f"the gradient of {name}": g for name, g in zip(names, gradients, strict=True)
            }
        return results


def assert_devices_agree(
    f: Callable[..., Any], *args: Any, devices: Sequence[Any] | None = None, check_grad: bool = True
) -> None:
    """Checks that f gives the same values and gradients on other devices as on the first CPU.

    Structures, shapes and dtypes must be equal, so a gradient that is absent on one device must
    be absent on all. Entries may differ by the default `rtol` of `assert_close`, times their own
    size plus their array's largest.

    Args:
      f: takes and returns pytrees.
      *args: its arguments. A `jax.ShapeDtypeStruct` is filled at random.
      devices: by default every local accelerator.
      check_grad: whether to compare the pullbacks of a random cotangent too.

    Raises:
      unittest.SkipTest: if there is no accelerator and no `devices`.

    Examples:
      >>> testing.assert_devices_agree(js.exp, jnp.ones(4), devices=jax.devices("cpu")[:1])
      Traceback (most recent call last):
      ValueError: assert_devices_agree: devices=... holds only the CPU that is the reference...
    """
    host = jax.local_devices(backend="cpu")[0]
    others = (
        [d for d in jax.local_devices() if d.platform != "cpu"]
        if devices is None
        else [d for d in devices if d != host]
    )
    if not others and devices is None:
        raise unittest.SkipTest(
            "assert_devices_agree: there is no accelerator to compare with the CPU."
        )
    if not others:
        raise ValueError(
            f"assert_devices_agree: devices={devices} holds only the CPU that is the reference. "
            "Pass another device."
        )
    args = concrete(args, np.random.default_rng(0))
    expected = _results(f, args, host, check_grad)
    for device in others:
        for what, actual in _results(f, args, device, check_grad).items():
            for path, a, e in array_pairs(
                actual, expected[what], f"On {device}, against {host}, {what}"
            ):
                rtol = default_rtol(e.dtype)
                size = np.abs(widened(e)) if rtol else np.zeros(1)
                compare(
                    path, a, e, rtol, rtol * size[np.isfinite(size)].max(initial=0), equal_nan=True
                )
