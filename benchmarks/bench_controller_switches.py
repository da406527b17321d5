"""A k=16 fat-tree of 320 Open vSwitch bridges: convergence from cold, and a full replan.

The bridges have dummy ports, so they take rules as any other does but carry no traffic. The
baseline is os-ken encoding the same rules and sending them nowhere. Needs root.
"""

import json
import random
import sys
import time
from contextlib import closing

import grpc
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages

from hocket.controller.api.client import connect
from hocket.controller.api.messages import submit_request
from hocket.controller.forwarding.openflow.codec import DATAPATH
from hocket.controller.forwarding.openflow.compiler import Compiler
from hocket.emulation.network.sandbox import Sandbox
from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest, GetStateRequest
from hocket.proto.v1.operations_pb2 import DrainRequest
from hocket.topology.document import fabric_from_document
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile

DESCRIPTION = {"kind": "fat-tree", "k": 16}
FABRIC = fabric_from_document(DESCRIPTION)
RANKS = 64


def bare_rules_per_s():
    keys = [key for table in Compiler(FABRIC).desired.tables.values() for key in table]
    started = time.perf_counter()
    for key in keys:
        apply = messages.OFPInstructionActions(
            ofp.OFPIT_APPLY_ACTIONS, [messages.OFPActionGroup(1)]
        )
        match = messages.OFPMatch(**dict(key.match))
        messages.OFPFlowMod(
            DATAPATH, priority=key.priority, match=match, instructions=[apply]
        ).serialize()
    return len(keys) / (time.perf_counter() - started)


def vsctl(sandbox, arguments):
    sandbox.run(["ovs-vsctl", *arguments.split()], timeout_s=600)


def build_bridges(sandbox):
    database, socket = sandbox.folder / "conf.db", sandbox.folder / "db.sock"
    sandbox.run(["ovsdb-tool", "create", database])
    sandbox.spawn(["ovsdb-server", database, f"--remote=punix:{socket}"])
    vsctl(sandbox, "--retry --no-wait init")
    for name, switch in FABRIC.switches.items():
        command = (
            f"--no-wait add-br {name} -- set Bridge {name} datapath_type=dummy fail_mode=secure"
        )
        command += f" protocols=OpenFlow13 other_config:datapath-id={switch.dpid:016x}"
        command += " other_config:disable-in-band=true"
        for out in FABRIC.outgoing[name]:
            port = FABRIC.channels[out].src_port
            command += f" -- add-port {name} {name}.{port} -- set Interface {name}.{port}"
            command += f" type=dummy ofport_request={port}"
        vsctl(sandbox, command)
    daemon = f"ovs-vswitchd unix:{socket} --pidfile --disable-system --enable-dummy"
    sandbox.spawn(["sh", "-c", f"ulimit -n $(ulimit -Hn); exec {daemon}"], log="vswitchd")
    vsctl(sandbox, "set Open_vSwitch . external_ids:built=yes")


def wait_until_installed(stub):
    request = AwaitInstalledRequest(wait_seconds=5)
    wait_for(lambda: stub.AwaitInstalled(request).installed, "the rules", 600)


def main(sandbox):
    build_bridges(sandbox)
    bare = bare_rules_per_s()
    folder, address = sandbox.folder, f"unix:{sandbox.folder}/api.sock"
    (folder / "fabric.json").write_text(json.dumps(DESCRIPTION))
    serve = ["-m", "hocket.cli", "serve", folder / "fabric.json", "--listen", address]
    sandbox.spawn([sys.executable, *serve, "--store", folder / "hocket.db"], log="daemon")
    with grpc.insecure_channel(address) as channel:
        grpc.channel_ready_future(channel).result(60)
    time.sleep(5)

    with connect(address) as stub:
        started = time.monotonic()
        dial = (f"-- set-controller {name} tcp:127.0.0.1:6653" for name in FABRIC.switches)
        vsctl(sandbox, "--no-wait " + " ".join(dial))
        wait_for(
            lambda: " connected from" in sandbox.log_path("daemon").read_text(), "a switch", 120
        )
        first = time.monotonic()
        wait_until_installed(stub)
        elapsed_s = time.monotonic() - first
        rules = sum(switch.rules for switch in stub.GetState(GetStateRequest()).switches)
        print(
            f"from cold: {rules:,} rules confirmed {elapsed_s:.1f} s after the first of 320 "
            "switches "
            f"connected (which took {first - started:.1f} s): {rules / elapsed_s:,.0f} a second, "
            f"{rules / elapsed_s / bare:.0%} of os-ken's bare {bare:,.0f}"
        )

        hosts = random.Random(0).sample(list(FABRIC.hosts), len(FABRIC.hosts))
        profile = Profile(RANKS, (Compute(0.5), Collective("all_reduce", 2e9)))
        started = time.monotonic()
        for first_rank in range(0, len(hosts), RANKS):
            chosen = tuple(hosts[first_rank : first_rank + RANKS])
            stub.SubmitJob(submit_request(Job(f"job{first_rank}", chosen, profile)))
        wait_until_installed(stub)
        routed = time.monotonic()
        stub.Drain(DrainRequest(target=["a0-0"]))
        wait_until_installed(stub)
        drops = sandbox.log_path("daemon").read_text().count("disconnected")
        print(
            f"all 1,024 hosts routed and confirmed in {routed - started:.1f} s, a switch "
            "drained in "
            f"{time.monotonic() - routed:.1f} s; {drops} switches disconnected"
        )


if __name__ == "__main__":
    with closing(Sandbox()) as namespace:
        main(namespace)
