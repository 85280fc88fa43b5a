"""One call of each function that takes a MultiSeries, for the tests of transformations."""

import jax.numpy as jnp

import jaxseries as js

_ELEMENTARY = """
    arccos arcsin arcsinh arctan arctanh cos cosh erf exp expm1 from_derivatives inv inv1p log log1p
    log1p_exp neg rsqrt sin sinh sqr sqrt tan tanh to_derivatives
""".split()  # noqa: SIM905


def _map(x, y):
    identity = js.variables(jnp.zeros(2, x.dtype), order=x.order)
    return js.stack(
        [s - s.coefficient([0, 0]) + 3 * z for s, z in zip((x, y), identity, strict=True)]
    )


def _longer(x):
    """Raises the order by two, at which a power starts to look for rounding noise."""
    return js.integral(js.integral(x, wrt=0), 0.5, wrt=1)


# Each gets two series in two variables, with one batch shape, whose constant terms are near 1/2.
CALLS = {name: lambda x, y, name=name: getattr(js, name)(x) for name in _ELEMENTARY}
CALLS |= {name: getattr(js, name) for name in ("add", "sub", "mul", "mul1p", "div", "div1p", "pow")}
CALLS |= {
    "add_scalar": lambda x, y: js.add_scalar(x, y.coefficient([1, 0])),
    "arccosh": lambda x, y: js.arccosh(x + 1),
    "compose": lambda x, y: x(js.stack([y, x])),
    "compose/curve": lambda x, y: x(js.stack([js.Series(y.coeffs), js.Series(x.coeffs)])),
    "compose/polynomial": lambda x, y: js.compose(x.coeffs[..., :5], y),
    "derivative": lambda x, y: js.derivative(x, wrt=1),
    "evaluate": lambda x, y: x(y.coeffs[..., 1:3]),
    "integral": lambda x, y: js.integral(x, wrt=0),
    "ldexp": lambda x, y: js.ldexp(x, 3),
    "low": lambda x, y: js.low(x, 2),
    "matmul": lambda x, y: js.stack([x, y], -1)[..., None, :] @ js.stack([y, y], -1)[..., None],
    "ode": lambda x, y: js.ode(lambda v, t: (v[1], -v[0] * v[1]), (x, y), 4)[1],
    "pow/array": lambda x, y: x ** y.coefficient([0, 0]),
    "pow/negative": lambda x, y: x**-1.5,
    "pow/noise": lambda x, y: _longer(x) ** 3.5,
    "pow/noise of any exponent": lambda x, y: _longer(x) ** (3 + _longer(y)),
    "pow/of a number": lambda x, y: 2**x,
    "pow/whole": lambda x, y: x**3,
    "prod": lambda x, y: js.prod(js.stack([x, y, x])),
    "revert": lambda x, y: js.revert(_map(x, y)),
    "stack": lambda x, y: js.stack([x, 2, y]),
    "taylor": lambda x, y: js.taylor(lambda x, y: jnp.exp(x) / y, x, y),
    "where": lambda x, y: js.where(x.coefficient([1, 0]).real > 0, x, y),
}


def on_arrays(call):
    """Returns a call as a function from coefficients to coefficients."""

    def f(x, y):
        result = call(js.MultiSeries(x, 2), js.MultiSeries(y, 2))
        return getattr(result, "coeffs", result)

    return f
