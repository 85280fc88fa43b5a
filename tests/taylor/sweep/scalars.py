"""The elementwise functions. Their points are where some version of JAX switches branch."""

import mpmath as mp
import scipy.special

from tests.taylor.sweep.check import Scalar, X

CASES = []
MODERATE = (1e-20, -1e-20, 1e-6, -1e-6, 30.0, -30.0, 300.0, -300.0)


def add(module, names, exact, *arguments, at=(), **options):
    for name in names.split():
        for given in arguments or [(X,)]:
            CASES.append(Scalar(f"{module}.{name}", exact, given, tuple(at), **options))


def both(a, b):
    return (X, b), (a, X)


def solved(f, guess):
    return mp.findroot(f, (mp.mpf(guess), guess * (1 + mp.mpf(1e-14))), maxsteps=60, verify=False)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def clip(x, low, high):
    return min(max(x, low), high)


def ndtri(p):
    return solved(lambda y: mp.log(mp.ncdf(y) / p), scipy.special.ndtri(float(p)) + 1e-17)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def lower(a, x):
    if x < 0:
        raise ValueError
    return mp.gammainc(a, 0, x, regularized=True) if x < a else 1 - upper(a, x)


def upper(a, x):
    return mp.gammainc(a, x, regularized=True)


def betainc(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def owens_t(h, a):
    """Owen's series, for |a| <= 1, and his reflection."""
    if abs(a) > 1:
        p, q = mp.ncdf(abs(h)), mp.ncdf(abs(a * h))
        return mp.sign(a) * (p / 2 + q / 2 - p * q - owens_t(a * h, 1 / abs(a)))
    term = rest = mp.exp(-h * h / 2)
    total, j = mp.atan(a), 0
    while (
        abs(part := (1 - rest) * (-1) ** j * a ** (2 * j + 1) / (2 * j + 1)) > 8 * mp.eps
        and j < 999
    ):
        total, j = total - part, j + 1
        term *= h * h / 2 / j
        rest += term
    return total / (2 * mp.pi)


for name in "sin cos tan sinh cosh tanh exp expm1 log log1p log10 sqrt".split():  # noqa: SIM905
    add("numpy", name, getattr(mp, name), at=[1, -1, 0.99])
    add("numpy", name, getattr(mp, name), ordinary=0.4 + 0.3j, extremes=(1e-6j, 30j, -30 + 1j))
for name in "sin cos tan sinh cosh tanh".split():  # noqa: SIM905
    options = {"ordinary": 1.4} if name == "cosh" else {}
    add("numpy", f"a{name} arc{name}", getattr(mp, f"a{name}"), at=[1, -1, 0.99, 1.01], **options)
add("numpy", "abs absolute fabs", abs)
add("numpy", "abs", abs, ordinary=0.4 + 0.3j, extremes=(1e-6j, 1e200j, 30 + 1j))
add("numpy", "angle", mp.arg, ordinary=0.4 + 0.3j, extremes=(1e-6j, -1 + 1e-6j, 30 + 1j))
add("numpy", "sign", mp.sign, ordinary=0.4 + 0.3j, extremes=(1e-6j, 30 + 1j))
add("numpy", "cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)))
add("numpy", "exp2", lambda x: 2**x)
add("numpy", "log2", lambda x: mp.log(x, 2))
add("numpy", "square", lambda x: x * x)
add("numpy", "reciprocal", lambda x: 1 / x)
add("numpy", "sinc", mp.sincpi, at=[0.01, 0.5, 1, 1.5, 2.5, 7.3], extremes=MODERATE)
add("numpy", "i0", lambda x: mp.besseli(0, x), at=[8, -8, 700])
add("numpy", "hypot", mp.hypot, *both(4e-9, 1.0), (X, 0.0), at=[1, 4e-9, 3e-9])
add("numpy", "arctan2 atan2", mp.atan2, *both(0.7, -1.3))
add("numpy", "logaddexp", lambda a, b: b + softplus(a - b), *both(0.7, 0.7), at=[0.7])
add("numpy", "logaddexp2", lambda a, b: b + softplus((a - b) * mp.ln2) / mp.ln2, (X, 0.7), at=[0.7])
add(
    "numpy", "pow power float_power", pow, (X, 2.5), (X, -1.5), (X, 3), (X, -2), (X, 11.5), (1.7, X)
)
add("numpy", "divide true_divide", lambda a, b: a / b, *both(1.3, 1.3))
add("numpy", "maximum fmax", max, *both(0.1, 0.1), at=[0.1])
add("numpy", "minimum fmin", min, *both(0.7, 0.7), at=[0.7])
add("numpy", "clip", clip, (X, -1.0, 1.0), (0.1, X, 1.0), at=[-1, 1])
add("numpy", "copysign", lambda a, b: abs(a) * mp.sign(b), (X, -1.0))
add("numpy", "ldexp", mp.ldexp, (X, 3))
add("numpy", "frexp", lambda x: mp.frexp(x)[0], part=lambda y: y[0], at=[1, 0.5])
add("numpy", "nextafter", lambda x, _: x, (X, 9.0))
add(
    "numpy",
    "mod remainder",
    lambda a, b: a - b * mp.floor(a / b),
    *both(1.3, 0.7),
    extremes=(30.0, -30.0),
)
add("numpy", "fmod", lambda a, b: a - b * int(a / b), *both(1.3, 0.7), extremes=(30.0, -30.0))
add(
    "numpy",
    "divmod",
    lambda a, b: a - b * mp.floor(a / b),
    (X, 0.75),
    part=lambda y: y[1],
    extremes=(30.1,),
)
add("numpy", "modf", lambda x: x - int(x), part=lambda y: y[0], extremes=(30.1, -30.1))

add("nn", "identity", lambda x: x)
add("nn", "tanh", mp.tanh, at=[1])
add("nn", "sigmoid", sigmoid, at=[2])
add("nn", "silu swish", lambda x: x * sigmoid(x))
add("nn", "softplus", softplus)
add("nn", "log_sigmoid", lambda x: -softplus(-x))
add("nn", "mish", lambda x: x * mp.tanh(softplus(x)))
add("nn", "log1mexp", lambda x: mp.log1p(-mp.exp(-x)), at=[0.6931471805599453])
add("nn", "squareplus", lambda x: (x + mp.hypot(x, 2)) / 2)
add("nn", "gelu", lambda x, _: x * mp.ncdf(x), (X, False))
add(
    "nn",
    "gelu",
    lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3)),
    extremes=(1e-6, 3.0, -3.0),
)
add("nn", "relu", lambda x: max(x, 0))
add("nn", "relu6", lambda x: clip(x, 0, 6), at=[6])
add("nn", "leaky_relu", lambda x: max(x, 0.01 * x))
add("nn", "elu celu", lambda x: x if x > 0 else mp.expm1(x))
add("nn", "selu", lambda x: 1.0507009873554805 * (x if x > 0 else 1.6732632423543772 * mp.expm1(x)))
add("nn", "soft_sign", lambda x: x / (1 + abs(x)), extremes=(1e-6, -1e-6, 30.0, -1e6))
add("nn", "hard_tanh", lambda x: clip(x, -1, 1), at=[1, -1])
add("nn", "hard_sigmoid", lambda x: clip(x + 3, 0, 6) / mp.mpf(6), at=[3, -3])
add("nn", "hard_silu hard_swish", lambda x: x * clip(x + 3, 0, 6) / 6, at=[3, -3])
add("nn", "sparse_sigmoid", lambda x: clip(x + 1, 0, 2) / 2, at=[1, -1])
add("nn", "sparse_plus", lambda x: x if x > 1 else max(x + 1, 0) ** 2 / 4, at=[1, -1])

