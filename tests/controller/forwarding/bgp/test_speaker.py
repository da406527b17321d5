"""The daemon with a real gobgpd, and scripted switches on loopback."""

import asyncio
import signal
import subprocess
import sys
import time

import pytest

from hocket.controller.forwarding.bgp import guard
from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.settings import Settings
from hocket.emulation.addressing import with_routed_addresses
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import FinishJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest, TraceRequest
from support.bgp_peers import scripted_peers
from support.daemons import LocalDaemon
from support.jobs import ring_request
from support.lab import leaf_spine

FABRIC = with_routed_addresses(leaf_spine(leaves=3, spines=3))
BEACONS = Beacons(FABRIC, Settings().bgp_beacons)


def uplink(leaf, spine):
    return next(out for out in BEACONS.uplinks[leaf] if FABRIC.channels[out].dst == spine)


def by_way_of(leaf, host, *spines):
    next_hops = BEACONS.next_hops([uplink(leaf, spine) for spine in spines], host)
    return {FABRIC.hosts[host].address: set(next_hops)}


@pytest.mark.gobgp
@pytest.mark.slow
async def test_each_switch_gets_its_own_routes_through_a_cut_stale_lines_and_a_drain(tmp_path):
    async with scripted_peers(FABRIC) as (peers, places):
        flags = {"forwarding": "bgp", "bgp_switches": places, "insecure": True}
        daemon, loop = LocalDaemon(tmp_path, FABRIC, **flags), asyncio.get_running_loop()
        await asyncio.to_thread(live_through_faults, daemon, peers, loop.call_soon_threadsafe)


def live_through_faults(daemon, peers, have):
    def held():
        return {name: peer.routes() for name, peer in peers.items() if peer.paths}

    def spine_from(host):
        return next(f.paths[0].nodes[2] for f in daemon.job("gpt").flows if f.src == host)

    def is_as_planned():
        there, back = spine_from("h0"), spine_from("h2")
        return held() == {"l0": by_way_of("l0", "h2", there), "l1": by_way_of("l1", "h0", back)}

    def incidents():
        return {incident.id for incident in daemon.state().incidents}

    with daemon:
        # GoBGP dials each peer after a delay of its own, and the job needs only the leaves.
        wait_for(lambda: all(each.in_sync for each in daemon.state().switches), "every session", 60)
        request = ring_request("gpt", "h0 h2")
        request.wait_seconds = 50
        daemon.call("SubmitJob", request)
        assert daemon.job("gpt").installed
        wait_for(is_as_planned, "the routes")
        assert {s.name: s.rules for s in daemon.state().switches if s.rules} == {"l0": 1, "l1": 1}

        spine = spine_from("h0")
        sign = BEACONS.sign_of(uplink("l1", spine) ^ 1)
        have(peers[spine].withdraw, sign)
        wait_for(lambda: spine_from("h0") != spine and is_as_planned(), "a way round the cut")
        assert [{link.a, link.b} for link in daemon.state().links_down] == [{"l1", spine}]
        have(peers[spine].announce, sign)
        wait_for(lambda: not daemon.state().links_down, "the link to return")

        peers["l2"].stamp += 1
        have(peers["l2"].announce)
        wait_for(lambda: not held() and "switch_rejected/l2" in incidents(), "stale lines to show")
        assert not daemon.job("gpt").installed
        peers["l2"].stamp -= 1
        have(peers["l2"].announce)
        wait_for(is_as_planned, "the routes to return")

        (journey,) = daemon.call("Trace", TraceRequest(src="h0", dst="h2")).journeys
        assert journey.path.nodes[2] == spine_from("h0")

        daemon.call("FinishJob", FinishJobRequest(job="gpt"))
        wait_for(lambda: not held(), "the routes to go with their job")

        request = ring_request("unknown", "h0 h4")
        request.ClearField("profile")
        daemon.call("SubmitJob", request)
        daemon.call("Drain", DrainRequest(target=["l0", "s1"]))
        around = {"l0": by_way_of("l0", "h4", "s0", "s2"), "l2": by_way_of("l2", "h0", "s0", "s2")}
        wait_for(lambda: held() == around, "a job with no plan to keep off the drained link")

        daemon.call("SubmitJob", ring_request("known", "h1 h3 h5 h2"))
        others = {FABRIC.hosts[host].address for host in ("h2", "h3", "h4", "h5")}
        wait_for(lambda: held()["l0"].keys() == others, "routes beyond the profile's pairs")
    wait_for(lambda: not any(peer.writer for peer in peers.values()), "the sessions to end")


@pytest.mark.parametrize("fate", ["falls silent", "ends", "is killed with the guard"])
def test_the_guard_ends_the_speaker_when_the_daemon(fate, tmp_path):
    patience_s = 2 if fate == "falls silent" else 600
    command = [sys.executable, "-I", "-S", guard.__file__, str(patience_s), str(tmp_path)]
    speaker = ["sh", "-c", "echo started; exec sleep 60"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, *speaker], **pipes) as process:
        assert process.stdout.readline() == b"started\n"
        began = time.monotonic()
        if fate == "ends":
            process.stdin.close()
        elif fate == "is killed with the guard":
            process.send_signal(signal.SIGKILL)
        assert process.stdout.read() == b""  # The speaker held it open.
        assert time.monotonic() - began < 30
    assert tmp_path.exists() == (fate == "is killed with the guard")
