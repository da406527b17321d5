"""An attempt's processes as the launcher sees them: one child, and its output."""

import os
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO

from hocket.agent.elastic.attempt import STARTED, Attempt, exit_status
from hocket.agent.elastic.descendants import kill_descendants
from hocket.agent.elastic.starters import Start, StartError

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LINE_END = re.compile(rb"[\r\n]")
_LONGEST_LINE_BYTES = 10_000
_LAST_OUTPUT_S = 2.0
_KILL_S = 40.0
"""srun waits up to 32 s for the tasks that it has killed."""


class Processes:
    """Their output is passed on unchanged, and each of its lines is also given to `on_line`."""

    def __init__(self, start: Start, attempt: Attempt, on_line: Callable[[str], None]) -> None:
        self.have_started = False
        self._is_local, self._on_line = start.is_local, on_line
        try:
            # In a session of their own, they get a Ctrl-C only as the launcher passes it on.
            self._child = child = subprocess.Popen(
                start.command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=start.environment,
                start_new_session=True,
            )
        except OSError as error:
            raise StartError(f"cannot start {start.command[0]}: {error.strerror}") from None
        # srun reads nothing while it waits in the queue, so a thread does the writing.
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._requests.put(attempt.to_line())
        self._threads = [
            Thread(target=self._write_requests, args=[child.stdin], daemon=True),
            Thread(target=self._pass_on, args=[child.stdout, 1], daemon=True),
            Thread(target=self._pass_on, args=[child.stderr, 2], daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def status_within(self, seconds: float) -> int | None:
        """Their exit status, or None if they still run after this long."""
        try:
            code = self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        return exit_status(code)

    def ask_for_checkpoint(self) -> None:
        self._requests.put(b"checkpoint\n")

    def close(self) -> None:
        """Kill any that still run, and pass on the last of their output."""
        self._requests.put(None)
        if self._is_local and self._child.poll() is None:
            # The guard would do this, unless someone has stopped it.
            kill_descendants(self._child.pid)
            self._child.send_signal(signal.SIGCONT)
        if not self.have_started or self.status_within(_LAST_OUTPUT_S) is None:
            self._child.terminate()  # srun then cancels its job, or takes it out of the queue.
        if self.status_within(_KILL_S) is None:
            self._child.kill()
        for thread in self._threads:
            thread.join(_LAST_OUTPUT_S)  # A stray process may hold a pipe open for ever.

    def _write_requests(self, pipe: IO[bytes]) -> None:
        with suppress(BrokenPipeError), pipe:
            for request in iter(self._requests.get, None):
                _write_all(pipe.fileno(), request or b"")

    def _pass_on(self, pipe: IO[bytes], descriptor: int) -> None:
        unfinished = b""
        with pipe:
            while chunk := pipe.read(65536):
                *lines, unfinished = _LINE_END.split(unfinished[:_LONGEST_LINE_BYTES] + chunk)
                # A progress bar is not ended until the next one is drawn.
                for line in lines + [unfinished] * unfinished.rstrip().endswith(b"]"):
                    text = _COLOUR.sub("", line[:_LONGEST_LINE_BYTES].decode(errors="replace"))
                    self.have_started |= STARTED in text
                    self._on_line(text)
                with suppress(OSError):  # Training goes on when its reader or terminal has gone.
                    _write_all(descriptor, chunk)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
