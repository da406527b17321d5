"""Sees to it that no process of an attempt outlives its grant on this server.

It stands between the launcher and the supervisor, and passes the one's requests to the other. It
follows the grant by itself, since the launcher may be stopped, and it kills whatever a supervisor
leaves behind. It prints nothing, because a stopped launcher reads nothing.
"""

import logging
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO

from hocket.agent.elastic.attempt import KILLED, TERMINATED, Attempt, exit_status, kill_time
from hocket.agent.elastic.descendants import adopt_orphans, kill_descendants, reap
from hocket.agent.grants import GrantWatcher

_SUPERVISOR = [sys.executable, "-m", "hocket.agent.elastic.supervisor"]
_POLL_S = 0.02

_Event = int | str
"""The supervisor's exit code, or a request."""


def main(flags: list[str]) -> int:
    events: SimpleQueue[_Event] = SimpleQueue()
    signal.signal(signal.SIGTERM, lambda *_: events.put("terminated"))
    logging.disable()
    # A buffered reader would hold a lock at exit, and would read past the first line.
    requests = os.fdopen(0, "rb", buffering=0)
    line = requests.readline()
    if not line.endswith(b"\n"):
        return KILLED
    adopt_orphans()
    supervisor = subprocess.Popen(
        [*_SUPERVISOR, *flags], stdin=subprocess.PIPE, start_new_session=True
    )

    def read_requests() -> None:
        while requests.readline():
            events.put("checkpoint")
        events.put("kill")

    def await_ends() -> None:
        for pid, code in reap():
            if pid == supervisor.pid:
                events.put(code)

    Thread(target=read_requests, daemon=True).start()
    (reaper := Thread(target=await_ends, daemon=True)).start()
    try:
        assert supervisor.stdin
        _send(supervisor.stdin, line)
        os.environ.update(Attempt.from_line(line).environment)
        with GrantWatcher() as watcher:
            status = _guard(supervisor.stdin, watcher, events)
            kill_descendants(os.getpid())  # Closing the watcher may take a while.
        return status
    finally:
        kill_descendants(os.getpid())
        reaper.join()  # A process holds its GPU until it is quite gone.


def _guard(supervisor: IO[bytes], watcher: GrantWatcher, events: SimpleQueue[_Event]) -> int:
    """A job that saved and left because it had to must not pass for finished."""
    generation, kill_at = int(os.environ["HOCKET_GENERATION"]), math.inf
    asked = cut_short = False
    while time.monotonic() < kill_at:
        try:
            event = events.get(timeout=_POLL_S)
        except Empty:
            event = ""
        if isinstance(event, int):
            return exit_status(event) or (TERMINATED if cut_short else 0)
        if event == "kill":
            break
        if watcher.grant and watcher.should_checkpoint:
            kill_at = min(kill_at, kill_time(watcher.grant, generation, time.monotonic()))
        cut_short |= event == "terminated" or kill_at < math.inf
        if (event or cut_short) and not asked:
            _send(supervisor, b"checkpoint\n")
            asked = True
    return KILLED


def _send(pipe: IO[bytes], line: bytes) -> None:
    with suppress(BrokenPipeError):
        pipe.write(line)
        pipe.flush()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
