"""A rollout of hybrid forwarding, its faults and its undoing, with what each stage loses."""

import json
import time
from bisect import bisect
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from hocket.controller.forwarding.hybrid.compiler import probe_rules
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.datagrams import Pattern, numbered_traffic
from support.commands import HOCKET
from support.jobs import ring
from support.lab import link_between
from support.live import (
    in_place_of_the_daemon,
    links_down,
    path_of,
    rules_on,
    state_of,
    training,
    wait_for_alarm,
)

HYBRID = ("--forwarding", "hybrid", "--link-settle", 2)
OTHER_SPINE = {"s0": "s1", "s1": "s0"}
PATTERN = Pattern(period_s=0.01)
STREAMS = {"pinned": ("h0", "h2"), "beside": ("h1", "h4"), "afar": ("h3", "h5")}
"""The job's own pair, another that leaves its leaf, and one that does not touch that leaf."""

# A fault also takes the datagrams that were due a little earlier, and are late or queued.
_IN_FLIGHT_S = 0.5


class Stage(NamedTuple):
    lost: dict[str, int]
    sessions_dropped: int


def session_drops(network):
    """How often any BGP session has ended, counted at the spines."""
    listings = (network.vtysh(spine, "show bgp neighbors json") for spine in OTHER_SPINE)
    return sum(
        peer["connectionsDropped"] for text in listings for peer in json.loads(text).values()
    )


def set_session(network, spine, leaf, up):
    """Shut a BGP session at the spine, or open it again. The link stays up."""
    link = network.fabric.links[link_between(network, leaf, spine)]
    peer = network.routed_interface(spine, link.a_port if link.a == spine else link.b_port)
    command = f"{'no ' * up}neighbor {peer} shutdown"
    network.run(["vtysh", "-c", "configure", "-c", "router bgp", "-c", command], spine)


def spine_in_use(network):
    """The spine that carries h0's job, by the ports' counters."""
    before = network.sent_bytes()

    def busy():
        after = network.sent_bytes()
        uplinks = {spine: 2 * link_between(network, "l0", spine) for spine in OTHER_SPINE}
        sent = {spine: after[out] - before[out] for spine, out in uplinks.items()}
        return abs(sent["s0"] - sent["s1"]) > 200_000 and max(sent, key=sent.get)

    return wait_for(busy, "the job's traffic")


def tables(network):
    return {
        switch: (rules_on(network, switch), network.ofctl(switch, "dump-groups").count("group_id"))
        for switch in network.fabric.switches
    }


def roll_out(network, stages):
    """Go through `stages` while a job trains on three leaves. Returns each stage, and the tallies.

    `stages` yields the name of each stage before it carries that out.
    """
    job, starts, drops = ring("gpt", "h0 h2"), {}, []
    with ExitStack() as stack:
        stack.enter_context(training(network, job))
        tallies = {
            name: stack.enter_context(numbered_traffic(network, *ends, PATTERN))
            for name, ends in STREAMS.items()
        }
        stack.callback((daemon := Daemon(network, *HYBRID)).kill)
        daemon.forget()
        for name in stages(network, daemon, job):
            starts[name] = time.monotonic()
            time.sleep(_IN_FLIGHT_S)
            drops.append(session_drops(network))
        drops.append(session_drops(network))
    later = list(starts.values())[1:]
    lost = {
        name: Counter(bisect(later, at) for at in tally.lost_at) for name, tally in tallies.items()
    }
    return {
        name: Stage({s: lost[s][index] for s in STREAMS}, drops[index + 1] - drops[index])
        for index, name in enumerate(starts)
    }, tallies


def with_hocket(network, daemon, job):
    untouched = tables(network)

    def await_move_from(spine):
        wait_for(lambda: path_of(daemon, "gpt", "h0")[2] != spine, "a new path")
        daemon.await_installed()
        assert spine_in_use(network) == OTHER_SPINE[spine]
        return OTHER_SPINE[spine]

    def await_recovery():
        network.await_routes()
        wait_for(lambda: not links_down(daemon), "the link to settle")
        daemon.await_installed()
        return path_of(daemon, "gpt", "h0")[2]

    yield "start-up"
    daemon.start_and_connect()
    daemon.submit(job)
    spine = path_of(daemon, "gpt", "h0")[2]
    assert spine_in_use(network) == spine
    assert not [alarm for alarm in state_of(daemon).alarms if "routing" in alarm]

    yield "a move"
    network.run([*HOCKET, "drain", spine, "--controller", daemon.address])
    await_move_from(spine)
    network.run([*HOCKET, "undrain", spine, "--controller", daemon.address])
    spine, pins = await_recovery(), rules_on(network, "l0")

    yield "kill -9 and restart"
    daemon.kill()
    daemon.start_and_connect()
    assert rules_on(network, "l0") == pins
    assert state_of(daemon).switches[0].rules_written == len(probe_rules(network.fabric, "l0"))
    assert spine_in_use(network) == spine

    yield "cut"
    network.cut(cut := link_between(network, "l0", spine))
    await_move_from(spine)
    network.await_routes()

    yield "link back"
    network.restore(cut)
    spine = await_recovery()

    yield "session shut"
    set_session(network, spine, "l1", up=False)
    await_move_from(spine)
    wait_for_alarm(daemon, f"routing does not use {spine}:2 - l1")

    yield "session back"
    set_session(network, spine, "l1", up=True)
    spine = await_recovery()

    yield "kill -9 and cut"
    daemon.kill()
    network.cut(cut := link_between(network, "l0", spine))
    network.await_routes()
    assert rules_on(network, "l0", "priority=1000")
    network.restore(cut)
    network.await_routes()

    yield "removal"
    code, output, _ = in_place_of_the_daemon(network, "remove-rules", daemon.fabric_path)
    assert (code, output.split()[-2:]) == (0, ["5", "switches"])
    assert (left := tables(network)) == untouched, left
    spine_in_use(network)
