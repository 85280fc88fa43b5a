import itertools

import jax
import pytest

_finished = itertools.count(1)


@pytest.fixture(autouse=True)
def _bounded_caches():
    """Each compiled program holds memory maps, and a whole run would exceed Linux's limit."""
    yield
    if next(_finished) % 50 == 0:
        jax.clear_caches()
