"""On a GPU, many short rows skip the remedies only where those would have changed nothing."""

import functools

import jax
import numpy as np
from absl.testing import absltest

import jaxseries as js
from benchmarks.timing import operand
from jaxseries import testing
from jaxseries._kernels.functions import shortcuts
from jaxseries._kernels.plan.platforms import GPU
from tests.kernels.plans import compiled_as_on
from tests.sampling import by_scope, generator, sampled

ROWS, N = GPU.short.many_rows, by_scope(quick=12, ci=28)
FUNCTIONS = {
    "div": lambda x: js.div(x[..., ::-1], x),
    "cancelling": lambda x: js.div(x * np.linspace(1, 2, N, dtype=x.dtype), x),
    "inv": js.inv,
    "log": js.log,
    "exp": js.exp,
    "sqrt": js.sqrt,
    "rsqrt": js.rsqrt,
    "pow": lambda x: js.pow(x, -1.3),
    "whole pow": lambda x: js.pow(x, -7),
    "traced pow": lambda x: js.pow(x, 3 * x[..., -1]),
    "gradient": jax.grad(lambda x: js.div(x[..., ::-1], x, n=N)[..., N // 2].real.sum()),
}


def hard_rows(dtype):
    """Yields rows that each need some remedy."""
    plain, k, far = operand(N), np.arange(N), 1e30 if np.finfo(dtype).bits == 32 else 1e290

    def changed(terms_by_degree):
        row = plain.copy()
        row[list(terms_by_degree)] = list(terms_by_degree.values())
        return row

    yield from (plain * far, plain / far, plain * 300, -plain, plain * far ** (-k / (N - 1)) * far)
    yield from map(changed, [{0: 0}, {0: 0, 1: 0, 2: 1}, {0: 1 / far}, {0: far}])
    yield from map(changed, [{3: np.nan}, {5: np.inf}, {N - 1: 1}, {0: 0, N - 1: 1}])
    yield changed({0: -1.3 * np.log(far), 1: 1e4})  # The exponential climbs out of underflow.
    yield np.where(k == 0, 1, 0) - far**-0.7 * (k == 1) - far**0.4 * (k == 4)  # It has a valley.


class ShortcutsTest(testing.TestCase):
    @sampled(
        {f"{name} {t.__name__}": (name, t) for name in FUNCTIONS for t in (np.float32, complex)},
        quick=0,
        ci=4,
        always=["cancelling float32"],
    )
    def test_a_gpu_agrees_with_a_cpu_on_each_kind_of_row(self, name, dtype):
        batch = operand(N, ROWS).astype(dtype)
        gpu, cpu = compiled_as_on("cuda", FUNCTIONS[name], batch), jax.jit(FUNCTIONS[name])
        tolerance = 1000 * np.finfo(dtype).eps
        for number, row in enumerate([batch[7].copy(), *hard_rows(dtype)]):
            batch[7] = row
            actual, expected = np.asarray(gpu(batch))[6:8], np.asarray(cpu(batch))[6:8]
            with self.subTest(number):
                finite = np.isfinite(expected)
                np.testing.assert_array_equal(np.isfinite(actual), finite)
                sizes = np.where(finite, abs(expected), 0)
                nearby = np.maximum(
                    sizes, np.sqrt(np.roll(sizes, 1, -1)) * np.sqrt(np.roll(sizes, -1, -1))
                )
                allowed = tolerance * nearby + np.finfo(dtype).tiny / np.finfo(dtype).eps
                np.testing.assert_array_less(
                    abs(actual[finite] - expected[finite]), allowed[finite]
                )

    @sampled(["quotient", "integral", "exp", "power"], quick=1)
    def test_ordinary_rows_are_not_marked(self, name):
        x = operand(N, ROWS).astype(np.float32)
        scaled = x * np.float32(10) ** generator("scales").uniform(-5, 5, (ROWS, 1)).astype(x.dtype)
        operands = {
            "quotient": (x[:, ::-1], scaled),
            "integral": (scaled, scaled, np.log(scaled[:, :1])),
            "exp": (x,),
            "power": (scaled, np.full((ROWS, 1), -1.3, np.float32)),
        }[name]
        options = {"kind": "other"} if name == "power" else {}
        f = functools.partial(getattr(shortcuts, name), n=N, method="auto", plan=GPU, **options)
        for marks in jax.jit(f)(*operands)[1]:
            np.testing.assert_array_equal(marks, False)


if __name__ == "__main__":
    absltest.main()
