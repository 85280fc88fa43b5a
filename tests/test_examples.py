"""Runs each example as a user would, and reads what it prints."""

import pathlib
import re
import subprocess
import sys
import tempfile

import numpy as np
from absl.testing import absltest

from jaxseries import testing
from tests.sampling import slow

EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"


def numbers(pattern, text):
    return np.array(re.findall(pattern, text, re.M), float)


@slow
class ExamplesTest(testing.TestCase):
    def run_example(self, name, *flags, saves=()):
        self.folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))
        command = [sys.executable, EXAMPLES / f"{name}.py", *flags]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertSameElements([file.name for file in self.folder.iterdir()], saves)
        return result.stdout + result.stderr

    def test_insurance_loss(self):
        text = self.run_example("insurance_loss", saves=["insurance_loss.png"])
        # From a maximum-likelihood fit with SciPy.
        self.assertRegex(text, r"mu = 0.155140 .*\nbeta = 0.155268 .*\n.* = 54609.758")
        counts = [103710.03, 14054.65, 1784.91, 254.49, 40.42, 6.94, 1.26]
        self.assert_close(numbers(r"^ +\d +\d+ +(\S+)$", text), counts)
        self.assertRegex(text, r"both +3,499,100 +193,054 +18,285 +18,736")

    def test_mandelbrot_area(self):
        flags = "--log2-terms=16", "--save=f.npy", "--plot=f.png"
        text = self.run_example("mandelbrot_area", *flags, saves=["f.npy", "f.png"])
        found, published = numbers(r"(\d\.\d{15})  (\d\.\d{18})", text).T
        self.assertLen(found, 5)
        self.assert_close(found, published, rtol=0, atol=1e-13)
        self.assert_close(np.load(self.folder / "f.npy")[:4], [1, -1 / 2, 1 / 8, -1 / 4])

    def test_private_prefix_sums(self):
        flags = "--steps=3000", "--bands=50"
        text = self.run_example("private_prefix_sums", *flags, saves=["private_prefix_sums.png"])
        self.assertLess(numbers(r"within (\S+)", text).item(), 1e-7)
        independent, truncated, optimised = numbers(r"^  .* (\S+)$", text)
        self.assertAlmostEqual(independent, np.sqrt(3001 / 2), 2)
        self.assertLess(optimised, truncated)

    def test_fit_filter(self):
        text = self.run_example("fit_filter", "--filters=4", saves=["fit_filter.png"])
        self.assertLess(numbers(r"lfilter: (\S+)", text).item(), 1e-11)
        self.assertLess(numbers(r"true response: (\S+)", text).item(), 2e-4)

    def test_archimedean_copula(self):
        text = self.run_example("archimedean_copula")
        closed, clayton, gumbel = numbers(r"theta = (\S+) \+- (\S+), log-likelihood (\S+)", text)
        self.assert_close(clayton, closed, rtol=1e-7)
        self.assertLess(abs(clayton[0] - 1.5), 3 * clayton[1])
        self.assertLess(gumbel[2], clayton[2])

    def test_population_counts(self):
        text = self.run_example("population_counts", saves=["population_counts.png"])
        found, errors, truth = numbers(r"(\S+) \+- +(\S+), simulated with (\S+)", text).T
        self.assertLen(found, 6)
        np.testing.assert_array_less(abs(found - truth), 4 * errors)
        self.assertAlmostEqual(*numbers(r"(\S+) in \S+ s$", text), 7)

    def test_arenstorf_orbit(self):
        text = self.run_example("arenstorf_orbit", saves=["arenstorf_orbit.png"])
        taylor, dop853 = numbers(r"misses .* by (\S+)", text)
        self.assertLess(taylor, min(dop853, 1e-11))
        speeds = numbers(r"speed (\S+)", text)
        self.assert_close(speeds[[0, -1]], -2.00158510637908252 - np.array([0.002, 0]), rtol=1e-13)

    def test_kepler_orbit(self):
        text = self.run_example("kepler_orbit", saves=["kepler_orbit.png"])
        np.testing.assert_array_less(numbers(r"orbit by (\S+)", text), [1e-2, 1e-4, 1e-8])
        found, sampled = numbers(r": (\S+), sampled (\S+)", text).T
        self.assertLen(found, 2)
        self.assert_close(found, sampled, rtol=0.015)  # Three standard errors of 20,000 samples.

    def test_train_model(self):
        text = self.run_example("train_model")
        self.assertIn("ceiling = 2.0\nfeedback = [-0.9  0.4]\ngain = 0.5", text)

    def test_custom_rule_test(self):
        self.assertRegex(self.run_example("custom_rule_test"), r"OK \(.*expected failures=1")


if __name__ == "__main__":
    absltest.main()
