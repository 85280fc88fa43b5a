"""The ops, one file for each family. A public function stands next to its `Op`.

The function checks its arguments and works out lengths. The `Op` gets arrays of one dtype and one
batch shape, counts them as polynomials that are not empty, and returns `n` coefficients.
"""
