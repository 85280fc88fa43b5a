"""Runs the library's ops on wide numbers, which have an integer exponent and so cannot underflow.

No op is written twice. `primitive` traces the plain op, and keeps that program until it is lowered.
`rules` then runs it on wide numbers, with `elementwise` for the functions of one number, and with
`product` and `solve` for the kernels. Those are made of `schoolbook` sums and `tiles` of FFTs.
`frames` says in which units the derivatives are held.
"""
