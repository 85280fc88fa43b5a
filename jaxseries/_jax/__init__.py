"""All that touches the edges of JAX. Nothing here knows what a series is.

- `jaxprs` reads the programs that JAX traces, and `interpreter` runs them on other kinds of values.
- `primitives` defines new primitives, and `batches` and `sharding` see to their batch axes.
- Each other module works around one thing for which JAX has no public way. Its tests run on the
  oldest and the newest JAX.
"""
