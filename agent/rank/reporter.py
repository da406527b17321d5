"""One rank's recorder, pacer and link, as both the API and the PyTorch hooks drive them."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Protocol
from weakref import WeakSet

from hocket.agent.nccl_settings import reported_variables
from hocket.agent.rank.blind_spots import find_blind_spots
from hocket.agent.rank.clocks import DeviceClock, Instant
from hocket.agent.rank.folding import Launch, entry_limit
from hocket.agent.rank.pacing import Pacer, Slot
from hocket.agent.rank.recorder import Recorder
from hocket.agent.rank.standstills import Failure, Lookout
from hocket.agent.rank.steps import Step
from hocket.agent.rank.trail import Trail

# Where steps are sampled, the first are all timed, so that the job is learned as soon as any.
FIRST_TIMED_STEPS = 12
# It is prime, so that the samples do not all fall on an evaluation that comes every 10 or 16 steps.
SAMPLE_EVERY_STEPS = 17
# Libraries start lazily, so the search for blind spots is made a second time.
_SEARCH_AT_STEPS = (2, 32)

log = logging.getLogger("hocket.agent")


class Uplink(Protocol):
    slot: Slot | None
    lookout: Lookout | None

    def report(self, step: Step) -> None: ...

    def close(self, failure: Failure | None = None) -> None: ...


class Reporter:
    def __init__(
        self, link: Uplink, pace: bool, backend: str | None = None, ranks: int = 1
    ) -> None:
        self._link = link
        self.recorder = Recorder(self._report, backend, entry_limit(ranks))
        self.trail = Trail()
        self.lookout = link.lookout = Lookout(self.trail, self.recorder)
        self.now: Callable[[], float | Instant] = time.monotonic
        self._pacer = Pacer() if pace else None
        self.active = True
        """False once closed, and in a forked child, which must not speak for the rank."""
        _reporters.add(self)
        self._iterations = 0
        self._sampled_clock: DeviceClock | None = None
        self._nccl: dict[str, str] | None = None
        self._blind_spots: tuple[str, ...] = ()
        self._is_on_one_server = os.environ.get("LOCAL_WORLD_SIZE", "1") == str(ranks)
        if backend == "nccl":
            self.note_nccl()

    def time_by(self, clock: DeviceClock) -> None:
        """From the next iteration on, reports the device's times.

        With one queue to the GPU, timing events can keep its kernels from overlapping. Only
        samples of the steps are then timed.
        """
        self.recorder.drop_step()
        self.now, self.recorder.device_timed = clock.now, True
        if os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS", "").strip() == "1":
            self._sampled_clock = clock

    def note_nccl(self, **facts: str) -> None:
        """Report NCCL's variables from now on, with these facts, such as its `version`."""
        self._nccl = reported_variables(os.environ) | facts

    def note_blind_spot(self, what: str) -> None:
        """Tell the controller, and log one line a server, unless nothing can cross the fabric."""
        if what not in self._blind_spots and not self._is_on_one_server:
            self._blind_spots += (what,)
            if os.environ.get("LOCAL_RANK", "0") == "0":
                log.warning("hocket: some of this job's traffic is not seen: %s", what)

    def next_iteration(self) -> None:
        """Ends the open iteration and starts another, in its slot if the job is paced.

        Holding the host holds a device too, since it cannot start work that is not yet queued.
        """
        self.recorder.next_step(self.now())
        self._iterations += 1
        if self._iterations in _SEARCH_AT_STEPS:
            with suppress(OSError):
                for what in find_blind_spots(os.environ, self._nccl is not None):
                    self.note_blind_spot(what)
        if self._sampled_clock:
            self._sample(self._sampled_clock)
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

    def close(self, error: BaseException | None = None) -> None:
        """`error` is the exception that ends the rank's work, if one does."""
        if self.active:
            self.active = False
            self._link.close(Failure.of(error, time.monotonic()))

    def _sample(self, clock: DeviceClock) -> None:
        """All ranks count alike, so timing disturbs the same steps on all of them."""
        number = self._iterations
        is_timing = number <= FIRST_TIMED_STEPS or number % SAMPLE_EVERY_STEPS == 0
        if is_timing != self.recorder.is_timing:
            self.recorder.drop_step()
            self.recorder.is_timing = is_timing
            self.now = clock.now if is_timing else time.monotonic
            self.recorder.next_step(self.now())

    def _report(self, step: Step) -> None:
        if self._nccl or self._blind_spots:
            step = replace(step, nccl=self._nccl, blind_spots=self._blind_spots)
        self._link.report(step)


def uncaught_error() -> BaseException | None:
    """The exception with which the interpreter is exiting. A prompt goes on after one."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _silence_child() -> None:
    for reporter in _reporters:
        reporter.active = False


_reporters: WeakSet[Reporter] = WeakSet()
os.register_at_fork(after_in_child=_silence_child)
