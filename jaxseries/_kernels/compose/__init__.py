"""f(g): the algorithm, and an estimate of what the unknown terms of f would add."""
