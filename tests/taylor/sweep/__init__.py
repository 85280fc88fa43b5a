"""Every public function of jax.numpy, jax.nn and jax.scipy, expanded beside a reference.

`python -m tests.taylor.sweep` prints the manual's table of support.
"""

import collections
import types

import jax
import jax.scipy.stats

from tests.taylor.sweep import arrays, matrices, scalars, statistics, unexpanded


def _named(cases):
    """Gives each case its function's name, and a number if it is not that function's first."""
    counts, named = collections.Counter(), {}
    for case in cases:
        counts[case.name] += 1
        named[case.name if counts[case.name] == 1 else f"{case.name}#{counts[case.name]}"] = case
    return named


CASES = _named([*scalars.CASES, *statistics.CASES, *arrays.CASES, *matrices.CASES])
NO_SERIES, REFUSED = unexpanded.NO_SERIES, unexpanded.REFUSED
GROUPS = "numpy.linalg scipy.linalg scipy.special scipy.stats numpy nn scipy".split()  # noqa: SIM905


def public(module):
    """Yields the names of a module's functions, and of those in its submodules."""
    for name in dir(module):
        value = None if name.startswith("_") else vars(module).get(name)
        if isinstance(value, types.ModuleType):
            if value.__name__.startswith(f"{module.__name__}."):
                yield from public(value)
        elif callable(value) and not isinstance(value, type):
            yield f"{module.__name__.removeprefix('jax.')}.{name}"


PUBLIC = {name for module in (jax.numpy, jax.nn, jax.scipy) for name in public(module)}


def table():
    """Returns the table of support, in Markdown."""
    lines = ["| in `jax.` | expanded | no series | refused |", "|---|---|---|---|"]
    kinds = {case.name for case in CASES.values()}, NO_SERIES, REFUSED
    for group in sorted(GROUPS):

        def own(names, group=group):
            inside = (n for n in names if next(g for g in GROUPS if n.startswith(g)) == group)
            return sorted(n.removeprefix(f"{group}.") for n in inside)

        expanded, others, refused = map(own, kinds)
        names = ", ".join(f"`{name}`" for name in refused)
        lines.append(f"| `{group}` | {len(expanded)} | {len(others)} | {names} |")
    return "\n".join(lines)
