"""The transforms, and the probe that norms their error."""

import jax
import numpy as np
from absl.testing import absltest
from jax import lax

from jaxseries import testing
from jaxseries._kernels.fft import certificate, transforms
from jaxseries._kernels.plan.platforms import CPU
from tests.sampling import sampled


class Degraded(transforms.LibraryFourier):
    """Keeps 15 bits of each spectrum, as a device's FFT might."""

    def forward(self, blocks):
        z = super().forward(blocks)
        return lax.complex(*(lax.reduce_precision(v, 8, 14) for v in (z.real, z.imag)))


def multiply(transform, x, y):
    def product(x, y):
        return transform.backward(transform.times(transform.forward(x), transform.forward(y)))

    return np.concatenate(jax.jit(product)(x, y), -1)


def by_numpy(x, y):
    x, y = (np.fft.fft(v.astype(np.clongdouble), 2 * v.shape[-1]) for v in (x, y))
    return np.fft.ifft(x * y)


def blocks(size, dtype):
    """Returns blocks of each kind that makes an FFT err in its own way."""
    k, rng = np.arange(size), np.random.default_rng(size)
    kinds = [np.ones(size), (-1.0) ** k, np.cos(0.7 * k), 1 / (1 + k), k % 7 == 0, k == 0]
    kinds += [k == size - 1, k == size // 2 + 1, rng.choice([-1, 1], size), rng.random(size)]
    phase = np.exp(1j * rng.random((len(kinds), 1))) if dtype == np.complex64 else 1
    return (np.array(kinds, float) * phase * rng.uniform(1, 2, (len(kinds), 1))).astype(dtype)


class FourierTest(testing.TestCase):
    @sampled([(s, d) for s in (1, 7, 128, 352, 9 * 2**12) for d in (float, complex)], quick=2)
    def test_matrices_multiply_blocks(self, size, dtype):
        rng = np.random.default_rng(0)
        x, y = (rng.normal(size=(2, size, 2)) @ [1, 1j if dtype is complex else 0] for _ in "xy")
        actual = multiply(transforms.MatrixFourier(size, np.dtype(dtype)), x, y)
        self.assertLess(np.abs(actual - by_numpy(x, y)).max(), 1e-14 * size**0.5)

    @sampled(
        [
            (kind, size, dtype)
            for size in (1024, 128, 11 * 512, 2**15)
            for kind in (transforms.LibraryFourier, transforms.MatrixFourier, Degraded)
            for dtype in (np.float32, np.complex64, np.float64)
            if kind is not Degraded or dtype == np.float32
        ],
        quick=0,
        ci=10,
        always=[0, 3],
    )
    def test_the_probe_bounds_the_error_on_other_input(self, kind, size, dtype):
        transform, x = kind(size, np.dtype(dtype)), blocks(size, dtype)
        probed = jax.jit(lambda: certificate.probed_errors(transform, size, np.dtype(dtype)))()
        errors = np.abs(multiply(transform, x[:, None], x) - by_numpy(x[:, None], x)).max(-1)
        norms = np.asarray(certificate.packed_norms(x, CPU.tiny(dtype))).T
        pairs = (
            certificate.Norms(*norms[:, :, None]),
            certificate.Norms(*norms[:, None]),
        )
        for claimed in [probed] + [certificate.cpu_errors(size)] * (
            kind is transforms.LibraryFourier
        ):
            bounds = np.asarray(claimed.of(*pairs, size)) * np.finfo(dtype).eps
            self.assertBetween(float((errors / bounds).max()), 0.1, 1)


if __name__ == "__main__":
    absltest.main()
