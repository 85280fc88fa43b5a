"""Series in several variables, beside GTPSA and DACE through their Python packages."""

import functools
import importlib
import operator
from typing import Any

import jax
import numpy as np

import jaxseries as js
from benchmarks.commits import ROOT, python
from benchmarks.timing import Task, assert_same, compiled, header, race, row

SIZES = (2, 20), (6, 6), (6, 10)
ROWS = 16
# Each op as ours, and as that of the peers, whose series have the same methods.
OPS = {"product": (js.mul, operator.mul), "exp": (lambda x, y: js.exp(x), lambda x, y: x.exp())}
_FIRST_CALL = """
import time, jax, jaxseries as js
from benchmarks.multivariate import dense
jax.config.update("jax_enable_x64", True)
x = jax.block_until_ready(dense({variables}, {order}, 0)[0])
start = time.perf_counter()
jax.block_until_ready({call})
print(time.perf_counter() - start)
"""


def dense(variables: int, order: int, seed: int) -> js.MultiSeries:
    """Returns a batch of series with no zero among their coefficients."""
    terms = js.variables(np.zeros(variables), order=order).coeffs.shape[-1]
    data = np.random.default_rng(seed).uniform(-0.5, 0.5, (ROWS, terms))
    data[:, 0] = 0.75
    return js.MultiSeries(data, variables)


def _for_gtpsa(s: js.MultiSeries) -> list[Any]:
    descriptor = importlib.import_module("madng_tpsa").Descriptor(s.num_variables, s.order)
    rows = [descriptor.zero() for _ in range(len(s))]
    for series, coeffs in zip(rows, np.asarray(s.coeffs), strict=True):
        for exponents, value in zip(s.exponents.tolist(), coeffs, strict=True):
            series.set(exponents, value)
    return rows


def _for_dace(s: js.MultiSeries) -> list[Any]:
    rows = [importlib.import_module("daceypy").DA(0.0) for _ in range(len(s))]
    for series, coeffs in zip(rows, np.asarray(s.coeffs), strict=True):
        for exponents, value in zip(s.exponents.tolist(), coeffs, strict=True):
            series.setCoefficient(exponents, value)
    return rows


def _each_row(f: Any, xs: list[Any], ys: list[Any]) -> Task:
    def task() -> None:
        for x, y in zip(xs, ys, strict=True):
            f(x, y)

    return task


def _with_gradient(f: Any, x: js.MultiSeries, y: js.MultiSeries, ct: js.MultiSeries) -> Any:
    value, pull = jax.vjp(f, x, y)
    return value, pull(ct)


def several_variables() -> None:
    """Dense float64 series. Each peer takes the rows of a batch one after another."""
    header(
        *(
            "variables, order",
            "op",
            "GTPSA, µs",
            "DACE, µs",
            "a row of 16, over GTPSA",
            "over DACE",
        ),
        *("one series, over GTPSA", "with its gradient, over the value: 16; one"),
    )
    for variables, order in SIZES:
        importlib.import_module("daceypy").DA.init(order, variables)
        x, y, ct = (dense(variables, order, seed) for seed in range(3))
        gtpsa, dace = ([convert(x), convert(y)] for convert in (_for_gtpsa, _for_dace))
        for name, (ours, theirs) in OPS.items():
            found, exponents = ours(x, y).coeffs[0], x.exponents.tolist()
            by_gtpsa, by_dace = (theirs(xs[0], ys[0]) for xs, ys in (gtpsa, dace))
            assert_same(found, [by_gtpsa.get(e) for e in exponents])
            assert_same(found, [by_dace.getCoefficient(e) for e in exponents])
            both = functools.partial(_with_gradient, ours)
            times = race(
                *(_each_row(theirs, *operands) for operands in (gtpsa, dace)),
                *(compiled(ours, x, y), compiled(ours, x[0], y[0])),
                *(compiled(both, x, y, ct), compiled(both, x[0], y[0], ct[0])),
                seconds=5,
            )
            first, second, batch, one, batch_gradient, one_gradient = times
            row(
                *(f"{variables}, {order}", name, 1e6 * first / ROWS, 1e6 * second / ROWS),
                *(batch / first, batch / second, ROWS * one / first),
                f"{batch_gradient / batch:.1f}; {one_gradient / one:.1f}",
            )
    _first_calls()


def _first_calls() -> None:
    calls = "x * x", "js.exp(x)", "js.sin(x)", "js.arcsin(x)", "x**2.5"
    header("first call in a new process, s", *(f"`{call}`" for call in calls))
    for variables, order in SIZES:
        programs = (_FIRST_CALL.format(variables=variables, order=order, call=c) for c in calls)
        seconds = (min(float(python(ROOT, "-c", code)[1]) for _ in range(2)) for code in programs)
        row(f"{variables}, {order}", *seconds)
