"""What keeps rounding noise from passing for a result.

Where f needs it, an expansion has two `runs`, and disturbs the second. The distance between them
estimates the `noise`, and shows which `ties` are only rounding. `poles`, `deflation` and `exact`
see to quotients and roots at or near a zero. `sides` follows what depends on a kink.
"""
