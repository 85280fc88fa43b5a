"""Series that arrive one coefficient at a time, as those of `ode` and `root` do.

- `recurrences` has the formula for coefficient k of each elementary function.
- A `system` is a traced step that gives coefficient k from sums over the earlier ones.
- `loop` runs that step for every k, and `sums` has the ways to form those sums.
- `primitive` wraps the loop for JAX, and `derivative` differentiates it.
- `bilinear` has plain loops for coefficients that are not numbers, such as matrices.
"""
