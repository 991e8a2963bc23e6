"""JAX environments that come with the package, each named `builtin/NAME`."""
