"""The controller's planner, run on a scenario's fabric for the jobs that name no hosts."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from hocket.formats.errors import InputError
from hocket.planning.cluster.events import Event, Finished, Placed, Submitted
from hocket.planning.cluster.inventory import Inventory, Node, Pool
from hocket.planning.cluster.islands import Network
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.placing import choose_hosts
from hocket.planning.cluster.specs import Spec, configuration_in
from hocket.planning.cluster.step import step
from hocket.planning.placement import Neighbours, NoRoomError
from hocket.planning.placement.gpu_types import is_suitable
from hocket.simulation.scenario import Scenario, ScenarioJob
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_UNTIL_TOLD = 1e15
"""So many steps that the planner never expects an end. With one size, it needs no better guess."""


class JobQueue:
    """`running` holds each job that has GPUs, on its hosts."""

    def __init__(self, scenario: Scenario) -> None:
        inventory = _inventory_of(scenario.fabric)
        self._ledger = Ledger.empty(inventory)
        self._entries = {each.job.name: each for each in scenario.entries if not each.job.hosts}
        self._specs = {name: _spec_of(each, inventory) for name, each in self._entries.items()}
        self.running: dict[str, Job] = {}
        self.refusals: dict[str, str] = {}
        """Why a job whose turn had come found no place, at its last try."""
        self.placements = 0

    def advance(
        self,
        now_s: float,
        arrived: Collection[str],
        finished: Collection[str],
        network: Network,
        site: Callable[[Sequence[Job]], tuple[Fabric, Neighbours]],
    ) -> None:
        """`site` gives the fabric, and all that runs on it beside these jobs of the queue's."""
        events: tuple[Event, ...] = (
            *(Finished(name) for name in finished if name in self._specs),
            *(Submitted(name, self._specs[name]) for name in arrived if name in self._specs),
        )
        refused: set[str] = set()
        while True:
            self._ledger, changes = step(self._ledger, events, network, now_s)
            for name in sorted(changes.moved):
                self.running.pop(name, None)
                if held := self._ledger.allocations.get(name):
                    self.running[name] = replace(self._entries[name].job, hosts=held.hosts)
            due = next((each for each in changes.placements or () if each.job not in refused), None)
            if due is None:
                return
            self.placements += 1
            try:
                events = (Placed(due, choose_hosts(due, *site(list(self.running.values())))),)
                self.refusals.pop(due.job, None)
            except NoRoomError as error:
                events, self.refusals[due.job] = (), str(error)
                refused.add(due.job)


def _inventory_of(fabric: Fabric) -> Inventory:
    """Each NIC is a node, with the GPUs behind it, so that small jobs can share a server."""
    nodes = {}
    for server in fabric.servers.values():
        for nic, gpus in Counter(server.rank_hosts).items():
            first, pool = server.rank_hosts.index(nic), Pool(server.gpu_type or "", gpus)
            hosts = frozenset(server.nics_of(first))
            nodes[nic] = Node(
                server.name, pool, range(first, first + gpus), (nic,) * gpus, hosts, None
            )
    return Inventory(nodes, rescale_s=0.0, checkpoint_s=0.0)


def _spec_of(entry: ScenarioJob, inventory: Inventory) -> Spec:
    profile = entry.job.profile
    gpus = {
        pool: nodes * pool.gpus_per_node
        for pool, nodes in inventory.pools.items()
        if is_suitable(pool.gpu_type, entry.gpu_types)
    }
    if profile.ranks > (most := max(gpus.values(), default=0)):
        kind = " or ".join(entry.gpu_types) or "one kind"
        raise InputError(
            f"job {entry.job.name!r} needs {profile.ranks:,} GPUs of {kind}, and the fabric has "
            f"{most:,}"
        )
    configurations = (
        configuration_in(pool, 1.0, profile, inventory)
        for pool, count in gpus.items()
        if profile.ranks <= count
    )
    return Spec(_UNTIL_TOLD, _UNTIL_TOLD, tuple(configurations))
