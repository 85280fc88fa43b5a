"""The functions of whole arrays that are not polynomials."""

import jax.numpy as jnp
import jax.scipy.linalg
import mpmath as mp
import numpy as np

from tests.taylor.sweep.check import Smooth

CASES = []
B, EYE = np.array([1.0, -2.0, 0.5]), np.eye(3)
exp, log, sqrt = (np.frompyfunc(f, 1, 1) for f in (mp.exp, mp.log, mp.sqrt))
MILD = {"scales": (1e-3, 5.0)}


def add(names, exact, call=lambda f, x: f(x), **options):
    CASES.extend(Smooth(name, call, exact, **options) for name in names.split())


def m(x):
    return mp.matrix(x.tolist())


def array(x):
    return np.array(x.tolist(), object)


def gram(x):
    return x @ x.T


def inv(x):
    return array(m(x) ** -1)


def pinv(x):
    return inv(x.T @ x) @ x.T


def softmax(x):
    return exp(x) / exp(x).sum(-1, keepdims=True)


def centred(x):
    return x - x.mean(-1, keepdims=True)


def deviation(x):
    return sqrt((centred(x) ** 2).mean(-1, keepdims=True))


def lu(x):
    lower, upper = np.eye(3, dtype=object), x.copy()
    for i, j in ((1, 0), (2, 0), (2, 1)):
        lower[i, j] = upper[i, j] / upper[j, j]
        upper[i] -= lower[i, j] * upper[j]
    return lower, upper


def pivoted(x):
    """Brings the large entries to the diagonal, so that no rows are swapped."""
    return x + x[1, 2] * np.diag([9, 8, 7])


def squares(*ys):
    """Squares the entries, as the signs of vectors are a convention."""
    return tuple(y * y for y in ys)


def qr(x):
    return squares(*map(array, mp.qr(m(x), mode="skinny")))


def svd(x):
    return squares(*map(array, mp.svd_r(m(x))))


def eigh(x):
    return squares(*map(array, mp.eigsy(m(x + x.T))))


def eigvals(x):
    return np.array(
        sorted(
            mp.eig(m(x), right=False),
            key=lambda w: (
                round(float(w.real / abs(x).max()), 9) + float(mp.sign(mp.chop(w.imag))) * 1e-6
            ),
        )
    )


def ordered(w):
    return w[jnp.argsort(jax.lax.stop_gradient(w.real / abs(w).max() + 1e-6 * jnp.sign(w.imag)))]


def singular_values(x):
    return array(mp.svd_r(m(x), compute_uv=False)).ravel()


def frechet(x):
    both = array(mp.expm(m(np.block([[x, x.T], [0 * x, x]]))))
    return both[:3, :3], both[:3, 3:]


def normal(x):
    cov = gram(x) + EYE
    return -(B @ inv(cov) @ B + mp.log(mp.det(m(cov))) + 3 * mp.log(2 * mp.pi)) / 2


def dirichlet(x):
    a = exp(x)
    return mp.loggamma(a.sum()) + sum(
        (v - 1) * mp.log(p) - mp.loggamma(v) for v, p in zip(a, (0.25, 0.25, 0.5), strict=True)
    )


def harmonic(x):
    return np.array([mp.spherharm(2, 1, 1 + x[0] / 4, x[1])])


def attention(f, x):
    return f(*(v[None, :, None] for v in (x, x.T, x[::-1])))


