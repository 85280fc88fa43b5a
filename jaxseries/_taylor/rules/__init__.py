"""The rules of Taylor mode, one file for each family. Importing a file registers its rules."""

from jaxseries._taylor.rules import (  # noqa: F401
    branches,
    control,
    custom,
    elementwise,
    factorizations,
    kernels,
    linear,
    matrices,
    orders,
    solves,
    special,
)
