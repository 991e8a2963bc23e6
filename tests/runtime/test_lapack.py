import scipy.linalg  # noqa: F401
import threadpoolctl

from jaxrl_masked.runtime import lapack


def threads(folder):
    return {x["num_threads"] for x in threadpoolctl.threadpool_info() if folder in x["filepath"]}


def test_only_scipys_threads_are_limited_and_only_for_the_block():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threads("scipy.libs"), threads("numpy.libs")
        with lapack.on_one_thread():
            assert threads("scipy.libs") <= {1} and threads("numpy.libs") == before[1]
        assert (threads("scipy.libs"), threads("numpy.libs")) == before
