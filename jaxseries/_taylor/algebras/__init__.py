"""The kinds of series. Each is an `Algebra`, and runs every rule through `expanding`.

`whole` has series whose coefficients are all at hand. `streams` has those of a solver, which arrive
one at a time, and `tape` takes down what their loop must remember. `several` has series in several
variables, and `kink_finder` checks those along a line.
"""
