"""Draws the plots for the docs."""

import pathlib

import numpy as np
from matplotlib.figure import Figure
from scipy import signal, stats

import jaxseries as js
from benchmarks import peers
from benchmarks.core import problem
from benchmarks.timing import compiled, race, unit

_DOCS = pathlib.Path(__file__).parents[1] / "docs"


def _save(figure: Figure, name: str) -> None:
    figure.legend(loc="outside right upper")
    figure.savefig(_DOCS / name, dpi=90)
    print(f"\nSaved docs/{name}")


def scaling_plot() -> None:
    """Time per term, by length."""
    curves: dict[str, dict[int, float]] = {}
    for n in 4 ** np.arange(3, 12):
        tasks = {"scipy.signal.fftconvolve": unit(n)}
        for name in ("mul", "div", "exp"):
            f, xs = problem(name, n, "auto")
            tasks[f"js.{name}"] = compiled(f, *xs)
            if name != "div" and n <= 2**14:
                tasks[f"FLINT {name}"] = peers.by_flint(name, xs, tasks[f"js.{name}"])
        for name, seconds in zip(tasks, race(*tasks.values(), rounds=3), strict=True):
            curves.setdefault(name, {})[n] = 1e9 * seconds / n
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in sorted(curves.items()):
        axes.loglog(
            curve.keys(), curve.values(), "o-" if name.startswith("js") else ".--", label=name
        )
    axes.set(title="float64, the default method", xlabel="terms", ylabel="nanoseconds per term")
    _save(figure, "scaling.png")


def error_plot() -> None:
    """Relative error by coefficient, for the sum of two negative binomial laws."""
    k = np.arange(2**16)
    x, exact = stats.nbinom.pmf(k, 10, 0.005), stats.nbinom.pmf(k, 20, 0.005)
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(exact, "k--", label="the coefficient itself")
    for name, y in {
        "plain FFT": signal.fftconvolve(x, x)[: len(k)],
        "js.mul": js.mul(x, x),
    }.items():
        error = np.maximum(np.abs(np.asarray(y) / exact - 1), 1e-17)
        axes.semilogy(error, linewidth=0.6, label=f"relative error, {name}")
    axes.set(title="The square of a negative binomial law", xlabel="coefficient")
    _save(figure, "error.png")
