"""How much a run tests, and which cases and inputs it draws.

A test costs what it compiles. So a run takes a sample of the programs, and gives each many inputs.

JAXSERIES_TESTS is "quick" (the default), "ci" or "all". JAXSERIES_SEED is any text, "0" by default,
and decides every draw. CI takes it from the commit.
"""

import functools
import hashlib
import os
from collections.abc import Mapping

import numpy as np
from absl.testing import absltest, parameterized

SCOPES = "quick", "ci", "all"
SCOPE = os.environ.get("JAXSERIES_TESTS", "quick")
SEED = os.environ.get("JAXSERIES_SEED", "0")
if SCOPE not in SCOPES:
    raise ValueError(f"Got JAXSERIES_TESTS={SCOPE!r}. Set it to one of {SCOPES}.")

slow = absltest.skipIf(SCOPE == "quick", "Set JAXSERIES_TESTS to ci or all.")
very_slow = absltest.skipIf(SCOPE != "all", "Set JAXSERIES_TESTS to all.")


def by_scope(quick, ci, everything=None):
    """Returns this run's choice. Unless it has its own, a run of everything takes CI's."""
    return {"quick": quick, "ci": ci, "all": ci if everything is None else everything}[SCOPE]


def seed_for(*labels):
    """Returns a number that depends on the run's seed and on the labels, and on nothing else."""
    return int.from_bytes(hashlib.sha256(repr((SEED, *labels)).encode()).digest()[:8])


def generator(*labels):
    """Returns NumPy's random generator for `seed_for` the labels."""
    return np.random.default_rng(seed_for(*labels))


def draw(names, label, *, quick, ci=None, always=()):
    """Returns `quick` or `ci` of the names, besides those that every run takes.

    By default CI takes them all. Each label has its own draw, to which a new name adds no noise.
    """
    if unknown := set(always) - set(names):
        raise KeyError(f"{label} has no case {unknown}.")
    others = sorted(set(names) - set(always), key=lambda name: seed_for(label, name))
    chosen = {*always, *others[: by_scope(quick, ci, len(others))]}
    return [name for name in names if name in chosen]


def sampled(cases, *, quick, ci=None, always=()):
    """Runs a test on a `draw` of the cases. Each is an argument, or a plain tuple of them.

    A case has the same name in every run: its key in a mapping, or itself if it is text, or else
    its position.
    """
    if not isinstance(cases, Mapping):
        cases = {case if isinstance(case, str) else i: case for i, case in enumerate(cases)}

    def decorate(test):
        names = draw(cases, test.__qualname__, quick=quick, ci=ci, always=always)
        if not names:
            return absltest.skip("This run draws none of its cases.")(test)
        arguments = (cases[n] if type(cases[n]) is tuple else (cases[n],) for n in names)
        rows = [(str(n).replace("/", "_"), *v) for n, v in zip(names, arguments, strict=True)]
        return parameterized.named_parameters(*rows)(test)

    return decorate


def trials(quick, ci, everything=None):
    """Makes a property-based test: it runs so many times, with a new generator as `rng`."""

    def decorate(test):
        @functools.wraps(test)
        def repeated(self, *args, **kwargs):
            label = type(self).__name__, self._testMethodName
            for trial in range(by_scope(quick, ci, everything)):
                try:
                    test(self, *args, rng=generator(*label, trial), **kwargs)
                except AssertionError as error:
                    error.add_note(f"It failed in trial {trial}.")
                    raise

        return repeated

    return decorate
