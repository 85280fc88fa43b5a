"""Small random programs, each held against a one-sided expansion in mpmath.

A program is the text of an expression. Its names mean one thing in JAX, and the same in mpmath.
"""
