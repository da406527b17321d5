"""A relay's launches and ranks, and the connections that each has open."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock, Thread

from hocket.agent.probes.prober import Prober
from hocket.agent.rank.standstills import Standstill
from hocket.agent.relay.attachment import Attachment
from hocket.agent.relay.link import Link
from hocket.agent.relay.ras import RasVerdict, ask_ras
from hocket.agent.relay.wire import Answer, Join
from hocket.agent.settings import Settings
from hocket.agent.shim.processes import Opener
from hocket.proto.five_tuple import FiveTuple
from hocket.proto.framing import PLAIN, Traits
from hocket.proto.v1 import agent_pb2 as pb

MAX_CONNECTIONS = 16_000
"""The most that one launch reports. The controller would refuse a rank with over 16,384."""


class Rank(Attachment):
    """A rank whose process is `pid`. With None, the relay stands in for all of a launch."""

    def __init__(self, join: Join, pid: int | None) -> None:
        self.warnings: deque[str] = deque()
        super().__init__(join.settings, join.life, self.warnings.append)
        self.place, self.pid = join.place, pid
        self._ras_address = join.ras_address
        self._ras: tuple[float, RasVerdict] | None = None
        self.inherited = self._told = join.connections
        """Those that were opened under an earlier relay. They count as open until the rank ends."""
        for connection in self.inherited:
            self.set_open(connection, True)

    def stand(self, still: Standstill | None) -> None:
        """Take where the rank stands. RAS disturbs every rank, so it is asked once a stop."""
        if still and still.on_device and self._ras_address and self.pid:
            if self._ras is None or self._ras[0] != still.since:
                self._ras = still.since, RasVerdict()
                Thread(target=self._ask_ras, args=(self.pid, still.since), daemon=True).start()
            unresponsive, behind = self._ras[1]
            still = replace(still, ras_unresponsive=unresponsive, ras_behind=behind)
        if still != self.standstill:
            self.standstill = still

    def _ask_ras(self, pid: int, since: float) -> None:
        verdict = ask_ras(self._ras_address, pid, self.settings.ranks)
        if self._ras and self._ras[0] == since:
            self._ras = since, verdict

    def is_of(self, opener: Opener) -> bool:
        is_its_process = self.pid in (None, opener.pid)
        return opener.launch == self.settings.launch and is_its_process and not self.departure

    def answer(self) -> Answer:
        """The rank keeps a copy of its connections, for the relay that may replace this one."""
        with self._lock:
            told, self._told = self._told, frozenset(self.connections)
        return Answer(
            [self.warnings.popleft() for _ in range(len(self.warnings))],
            self.ports if self.ordered.is_set() else None,
            self.slot,
            None if self._told == told else self._told,
        )


@dataclass
class ShimLaunch:
    """A `hocket run` that loaded the shim. Its prober speaks with its token."""

    settings: Settings
    prober: Prober
    connections: dict[FiveTuple, Opener] = field(default_factory=dict)
    light: set[FiveTuple] = field(default_factory=set)
    """Those of them that say nothing of the job's traffic, and so are not a rank's to report."""
    members: int = 0
    """It lasts for as long as its command, or any of its ranks, does."""


class Ranks:
    """Any thread may call it, and no call waits."""

    def __init__(self) -> None:
        self.link: Link | None = None
        self.launches: dict[str, ShimLaunch] = {}
        self.inherited: set[FiveTuple] = set()
        self.on_move: Callable[[Opener, FiveTuple, int], object] = lambda *_: None
        """Is given the controller's orders to change a queue pair's port, in a prober's thread."""
        self._ranks: list[Rank] = []
        self._lock = Lock()

    def arrive(self, settings: Settings, rank: Rank | None) -> Link:
        """A launch, a rank or both. A rank takes over from a stand-in of its launch."""
        with self._lock:
            if is_first := self.link is None:
                self.link = Link(settings)
            link, launch = self.link, self.launches.get(settings.launch)
            if settings.launch:
                on_move = partial(self._order_move, settings.launch)
                launch = launch or ShimLaunch(settings, Prober(settings, on_move))
                launch.members += 1
                self.launches[settings.launch] = launch
                link.ask_for_addresses(settings)
            if rank:
                for other in self._ranks:
                    if other.pid is None and other.settings.launch == settings.launch:
                        link.depart(other, pb.DEPARTURE_LOST)
                for connection, opener in launch.connections.items() if launch else ():
                    if launch and rank.is_of(opener) and connection not in launch.light:
                        rank.set_open(connection, True)
                self.inherited |= rank.inherited
                self._ranks.append(rank)
                link.add(rank)
            if is_first:
                link.start()
            return link

    def leave(self, settings: Settings, rank: Rank | None) -> None:
        with self._lock:
            if launch := self.launches.get(settings.launch):
                launch.members -= 1
                if not launch.members:
                    self.launches.pop(settings.launch).prober.close()
            if rank and self.link:
                self.inherited -= rank.inherited
                self._ranks.remove(rank)
                self.link.remove(rank)

    def set_open(
        self, opener: Opener, connection: FiveTuple, is_open: bool, traits: Traits = PLAIN
    ) -> None:
        with self._lock:
            if not (launch := self.launches.get(opener.launch)):
                return
            if is_open and len(launch.connections) < MAX_CONNECTIONS:
                self._add(launch, opener, connection, traits.light)
                launch.prober.opened(connection, traits)
            elif not is_open and connection in launch.connections:
                self._remove(launch, opener, connection)
                launch.prober.closed(connection)

    def moved(self, opener: Opener, connection: FiveTuple, port: int, cause: str) -> None:
        """With port 0, the queue pair has kept its own."""
        with self._lock:
            if (launch := self.launches.get(opener.launch)) and connection in launch.connections:
                if port:
                    is_light = connection in launch.light
                    self._remove(launch, opener, connection)
                    self._add(launch, opener, connection._replace(src_port=port), is_light)
                launch.prober.moved(connection, port, cause)

    def _order_move(self, name: str, connection: FiveTuple, port: int) -> None:
        if (launch := self.launches.get(name)) and (opener := launch.connections.get(connection)):
            self.on_move(opener, connection, port)

    def _add(
        self, launch: ShimLaunch, opener: Opener, connection: FiveTuple, is_light: bool
    ) -> None:
        launch.connections[connection] = opener
        if is_light:
            launch.light.add(connection)
        else:
            self._tell_ranks(opener, connection, True)

    def _remove(self, launch: ShimLaunch, opener: Opener, connection: FiveTuple) -> None:
        del launch.connections[connection]
        if connection in launch.light:
            launch.light.remove(connection)
        else:
            self._tell_ranks(opener, connection, False)

    def _tell_ranks(self, opener: Opener, connection: FiveTuple, is_open: bool) -> None:
        for rank in self._ranks:
            if rank.is_of(opener):
                rank.set_open(connection, is_open)
        if self.link and not self.link.is_failing:
            self.link.wake()
