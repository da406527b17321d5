"""Carrying out routes as host routes, on switches that have Hocket as one more BGP peer."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Set
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address
from itertools import chain, islice

from hocket.controller.configuration import Configuration
from hocket.controller.forwarding.bgp.peering import Peering, check_peering
from hocket.controller.forwarding.bgp.return_paths import ReturnPaths
from hocket.controller.forwarding.bgp.sessions import Sessions
from hocket.controller.forwarding.bgp.shunning import Shunning
from hocket.controller.forwarding.bgp.speaker import Speaker
from hocket.controller.forwarding.bgp.switch_lines import budget_of
from hocket.controller.forwarding.bgp.table import Hops, HostRoutes, Place
from hocket.controller.forwarding.interface import (
    Capabilities,
    Connections,
    Journey,
    Links,
    StartForwarding,
    SwitchStatus,
)
from hocket.controller.store.base import Term
from hocket.controller.tasks import gently, run_together, running, wait_for_event
from hocket.diagnosis.incidents import Incident
from hocket.formats.units import counted
from hocket.routing.plan import Flow, Route
from hocket.topology.fabric import Path
from hocket.topology.paths import Paths
from hocket.traffic.job import Job

SWITCHES_A_SPEAKER = 32
"""GoBGP weighs each path for each of its peers, so a large fabric is shared among several."""

_GATHERING_S = 0.01
_REVIEW_S = 0.5
_RESTART_ALARM_S = 60.0


@asynccontextmanager
async def open_bgp(config: Configuration) -> AsyncIterator[StartForwarding]:
    """A follower holds sessions too, with no routes, so that a takeover waits for no dialling."""
    peering = await asyncio.to_thread(check_peering, config.settings, config.fabric)
    paths = await asyncio.to_thread(Paths, config.fabric)
    peers = Peers(peering)
    async with running(*(speaker.run() for speaker in peers.speakers)) as tasks:
        peers.tasks = tasks
        yield partial(BgpForwarding, config, paths, peers)


class Peers:
    """The speakers, and what their sessions show."""

    def __init__(self, peering: Peering) -> None:
        self.beacons = peering.beacons
        self.changed = asyncio.Event()
        names = list(peering.endpoints)
        self.sessions = Sessions(peering.beacons, names, time.monotonic())
        count = -(-len(names) // SWITCHES_A_SPEAKER)
        self.speakers = [
            Speaker(peering, names[first::count], self.sessions, self.changed.set)
            for first in range(count)
        ]
        self.speaker_of = {name: speaker for speaker in self.speakers for name in speaker.sent}
        self.tasks: list[asyncio.Task[None]] = []


class BgpForwarding:
    """Implements `Forwarding`, which documents its methods.

    BGP acknowledges nothing. A route counts as confirmed once it is in the queue of a session
    whose switch has shown the right lines, as has the switch that announces its beacons.
    """

    counters = None

    def __init__(
        self,
        config: Configuration,
        paths: Paths,
        peers: Peers,
        term: Term,
        links: Links,
        on_confirmed: Callable[[set[str]], None],
    ) -> None:
        self.capabilities = Capabilities(not config.settings.shadow, False, counts_pairs=False)
        self._fabric, self._budget = config.fabric, budget_of(config.settings)
        self._peers, self._sessions, self._beacons = peers, peers.sessions, peers.beacons
        self._term, self._links, self._on_confirmed = term, links, on_confirmed
        self._table = HostRoutes(peers.beacons, paths, self._budget)
        self._shunning = Shunning(peers.beacons, paths)
        self._returns = ReturnPaths(config.fabric)
        self._applied = -1
        self._hosts_of: dict[str, Collection[str]] = {}
        self._jobs: dict[str, Job] = {}
        self._max_pairs = config.routing.max_pairs
        self._unshunned: dict[str, None] = {}
        self._remainders: dict[str, Set[Place] | None] = {}
        """The jobs whose other traffic is still to be seen to, with their pairs' places."""
        self._shunning_due = asyncio.Event()
        self._filled: dict[str, object] = {}
        """The switches that are given routes, each with the session that gets them."""
        self._outranked: frozenset[str] = frozenset()
        self._announced: dict[Place, Hops] | None = None
        self._unconfirmed: set[str] = set()

    async def run(self) -> None:
        # The fabric routes by itself, so a link that recovers must wait for no switch.
        for switch in self._fabric.switches:
            self._links.on_switch(switch, True)
        # The speakers end with the term, and not after the store has been given up, which is slow.
        await run_together(self._keep_in_step(), self._keep_off_shunned_links(), *self._peers.tasks)

    def apply(self, revision: int, changes: Mapping[Flow, Route | None]) -> None:
        self._applied = revision
        if self.capabilities.steers:
            self._table.set_flows(self._returns.added_to(changes, self._jobs))
            self._unconfirmed.update(flow.job for flow in changes)
        self._peers.changed.set()

    def on_job(self, job: str, hosts: Collection[str], model: Job | None) -> None:
        if model:
            self._jobs[job] = model
        else:
            self._jobs.pop(job, None)
        met = {*hosts, *self._hosts_of.get(job, ())}
        if returns := self._returns.beside(job, met, self._jobs):
            self._table.set_flows(returns)
            self._peers.changed.set()
        # While links are shunned, a change of its profile matters too.
        is_changed = hosts != self._hosts_of.get(job, ()) or self._shunning.shunned
        if self.capabilities.steers and is_changed:
            self._hosts_of[job] = hosts
            if not hosts:
                del self._hosts_of[job]
            if self._shunning.shunned:
                self._unshunned[job] = None
                self._shunning_due.set()

    def set_on_trial(self, links: frozenset[int]) -> None:
        if links != self._shunning.on_trial:
            self._shunning = replace(self._shunning, on_trial=links)
            self._unshunned |= dict.fromkeys(self._hosts_of)
            self._shunning_due.set()

    def set_choosing_ports(self, jobs: Collection[str]) -> None:
        """A route cannot tell source ports apart."""

    def pin_echoes(self, changes: Mapping[Flow, Route | None]) -> None:
        """The routers hash them, so they are traced."""

    def are_echoes_pinned(self) -> bool:
        return False

    def repair(self) -> None:
        """Routes leave a dead link by themselves, so this is for the shunned ones."""
        shunned, before = self._links.shunned, self._shunning
        if shunned or before.shunned:
            away = self._fabric.switches.keys() - self._filled.keys()
            fixed = self._outranked.union(filter(self._beacons.downlinks.get, away))
            dead = frozenset(self._links.down) - shunned
            now = replace(before, shunned=shunned, dead=dead, fixed=fixed)
            if now != before:
                self._shunning = now
                self._unshunned |= dict.fromkeys(self._hosts_of)
                self._shunning_due.set()

    def pending(self, revision: int) -> str | None:
        if revision > self._applied or not self._table.is_settled:
            return "the new routes are being taken in"
        if self._unshunned or self._remainders:
            return "routes round the drained or faulty links are being found"
        # A switch with no session only hashes, which holds up nothing unless it is due routes.
        due = filter(self._table.routes.get, self._fabric.switches)
        needed = set(due).union(*self._table.switches_of.values())
        if revision >= 0 and (away := sorted(needed - self._filled.keys())):
            more = f" and {len(away) - 1} more" if len(away) > 1 else ""
            return f"waiting for BGP with {away[0]}{more}"
        if any(self._peers.speaker_of[switch].is_behind(switch) for switch in self._filled):
            return "host routes are being sent"
        return None

    def is_confirmed(self, job: str) -> bool:
        is_confirmed = (
            self._table.is_settled
            and not self._table.is_overruled(job)
            and all(
                self._is_in_sync(switch) and switch not in self._outranked
                for switch in self._table.switches_of.get(job, ())
            )
        )
        if not is_confirmed:
            self._unconfirmed.add(job)  # Whoever asked is told when that changes.
        return is_confirmed

    def connections(self, job: str) -> Mapping[Flow, Connections]:
        return {}

    def switches(self) -> Mapping[str, SwitchStatus]:
        return {
            name: SwitchStatus(
                name in self._sessions.open,
                self._is_in_sync(name),
                len(speaker.sent[name]),
                speaker.writes[name],
            )
            for name, speaker in self._peers.speaker_of.items()
        }

    def incidents(self) -> Iterator[Incident]:
        now = time.monotonic()
        at, cause = max(filter(None, (s.failure for s in self._peers.speakers)), default=(0, ""))
        if cause and now - at < _RESTART_ALARM_S:
            summary = f"gobgpd was replaced because {cause}; its switches hash until it has dialled"
            yield Incident("work_failed", "BGP speaker", summary)
        yield from self._sessions.incidents(now)
        for switch, hosts in self._table.left_out.items():
            state = (
                f"has used its budget of {self._budget:,} host routes, so it hashes the traffic "
                f"to {counted(len(hosts), 'more host')}; see --rule-budget"
            )
            harmed = {
                job for host in hosts for job in self._table.overruled.get((switch, host), ())
            }
            incident = Incident.of_switch("switch_limited", switch, state)
            yield replace(incident, jobs=tuple(sorted(harmed)))

    async def trace(
        self, src: str, dst: str, protocol: int, source_port: int, limit: int, dst_port: int = 0
    ) -> list[Journey]:
        """The switches' own routes cannot be read, so they are taken to be the shortest paths."""
        live = self._fabric.with_down(self._links.down.keys() - self._links.shunned)
        paths = await asyncio.to_thread(Paths, live, self._shunning.intact)
        first = [out for out in live.outgoing[src] if live.is_up(out)]
        if not (first and paths.connected(src, dst)):
            return [Journey("dropped", (live.outgoing[src][0],), ())]
        journeys = (each for out in first for each in self._follow(paths, (out,), (), dst))
        return list(islice(journeys, limit))

    def host_routes(self) -> Mapping[Place, Hops]:
        if self._announced is None:
            routes = self._table.routes
            self._announced = {
                (switch, host): hops
                for switch in self._filled.keys() - self._outranked
                for host, hops in routes[switch].items()
            }
        return self._announced

    def _follow(
        self, paths: Paths, path: Path, rules: tuple[str, ...], dst: str
    ) -> Iterator[Journey]:
        fabric, here = paths.fabric, self._fabric.channels[path[-1]].dst
        if here == dst:
            yield Journey("delivered", path, rules)
            return
        hashed = paths.next_channels(here, paths.layout.node_of(dst)) or tuple(
            out for out in fabric.outgoing[here] if fabric.channels[out].dst == dst
        )
        steers = here in self._filled and here not in self._outranked
        route = self._table.routes[here].get(dst, ()) if steers else ()
        chosen = [hop for hop in route if hop in hashed]
        rule = f"{here}: its own routing"
        if chosen:
            beacons = map(str, map(IPv4Address, self._beacons.next_hops(route, dst)))
            rule = f"{here}: {fabric.hosts[dst].address}/32 via {', '.join(beacons)}"
        for hop in chosen or hashed:
            yield from self._follow(paths, (*path, hop), (*rules, rule), dst)

    def _is_in_sync(self, switch: str) -> bool:
        return switch in self._filled and not self._peers.speaker_of[switch].is_behind(switch)

    async def _keep_in_step(self) -> None:
        while True:
            await wait_for_event(self._peers.changed, _REVIEW_S)
            if self._term.is_held():
                await self._follow_sessions()
                async for switch, changes in gently(self._table.settle()):
                    self._put(switch, changes)
            self._unconfirmed, waiting = set(), self._unconfirmed
            self._on_confirmed(set(filter(self.is_confirmed, waiting)))
            await asyncio.sleep(_GATHERING_S)

    async def _follow_sessions(self) -> None:
        """A switch has routes only over a session that has shown the right lines."""
        ready = {switch: self._sessions.open[switch] for switch in self._sessions.ready()}
        before, outranked = self._filled, self._sessions.outranked()
        for switch in before.keys() - ready.keys():
            self._peers.speaker_of[switch].withdraw_all(switch)
        self._filled = {name: each for name, each in before.items() if ready.get(name) is each}
        async for switch in gently(ready.keys() - self._filled.keys()):
            self._filled[switch] = ready[switch]
            self._put(switch, self._table.routes[switch])
        if (self._filled.keys(), outranked) != (before.keys(), self._outranked):
            self._outranked, self._announced = outranked, None
            self.repair()
        now = time.monotonic()
        self._links.set_withdrawn(self._sessions.withdrawn(now), now)

    def _put(self, switch: str, routes: Mapping[str, Hops]) -> None:
        for host, hops in routes.items() if switch in self._filled else ():
            self._announced = None
            next_hops = self._beacons.next_hops(hops, host)
            is_urgent = self._table.is_urgent((switch, host))
            for address in self._fabric.hosts[host].addresses:
                number = int(IPv4Address(address))
                self._peers.speaker_of[switch].put(switch, number, next_hops, is_urgent)

    async def _keep_off_shunned_links(self) -> None:
        """Every profile's pairs are seen to first, and then whatever else a job's hosts send."""
        while True:
            await wait_for_event(self._shunning_due)
            while self._unshunned or self._remainders:
                if self._unshunned:
                    await self._shun(next(iter(self._unshunned)), self._shun_pairs)
                elif self._table.is_settled and not any(s.is_busy for s in self._peers.speakers):
                    unknown = (job for job, crossed in self._remainders.items() if crossed is None)
                    await self._shun(next(chain(unknown, self._remainders)), self._shun_remainder)
                else:
                    await asyncio.sleep(_GATHERING_S)

    async def _shun(self, job: str, step: Callable[[str], Awaitable[None]]) -> None:
        """Take a step for a job, and start again if its facts changed meanwhile."""

        def facts() -> object:
            return self._shunning, self._hosts_of.get(job), self._jobs.get(job)

        before = facts()
        await step(job)
        if facts() != before:
            self._unshunned[job] = None
        self._peers.changed.set()

    async def _shun_pairs(self, job: str) -> None:
        model = self._jobs.get(job) if job in self._hosts_of else None
        own = await asyncio.to_thread(self._shunning.allowed_to_pairs, model, self._max_pairs)
        if own:
            self._table.set_allowed(job, {**self._table.allowed_to(job), **own}, own.keys())
        self._remainders[job] = None if own is None else own.keys()
        del self._unshunned[job]

    async def _shun_remainder(self, job: str) -> None:
        hosts, model = self._hosts_of.get(job, ()), self._jobs.get(job)
        allowed = await asyncio.to_thread(self._shunning.allowed_to, hosts, model, self._max_pairs)
        self._table.set_allowed(job, allowed, self._remainders.pop(job))
