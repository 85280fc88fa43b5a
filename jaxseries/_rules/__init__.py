"""One derivative rule per op. Operands arrive checked, in one dtype and one batch shape.

Series operands count as polynomials and are not empty; results have `n` coefficients.
"""
