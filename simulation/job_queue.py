"""The controller's planner, run on a scenario's fabric for the jobs that name no hosts."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from hocket.formats.errors import InputError
from hocket.planning.cluster.blocks import blocks_of
from hocket.planning.cluster.events import Event, Finished, Placed, Rated, Reported, Submitted
from hocket.planning.cluster.inventory import Inventory, slices_by_nic
from hocket.planning.cluster.islands import Network
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.placing import Placement, choose_hosts
from hocket.planning.cluster.rates import trials_of, tried_sizes
from hocket.planning.cluster.specs import Spec, configuration_in
from hocket.planning.cluster.step import changed_rates, step
from hocket.planning.job_spec import JobSpec
from hocket.planning.placement import Neighbours, NoRoomError
from hocket.planning.placement.gpu_types import is_suitable
from hocket.simulation.result import Admission
from hocket.simulation.scenario import Scenario
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

Site = Callable[[Sequence[Job]], tuple[Fabric, Neighbours]]
"""Gives the fabric, and all that runs on it beside these jobs of the queue's."""

_UNTIL_TOLD = 1e15
"""So many steps that the planner never expects an end. A job with no deadline needs no better."""
_JOBS_PLACED_IN_FULL = 300
_LEAST_EFFORT = 0.05
ANY_RATE = 1e9
"""More steps a second than any phases make."""


class JobQueue:
    """`running` holds each job that has GPUs, on its hosts."""

    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        self._scenario, self._seed = scenario, seed
        nodes = slices_by_nic(scenario.fabric.servers.values())
        inventory = Inventory(nodes, scenario.rescale_s, checkpoint_s=0.0, first_start_pauses=False)
        self._ledger = Ledger.empty(inventory)
        self._entries = {each.job.name: each for each in scenario.entries if not each.job.hosts}
        self._specs = {name: _spec_of(each, inventory) for name, each in self._entries.items()}
        self.effort = max(
            _JOBS_PLACED_IN_FULL / max(len(self._entries), _JOBS_PLACED_IN_FULL), _LEAST_EFFORT
        )
        """The share of its search that each placement gets."""
        self.running: dict[str, Job] = {}
        self.admissions: dict[str, Admission] = {}
        self.refusals: dict[str, str] = {}
        """Why a job whose turn had come found no place, at its last try."""
        self.placements = 0

    @property
    def next_change_s(self) -> float:
        """When a booking begins or ends."""
        return self._ledger.next_change()

    def advance(
        self,
        now_s: float,
        arrived: Collection[str],
        finished: Collection[str],
        iterations: Mapping[str, float],
        network: Network,
        site: Site,
    ) -> None:
        """`iterations` is how many each job has made."""
        events: list[Event] = [Finished(name) for name in finished if name in self._specs]
        events += (
            Reported(name, held.generation, iterations[name])
            for name, held in self._ledger.allocations.items()
            if name in self.admissions and name in iterations
        )
        for name in filter(self._specs.__contains__, arrived):
            if (within_s := self._entries[name].deadline_s) is None:
                events.append(Submitted(name, self._specs[name]))
            else:
                self._settle(events, now_s, network, site)
                self._admit(name, within_s, now_s, network, site)
                events = []
        self._settle(events, now_s, network, site)

    def rerate(
        self, now_s: float, iteration_s: Mapping[str, float], network: Network, site: Site
    ) -> bool:
        """Book the jobs with deadlines at the paces that they have. Returns whether any moved."""
        ledger, before = self._ledger, dict(self.running)
        rated = (
            Rated(name, self._specs[name], (size._replace(steps_per_s=1 / iteration_s[name]),))
            for name, held in ledger.allocations.items()
            if name in self.admissions and 0 < iteration_s[name] < math.inf
            for size in [self._specs[name].configuration_of(held.size).size]
        )
        if events := [each for each in rated if changed_rates(ledger, each)]:
            self._settle(events, now_s, network, site)
        return self.running != before

    def _admit(
        self, name: str, within_s: float, now_s: float, network: Network, site: Site
    ) -> None:
        """A job that is refused a promise stands by, since every job of a scenario is to run."""
        spec, job = self._specs[name], self._entries[name].job
        trials = trials_of(self._ledger, network, name, spec)
        self.placements += len(trials)
        tried = tried_sizes(job, trials, *site(list(self.running.values())))
        if any(size.steps_per_s > ANY_RATE / 2 for size in tried):
            raise InputError(
                f"job {name!r} can have no `deadline`: it takes no time, or its traffic is too "
                "fine for the planner to rate"
            )
        request = Submitted(name, spec, within_s, standby=True, tried=tried)
        ledger, changes = step(self._ledger, request, network, now_s)
        self.admissions[name] = Admission(
            now_s + within_s, ledger.is_promised(name), changes.offer_s
        )
        self._adopt(ledger, changes.moved)

    def _settle(self, events: Sequence[Event], now_s: float, network: Network, site: Site) -> None:
        refused: set[str] = set()
        while True:
            ledger, changes = step(self._ledger, tuple(events), network, now_s)
            self._adopt(ledger, changes.moved)
            due = next((each for each in changes.placements or () if each.job not in refused), None)
            if due is None:
                return
            self.placements += 1
            try:
                events = [Placed(due, self._hosts_for(due, site))]
                self.refusals.pop(due.job, None)
            except NoRoomError as error:
                events, self.refusals[due.job] = [], str(error)
                refused.add(due.job)

    def _hosts_for(self, due: Placement, site: Site) -> tuple[str, ...]:
        """A baseline takes the first idle servers or any and keeps them in order, as Slurm does."""
        fabric, neighbours = site(list(self.running.values()))
        scenario, wanted = self._scenario, due.configuration
        if scenario.placement not in ("first-fit", "random"):
            return choose_hosts(due, fabric, neighbours, self.effort)
        order = {host: index for index, host in enumerate(fabric.hosts)}
        idle = sorted(due.idle, key=lambda node: order[node.rank_hosts[0]])
        blocks = blocks_of(idle, wanted.nodes_a_block)
        if scenario.placement == "random":
            # Servers are drawn whole, since no scheduler deals out a job's GPUs one by one.
            draw = random.Random(f"{self._seed} {due.job}")
            turn = {name: draw.random() for name in fabric.servers}
            blocks.sort(key=lambda block: turn[block[0].server.name])
        chosen = sorted(blocks[: wanted.blocks], key=lambda block: order[block[0].rank_hosts[0]])
        if scenario.orders_ranks:
            return choose_hosts(
                replace(due, idle=tuple(chain(*chosen))), fabric, neighbours, self.effort
            )
        hosts = ([host for node in block for host in node.rank_hosts] for block in chosen)
        return tuple(chain(*(each[: wanted.workers_a_block] for each in hosts)))[
            : wanted.profile.ranks
        ]

    def _adopt(self, ledger: Ledger, moved: Collection[str]) -> None:
        self._ledger = ledger
        for name in sorted(moved):
            self.running.pop(name, None)
            if held := ledger.allocations.get(name):
                self.running[name] = replace(self._entries[name].job, hosts=held.hosts)


def _spec_of(entry: JobSpec, inventory: Inventory) -> Spec:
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
    # A job with a deadline claims no rate of its own, so it gets the one that its phases give.
    steps, rate = (entry.iterations or 1, ANY_RATE) if entry.deadline_s else (_UNTIL_TOLD, 1.0)
    configurations = (
        configuration_in(pool, rate, profile, inventory)
        for pool, count in gpus.items()
        if profile.ranks <= count
    )
    return Spec(steps, _UNTIL_TOLD, tuple(configurations))
