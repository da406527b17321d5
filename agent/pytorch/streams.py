"""Following collectives across a GPU's streams, to see when the compute stream waits for one."""

from collections.abc import Iterable
from typing import Any

from hocket.agent.rank.folding import Launch

_CARRIED = "_hocket_launches"
# Calls that compute has not waited for after this many later ones count as in the background.
_MOST_CARRIED = 256


class Streams:
    """A collective on a side stream holds up nothing until compute waits for an event behind it.

    That is how FSDP prefetches. `cuda` is the module `torch.cuda`.
    """

    def __init__(self, cuda: Any, compute: Any) -> None:
        self.compute = compute
        self._cuda = cuda
        self._device = compute.device
        self._carried: dict[Any, tuple[Launch, ...]] = {}

    def current(self) -> Any:
        return self._cuda.current_stream(self._device)

    def holds_compute(self, launches: Iterable[Launch], stream: Any = None) -> bool:
        """A stream waits for these. If it is a side stream, its later events stand for them."""
        stream = self.current() if stream is None else stream
        if stream == self.compute:
            return True
        carried = dict.fromkeys((*self._carried.get(stream, ()), *launches))
        running = tuple(launch for launch in carried if not launch.is_awaited)
        self._carried[stream] = running[-_MOST_CARRIED:]
        return False

    def note_recorded(self, event: Any, stream: Any) -> None:
        if self._carried:
            stream = self.current() if stream is None else stream
            setattr(event, _CARRIED, self._carried.get(stream, ()))


def launches_behind(event: Any) -> list[Launch]:
    """The collectives that a wait for this event is a wait for."""
    return [launch for launch in getattr(event, _CARRIED, ()) if not launch.is_awaited]
