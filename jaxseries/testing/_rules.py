"""Checks that need no finite differences: a function's derivative rules against each other."""

from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxseries.testing._arguments import HostOrDevice, random_like
from jaxseries.testing._close import as_doubles, index_of, peak, ratio
from jaxseries.testing._modes import ClaimedDerivatives, failing_as, value_and_pullback
from jaxseries.testing._rerun import is_narrow
from jaxseries.testing._subject import Subject, join

Arrays = Sequence[HostOrDevice]
# For each array, how far it may be off: as a whole, or entry by entry.
Allowances = Sequence[float | HostOrDevice]
_APPROXIMATE = " If the rule is approximate, as an iterative solver's is, pass a fitting rtol=."


def output_names(subject: Subject) -> list[str]:
    """Names the float leaves of the result."""
    return [f"output {j}" for j in range(len(subject.given[1]))]


def assert_finite(what: str, names: Sequence[str], arrays: Arrays, advice: str = "") -> None:
    """Fails on an inf or a NaN."""
    for name, values in zip(names, map(as_doubles, arrays), strict=True):
        if (bad := ~np.isfinite(values)).any():
            index = index_of(np.argmax(bad), values.shape)
            raise AssertionError(
                f"{what} is not finite in {bad.sum()} of {bad.size} entries: {name} at index "
                f"{index} is {values[index]}.{advice}"
            )


def difference(
    names: Sequence[str], got: Arrays, wanted: Arrays, allowed: Allowances
) -> str | None:
    """Describes the entries that differ by more than is allowed, if there are any."""
    for name, a, b, bar in zip(names, got, wanted, allowed, strict=True):
        a, b = as_doubles(a), as_doubles(b)
        if a.shape != b.shape:
            return f"{name} has shape {a.shape}, against {b.shape}"
        excess = np.where(np.isfinite(b), np.nan_to_num(np.abs(a - b), nan=np.inf) - bar, 0)
        if count := (excess > 0).sum():
            i = index_of(np.nanargmax(excess), a.shape)
            bar = np.broadcast_to(bar, a.shape)[i]
            return (
                f"{count} of {a.size} entries of {name} are off. At index {i} it is {a[i]:.12g}, "
                f"against {b[i]:.12g} ± {bar:.2g}{ratio(a[i], b[i], bar)}"
            )
    return None


def allowances(arrays: Arrays, rtol: float, eps: float) -> list[float]:
    """Returns what a computation that does not cancel may differ by, against each array's size."""
    return [(rtol + min(256 * eps, 0.03)) * peak(x) for x in arrays]


def difference_beyond(
    rounding: Callable[[], Arrays],
    names: Sequence[str],
    got: Arrays,
    wanted: Arrays,
    allowed: Allowances,
) -> str | None:
    """Is `difference`, but also allows the `rounding`, which is costly and seldom needed."""
    if not difference(names, got, wanted, allowed):
        return None
    return difference(names, got, wanted, list(map(np.add, allowed, rounding())))


def assert_near(
    what: str,
    names: Sequence[str],
    got: Arrays,
    wanted: Arrays,
    allowed: Allowances,
    rounding: Callable[[], Arrays],
    advice: str = "",
) -> None:
    """Fails on a `difference_beyond` rounding."""
    if found := difference_beyond(rounding, names, got, wanted, allowed):
        raise AssertionError(f"{what}: {found}.{advice}")


