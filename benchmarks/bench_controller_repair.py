"""What the real daemon takes to start, and to repair a cut downlink, on scripted switches.

A repair is timed from the switches' report of the cut. It is complete when they have been sent all
of the new base layer, and every pin that led into the dead link has gone. The baseline compiles
every table again with the same compiler, and sends nothing. Name cases to run only those.
"""

import asyncio
import json
import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path
from statistics import median

from processes import cpu_s, free_address, memory_mb, server
from scripted_fabric import PAIR_PRIORITY, ScriptedFabric

from hocket.controller.api.client import connect
from hocket.controller.api.messages import submit_request
from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest
from hocket.routing.router import RoutingOptions, route
from hocket.topology.document import fabric_from_document
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile

# Each is a fat-tree's k, its hosts an edge switch, and the ranks of an all-to-all.
CASES = {"16": (4, 2, 0), "1024": (16, 8, 0), "8192": (32, 16, 0), "384": (8, 12, 256)}
CUTS = 5
RULE_BUDGET = 1_000_000


@contextmanager
def daemon(description, *flags):
    api, openflow = free_address(), free_address()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fabric.json").write_text(json.dumps(description))
        arguments = ["-m", "hocket.cli", "serve", f"{folder}/fabric.json", "--listen", api]
        arguments += ["--openflow", openflow, "--store", f"{folder}/hocket.db", "--http", "off"]
        arguments += ["--rule-budget", str(RULE_BUDGET), "--policy", "least-loaded", *flags]
        with server(arguments, api) as pid, connect(api) as stub:
            yield pid, stub, openflow


async def installed(stub):
    request = AwaitInstalledRequest(wait_seconds=30)
    while not (await asyncio.to_thread(stub.AwaitInstalled, request)).installed:
        pass


def recompiling_ms(fabric, link, jobs):
    routes = dict(route(fabric, jobs, RoutingOptions("least-loaded")).routes) if jobs else {}
    started = time.process_time()
    compiler = Compiler(fabric, down=frozenset([link]))
    compiler.set_routes(routes)
    compiler.compile_some(len(routes))
    return 1000 * (time.process_time() - started)


def pins_into(switches, edge):
    """The other edge switches' pins towards this one, by way of the first aggregation switches."""
    fabric = switches.fabric
    addresses = {IPv4Address(fabric.hosts[host].address).packed for host in fabric.hosts_at[edge]}
    return {
        (other, key)
        for other in fabric.hosts_at.keys() - {edge}
        for out in fabric.outgoing[other]
        if fabric.channels[out].dst.endswith("-0")
        for key in switches.switches[other].pins_by(fabric.channels[out].src_port, addresses)
    }


async def time_a_cut(switches, stub, pid, edge, link):
    """Return the milliseconds to the first rule and to the last, and the daemon's CPU for each."""

    def clocks_ms():
        on_cpu_ns = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        return 1000 * time.monotonic(), on_cpu_ns / 1e6

    def on_rules(switch, keys):
        mended = broken.intersection((switch, key) for key in keys) if broken else ()
        broken.difference_update(mended)
        if mended or min(keys) < PAIR_PRIORITY:
            times.append(clocks_ms())

    broken, times, switches.on_rules = pins_into(switches, edge), [], on_rules
    cut = clocks_ms()
    switches.set_link(link, up=False)
    await asyncio.sleep(1.0)
    await installed(stub)
    assert not broken
    first, last = times[0], times[-1]
    switches.on_rules = lambda switch, keys: None
    switches.set_link(link, up=True)
    await asyncio.sleep(0.5)
    await installed(stub)
    return [end[clock] - cut[clock] for clock in (0, 1) for end in (first, last)]


async def run_case(k, hosts_per_edge, ranks):
    description = {"kind": "fat-tree", "k": k, "hosts_per_edge": hosts_per_edge}
    fabric = fabric_from_document(description)
    switches, jobs, cuts = ScriptedFabric(fabric), [], []
    with daemon(description) as (pid, stub, openflow):
        serving_s = cpu_s(pid)
        await switches.connect(openflow)
        await installed(stub)
        print(
            f"{len(fabric.hosts):,} hosts: {serving_s:.1f} CPU s until it serves, "
            f"{cpu_s(pid):.1f} until {switches.rules:,} rules are confirmed, "
            f"{memory_mb(pid):.0f} MB"
        )
        if ranks:
            hosts, base_rules, before_s = list(fabric.hosts), switches.rules, cpu_s(pid)
            chosen = tuple(hosts[rank * len(hosts) // ranks] for rank in range(ranks))
            profile = Profile(ranks, (Compute(0.3), Collective("all_to_all", 1e9)))
            jobs = [Job("experts", chosen, profile, steering="address")]
            await asyncio.to_thread(stub.SubmitJob, submit_request(jobs[0]))
            await installed(stub)
            print(
                f"  an all-to-all of {ranks} ranks adds {switches.rules - base_rules:,} rules, for "
                f"{cpu_s(pid) - before_s:.1f} CPU s besides the router's"
            )
        for number in range(CUTS):
            pod = number % k
            edge = f"e{pod}-{number // k}"
            (link,) = fabric.links_between(edge, f"a{pod}-0")
            cuts.append(await time_a_cut(switches, stub, pid, edge, link))
    first, last, first_cpu, last_cpu = (
        f"{median(column):.0f} ms (worst {max(column):.0f})" for column in zip(*cuts, strict=True)
    )
    print(
        f"  a cut downlink: first rule in {first}, all in {last}\n"
        f"  the daemon's CPU meanwhile: {first_cpu}, {last_cpu}; "
        f"recompiling takes {recompiling_ms(fabric, link, jobs):,.0f} ms"
    )


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for case in sys.argv[1:] or CASES:
        asyncio.run(run_case(*CASES[case]))
