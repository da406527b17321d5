"""Processes for heavy work, which can be stopped at any moment and have a memory cap.

A thread would share the event loop's interpreter lock and its memory, and could not be stopped.
Workers are forked from one server process that has the router loaded, so a new one costs
milliseconds.
"""

import asyncio
import multiprocessing
import os
import pickle
import resource
import signal
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from hocket.formats.units import format_bytes

PRELOADED = ["hocket.controller.worker_preload"]
"""The modules that the fork server imports, so that no worker has to."""
_NICENESS = 5

_context = multiprocessing.get_context("forkserver")
_resident: Any = None
"""In a worker, the object that `Worker.install` made."""

T = TypeVar("T")


class WorkerError(Exception):
    """The work passed the memory cap, or its process died."""


class _RemoteError(Exception):
    """Carries a worker's traceback into the daemon's log."""


def start_fork_server() -> None:
    """Start loading what workers need, unless that has been done. It returns at once."""
    _context.set_forkserver_preload(PRELOADED)
    # Otherwise a file in the current folder, such as `random.py`, could stand in for a library.
    was_safe = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        forkserver.ensure_running()
    finally:
        if not was_safe:
            del os.environ["PYTHONSAFEPATH"]


class Worker:
    """One process, started when it is first needed. Cancelling a call kills it.

    Functions, arguments and results are pickled, and an exception is raised again in the caller.
    """

    def __init__(self, memory_bytes: float) -> None:
        self._memory_bytes = int(memory_bytes)
        self._process: _Process | None = None
        self.has_resident = False
        """Whether the object that `install` made is still there."""

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a function in the process. Calls must not overlap."""
        process = self._process = self._process or _Process(self._memory_bytes)
        try:
            result: T
            result, error, trace = await asyncio.wrap_future(process.ask(function, arguments))
        except BaseException:
            self.stop()
            raise
        if error:
            raise error from _RemoteError(trace)
        return result

    async def install(self, make: Callable[..., object], *arguments: object) -> None:
        """Make an object that stays in the process, with whatever it caches."""
        await self.call(_install, make, *arguments)
        self.has_resident = True

    async def call_resident(self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method of the object that `install` made."""
        return await self.call(_call_resident, method, *arguments)

    def stop(self) -> None:
        """Kill the process. A later call starts another."""
        process, self._process, self.has_resident = self._process, None, False
        if process:
            process.kill()


class WorkerPool:
    """A few workers for calls that keep nothing, so that a long call holds up no short one."""

    def __init__(self, memory_bytes: float, size: int = 2) -> None:
        self._workers = [Worker(memory_bytes) for _ in range(size)]
        self._idle = list(self._workers)
        self._turns = asyncio.Semaphore(size)

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a function as `Worker.call` does, once a worker is idle."""
        async with self._turns:
            worker = self._idle.pop()
            try:
                return await worker.call(function, *arguments)
            finally:
                self._idle.append(worker)

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()


class _Process:
    """The daemon's end of a worker. Starting it and pickling both block, so a thread does them."""

    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._pipe, self._far_end = _context.Pipe()
        self._child = _context.Process(
            target=_serve, args=(self._far_end, memory_bytes), daemon=True
        )
        self._killed = False

    def ask(self, function: object, arguments: object) -> Future[Any]:
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()

        def wait() -> None:
            try:
                answer.set_result(self._exchange(function, arguments))
            except Exception as error:
                answer.set_exception(error)

        Thread(target=wait, daemon=True).start()
        return answer

    def kill(self) -> None:
        self._killed = True
        if self._child.is_alive():
            self._child.kill()

    def _exchange(self, function: object, arguments: object) -> Any:
        if not self._far_end.closed:
            _context.set_forkserver_preload(PRELOADED)  # The server is started again if it died.
            with self._far_end:
                self._child.start()
            if self._killed:  # The call was cancelled before there was a process to kill.
                self._child.kill()
        try:
            self._pipe.send((function, arguments))
            result, error, trace = self._pipe.recv()
        except (EOFError, OSError):
            self._child.join(1)
            raise WorkerError(f"the worker died with code {self._child.exitcode}") from None
        if isinstance(error, MemoryError):
            cap = format_bytes(self._memory_bytes)
            raise WorkerError(f"the work needs more than the {cap} of --planning-memory")
        return result, error, trace


def _serve(pipe: Connection, memory_bytes: int) -> None:
    """Answer calls until the daemon hangs up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the daemon, which stops us.
    os.nice(_NICENESS)
    Thread(target=_exit_with_daemon, daemon=True).start()
    _cap_memory(memory_bytes)
    with suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(_answer(pipe.recv_bytes()))


def _answer(call: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(call)
        return pickle.dumps((function(*arguments), None, ""))
    except MemoryError:
        return pickle.dumps((None, MemoryError(), ""))
    except Exception as error:
        trace = traceback.format_exc()
        try:
            portable = pickle.loads(pickle.dumps(error))
        except Exception:  # A plug-in's own exception may not survive pickling.
            portable = RuntimeError(f"{type(error).__name__}: {error}")
        return pickle.dumps((None, portable, trace))


def _cap_memory(memory_bytes: int) -> None:
    """Allow this much beyond what is mapped already, most of which is shared libraries."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    cap = mapped + memory_bytes
    resource.setrlimit(
        resource.RLIMIT_AS, (cap if hard == resource.RLIM_INFINITY else min(cap, hard), hard)
    )


def _exit_with_daemon() -> None:
    """A daemon that is killed must leave no work running."""
    if daemon := multiprocessing.parent_process():
        daemon.join()
        os._exit(0)


def _install(make: Callable[..., object], *arguments: object) -> None:
    global _resident
    _resident = make(*arguments)


def _call_resident(method: Callable[..., T], *arguments: object) -> T:
    return method(_resident, *arguments)
