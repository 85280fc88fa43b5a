"""Runs the code in the docstrings and the manual."""

import contextlib
import doctest
import inspect
import io
import os
import pathlib
import re
import subprocess
import sys
import tempfile

import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import autograd, tensor, testing
from tests.sampling import sampled, slow

ROOT = pathlib.Path(__file__).parents[1]
PAGES = {page.stem: page for page in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))}
EXPORTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (js, tensor, autograd, testing)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
# These are never called by users.
NO_EXAMPLE = (autograd.Graph, autograd.Node, autograd.Output, testing.UndecidedWarning)


class DocstringTest(parameterized.TestCase):
    def test_every_name_is_in_the_manual(self):
        for export in EXPORTS.values():
            self.assertRegex(PAGES["api"].read_text(), rf"`{export.__name__}\b")

    @sampled(EXPORTS, quick=5)
    def test_its_example_runs(self, export):
        names = {m.__name__.split(".")[-1]: m for m in (jax, tensor, autograd, testing)}
        runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), io.StringIO()
        with jax.enable_x64(False):
            for test in doctest.DocTestFinder().find(export, globs=names | {"js": js, "jnp": jnp}):
                runner.run(test, out=report.write)
        self.assertEqual(runner.failures, 0, report.getvalue())
        self.assertEqual(runner.tries == 0, export in NO_EXAMPLE)


class ManualTest(parameterized.TestCase):
    def test_the_changelog_starts_with_this_version(self):
        self.assertEqual(
            re.search(r"^## (.*)", PAGES["CHANGELOG"].read_text(), re.M)[1], js.__version__
        )

    @sampled(PAGES, quick=0)
    def test_code_prints_what_the_page_says(self, page):
        """A page's blocks share a namespace. A text block right after one is its output."""
        blocks = re.findall(
            r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", page.read_text(), re.S
        )
        names = {"__name__": page.stem}
        for code, expected in blocks:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, names)
            self.assertMultiLineEqual(printed.getvalue(), expected)

    @slow
    def test_the_persistent_cache_serves_a_second_process(self):
        (line,) = re.findall(r"^export (JAX_COMPILATION.*)", PAGES["guide"].read_text(), re.M)
        home = self.enter_context(tempfile.TemporaryDirectory())
        settings = dict(word.replace("~", home).split("=") for word in line.split())
        code = (
            "import jax, jaxseries; jax.monitoring.register_event_listener(print); "
            "jaxseries.inv([1.0] * 1024)"
        )
        for hit in (False, True):
            events = subprocess.check_output(
                [sys.executable, "-c", code], env=os.environ | settings
            )
            self.assertEqual(b"cache_hits" in events, hit)

    @parameterized.named_parameters(*PAGES.items())
    def test_links_lead_somewhere(self, page):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            self.assertTrue((page.parent / target).exists(), target)


if __name__ == "__main__":
    absltest.main()
