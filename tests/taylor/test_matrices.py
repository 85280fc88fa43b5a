"""Matrix functions beyond the sweep: singular, complex, batched and differentiated."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax
from jax.scipy import linalg

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled

LAPLACIAN = np.diag([1.0, 2, 2, 1]) - np.eye(4, k=1) - np.eye(4, k=-1)


def coefficients(f, x, n):
    return jax.jit(lambda x: js.taylor_coefficients(f, x, n))(x)


def h(a):
    return a.mT.conj()


def product_of_eigh(a):
    w, v = jnp.linalg.eigh(a + h(a))
    return v * w[..., None, :] @ h(v) - h(a)


def product_of_svd(a):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return u * s[..., None, :] @ vh


def product_of_qr(a):
    q, r = jnp.linalg.qr(a)
    return q @ h(q) @ q @ r


def product_of_cholesky(a):
    eye = 9 * np.eye(a.shape[-1])
    factor = jnp.linalg.cholesky(a + h(a) + eye)
    return factor @ h(factor) - h(a) - eye


# Each takes a matrix apart and puts it together again.
IDENTITIES = [
    (product_of_svd, (2, 2, 3)),
    (product_of_qr, (2, 2, 3)),
    (product_of_eigh, (2, 3, 3)),
    (product_of_cholesky, (2, 3, 3)),
    (lambda a: jnp.matmul(*linalg.lu(a, permute_l=True)), (2, 4, 3)),
    (product_of_qr, (2, 4, 3)),
    (lambda a: jnp.linalg.pinv(jnp.linalg.pinv(a)), (2, 3, 2)),
    (lambda a: linalg.expm(a) @ a @ linalg.expm(-a), (2, 2, 2)),
]


class MatrixTest(testing.TestCase):
    def test_known_values(self):
        def f(t):
            least = jnp.linalg.eigvalsh(jnp.array([[0, t], [t, 1]]))[0]
            return (
                linalg.expm(t.reshape(1, 1))[0, 0],
                jnp.linalg.det(LAPLACIAN + t * np.eye(4)),
                least,
            )

        exp, det, least = coefficients(f, 0.0, 10)
        self.assert_close(exp * np.array([math.factorial(k) for k in range(10)]), np.ones(10))
        self.assert_close(det, [0, 4, 10, 6, 1, 0, 0, 0, 0, 0])
        self.assert_close(least[:7], [0, 0, -1, 0, 1, 0, -2])

    @sampled([(5, 2), (3, 0), (12, 9)], quick=0)
    def test_determinant_of_low_rank(self, size, rank):
        factor = np.random.default_rng(size).normal(size=(size, rank))
        values = np.append(np.linalg.eigvalsh(factor.T @ factor), np.zeros(size - rank))
        actual = coefficients(
            lambda t: jnp.linalg.det(factor @ factor.T + t * np.eye(size)), 0.0, size + 1
        )
        self.assert_close(
            actual, np.poly(-values)[::-1], rtol=1e-9, atol=1e-13 * np.poly(-values).max()
        )

    @sampled(IDENTITIES, quick=1)
    def test_complex_factors_multiply_back(self, f, shape):
        a = np.random.default_rng(1).normal(size=(*shape, 5, 2)) @ [1, 1j] / 4 ** np.arange(5)
        self.assert_close(jax.jit(lambda a: js.taylor(f, a))(a), a, rtol=0, atol=1e-11)

    @sampled(
        [
            lambda a: jnp.linalg.eigh(a)[1] ** 2,
            lambda a: jnp.linalg.det(a - a[0]),
            linalg.expm,
            jnp.linalg.svdvals,
            lambda a: jnp.linalg.qr(a)[0] + linalg.lu_factor(a)[0] + jnp.linalg.cholesky(a @ a.T),
            lambda a: jnp.linalg.eigvals(a).real ** 2,
        ],
        quick=0,
        ci=2,
    )
    def test_gradient_shifts_the_coefficients(self, f):
        a, b = np.random.default_rng(2).normal(size=(2, 3, 3))

        def terms(t):
            return js.taylor_coefficients(lambda t: f(a + t * b), t, 4)

        value, slope = jax.jit(lambda t: (terms(t), jax.jacrev(terms)(t)))(0.0)
        self.assert_close(slope[..., :3], value[..., 1:] * np.arange(1, 4), rtol=1e-8, atol=1e-12)

    @sampled(
        [
            (jnp.linalg.det, 4),
            (linalg.expm, 2),
            (lambda a: linalg.expm_frechet(a, a * a)[1], 2),
            (jnp.linalg.det, 2),
            (jnp.linalg.det, 3),
        ],
        quick=0,
    )
    def test_vmap_may_put_the_batch_anywhere(self, f, size):
        a = np.random.default_rng(0).normal(size=(size,) * 3)
        a[0] = 0
        mapped, plain = coefficients(lambda a: (jax.vmap(f, 1)(a), f(a.swapaxes(0, 1))), a, 9)
        self.assert_close(mapped, plain, atol=1e-14)

    def test_repeated_values_have_no_series(self):
        def f(t):
            return jnp.linalg.eigvalsh(np.diag([1.0, 1, 2]) + t)

        y = coefficients(f, 0.0, 3)
        self.assertTrue(np.isnan(y[:2, 1:]).all())
        self.assert_close(y[2], [2, 1, 2])

    def test_products_that_jax_cannot_differentiate(self):
        def f(t):
            factors = jnp.stack([1 + t, t, 2 - t, 1 + t, 7 * t])
            return (
                jnp.stack([1, 1 + t, 3])
                .at[np.array([0, 1, 0, 0, 9])]
                .multiply(factors, mode="drop")
            )

        self.assert_close(
            coefficients(f, 0.0, 4), np.array([[2.0, 3, 0, -1], [0, 1, 1, 0], [3, 0, 0, 0]])
        )

    def test_tridiagonal_solve(self):
        def f(t):
            low, middle, high, b = (
                t * jnp.array([0, 1, 2]),
                3 + t * jnp.ones(3),
                jnp.array([1, t, 0]),
                jnp.ones((3, 1)),
            )
            dense = jnp.diag(middle) + jnp.diag(low[1:], -1) + jnp.diag(high[:-1], 1)
            return dense @ lax.linalg.tridiagonal_solve(low, middle, high, b)[:, 0]

        self.assert_close(coefficients(f, 0.0, 4), np.tile([1.0, 0, 0, 0], (3, 1)), atol=1e-15)


if __name__ == "__main__":
    absltest.main()
