"""Scores three gradient checkers, at their default settings, on the rule catalog."""

import functools
import warnings
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import test_util

from benchmarks.rule_catalog import RIGHT, WRONG, Case
from benchmarks.timing import header, once, row
from jaxseries import testing


def _modes(case: Case) -> tuple[str, ...]:
    """Spares the stock checkers the forward mode that a bare custom_vjp refuses."""
    try:
        jax.jvp(case.f, case.args, case.args)
    except Exception:
        return ("rev",)
    return ("fwd", "rev")


CHECKERS = {
    "jaxseries.testing.assert_gradients": lambda c: testing.assert_gradients(
        c.f, *c.args, order=c.order
    ),
    "jax.test_util.check_grads": lambda c: test_util.check_grads(c.f, c.args, c.order, _modes(c)),
    "chex.assert_numerical_grads": lambda c: chex.assert_numerical_grads(
        c.f, c.args, c.order, modes=_modes(c)
    ),
}


def _passes(check: Callable[[Case], None], case: Case) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            check(case._replace(args=jax.tree.map(jnp.asarray, case.args)))
        except Exception:
            return False
    return True


def scoreboard() -> None:
    """Misses and false alarms."""
    header(
        "checker", f"missed, of {len(WRONG)} wrong rules", f"rejected, of {len(RIGHT)} right rules"
    )
    for name, check in CHECKERS.items():
        missed = sum(_passes(check, case) for case in WRONG.values())
        row(f"`{name}`", missed, sum(not _passes(check, case) for case in RIGHT.values()))
    seconds = once(functools.partial(testing.assert_gradients, jnp.sin, np.linspace(0.1, 1, 10**6)))
    print(f"\n`assert_gradients` takes {seconds:.0f} s on the sine of 10^6 entries.")