class EagerPullback:
    """The pullback as the user calls it: in the given dtypes, and with no `jit`.

    Attributes:
      native: the subject in those dtypes.
      cts: random cotangents. All ones could not see a permutation.
      gradients: their pullback.
    """

    def __init__(
        self,
        native: Subject,
        names: Sequence[str],
        rng: np.random.Generator,
        side: int,
        rtol: float,
    ):
        self.native, self._names, self._rng, self._side, self._rtol = native, names, rng, side, rtol
        xs, ys = native.given
        self.cts = self._random_cts()
        advice = "\nIf an argument is static, name the others in argnums=." * (len(xs) > 1)
        with failing_as("Reverse mode", advice):
            self._ys, self.gradients = self._vjp(xs)
        for name, x, g in zip(names, xs, self.gradients, strict=True):
            chex.assert_trees_all_equal_shapes_and_dtypes(
                g, x, custom_message=f"The gradient of {name} is not like the argument."
            )
        advice = " If that argument needs no gradient, leave it out of argnums=." * (len(xs) > 1)
        assert_finite("The gradient", names, self.gradients, advice)
        assert_near(
            "The forward rule's value differs from the function's",
            output_names(native),
            self._ys,
            ys,
            allowances(ys, rtol / 10, native.eps),
            lambda: native.value.rounding(xs, native.eps),
        )

    def _random_cts(self) -> list[np.ndarray]:
        return [random_like(self._rng, y) for y in self.native.given[1]]

    def _vjp(self, xs: Arrays) -> tuple[Arrays, Arrays]:
        ys, pull = jax.vjp(self.native.f, *xs)
        return ys, pull(jax.device_put(self.cts))

    def _nearby(self, xs: Arrays, distance: float) -> list[np.ndarray]:
        """Returns a point at this relative distance, on the side that the scheme allows."""

        def move(x: HostOrDevice) -> np.ndarray:
            point = as_doubles(x)
            size = np.nan_to_num(np.abs(point), posinf=0) * self._rng.uniform(0.5, 1, x.shape)
            return np.asarray(point + self._side * distance * size, x.dtype)

        return list(map(move, xs))

    def matches(self, modes: ClaimedDerivatives) -> bool:
        """Says whether the compiled rule gives the same, entry by entry, but for a few eps."""
        eps = self.native.eps
        # In 16 bits, a few eps of the largest entry would hide a wrong path.
        floor = 0 if is_narrow(eps) else 8 * eps
        wanted = [*modes.ys, *modes.gradients]
        bars = [(self._rtol + 2 * eps) * np.abs(as_doubles(g)) + floor * peak(g) for g in wanted]
        return not difference(self._results(), [*self._ys, *self.gradients], wanted, bars)

    def _results(self) -> list[str]:
        return [*output_names(self.native), *(f"the gradient of {name}" for name in self._names)]

    def check_jit(self, modes: ClaimedDerivatives) -> None:
        """Checks against the compiled rule in the same dtypes."""
        pull, wanted = modes.pull, [*self._ys, *self.gradients]
        assert pull is not None
        assert_near(
            "Under jit, the result changes",
            self._results(),
            [*modes.ys, *modes.gradients],
            wanted,
            allowances(wanted, self._rtol, modes.eps),
            lambda: pull.rounding([*self.native.xs, *self.cts], modes.eps),
        )

    def check_vmap(self, modes: ClaimedDerivatives) -> None:
        """Checks a batch of two points against each alone."""
        subject, pull = modes.subject, modes.pull
        if pull is None or pull.jaxpr is None:
            return
        cts = self._random_cts()
        rows = [
            [*subject.xs, *self.cts],
            [*self._nearby(subject.xs, max(2**-10, 4 * subject.eps)), *cts],
        ]
        if not np.isfinite(join(pull(*rows[1]))).all():
            rows[1] = [*subject.xs, *cts]
        like = [np.stack([x, x]) for given in subject.given for x in given]
        with failing_as("Reverse mode under vmap"):
            try:
                f = jax.vmap(value_and_pullback(subject.f, len(subject.xs)))
                mapped = subject.program(f, like)(*map(np.stack, zip(*rows, strict=True)))
            except NotImplementedError:  # Something inside has no vmap rule, and says so.
                return
        for i, row in enumerate(rows):
            assert_near(
                "Under vmap, the result changes",
                self._results(),
                [y[i] for y in mapped],
                wanted := pull(*row),
                allowances(wanted, self._rtol, modes.eps),
                lambda row=row: pull.rounding(row, modes.eps),  # type: ignore[misc]
            )

    def check_linearity(self, modes: ClaimedDerivatives, approximate: bool) -> None:
        """Checks sums and multiples of cotangents.

        A rule that is `approximate` or has a loop may stop at an absolute tolerance, so a tiny
        cotangent need only be right to the same absolute error.
        """
        xs, pull, count = modes.subject.xs, modes.pull, len(self.cts)
        assert pull is not None
        absolute = approximate or pull.iterates()
        cts = [list(map(as_doubles, row)) for row in (self.cts, self._random_cts())]
        first, second = (list(map(as_doubles, pull(*xs, *row)[count:])) for row in cts)
        bars = [allowances(row, self._rtol + 16 * modes.eps, modes.eps) for row in (first, second)]
        span = 16.0 if is_narrow(modes.eps) else 2.0**20
        for a, b in ((-1.3, 0.7), (span, 0.0), (1 / span, 0.0), (0.0, 0.0)):
            mixed = [a * p + b * q for p, q in zip(*cts, strict=True)]
            got, wanted, allowed = pull(*xs, *mixed)[count:], [], []
            weight = max(abs(a), 1) if absolute else abs(a)
            for g, p, q, bar, other in zip(got, first, second, *bars, strict=True):
                info, exact = jnp.finfo(g.dtype), a * p + b * q
                wanted.append(np.where(np.abs(exact) < float(info.max) / span, exact, np.nan))
                allowed.append(weight * bar + b * other + (span * float(info.tiny) if a else 0))

            def rounding(weights: tuple[float, float] = (weight, b)) -> Arrays:
                u, v = (pull.rounding([*xs, *row], modes.eps)[count:] for row in cts)
                return [2 * (weights[0] * p + weights[1] * q) for p, q in zip(u, v, strict=True)]

            assert_near(
                "The pullback is not linear in the cotangent, or loses precision",
                [f"the gradient of {name}" for name in self._names],
                got,
                wanted,
                allowed,
                rounding,
                _APPROXIMATE,
            )

    def check_precision(self, fine: ClaimedDerivatives) -> None:
        """Checks that the gradient loses no more to rounding than f and its input do."""
        found = self._loss(fine, self.native.xs)
        # A unit that rounding has switched, as in a ReLU, is no fault, and seldom does so twice.
        points = (self._nearby(self.native.xs, 16 * self.native.eps) for _ in range(2))
        if found and all(self._loss(fine, xs) for xs in points):
            raise AssertionError(
                f"The pullback loses precision, against itself in float64: {found}. Compute it in "
                "a wider dtype or in a form that does not cancel, or pass rtol= to allow this."
            )

    def _loss(self, fine: ClaimedDerivatives, xs: Arrays) -> str | None:
        native, pull, count = self.native, fine.pull, len(self.cts)
        assert pull is not None
        ys, gradients = self._vjp(jax.device_put(xs))
        results = pull(*xs, *self.cts)
        exact = results[count:]
        bars: list[float | np.ndarray] = [
            bar + float(jnp.finfo(x.dtype).tiny)
            for bar, x in zip(allowances(exact, self._rtol, native.eps), xs, strict=True)
        ]
        if not difference(self._names, gradients, exact, bars):
            return None
        moved = pull(*self._nearby(list(map(as_doubles, xs)), 2 * native.eps), *self.cts)[count:]
        noise = native.value.rounding(xs, native.eps)
        lost = max(
            max(peak(bound), 16 * peak(as_doubles(y) - as_doubles(true))) / (peak(true) or np.inf)
            for bound, y, true in zip(noise, ys, results, strict=False)
        )
        terms = join(noise) * join(self.cts)
        for i, (x, g, other) in enumerate(zip(map(as_doubles, xs), exact, moved, strict=True)):
            # What differences of f could not resolve, over a step as large as x or as 1.
            unresolved = max(peak(terms), np.linalg.norm(terms) / np.sqrt(x.size or 1))
            length = np.where(np.abs(x) > 0, np.minimum(np.abs(x), 1), 1)
            sensitivity = peak(as_doubles(other) - as_doubles(g))
            bars[i] += 8 * sensitivity + lost * peak(g) + unresolved / length
        return difference([f"the gradient of {n}" for n in self._names], gradients, exact, bars)
