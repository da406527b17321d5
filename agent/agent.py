"""The API that a training script calls."""

import atexit
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from hocket.agent.nics import locate
from hocket.agent.rank.connector import Connector
from hocket.agent.rank.reporter import Reporter, uncaught_error
from hocket.agent.rank.steps import KINDS, Group, runs_of
from hocket.agent.rank.trail import Track
from hocket.agent.relay.client import RelayedLink
from hocket.agent.settings import Settings, read_settings

if TYPE_CHECKING:
    from hocket.agent.relay.link import DirectLink

on_new_agent: list[Callable[[], None]] = []
"""Tells the hooks of `hocket run` that the script reports for itself."""


class Agent:
    """Reports one rank's iterations to the controller, and carries out its orders.

    An argument left out comes from HOCKET_*, torchrun's or Slurm's variables. Wrong arguments
    raise ValueError; nothing that the controller or the network does raises or delays training.
    With `synchronous`, the script promises that a GPU's work is over when each block ends.
    """

    def __init__(
        self,
        *,
        job: str | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        address: str | None = None,
        controller: str | None = None,
        token: str | None = None,
        steering: str | None = None,
        pace: bool | None = None,
        backend: str | None = None,
        synchronous: bool = False,
    ) -> None:
        if backend not in (None, "nccl", "gloo"):
            raise ValueError(f"backend must be nccl, gloo or None, not {backend!r}")
        self._settings = read_settings(
            os.environ,
            job=job,
            rank=rank,
            ranks=ranks,
            address=address,
            controller=controller,
            token=token,
            steering=steering,
            pace=pace,
        )
        for callback in on_new_agent:
            callback()
        self._link = _link(self._settings, backend)
        self._reporter = Reporter(self._link, self._settings.pace, backend, self._settings.ranks)
        self._reporter.recorder.device_timed = synchronous
        self._connector = Connector(self._settings)
        self._finished_at: float | None = None
        self._tracks: dict[Group, Track] = {}
        atexit.register(self._close_at_exit)

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._close(error)

    @contextmanager
    def iteration(self) -> Iterator[None]:
        """Around each iteration. A paced job is held on entry, until its slot.

        What the script does between two blocks, such as loading data, is compute of the first.
        """
        if not self._reporter.active:
            yield
            return
        self._reporter.next_iteration()
        self._finished_at = None
        try:
            yield
        except Exception:
            self._reporter.recorder.drop_step()
            raise
        self._finished_at = time.monotonic()

    @contextmanager
    def phase(
        self, kind: str, size_bytes: float, group: Sequence[int] | None = None, wait: bool = True
    ) -> Iterator[None]:
        """Around a collective of `group`, by default all ranks. Both ends report a `send`.

        With `wait` false the block starts a transfer that runs behind what follows it.
        """
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        if not 0 <= size_bytes < math.inf:
            raise ValueError(f"size_bytes must be a number from 0 up, not {size_bytes}")
        ranks = self._settings.ranks
        runs = (range(ranks),) if group is None else _checked_group(tuple(group), ranks)
        if not self._reporter.active:
            yield
            return
        launch = self._reporter.recorder.launch((kind, runs), float(size_bytes), time.monotonic())
        if (track := self._tracks.get(runs)) is None:
            track = self._tracks[runs] = Track("", runs)
        self._reporter.trail.thread = threading.get_ident()
        self._reporter.trail.enter((track, track.count(kind), kind, None, None, (launch,)))
        if wait:
            with self._reporter.paused(launch):
                yield
        else:
            yield

    def waiting(self) -> AbstractContextManager[None]:
        """Around a wait that is no phase: for a background transfer, or at a barrier."""
        return self._reporter.paused()

    def connect(self, address: str, port: int, timeout_s: float = 10.0) -> list[socket.socket]:
        """Opens TCP connections to a peer's IPv4 address, from the source ports ordered for it.

        Spread the peer's bytes evenly over them. With no orders there is one, from any port.
        Where the controller finds paths by probes, this first waits for them, up to its limit.
        The way back can then be probed only if the peer's listener has set SO_REUSEPORT.
        """
        classes = self._link.ports.get(address, ())
        return self._connector.connect((address, port), classes, timeout_s)

    def ports_changed(self, address: str) -> bool:
        """Whether the orders for this peer have changed since `connect`.

        Reconnect in a quiet time. Ask also when a send stalls, since its link may have failed.
        """
        return self._connector.should_reopen(address, self._link.ports.get(address, ()))

    def wait_for_orders(self, timeout_s: float) -> bool:
        """Waits for the controller's first answer. False if there was none in time."""
        return self._link.ordered.wait(timeout_s)

    def close(self) -> None:
        """Tells the controller that this rank has finished. It takes a second at most."""
        self._close(None)

    def _close_at_exit(self) -> None:
        self._close(uncaught_error())

    def _close(self, error: BaseException | None) -> None:
        atexit.unregister(self._close_at_exit)
        if self._reporter.active and self._finished_at is not None:
            self._reporter.recorder.next_step(self._finished_at)
        if self._reporter.active:
            self._connector.close()
        self._reporter.close(error)


def _link(settings: Settings, backend: str | None) -> "RelayedLink | DirectLink":
    """Under `hocket run` it goes through the server's relay. Otherwise no process is started."""
    find_place = partial(locate, dict(os.environ), settings.address, backend == "nccl")
    if "HOCKET_LAUNCHER_PID" in os.environ:
        return RelayedLink(settings, find_place)
    # It is imported here, since the hooks import this package and must not bring gRPC with them.
    from hocket.agent.relay.link import DirectLink

    return DirectLink(settings, find_place)


@lru_cache(maxsize=1024)
def _checked_group(group: tuple[int, ...], ranks: int) -> Group:
    if not group or len(set(group)) < len(group) or min(group) < 0 or max(group) >= ranks:
        raise ValueError(f"a group must list ranks from 0 to {ranks - 1}, each at most once")
    return runs_of(group)
