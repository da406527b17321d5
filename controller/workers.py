"""Processes for heavy work, which can be stopped at any moment and have a memory cap.

A thread would share the event loop's interpreter lock and its memory, and could not be stopped.
Workers are forked from one server process that has the router loaded, so a new one costs
milliseconds. The pools of pebble and loky do not serve: neither can kill a frozen worker, and the
death of an idle one fails their next call.
"""

import asyncio
import logging
import multiprocessing
import os
import pickle
import resource
import select
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock, Thread
from typing import Any, TypeVar

from hocket.diagnosis.incidents import Incident
from hocket.formats.units import format_bytes

PRELOADED = ["hocket.controller.worker_preload"]
"""The modules that the fork server imports, so that no worker has to."""
_NICENESS = 5
_ATTEMPTS = 3
"""A call may meet a dead worker, and then a frozen fork server."""
LOOK_S = 0.5
_LOOKS_TO_REPORT, _LOOKS_TO_KILL = 3, 8
"""Looks are counted in place of seconds, so that a pause of the whole machine blames nobody."""

_context = multiprocessing.get_context("forkserver")
_starting = Lock()
_resident: Any = None
"""In a worker, the object that `Worker.install` made."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class WorkerError(Exception):
    """The work passed the memory cap, or its process died."""


class WorkerLostError(WorkerError):
    """The process was dead or frozen, which is no fault of the work."""


class _RemoteError(Exception):
    """Carries a worker's traceback into the daemon's log."""


def start_fork_server() -> None:
    """Start loading what workers need, unless that has been done. It returns at once."""
    _context.set_forkserver_preload(PRELOADED)
    # Otherwise a file in the current folder, such as `random.py`, could stand in for a library.
    with _starting:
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
        self._frozen: str | None = None
        self.has_resident = False
        """Whether the object that `install` made is still there."""

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Run a function in the process, or in a new one if it is lost. Calls must not overlap."""
        return await self._call(_ATTEMPTS, function, *arguments)

    async def install(self, make: Callable[..., object], *arguments: object) -> None:
        """Make an object that stays in the process, with whatever it caches."""
        await self.call(_install, make, *arguments)
        self.has_resident = True

    async def call_resident(self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method of the object that `install` made, which is lost with its process."""
        return await self._call(1, _call_resident, method, *arguments)

    def incidents(self) -> Iterator[Incident]:
        if self._frozen:
            summary = f"the {self._frozen} is frozen and holds up work, so it is being replaced"
            yield Incident("worker_frozen", self._frozen, summary)

    def stop(self) -> None:
        """Kill the process. A later call starts another."""
        process, self._process, self.has_resident = self._process, None, False
        if process:
            process.kill()

    async def _call(self, attempts: int, function: Callable[..., T], *arguments: object) -> T:
        process = self._process = self._process or _Process(self._memory_bytes)
        try:
            result: T
            result, error, trace = await self._watch(process, process.ask(function, arguments))
        except BaseException as failure:
            was_stopped = self._process is not process
            self.stop()
            if isinstance(failure, WorkerLostError) and attempts > 1 and not was_stopped:
                return await self._call(attempts - 1, function, *arguments)
            raise
        finally:
            self._frozen = None
        if error:
            raise error from _RemoteError(trace)
        return result

    async def _watch(self, process: "_Process", asked: Future[Any]) -> Any:
        """Wait for the answer, unless the process that it must come from has stopped running."""
        answer, before, looks = asyncio.wrap_future(asked), None, 0
        try:
            while not (await asyncio.wait([answer], timeout=LOOK_S))[0]:
                name, pid = process.awaited()
                now = _cpu_ns_at_rest(pid)
                looks, before = looks + 1 if now is not None and now == before else 0, now
                self._frozen = name if looks >= _LOOKS_TO_REPORT else self._frozen
                if looks == _LOOKS_TO_KILL:
                    log.warning("the %s, process %d, is frozen; replacing it", name, pid)
                    os.kill(pid, signal.SIGKILL)
                    await asyncio.wait([answer], timeout=LOOK_S)
                    raise WorkerLostError(f"the {name} was frozen")
            return answer.result()
        finally:
            if not answer.cancel():
                answer.exception()  # Otherwise asyncio would log it as never retrieved.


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

    def incidents(self) -> Iterator[Incident]:
        for worker in self._workers:
            yield from worker.incidents()

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()


class _Process:
    """The daemon's end of a worker. Starting it and pickling both block, so a thread does them."""

    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._pipe, self._far_end = _context.Pipe()
        self._child = _context.Process(target=_serve, args=(self._far_end, memory_bytes))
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

    def awaited(self) -> tuple[str, int]:
        """The name and id of the process that a call now waits for."""
        if self._child.pid:
            return "worker", self._child.pid
        return "fork server", forkserver._forkserver._forkserver_pid or os.getpid()  # type: ignore[attr-defined]

    def kill(self) -> None:
        # Only the fork server tells `is_alive`, and it may be frozen or gone. The pipe knows too.
        self._killed, hung_up = True, select.poll()
        hung_up.register(self._pipe, select.POLLHUP)
        if self._child.pid and not hung_up.poll(0):
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, signal.SIGKILL)

    def _start(self) -> None:
        try:
            with self._far_end:
                start_fork_server()  # It is started again if it has died.
                self._child.start()
        except (EOFError, OSError) as error:
            time.sleep(LOOK_S / 5)  # A dying server can be replaced only once it has exited.
            raise WorkerLostError(f"no worker could be started: {error}") from None
        # At exit, multiprocessing would wait for the fork server's word that each child has ended.
        multiprocessing.process._children.discard(self._child)  # type: ignore[attr-defined]
        if self._killed:  # The call was cancelled before there was a process to kill.
            self.kill()

    def _exchange(self, function: object, arguments: object) -> Any:
        if not self._far_end.closed:
            self._start()
        try:
            self._pipe.send((function, arguments))
            result, error, trace = self._pipe.recv()
        except ConnectionError:  # The pipe is broken or reset only if the call was never read.
            raise WorkerLostError("the worker died before it had read the call") from None
        except (EOFError, OSError):
            self._child.join(1)
            raise WorkerError(f"the worker died with code {self._child.exitcode}") from None
        if isinstance(error, MemoryError):
            cap = format_bytes(self._memory_bytes)
            raise WorkerError(f"the work needs more than the {cap} of --planning-memory")
        return result, error, trace


def _cpu_ns_at_rest(pid: int) -> int | None:
    """A process's CPU time, or None if it has ended or only waits for a core."""
    with suppress(OSError):
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        if all(stat.read_bytes().rpartition(b")")[2].split()[0] != b"R" for stat in threads):
            return time.clock_gettime_ns(~pid << 3 | 2)  # This is Linux's clock_getcpuclockid.
    return None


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
    """A daemon that is killed must leave no work running.

    Each wake-up costs a little CPU time, which tells a worker that waits from one that is frozen.
    """
    if daemon := multiprocessing.parent_process():
        while daemon.is_alive():
            daemon.join(LOOK_S / 2)
        os._exit(0)


def _install(make: Callable[..., object], *arguments: object) -> None:
    global _resident
    _resident = make(*arguments)


def _call_resident(method: Callable[..., T], *arguments: object) -> T:
    return method(_resident, *arguments)
