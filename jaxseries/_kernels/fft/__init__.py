"""Products of blocks by FFT, and the proof that they are accurate enough.

`transforms` has the FFTs. `certificate` bounds their rounding errors. `blocks` joins the two, and
is what every algorithm that sums by FFT is made of.
"""
