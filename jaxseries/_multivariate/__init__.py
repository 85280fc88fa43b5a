"""Series in several variables: `MultiSeries`, and each public function's form for it.

- `series` has the type, and `call` what each function does around its op.
- `termwise` has the functions that treat all coefficients alike, and so are those of one variable.
- `arithmetic`, `exponentials`, `powers`, `elementary`, `calculus`, `composition` and `reversion`
  have the rest.
- `tables` puts a series in the Taylor coefficients of a function, and `horner` puts anything in a
  series. `units` keeps a function of several steps in range, and `noise` finds an unstable one.

Importing a file registers its functions as the `overloads` of the public ones.
"""

from jaxseries._multivariate import (  # noqa: F401
    arithmetic,
    calculus,
    composition,
    elementary,
    exponentials,
    powers,
    reversion,
    tables,
    termwise,
)
from jaxseries._multivariate.series import MultiSeries, variables

__all__ = ["MultiSeries", "variables"]
