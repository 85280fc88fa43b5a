"""What pytest adds to the absltest classes."""

import gc
import itertools
import os
import pathlib
import shlex

import jax
import pytest

from tests.sampling import SCOPE, SEED

_finished = itertools.count(1)
_MAPS = pathlib.Path("/proc/self/maps")


def pytest_report_header():
    return f"JAX {jax.__version__}, JAXSERIES_TESTS={SCOPE}, JAXSERIES_SEED={SEED}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Ends the report of a failure with the command that repeats it."""
    report = yield
    if report.failed and hasattr(report.longrepr, "addsection"):
        settings = {key: value for key, value in os.environ.items() if key.startswith("JAX_")}
        del settings["JAX_DISABLE_MOST_OPTIMIZATIONS"]  # It follows from the scope.
        settings |= {"JAXSERIES_TESTS": SCOPE, "JAXSERIES_SEED": SEED}
        for key in ("JAXSERIES_COMPILER", "JAXSERIES_PLAN"):
            if key in os.environ:
                settings[key] = os.environ[key]
        words = [f"{key}={value}" for key, value in settings.items()]
        command = shlex.join([*words, "python", "-m", "pytest", item.nodeid])
        advice = "If its input was drawn, write that input down as a fixed test."
        report.longrepr.addsection(f"To repeat, on JAX {jax.__version__}", f"{command}\n{advice}")
    return report


@pytest.fixture(autouse=True, scope="module")
def _short_garbage_collections():
    """Tracing leaves millions of objects in JAX's caches. The collector skips earlier files'."""
    gc.set_threshold(100_000)
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _bounded_caches():
    """Each compiled program holds memory maps, and a whole run would exceed Linux's limit."""
    yield
    if next(_finished) % 10 == 0 and _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.unfreeze()
        gc.collect()
