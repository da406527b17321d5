"""The controller's planner as a policy for `replay`, on GPUs that no network slows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from hocket.planning.cluster.events import Event, Finished, Placed, Reported, Submitted
from hocket.planning.cluster.inventory import MARGIN, Inventory, Pool, slices_by_nic
from hocket.planning.cluster.islands import Network
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.placing import Placement
from hocket.planning.cluster.specs import Configuration, Spec
from hocket.planning.cluster.step import step
from hocket.planning.scheduling.jobs import Capacity, Progress, Request, Size, fitting
from hocket.planning.scheduling.optimum import most_deadlines
from hocket.planning.scheduling.replay import POLICIES, Submission, replay
from hocket.topology.servers import Server
from hocket.traffic.profile import Profile

POLICY_NAMES = (*POLICIES, "ilp")


def replay_report(
    trace: Sequence[Submission],
    capacity: Capacity,
    policy: str,
    rescale_s: float,
    standby: bool,
    live: bool,
) -> dict[str, object]:
    """What a policy makes of a trace. If it is `live`, every job's first start pauses it."""
    report = {"policy": policy, "jobs": len(trace)}
    if policy == "ilp":
        return report | {"deadlines_met": most_deadlines(trace, capacity)}
    make = partial(PlannerPolicy, live=live) if policy == "deadline" else POLICIES[policy]
    trace = [Submission(time, replace(job, first_start_pauses=live)) for time, job in trace]
    outcomes = replay(trace, capacity, make, rescale_s, standby)
    return report | {
        "deadlines_met": sum(job.met for job in outcomes),
        "promised": sum(job.promised for job in outcomes),
        "promised_on_arrival": sum(job.promised_on_arrival for job in outcomes),
        "promises_broken": sum(job.promised and not job.met for job in outcomes),
        "finished": sum(job.finished is not None for job in outcomes),
        "rescales": sum(job.rescales for job in outcomes),
        "gpu_hours": round(sum(job.gpu_seconds for job in outcomes) / 3600, 2),
    }


class PlannerPolicy:
    """Each GPU is a node, and a job leaves its nodes at once.

    A `live` policy books as a controller does: with a margin, and a pause at the first start.
    """

    def __init__(self, capacity: Capacity, rescale_s: float, live: bool = False) -> None:
        self._capacity, self._rescale_s = capacity, rescale_s
        self._pools = {gpu_type: Pool(gpu_type, 1) for gpu_type in capacity}
        nodes = slices_by_nic(
            Server(1, 0.0, name=name, nics=(name,), nvlink_domain=name, gpu_type=gpu_type)
            for gpu_type in capacity
            for name in (f"{gpu_type} {number}" for number in range(capacity[gpu_type]))
        )
        inventory = Inventory(nodes, rescale_s, checkpoint_s=0.0)
        self._ledger = Ledger.empty(
            replace(inventory, first_start_pauses=live, margin=MARGIN if live else 1.0)
        )
        self._jobs: dict[str, Progress] = {}
        self._finished: list[Event] = []

    def submit(self, request: Request, now: float, standby: bool = False) -> bool:
        configurations = (
            Configuration(self._pools[gpu_type], steps_per_s, Profile(gpus, ()), (1,) * gpus)
            for gpu_type, gpus, steps_per_s in fitting(request.sizes, self._capacity)
        )
        spec = Spec(request.steps, float("inf"), tuple(configurations))
        within_s = None if request.deadline is None else request.deadline - now
        self._step(now, Submitted(request.name, spec, within_s, standby, wants_offer=False))
        self._jobs[request.name] = Progress(request, request.steps)
        return self.is_promised(request.name)

    def is_promised(self, name: str) -> bool:
        return self._ledger.is_promised(name)

    def finish(self, name: str, now: float) -> None:
        del self._jobs[name]
        self._finished.append(Finished(name))

    def allocate(self, now: float) -> dict[str, Size]:
        due = self._step(now)
        while due:
            due = self._step(now, *_first_fit(due))
        given = {
            name: held.size._replace(gpu_type=configuration.pool.gpu_type)
            for name, held in self._ledger.allocations.items()
            for configuration in [self._ledger.specs[name].configuration_of(held.size)]
        }
        for name, job in self._jobs.items():
            job.switch(given.get(name), now, self._rescale_s)
        return given

    def next_change(self) -> float:
        return self._ledger.next_change()

    def _step(self, now: float, *events: Event) -> Sequence[Placement]:
        events = (*self._finished, *self._reports(now), *events)
        self._ledger, changes = step(self._ledger, events, Network(), now)
        self._finished = []
        return changes.placements or ()

    def _reports(self, now: float) -> Iterator[Reported]:
        """Reports free the margin of the steps that are done. Without one they tell nothing new."""
        ledger = self._ledger
        for name, held in ledger.allocations.items() if ledger.inventory.margin > 1 else ():
            if job := self._jobs.get(name):
                job.advance(now)
                yield Reported(name, held.generation, job.request.steps - job.steps_left)


def _first_fit(due: Sequence[Placement]) -> Iterator[Placed]:
    taken: defaultdict[Pool, int] = defaultdict(int)
    for placement in due:
        pool, first = placement.configuration.pool, taken[placement.configuration.pool]
        taken[pool] += placement.configuration.nodes
        nodes = islice(placement.idle, first, taken[pool])
        yield Placed(placement, tuple(node.server.name for node in nodes))
