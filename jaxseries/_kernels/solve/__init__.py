"""Solves the linear recurrence a y + b z y' = r, which `equation` describes.

`choose` picks one of the algorithms: `stepwise` for short series, `forward` substitution for middle
lengths, and `semirelaxed` for long ones. Newton's iteration would be simpler than these, but it is
unstable on inputs as plain as 1/(1 - z)^3. `valleys` repairs a solution that has underflowed.
"""
