"""Moving connections that are open, against a seeded model of routers that hash."""

import asyncio
import random
from bisect import bisect_right
from collections import Counter
from contextlib import ExitStack
from itertools import count, islice

import pytest

from hocket.controller.forwarding.hosts.ledger import OFF_PLAN
from hocket.controller.forwarding.hosts.steering import PortSteering
from hocket.controller.tasks import running
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.proto.framing import Traits
from hocket.proto.v1.probe_pb2 import ProbeResult
from hocket.routing.plan import Flow, PathShare
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from hocket.topology.replies import HostLimit
from support.bonds import bond_member
from support.fabrics import generated, spelled_out
from support.hashing_routers import run_in_virtual_time
from support.moving_probers import MovingProber, RoutersWithHoles

FAT_TREE = generated("fat-tree", k=4)
FOUR_SPINES = generated("leaf-spine", leaves=2, spines=4, hosts_per_leaf=4)
PAIR = "h0", "h4"
MOVABLE = Traits(movable=True)
every_seed = pytest.mark.parametrize("seed", range(3))


class Cluster:
    """Its routers answer each host as seldom as Linux does."""

    def __init__(self, fabric, seed, steers):
        self.fabric = with_routed_addresses(fabric)
        self.routers = RoutersWithHoles(self.fabric, seed)
        self.routers.replies_per_host = 1
        limit = HostLimit(1).for_agents()
        self.steering = PortSteering(self.fabric, steers, 10, 15, lambda: None, limit)
        self.probers = {
            h: MovingProber(self.routers, "job", h, self.steering) for h in fabric.hosts
        }
        self.h0 = self.probers["h0"]
        self._ports = count(50000)

    def paths(self, pair=PAIR):
        return list(Paths(self.fabric).between(*pair))

    def plan(self, *paths):
        nodes = self.fabric.nodes_of(paths[0])
        route = tuple(PathShare(path, 1 / len(paths)) for path in paths)
        self.steering.apply({Flow("job", nodes[0], nodes[-1]): route})

    def headers(self, protocol, pair, *ports):
        return FiveTuple(protocol, *(self.fabric.hosts[host].address for host in pair), *ports)

    def start(self, pair=PAIR, **traits):
        return self.probers[pair[0]].start(
            self.headers(UDP, pair, next(self._ports), 4791), **traits
        )

    async def connect(self):
        """As `Agent.connect` does, to a new listener."""
        asked = self.headers(TCP, PAIR, 0, next(self._ports))
        (port,) = (await self.steering.ports_for(self.h0, asked, MOVABLE)).source_ports
        self.steering.opened(self.h0, connection := asked._replace(src_port=port), MOVABLE)
        self.h0.told_to_reopen.clear()
        return connection

    async def reconnect(self, connection):
        await until(lambda: self.h0.told_to_reopen, 0.1)
        self.steering.closed(self.h0, connection)
        return await self.connect()

    def shun(self, *links):
        self.steering.set_links(links, links, {})

    def links_of(self, *headers):
        return {link_of(hop) for each in headers for hop in self.routers.path_of(each)}

    def reported(self, pair=PAIR):
        return [path for path, _ in self.steering.ledger.known_route(Flow("job", *pair)) or ()]


def play(story, seed=0, fabric=FAT_TREE, steers=True):
    async def run():
        cluster = Cluster(fabric, seed, steers)
        with ExitStack() as stack:
            for prober in cluster.probers.values():
                stack.enter_context(cluster.steering.attached(prober))
            async with running(cluster.steering.run(), story(cluster)) as tasks:
                await next(asyncio.as_completed(tasks))

    run_in_virtual_time(run())


def now():
    return asyncio.get_running_loop().time()


async def until(condition, within_s):
    deadline = now() + within_s
    while not condition():
        assert now() < deadline
        await asyncio.sleep(0.05)


