"""The block product, in each of the ways that it adds up the pairs of blocks."""

import jax
import numpy as np
from absl.testing import absltest, parameterized

from jaxseries import testing
from jaxseries._kernels.plan.platforms import CPU
from jaxseries._kernels.product.block_fft import BlockProduct

# The lengths of the operands, and the start and length of the range.
RANGES = [(50, 50, 0, 50), (23, 90, 37, 75), (40, 64, 100, 30)]


class BlockProductTest(testing.TestCase):
    @parameterized.named_parameters(
        ("vectorized", CPU.changed(device={"cheap_loops": False})),
        ("looped", CPU),
        ("unrolled", CPU.changed(fft={"min_unrolled_block": 1})),
    )
    def test_agrees_with_the_product_of_integers(self, plan):
        rng = np.random.default_rng(0)
        product = jax.jit(lambda *args: BlockProduct(*args, plan).values, static_argnums=(2, 3))
        for x_terms, y_terms, start, length in RANGES:
            x, y = rng.integers(-9, 10, x_terms), rng.integers(-9, 10, y_terms)
            expected = np.pad(np.convolve(x, y), (0, length))[start : start + length]
            actual = product(x.astype(float), y.astype(float), start, length)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11)


if __name__ == "__main__":
    absltest.main()
