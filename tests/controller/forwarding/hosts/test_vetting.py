"""Probes of routers as they really answer and choose, on the seeded model."""

import asyncio

import pytest

from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from hocket.topology.fabric import link_of
from hocket.topology.replies import NO_HOST_LIMIT, HostLimit
from support.fabrics import generated
from support.probed_pair import CLASS, PAIR, Scene

FAT_TREE = generated("fat-tree", k=4)
TWO_CABLES = generated("leaf-spine", leaves=2, spines=3, hosts_per_leaf=4, parallel_links=2)
every_seed = pytest.mark.parametrize("seed", range(4))


@pytest.mark.parametrize("protocol", [UDP, TCP])
@pytest.mark.parametrize("numbered", [False, True])
def test_parallel_cables_are_steered_as_far_as_the_spine_and_none_is_named(numbered, protocol):
    scene = Scene(TWO_CABLES, numbered=numbered)
    scene.routers.answer_from_loopbacks = True

    async def story():
        for planned in scene.paths:
            scene.plan(planned)
            headers, switches = await scene.open(protocol), scene.fabric.nodes_of(planned)
            await asyncio.sleep(15)
            alike = [path for path in scene.paths if scene.fabric.nodes_of(path) == switches]
            assert scene.taken(headers) in alike
            assert sorted(scene.reported()[headers]) == sorted(alike)
            assert len(alike) == 4
            assert not scene.steering.ledger.unsettled
            scene.close(headers)
        assert not scene.incidents()

    scene.play(story)


@every_seed
def test_a_bundle_with_one_sound_cable_is_not_taken_for_lost(seed):
    scene = Scene(
        generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=4, parallel_links=4), seed
    )
    scene.routers.set_down(scene.fabric.links_between("l0", "s0")[:3])

    async def story():
        addresses = [scene.fabric.hosts[host].address for host in PAIR]
        for port in range(50_000, 50_500):
            await scene.tracer.trace(scene.probers[0], PAIR, FiveTuple(UDP, *addresses, port, 4791))
            assert not scene.tracer.reach.unreached_links(asyncio.get_running_loop().time())

    scene.play(story)


@every_seed
@pytest.mark.parametrize("routers", [("e0-0", "a0-0", "a0-1"), ("a0-0", "a0-1")])
def test_where_routers_hash_on_the_queue_pair_each_is_probed_with_its_own_number(routers, seed):
    scene = Scene(FAT_TREE, seed)
    scene.routers.by_queue_pair = set(routers)

    async def story():
        for planned in scene.paths * 3:
            scene.plan(planned)
            headers = await scene.open()
            assert scene.taken(headers) == planned
            assert await scene.ever_reported(30)
            assert scene.reported() == {headers: [planned]}
            scene.close(headers)
        assert scene.incidents() == {"queue_pair_hashing": tuple(sorted(routers))}
        await scene.open(gives_number=False)
        assert not await scene.ever_reported(30)

    scene.play(story)


def test_where_they_do_not_one_queue_pairs_traces_serve_the_next():
    scene = Scene(FAT_TREE)

    async def story():
        scene.plan(scene.paths[-1])
        first = await scene.open()
        assert await scene.ever_reported(8)
        scene.close(first)
        before = scene.tracer.sent
        assert await scene.open() == first
        assert scene.tracer.sent == before

    scene.play(story)


@every_seed
@pytest.mark.parametrize("gap_s", [0.0, 0.05])
@pytest.mark.parametrize(
    ("routers", "protocol"), [(("e0-0",), UDP), (("e0-0",), TCP), (("a0-0", "a0-1"), UDP)]
)
def test_no_path_is_ever_reported_through_an_adaptive_router(routers, protocol, gap_s, seed):
    scene = Scene(FAT_TREE, seed)
    scene.routers.flowlet_gaps_s = dict.fromkeys(routers, gap_s)

    async def story():
        scene.plan(scene.paths[0])
        await scene.open(protocol)
        assert not await scene.ever_reported(90)
        assert scene.incidents().keys() == {"adaptive_routing"}
        assert set(scene.incidents()["adaptive_routing"]) <= set(routers)
        assert not scene.steering.following.path_changes
        assert not scene.tracer.reach.unreached_links(90.0)
        began_s = asyncio.get_running_loop().time()
        await scene.open(protocol)
        assert asyncio.get_running_loop().time() == began_s
        assert "for each packet or flowlet" in scene.cause

    scene.play(story)


