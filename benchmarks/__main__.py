"""Prints the benchmarks as Markdown tables. Run nothing else meanwhile."""

import argparse

import jax

from benchmarks import (
    accelerator,
    auto,
    checkers,
    composition,
    core,
    counts,
    functions,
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
        *(waiting.first_calls, waiting.eager),
        *(core.speed, core.lengths, core.short, core.filters, core.long, waiting.mandelbrot),
        *(auto.shapes, auto.overheads),
        *(functions.further, composition.composition, functions.taylor, functions.tensors),
        *(solvers.ode_steps, solvers.long_solves, solvers.integrator),
        *(series.matrices, series.cancelling, series.derivatives),
        *(wide.wide_overhead, wide.wide_envelopes),
        *(checkers.scoreboard, checkers.checker_times),
        *(
            plots.scaling_plot,
            plots.error_plot,
            checkers.sweep,
            counts.counts,
            accelerator.accelerator,
        ),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", help=f"{', '.join(SECTIONS)}; by default all but the last three"
    )
    names = parser.parse_args().sections or list(SECTIONS)[:-3]
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"unknown sections {unknown}; choose from {', '.join(SECTIONS)}")
    if "counts" in names:
        if "gpu" not in offline.installed():
            parser.error("counts needs the GPU compiler; see docs/devices.md")
        offline.prepare()
    timing.keep_memory()
    jax.config.update("jax_enable_x64", True)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in names:
        print(f"\n## {name}: {SECTIONS[name].__doc__}")
        SECTIONS[name]()
        jax.clear_caches()


if __name__ == "__main__":
    main()
