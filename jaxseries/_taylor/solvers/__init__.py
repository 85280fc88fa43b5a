"""`ode` and `root`.

`front` has the two functions, and `equation` traces and compiles their f. `online` finds one
coefficient after another, and `singular` takes over where f has a 0/0 at the start. `newton` finds
the constant term of a root, with the `unknowns` laid out as vectors.
"""
