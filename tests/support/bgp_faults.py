"""Faults of links, speaker and controller under `bgp`, with the datagrams that each one loses."""

import json
import signal
import time
from bisect import bisect
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import psutil

from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.peered import CONTROLLER
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from hocket.topology.fabric import link_of
from support.etcd import Etcd
from support.fabrics import spelled_out
from support.jobs import ring

TWO_PODS = spelled_out(
    {"h0": "e0", "h1": "e1"},
    "e0-a0 e0-a1 e1-b0 e1-b1 a0-c0 a0-c1 a1-c2 a1-c3 b0-c0 b0-c1 b1-c2 b1-c3",
)
PATTERN = Pattern(period_s=0.005, size_bytes=500)
CUTS = {"uplink": 0, "far downlink": 3}
"""Each by its place among the stream's links between switches."""
SECOND_CONTROLLER = CONTROLLER + 1
HOLD_S = 4

# A fault also takes the datagrams that were due a little earlier, and are late or queued.
_IN_FLIGHT_S = 0.3


def seconds_lost(network, stages):
    """Send from h0 to h1 while `stages` yields the name of each stage and then carries it out."""
    starts = []
    with numbered_traffic(network, "h0", "h1", PATTERN) as tally:
        for name in stages:
            starts.append((time.monotonic(), name))
            time.sleep(_IN_FLIGHT_S)
    lost = Counter(starts[max(bisect(starts, (at,)) - 1, 0)][1] for at in tally.lost_at)
    return {name: lost[name] * PATTERN.period_s for _, name in starts}


def stream_path(network):
    """The channels between switches that carry the stream, by the ports' counters."""
    fabric = network.fabric

    def whole_path():
        before = network.sent_bytes()
        time.sleep(0.2)
        busy = [out for out, sent in network.sent_bytes().items() if sent - before[out] > 8000]
        onward = {fabric.channels[out].src: out for out in busy}
        path, here = [], "e0"
        while here in onward:
            path.append(onward.pop(here))
            here = fabric.channels[path[-1]].dst
        return here == "h1" and path[:-1]

    return wait_for(whole_path, "the stream to arrive")


def routes_from(network, router, controller=CONTROLLER):
    """The host routes that a router has accepted from a controller."""
    listing = network.vtysh(router, f"show bgp ipv4 unicast neighbors {controller} routes json")
    return json.loads(listing).get("routes", {})


def is_pinned(network, router="e0"):
    """Whether the router's kernel has a host route for h1."""
    address = network.fabric.hosts["h1"].address
    return bool(network.run(["ip", "route", "show", f"{address}/32"], router).stdout)


def await_plan(network, daemon):
    def is_followed():
        job = daemon.job("gpt")
        planned = [list(flow.paths[0].nodes[1:-1]) for flow in job.flows if flow.src == "h0"]
        taken = network.fabric.nodes_of(stream_path(network))
        return (
            job.installed and planned == [taken] and all(is_pinned(network, r) for r in taken[:2])
        )

    wait_for(is_followed, "the stream to take its planned path", 60)


def cutting(network, place, meanwhile=lambda: None):
    cut = link_of(stream_path(network)[place])
    network.cut(cut)
    wait_for(lambda: cut not in map(link_of, stream_path(network)), "a way round")
    meanwhile()
    yield "links return"
    network.restore(cut)
    network.await_routes()


def without_hocket(network):
    for name, place in CUTS.items():
        yield f"{name} cut, with no Hocket"
        yield from cutting(network, place)


def with_hocket(network):
    def signal_speaker(daemon, number):
        family = psutil.Process(daemon.process.pid).children(recursive=True)
        (speaker,) = (each for each in family if each.name() == "gobgpd")
        speaker.send_signal(number)

    def await_no_routes(controller):
        wait_for(lambda: not routes_from(network, "e0", controller), "the routes to go", 3 * HOLD_S)

    def await_hashing():
        wait_for(lambda: not is_pinned(network), "the route to leave the kernel", 3 * HOLD_S)

    with ExitStack() as stack:
        yield "start"
        store = ("--store", stack.enter_context(Etcd(1, spawn=network.spawn)).url())
        flags = (*store, "--store-lease", 2, "--forwarding", "bgp", "--bgp-hold", HOLD_S)
        first = stack.enter_context(Daemon(network, *flags, name="first"))
        second = Daemon(
            network, *flags, "--bgp-switches", _second_addresses(network), name="second"
        )
        stack.callback(second.kill)
        second.start(wait=False)
        first.submit(ring("gpt", "h0 h1"))
        first.await_switches()
        await_plan(network, first)
        assert not any(is_pinned(network, core) for core in ("c0", "c1", "c2", "c3")), "a leak"
        for name, place in CUTS.items():
            yield f"{name} cut"
            yield from cutting(network, place, lambda: _await_cut_known(network, first))
            wait_for(lambda: not first.state().links_down, "the link to be used again")
            await_plan(network, first)

        yield "speaker frozen"
        signal_speaker(first, signal.SIGSTOP)
        await_hashing()
        await_plan(network, first)
        assert "work_failed/BGP speaker" in {incident.id for incident in first.incidents()}
        yield "controller killed, and failover"
        first.kill()
        await_no_routes(CONTROLLER)
        wait_for(lambda: routes_from(network, "e0", SECOND_CONTROLLER), "the follower's routes")
        await_plan(network, second)
        yield "speaker killed"
        signal_speaker(second, signal.SIGKILL)
        await_hashing()
        await_plan(network, second)
        yield "controller frozen, and far downlink cut"
        second.process.send_signal(signal.SIGSTOP)
        yield from cutting(
            network, CUTS["far downlink"], lambda: await_no_routes(SECOND_CONTROLLER)
        )
        assert not is_pinned(network)


def _await_cut_known(network, daemon):
    wait_for(lambda: daemon.state().links_down, "the controller to hear of the cut")
    await_plan(network, daemon)


def admit_second_controller(network):
    """The lab's replicas share a machine, so the second dials other addresses from another."""
    network.lines = replace(network.lines, controllers=[CONTROLLER, SECOND_CONTROLLER])
    for number, (router, address) in enumerate(json.loads(_second_addresses(network)).items()):
        add = ["ip", "address", "add"]
        network.run([*add, address, "peer", SECOND_CONTROLLER, "dev", "hocket"], router)
        network.run([*add, SECOND_CONTROLLER, "peer", address, "dev", f"peer{number}"])
        network.configure(router, network.lines.setup(router))


def _second_addresses(network):
    return json.dumps({name: f"192.0.2.{n}" for n, name in enumerate(network.fabric.switches, 10)})
