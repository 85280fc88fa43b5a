"""Imports only point down the layers, and never into JAX's private modules."""

import ast
import graphlib
import pathlib

from absl.testing import absltest

import jaxseries

PACKAGE = pathlib.Path(jaxseries.__file__).parent
LAYERS = ["_jax", "_numbers", "_kernels", "_online", "_wide", "_core", "_ops", "_series_array"]
LAYERS += ["_series", "_multivariate", "_widening", "_taylor"]
LAYERS += ["tensor", "autograd", "testing", "__init__"]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)


class LayersTest(absltest.TestCase):
    def test_imports(self):
        for file in PACKAGE.rglob("*.py"):
            own = LAYERS.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
            for name in imports(file):
                package, layer, *_ = *name.split("."), "__init__"
                self.assertNotEqual(layer, "_src", file)
                if package == "jaxseries":
                    self.assertIn(layer, LAYERS[: own + 1], f"{file} imports {name}")

    def test_no_cycles(self):
        files = {module(file): file for file in PACKAGE.rglob("*.py")}
        needs = {
            name: {own if own in files else own.rpartition(".")[0] for own in imports(file)}
            for name, file in files.items()
        }
        order = graphlib.TopologicalSorter(needs).static_order()
        self.assertContainsSubset(files, order)

    def test_rules_know_no_particular_algebra(self):
        for file in (PACKAGE / "_taylor" / "rules").rglob("*.py"):
            for name in imports(file):
                self.assertNotIn("_taylor.algebras", name, file)


if __name__ == "__main__":
    absltest.main()
