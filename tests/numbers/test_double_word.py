"""Double-word arithmetic, against exact fractions."""

from fractions import Fraction

import jax
import numpy as np
from absl.testing import absltest, parameterized

from jaxseries._numbers import double_word
from tests.sampling import generator

fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])


def exactly(*terms):
    """Returns the real and the imaginary part of a sum of floats."""
    return [sum(fractions(part(np.asarray(x))) for x in terms) for part in (np.real, np.imag)]


def times(a, b, multiply=np.multiply):
    return [
        multiply(a[0], b[0]) - multiply(a[1], b[1]),
        multiply(a[0], b[1]) + multiply(a[1], b[0]),
    ]


@parameterized.parameters(np.float32, np.float64, np.complex64, np.complex128)
class DoubleWordTest(parameterized.TestCase):
    def operands(self, dtype):
        re, im = generator("double word").normal(size=(2, 2, 10, 4, 4))
        return (re + 1j * im if np.issubdtype(dtype, np.complexfloating) else re).astype(dtype)

    def assert_twice_the_digits(self, actual, expected, size):
        for a, b in zip(actual, expected, strict=True):
            allowed = 8 * float(np.finfo(size.dtype).eps) ** 2 * size
            np.testing.assert_array_less(abs(a - b).astype(float), allowed)

    def test_product(self, dtype):
        a, b = self.operands(dtype)
        actual = exactly(*jax.jit(double_word.product)(a, b))
        self.assert_twice_the_digits(actual, times(exactly(a), exactly(b)), abs(a * b))

    def test_quotient(self, dtype):
        a, b = self.operands(dtype)
        actual = exactly(*jax.jit(double_word.quotient)(a, b))
        self.assert_twice_the_digits(times(actual, exactly(b)), exactly(a), abs(a))

    def test_matmul(self, dtype):
        a, b = self.operands(dtype)
        x, y = (double_word.DoubleWord(v, v[::-1] * np.finfo(dtype).eps / 4) for v in (a, b))
        actual = exactly(*jax.jit(double_word.matmul)(x, y))
        expected = times(exactly(*x), exactly(*y), np.matmul)
        self.assert_twice_the_digits(actual, expected, abs(a) @ abs(b))


if __name__ == "__main__":
    absltest.main()
