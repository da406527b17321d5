"""One rank's recorder, pacer and link, as both the API and the PyTorch hooks drive them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from hocket.agent.rank.clocks import DeviceClock, Instant
from hocket.agent.rank.pacing import Pacer, Slot
from hocket.agent.rank.recorder import Launch, Recorder
from hocket.agent.rank.steps import Step


class Uplink(Protocol):
    slot: Slot | None

    def report(self, step: Step) -> None: ...

    def close(self) -> None: ...


class Reporter:
    def __init__(self, link: Uplink, pace: bool, backend: str | None = None) -> None:
        self._link = link
        self.recorder = Recorder(self._link.report, backend)
        self.now: Callable[[], float | Instant] = time.monotonic
        self._pacer = Pacer() if pace else None
        self._pid: int | None = os.getpid()

    @property
    def active(self) -> bool:
        """False once closed, and in a forked child, which must not speak for the rank."""
        return self._pid == os.getpid()

    def time_by(self, clock: DeviceClock) -> None:
        """From the next iteration on, reports the device's times."""
        self.recorder.drop_step()
        self.now, self.recorder.device_timed = clock.now, True

    def next_iteration(self) -> None:
        """Ends the open iteration and starts another, in its slot if the job is paced.

        Holding the host holds a device too, since it cannot start work that is not yet queued.
        """
        self.recorder.next_step(self.now())
        if self._pacer and (hold_s := self._pacer.hold_s(self._link.slot, time.monotonic())):
            with self.paused():
                time.sleep(hold_s)

    @contextmanager
    def paused(self, *awaited: Launch) -> Iterator[None]:
        # In a forked child, the recorder's lock may be held by a thread that is not there.
        if not self.active:
            yield
            return
        self.recorder.pause(self.now(), *awaited)
        try:
            yield
        finally:
            self.recorder.resume(self.now())

    def close(self) -> None:
        if self.active:
            self._pid = None
            self._link.close()
