"""Trying source ports for a connection, until one is known to take the best path."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from hocket.controller.forwarding.hosts.room import Room
from hocket.controller.forwarding.hosts.tracer import Miss, Prober, Tracer
from hocket.controller.jobs.connections import HostPair, directions_of
from hocket.proto.five_tuple import FiveTuple
from hocket.proto.framing import Framing
from hocket.topology.fabric import Path

_MISSES_IN_A_ROW = 3
_MISSES_BESIDE_A_HOLE = 16
_TIE = 1e-6

_Costs = Mapping[HostPair, Mapping[Path, float]]


class Direction(NamedTuple):
    """One direction that matters. A path that `costs` leaves out is not wanted."""

    prober: Prober
    costs: Callable[[], Mapping[Path, float]]
    weight: float = 1.0
    is_optional: bool = False
    """It is traced only so that its path is known, which is not worth a wait by itself."""


class PortSearch:
    """It may be cancelled at any time, and `best` then chooses among the ports that it has traced.

    A TCP connection has one port for both directions, so their costs are added.
    """

    def __init__(
        self,
        tracer: Tracer,
        room: Room,
        connection: FiveTuple,
        framing: Framing,
        directions: Mapping[HostPair, Direction],
        is_awaited: bool = True,
    ) -> None:
        self.is_best = False
        self.unanswered: list[HostPair] = []
        """The directions that were given up, because routers did not answer."""
        self.found: dict[int, dict[HostPair, Path]] = {}
        """The paths of each port that was better than those before it."""
        self._tracer = tracer
        self._room = room
        self._connection = connection
        self._framing = framing
        self._directions = dict(directions)
        self._is_awaited = is_awaited
        self._misses = dict.fromkeys(directions, 0)

    async def run(
        self, ports: Iterable[int], is_enough: Callable[[int], bool] = lambda _: False
    ) -> None:
        """It ends before it has the best port once `is_enough` says so of the number tried."""
        self.is_best = False
        costs, probes = self._costs(), self._tracer.sent
        for tried, port in enumerate(ports, 1):
            await self._try(port, costs)
            if all(each.is_optional for each in self._directions.values()):
                return
            if probes != self._tracer.sent:  # Others may have chosen while this one waited.
                costs, probes = self._costs(), self._tracer.sent
            self.is_best = self._least_excess(costs) < _TIE
            if self.is_best or is_enough(tried):
                return

    def has_way_out(self) -> bool:
        """Whether a port keeps off all the links that are out of use, where any could."""
        room = self._room
        exposed = [pair for pair in self._directions if room.is_exposed(pair)]
        return not exposed or any(
            all(pair in paths and not room.is_blocked(paths[pair]) for pair in exposed)
            for paths in self.found.values()
        )

    def was_overtaken(self) -> bool:
        """Whether another search, which ended at the same moment, has taken the path found."""
        return self.is_best and self._least_excess(self._costs()) >= _TIE

    def best(self) -> tuple[int, Mapping[HostPair, Path]] | None:
        """The port whose paths cost least now, after all that others have chosen meanwhile."""
        costs = self._costs()
        return min(self.found.items(), key=lambda each: self._excess(each[1], costs), default=None)

    def _least_excess(self, costs: _Costs) -> float:
        return min((self._excess(paths, costs) for paths in self.found.values()), default=math.inf)

    def _costs(self) -> _Costs:
        """How much dearer each path is than the direction's best."""
        costs = {}
        for pair, direction in self._directions.items():
            by_path = direction.costs()
            least = min(by_path.values(), default=0.0)
            costs[pair] = {
                path: direction.weight * (cost - least) for path, cost in by_path.items()
            }
        return costs

    def _excess(self, paths: Mapping[HostPair, Path], costs: _Costs) -> float:
        return sum(costs[pair].get(paths.get(pair, ()), math.inf) for pair in self._directions)

    async def _try(self, port: int, costs: _Costs) -> None:
        """Probing stops as soon as the port cannot beat the best so far."""
        slack, paths = self._least_excess(costs) - _TIE, dict[HostPair, Path]()
        connection = self._connection._replace(src_port=port)
        for pair, headers in directions_of(self._tracer.fabric, connection).items():
            if pair not in self._directions or (self._directions[pair].is_optional and not paths):
                continue
            if headers in self._room.swallowed:
                return
            better = {path for path, cost in costs[pair].items() if cost < slack}
            if not better and slack < math.inf:
                return
            wanted = better if slack < math.inf else None
            prober = self._directions[pair].prober
            path = await self._tracer.trace(
                prober, pair, headers, wanted, is_awaited=self._is_awaited, framing=self._framing
            )
            if path == "unanswered" and self._room.is_exposed(pair):
                self._room.on_swallowed(headers)
            if isinstance(path, str):
                if not self._gives_up(pair, path, is_forwards=headers == connection):
                    return
            else:
                self._misses[pair], paths[pair] = 0, path
                slack -= costs[pair].get(path, 0.0)
        if paths and paths not in self.found.values():
            self.found[port] = paths

    def _gives_up(self, pair: HostPair, miss: Miss, is_forwards: bool) -> bool:
        """A direction that cannot be probed is left to hashing, and the other is still steered."""
        self._misses[pair] = 0 if miss == "unwanted" else self._misses[pair] + 1
        is_own_port = is_forwards and miss == "port_in_use"
        # Beside a link that is out of use, a few lost probes say nothing against the routers.
        allowed = _MISSES_BESIDE_A_HOLE if self._room.is_exposed(pair) else _MISSES_IN_A_ROW
        if is_own_port or self._misses[pair] < allowed:
            return False
        del self._directions[pair]
        if miss == "unanswered":
            self.unanswered.append(pair)
        return True
