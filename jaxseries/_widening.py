"""The ways into the wide range."""

import functools
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks, read
from jaxseries._core.call import Operand
from jaxseries._core.truncated import is_wide
from jaxseries._jax.casts import with_casts
from jaxseries._numbers.scaling import times_power_of_two
from jaxseries._numbers.wide import Wide
from jaxseries._series import Series
from jaxseries._wide.primitive import widely


def wide(x: Operand) -> Series:
    """Returns x as a `Series` whose coefficients each carry an integer exponent.

    None of them then under- or overflows, in this series or in any that is computed from it. Read
    them with `log_coefficient` or `slog`.

    Args:
      x: a series. Its integers, fractions and decimals may lie outside the range of floats.

    Examples:
      >>> js.exp(js.wide(js.Series.variable(3, at=-1000)))
      5.07596e-435 + 5.07596e-435 z + 2.53798e-435 z^2 + O(z^3)
    """
    if isinstance(x, Series):
        return x if is_wide(x) else Series._of(_widened(x.stored, 0), x.known)
    data, exponents = read.split("wide", "x", x, read.coefficients)
    return Series._of(_widened(Series(data).stored, exponents), data.shape[-1])


@jax.jit
def _widened(x: Array, exponents: ArrayLike) -> Wide:
    x, exponents = x.astype(checks.working_dtype(x.dtype)), jnp.asarray(exponents, np.int32)
    return widely(times_power_of_two, [x], [exponents])


def from_log(log_abs: checks.Coefficients, *_: NoReturn, sign: ArrayLike = 1) -> Series:
    """Returns the wide series whose coefficients are `sign * exp(log_abs)`.

    Args:
      log_abs: real logarithms, in ascending order on the last axis. -inf gives 0.
      sign: real or complex factors, which broadcast against them. It is a keyword only, since
        `slog` returns the two in the other order.

    Examples:
      >>> js.from_log([0, -jnp.inf, 2000], sign=[1, 1, -1])
      1 - 3.88118e+868 z^2 + O(z^3)
    """
    if _:
        raise TypeError(
            "from_log: the sign is a keyword, since `slog` returns the sign first. Write "
            "`sign, log_abs = s.slog()` and `js.from_log(log_abs, sign=sign)`."
        )
    logs = read.coefficients("from_log", "log_abs", log_abs)
    sign = read.numbers("from_log", "sign", sign)
    if jnp.iscomplexobj(logs):
        raise TypeError(
            "from_log: got a complex log_abs. Pass its real part, and exp(1j * its imaginary "
            "part) as the sign. `slog` returns the sign first."
        )
    shape = checks.batch_shape("from_log", [logs.shape, np.shape(sign)])
    (logs, sign), dtype = checks.for_jit([logs, sign])
    return Series._of(_from_log(logs, sign, dtype), shape[-1])


@functools.partial(jax.jit, static_argnums=2)
@with_casts
def _from_log(logs: Array, sign: Array, dtype: np.dtype | None) -> Wide:
    dtype = checks.working_dtype(checks.common_dtype([logs, sign]) if dtype is None else dtype)
    logs, sign = jnp.broadcast_arrays(logs.astype(jnp.finfo(dtype).dtype), jnp.asarray(sign, dtype))
    return widely(lambda logs, sign: sign * jnp.exp(logs).astype(dtype), [logs, sign])
