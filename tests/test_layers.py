"""Imports only point down the layers, and never into JAX's private modules."""

import ast
import pathlib

from absl.testing import absltest

import jaxseries

PACKAGE = pathlib.Path(jaxseries.__file__).parent
LAYERS = ["_jax", "_numbers", "_kernels", "_online", "_wide", "_core", "_ops", "_series"]
LAYERS += ["_widening", "_taylor", "tensor", "autograd", "testing", "__init__"]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


class LayersTest(absltest.TestCase):
    def test_imports(self):
        for file in PACKAGE.rglob("*.py"):
            own = LAYERS.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
            for name in imports(file):
                package, layer, *_ = *name.split("."), "__init__"
                self.assertNotEqual(layer, "_src", file)
                if package == "jaxseries":
                    self.assertIn(layer, LAYERS[: own + 1], f"{file} imports {name}")


if __name__ == "__main__":
    absltest.main()
