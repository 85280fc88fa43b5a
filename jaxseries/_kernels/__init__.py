"""The product and the triangular solve, as JAX primitives that pick their algorithm late."""
