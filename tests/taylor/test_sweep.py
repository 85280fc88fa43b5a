"""Each public function of JAX has its true series, a non-finite one, or a refusal."""

import pathlib

from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from tests import DEEP, EXHAUSTIVE, needs_scan
from tests.taylor import sweep

CASES = [case for case in sweep.CASES if case.name in sweep.PUBLIC]
SAMPLE = CASES[:: 1 if DEEP else 11 if EXHAUSTIVE else 97]


class SweepTest(testing.TestCase):
    def test_every_function_is_classified_once(self):
        expanded = {case.name for case in sweep.CASES}
        self.assertEmpty(sweep.PUBLIC - expanded - sweep.NO_SERIES - set(sweep.REFUSED))
        self.assertNoCommonElements(expanded, sweep.NO_SERIES | set(sweep.REFUSED))

    @parameterized.named_parameters((f"{case.name} {i}", case) for i, case in enumerate(SAMPLE))
    @needs_scan
    def test_series(self, case):
        self.assertEmpty(list(case.faults()))

    @parameterized.parameters(*sweep.REFUSED)
    @needs_scan
    def test_refusals(self, name):
        f, message = sweep.unexpanded.refusal(name)
        with self.assertRaisesRegex(NotImplementedError, message):
            js.taylor_coefficients(f, 0.0, 12)

    def test_the_manual_has_the_table(self):
        manual = pathlib.Path(__file__).parents[2] / "docs" / "taylor.md"
        self.assertIn(sweep.table(), manual.read_text())


if __name__ == "__main__":
    absltest.main()
