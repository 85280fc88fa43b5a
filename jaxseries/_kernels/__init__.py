"""The algorithms on plain floats. A *kernel* is one of them, wrapped as a JAX primitive.

- `primitives` defines the kernels, and `plan/` says which algorithm suits which size and device.
- `product/` multiplies, and `solve/` solves the one linear recurrence that the rest comes down to.
- `functions/` writes quotients, logs, exponentials and powers as that recurrence.
- `compose/` substitutes one series in another.
- `multivariate/` has the product, the solve and Horner's rule in several variables.
- `fft/` and `sums/` are what products and solves are made of: sums with and without an FFT.
- `slices`, `loops`, `reductions` and `rows` are forms of JAX's operations that compile quickly.
"""
