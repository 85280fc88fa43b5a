"""Each public function of JAX has its true series, NaN at a listed point, or a refusal."""

import pathlib

import jax
from absl.testing import absltest

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled
from tests.taylor import sweep
from tests.taylor.sweep import gaps
from tests.taylor.sweep.check import TERMS, Gap, Wrong

CASES = {key: case for key, case in sweep.CASES.items() if case.name in sweep.PUBLIC}


class SweepTest(testing.TestCase):
    def test_every_function_is_classified_once(self):
        expanded = {case.name for case in sweep.CASES.values()}
        self.assertEmpty(sweep.PUBLIC - expanded - sweep.NO_SERIES - set(sweep.REFUSED))
        self.assertNoCommonElements(expanded, sweep.NO_SERIES | set(sweep.REFUSED))

    @sampled(list(CASES), quick=4, ci=16)
    def test_series(self, key):
        findings = list(CASES[key].findings())
        self.assertEmpty([found for found in findings if isinstance(found, Wrong)])
        self.assertSameElements(
            gaps.listed(key),
            [found.point for found in findings if isinstance(found, Gap)],
            "The first are the points listed in gaps.py, and the second those that gave NaN.",
        )

    @sampled(list(CASES), quick=0)
    def test_traces_to_a_series_of_the_right_type(self, key):
        f, x = CASES[key].function_and_point()
        value, series = jax.eval_shape(lambda x: (f(x), js.taylor_coefficients(f, x, TERMS)), x)
        self.assertEqual((series.shape, series.dtype), ((*value.shape, TERMS), value.dtype))

    def test_every_listed_gap_has_a_case(self):
        self.assertContainsSubset(
            {key for cases in gaps.GAPS.values() for key in cases}, sweep.CASES
        )

    @sampled(list(sweep.REFUSED), quick=2)
    def test_refusals(self, name):
        f, message = sweep.unexpanded.refusal(name)
        with self.assertRaisesRegex(NotImplementedError, message):
            js.taylor_coefficients(f, 0.0, 12)

    def test_the_manual_has_the_table(self):
        manual = pathlib.Path(__file__).parents[2] / "docs" / "taylor.md"
        self.assertIn(sweep.table(), manual.read_text())


if __name__ == "__main__":
    absltest.main()
