"""Taylor coefficients of any JAX function: an interpreter that runs its jaxpr on `Series`."""

from jaxseries._taylor import control, custom, elementwise, linear  # noqa: F401  (They fill the rule table.)
from jaxseries._taylor.front import register_taylor_rule, taylor, taylor_coefficients

__all__ = ["register_taylor_rule", "taylor", "taylor_coefficients"]
