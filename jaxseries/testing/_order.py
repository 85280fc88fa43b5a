"""All the checks of one order of derivative, in the precisions that show each fault."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxseries.testing._arguments import Flat, HostOrDevice, random_like
from jaxseries.testing._close import as_doubles
from jaxseries.testing._directions import Probe, Tolerance
from jaxseries.testing._modes import ClaimedDerivatives, failing_as
from jaxseries.testing._program import Precision, Program
from jaxseries.testing._report import Claim, common_failure, failure
from jaxseries.testing._rerun import epsilon
from jaxseries.testing._rules import (
    EagerPullback,
    allowances,
    assert_finite,
    assert_near,
    difference_beyond,
    output_names,
)
from jaxseries.testing._subject import Subject, join

# Primitives that make a step or a flat piece, or may hide one.
_STEPS = """argmax argmin ceil clamp eq ffi_call floor ge gt le lt max min ne pallas_call
pure_callback reduce_precision round sign stop_gradient top_k"""


class UndecidedWarning(UserWarning):
    """Finite differences could neither confirm nor refute some derivatives."""


class Options(NamedTuple):
    """The user's choices."""

    scheme: str
    rtol: float | None
    atol: float
    rng: np.random.Generator


def _default_rtol(eps: float) -> float:
    """Is far above honest rounding on doubles, and below the error of the next narrower type."""
    return 5e-9 if eps <= epsilon(np.float64) else 2e-5 if eps <= epsilon(np.float32) else 5e-3


def _may_step(program: Program) -> bool:
    """Says whether a function may have a step, and so a straight-through rule."""
    return program.jaxpr is None or any(
        eqn.primitive.name in _STEPS.split()
        or jnp.issubdtype(eqn.params.get("new_dtype", float), jnp.integer)
        for eqn in program.equations()
    )


