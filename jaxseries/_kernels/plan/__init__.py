"""Which algorithm suits which size. `settings` has the cutoffs, and `platforms` their values."""
