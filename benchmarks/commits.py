"""Runs the library of this tree, or of another commit, in a new process."""

import contextlib
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

ROOT = pathlib.Path(__file__).parents[1]


@contextlib.contextmanager
def checked_out(commit: str) -> Iterator[pathlib.Path]:
    """Yields a tree that has the commit's library and examples, and today's benchmarks."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        tree = pathlib.Path(folder)
        subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
        shutil.copytree(ROOT / "benchmarks", tree / "benchmarks", dirs_exist_ok=True)
        yield tree


def python(tree: pathlib.Path, *args: object) -> tuple[float, str]:
    """Returns the seconds and the output of a new process that imports from `tree`."""
    command, environment = [sys.executable, *map(str, args)], os.environ | {"PYTHONPATH": str(tree)}
    with tempfile.TemporaryDirectory() as folder:  # For the files that an example saves.
        start = time.perf_counter()
        output = subprocess.check_output(command, env=environment, cwd=folder, text=True)
        return time.perf_counter() - start, output
