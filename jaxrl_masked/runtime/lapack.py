"""Keeping LAPACK, which finds SOAP's bases on a CPU, to one thread."""

from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController


@contextmanager
def on_one_thread() -> Iterator[None]:
    """A context in which SciPy's BLAS, which JAX calls, has one thread. NumPy's own is left to the user.

    Its other threads would gain nothing on matrices so small, and spin on the cores that training needs.
    """
    import scipy.linalg  # noqa: F401  (only a library that is loaded can be limited)

    controller = ThreadpoolController().select(user_api="blas")
    paths = [x["filepath"] for x in controller.info() if "numpy.libs" not in x["filepath"]]
    with controller.select(filepath=paths).limit(limits=1):
        yield
