"""Child processes that answer requests.

A child is a new interpreter, never a fork of one that holds JAX's threads. Unlike those of `multiprocessing`,
it does not run the user's script again. It ends when its standard input closes or, if it is busy or hangs,
soon after its parent. Pickles pass only between the two, over their pipes.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from io import BufferedReader
from typing import Any, BinaryIO

CPU_ONLY = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
_PIPE_BYTES = 2**20  # the most that Linux allows by default


def start(
    module: str, environ: Mapping[str, str], folders: Sequence[str] = (), cwd: str | None = None
) -> Any:
    """Start a child that runs the function `serve` of `module`, and return its Popen.

    Args:
      environ: environment variables to add to this process's
      folders: where the child imports from, before this process's `sys.path`
    """
    code = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # Ctrl-C is the parent's to handle
    )
    code += f"; sys.path[:] = sys.argv[1:]; from {module} import serve; serve()"
    command = [sys.executable, "-c", code, *folders, *map(str, sys.path)]
    environ = {**os.environ, **environ}
    environ.pop("MALLOC_TRIM_THRESHOLD_", None)  # which Dask sets, at a cost of up to a fifth of our speed
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environ, cwd=cwd)


def widen_pipes(child: Any) -> None:
    """Let a large message to or from a child pass in one write, on a system that allows it."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import fcntl

        for pipe in (child.stdin, child.stdout):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def stop(children: Sequence[Any], seconds: float = 5) -> None:
    """End children by closing their pipes, and kill any that has not exited within `seconds`."""
    for child in children:
        for pipe in (child.stdin, child.stdout):
            with contextlib.suppress(OSError):
                pipe.close()
    deadline = time.monotonic() + seconds
    for child in children:
        try:
            child.wait(timeout=max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def exit_code(child: Any) -> int:
    """That of a child whose replies have ended or are garbled. If it still runs, it is ended."""
    stop([child])
    return child.returncode


def send(pipe: Any, message: object) -> None:
    """Pickle one request or reply into a pipe."""
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def connect_to_parent() -> tuple[BufferedReader, BinaryIO]:
    """Set up a child process, and return the pipes of its requests and its replies."""
    threading.Thread(target=_exit_after_parent, args=(os.getppid(),), daemon=True).start()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=2**16)
    os.dup2(2, 1)  # what an environment prints must not land among the replies
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nor may it read the requests
    return requests, replies


def _exit_after_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(1)  # in which an idle child closes its environments
    os._exit(1)
