"""The distributions of jax.scipy.stats, in the point and in their parameters."""

import mpmath as mp

from tests.taylor.sweep.check import Scalar, X
from tests.taylor.sweep.scalars import betainc, lower, ndtri, sigmoid, softplus, upper

CASES = []
REAL, POSITIVE = (1e-6, -1e-6, 8.0, -8.0, 30.0, -30.0, 1e6, -1e6), (1e-20, 1e-6, 30.0, 1e6)
UNIT = (1e-6, 0.25, 0.5, 0.75, 0.999999)


LOGARITHMIC = "gumbel_l.logcdf gumbel_r.logsf gamma.logsf chi2.logsf bernoulli.pmf".split()  # noqa: SIM905


def add(name, exact, arguments, ordinary=0.4, extremes=REAL):
    options = {"ordinary": ordinary, "extremes": extremes, "logarithmic": name in LOGARITHMIC}
    poles = (0,) if name == "cauchy.ppf" else ()  # JAX 0.10 takes the tangent of a rounded pi / 2.
    CASES.append(Scalar(f"scipy.stats.{name}", exact, arguments, poles=poles, **options))


def log_of(own, other):
    return lambda *xs: mp.log(own(*xs)) if own(*xs) < 0.5 else mp.log1p(-other(*xs))


def continuous(law, names, logpdf, cdf=None, sf=None, ppf=None, shapes=(), at=0.4, extremes=REAL):
    """Adds the named functions of a law, from its standard form."""
    sf = sf or (lambda *xs: 1 - cdf(*xs))
    forms = {"logpdf": logpdf, "pdf": lambda *xs: mp.exp(logpdf(*xs)), "cdf": cdf, "sf": sf}
    forms |= {"logcdf": log_of(cdf, sf), "logsf": log_of(sf, cdf)}
    forms |= {"ppf": ppf, "isf": lambda q, *shapes: ppf(1 - q, *shapes)}
    for name in names.split():
        inverse = name in ("ppf", "isf")
        add(
            f"{law}.{name}",
            forms[name],
            (X, *shapes),
            *((0.4, UNIT) if inverse else (at, extremes)),
        )
    for i, shape in enumerate(shapes):
        add(f"{law}.logpdf", logpdf, (at, *shapes[:i], X, *shapes[i + 1 :]), shape, ())
    if law not in ("gennorm", "vonmises", "wrapcauchy"):

        def scaled(x, *rest):
            return logpdf((x - rest[-2]) / rest[-1], *rest[:-2]) - mp.log(rest[-1])

        add(f"{law}.logpdf", scaled, (at, *shapes, -0.1, X), 1.01, ())


def discrete(law, logpmf, arguments, at=0.4, extremes=UNIT):
    add(f"{law}.logpmf", logpmf, arguments, at, extremes)
    add(f"{law}.pmf", lambda *xs: mp.exp(logpmf(*xs)), arguments, at, (0.5,))


def mass(a, b):
    return mp.ncdf(b) - mp.ncdf(a)


