"""What the nodes cost: a real one with 8 NICs, and the daemon's part for 2,048 scripted ones.

The real nodes echo over loopback addresses. The scripted ones report every circuit that they are
given, and answer no probe. The baseline is the daemon's CPU for the same servers' agents.
"""

import asyncio
import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from ipaddress import IPv4Address

import bench_controller_agents as agents
import grpc
import numpy as np
from processes import cpu_s, daemon, free_address, total

from hocket.agent.node import service
from hocket.controller.api.client import connect
from hocket.diagnosis.echoes.rounds import RECORD
from hocket.proto.leader import LeaderChannel
from hocket.proto.v1 import node_pb2 as pb
from hocket.proto.v1.controller_pb2 import GetStateRequest
from hocket.proto.v1.node_pb2_grpc import NodesStub
from hocket.topology.document import fabric_from_document

NICS, SECONDS = 8, 20
OBSERVE = "--forwarding", "observe"


def addresses_of(server):
    return [f"127.68.{server}.{nic + 1}" for nic in range(NICS)]


def be_node(controller, server):
    service.interfaces_by_address = lambda: {address: ["lo"] for address in addresses_of(server)}
    service.Node(LeaderChannel([controller], None, None)).run()


def real_node_share():
    hosts = [
        {"name": f"h{server}-{nic}", "address": address, "server": f"server{server}"}
        for server in range(2)
        for nic, address in enumerate(addresses_of(server))
    ]
    links = [[host["name"], "l0"] for host in hosts]
    address = free_address()
    with ExitStack() as stack:
        fabric = {"hosts": hosts, "links": links, "link_rate": "400Gbps"}
        stack.enter_context(daemon(fabric, address, *OBSERVE))
        for server in "01":
            node = stack.enter_context(
                subprocess.Popen([sys.executable, __file__, address, server])
            )
            stack.callback(node.kill)
        with connect(address) as stub:
            while stub.GetState(GetStateRequest()).echoes.links_covered < len(links):
                time.sleep(1)
        time.sleep(3)
        before_s = cpu_s(node.pid)
        time.sleep(SECONDS)
        return (cpu_s(node.pid) - before_s) / SECONDS


async def scripted_node(address, addresses, phase, has_circuits):
    async with grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as own:
        stream, legs = NodesStub(own).Attend(), set()
        await stream.write(pb.NodeMessage(addresses=addresses))
        report_s = (await stream.read()).terms.report_seconds
        await stream.write(pb.NodeMessage(nics=[pb.NicState(address=each) for each in addresses]))
        loads = np.array([(int(IPv4Address(each)), 0, 0) for each in addresses], "<u4").tobytes()

        async def obey():
            while directive := await stream.read():
                legs.difference_update(directive.closed)
                legs.update(circuit.leg for circuit in directive.circuits)
                has_circuits.set()

        reading = asyncio.create_task(obey())
        await asyncio.sleep(phase * report_s)
        while not reading.done():
            counts = np.zeros(len(legs), RECORD)
            counts["leg"], counts["received"], counts["was_ever_heard"] = list(legs), 50, True
            await stream.write(pb.NodeMessage(counts=counts.tobytes(), loads=loads))
            await asyncio.sleep(report_s)


async def daemon_shares():
    fabric, address = fabric_from_document(agents.FABRIC), free_address()
    has_circuits = [asyncio.Event() for _ in range(agents.SERVERS)]
    with daemon(agents.FABRIC, address, *OBSERVE) as pid:
        nodes = [
            asyncio.create_task(
                scripted_node(
                    address,
                    [fabric.hosts[nic].address for nic in nics],
                    number / agents.SERVERS,
                    has_circuits[number],
                )
            )
            for number, nics in enumerate(fabric.nics_by_server.values())
        ]
        await asyncio.gather(*(each.wait() for each in has_circuits))
        await asyncio.sleep(10)
        own_s, all_s = cpu_s(pid), total(cpu_s, pid)
        await asyncio.sleep(SECONDS)
        shares = (cpu_s(pid) - own_s) / SECONDS, (total(cpu_s, pid) - all_s) / SECONDS
        assert not any(node.done() for node in nodes)
        for node in nodes:
            node.cancel()
        await asyncio.wait(nodes)
    with daemon(agents.FABRIC, address) as pid:
        return *shares, await agents.drive(address, pid, SECONDS)


def main():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"a node with {NICS} NICs takes {real_node_share():.1%} of a core", flush=True)
    own, whole, baseline = asyncio.run(daemon_shares())
    print(
        f"{agents.SERVERS:,} nodes take {own:.1%} of a core in the daemon, which is "
        f"{own / baseline:.2f} times what their agents take, and {whole:.1%} with its workers"
    )


if __name__ == "__main__":
    be_node(*sys.argv[1:]) if sys.argv[1:] else main()
