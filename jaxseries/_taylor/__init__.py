"""Taylor coefficients of any JAX function: an interpreter that runs its jaxpr on series."""

from jaxseries._taylor import rules  # noqa: F401  (It fills the rule tables.)
from jaxseries._taylor.front import register_taylor_rule, taylor, taylor_coefficients
from jaxseries._taylor.solvers import ode, root

__all__ = ["ode", "register_taylor_rule", "root", "taylor", "taylor_coefficients"]