BASIC = "logpdf pdf cdf logcdf sf logsf"
continuous(
    "norm",
    f"{BASIC} ppf isf",
    lambda x: -x * x / 2 - mp.log(2 * mp.pi) / 2,
    mp.ncdf,
    lambda x: mp.ncdf(-x),
    ndtri,
)
continuous(
    "cauchy",
    f"{BASIC} ppf isf",
    lambda x: -mp.log(mp.pi * (1 + x * x)),
    lambda x: 0.5 + mp.atan(x) / mp.pi,
    None,
    lambda q: mp.tan(mp.pi * (q - 0.5)),
)
continuous(
    "logistic",
    "logpdf pdf cdf sf ppf isf",
    lambda x: -x - 2 * softplus(-x),
    sigmoid,
    lambda x: sigmoid(-x),
    lambda q: mp.log(q / (1 - q)),
)
continuous(
    "laplace",
    "logpdf pdf cdf",
    lambda x: -abs(x) - mp.ln2,
    lambda x: mp.exp(x) / 2 if x < 0 else 1 - mp.exp(-x) / 2,
)
continuous(
    "gumbel_l",
    f"{BASIC} ppf",
    lambda x: x - mp.exp(x),
    lambda x: -mp.expm1(-mp.exp(x)),
    lambda x: mp.exp(-mp.exp(x)),
    lambda q: mp.log(-mp.log1p(-q)),
    extremes=(1e-6, 3.0, -3.0, -30.0),
)
continuous(
    "gumbel_r",
    f"{BASIC} ppf",
    lambda x: -x - mp.exp(-x),
    lambda x: mp.exp(-mp.exp(-x)),
    lambda x: -mp.expm1(-mp.exp(-x)),
    lambda q: -mp.log(-mp.log(q)),
    extremes=(1e-6, 3.0, -3.0, 30.0),
)
continuous(
    "expon",
    f"{BASIC} ppf",
    lambda x: -x,
    lambda x: -mp.expm1(-x),
    lambda x: mp.exp(-x),
    lambda q: -mp.log1p(-q),
    extremes=POSITIVE,
)
continuous(
    "uniform",
    "logpdf pdf cdf ppf",
    lambda x: 0 * x,
    lambda x: max(x, 0),
    None,
    lambda q: q,
    extremes=UNIT,
)
continuous(
    "pareto",
    f"{BASIC} ppf",
    lambda x, b: mp.log(b) - (b + 1) * mp.log(x),
    lambda x, b: 1 - x**-b,
    lambda x, b: x**-b,
    lambda q, b: (1 - q) ** (-1 / b),
    (2.5,),
    1.4,
    (1.0, 30.0, 1e6),
)
continuous(
    "gamma",
    BASIC,
    lambda x, a: (a - 1) * mp.log(x) - x - mp.loggamma(a),
    lambda x, a: lower(a, x),
    lambda x, a: upper(a, x),
    None,
    (2.5,),
    extremes=POSITIVE,
)
continuous(
    "chi2",
    BASIC,
    lambda x, d: (d / 2 - 1) * mp.log(x / 2) - x / 2 - mp.loggamma(d / 2) - mp.ln2,
    lambda x, d: lower(d / 2, x / 2),
    lambda x, d: upper(d / 2, x / 2),
    None,
    (3.0,),
    extremes=POSITIVE,
)
continuous(
    "beta",
    BASIC,
    lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b)),
    lambda x, a, b: betainc(a, b, x),
    None,
    None,
    (2.5, 1.5),
    extremes=UNIT,
)
continuous(
    "t",
    "logpdf pdf",
    lambda x, d: -mp.log(mp.beta(d / 2, 0.5) * mp.sqrt(d)) - (d + 1) / 2 * mp.log1p(x * x / d),
    shapes=(3.5,),
)
continuous(
    "gennorm",
    "logpdf pdf cdf",
    lambda x, b: mp.log(b / 2) - mp.loggamma(1 / b) - abs(x) ** b,
    lambda x, b: (1 + mp.sign(x) * lower(1 / b, abs(x) ** b)) / 2,
    shapes=(1.7,),
    extremes=(3.0, -3.0),
)
continuous(
    "vonmises",
    "logpdf pdf",
    lambda x, k: k * mp.cos(x) - mp.log(2 * mp.pi * mp.besseli(0, k)),
    shapes=(2.5,),
    extremes=(1e-6, 3.0),
)
continuous(
    "wrapcauchy",
    "logpdf pdf",
    lambda x, c: mp.log((1 - c * c) / (2 * mp.pi * (1 + c * c - 2 * c * mp.cos(x)))),
    shapes=(0.3,),
    extremes=(1e-6, 3.0),
)
for bounds, at in (((-1.0, 2.0), 0.4), ((8.0, 9.0), 8.4)):
    continuous(
        "truncnorm",
        f"{BASIC} ppf isf",
        lambda x, a, b: mp.log(mp.npdf(x) / mass(a, b)),
        lambda x, a, b: mass(a, x) / mass(a, b),
        None,
        lambda q, a, b: -ndtri(mp.ncdf(-a) - q * mass(a, b)),
        bounds,
        at,
        (bounds[0] + 1e-3, bounds[1] - 1e-3),
    )
discrete("bernoulli", lambda k, p: mp.log(p if k else 1 - p), (1, X))
discrete("bernoulli", lambda k, p: mp.log(p if k else 1 - p), (0, X))
add("bernoulli.cdf", lambda k, p: 1 - p, (0.5, X), extremes=UNIT)
for k in (0, 2):
    discrete(
        "binom", lambda k, n, p: mp.log(mp.binomial(n, k) * p**k * (1 - p) ** (n - k)), (k, 15, X)
    )
    discrete(
        "poisson",
        lambda k, mu: (k and k * mp.log(mu)) - mu - mp.loggamma(k + 1),
        (k, X),
        4.4,
        POSITIVE,
    )
    add("poisson.cdf", lambda k, mu: upper(k + 1, mu), (k, X), extremes=POSITIVE)
discrete("geom", lambda k, p: mp.log(p * (1 - p) ** (k - 1)), (15, X))
discrete(
    "nbinom", lambda k, n, p: mp.log(mp.binomial(n + k - 1, k) * p**n * (1 - p) ** k), (3, 2.5, X)
)
discrete(
    "nbinom",
    lambda k, n, p: mp.log(mp.binomial(n + k - 1, k) * p**n * (1 - p) ** k),
    (3, X, 0.4),
    2.5,
    (1e-6, 30.0),
)
discrete(
    "betabinom",
    lambda k, n, a, b: mp.log(mp.binomial(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b)),
    (2, 5, X, 1.5),
    2.5,
    (1e-6, 30.0),
)
