"""`assert_gradients`."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core.trees import is_data, split
from jaxseries.testing import _ladder
from jaxseries.testing._close import widened
from jaxseries.testing._directions import Probe, Push, Tolerance
from jaxseries.testing._rules import Reverse, assert_finite, assert_near, failing_as, output_names
from jaxseries.testing._subject import (
    Flat,
    Subject,
    coarsest_epsilon,
    concrete,
    epsilon,
    flatten,
    join,
    random_like,
)

# By the bits of the argument. Each is far above honest rounding in double precision, where the
# comparison runs, and below the error of a detour through the next narrower type.
_RTOL = {64: 5e-9, 32: 2e-5}
_NARROW_RTOL = 5e-3


class UndecidedWarning(UserWarning):
    """Finite differences could neither confirm nor refute some derivatives."""


def _mapped(f: Callable[..., Any]) -> Callable[..., Any]:
    """Maps a scalar function over arrays that broadcast against each other."""

    def mapped(*args: Any) -> Any:
        _, arrays, rebuild = split(args, is_data)
        arrays = list(jnp.broadcast_arrays(*arrays))
        out = jax.vmap(lambda *xs: f(*rebuild(xs)))(*(x.ravel() for x in arrays))
        return jax.tree.map(lambda y: y.reshape(arrays[0].shape + y.shape[1:]), out)

    return mapped


def _forward_mode(subject: Subject) -> Push | None:
    """Returns the JVP, or None for a function that refuses forward mode."""

    def push(tangents: list[Array]) -> list[Array]:
        return jax.jvp(subject.f, subject.xs, tangents)[1]

    with failing_as("Forward mode"):
        try:
            push(subject.xs)
        except (TypeError, NotImplementedError) as error:
            if "custom_vjp" not in str(error) and "custom_lin" not in str(error):
                raise
            return None
        except ValueError as error:
            if "callbacks do not support JVP" not in str(error):
                raise
            return None
    return push


def _pullback_of(f: Flat, count: int) -> Flat:
    """Returns f's pullback as a function of the point and the cotangent."""

    def pullback(*arrays: Array) -> list[Array]:
        ys, pull = jax.vjp(f, *arrays[:count])
        return list(pull([ct.astype(y.dtype) for ct, y in zip(arrays[count:], ys, strict=True)]))

    return pullback


class _Check:
    """All the checks of one order."""

    def __init__(
        self, scheme: str, rtol: float | None, atol: float | None, rng: np.random.Generator
    ):
        self._scheme, self._rtol, self._atol, self._rng = scheme, rtol, atol or 0.0, rng

    def _reverse(self, subject: Subject, names: Sequence[str]) -> Reverse | None:
        """Returns the pullback, or None if a `while_loop` leaves forward mode only."""
        try:
            return Reverse(subject, names, self._rng, -1 if self._scheme == "backward" else 1)
        except AssertionError as error:
            if "does not work for lax.while_loop" in str(error) and _forward_mode(subject):
                return None
            raise

    def run(
        self, f: Flat, names: Sequence[str], xs: Sequence[Array], reference: Flat | None
    ) -> list[Array]:
        """Checks f's first derivatives, and returns its value."""
        native = Subject(f, xs)
        if not sum(y.size for y in native.ys):
            raise AssertionError("f has no float output, so there is nothing to check.")
        assert_finite("The value", output_names(native), native.ys)
        bits = min(jnp.finfo(v.dtype).bits for v in (*native.xs, *native.ys))
        if native.eps > epsilon(np.float64):
            bits = min(bits, 32 if native.eps <= epsilon(np.float32) else 16)
        rtol = _RTOL.get(bits, _NARROW_RTOL) if self._rtol is None else self._rtol
        with native.scope():
            reverse = own = self._reverse(native, names)
        subject = native.widest()
        if own is not None and subject is not native:
            try:
                with subject.scope():
                    reverse = self._reverse(subject, names)
            except AssertionError:  # The rule insists on its own dtype: feed it that.
                subject, reverse = self._recast(native, subject, names)
        with subject.scope():
            if reverse is not None:
                reverse.check_consistency(rtol + self._rule_eps(reverse, native) * 16)
            self._compare(subject, native, names, reverse, rtol, reference)
            if own is not None and reverse is not None and subject is not native:
                reverse.check_precision(own, rtol)
        return native.ys

    def _recast(
        self, native: Subject, wide: Subject, names: Sequence[str]
    ) -> tuple[Subject, Reverse | None]:
        """Returns a subject with f's values in double precision, and its rule in the native one."""

        def pull(xs: Sequence[Array], cts: list[Array]) -> tuple[Array, ...]:
            narrow = [
                v.astype(u.dtype)
                for v, u in zip((*xs, *cts), (*native.xs, *native.ys), strict=True)
            ]
            gradients = _pullback_of(native.f, len(xs))(*narrow)
            return tuple(g.astype(x.dtype) for g, x in zip(gradients, xs, strict=True))

        f = jax.custom_vjp(lambda *xs: native.f(*xs))
        f.defvjp(lambda *xs: (native.f(*xs), xs), pull)
        with contextlib.suppress(AssertionError):
            if _forward_mode(native) is None:  # Or the wrapper would hide that rule.
                subject = Subject(f, wide.xs, wide=True)
                with subject.scope():
                    return subject, self._reverse(subject, names)
        return native, self._reverse(native, names)

    def _rule_eps(self, reverse: Reverse | None, native: Subject) -> float:
        """Returns the coarsest precision in the rule, but no coarser than the caller's own."""
        if reverse is None:
            return native.eps
        subject = reverse.subject
        try:
            jaxpr = jax.make_jaxpr(reverse.vjp)(subject.xs, reverse.cts)
        except (TypeError, IndexError):  # JAX's concretization errors.
            return subject.eps
        return max(subject.eps, min(coarsest_epsilon(jaxpr), native.eps))

    def _reference(
        self, subject: Subject, names: Sequence[str], reference: Flat, rtol: float
    ) -> Push:
        plain = Subject(reference, subject.xs)
        if len(plain.ys) != len(subject.ys):
            raise AssertionError(
                f"The reference has {len(plain.ys)} float outputs, but f has {len(subject.ys)}."
            )
        bars = [
            rtol * np.abs(widened(y)) + 256 * subject.eps * np.abs(widened(y)).max(initial=0)
            for y in plain.ys
        ]
        assert_near(
            "The value differs from the reference's",
            output_names(subject),
            subject.ys,
            plain.ys,
            bars,
        )
        push = _forward_mode(plain) or Reverse(plain, names, self._rng, 1).transposed(rtol)
        if push is None:
            raise AssertionError("The reference has no forward mode. Write it in plain jax.numpy.")
        return push

    def _compare(
        self,
        subject: Subject,
        native: Subject,
        names: Sequence[str],
        reverse: Reverse | None,
        rtol: float,
        reference: Flat | None,
    ) -> None:
        eps = self._rule_eps(reverse, native)
        tolerance = Tolerance(max(rtol, 16 * eps) if self._rtol is None else rtol, self._atol, eps)
        truth = None if reference is None else self._reference(subject, names, reference, rtol)
        transposed = None if reverse is None else reverse.transposed(tolerance.rtol)
        forward = _forward_mode(subject)
        total, undecided = 0, {}
        for place, name in enumerate(names):
            if not subject.xs[place].size:
                continue
            probe = Probe(subject, place, name, self._scheme, tolerance, truth, self._rng)
            decided = np.zeros(len(join(subject.ys)), bool)
            for v in probe.directions(
                None if reverse is None else widened(reverse.gradients[place])
            ):
                estimate = probe.estimate(v)
                verdicts = []
                if transposed is not None:
                    verdicts.append(probe.check_each("The gradient", transposed, v, estimate))
                elif reverse is not None:
                    verdicts.append(probe.check_sums(reverse.pull, v, estimate))
                if forward is not None:
                    verdicts.append(probe.check_each("Forward mode", forward, v, estimate))
                decided |= verdicts[0] & ((estimate.variation > 0) | np.all(v != 0))
            total += decided.sum()
            if not decided.all():
                undecided[name] = f"{name}: {(~decided).sum()} of {decided.size} outputs"
        report = (
            f"Finite differences left derivatives undecided for {'; '.join(undecided.values())}."
        )
        if not total:
            raise AssertionError(
                f"{report} Nothing was decided. Move the point, or pass reference=."
            )
        if undecided:
            warnings.warn(report, UndecidedWarning, stacklevel=4)