S = "scipy.special"
POLES = {
    "at": [1, 2, 0.5, 8, 12, -0.5, -2.5, -30.3, 171],
    "extremes": (1e-20, -1e-20, 1e-6, 30.0, 1e6, 1e20),
}
COMPLEX = {"ordinary": 0.4 + 0.3j, "extremes": (0.5 + 1j, -2.5 + 0.1j, 1e-6j, 30 + 30j, 3 - 8j)}
UNIT = {"at": [0.5, 0.135, 0.25, 0.75, 0.865, 0.999999, 1], "extremes": (1e-20, 1e-6)}
add(S, "gammaln", lambda x: mp.loggamma(x).real, **POLES)
add(S, "loggamma", mp.loggamma, **POLES)
add(S, "loggamma", mp.loggamma, **COMPLEX)
add(S, "gamma", mp.gamma, **POLES)
add(S, "gamma", mp.gamma, **COMPLEX)
add(S, "factorial", mp.factorial, at=[1, 5], extremes=(1e-6, 30.0))
add(S, "digamma", mp.digamma, **POLES)
add(S, "polygamma", mp.polygamma, (0, X), (1, X), (4, X), **POLES)
add(
    S,
    "multigammaln",
    lambda x, _: mp.log(mp.pi) / 2 + mp.loggamma(x) + mp.loggamma(x - 0.5),
    (X, 2),
    ordinary=1.4,
    extremes=(30.0, 1e20),
)
add(S, "zeta", mp.zeta, (2.5, X), (3.0, X), at=[-2.5, 9], extremes=(1e-6, 30.0, 1e6))
add(S, "zeta", mp.zeta, (X, 1.0), (X, 2.5), ordinary=2.4, at=[1.001], extremes=(30.0,))
add(S, "beta", mp.beta, (X, 2.5), at=[8, 2.5], extremes=(1e-6, 30.0, 1e6))
add(
    S,
    "betaln",
    lambda a, b: mp.log(abs(mp.beta(a, b))),
    (X, 2.5),
    (20.0, X),
    at=[8, 2.5, 20, 150],
    extremes=(1e-20, 1e-6, 30.0, 1e6, 1e20),
)
add(S, "poch", mp.rf, (X, 2.5), (2.5, X), extremes=(1e-6, 30.0))
add(S, "comb", mp.binomial, (X, 2.5), (9.5, X), ordinary=4.4, extremes=(7.0,))
GAMMA = {"at": [1, 1.1, 2.5, 3, 200], "extremes": (1e-20, 1e-6, 30.0, 1e6)}
add(S, "gammainc", lower, (2.5, X), (3.0, X), (0.5, X), (200.0, X), **GAMMA)
add(S, "gammaincc", upper, (2.5, X), (1.0, X), **GAMMA)
add(S, "betainc", betainc, (2.5, 1.5, X), (2.0, 3.0, X), (300.0, 400.5, X), **UNIT)
add(
    S,
    "gammaincinv",
    lambda a, p: solved(
        lambda x: mp.log(lower(a, x) / p), scipy.special.gammaincinv(2.5, float(p))
    ),
    (2.5, X),
    **UNIT,
)
add(
    S,
    "gammainccinv",
    lambda a, p: solved(
        lambda x: mp.log(upper(a, x) / p), scipy.special.gammainccinv(2.5, float(p))
    ),
    (2.5, X),
    **UNIT,
)
add(
    S,
    "betaincinv",
    lambda a, b, p: solved(
        lambda x: mp.log(betainc(a, b, x) / p), scipy.special.betaincinv(2.5, 1.5, float(p))
    ),
    (2.5, 1.5, X),
    **UNIT,
)
add(S, "erf", mp.erf, at=[1, 4])
add(S, "erfc", mp.erfc, at=[1, 8, 26])
add(S, "erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), at=[1, 2.25, -1, 5, 9, 26.6, -20])
add(S, "ndtr", mp.ncdf, at=[1, -1, 0.7071067811865476, 8, -20])
add(S, "log_ndtr", log_ndtr, at=[-1, 1, 5, 8, -10, -20, -25])
add(S, "erfinv", mp.erfinv, at=[0.9, -0.999, 0.999999], extremes=(1e-20, -1e-6))
add(S, "erfcinv", lambda q: -ndtri(q / 2) / mp.sqrt(2), **UNIT)
add(S, "ndtri", ndtri, **UNIT)
add(
    S,
    "ndtri_exp",
    lambda y: solved(lambda x: log_ndtr(x) - y, scipy.special.ndtri_exp(float(y))),
    ordinary=-0.4,
    at=[-2, -0.1],
    extremes=(-1e-6, -30.0, -1e6),
)
add(
    S,
    "dawsn",
    lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
    at=[3.25, 5, 6.25, -4, 11, 15],
)
add(S, "wofz", lambda z: mp.exp(-z * z) * mp.erfc(-1j * z), at=[5 + 0j, 5 - 1e-3j, 4j], **COMPLEX)
add(
    S,
    "owens_t",
    owens_t,
    (X, 0.7),
    (X, 2.0),
    (0.8, X),
    at=[1, -1, 0.67, 3],
    extremes=(1e-20, 1e-6, -1e-6),
)
add(S, "fresnel", mp.fresnels, part=lambda y: y[0], at=[1.6, 4], extremes=MODERATE)
add(S, "fresnel", mp.fresnelc, part=lambda y: y[1], at=[1.6, 4], extremes=MODERATE)
add(S, "sici", mp.si, part=lambda y: y[0], at=[4, 8, -4], extremes=MODERATE)
add(S, "sici", lambda x: mp.ci(abs(x)), part=lambda y: y[1], at=[4, 8, -4], extremes=MODERATE)
# JAX 0.10 takes minutes over an exponential integral nearer to 0 than these.
add(S, "expi", mp.ei, at=[2, 4, 8, 16, 32, 64, -1], extremes=(1e-20, -1e-3, 300.0, -300.0))
add(S, "exp1", mp.e1, at=[1, 2], extremes=(1e-3, 30.0, 300.0))
add(S, "expn", mp.expint, (0, X), (3, X), (20, X), at=[1, 2], extremes=(1e-3, 30.0, 300.0))
add(
    S,
    "spence",
    lambda x: mp.polylog(2, 1 - x).real if x > 0 else mp.nan,
    at=[0.5, 1, 1.5, 2, 0.99],
    extremes=(1e-6, 30.0, 1e6),
)
add(S, "i0", lambda x: mp.besseli(0, x), at=[8, -8, 700])
add(S, "i1", lambda x: mp.besseli(1, x), at=[8, -8, 700])
add(S, "i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), at=[8, -8, 60])
add(S, "i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), at=[8, -8, 60])
BESSEL = {"at": [2, 2.404825557695773, 4, 13, 25], "extremes": MODERATE}
add(S, "jn", mp.besselj, (0, X), (-3, X), (20, X), **BESSEL)
CASES.append(
    Scalar(
        f"{S}.bessel_jn",
        lambda x: mp.besselj(3, x),
        keywords={"v": 4},
        part=lambda y: y[3],
        points=(2.0, 13.0),
        extremes=(1e-3,),
    )
)
add(S, "iv", mp.besseli, (0, X), (3, X), (20, X), **BESSEL)
BESSEL["extremes"] = (1e-6, 30.0, 300.0)
add(S, "yn", mp.bessely, (0, X), (3, X), **BESSEL)
add(S, "kn", mp.besselk, (0, X), (3, X), at=[2, 13], extremes=(1e-2, 30.0))
add(
    S,
    "hyp1f1",
    mp.hyp1f1,
    (1.5, 2.7, X),
    (-3.0, 1.5, X),
    (-2.5, -1.3, X),
    at=[100, -100],
    extremes=MODERATE,
)
add(
    S,
    "hyp2f1",
    mp.hyp2f1,
    (0.5, 1.2, 2.3, X),
    (1.0, 1.0, 2.0, X),
    (-3.0, 1.2, 2.3, X),
    (0.5, 0.7, 12.0, X),
    at=[0.5, 0.9, 0.99, -0.9],
    extremes=(1e-20, 1e-6, -1e-6),
)
add(S, "expit", sigmoid, at=[2])
add(S, "logit", lambda x: mp.log(x / (1 - x)), **UNIT)
add(S, "cosm1", lambda x: -2 * mp.sin(x / 2) ** 2)
add(S, "xlogy", lambda x, y: x * mp.log(y), *both(1.5, 2.0), (0.0, X))
add(S, "xlog1py", lambda x, y: x * mp.log1p(y), *both(1.5, 2.0), (0.0, X), at=[-1])
add(S, "entr", lambda x: -x * mp.log(x))
add(S, "rel_entr", lambda p, q: p * mp.log(p / q), *both(0.7, 0.7), at=[0.7, 0.35, 1.4])
add(S, "kl_div", lambda p, q: p * mp.log(p / q) - p + q, *both(0.7, 0.7), at=[0.7, 0.35, 1.4])
add(S, "boxcox", lambda x, p: mp.powm1(x, p) / p, *both(2.5, 0.3), extremes=MODERATE)
add(S, "boxcox1p", lambda x, p: mp.expm1(p * mp.log1p(x)) / p, *both(2.5, 0.3), extremes=MODERATE)
