"""Solves the linear recurrence a y + b z y' = r, which `equation` describes.

`choose` picks one of the algorithms: `stepwise` for short series, `forward` substitution in
`triangles` for middle lengths, and `semirelaxed` with its FFT `levels` for long ones. `valleys`
repairs a solution that has underflowed.

On a GPU, `parallel` first tries `newton` or `chunk_scan`, which take far fewer steps. They can be
unstable, so each result is tested by its `residual`, and improved by `refinement`.
"""
