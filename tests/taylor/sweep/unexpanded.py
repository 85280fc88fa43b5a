"""The functions that have no series to check, and those that `taylor` refuses."""

import jax.numpy as jnp
import numpy as np

from tests.taylor.sweep.check import resolve


def _names(module, names):
    return {f"{module}.{name}" for name in names.split()}


NO_SERIES = {
    # Their results are integers, flags or steps.
    *_names(
        "numpy",
        """all allclose any argmax argmin argpartition argsort argwhere around array_equal
        array_equiv bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not
        bitwise_or bitwise_right_shift bitwise_xor ceil count_nonzero digitize equal flatnonzero
        floor floor_divide gcd greater greater_equal heaviside invert isclose iscomplex isfinite
        isin isinf isnan isneginf isposinf isreal lcm left_shift less less_equal lexsort
        linalg.matrix_rank logical_and logical_not logical_or logical_xor nanargmax nanargmin
        nonzero not_equal packbits right_shift rint round searchsorted signbit spacing trunc
        unpackbits""",
    ),
    *_names("scipy", "special.gammasgn stats.bernoulli.ppf stats.rankdata"),
    "nn.one_hot",
    # They make an array from sizes alone, or need values that are not traced.
    *_names(
        "numpy",
        """arange bartlett blackman diag_indices diag_indices_from empty empty_like eye fft.fftfreq
        fft.rfftfreq hamming hanning identity indices ix_ mask_indices ones ones_like
        ravel_multi_index tri tril_indices tril_indices_from trim_zeros triu_indices
        triu_indices_from unravel_index zeros zeros_like""",
    ),
    *_names("scipy.linalg", "dft hadamard helmert hilbert invhilbert invpascal pascal"),
    "scipy.special.bernoulli",
    *_names(
        "nn.initializers",
        """constant delta_orthogonal glorot_normal glorot_uniform he_normal he_uniform
        kaiming_normal kaiming_uniform lecun_normal lecun_uniform normal ones orthogonal
        truncated_normal uniform variance_scaling xavier_normal xavier_uniform zeros""",
    ),
    # They are about types, text and files, or products in 8 bits.
    *_names(
        "numpy",
        """array_repr array_str broadcast_shapes can_cast einsum_path from_dlpack frombuffer
        fromfile fromiter fromstring get_printoptions iscomplexobj isdtype isrealobj isscalar
        issubdtype iterable load ndim printoptions promote_types result_type save savez
        set_printoptions shape size""",
    ),
    *_names("nn", "get_scaled_dot_general_config scaled_dot_general scaled_matmul"),
}

_A = np.array([[2.0, 0.5], [0.3, 1.0]])
# For each, a call, and what the error says.
REFUSED = {
    "scipy.linalg.schur": (lambda f, x: f(x), "'schur'"),
    "scipy.linalg.sqrtm": (lambda f, x: f(x), "'schur'"),
    "scipy.linalg.funm": (lambda f, x: f(x, jnp.exp), "'schur'"),
    "scipy.linalg.solve_sylvester": (lambda f, x: f(x, x, x), "'schur'"),
    "scipy.linalg.rsf2csf": (lambda f, x: f(*resolve("scipy.linalg.schur")(x)), "'schur'"),
    "scipy.linalg.hessenberg": (lambda f, x: f(x), "'hessenberg'"),
    "scipy.linalg.qr_multiply": (lambda f, x: f(x, x), "'geqrf'"),
    "scipy.linalg.eigh_tridiagonal": (
        lambda f, x: f(x[0], x[1, :1], eigvals_only=True),
        "eigh_tridiagonal",
    ),
    "scipy.stats.poisson.entropy": (lambda f, x: f(x), "entropy"),
}


def refusal(name):
    """Returns a function of one number that calls a refused function, and the expected message."""
    call, message = REFUSED[name]
    return lambda t: call(resolve(name), _A + t), message
