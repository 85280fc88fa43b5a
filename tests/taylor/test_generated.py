"""Random programs give their true series, or say that they cannot."""

import numpy as np
from absl.testing import absltest, parameterized

from tests.sampling import by_scope, generator
from tests.taylor.generated import trials

# How many programs of each kind a quick run takes, and CI.
COUNTS = {
    "taylor": (4, 40),
    "float32": (0, 10),
    "derivative": (0, 4),
    "ode": (1, 8),
    "root": (1, 6),
}
# These have a series, or none, that the library is known to find.
SURE = {
    "right": "sign((x - x0) - sin(x - x0)) + median(x - x0, x0 - x, (x - x0)**2)",
    "no series": "sqrt(x - x0)",
}


class GeneratedTest(parameterized.TestCase):
    @parameterized.parameters(*COUNTS)
    def test_no_program_is_wrong(self, kind):
        for number in range(by_scope(*COUNTS[kind])):
            trial = trials.drawn(kind, generator(kind, number))
            self.assertNotEqual(trials.judged(kind, trial), "WRONG", trial)

    @parameterized.parameters(*SURE)
    def test_a_known_verdict(self, verdict):
        self.assertEqual(trials.judged("taylor", trials.Trial(SURE[verdict], 0.5, 4)), verdict)

    def test_the_judge_sees_a_wrong_number(self):
        exact = trials.one_sided(lambda z: abs(-z), 3)
        self.assertEqual(trials.verdict(np.array([0, -1.0, 0]), exact, 1), "WRONG")
        self.assertEqual(trials.verdict(np.array([0, 1, np.nan]), exact, 1), "NaN")


if __name__ == "__main__":
    absltest.main()
