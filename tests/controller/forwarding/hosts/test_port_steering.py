"""Choosing ports by probes, against a seeded model of routers that hash."""

import asyncio
from bisect import bisect_right
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import combinations, count

import pytest

from hocket.controller.forwarding.hosts.reach import EVIDENCE_S
from hocket.controller.forwarding.hosts.steering import WAITS_A_JOB, PortSteering
from hocket.controller.jobs.connections import directions_of
from hocket.controller.tasks import running
from hocket.emulation.addressing import with_routed_addresses
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.proto.framing import Traits
from hocket.routing.plan import Flow, PathShare
from hocket.topology.fabric import link_of
from hocket.topology.paths import Paths
from support import hashing_routers
from support.bonds import bond_member
from support.fabrics import generated, spelled_out
from support.hashing_routers import HashingRouters, ModelProber, run_in_virtual_time

FAT_TREE = generated("fat-tree", k=4)
FABRICS = {
    "fat-tree": FAT_TREE,
    "leaf-spine": generated("leaf-spine", leaves=2, spines=5, hosts_per_leaf=4),
    "two ports": generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=4, dual_tor=True),
    "parallel links": spelled_out({"h0": "a", "h4": "b"}, "a-b a-b a-b"),
}
PAIR = "h0", "h4"
VETTED_S = 8
"""By then the routers on a new path have been vetted, and it is reported."""
every_seed = pytest.mark.parametrize("seed", range(4))


class Cluster:
    def __init__(self, fabric, seed, steers):
        self.fabric = with_routed_addresses(fabric, numbered=True)
        self.routers = HashingRouters(self.fabric, seed)
        self.steering = PortSteering(self.fabric, steers, 10, 20, lambda: None)
        self.probers = {host: ModelProber(self.routers, "job", host) for host in fabric.hosts}
        self._listening = count(5000)

    def paths(self, pair=PAIR):
        return list(Paths(self.fabric).between(*pair))

    def plan(self, *paths):
        nodes = self.fabric.nodes_of(paths[0])
        route = tuple(PathShare(path, 1 / len(paths)) for path in paths)
        self.steering.apply({Flow("job", nodes[0], nodes[-1]): route})

    async def open(self, transport, pair=PAIR, movable=False, port=0, bond_ports=0, **limits):
        addresses = (self.fabric.hosts[host].address for host in pair)
        dst_port = next(self._listening) if transport == "tcp" else 4791
        asked, opener = (
            FiveTuple(TCP if transport == "tcp" else UDP, *addresses, port, dst_port),
            self.probers[pair[0]],
        )
        traits = Traits(movable=movable, bond_ports=bond_ports)
        reply = await self.steering.ports_for(opener, asked, traits, **limits)
        ports, self.cause = reply.source_ports, reply.cause
        opened = [asked._replace(src_port=each) for each in ports or [port or 40000]]
        for connection in opened:
            self.steering.opened(opener, connection, traits)
        return opened

    def taken(self, connection):
        return [
            self.routers.path_of(headers)
            for headers in directions_of(self.fabric, connection).values()
        ]

    def reported(self, pair=PAIR):
        return [path for path, _ in self.steering.ledger.known_route(Flow("job", *pair)) or ()]


def play(story, seed=0, fabric=FAT_TREE, steers=True):
    async def run():
        cluster = Cluster(fabric, seed, steers)
        with ExitStack() as stack:
            for prober in cluster.probers.values():
                stack.enter_context(cluster.steering.attached(prober))
            async with running(cluster.steering.run()):
                await story(cluster)

    run_in_virtual_time(run())


@pytest.mark.parametrize("transport", ["tcp", "roce"])
@pytest.mark.parametrize("name", FABRICS)
def test_a_new_connection_takes_whichever_path_is_planned(name, transport):
    async def story(cluster):
        for path in cluster.paths():
            cluster.plan(path)
            assert cluster.steering.ledger.unsettled
            (connection,) = await cluster.open(transport)
            assert cluster.taken(connection)[0] == path
            await asyncio.sleep(25)
            assert cluster.reported() == [path]
            assert not cluster.steering.ledger.unsettled
            cluster.steering.closed(cluster.probers["h0"], connection)

    play(story, fabric=FABRICS[name])


@every_seed
def test_one_tcp_port_is_found_that_suits_both_directions(seed):
    async def story(cluster):
        there, back = cluster.paths()[1], cluster.paths(PAIR[::-1])[2]
        cluster.plan(there)
        cluster.plan(back)
        assert cluster.taken(*await cluster.open("tcp")) == [there, back]

    play(story, seed)


