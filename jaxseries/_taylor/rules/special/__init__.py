"""The special functions, by what they mean. JAX's bodies are right as values only."""

from jaxseries._taylor.rules.special import bessel, distributions, error, gamma, removable  # noqa: F401