@every_seed
@pytest.mark.parametrize("by_queue_pair", [False, True])
def test_queue_pairs_follow_each_plan_in_its_shares_and_then_hold_still(seed, by_queue_pair):
    async def story(cluster):
        cluster.routers.by_queue_pair = set(cluster.fabric.switches if by_queue_pair else ())
        numbers, paths = [cluster.start() for _ in range(4)], cluster.paths()
        for planned in paths[:1], paths[2:], paths:
            cluster.plan(*planned)
            await asyncio.sleep(90)
            taken = Counter(map(cluster.h0.path_of, numbers))
            assert taken == dict.fromkeys(planned, 4 // len(planned))
            assert cluster.reported() == sorted(planned)
            assert not cluster.steering.ledger.unsettled
        orders = cluster.h0.orders
        await asyncio.sleep(130)
        assert cluster.h0.orders == orders == cluster.steering.mover.queue_pairs.made
        assert cluster.steering.queue_pairs == (4, 0)

    play(story, seed)


def test_a_queue_pair_beyond_its_paths_share_is_as_pressing_as_one_off_the_plan():
    async def story(cluster):
        cluster.plan(*(planned := cluster.paths()[::2]))
        cluster.h0.refusal = "the NIC refused"
        every = (cluster.headers(UDP, PAIR, port, 4791) for port in count(50000))
        for each in islice((h for h in every if cluster.routers.path_of(h) == planned[0]), 2):
            cluster.h0.start(each)
        await until(lambda: cluster.h0.orders, 60)
        await asyncio.sleep(0.1)
        assert cluster.steering.mover.queue_pairs.gain(PAIR) == pytest.approx(OFF_PLAN, abs=0.01)

    play(story)


@every_seed
def test_with_no_plan_queue_pairs_spread_out_and_leave_a_slow_link(seed):
    async def story(cluster):
        numbers = {f"h{n}": cluster.start((f"h{n}", f"h{n + 4}")) for n in range(4)}

        def uplinks():
            return [link_of(cluster.probers[h].path_of(n)[1]) for h, n in numbers.items()]

        await until(lambda: len(set(uplinks())) == 4, 20)
        slow = uplinks()[0]
        cluster.steering.set_links([], [], {slow: cluster.fabric.links[slow].rate_bps / 4})
        await until(lambda: slow not in uplinks(), 5)
        cluster.steering.set_links([], [], {})
        await until(lambda: len(set(uplinks())) == 4, 40)

    play(story, seed, FOUR_SPINES)


@every_seed
@pytest.mark.parametrize("hop", [1, 2, 4])
def test_queue_pairs_and_their_acknowledgements_leave_a_black_hole_and_come_back(seed, hop):
    async def story(cluster):
        cluster.plan(planned := cluster.paths()[0])
        data = cluster.start()
        for _ in range(3):
            cluster.start(PAIR[::-1], light=True)
        await until(lambda: cluster.reported() == [planned], 120)
        assert cluster.probers["h4"].orders == 0
        cluster.routers.holes = {hole := link_of(planned[hop])}
        cluster.shun(hole)
        ends = cluster.h0.queue_pairs, cluster.probers["h4"].queue_pairs
        await until(lambda: not any(hole in cluster.links_of(*each.values()) for each in ends), 15)
        cluster.routers.holes = set()
        cluster.shun()
        await until(lambda: cluster.h0.path_of(data) == planned, 60)

    play(story, seed)


@every_seed
def test_a_rescue_goes_before_the_moves_of_a_large_start_and_all_keep_to_the_budget(seed):
    async def story(cluster):
        cluster.plan(planned := cluster.paths()[0])
        number = cluster.start()
        await until(lambda: cluster.h0.path_of(number) == planned, 60)
        await asyncio.sleep(30)
        for src in range(8, 16):
            for dst in range(8, 16):
                for _ in range(12):
                    cluster.start((f"h{src}", f"h{dst}"))
        await asyncio.sleep(2)
        cluster.shun(drained := link_of(planned[2]))
        await until(lambda: drained not in map(link_of, cluster.h0.path_of(number)), 2)
        assert cluster.steering.mover.is_busy
        for times in cluster.routers.replied_at.values():
            assert all(bisect_right(times, at + 1) - n <= 15 for n, at in enumerate(times))
        assert cluster.routers.refused == 0

    play(story, seed)


@every_seed
def test_a_queue_pair_is_moved_back_to_its_path_when_the_routers_hash_anew(seed):
    async def story(cluster):
        cluster.plan(planned := cluster.paths()[0])
        number = cluster.start()
        await until(lambda: cluster.reported() == [planned], 90)
        while cluster.h0.path_of(number) == planned:
            cluster.routers.seed += 100
        await until(lambda: cluster.h0.path_of(number) == planned, 30)

    play(story, seed)


def test_refused_moves_are_retried_ever_more_seldom_and_what_is_left_behind_is_named():
    async def story(cluster):
        cluster.plan(planned := cluster.paths()[0])
        number, fixed = cluster.start(), cluster.start(("h8", "h12"), movable=False)
        await until(lambda: cluster.h0.path_of(number) == planned, 60)
        await asyncio.sleep(30)
        cluster.h0.refusal, cluster.h0.orders = "the NIC refused", 0
        links = link_of(planned[2]), link_of(cluster.probers["h8"].path_of(fixed)[2])
        cluster.shun(*links)
        await asyncio.sleep(100)
        assert 3 <= cluster.h0.orders == cluster.steering.mover.queue_pairs.failed <= 7
        assert cluster.reported() == [cluster.h0.path_of(number)] == [planned]
        assert {leg.refusal for leg in cluster.steering.stranded()} == {"the NIC refused", ""}
        cluster.h0.refusal = ""
        await until(lambda: len(cluster.steering.stranded()) == 1, 130)
        assert cluster.steering.queue_pairs == (1, 1)

    play(story)


def test_a_move_that_is_made_long_after_its_order_is_still_followed():
    async def story(cluster):
        number = cluster.start()
        cluster.h0.answer_s = 30
        cluster.plan(planned := next(p for p in cluster.paths() if p != cluster.h0.path_of(number)))
        await asyncio.sleep(100)
        assert cluster.reported() == [cluster.h0.path_of(number)] == [planned]
        assert [leg.headers for leg in cluster.steering.ledger.legs[PAIR]] == [
            cluster.h0.queue_pairs[number]
        ]

    play(story)


@every_seed
def test_a_move_keeps_its_port_of_the_bond(seed):
    async def story(cluster):
        numbers = [cluster.start(bond_ports=2) for _ in range(4)]

        def members():
            return [bond_member(each, 2) for each in cluster.h0.queue_pairs.values()]

        before = members()
        cluster.plan(planned := cluster.paths()[seed])
        await until(lambda: set(map(cluster.h0.path_of, numbers)) == {planned}, 90)
        assert members() == before

    play(story, seed)


def test_one_drained_cable_of_a_pair_that_probes_cannot_tell_apart_is_left_with_its_spine():
    fabric = spelled_out({"h0": "a", "h4": "b"}, "a-s a-s b-s b-s a-t a-t b-t b-t")

    async def story(cluster):
        numbers = [cluster.start() for _ in range(4)]
        await asyncio.sleep(60)
        assert len(cluster.reported()) == 8
        cluster.shun(link_of(by_s := [p[1] for p in cluster.paths()][-1]))
        spine = cluster.fabric.channels[by_s].dst
        paths = (cluster.fabric.nodes_of(cluster.h0.path_of(number)) for number in numbers)
        await asyncio.sleep(10)
        assert not any(spine in nodes for nodes in paths)

    play(story, fabric=fabric)


@pytest.mark.parametrize("obstacle", ["observing", "adaptive routing", "silence"])
def test_nothing_is_moved_where_no_port_is_known_to_help(obstacle):
    async def story(cluster):
        if obstacle == "adaptive routing":
            cluster.routers.flowlet_gaps_s = dict.fromkeys(cluster.fabric.switches, 0)
        cluster.routers.silent = set(cluster.fabric.switches if obstacle == "silence" else ())
        cluster.start()
        await asyncio.sleep(40)
        cluster.h0.orders = 0
        for path in cluster.paths():
            cluster.plan(path)
            cluster.shun(link_of(path[2]))
            await asyncio.sleep(20)
        assert cluster.h0.orders == 0

    play(story, steers=obstacle != "observing")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("way", ["data", "acknowledgements"])
def test_a_tcp_connection_leaves_a_black_hole_both_ways_with_no_new_plan_and_comes_back(seed, way):
    async def story(cluster):
        cluster.plan(planned := cluster.paths()[0])
        connection = await cluster.connect()
        await asyncio.sleep(20)
        assert not cluster.h0.told_to_reopen
        path = cluster.routers.path_of(connection if way == "data" else connection.reversed())
        cluster.routers.holes = {hole := link_of(path[1 + seed % 4])}
        cluster.shun(hole)
        connection = await cluster.reconnect(connection)
        assert now() < 35
        assert hole not in cluster.links_of(connection, connection.reversed())

        cluster.routers.holes = set()
        cluster.shun()
        if cluster.routers.path_of(connection) != planned:
            await until(lambda: cluster.h0.told_to_reopen, 20)
            connection = await cluster.reconnect(connection)
        await asyncio.sleep(60)
        assert cluster.reported() == [planned]
        assert not cluster.h0.told_to_reopen

    play(story, seed)


def test_a_listener_that_bars_probes_of_the_way_back_is_named_beside_a_bad_link():
    async def port_in_use(*_):
        return ProbeResult(outcome=ProbeResult.OUTCOME_PORT_IN_USE)

    async def story(cluster):
        cluster.probers["h4"].probe = port_in_use
        for listening, links in (5000, []), (5001, [link_of(cluster.paths()[0][1])]):
            cluster.shun(*links)
            asked = cluster.headers(TCP, PAIR, 0, listening)
            reply = await cluster.steering.ports_for(cluster.h0, asked, MOVABLE)
            assert reply.source_ports
            assert ("SO_REUSEPORT" in reply.cause) == bool(links)
            await asyncio.sleep(20)

    play(story)


def test_a_tcp_connection_that_keeps_off_a_drained_link_is_left_alone():
    async def story(cluster):
        cluster.plan(cluster.paths()[0])
        connection = await cluster.connect()
        used = cluster.links_of(connection, connection.reversed())
        cluster.shun(next(link for p in cluster.paths() if (link := link_of(p[2])) not in used))
        await asyncio.sleep(60)
        assert not cluster.h0.told_to_reopen

    play(story)


@every_seed
def test_a_new_connection_of_the_shim_keeps_even_its_idle_direction_off_a_drained_link(seed):
    async def story(cluster):
        cluster.plan(cluster.paths()[3])
        cluster.shun(drained := link_of(cluster.paths()[0][1]))
        for listening in range(5000, 5006):
            asked = cluster.headers(TCP, PAIR, 0, listening)
            (port,) = (await cluster.steering.ports_for(cluster.h0, asked)).source_ports
            connection = asked._replace(src_port=port)
            assert drained not in cluster.links_of(connection, connection.reversed())
            await asyncio.sleep(10)

    play(story, seed)


@pytest.mark.parametrize("seed", [*range(12), 40])
def test_after_any_order_of_events_the_ledger_is_true_and_nothing_is_stranded(seed):
    async def story(cluster):
        draw, steering = random.Random(seed), cluster.steering
        pairs = [(f"h{src}", f"h{dst}") for src, dst in ((0, 4), (1, 5), (4, 0), (2, 9), (8, 1))]
        for _ in range(80):
            prober, paths = cluster.probers[(pair := draw.choice(pairs))[0]], cluster.paths(pair)
            match draw.randrange(7):
                case 0 | 1:
                    cluster.start(pair, light=draw.random() < 0.3)
                case 2 if prober.queue_pairs:
                    number = draw.choice(list(prober.queue_pairs))
                    steering.closed(prober, prober.queue_pairs.pop(number))
                case 3:
                    cluster.plan(*draw.sample(paths, draw.randint(1, 3)))
                case 4:
                    cluster.routers.holes = {link_of(draw.choice(paths)[draw.randint(1, 4)])}
                    cluster.shun(*cluster.routers.holes)
                case 5:
                    prober.refusal = draw.choice(["", "the NIC refused"])
                    prober.answer_s = draw.choice([0.004, 3])
            await asyncio.sleep(draw.choice([0, 0.003, 0.3, 2]))
        for prober in cluster.probers.values():
            prober.refusal, prober.answer_s = "", 0.004
        await asyncio.sleep(200)
        real = {each for p in cluster.probers.values() for each in p.queue_pairs.values()}
        legs = [leg for legs in steering.ledger.legs.values() for leg in legs if leg.is_open]
        assert sorted(leg.headers for leg in legs) == sorted(real)
        assert all(leg.path == cluster.routers.path_of(leg.headers) for leg in legs)
        assert cluster.routers.holes.isdisjoint(cluster.links_of(*real))
        assert steering.queue_pairs == (sum(not leg.is_light for leg in legs), 0)

    play(story, seed)
