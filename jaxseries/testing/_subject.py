"""The *subject*: a function under test at a point, in the best precision that it allows.

Finite differences are only sharp in double precision. So a function of narrower floats is called on
doubles if it takes them, or else its trace is rerun on doubles.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxseries.testing._arguments import Flat, HostOrDevice
from jaxseries.testing._close import as_doubles, peak
from jaxseries.testing._program import Precision, Program
from jaxseries.testing._rerun import epsilon


def join(arrays: Sequence[HostOrDevice]) -> np.ndarray:
    """Returns the entries of several arrays as one vector, in double precision."""
    return np.concatenate([as_doubles(a).ravel() for a in arrays])


class Subject:
    """A flat function at a point, in one precision.

    Args:
      f: the function.
      xs: the point, as the user gave it.
      ys: the value there.

    Attributes:
      given: those two lists.
      value: the program that computes f.
      xs: the point on the host, in the dtypes of that program.
      eps: the coarsest precision in the computation.
    """

    def __init__(
        self,
        f: Flat,
        xs: Sequence[HostOrDevice],
        ys: Sequence[HostOrDevice],
        precision: Precision = Precision.NATIVE,
    ):
        self.f, self.given, self.precision = f, (xs, ys), precision
        try:
            self.value = Program(f, xs, precision, traced=True)
        except Exception:  # f needs concrete values.
            if precision is Precision.RERUN:
                raise
            self.value = Program(f, xs, precision, traced=False)
        self.xs = [np.asarray(x, dtype) for x, dtype in zip(xs, self.value.dtypes, strict=True)]
        results = ys if precision is Precision.NATIVE else self.ys
        self.eps = max([self.value.eps, *(epsilon(y.dtype) for y in results)])

    @functools.cached_property
    def ys(self) -> list[np.ndarray]:
        """The value in this precision."""
        return self.value(*self.xs)

    def program(self, g: Flat, like: Sequence[HostOrDevice]) -> Program:
        """Returns a function that calls f, such as a derivative, in the same precision."""
        return Program(g, like, self.precision, self.value.jaxpr is not None)

    @functools.cached_property
    def on_doubles(self) -> "Subject | None":
        """The function called on doubles, if it allows that and gains by it."""
        return self._finer(Precision.DOUBLE)

    @functools.cached_property
    def rerun(self) -> "Subject | None":
        """The function's own path, run on doubles, if that is the same function and gains."""
        rerun = self._finer(Precision.RERUN)
        if rerun is None:
            return None

        def is_near(ys: Sequence[HostOrDevice]) -> bool:
            share = min(4 * self.eps**0.5, 0.25)
            pairs = zip(ys, rerun.ys, strict=True)
            return all(peak(as_doubles(a) - b) <= share * peak(a) for a, b in pairs)

        # Code that relies on its rounding, as (x + 2^23) - 2^23 does, now computes something else.
        agrees = is_near(self.given[1]) or (self.on_doubles and is_near(self.on_doubles.ys))
        return rerun if agrees else None

    def _finer(self, precision: Precision) -> "Subject | None":
        if self.eps == epsilon(float):
            return None
        try:
            other = Subject(self.f, *self.given, precision)
        except Exception:  # f insists on its own dtype, by whatever error it likes.
            return None
        same = [y.shape for y in other.ys] == [y.shape for y in self.given[1]]
        return other if same and other.eps < self.eps else None

    def finest_first(self) -> Iterator["Subject"]:
        """Yields the function in each precision that it allows. The last is this one."""
        finer = [self.on_doubles] if self.on_doubles else []
        if finer and finer[0].eps == epsilon(float):
            yield finer.pop()
        if self.rerun:
            finer.append(self.rerun)
        yield from sorted([*finer, self], key=lambda subject: subject.eps)

    def moved(self, place: int, step: np.ndarray) -> list[np.ndarray]:
        """Returns the point with `step` added to one leaf."""
        return [as_doubles(x) + step if i == place else x for i, x in enumerate(self.xs)]
