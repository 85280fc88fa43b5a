"""The kernels for series in several variables, whose coefficients follow `Monomials`.

`tiles` lays out the pairs of monomials, and adds up their terms. `product`, `solve` and `horner`
are each one loop over those tiles, and `primitives` makes them kernels.
"""
