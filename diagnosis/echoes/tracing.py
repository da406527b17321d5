"""Legs' paths where routers hash: probes find them, and notice when routing changes.

A scout is a probe with new headers. It becomes a circuit if it crosses a channel that has too few.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from hocket.diagnosis.echoes.allowance import Allowance
from hocket.diagnosis.echoes.mesh import LEGS_A_CHANNEL, Mesh
from hocket.diagnosis.echoes.rounds import Flags, Headers, News, Orders, TraceOrder
from hocket.diagnosis.echoes.spraying import Spraying
from hocket.diagnosis.echoes.terrain import Walk
from hocket.diagnosis.obstacles import Obstacles
from hocket.topology.replies import NO_HOST_LIMIT, HostLimit, Replies
from hocket.topology.tunnels import Tunnels

_PATIENCE_S = 10.0
_FAILURES_TO_FORGET = 2
_LONGEST_BACK_OFF_S = 300.0
_WITNESSES_PER_SECOND = 100
_WITNESS_EVERY_S = 2.7
_SUSPECT_EVERY_S = 1.0
_SUSPECTS_PER_SECOND = 200
_SCOUTS_PER_SECOND = 1500
_SCOUTS_A_CHANNEL = 32
_SCOUTS_A_LOST_CAUSE = 4
_SCOUTS_TO_GIVE_UP = 5000
_UNSETTLED_S, _MOST_UNSETTLED = 20.0, 4
"""A few routers whose paths have lately moved are probed at every review, to catch a flap."""
_RESTLESS = 2
"""A leg that has moved at this many traces in a row is traced twice at the next."""
_FALSE_ALARMS = 1e-3
"""The chance that any link of the fabric is taken for avoided by bad luck."""


class _Probe(NamedTuple):
    headers: Headers
    leg: int | None
    sent_s: float
    sounded: int | None = None
    """The healed link that it is meant to cross, past the host routes."""


class Tracing:
    """With no `replies_per_second`, nothing is probed, and only paths with no choice are known."""

    def __init__(
        self, mesh: Mesh, replies_per_second: float, host_limit: HostLimit = NO_HOST_LIMIT
    ) -> None:
        self.avoided: frozenset[int] = frozenset()
        self.passing: frozenset[int] = frozenset()
        self._mesh, self._terrain = mesh, mesh.terrain
        self._replies_per_s = replies_per_second
        self._probes: dict[int, _Probe] = {}
        self._ids = count()
        self._has_choice: Flags = np.zeros(mesh.size, np.bool_)
        self._is_asked: Flags = np.zeros(mesh.size, np.bool_)
        self._is_adopted: Flags = np.zeros(mesh.size, np.bool_)
        self._traced_s, self._due_s = np.zeros(mesh.size), np.zeros(mesh.size)
        self._failures = np.zeros(mesh.size, np.int64)
        self._missed = np.zeros(mesh.channels)
        """Minus the logarithm of the chance that so many new probes in a row passed it by."""
        self._scouted = np.zeros(mesh.channels, np.int64)
        self._enough_missed = math.log(max(mesh.channels, 20) / 2 / _FALSE_ALARMS)
        self._down: frozenset[int] = frozenset()
        self._steered: set[tuple[str, int]] = set()
        """Each switch and NIC with a host route of Hocket's, which takes the place of hashing."""
        self._allowance = Allowance(replies_per_second, host_limit)
        self._spraying, self._tunnels = Spraying(mesh.terrain), Tunnels()
        self._replies = Replies(mesh.terrain.fabric)
        self._moves_in_a_row = np.zeros(mesh.size, np.int64)
        self._moves: list[tuple[float, str]] = []
        self._reviewed_s = self._span_s = 0.0

    @property
    def obstacles(self) -> Obstacles:
        return Obstacles(frozenset(self._spraying.routers), self._tunnels.open(self._reviewed_s))

    def review(self, news: News, wanted: Flags, suspects: Flags, orders: Orders) -> None:
        """`wanted` has the channels to cover, and `suspects` the legs that have lost echoes."""
        mesh, now_s = self._mesh, news.now_s
        self._span_s, self._reviewed_s = min(now_s - self._reviewed_s, 5.0), now_s
        for leg in mesh.opened:
            self._begin(leg, now_s)
        fresh = len(mesh.opened)
        if news.down != self._down:
            changed, self._down = news.down ^ self._down, news.down
            mesh.mute(np.flatnonzero(mesh.on_links(changed)).tolist(), now_s)
            cables = [self._terrain.fabric.links[link] for link in changed]
            switches = self._terrain.fabric.switches
            self._doubt_at({e for c in cables if {c.a, c.b} <= switches.keys() for e in (c.a, c.b)})
        if news.rerouted:
            self._follow_routes(news.rerouted)
        self.passing = frozenset()
        self._take(news)
        for leg in mesh.opened[fresh:]:
            if not mesh.is_known[leg]:
                self._begin(leg, now_s)
        is_avoided = (self._missed >= self._enough_missed) & (mesh.legs_on[:-1] == 0)
        shunned = {channel // 2 for channel in np.flatnonzero(is_avoided).tolist()}
        # Routers may pass a sound link by on the way down, since its leaf is out of their reach.
        self.avoided = frozenset(k for k in shunned if is_avoided[self._terrain.rising(k)])
        if self._replies_per_s:
            self._allowance.renew(now_s, self._span_s)
            self._sound(news.healed if self._steered else (), orders)
            self._ask(now_s, wanted, suspects, orders)

    def _begin(self, leg: int, now_s: float) -> None:
        src, dst, _, _ = self._mesh.headers[leg]
        self._has_choice[leg] = has_choice = bool(self._terrain.forks(src, dst).ttls)
        self._is_asked[leg], self._is_adopted[leg], self._failures[leg] = False, False, 0
        self._traced_s[leg], self._due_s[leg], self._moves_in_a_row[leg] = -math.inf, now_s, 0
        if not has_choice and (walk := self._terrain.walk(src, dst)):
            self._mesh.set_path(leg, walk.path, now_s)

    def _follow_routes(self, rerouted: Mapping[tuple[str, int], bool]) -> None:
        """A host route moves the echoes for its NIC, so their paths and their probes are stale."""
        mesh, channels = self._mesh, self._terrain.fabric.channels
        self._steered -= rerouted.keys()
        self._steered |= {place for place, is_steered in rerouted.items() if is_steered}
        nics = {nic for _, nic in rerouted}
        towards = np.flatnonzero(mesh.is_open & self._has_choice & np.isin(mesh.dst, list(nics)))
        moved = [
            leg
            for leg in towards.tolist()
            if any((channels[hop].src, mesh.dst.item(leg)) in rerouted for hop in mesh.path(leg))
        ]
        mesh.doubt(moved)
        self._due_s[moved], self._failures[moved], self._moves_in_a_row[moved] = 0.0, 0, -1
        self._probes = {n: each for n, each in self._probes.items() if each.headers.dst not in nics}
        self._is_asked[towards] = False

    def _answered(self, news: News) -> list[tuple[_Probe, Sequence[str]]]:
        """Take the probes that have their replies. One that has waited too long has none."""
        now_s, answers = news.now_s, dict(news.traces)
        for number, probe in self._probes.items():
            if now_s - probe.sent_s < _PATIENCE_S + 2 * self._span_s:
                break
            answers.setdefault(number, ())
        return [(self._probes.pop(n), each) for n, each in answers.items() if n in self._probes]

    def _take(self, news: News) -> None:
        mesh, now_s, moved_at, confirmed = self._mesh, news.now_s, set[str](), []
        for (headers, leg, _, sounded), replies in self._answered(news):
            if sounded is not None:
                self._take_sounding(sounded, headers, replies)
                continue
            if leg is not None and mesh.headers.get(leg) != headers:
                continue
            walk = self._walk(headers, replies, now_s)
            if walk and self._spraying.scatters(walk):
                walk = None
                if leg is not None:
                    mesh.set_path(leg, None, now_s)
            if leg is not None and not walk and len(replies) > 0 and all(replies):
                self._moves_in_a_row[leg] = _RESTLESS  # Its hops fit no path, or no lasting one.
            if walk:
                self._note(walk, headers.dst, leg is None or self._traced_s[leg] == -math.inf)
            if leg is None and (leg := self._adopt(headers, walk, now_s)) is None:
                continue
            self._is_asked[leg], before = False, mesh.path(leg)
            if not walk:
                self._fail(leg, now_s)
                continue
            has_moved = bool(before) and before != walk.path
            self._moves_in_a_row[leg] = (self._moves_in_a_row[leg] + 1) * has_moved
            if has_moved and mesh.is_known[leg]:
                left = next(a for a, b in zip(before, walk.path, strict=False) if a != b)
                moved_at.add(router := self._terrain.fabric.channels[left].src)
                self._moves.append((now_s, router))
            if has_moved and self._is_adopted[leg]:
                mesh.close(leg)  # It was opened for a channel that it has left.
            else:
                mesh.set_path(leg, walk.path, now_s)
                self._traced_s[leg], self._failures[leg] = now_s, 0
                confirmed.append(leg)
        self._doubt_at(moved_at, confirmed)

    def _walk(self, headers: Headers, replies: Sequence[str], now_s: float) -> Walk | None:
        """Follow a trace's replies, and learn from them how the routers behave."""
        terrain, (src, dst, _, _) = self._terrain, headers
        hops, names = terrain.forks(src, dst).routers, terrain.layout.host_names
        leaves = terrain.fabric.edge_of(names[src]), terrain.fabric.edge_of(names[dst])
        walk, second = terrain.walk(src, dst, replies), replies[len(hops) :]
        if second and walk and (again := terrain.walk(src, dst, second)):
            self._spraying.on_twice_traced(walk, again, now_s)
        elif second:
            # Past an adaptive leaf, each hop's probe goes its own way, and few traces are whole.
            uplinks = terrain.uplinks(node := terrain.nodes[src])
            named = [self._replies.channels_named(uplinks, each[0]) for each in (replies, second)]
            if all(named) and named[0] != named[1]:
                self._spraying.on_split(node, now_s)
        if not walk:
            answers = zip(replies, hops, strict=False)
            if any(self._replies.shows_tunnel(*answer, names[dst]) for answer in answers):
                self._tunnels.on_far_reply(leaves, now_s)
            return None
        self._tunnels.on_plain_reply(leaves)
        return walk

    def _note(self, walk: Walk, dst: int, is_new: bool) -> None:
        """Only new headers that are hashed say anything of the choices that were not taken."""
        for options in walk.choices if is_new else ():
            if (self._terrain.fabric.channels[options[0]].src, dst) not in self._steered:
                self._missed[list(options)] -= math.log1p(-1 / len(options))
        for channel in walk.path:
            self._missed[channel] = self._scouted[channel] = 0
            for twin in self._terrain.twins.get(channel // 2, ()):
                self._missed[2 * twin : 2 * twin + 2] = 0

    def _adopt(self, headers: Headers, walk: Walk | None, now_s: float) -> int | None:
        mesh = self._mesh
        if not walk or all(mesh.legs_on[hop] >= LEGS_A_CHANNEL for hop in walk.path):
            return None
        if (leg := mesh.open(headers)) is not None:
            self._begin(leg, now_s)
            self._is_adopted[leg] = True
        return leg

    def _fail(self, leg: int, now_s: float) -> None:
        """A known path stands, since a black hole swallows probes too."""
        self._failures[leg] += 1
        failures = self._failures.item(leg)
        self._due_s[leg] = now_s + min(2.0 ** min(failures - 1, 10), _LONGEST_BACK_OFF_S)
        if failures == _FAILURES_TO_FORGET and not self._mesh.is_known[leg]:
            self._mesh.set_path(leg, None, now_s)

    def _doubt_at(self, routers: set[str], confirmed: list[int] | None = None) -> None:
        """A router that has changed its next hops may have hashed every leg anew."""
        if routers:
            outgoing = self._terrain.fabric.outgoing
            doubted = self._mesh.crossing(out for router in routers for out in outgoing[router])
            doubted[confirmed or []] = False
            doubted &= self._has_choice
            self._mesh.doubt(np.flatnonzero(doubted).tolist())
            self._due_s[doubted], self._failures[doubted] = 0.0, 0

    def _ask(self, now_s: float, wanted: Flags, suspects: Flags, orders: Orders) -> None:
        mesh, span_s = self._mesh, self._span_s
        age_s = now_s - self._traced_s

        def ask_about(legs: Flags, per_second: float, is_routine: bool = False) -> None:
            is_free = mesh.is_open & self._has_choice & ~self._is_asked & (self._due_s <= now_s)
            found = np.flatnonzero(legs & is_free)
            oldest = found[np.argsort(-age_s[found], kind="stable")]
            for leg in oldest[: math.ceil(per_second * span_s)].tolist():
                self._is_asked[leg] = self._probe(mesh.headers[leg], leg, orders, is_routine)

        ask_about(suspects & mesh.is_known & (age_s >= _SUSPECT_EVERY_S), _SUSPECTS_PER_SECOND)
        ask_about(~mesh.is_known, self._replies_per_s * len(self._terrain.fabric.switches))
        is_untried = mesh.is_open & self._has_choice & (age_s == math.inf) & (self._failures == 0)
        if np.count_nonzero(is_untried & ~self._is_asked) == 0:
            unsettled = self._unsettled_uplinks(now_s)
            self._scout(wanted, unsettled, orders)
            ask_about(mesh.crossing(unsettled), _SUSPECTS_PER_SECOND)
        ask_about(mesh.is_known & (age_s >= _WITNESS_EVERY_S), _WITNESSES_PER_SECOND, True)

    def _sound(self, healed: Iterable[int], orders: Orders) -> None:
        """The router above the link answers over it, so a reply shows that both ways pass."""
        mesh, terrain = self._mesh, self._terrain
        blind = [link for link in sorted(healed) if not mesh.legs_on[2 * link : 2 * link + 2].all()]
        for link in blind * math.ceil(_SCOUTS_A_LOST_CAUSE * self._span_s):
            if found := terrain.path_over(terrain.rising(link), mesh.random):
                self._probe(mesh.new_headers(*found[:2]), None, orders, False, link)

    def _take_sounding(self, link: int, headers: Headers, replies: Sequence[str]) -> None:
        terrain = self._terrain
        if walk := terrain.walk(headers.src, headers.dst, replies):
            crossed = (terrain.twins.get(hop // 2, (hop // 2,)) for hop in walk.path)
            self.passing |= {link} if any(link in each for each in crossed) else set()

    def _unsettled_uplinks(self, now_s: float) -> list[int]:
        self._moves = [move for move in self._moves if now_s - move[0] < _UNSETTLED_S]
        busiest = Counter(router for _, router in self._moves).most_common(_MOST_UNSETTLED)
        # The router beside a failure moves all its paths, and others only those that lead there.
        nearest = (router for router, moves in busiest if 2 * moves > busiest[0][1])
        return [out for router in nearest for out in self._terrain.uplinks(router)]

    def _scout(self, wanted: Flags, unsettled: list[int], orders: Orders) -> None:
        mesh, random, left = self._mesh, self._mesh.random, int(_SCOUTS_PER_SECOND * self._span_s)
        short = np.flatnonzero(wanted & (mesh.legs_on[:-1] < LEGS_A_CHANNEL)).tolist()
        short = random.sample(short, min(len(short), left))
        given_up = 0
        turns = unsettled * math.ceil(_SCOUTS_A_CHANNEL / 2 * self._span_s)
        for channel in short:
            is_lost = channel // 2 in self.avoided or self._scouted[channel] > _SCOUTS_TO_GIVE_UP
            given_up += is_lost
            scouts = _SCOUTS_A_LOST_CAUSE * (given_up <= 16) if is_lost else _SCOUTS_A_CHANNEL
            turns += [channel] * math.ceil(scouts * self._span_s)
        for channel in random.sample(turns, min(len(turns), left)):
            self._scouted[channel] += 1
            if found := self._terrain.path_over(channel, random):
                self._probe(mesh.new_headers(*found[:2]), None, orders, is_routine=True)

    def _probe(
        self,
        headers: Headers,
        leg: int | None,
        orders: Orders,
        is_routine: bool,
        sounded: int | None = None,
    ) -> bool:
        ttls, hops = self._terrain.forks(*headers[:2])
        times, expected = 1, []
        if leg is not None:
            times += self._moves_in_a_row.item(leg) >= _RESTLESS
            path, channels = self._mesh.path(leg), self._terrain.fabric.channels
            expected = [channels[path[ttl - 1]].dst for ttl in ttls if ttl <= len(path)]
        if not self._allowance.take(
            headers.src, hops * times, expected * times, leg is None, is_routine
        ):
            return False
        self._probes[number := next(self._ids)] = _Probe(headers, leg, self._reviewed_s, sounded)
        orders.traces.append(TraceOrder(number, headers, ttls * times, sounded is not None))
        return True
