"""The incidents of fabrics whose paths probes cannot show, or only with more care."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hocket.diagnosis.incidents import Incident
from hocket.topology.readers.survey import some_of
from hocket.topology.tunnels import Ends


@dataclass(frozen=True)
class Obstacles:
    """What probes have found. A NIC that chooses between its own two ports counts as a router."""

    adaptive: Collection[str] = ()
    tunnels: Collection[Ends] = ()
    by_queue_pair: Collection[str] = ()

    def incidents(self, component: str, loss: str, switches: Collection[str]) -> Iterator[Incident]:
        """`loss` is a clause that says what cannot be done where paths are unknown."""

        def among(nodes: list[str]) -> tuple[str, ...]:
            return tuple(node for node in nodes if node in switches)

        if routers := sorted(self.adaptive):
            summary = (
                f"the same packet takes different links from {some_of(routers)}, as under "
                f"adaptive routing, so paths there cannot be known, and {loss}"
            )
            yield Incident("adaptive_routing", component, summary, switches=among(routers))
        if leaves := sorted({leaf for ends in self.tunnels for leaf in ends}):
            summary = (
                f"an overlay hides the routers between the leaves {some_of(leaves)}, so paths "
                f"there cannot be known, and {loss}"
            )
            yield Incident("overlay", component, summary, switches=among(leaves))
        if routers := sorted(self.by_queue_pair):
            summary = (
                f"paths from {some_of(routers)} depend on the destination queue pair, so each is "
                "probed by itself, and no path is known for a packet whose number is not given"
            )
            yield Incident("queue_pair_hashing", component, summary, switches=among(routers))
