"""Probes through a model of one switch's routing."""

from zlib import crc32

import pytest
from os_ken.lib.packet import ipv4, packet, packet_utils, udp

from hocket.controller.forwarding.hybrid.route_checks import (
    MISSES_ALLOWED,
    PROBE_PORT,
    Entrance,
    RouteChecks,
)
from hocket.emulation.addressing import with_routed_addresses
from support.lab import fat_tree, leaf_spine

ENTRANCES = {port: Entrance(b"\6\0\0\0\0\1", f"10.9.0.{port}") for port in range(1, 5)}
TREE = with_routed_addresses(fat_tree())
PARALLEL = with_routed_addresses(leaf_spine(parallel_links=2))


def headers_of(frame):
    parsed = packet.Packet(frame)
    return parsed.get_protocol(ipv4.ipv4), parsed.get_protocol(udp.udp)


def run_rounds(checks, route, rounds=MISSES_ALLOWED + 1):
    """Returns the unused ports, and how many probes the last round sent."""
    for _ in range(rounds):
        sent = [frame for port in checks.below for _, frame in checks.next_round(port, ENTRANCES)]
        for frame in sent:
            ip, datagram = headers_of(frame)
            if ports := route(ip.dst):
                choice = crc32(f"{ip.src} {ip.dst} {datagram.src_port}".encode()) % len(ports)
                checks.on_frame(ports[choice], frame)
    return [port for port in checks.below if checks.is_unused(port)], len(sent)


def leaves_routing(checks, shut=()):
    def route(address):
        (host,) = (name for name, each in PARALLEL.hosts.items() if each.address == address)
        ports = (port for port, leaf in checks.below.items() if leaf in PARALLEL.edges_of(host))
        return [port for port in ports if port not in shut]

    return route


def test_a_probe_is_a_sound_datagram_for_a_declared_host_below_the_link():
    checks = RouteChecks(TREE, "c0")
    for port, below in checks.below.items():
        ((in_port, frame),) = checks.next_round(port, ENTRANCES)
        ip, datagram = headers_of(frame)
        pod = [name for name in TREE.hosts if f"a{TREE.edges_of(name)[0][1]}-0" == below]
        assert in_port != port
        assert ip.dst in {TREE.hosts[name].address for name in pod}
        assert (ip.src, ip.ttl) == (ENTRANCES[in_port].neighbour_address, 2)
        assert (datagram.dst_port, ip.total_length) == (PROBE_PORT, len(frame) - 14)
        assert packet_utils.checksum(frame[14:34]) == 0


@pytest.mark.parametrize("shut", [1, 2, 3, 4])
def test_of_parallel_links_only_the_one_that_routing_has_left_is_unused(shut):
    checks = RouteChecks(PARALLEL, "s0")
    assert run_rounds(checks, leaves_routing(checks)) == ([], 4)
    assert run_rounds(checks, leaves_routing(checks, [shut]), MISSES_ALLOWED)[0] == []
    assert run_rounds(checks, leaves_routing(checks, [shut]), 1)[0] == [shut]
    assert run_rounds(checks, leaves_routing(checks, [shut]))[1] <= 6
    assert run_rounds(checks, leaves_routing(checks), rounds=10) == ([], 4)


@pytest.mark.parametrize("gone", PARALLEL.hosts.values(), ids=PARALLEL.hosts)
def test_a_host_whose_route_is_withdrawn_takes_no_link_with_it(gone):
    route = leaves_routing(checks := RouteChecks(PARALLEL, "s0"))
    run_rounds(checks, route)
    assert run_rounds(checks, lambda to: to != gone.address and route(to)) == ([], 4)


def test_nothing_but_a_links_own_probe_counts_for_it():
    checks = RouteChecks(TREE, "c0")
    ((_, frame),) = checks.next_round(1, ENTRANCES)
    assert not RouteChecks(TREE, "c1").on_frame(1, frame)
    assert not any(
        (checks.on_frame(2, frame), checks.on_frame(1, frame[:-1]), checks.on_frame(1, bytes(100)))
    )
    assert checks.on_frame(1, frame)