add("numpy.std numpy.nanstd", lambda x: deviation(x.ravel()))
add("numpy.corrcoef", lambda x: gram(centred(x) / deviation(x)) / 3)
add(
    "numpy.logspace",
    lambda x: 10 ** np.array([x[0], (x[0] + x[1]) / 2, x[1]]),
    lambda f, x: f(x[0], x[1], 3),
    shape=(2,),
    **MILD,
)
add(
    "numpy.geomspace",
    lambda x: exp(np.array([x[0], (x[0] + x[1]) / 2, x[1]])),
    lambda f, x: f(*jnp.exp(x), 3),
    shape=(2,),
    **MILD,
)
add(
    "numpy.kaiser",
    lambda x: np.array(
        [
            mp.besseli(0, x[0] * mp.sqrt(1 - u * u)) / mp.besseli(0, x[0])
            for u in (-1, -0.5, 0, 0.5, 1)
        ]
    ),
    lambda f, x: f(5, x[0]),
    shape=(1,),
    **MILD,
)
add(
    "numpy.roots",
    lambda x: eigvals(np.array([-x[1:] / x[0], [1, 0]])),
    lambda f, x: ordered(f(x, strip_zeros=False)),
    shape=(3,),
)
add("nn.softmax scipy.special.softmax", softmax, lambda f, x: f(x, axis=-1), **MILD)
add(
    "nn.log_softmax scipy.special.log_softmax",
    lambda x: log(softmax(x)),
    lambda f, x: f(x, axis=-1),
    **MILD,
)
add("nn.logsumexp scipy.special.logsumexp", lambda x: mp.log(exp(x).sum()), **MILD)
add(
    "scipy.special.logsumexp",
    lambda x: mp.log(exp(x[0]) @ (x[1] + [3, 0, 0])),
    lambda f, x: f(x[0], b=x[1] + np.array([3, 0, 0])),
    scales=(1e-3,),
)
add("nn.logmeanexp", lambda x: mp.log(exp(x).mean()), **MILD)
add("nn.standardize", lambda x: centred(x) / sqrt(deviation(x) ** 2 + 1e-5), **MILD)
add("nn.glu", lambda x: x[:2] / (1 + exp(-x[2:])), shape=(4,), **MILD)
# JAX takes this softmax in single precision.
add(
    "nn.dot_product_attention",
    lambda x: softmax(x @ x / mp.sqrt(3)) @ x[::-1],
    attention,
    scales=(1e-3,),
    rtol=1e-2,
)
add(
    "scipy.special.sph_harm_y",
    harmonic,
    lambda f, x: f(np.array([2]), np.array([1]), 1 + x[:1] / 4, x[1:], n_max=2),
    shape=(2,),
    scales=(1e-3,),
)
add(
    "scipy.cluster.vq.vq",
    lambda x: sqrt(((x - B) ** 2).sum(-1)),
    lambda f, x: f(x, B[None])[1],
    **MILD,
)
add("scipy.stats.sem", lambda x: deviation(x) / mp.sqrt(2), shape=(3,))
add(
    "scipy.stats.multivariate_normal.logpdf",
    normal,
    lambda f, x: f(B, 0 * B, gram(x) + EYE),
    **MILD,
)
add(
    "scipy.stats.multivariate_normal.pdf",
    lambda x: mp.exp(normal(x)),
    lambda f, x: f(B, 0 * B, gram(x) + EYE),
    **MILD,
)
for name, form in {"logpdf": lambda v: v, "pdf": mp.exp}.items():
    add(
        f"scipy.stats.dirichlet.{name}",
        lambda x, form=form: form(dirichlet(x)),
        lambda f, x: f(np.array([0.25, 0.25, 0.5]), jnp.exp(x)),
        shape=(3,),
        scales=(1e-3,),
    )
    add(
        f"scipy.stats.multinomial.{name.replace('d', 'm')}",
        lambda x, form=form: form(mp.log(12) + log(softmax(x)) @ [2, 1, 1]),
        lambda f, x: f(np.array([2, 1, 1]), 4, jax.nn.softmax(x)),
        shape=(3,),
        **MILD,
    )

add("numpy.linalg.inv scipy.linalg.inv", inv)
add("numpy.linalg.tensorinv", inv, lambda f, x: f(x, 1))
add(
    "numpy.linalg.solve numpy.linalg.tensorsolve scipy.linalg.solve",
    lambda x: inv(x) @ B,
    lambda f, x: f(x, B),
)
add("scipy.linalg.solve", lambda x: inv(gram(x)) @ B, lambda f, x: f(gram(x), B, assume_a="pos"))
add("scipy.linalg.solve_triangular", lambda x: inv(np.triu(x)) @ B, lambda f, x: f(x, B))
add("scipy.linalg.lu_solve", lambda x: inv(x) @ B, lambda f, x: f(jax.scipy.linalg.lu_factor(x), B))
add("scipy.linalg.cho_solve", lambda x: inv(gram(np.tril(x))) @ B, lambda f, x: f((x, True), B))
for name in ("cg", "gmres", "bicgstab"):
    add(
        f"scipy.sparse.linalg.{name}",
        lambda x: inv(gram(x) + EYE) @ B,
        lambda f, x: f(gram(x) + EYE, B, tol=1e-14)[0],
        scales=(5.0,),
    )
