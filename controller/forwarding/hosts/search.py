"""Trying source ports for a new connection, until one is known to take the best path."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice

from hocket.controller.forwarding.hosts.ledger import Ledger
from hocket.controller.forwarding.hosts.tracer import Miss, Prober, Tracer
from hocket.controller.jobs.connections import HostPair, directions_of
from hocket.proto.five_tuple import FiveTuple
from hocket.proto.framing import Framing
from hocket.topology.fabric import Path

_PORTS_FOR_A_PLAN = 1024
_PORTS_TO_SPREAD = 16
_MISSES_IN_A_ROW = 3
_TIE = 1e-6

_Costs = Mapping[HostPair, Mapping[Path, float]]


class PortSearch:
    """It may be cancelled at any time, and `best` then chooses among the ports that it has traced.

    A TCP connection has one port for both directions, so their costs are added.
    """

    def __init__(
        self,
        tracer: Tracer,
        ledger: Ledger,
        job: str,
        connection: FiveTuple,
        framing: Framing,
        probers: Mapping[HostPair, Prober],
        weights: Mapping[HostPair, float],
    ) -> None:
        """`probers` has the sender of each direction that matters, and `weights` how much."""
        self.is_best = False
        self.unanswered: list[HostPair] = []
        """The directions that were given up, because routers did not answer."""
        self._found: dict[int, dict[HostPair, Path]] = {}
        self._tracer = tracer
        self._ledger = ledger
        self._job = job
        self._connection = connection
        self._framing = framing
        self._probers = dict(probers)
        self._weights = weights
        self._misses = dict.fromkeys(probers, 0)

    async def run(self, ports: Iterable[int]) -> None:
        self.is_best = False
        is_planned = any(self._ledger.route_for(self._job, pair) for pair in self._probers)
        costs, probes = self._costs(), self._tracer.sent
        for port in islice(ports, _PORTS_FOR_A_PLAN if is_planned else _PORTS_TO_SPREAD):
            await self._try(port, costs)
            if not self._probers:
                return
            if probes != self._tracer.sent:  # Others may have chosen while this one waited.
                costs, probes = self._costs(), self._tracer.sent
            if self._least_excess(costs) < _TIE:
                self.is_best = True
                return

    def was_overtaken(self) -> bool:
        """Whether another search, which ended at the same moment, has taken the path found."""
        return self.is_best and self._least_excess(self._costs()) >= _TIE

    def best(self) -> tuple[int, Mapping[HostPair, Path]] | None:
        """The port whose paths cost least now, after all that others have chosen meanwhile."""
        costs = self._costs()
        return min(self._found.items(), key=lambda each: self._excess(each[1], costs), default=None)

    def _least_excess(self, costs: _Costs) -> float:
        return min((self._excess(paths, costs) for paths in self._found.values()), default=math.inf)

    def _costs(self) -> _Costs:
        """How much dearer each path is than the direction's best."""
        costs = {}
        for pair in self._probers:
            by_path = self._ledger.costs(self._job, pair, self._tracer.reachable(pair))
            least, weight = min(by_path.values(), default=0.0), self._weights[pair]
            costs[pair] = {path: weight * (cost - least) for path, cost in by_path.items()}
        return costs

    def _excess(self, paths: Mapping[HostPair, Path], costs: _Costs) -> float:
        return sum(costs[pair].get(paths.get(pair, ()), math.inf) for pair in self._probers)

    async def _try(self, port: int, costs: _Costs) -> None:
        """Probing stops as soon as the port cannot beat the best so far."""
        room, paths = self._least_excess(costs) - _TIE, {}
        connection = self._connection._replace(src_port=port)
        for pair, headers in directions_of(self._tracer.fabric, connection).items():
            if pair not in self._probers:
                continue
            better = {path for path, cost in costs[pair].items() if cost < room}
            if not better and room < math.inf:
                return
            wanted = better if room < math.inf else None
            prober = self._probers[pair]
            path = await self._tracer.trace(prober, pair, headers, wanted, is_awaited=True)
            if isinstance(path, str):
                if not self._gives_up(pair, path, is_forwards=headers == connection):
                    return
            else:
                self._misses[pair], paths[pair] = 0, path
                room -= costs[pair].get(path, 0.0)
        if paths and paths not in self._found.values():
            self._found[port] = paths

    def _gives_up(self, pair: HostPair, miss: Miss, is_forwards: bool) -> bool:
        """A direction that cannot be probed is left to hashing, and the other is still steered."""
        self._misses[pair] = 0 if miss == "unwanted" else self._misses[pair] + 1
        is_own_port = is_forwards and miss == "port_in_use"
        if is_own_port or self._misses[pair] < _MISSES_IN_A_ROW:
            return False
        del self._probers[pair]
        if miss == "unanswered":
            self.unanswered.append(pair)
        return True
