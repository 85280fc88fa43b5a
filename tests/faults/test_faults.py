"""Each known fault still fails, and the other difficult inputs are right, or loud."""

import unittest

from absl.testing import absltest, parameterized

from tests.faults import series, taylor
from tests.sampling import sampled


class FaultsTest(parameterized.TestCase):
    @sampled(series.FAULTS, quick=0, ci=6)
    @unittest.expectedFailure
    def test_known_fault(self, row):
        row.check()

    @sampled(series.ROWS | taylor.ROWS, quick=0, ci=20)
    def test_stays_right(self, row):
        row.check()


if __name__ == "__main__":
    absltest.main()