class OrderCheck:
    """Checks the first derivatives of a flat function.

    They are compared with the truth on doubles, where differences are sharp. Only if the gradient
    in the user's own dtypes is another one, its path and its rounding are looked at as well.
    """

    def __init__(
        self,
        f: Flat,
        names: Sequence[str],
        xs: Sequence[HostOrDevice],
        reference: Flat | None,
        options: Options,
    ):
        self._names, self._reference, self._options = names, reference, options
        self.native = Subject(f, xs, f(*xs))
        self._rtol = _default_rtol(self.native.eps) if options.rtol is None else options.rtol

    def run(self) -> None:
        """Raises an `AssertionError` at the first fault."""
        native = self.native
        if not sum(y.size for y in native.given[1]):
            raise AssertionError("f has no float output, so there is nothing to check.")
        assert_finite("The value", output_names(native), native.given[1])
        eager = self._eager()
        cts = None if eager is None else eager.cts
        modes = self._finest(cts)
        differs = eager is not None and not eager.matches(modes)
        if eager is not None:
            if differs and native.value.jaxpr is not None:
                eager.check_jit(modes if modes.subject is native else self._modes(native, cts))
            eager.check_linearity(modes, approximate=self._options.rtol is not None)
            eager.check_vmap(modes)
        self._report(self._compare(modes))
        if eager is None or not differs or modes.subject is native:
            return
        if modes.subject is native.on_doubles:
            own = self._finest(cts, skip=native.on_doubles)
            self._check_path(own, modes)
            modes = modes if own.subject is native else own
        eager.check_precision(modes)

    def _check_path(self, own: ClaimedDerivatives, on_doubles: ClaimedDerivatives) -> None:
        """Checks the path that the user's dtypes take: it is that of doubles, or right itself."""
        (rtol, _, eps, constants, _), pull = self._tolerance(own), own.pull
        assert pull is not None
        got, wanted = ([*modes.ys, *modes.gradients] for modes in (own, on_doubles))
        bars = [
            *allowances(on_doubles.ys, rtol, self.native.eps),
            *(rtol * np.abs(g) for g in on_doubles.gradients),
        ]
        if difference_beyond(
            lambda: pull.rounding([*own.subject.xs, *own.cts], eps, constants),
            [*output_names(own.subject), *self._names],
            got,
            wanted,
            bars,
        ):
            try:
                self._compare(own)
            except AssertionError as error:
                dtypes = " and ".join(sorted({str(x.dtype) for x in self.native.xs}))
                raise AssertionError(f"In {dtypes}, but not in float64: {error}") from None

    def _tolerance(self, modes: ClaimedDerivatives) -> Tolerance:
        constants = self.native.eps / 2 if modes.subject.precision is Precision.RERUN else 0.0
        least = max(min(16 * modes.eps, 0.02), 4 * constants) if self._options.rtol is None else 0
        rule = modes.pull or modes.subject.value
        # A solver's tolerance is on a norm, and code that cannot be read may cancel.
        floor = max(
            (self._options.rtol or 0.0) if rule.iterates() else 0.0,
            2 * modes.eps if rule.is_opaque() else 0.0,
        )
        return Tolerance(max(self._rtol, least), self._options.atol, modes.eps, constants, floor)

    def _eager(self) -> EagerPullback | None:
        """Returns the pullback, or None if a `while_loop` leaves forward mode only."""
        side = -1 if self._options.scheme == "backward" else 1
        try:
            return EagerPullback(self.native, self._names, self._options.rng, side, self._rtol)
        except AssertionError as error:
            looped = "does not work for lax.while_loop" in str(error)
            if looped and self._modes(self.native, None).forward:
                return None
            raise

    def _modes(self, subject: Subject, cts: Sequence[HostOrDevice] | None) -> ClaimedDerivatives:
        with failing_as("Reverse mode under jit"):
            return ClaimedDerivatives(subject, cts, self.native.eps)

    def _finest(
        self, cts: Sequence[HostOrDevice] | None, skip: Subject | None = None
    ) -> ClaimedDerivatives:
        """Returns the rules in the best precision that they allow."""
        for subject in self.native.finest_first():
            if subject is not self.native and subject is not skip:
                with contextlib.suppress(AssertionError):  # The rule insists on its own dtype.
                    return self._modes(subject, cts)
        return self._modes(self.native, cts)

    def _truth(self, subject: Subject, tolerance: Tolerance) -> Program | None:
        """Returns the reference's JVP, in the best precision that it allows."""
        if self._reference is None:
            return None
        xs, rng = self.native.given[0], self._options.rng
        with failing_as("The reference"):
            native = Subject(self._reference, xs, self._reference(*xs))
        # On doubles it could draw other random numbers than f does.
        plain = native.rerun if subject.precision is Precision.RERUN else None
        plain = plain or next(native.finest_first())
        shapes = [[y.shape for y in s.ys] for s in (plain, subject)]
        if shapes[0] != shapes[1]:
            raise AssertionError(
                f"The reference has float outputs of shapes {shapes[0]}, but f has {shapes[1]}."
            )
        if not _may_step(self.native.value):
            self._check_value(subject, plain, tolerance)
        push = self._modes(plain, None).forward or self._modes(
            plain, [random_like(rng, y) for y in native.given[1]]
        ).transposed(tolerance.rtol, rng)
        if push is None:
            raise AssertionError("The reference has no forward mode. Write it in plain jax.numpy.")
        return push

    def _check_value(self, subject: Subject, plain: Subject, tolerance: Tolerance) -> None:
        eps = max(subject.eps, plain.eps)

        def rounding() -> list[np.ndarray]:
            bounds = (s.value.rounding(s.xs, eps, tolerance.constants) for s in (subject, plain))
            return list(map(np.add, *bounds))

        assert_near(
            "The value differs from the reference's",
            output_names(subject),
            subject.ys,
            plain.ys,
            allowances(plain.ys, tolerance.rtol, eps),
            rounding,
            " If that is meant, give the reference f's value with jax.lax.stop_gradient.",
        )

    def _compare(self, modes: ClaimedDerivatives) -> dict[str, np.ndarray]:
        """Checks the rules along each argument, and returns which outputs were decided."""
        subject, tolerance, rng = modes.subject, self._tolerance(modes), self._options.rng
        truth = self._truth(subject, tolerance)
        claims = []
        if modes.pull is not None:
            transposed = modes.transposed(tolerance.rtol, rng)
            claims.append(Claim("The gradient", transposed or modes.pull, transposed is not None))
        if modes.forward is not None:
            claims.append(Claim("Forward mode", modes.forward, True))
        decided = {}
        for place, name in enumerate(self._names):
            if np.isfinite(as_doubles(subject.xs[place])).any():
                gradient = None if modes.pull is None else as_doubles(modes.gradients[place])
                probe = Probe(subject, place, gradient, self._options.scheme, tolerance, truth, rng)
                decided[name] = self._probe(probe, claims, name, modes.pull)
        return decided

    def _probe(
        self, probe: Probe, claims: list[Claim], name: str, pull: Program | None
    ) -> np.ndarray:
        """Returns which outputs were decided. Any doubt gets a second, careful look."""
        decided = np.zeros(len(join(probe.subject.ys)), bool)
        for v, moves_all in probe.directions():
            truth = probe.estimate(v)
            verdicts = [claim.judge(probe, v, truth) for claim in claims]
            wrong = [(c, off) for c, (off, _) in zip(claims, verdicts, strict=True) if off.any()]
            factor = probe.common_factor(pull, v, truth) if pull and moves_all else None
            if (wrong or factor) and not probe.careful:
                return self._probe(probe.with_care(), claims, name, pull)
            if wrong:
                raise failure(probe, name, v, *wrong[0])
            if factor:
                raise common_failure(name, len(decided), *factor)
            decided |= verdicts[0].decided & ((truth.variation > 0) | moves_all)
        if probe.careful or decided.all():
            return decided
        return decided | self._probe(probe.with_care(), claims, name, pull)

    def _report(self, decided: dict[str, np.ndarray]) -> None:
        rows = [
            f"{name}: {(~ok).sum()} of {ok.size} outputs"
            for name, ok in decided.items()
            if not ok.all()
        ]
        source, advice = "The reference", "Move the point to where its derivative is finite."
        if self._reference is None:
            source = "Finite differences"
            advice = "Move the point, pass a one-sided scheme= at a kink, or pass reference=."
        report = f"{source} left derivatives undecided for {'; '.join(rows)}."
        if not any(ok.any() for ok in decided.values()):
            raise AssertionError(f"{report} Nothing was decided. {advice}")
        if rows:
            warnings.warn(f"{report} {advice}", UndecidedWarning, stacklevel=4)