def test_a_split_route_gets_a_connection_on_each_path():
    async def story(cluster):
        cluster.plan(*cluster.paths()[1:])
        opened = await cluster.open("tcp", movable=True)
        assert sorted(cluster.taken(each)[0] for each in opened) == sorted(cluster.paths()[1:])

    play(story)


@every_seed
def test_with_no_plan_queue_pairs_are_spread_evenly(seed):
    async def story(cluster):
        taken = [cluster.taken(*await cluster.open("roce"))[0] for _ in range(4)]
        assert sorted(taken) == sorted(cluster.paths())

    play(story, seed)


@every_seed
def test_a_planned_path_is_given_up_for_a_free_one_if_a_stray_holds_it(seed):
    async def story(cluster):
        cluster.probers["h1"].job = "other"
        (stray,) = cluster.taken(*await cluster.open("roce", ("h1", "h5")))
        cluster.plan(next(path for path in cluster.paths() if path[1:-1] == stray[1:-1]))
        (path,) = cluster.taken(*await cluster.open("roce"))
        assert set(path).isdisjoint(stray)
        await asyncio.sleep(2 * VETTED_S)  # The two pairs vet their routers in turn.
        assert not cluster.steering.ledger.unsettled

    play(story, seed)


def test_nothing_is_probed_where_there_is_no_choice_or_no_traffic_or_a_fresh_trace():
    async def story(cluster):
        tracer = cluster.steering.tracer
        await cluster.open("roce", ("h0", "h1"))
        assert tracer.sent == 0
        cluster.plan(cluster.paths()[3])
        await cluster.open("tcp", ("h0", "h9"))
        assert tracer.sent == 0
        (first,) = await cluster.open("roce")
        assert {cluster.fabric.tiers[router] for router in cluster.routers.replied_at} == {2, 3}
        cluster.steering.closed(cluster.probers["h0"], first)
        sent = tracer.sent
        assert await cluster.open("roce") == [first]
        assert tracer.sent == sent

    play(story)


def test_a_queue_pair_is_probed_and_counts_as_load_though_the_plan_has_no_flow_for_it():
    async def story(cluster):
        cluster.plan(cluster.paths(("h8", "h12"))[0])
        (first,) = cluster.taken(*await cluster.open("roce"))
        await asyncio.sleep(VETTED_S)
        assert cluster.reported() == [first]
        (second,) = cluster.taken(*await cluster.open("roce", ("h1", "h5")))
        assert set(first).isdisjoint(second)

    play(story)


def now():
    return asyncio.get_running_loop().time()


@pytest.mark.parametrize("has_one_name", [True, False])
def test_the_waits_of_a_whole_job_are_bounded_however_many_nics_connect_in_turn(
    has_one_name, monkeypatch
):
    async def story(cluster):
        for host, prober in cluster.probers.items():
            prober.job = "job" if has_one_name else f"job-{host}"
        monkeypatch.setattr(hashing_routers, "ROUND_TRIP_S", 8)
        for host in range(0, 5 * 48, 5):
            await cluster.open("roce", (f"h{host % 16}", f"h{(host + 5) % 16}"))
        assert now() == pytest.approx(WAITS_A_JOB * cluster.steering.wait_s, abs=0.1)
        assert cluster.cause == "the job has waited for probes as long as it may"
        await asyncio.sleep(1000)
        await cluster.open("roce", ("h2", "h9"))
        assert cluster.reported(("h2", "h9"))

    play(story)


def test_a_request_that_cannot_wait_gets_the_best_port_found_in_its_time():
    async def story(cluster):
        cluster.plan(planned := cluster.paths()[0])
        cluster.routers.set_down([link_of(planned[2])])
        (connection,) = await cluster.open("roce", within_s=0.3)
        assert now() == pytest.approx(0.3)
        await asyncio.sleep(VETTED_S)
        assert cluster.reported() == cluster.taken(connection)

    play(story)


def test_tcp_ports_are_sought_only_where_the_senders_kernel_would_give_them():
    async def story(cluster):
        cluster.probers["h0"].tcp_ports = [range(2000, 2003), range(3000, 3002)]
        opened = [(await cluster.open("tcp"))[0].src_port for _ in range(5)]
        assert sorted(opened) == [2000, 2001, 2002, 3000, 3001]

    play(story)


