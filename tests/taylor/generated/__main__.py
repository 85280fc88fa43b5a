"""Counts the verdicts on many programs: python -m tests.taylor.generated KIND COUNT [FIRST SEED]"""

import collections
import sys

import jax
import numpy as np

from tests.taylor.generated import trials


def main(kind, count, first=0):
    counts = collections.Counter(dict.fromkeys(trials.VERDICTS, 0))
    for seed in range(int(first), int(first) + int(count)):
        trial = trials.drawn(kind, np.random.default_rng(seed))
        try:
            verdict = trials.judged(kind, trial)
        except Exception as error:
            error.add_note(f"Seed {seed}: {trial}")
            raise
        counts[verdict] += 1
        if verdict not in ("right", "no series"):
            print(verdict, seed, trial, flush=True)
        if seed % 200 == 199:
            jax.clear_caches()
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
