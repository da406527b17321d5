"""Since when each link has been out of use, and whose flows were taken off it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hocket.controller.network.outcome import JobChange, Outcome
from hocket.controller.network.replanner import Replan
from hocket.routing.plan import Flow
from hocket.topology.fabric import link_of


@dataclass(frozen=True)
class Outage:
    """One link's present time out of use."""

    since_unix_s: float | None
    """It is None where the link was already out when this controller began to lead."""
    flows: defaultdict[str, set[Flow]] = field(default_factory=lambda: defaultdict(set))
    """The flows that were routed over the link, by job."""


class Outages:
    """Follows the replans. A link that is back in use is forgotten."""

    def __init__(self, outcome: Outcome) -> None:
        self.by_link: dict[int, Outage] = {}
        self._outcome = outcome
        self._has_begun = False

    def record(self, replan: Replan, outcome: Outcome, now_unix_s: float) -> None:
        since_unix_s = now_unix_s if self._has_begun else None
        self.by_link = {
            link: self.by_link.get(link) or Outage(since_unix_s) for link in replan.snapshot.down
        }
        if self.by_link:
            self._note_flows({j: c for j, c in replan.changes.items() if j in outcome.jobs})
        self._outcome, self._has_begun = outcome, True

    def moved_off(self, links: Iterable[int]) -> dict[str, int]:
        """Count each job's flows that left these links. One that crossed two counts once."""
        flows: defaultdict[str, set[Flow]] = defaultdict(set)
        for outage in filter(None, map(self.by_link.get, links)):
            for job, moved in outage.flows.items():
                flows[job] |= moved
        return {job: len(moved) for job, moved in flows.items()}

    def _note_flows(self, changes: Mapping[str, JobChange]) -> None:
        for job, change in changes.items():
            before = self._outcome.routes_of(job)
            for flow in change.routes if before else ():
                for path, _ in before.get(flow, ()):
                    for link in self.by_link.keys() & map(link_of, path):
                        self.by_link[link].flows[job].add(flow)