@every_seed
def test_a_pairs_queue_pairs_use_both_ports_of_a_bond_and_still_take_the_plan(seed):
    async def story(cluster):
        cluster.plan(planned := cluster.paths()[seed])
        for _ in range(3):
            opened = [(await cluster.open("roce", bond_ports=2))[0] for _ in range(2)]
            assert {bond_member(each, 2) for each in opened} == {0, 1}
            assert [cluster.taken(each) for each in opened] == [[planned]] * 2

    play(story, seed)


def test_a_job_that_runs_again_is_probed_only_where_it_sent_before():
    async def story(cluster):
        pairs = [PAIR, ("h4", "h8"), ("h8", "h0")]
        for pair in pairs:
            cluster.plan(cluster.paths(pair)[0])
        cluster.steering.apply({Flow("job", *pair): None for pair in pairs})
        await cluster.open("tcp", ("h4", "h0"), movable=True)
        assert cluster.steering.tracer.sent == 0
        await cluster.open("roce")
        assert cluster.steering.ledger.busy_legs(PAIR)[0].path

    play(story)


@every_seed
def test_no_router_is_asked_for_more_than_its_budget_by_all_agents_together(seed):
    async def story(cluster):
        pairs = [(f"h{n}", f"h{(n + step) % 16}") for n in range(16) for step in (4, 8)]
        for pair in pairs:
            cluster.plan(cluster.paths(pair)[0])
        await asyncio.gather(*(cluster.open("tcp", pair) for pair in pairs))
        await asyncio.sleep(30)
        for window_s, most in (0.01, 5), (1, 15), (5, 55):
            busiest = max(
                bisect_right(times, at + window_s) - index
                for times in cluster.routers.replied_at.values()
                for index, at in enumerate(times)
            )
            assert most / 2 < busiest <= most

    play(story, seed)


def test_silent_routers_leave_connections_to_hashing_with_little_delay():
    async def story(cluster):
        cluster.routers.silent = set(cluster.fabric.switches)
        cluster.plan(cluster.paths()[0])
        for _ in range(5):
            assert [each.src_port for each in await cluster.open("tcp", movable=True)] == [40000]
            assert cluster.cause == "the routers do not answer probes"
        assert asyncio.get_running_loop().time() < 2
        await asyncio.sleep(60)
        assert not cluster.reported()
        assert cluster.steering.ledger.unsettled
        assert "does not answer" in cluster.steering.tracer.failures[PAIR]
        assert not cluster.probers["h0"].told_to_reopen

        cluster.routers.silent = set()
        await asyncio.sleep(15)
        assert cluster.probers["h0"].told_to_reopen

    play(story)


@every_seed
@pytest.mark.parametrize("change", ["cut", "new hash"])
@pytest.mark.parametrize(("transport", "raw"), [("tcp", False), ("tcp", True), ("roce", False)])
def test_a_change_of_routing_is_noticed_and_no_wrong_path_stays_reported(
    transport, raw, change, seed
):
    async def story(cluster):
        cluster.probers["h0"].has_raw_sockets = raw
        cluster.plan(planned := cluster.paths()[0])
        (connection,) = await cluster.open(transport)
        await asyncio.sleep(VETTED_S)
        while cluster.taken(connection)[0] == planned:
            if change == "cut":
                cluster.routers.set_down([link_of(planned[3])])
            else:
                cluster.routers.seed += 100
        await asyncio.sleep(12)
        assert cluster.steering.following.path_changes == 1
        is_traced = raw or transport == "roce"
        assert cluster.reported() == (cluster.taken(connection)[:1] if is_traced else [])

    play(story, seed)


@every_seed
def test_after_a_cut_a_movable_connection_is_reopened_once_on_a_path_that_works(seed):
    async def story(cluster):
        opener = cluster.probers["h0"]
        cluster.plan(planned := cluster.paths()[0])
        (connection,) = await cluster.open("tcp", movable=True)
        await asyncio.sleep(5)
        cluster.routers.set_down([link_of(planned[2])])
        await asyncio.sleep(12)
        assert opener.told_to_reopen == {connection.dst_address}
        opener.told_to_reopen.clear()
        cluster.steering.closed(opener, connection)
        (connection,) = await cluster.open("tcp", movable=True)
        assert asyncio.get_running_loop().time() < 30
        await asyncio.sleep(100)
        assert cluster.reported() == cluster.taken(connection)[:1]
        assert not opener.told_to_reopen

    play(story, seed)


