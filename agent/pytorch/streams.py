"""Following collectives across a GPU's streams, to see when the compute stream waits for one."""

from collections.abc import Iterable
from typing import Any

from hocket.agent.rank.clocks import DeviceClock
from hocket.agent.rank.recorder import MAX_OPERATIONS, Launch

_CARRIED = "_hocket_launches"


class Streams:
    """A collective on a side stream holds up nothing until compute waits for an event behind it.

    That is how FSDP prefetches. `cuda` is the module `torch.cuda`.
    """

    def __init__(self, cuda: Any, device: Any) -> None:
        self.clock = DeviceClock(cuda, cuda.default_stream(device))
        self._cuda = cuda
        self._device = device
        self._carried: dict[Any, tuple[Launch, ...]] = {}

    def is_live(self) -> bool:
        """While a graph is captured nothing runs, and reading an event would spoil the capture."""
        return not self._cuda.is_current_stream_capturing()

    def adopt_current(self) -> None:
        """The stream on which the optimizer steps is the compute stream."""
        self.clock.stream = self._cuda.current_stream(self._device)

    def holds_compute(self, launches: Iterable[Launch], stream: Any = None) -> bool:
        """A stream waits for these. If it is a side stream, its later events stand for them."""
        stream = self._or_current(stream)
        if stream == self.clock.stream:
            return True
        carried = dict.fromkeys((*self._carried.get(stream, ()), *launches))
        running = tuple(launch for launch in carried if not launch.is_awaited)
        self._carried[stream] = running[-MAX_OPERATIONS:]
        return False

    def note_recorded(self, event: Any, stream: Any) -> None:
        setattr(event, _CARRIED, self._carried.get(self._or_current(stream), ()))

    def behind(self, event: Any) -> list[Launch]:
        """The collectives that a wait for this event is a wait for."""
        return [launch for launch in getattr(event, _CARRIED, ()) if not launch.is_awaited]

    def _or_current(self, stream: Any) -> Any:
        return self._cuda.current_stream(self._device) if stream is None else stream
