"""The sums of a product or a recurrence that one large FFT does not serve.

From the smallest up: `spans` adds a few terms to a run of outputs. `tiles` adds all the terms that
matter. `bells` is quicker where the envelope is smooth, and `combs` proves that outputs are zero.
"""