def test_observing_traces_the_senders_own_ports_and_asks_for_no_change():
    async def story(cluster):
        (tcp,) = await cluster.open("tcp", port=33333)
        (roce,) = await cluster.open("roce", ("h1", "h9"))
        (movable,) = await cluster.open("tcp", ("h2", "h12"), movable=True, port=33334)
        await asyncio.sleep(30)
        assert (tcp.src_port, roce.src_port, movable.src_port) == (33333, 40000, 33334)
        assert cluster.reported() + cluster.reported(PAIR[::-1]) == cluster.taken(tcp)
        assert cluster.reported(("h1", "h9")) == cluster.taken(roce)
        cluster.routers.seed += 1
        await asyncio.sleep(30)
        assert not any(prober.told_to_reopen for prober in cluster.probers.values())

    play(story, steers=False)


def test_a_nic_with_many_peers_waits_for_only_a_few_of_them():
    async def story(cluster):
        cluster.steering.wait_s = 0.2
        cluster.plan(cluster.paths()[0])
        cluster.plan(cluster.paths(PAIR[::-1])[0])
        for _ in range(100):
            await cluster.open("tcp")
        assert 0.7 < asyncio.get_running_loop().time() < 1.1

    play(story)


def test_with_raw_sockets_an_observed_connection_does_not_wait_and_is_traced_once_open():
    async def story(cluster):
        for prober in cluster.probers.values():
            prober.has_raw_sockets = True
        (connection,) = await cluster.open("tcp", port=33333)
        assert cluster.steering.tracer.sent == 0
        await asyncio.sleep(VETTED_S)
        assert cluster.reported() + cluster.reported(PAIR[::-1]) == cluster.taken(connection)

    play(story, steers=False)


@every_seed
@pytest.mark.parametrize("within_s", [20, 0.7], ids=["blocking", "non-blocking"])
def test_gloo_jobs_with_no_plan_get_their_rings_kept_apart(seed, within_s):
    jobs = {"a": ["h0", "h4", "h8", "h12"], "b": ["h1", "h5", "h9", "h13"]}

    async def story(cluster):
        for job, hosts in jobs.items():
            for rank, host in enumerate(hosts):
                cluster.probers[host].job, cluster.probers[host].ranks = job, {(rank, len(hosts))}
        to_stores = [(host, hosts[0]) for hosts in jobs.values() for host in hosts[1:]]
        connect = partial(cluster.open, "tcp", within_s=within_s)
        await asyncio.gather(*map(connect, to_stores))
        meshes = [pair for hosts in jobs.values() for pair in combinations(hosts, 2)]
        opened = await asyncio.gather(*map(connect, meshes))
        path_of = {
            pair: cluster.routers.path_of(headers)
            for (connection,) in opened
            for pair, headers in directions_of(cluster.fabric, connection).items()
        }
        rings = [path_of[hosts[r], hosts[r - 1]] for hosts in jobs.values() for r in range(4)]
        assert max(Counter(hop for path in rings for hop in path).values()) == 1

    play(story, seed)


def test_a_connection_with_no_plan_keeps_off_a_drained_link():
    async def story(cluster):
        drained = link_of(cluster.paths()[0][1])
        cluster.steering.set_links([drained], [drained], {})
        for _ in range(4):
            assert drained not in map(link_of, cluster.taken(*await cluster.open("roce"))[0])

    play(story)


@every_seed
@pytest.mark.parametrize("hop", [1, 2, 3, 4])
def test_a_link_that_no_port_reaches_is_named_until_one_does(hop, seed):
    async def story(cluster):
        def unreached():
            return cluster.steering.tracer.reach.unreached_links(asyncio.get_running_loop().time())

        async def connect(pair, path):
            cluster.plan(path)
            cluster.steering.closed(cluster.probers[pair[0]], *await cluster.open("tcp", pair))

        planned = cluster.paths()[0]
        cluster.routers.set_down([cut := link_of(planned[hop])])
        await connect(PAIR, planned)
        # From one pair's probes alone, either link of the missing branch may be the one.
        (blamed,) = unreached()
        assert blamed in {cut, link_of(planned[5 - hop])}
        for pair in ("h0", "h8"), ("h8", "h4"):
            for path in cluster.paths(pair):
                await connect(pair, path)
        assert unreached() == {cut}

        await cluster.open("roce")
        await asyncio.sleep(2 * EVIDENCE_S)
        assert unreached() == {cut}
        cluster.routers.set_down([])
        await asyncio.sleep(EVIDENCE_S / 3)
        assert not unreached()

    play(story, seed)