@every_seed
def test_adaptive_routing_for_one_class_is_noticed_when_it_begins_and_when_it_ends(seed):
    scene = Scene(FAT_TREE, seed)
    scene.routers.adaptive_class = CLASS

    async def story():
        opened = [await scene.open() for _ in range(4)]
        assert await scene.ever_reported(30)
        scene.routers.flowlet_gaps_s = {"e0-0": 0.0}
        await asyncio.sleep(60)
        assert scene.incidents() == {"adaptive_routing": ("e0-0",)}
        assert not await scene.ever_reported(60)
        scene.routers.flowlet_gaps_s = {}
        assert await scene.ever_reported(120)
        assert scene.reported() == {headers: [scene.taken(headers)] for headers in opened}
        assert not scene.incidents()

    scene.play(story)


@every_seed
@pytest.mark.parametrize("cut_after_s", [2.3, 2.7, 3.1])
def test_a_link_that_fails_and_returns_during_vetting_is_not_taken_for_either(cut_after_s, seed):
    scene = Scene(FAT_TREE, seed)

    async def story():
        headers = await scene.open()
        for pause_s, down in ((cut_after_s, [link_of(scene.paths[0][1])]), (1.0, [])):
            await asyncio.sleep(pause_s)
            scene.routers.set_down(down)
        await asyncio.sleep(40)
        assert not scene.incidents()
        assert scene.reported() == {headers: [scene.taken(headers)]}

    scene.play(story)


@pytest.mark.parametrize("fabric", [FAT_TREE, TWO_CABLES])
def test_an_overlay_is_named_and_left_alone_until_it_is_looked_at_again(fabric):
    scene = Scene(fabric)
    scene.routers.has_overlay = True

    async def story():
        headers = await scene.open()
        assert not await scene.ever_reported(200)
        assert scene.incidents() == {"overlay": tuple(map(scene.fabric.edge_of, PAIR))}
        assert scene.tracer.sent == 2
        assert scene.tracer.cannot_steer(PAIR) == "an overlay hides the path"
        scene.routers.has_overlay = False
        assert await scene.ever_reported(150)
        assert scene.taken(headers) in scene.reported()[headers]
        assert not scene.incidents()

    scene.play(story)


@every_seed
@pytest.mark.parametrize("keeps_to_it", [True, False])
def test_routers_with_linuxs_limit_refuse_no_probe_under_the_default(keeps_to_it, seed):
    scene = Scene(
        FAT_TREE, seed, host_limit=HostLimit(1.0).for_agents() if keeps_to_it else NO_HOST_LIMIT
    )
    scene.routers.replies_per_host = 1.0

    async def story():
        scene.plan(planned := scene.paths[1])
        opened = await asyncio.gather(*(scene.open() for _ in range(2)))
        await asyncio.sleep(90)
        if keeps_to_it:
            assert scene.reported() == {headers: [planned] for headers in opened}

    scene.play(story)
    assert (scene.routers.refused == 0) == keeps_to_it


@every_seed
def test_an_adaptive_leaf_is_found_though_hardly_any_trace_through_it_holds_together(seed):
    scene = Scene(generated("fat-tree", k=16), seed, pair=("h0", "h1000"))
    scene.routers.flowlet_gaps_s = {"e0-0": 0.0}

    async def story():
        await scene.open(TCP)
        assert not await scene.ever_reported(10)
        assert scene.incidents() == {"adaptive_routing": ("e0-0",)}

    scene.play(story)
