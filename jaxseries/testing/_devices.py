"""Agreement between devices."""

import functools
import unittest
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from jaxseries._jax import jaxprs
from jaxseries._jax.trees import split
from jaxseries._jax.types import PyTree
from jaxseries.testing import _arguments
from jaxseries.testing._arguments import Argnums, flatten, random_like
from jaxseries.testing._close import array_pairs, compare, default_rtol
from jaxseries.testing._modes import value_and_pullback
from jaxseries.testing._subject import Subject


class _Run:
    """The results of a call on one device.

    Attributes:
      value: what f returned.
      gradients: the pullback of a random cotangent, by the name of each argument.
    """

    def __init__(
        self,
        f: Callable[..., PyTree],
        call: PyTree,
        places: list[int],
        device: jax.Device,
        check_grad: bool,
    ):
        def moved(tree: PyTree) -> PyTree:
            _, arrays, rebuild = split(tree, lambda x: isinstance(x, jax.Array))
            return rebuild(jax.device_put(arrays, device)) if arrays else tree

        args, kwargs = list(map(moved, call[0])), {k: moved(x) for k, x in call[1].items()}
        self._device, self._cts, self.gradients = device, [], {}
        self._flat, names, self._xs = flatten(f, args, places, kwargs)
        with jax.default_device(device):
            self.value = f(*args, **kwargs)
            if check_grad and self._xs:
                ys, pull = jax.vjp(self._flat, *self._xs)
                rng = np.random.default_rng(0)
                self._cts = [jax.device_put(random_like(rng, y), device) for y in ys]
                self.gradients = dict(zip(names, pull(self._cts), strict=True))

    def pairs(self, other: "_Run", title: str) -> list[tuple[str, np.ndarray, np.ndarray]]:
        """Returns the arrays to compare: the leaves of the value, and then the gradients."""
        pairs = list(array_pairs(other.value, self.value, f"{title} the value"))
        for name, g in self.gradients.items():
            pairs += array_pairs(other.gradients[name], g, f"{title} the gradient of {name}")
        return pairs

    @functools.cached_property
    def rounding(self) -> list[np.ndarray]:
        """How far rounding can move each entry of the float arrays among the `pairs`."""
        f = value_and_pullback(self._flat, len(self._xs)) if self.gradients else self._flat
        operands = [*self._xs, *self._cts]
        with jax.default_device(self._device), np.errstate(all="ignore"):
            subject = Subject(f, operands, f(*operands))
            return subject.value.rounding(operands, subject.eps)


def assert_devices_agree(
    f: Callable[..., PyTree],
    *args: PyTree,
    argnums: Argnums = None,
    kwargs: Mapping[str, PyTree] | None = None,
    devices: Sequence[jax.Device] | None = None,
    check_grad: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Checks that f gives the same values and gradients on other devices as on the first CPU.

    Structures, shapes and dtypes must be equal, so a gradient that is absent on one device must
    be absent on all. Matrix products that name no precision run at the highest.

    Args:
      f: takes and returns pytrees.
      *args: its arguments. A `jax.ShapeDtypeStruct` is filled at random.
      argnums: the arguments to differentiate, by default all. The others reach f untouched, but
        that JAX arrays move to the device.
      kwargs: keywords for f, which are treated as those others are.
      devices: by default every local accelerator.
      check_grad: whether to compare the pullbacks of a random cotangent too.
      rtol: entries may differ by `atol + rtol * abs(cpu)`. By default that of `assert_close`.
      atol: by default, for each entry, what rounding in f could change it by.

    Raises:
      unittest.SkipTest: if there is no accelerator and no `devices`.
      RuntimeError: if JAX was started without its CPU backend.

    Examples:
      >>> testing.assert_devices_agree(js.exp, jnp.ones(4), devices=jax.devices("cpu")[:1])
      Traceback (most recent call last):
      ValueError: assert_devices_agree: devices=... holds only the CPU that is the reference...
    """
    try:
        host = jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise RuntimeError(
            "assert_devices_agree: the CPU is the reference, but JAX has no CPU backend. Add it "
            "after the accelerator, as in JAX_PLATFORMS=cuda,cpu."
        ) from error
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
    places = _arguments.positions("assert_devices_agree", argnums, len(args))
    call = _arguments.concrete_call(args, kwargs, places, np.random.default_rng(0))
    with jax.default_matmul_precision("highest"):
        expected = _Run(f, call, places, host, check_grad)
        for device in others:
            actual, floats = _Run(f, call, places, device, check_grad), 0
            for path, a, e in expected.pairs(actual, f"On {device}, against {host},"):
                inexact = jaxprs.is_inexact(e)
                tolerance = default_rtol(e.dtype) if rtol is None or not inexact else rtol
                try:
                    compare(path, a, e, tolerance, atol or 0.0)
                except AssertionError:
                    if atol is not None or not inexact or a.shape != e.shape:
                        raise
                    compare(path, a, e, tolerance, expected.rounding[floats])
                floats += inexact
