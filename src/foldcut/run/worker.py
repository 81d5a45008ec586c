"""A single-threaded worker process, called over a pipe.

multiprocessing would import the caller's script again in each worker, and one dead worker breaks its whole pool.
This worker shares nothing with the others, and exits when its pipe closes.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from foldcut.core.limits import MIB
from foldcut.errors import DeadlineError, FoldcutError, WorkerError
from foldcut.inference.device import build_child_environment

from .memory import get_memory_guard

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Otherwise glibc returns each file's buffers to the system, and has to fault them in again for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 * MIB), "MALLOC_TRIM_THRESHOLD_": str(64 * MIB)}
_EXIT_TIMEOUT_SECONDS = 10.0


class WorkerDiedError(WorkerError):
    """A worker process died during a call. The call may be retried, since the worker is restarted."""


class WorkerMemoryError(WorkerDiedError):
    """A worker process was killed to keep all the workers together under a memory limit."""


class CancellationToken:
    """Lets another thread cancel the worker calls that are made for one batch."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kill: Callable[[], None] | None = None
        self.is_cancelled = False

    def cancel(self) -> None:
        """Kill the worker that is running a call, if there is one, and reject further calls."""
        with self._lock:
            self.is_cancelled = True
            if self._kill:
                self._kill()

    @contextlib.contextmanager
    def guard_call(self, kill: Callable[[], None]) -> Iterator[None]:
        """Wrap one call, which `kill` aborts. Raise DeadlineError if the token is cancelled before or during it."""
        with self._lock:
            self._raise_if_cancelled()
            self._kill = kill
        try:
            yield
        finally:
            with self._lock:
                self._kill = None
            self._raise_if_cancelled()  # replaces WorkerDiedError, which would cause a retry

    def _raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise DeadlineError("the batch was cancelled")


class WorkerProcess:
    """A child process that runs one call at a time, and is restarted if it has died.

    It counts towards the memory limits. With `may_kill_for_memory`, it is killed if it is the largest when one is near.
    """

    def __init__(self, *, may_kill_for_memory: bool = True) -> None:
        guard = get_memory_guard(os.getpid())
        self.may_kill_for_memory = may_kill_for_memory
        self._lock = threading.Lock()
        self._closed = False
        self._kill_cause = ""
        self._process = self._start()
        guard.add_worker(self)

    @property
    def pid(self) -> int | None:
        """The process's id, or None if it is not running."""
        process = self._process
        return process.pid if process.poll() is None else None

    def kill_for_memory(self, cause: str) -> None:
        """Kill the process and wait for it to exit. A call in progress fails with `cause`."""
        process, self._kill_cause = self._process, cause
        self._kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_TIMEOUT_SECONDS)

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_KEEP_FREED_MEMORY | build_child_environment() | ONE_THREAD,
            start_new_session=True,  # signals go to the parent alone, which decides when work ends
        )

    def call[T](self, function: Callable[..., T], *arguments: Any, token: CancellationToken | None = None) -> T:
        """Return `function(*arguments)`, computed in the worker. `token` cancels the call.

        Raises:
            FoldcutError: The one that `function` raised, or WorkerDiedError.
        """
        with self._lock, token.guard_call(self._kill) if token else contextlib.nullcontext():
            if self._closed:
                raise RuntimeError("the worker is closed")
            if self._process.poll() is not None:
                self._kill_and_wait()
                self._process, self._kill_cause = self._start(), ""
            assert self._process.stdin and self._process.stdout
            try:
                pickle.dump((function, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                value: T | FoldcutError = pickle.load(self._process.stdout)
            except EOFError, OSError, pickle.UnpicklingError:
                status = self._kill_and_wait()
                cause = "was killed, most likely for lack of memory" if status == -signal.SIGKILL else "crashed"
                error_type = WorkerMemoryError if self._kill_cause else WorkerDiedError
                raise error_type(f"the worker {self._kill_cause or cause} (status {status})") from None
        if isinstance(value, FoldcutError):
            raise value
        return value

    def close(self) -> None:
        """Kill the process, even during a call."""
        self._closed = True
        self._kill()
        with self._lock:
            self._kill_and_wait()

    def _kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any search that it started

    def _kill_and_wait(self) -> int:
        self._kill()
        with contextlib.suppress(OSError), self._process:
            pass
        return self._process.wait()


def serve() -> None:
    """Run the calls that arrive on standard input until it closes. This is the worker's entry point."""
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not reach the pipe
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                value = function(*arguments)
            except FoldcutError as error:
                value = error
            pickle.dump(value, response_pipe, pickle.HIGHEST_PROTOCOL)
            response_pipe.flush()
    os._exit(0)


def _exit_with_parent(parent_pid: int) -> None:
    """Kill this process group once `parent_pid` exits: during a long search, a closed pipe would go unnoticed."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)