def assert_gradients(
    f: Callable[..., Any],
    *args: Any,
    order: int = 1,
    scheme: str = "central",
    rtol: float | None = None,
    atol: float | None = None,
    elementwise: bool = False,
    reference: Callable[..., Any] | None = None,
    seed: int = 0,
) -> None:
    """Checks the derivative rules of f at `args`, with a fixed number of evaluations per leaf.

    Every output's derivative is compared with finite differences, in double precision if f
    allows that. It also checks that the value and the gradient are finite, that the pullback is
    linear, precise and of the right dtype, and that the forward rule, jit, vmap and forward mode
    agree. Derivatives that cannot be decided give an `UndecidedWarning`, or fail if all are.

    Args:
      f: takes and returns pytrees. Integer leaves are held fixed or ignored.
      *args: the point. A `jax.ShapeDtypeStruct` is filled with standard normal values.
      order: the highest derivative to check.
      scheme: "central"; or "forward" or "backward", which never evaluate on the other side.
      rtol: allowed beyond the error bar. By default 5e-9, 2e-5 or 5e-3 for 64, 32 or 16 bits.
      atol: likewise; by default 0.
      elementwise: f is a scalar function, to be mapped over arguments that broadcast.
      reference: a plain implementation, whose autodiff replaces the finite differences.
      seed: for the directions, cotangents and filled arguments.

    Examples:
      >>> testing.assert_gradients(js.exp, jnp.array([0.5, 1.0, 2.0]), order=2)
    """
    _ladder.check_scheme("assert_gradients", scheme)
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"assert_gradients: got order={order!r}. Pass an int of at least 1.")
    rng = np.random.default_rng(seed)
    args = concrete(args, rng)
    flat, names, xs = flatten(_mapped(f) if elementwise else f, args)
    plain = (
        None
        if reference is None
        else flatten(_mapped(reference) if elementwise else reference, args)[0]
    )
    if not sum(x.size for x in xs):
        raise AssertionError("No argument holds a float, so there is nothing to check.")
    check = _Check(scheme, rtol, atol, rng)
    ys = check.run(flat, names, xs, plain)
    for level in range(2, order + 1):
        flat, plain = _pullback_of(flat, len(xs)), plain and _pullback_of(plain, len(xs))
        names = [*names, *(f"the cotangent of output {j}" for j in range(len(ys)))]
        xs = [*xs, *(jnp.asarray(random_like(rng, y)) for y in ys)]
        try:
            ys = check.run(flat, names, xs, plain)
        except AssertionError as error:
            raise AssertionError(
                f"At order {level}, where the outputs are gradients: {error}"
            ) from error
