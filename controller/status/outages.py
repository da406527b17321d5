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
    dropped: set[Flow] = field(default_factory=set)
    """Those of them that were given no other route."""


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

    def taken_off(self, links: Iterable[int]) -> dict[str, tuple[int, int]]:
        """Count each job's flows that were moved off these links, and those that were dropped.

        A flow that crossed two of the links counts once.
        """
        flows: defaultdict[str, set[Flow]] = defaultdict(set)
        dropped: set[Flow] = set()
        for outage in filter(None, map(self.by_link.get, links)):
            dropped |= outage.dropped
            for job, taken in outage.flows.items():
                flows[job] |= taken
        return {job: (len(taken - dropped), len(taken & dropped)) for job, taken in flows.items()}

    def _note_flows(self, changes: Mapping[str, JobChange]) -> None:
        dropping = [outage for outage in self.by_link.values() if outage.dropped]
        for job, change in changes.items():
            before = self._outcome.routes_of(job)
            for flow, route in change.routes.items() if before or dropping else ():
                for outage in dropping if route else ():
                    outage.dropped.discard(flow)
                for path, _ in before.get(flow, ()):
                    for link in self.by_link.keys() & map(link_of, path):
                        self.by_link[link].flows[job].add(flow)
                        if not route:
                            self.by_link[link].dropped.add(flow)
