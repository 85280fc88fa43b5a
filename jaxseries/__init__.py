"""Differentiable truncated power series for JAX."""

from jaxseries import autograd, tensor
from jaxseries._multivariate import MultiSeries, variables
from jaxseries._ops.batches import stack, where
from jaxseries._ops.composition import compose, recenter, revert
from jaxseries._ops.elementary import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctanh,
    cos,
    cosh,
    erf,
    log1p_exp,
    sin,
    sinh,
    tan,
    tanh,
)
from jaxseries._ops.evaluation import evaluate, rescale
from jaxseries._ops.exponentials import exp, expm1, log, log1p
from jaxseries._ops.linear import (
    add,
    add_scalar,
    add_shifted,
    constant,
    derivative,
    derivative_shift,
    from_derivatives,
    high,
    integral,
    integral_shift,
    ldexp,
    low,
    neg,
    sub,
    to_derivatives,
)
from jaxseries._ops.pade import pade
from jaxseries._ops.powers import pow, rsqrt, sqrt
from jaxseries._ops.prod import prod
from jaxseries._ops.products import mul, mul1p, sqr
from jaxseries._ops.quotients import div, div1p, inv, inv1p
from jaxseries._series import Series
from jaxseries._taylor import ode, register_taylor_rule, root, taylor, taylor_coefficients
from jaxseries._widening import from_log, wide

__version__ = "0.2.0"

__all__ = [
    "MultiSeries",
    "Series",
    "add",
    "add_scalar",
    "add_shifted",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "autograd",
    "compose",
    "constant",
    "cos",
    "cosh",
    "derivative",
    "derivative_shift",
    "div",
    "div1p",
    "erf",
    "evaluate",
    "exp",
    "expm1",
    "from_derivatives",
    "from_log",
    "high",
    "integral",
    "integral_shift",
    "inv",
    "inv1p",
    "ldexp",
    "log",
    "log1p",
    "log1p_exp",
    "low",
    "mul",
    "mul1p",
    "neg",
    "ode",
    "pade",
    "pow",
    "prod",
    "recenter",
    "register_taylor_rule",
    "rescale",
    "revert",
    "root",
    "rsqrt",
    "sin",
    "sinh",
    "sqr",
    "sqrt",
    "stack",
    "sub",
    "tan",
    "tanh",
    "taylor",
    "taylor_coefficients",
    "tensor",
    "to_derivatives",
    "variables",
    "where",
    "wide",
]
