"""A sweep's workers on a Dask cluster. Dask hands a lost worker's job to another."""

import pickle
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from jaxrl_masked.errors import UsageError
from jaxrl_masked.sweeps.workers.import_context import ImportContext
from jaxrl_masked.sweeps.workers.job import Job, JobResult
from jaxrl_masked.sweeps.workers.process import Worker, encode_call
from jaxrl_masked.sweeps.workers.user_files import UserFiles, under_root, with_relative_paths
from jaxrl_masked.system import gpus, machine
from jaxrl_masked.system.run_files import CONFIG, SUMMARY

_CONNECT_SECONDS = 10
_TRIALS = ".trials"  # in a worker's current folder


@contextmanager
def dask_client(cluster: Any, workers: int) -> Iterator[Any]:
    """A client for `sweep.cluster`: of a new local cluster with so many `workers`, or of an address.

    The user's own client is used as it is, and left open.
    """
    from distributed import Client, LocalCluster

    if not isinstance(cluster, str):
        yield cluster
        return
    with ExitStack() as stack:
        if cluster == "local":  # with any other addresses, Dask would be open to the network
            loopback: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            each: dict[str, Any] = {"threads_per_worker": 1, "env": gpus.memory_share(workers)}
            cluster = stack.enter_context(LocalCluster(n_workers=workers, **each, **loopback))
        try:
            client = stack.enter_context(Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"sweep.cluster is {cluster}, where no Dask scheduler answers ({error}).\n"
                "Start one with `dask scheduler`, or set sweep.cluster=local."
            ) from None
        yield client


class ClusterWorkers:
    """The workers of a Dask cluster, which need share no disk with this machine.

    Args:
      size: `sweep.workers`, or None for as many as the cluster has threads
    """

    def __init__(self, client: Any, user_files: UserFiles, size: int | None, context: ImportContext) -> None:
        self._client, self._size, self._context = client, size, context
        self._executor = client.get_executor(pure=False)
        # A task and not scattered data, which would be lost with the worker that held it.
        self._user_files = client.submit(bytes, pickle.dumps(user_files), pure=False)

    @property
    def size(self) -> int:
        """The number of jobs that are expected to run at once."""
        return self._size or max(sum(self._client.nthreads().values()), 1)

    def train(self, job: Job, folder: Path) -> "Future[JobResult]":
        """Submit a job, which is given one core and writes no checkpoints."""
        del folder  # the result brings the files
        trials = {name: with_relative_paths(keys) for name, keys in job.trials.items()}
        job = job._replace(trials=trials, cores=1, checkpoints=False)
        call = encode_call(self._context, "train", job, _TRIALS)
        return self._executor.submit(_run_job, self._user_files, call)

    def close(self) -> None:
        """Cancel the jobs that are left."""
        self._executor.shutdown(wait=False)


def _run_job(pickled_files: bytes, call: bytes) -> JobResult:
    """The Dask task: unpack the user's files, make the `call` among them, and bring back the trials' files.

    The call runs in a child process, so that its crash costs no worker, and JAX delays no heartbeat.
    """
    from distributed import get_worker

    user_files, dask_worker = pickle.loads(pickled_files), get_worker()
    with tempfile.TemporaryDirectory(dir=dask_worker.local_directory) as name:
        root = Path(name).resolve()
        user_files.unpack(root)
        cwd = under_root(root, user_files.cwd)
        environ = machine.jax_environment(str(Path(dask_worker.local_directory, "programs")))
        environ |= gpus.memory_share(dask_worker.state.nthreads)
        child = Worker(environ, [str(under_root(root, folder)) for folder in user_files.folders], str(cwd))
        with ThreadPoolExecutor(1) as thread, closing(child):
            reply = thread.submit(child.ask, call)
            task = dask_worker.state.tasks[dask_worker.get_current_task()]
            # Dask cannot stop a task that runs. It only notes that nobody wants the result any more.
            while not wait([reply], timeout=1).done and task.state != "cancelled":
                pass
        files = {}
        for file in filter(Path.is_file, (cwd / _TRIALS).glob("*/*")):
            data = file.read_bytes()
            # Without the root, the paths in these are the user's own again.
            data = data.replace(bytes(root), b"") if file.name in (CONFIG, SUMMARY) else data
            files[file.relative_to(cwd / _TRIALS).as_posix()] = data
    return JobResult.of(reply.result())._replace(files=files)
