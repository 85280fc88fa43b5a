"""Prints the benchmarks as Markdown tables. Run nothing else meanwhile."""

import argparse
import contextlib
import pathlib

import jax

from benchmarks import (
    accelerator,
    auto,
    checkers,
    commits,
    composition,
    core,
    counts,
    functions,
    multivariate,
    offline,
    plots,
    series,
    solvers,
    timing,
    waiting,
    wide,
)

SECTIONS = {
    section.__name__: section
    for section in (
        *(waiting.first_calls, waiting.first_expansions, waiting.eager),
        *(core.speed, core.lengths, core.short, core.filters, core.long, waiting.mandelbrot),
        *(auto.shapes, auto.overheads),
        *(functions.further, composition.composition, functions.taylor, functions.tensors),
        *(solvers.ode_steps, solvers.long_solves, solvers.integrator),
        *(series.matrices, series.cancelling, series.derivatives),
        *(wide.wide_overhead, wide.wide_envelopes, multivariate.several_variables),
        *(checkers.scoreboard, checkers.checker_times),
        *(
            plots.scaling_plot,
            plots.error_plot,
            checkers.sweep,
            counts.counts,
            counts.estimates,
            accelerator.accelerator,
        ),
    )
}
# These time new processes, so they can take turns with another commit.
_TAKE_TURNS = waiting.first_calls, waiting.first_expansions, waiting.mandelbrot


def run(name: str, *others: pathlib.Path) -> None:
    """Prints a section, and the same for the library in any other tree."""
    section = SECTIONS[name]
    print(f"\n## {name}: {section.__doc__}")
    if section in _TAKE_TURNS:
        section(*others)
        return
    section()
    jax.clear_caches()
    for tree in others:
        output = commits.python(tree, "-m", "benchmarks", name)[1]
        print(f"\n### The same, with that commit's library{output.split(section.__doc__)[1]}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"{', '.join(SECTIONS)}; by default all but the last four"
    )
    parser.add_argument("--against", metavar="COMMIT", help="time this commit's library too")
    arguments = parser.parse_args()
    names = arguments.sections or list(SECTIONS)[:-4]
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"unknown sections {unknown}; choose from {', '.join(SECTIONS)}")
    if {"counts", "estimates"} & set(names):
        if "gpu" not in offline.installed():
            parser.error("counts and estimates need the GPU compiler; see docs/devices.md")
        offline.prepare()
    timing.keep_memory()
    jax.config.update("jax_enable_x64", True)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    with contextlib.ExitStack() as scope:
        others = []
        if arguments.against:
            others.append(scope.enter_context(commits.checked_out(arguments.against)))
            print(f"Against commit {arguments.against}")
        for name in names:
            run(name, *others)


if __name__ == "__main__":
    main()
