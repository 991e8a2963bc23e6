"""The settings of a run, and reading them. Nothing here imports JAX, so errors come at once."""
