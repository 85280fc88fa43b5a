"""Taylor coefficients of any JAX function: an interpreter that runs its jaxpr on series.

- `front` has the public functions, and `solvers/` has `ode` and `root`.
- `reading/` looks at a jaxpr before it is expanded, and `expansion` acts on what that finds.
- `rules/` has a rule for each primitive. A rule computes with the `algebra` that it is given.
- `algebras/` has one algebra for each kind of series, and `values` has the series themselves.
- `comparison` orders series, and `precautions/` keep rounding noise from passing for a result.
- `lines` lends both to series in several variables.
"""

from jaxseries._taylor import rules  # noqa: F401  (It fills the table of rules.)
from jaxseries._taylor.front import register_taylor_rule, taylor, taylor_coefficients
from jaxseries._taylor.solvers.front import ode, root

__all__ = ["ode", "register_taylor_rule", "root", "taylor", "taylor_coefficients"]
