"""A flat function as a compiled program on host arrays, with a measure of its rounding."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import numpy as np
from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.types import Shape
from jaxseries.testing._arguments import Flat, HostOrDevice
from jaxseries.testing._close import as_doubles
from jaxseries.testing._rerun import (
    Jitter,
    double,
    epsilon,
    in_double,
    is_narrow,
    opaque_equations,
    table_size,
)

# With fewer, the errors of some entry in a large array cancel by chance in every draw.
_DRAWS = 8
# A bound on rounding is this many times the largest effect of a jitter, since a function may be a
# few eps off. In 16 bits none is, as each is computed in float32 and rounded once.
_SAFETY, _NARROW_SAFETY = 4, 1
# A check spends its time in the compiler. This keeps XLA's own passes, and spares LLVM's.
_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


class Precision(enum.Enum):
    """How a function is run."""

    NATIVE = "called in the dtypes that the user gave"
    DOUBLE = "called on doubles, for which it may take another path"
    RERUN = "traced in the user's dtypes, and that trace run on doubles"


def _coarsest_epsilon(equations: Iterable[core.JaxprEqn]) -> float:
    """Returns the precision of the narrowest float that is computed from another."""
    dtypes = {
        aval.dtype
        for eqn in equations
        if any(isinstance(u, core.Var) and jaxprs.is_inexact(u.aval) for u in eqn.invars)
        for aval in jaxprs.types(eqn.outvars)
        if jaxprs.is_inexact(aval)
    }
    return max(map(epsilon, dtypes), default=0.0)


class Program:
    """A function that is compiled once, if it can be traced.

    Args:
      f: the function.
      like: arrays with the shapes and dtypes of its arguments, as the user gave them.
      precision: how to run it.
      traced: whether to trace it, or else to call it eagerly.

    Attributes:
      function: f in that precision. Use it inside `scope`.
      jaxpr: f's trace, or None.
      dtypes: the dtypes that `function` takes.
      eps: the coarsest precision in the computation.
    """

    def __init__(self, f: Flat, like: Sequence[HostOrDevice], precision: Precision, traced: bool):
        self._precision, self.function, self.jaxpr = precision, f, None
        self.dtypes = [x.dtype if precision is Precision.NATIVE else double(x.dtype) for x in like]
        self.eps, self._run = max(map(epsilon, self.dtypes), default=0.0), f
        if not traced:
            return
        on_doubles = precision is Precision.DOUBLE
        self._run = _jit(lambda *xs: f(*xs))
        with self.scope() if on_doubles else contextlib.nullcontext():
            specs = [
                jax.ShapeDtypeStruct(x.shape, double(x.dtype) if on_doubles else x.dtype)
                for x in like
            ]
            trace = self._run.trace(*specs)
        self.jaxpr = trace.jaxpr
        rounding = self.equations()
        if precision is Precision.RERUN:
            trace.lower()  # Only now does JAX refuse some traces, such as the JVP of a custom_vjp.
            self.function = functools.partial(in_double, self.jaxpr, None)
            self._run, rounding = _jit(self.function), opaque_equations(self.jaxpr)
        self.eps = max(self.eps, _coarsest_epsilon(rounding))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Sets JAX up for this precision, for this thread and this block only."""
        native = self._precision is Precision.NATIVE
        with contextlib.nullcontext() if native else jax.enable_x64(True):
            yield

    def __call__(self, *arrays: HostOrDevice) -> list[np.ndarray]:
        """Rounds the arrays to `dtypes`, and runs the function."""
        operands = [np.asarray(x, dtype) for x, dtype in zip(arrays, self.dtypes, strict=True)]
        with self.scope():
            results = self._run(*(operands if self.jaxpr else jax.device_put(operands)))
            return list(map(np.asarray, results))

    def equations(self) -> Iterable[core.JaxprEqn]:
        """Returns the equations of the trace, if there is one."""
        return () if self.jaxpr is None else jaxprs.equations(self.jaxpr)

    def is_opaque(self) -> bool:
        """Says whether some of the function's rounding is out of the sight of `rounding`."""
        return self.jaxpr is None or _coarsest_epsilon(opaque_equations(self.jaxpr)) > 0

    def iterates(self) -> bool:
        """Says whether the function may repeat a step until it is within some tolerance."""
        return self.jaxpr is None or any(eqn.primitive.name == "while" for eqn in self.equations())

    @functools.cached_property
    def _jittered(self) -> Callable[..., list[HostOrDevice]] | None:
        """The trace with a jitter, or None if it holds something that will not run on doubles."""
        if (jaxpr := self.jaxpr) is None:
            return None
        # A cycle through self would keep the trace alive after the check. While it lives, JAX gives
        # its NumPy constants the dtypes of that trace, whether x64 is on or off.
        run = _jit(lambda how, *xs: in_double(jaxpr, Jitter(*how), *xs))
        size = table_size(jaxpr)
        specs = [jax.ShapeDtypeStruct(a.shape, double(a.dtype)) for a in jaxpr.in_avals]
        try:
            run.lower((np.ones(size), *np.ones(2)), *specs).compile()
        except Exception:
            return None
        return lambda moves, limits, xs: run((moves(size), *limits), *xs)

    def rounding(
        self, arrays: Sequence[HostOrDevice], eps: float, constants: float = 0.0
    ) -> list[np.ndarray]:
        """Returns how far rounding can move each entry of the results. It compiles a program.

        Args:
          arrays: the arguments.
          eps: the precision of the arithmetic, where the dtypes have no better.
          constants: the same for constants, if they were rounded more coarsely than that.
        """
        rng, xs = np.random.default_rng(0), list(map(as_doubles, arrays))
        with jax.enable_x64(True):
            jittered = self._jittered

        def moves(shape: Shape) -> np.ndarray:
            return np.asarray(rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape))

        def draw(size: int) -> Sequence[HostOrDevice]:
            if jittered is None:  # Nothing inside can be reached, so move the arguments.
                return self(*(x * (1 + 2 * size * eps * moves(x.shape)) for x in xs))
            with jax.enable_x64(True):
                return jittered(moves, size * np.array([eps, constants]), xs)

        exact = list(map(as_doubles, draw(0)))
        bounds = [eps * np.abs(y) for y in exact]
        for _ in range(_DRAWS):
            gaps = (np.abs(as_doubles(a) - b) for a, b in zip(draw(1), exact, strict=True))
            bounds = list(map(np.fmax, bounds, gaps))
        safety = _NARROW_SAFETY if is_narrow(eps) else _SAFETY
        return [safety * np.nan_to_num(bound, posinf=0) for bound in bounds]
