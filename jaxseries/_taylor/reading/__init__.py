"""What can be told from a jaxpr before it is expanded.

`outline` says what each equation needs, and `recognition` and `layout` find JAX's own functions.
`forecast` says which precautions f needs, from the `outlook` of each value and the `kinds` of step.
"""
