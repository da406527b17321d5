"""Forwarding by pins alone, on switches that keep their own routing."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from functools import partial

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.hybrid.compiler import HybridCompiler
from hocket.controller.forwarding.hybrid.server import HybridServer
from hocket.controller.forwarding.interface import Capabilities, StartForwarding
from hocket.controller.forwarding.openflow.forwarding import OpenFlowForwarding
from hocket.controller.forwarding.openflow.listener import SwitchListener
from hocket.controller.forwarding.openflow.rules import Action, RuleKey, Table
from hocket.controller.settings import Settings
from hocket.diagnosis.incidents import Incident
from hocket.routing.options import RULE_BUDGET
from hocket.topology.fabric import Fabric
from hocket.topology.paths import Paths
from hocket.traffic.job import Job

_OWN_ROUTING = RuleKey.of(0)


@asynccontextmanager
async def open_hybrid(config: Configuration) -> AsyncIterator[StartForwarding]:
    listener = SwitchListener(
        config.settings.openflow, config.switch_tls, len(config.fabric.switches)
    )
    async with listener.listening():
        budget = RULE_BUDGET if config.routing.rule_budget is None else config.routing.rule_budget
        compiler = await asyncio.to_thread(HybridCompiler, config.fabric, budget)
        yield partial(HybridForwarding, config, listener, compiler)


class HybridForwarding(OpenFlowForwarding):
    """It pins whole pairs or single connections. Source-port classes would need a base layer."""

    _without_detours = "the routing decides"
    _compiler: HybridCompiler

    def on_job(self, job: str, hosts: Collection[str], model: Job | None) -> None:
        if self.capabilities.steers:
            self._compiler.set_job(job, hosts)
            self._installer.wake()

    def repair(self) -> None:
        self._compiler.set_shunned(self._links.shunned)
        super().repair()

    def incidents(self) -> Iterator[Incident]:
        yield from super().incidents()
        for job in sorted(self._compiler.bypasses.over_budget):
            state = "may still cross a drained or healed link: a switch's rule budget is used up"
            yield Incident.of_job("job_unpinned", job, state)

    def _capabilities(self, settings: Settings) -> Capabilities:
        return Capabilities(not settings.shadow, False, pins_connections=True, counts_pairs=False)

    def _new_server(self, config: Configuration) -> HybridServer:
        return HybridServer(config, self._links, self.repair, self._term)

    def _as_forwarded(self, fabric: Fabric, tables: dict[str, Table], dst: str) -> dict[str, Table]:
        """The switches' routes cannot be read, so they are taken to be the shortest paths."""
        paths, forwarded = Paths(fabric), {}
        for switch, table in tables.items():
            live = {
                fabric.channels[out].src_port
                for out in fabric.outgoing[switch]
                if fabric.is_up(out)
            }
            direct = [out for out in fabric.outgoing[switch] if fabric.channels[out].dst == dst]
            ahead = direct or paths.next_channels(switch, paths.layout.node_of(dst))
            routed = Action("hash", tuple(fabric.channels[out].src_port for out in ahead))
            forwarded[switch] = {_OWN_ROUTING: routed} | {
                key: Action("only", action.ports[:1]) if action.ports[0] in live else routed
                for key, action in table.items()
                if action.choose == "route"
            }
        return forwarded
