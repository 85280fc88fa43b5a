"""Programs whose values DACE has computed. They are in dace.json, so the tests do not need it.

`python -m tests.multivariate.dace` writes that file again, with the package `daceypy`.
"""

import importlib
import json
import pathlib

from tests.multivariate.reference import exponents

VALUES = pathlib.Path(__file__).with_name("dace.json")
AT, ORDER = (0.3, -0.4, 1.2), 4


def formulas(x, y, z, apply):
    """`apply(name, series)` is a function by the name that `math` has for it."""
    return {
        "quotient": (x * y + 2) / (z - y * y) ** 3,
        "exponential": apply("exp", x * y) * apply("log", z + x) + apply("sqrt", z * z + y),
        "circular": apply("sin", x * z) * apply("atan", y / z) + apply("asin", x * y),
        "hyperbolic": apply("tanh", x - z) * apply("acosh", z + x) + apply("erf", y * z),
    }


def a_map(x, y, z, apply):
    """It has no constant terms, if the variables have none."""
    return [x + 2 * y + z * z, apply("sin", y - z) + x * y, z / (1 - x)]


def main():
    dace = importlib.import_module("daceypy")
    dace.DA.init(ORDER, len(AT))

    def apply(name, series):
        return getattr(series, name)()

    zeros = [dace.DA(i + 1) for i in range(len(AT))]
    found = formulas(*(at + z for at, z in zip(AT, zeros, strict=True)), apply)
    inner = dace.array(a_map(*zeros, apply))
    found["composition"], found["inverse"] = found["quotient"].eval(inner), inner.invert()[1]
    rows = (
        f'"{name}": {json.dumps([s.getCoefficient(list(e)) for e in exponents(len(AT), ORDER)])}'
        for name, s in found.items()
    )
    VALUES.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
