"""The faults of links, from every source that names one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from hocket.controller.healing.cases import REASONS, Symptom
from hocket.controller.network.link_users import LinkUsers
from hocket.controller.network.links import LinkHealth
from hocket.controller.nodes.watch import NodeWatch
from hocket.controller.telemetry.load import LoadWatch
from hocket.controller.telemetry.signals import PortWatch
from hocket.diagnosis.echoes.rounds import Fault
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import degraded_links, link_incidents
from hocket.formats.units import format_rate
from hocket.topology.fabric import Fabric


@dataclass(frozen=True)
class LinkFaults:
    _fabric: Fabric
    _links: LinkHealth
    _nodes: NodeWatch
    _ports: PortWatch
    _load: LoadWatch
    _users: LinkUsers
    _moved_off: Callable[[], Mapping[int, Iterable[str]]]
    """The jobs that were routed over each link that is out of use."""

    @property
    def report_s(self) -> float:
        return self._nodes.roster.report_s

    @property
    def passing(self) -> frozenset[int]:
        return self._nodes.newest.passing

    def incidents(self, now: float) -> Iterator[Incident]:
        fabric, links = self._fabric, self._links
        yield from self._nodes.incidents()
        yield from self._ports.incidents()
        yield from link_incidents(fabric, links.down, links.flaps(now), self._moved_off())
        slow_bps, jobs_on = self._load.slow_bps, self._users.jobs_on
        counted = degraded_links(fabric, links.counted_bps, slow_bps, jobs_on)
        yield from filter(self._nodes.is_news, counted)

    def symptoms(self, now: float) -> list[Symptom]:
        """The faults that healing acts on."""
        fabric = self._fabric
        echoed = self._nodes.symptoms
        found = [Symptom.of(fabric, each, True) for each in echoed if each.kind in REASONS]
        found += (Symptom.of(fabric, each, True) for each in self._ports.errors(now))
        flaps = (*self._links.flaps(now).items(), *self._ports.flaps(now).items())
        read = [
            *self._ports.low_speeds(),
            *(Fault("flapping_link", (k,), "is flapping") for k, seen in flaps if seen.persists),
            *(
                Fault("slow_link", (link,), f"runs slow, at {format_rate(bps)}", rate_bps=bps)
                for link, bps in self._load.slow_bps.items()
            ),
        ]
        return found + [Symptom.of(fabric, each, False) for each in read]

    def is_watched(self, link: int, needs_echoes: bool) -> bool:
        """Whether a fault of this link would show."""
        uncovered = self._nodes.newest.uncovered
        is_covered = uncovered is not None and link not in uncovered
        return not self._links.has_failed(link) and (is_covered or not needs_echoes)