add("numpy.linalg.pinv", pinv, shape=(3, 2))
add("numpy.linalg.lstsq", lambda x: pinv(x) @ B, lambda f, x: f(x, B)[0], shape=(3, 2))
for size in (2, 3):
    add(
        "numpy.linalg.slogdet",
        lambda x: mp.log(abs(mp.det(m(x)))),
        lambda f, x: f(x)[1],
        shape=(size, size),
    )
add("numpy.linalg.det", lambda x: mp.det(m(x)), shape=(11, 11), scales=(1e-10,))
add("numpy.linalg.cholesky", lambda x: mp.cholesky(m(gram(x))), lambda f, x: f(gram(x)))
add("scipy.linalg.cholesky", lambda x: mp.cholesky(m(gram(x))).T, lambda f, x: f(gram(x)))
add("scipy.linalg.cho_factor", lambda x: mp.cholesky(m(gram(x))).T, lambda f, x: f(gram(x))[0])
add("scipy.linalg.lu", lambda x: lu(pivoted(x)), lambda f, x: f(pivoted(x), permute_l=True))
add("scipy.linalg.lu_factor", lambda x: sum(lu(pivoted(x))) - EYE, lambda f, x: f(pivoted(x))[0])
add("numpy.linalg.qr scipy.linalg.qr", qr, lambda f, x: squares(*f(x)))
add("numpy.linalg.qr", qr, lambda f, x: squares(*f(x)), shape=(4, 2))
add("numpy.linalg.eigh scipy.linalg.eigh", eigh, lambda f, x: squares(*f(x + x.T)))
add("numpy.linalg.eigvalsh", lambda x: mp.eigsy(m(x + x.T))[0], lambda f, x: f(x + x.T))
add("numpy.linalg.eigvals", eigvals, lambda f, x: ordered(f(x)))
add("numpy.linalg.eig", eigvals, lambda f, x: ordered(f(x)[0]))
for shape in ((3, 3), (4, 2), (2, 4)):
    add(
        "numpy.linalg.svd scipy.linalg.svd",
        svd,
        lambda f, x: squares(*f(x, full_matrices=False)),
        shape=shape,
    )
add("numpy.linalg.svdvals", singular_values)
add("numpy.linalg.cond", lambda x: singular_values(x)[0] / singular_values(x)[-1])
add(
    "numpy.linalg.norm numpy.linalg.vector_norm numpy.linalg.matrix_norm",
    lambda x: mp.sqrt((x * x).sum()),
)
add("numpy.linalg.norm", lambda x: singular_values(x).sum(), lambda f, x: f(x, "nuc"))
add(
    "numpy.linalg.vector_norm",
    lambda x: mp.cbrt((abs(x) ** 3).sum()),
    lambda f, x: f(x, ord=3),
    shape=(1,),
)
add(
    "scipy.linalg.polar",
    lambda x: x @ inv(array(mp.sqrtm(m(x.T @ x)))),
    lambda f, x: f(x, method="svd")[0],
)
add(
    "scipy.linalg.polar",
    lambda x: x @ inv(array(mp.sqrtm(m(x.T @ x)))),
    lambda f, x: f(x)[0],
    scales=(),
    jumps=True,
)
add("scipy.linalg.expm", lambda x: mp.expm(m(x)), scales=(1e-3, 0.1, 0.3, 1.0, 30.0))
add(
    "scipy.linalg.expm_frechet",
    lambda x: frechet(x)[1],
    lambda f, x: f(x, x.T, compute_expm=False),
    scales=(),
)
add("scipy.linalg.expm_frechet", frechet, lambda f, x: f(x, x.T), **MILD)
