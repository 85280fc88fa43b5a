"""The functions of whole arrays that are polynomials in the entries."""

import jax.numpy as jnp
import numpy as np

from tests.taylor.sweep.check import Polynomial

CASES = []
INDEX, MASK = np.array([2, 0, 0]), np.array([True, False, True])


def add(module, names, call=lambda f, x: f(x), **options):
    CASES.extend(Polynomial(f"{module}.{name}", call, **options) for name in names.split())


def given(*rest, **keywords):
    return lambda f, x: f(x, *rest, **keywords)


def rows(f, x):
    return f(x[0], x[1])


def pair(f, x):
    return f(x, x.T)


def listed(f, x):
    return f([x, x.T])


N = "numpy"
add(N, "array asarray atleast_1d atleast_2d atleast_3d average conj conjugate copy cumsum deg2rad")
add(
    N,
    "degrees diag diagflat diagonal diff ediff1d flip fliplr flipud gradient matrix_transpose mean",
)
add(N, "nan_to_num nancumsum nanmean nansum negative positive rad2deg radians ravel real rot90")
add(N, "squeeze sum trace transpose trapezoid tril triu unstack")
add(N, "imag", lambda f, x: f(x * (1 + 2j)))
add(N, "add subtract append broadcast_arrays", pair)
add(N, "block column_stack concat concatenate dstack hstack stack vstack", listed)
add(N, "meshgrid polyadd polysub", rows)
add(N, "polyder polyint", shape=(5,))
add(N, "array_split hsplit split vsplit repeat roll tile", given(3))
add(N, "dsplit", given(3), shape=(2, 2, 3))
add(N, "expand_dims pad rollaxis", given(1))
add(N, "delete", given(1, 0))
add(N, "moveaxis swapaxes", given(0, 1))
add(N, "permute_dims", given((1, 0)))
add(N, "reshape resize", given((9,)))
add(N, "broadcast_to", given((2, 3, 3)))
add(N, "astype", given(complex))
add(N, "cumulative_sum", given(axis=1))
add(N, "take", given(INDEX))
add(N, "take_along_axis", given(INDEX[None], 1))
add(N, "apply_along_axis", lambda f, x: f(jnp.sum, 0, x))
add(N, "apply_over_axes", lambda f, x: f(jnp.sum, x, [0]))
add(N, "vectorize", lambda f, x: f(jnp.sum, signature="(n)->()")(x))
add(N, "frompyfunc", lambda f, x: f(jnp.add, 2, 1).reduce(x))
add(N, "fromfunction", lambda f, x: f(lambda i: i * x[0, 0], (3,)))
add(N, "bincount", lambda f, x: f(INDEX, x[0], length=3))
add(N, "histogram", lambda f, x: f(INDEX, 2, weights=x[0])[0])
add(N, "histogram2d", lambda f, x: f(INDEX, INDEX, 2, weights=x[0])[0])
add(N, "histogramdd", lambda f, x: f(INDEX[:, None], 2, weights=x[0])[0])
add(N, "choose", lambda f, x: f(INDEX, list(x), mode="clip"))
add(N, "compress extract", lambda f, x: f(MASK, x[0], size=2))
add(N, "where", lambda f, x: f(x > x.T, x, 2 * x.T), ordered=True)
add(N, "select", lambda f, x: f([x > x.T], [x], 2 * x), ordered=True)
add(N, "piecewise", lambda f, x: f(x, [x > 0], [jnp.square, jnp.negative]), degree=2, ordered=True)
add(N, "fill_diagonal", lambda f, x: f(x, x[0, 1], inplace=False))
add(N, "insert", lambda f, x: f(x, 1, x[0], 0))
add(N, "place", lambda f, x: f(x[0], MASK, x[1], inplace=False))
add(N, "put", lambda f, x: f(x[0], INDEX[:2], x[1, :2], inplace=False))
add(N, "put_along_axis", lambda f, x: f(x, INDEX[:, None], x[0, 0], 1, inplace=False))
add(N, "full", lambda f, x: f((2,), x[0, 0]))
add(N, "full_like", lambda f, x: f(x, x[0, 0]))
add(N, "linspace", lambda f, x: f(x[0], x[1], 4))
add(N, "interp", lambda f, x: f(np.array([0.3, 1.6]), np.arange(3.0), x[0]))
add(N, "polyfit", lambda f, x: f(np.arange(3.0), x, 1))
add(N, "polydiv", lambda f, x: f(x[0], np.array([1.0, 2.0])))
add(N, "unwrap", given(period=1e40))
add(
    N, "amax amin max min minmax nanmax nanmin ptp median nanmedian sort sort_complex", ordered=True
)
add(N, "percentile nanpercentile quantile nanquantile", given(0.3), ordered=True)
add(N, "partition top_k", given(2), ordered=True)
add(N, "unique unique_all unique_counts unique_inverse unique_values", given(size=9), ordered=True)
add(N, "histogram_bin_edges", given(3), ordered=True)
add(N, "union1d setxor1d", lambda f, x: f(x[0], x[1], size=6), ordered=True)
add(N, "setdiff1d", lambda f, x: f(x[0], x[1], size=3), ordered=True)
add(N, "intersect1d", lambda f, x: f(x[0], x[0], size=3), ordered=True)
add(N, "multiply dot inner kron matmul outer tensordot vdot vecdot cross", pair, degree=2)
add(N, "matvec vecmat", pair, degree=2)
add(N, "convolve correlate polymul", rows, degree=2)
add(N, "einsum", lambda f, x: f("ij,kj,k", x, x, x[0]), degree=3)
add(N, "cov var nanvar", degree=2)
add(N, "prod nanprod cumprod nancumprod cumulative_prod poly vander", shape=(3,), degree=3)
add(N, "polyval", rows, degree=3)
add(f"{N}.fft", "fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn")
add(f"{N}.fft", "rfft rfft2 rfftn")
L = "numpy.linalg"
add(L, "diagonal matrix_transpose trace")
add(L, "cross matmul tensordot vecdot", pair, degree=2)
add(L, "outer", rows, degree=2)
add(L, "multi_dot", lambda f, x: f([x, x.T, x]), degree=3)
add(L, "matrix_power", given(3), degree=3)
add(L, "norm matrix_norm", given(ord=1), ordered=True)
for size in (1, 2, 3, 4):
    add(L, "det", shape=(size, size), degree=size)
L = "scipy.linalg"
add(L, "det", degree=3)
add(L, "block_diag", pair)
add(L, "circulant hankel toeplitz fiedler", shape=(3,), ordered=True)
add(L, "convolution_matrix", given(2), shape=(3,))
add(L, "companion fiedler_companion", lambda f, x: f(jnp.append(2.0, x)), shape=(3,))
add(L, "leslie", lambda f, x: f(x[0], x[1, :2]))
add("scipy.fft", "dct dctn idct idctn")
add("scipy.integrate", "trapezoid")
add("scipy.ndimage", "map_coordinates", given([np.array([0.3]), np.array([1.6])], 1))
S = "scipy.signal"
add(S, "convolve convolve2d correlate correlate2d fftconvolve", pair, degree=2)
add(S, "detrend")
add(S, "stft", lambda f, x: f(x, nperseg=4)[2], shape=(8,))
add(S, "istft", lambda f, x: f(x)[1])
add(S, "welch", lambda f, x: f(x, nperseg=4)[1], shape=(8,), degree=2)
add(S, "csd", lambda f, x: f(x, x[::-1], nperseg=4)[1], shape=(8,), degree=2)
add("scipy.stats", "mode", lambda f, x: f(x[0]).mode, ordered=True)
