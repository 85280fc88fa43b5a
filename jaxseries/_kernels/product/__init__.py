"""The product of two polynomials. `choose` picks one of the algorithms in the other files."""
