"""2,048 servers of 8 ranks, each server on its own connection, against the daemon.

All connect at once, and every rank then reports one step a second for a minute. A rank gives only
its server's name and its GPU, and has four queue pairs. The daemon checks every report, learns 32
jobs from them and routes those. The baseline is a handler that only acknowledges.
"""

import asyncio
import math
import random
import resource
import sys
import time
from functools import cache
from statistics import quantiles

import grpc
from processes import cpu_s, daemon, free_address, memory_mb, server, total

from hocket.agent.rank.batches import batch_of
from hocket.agent.rank.steps import MAX_STEPS, Step
from hocket.controller.api.client import connect
from hocket.controller.api.server import SERVER_OPTIONS
from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1 import agent_pb2_grpc
from hocket.proto.v1.controller_pb2 import GetStateRequest
from hocket.topology.document import fabric_from_document

SERVERS, GPUS, SERVERS_A_JOB, QUEUE_PAIRS, SECONDS = 2048, 8, 64, 4, 60
BASELINE_SECONDS = 5
RANKS = GPUS * SERVERS_A_JOB
FABRIC = {
    "kind": "leaf-spine",
    "leaves": SERVERS * GPUS // 64,
    "spines": 16,
    "hosts_per_leaf": 64,
    "rails": GPUS,
    "link_rate": "400Gbps",
}


class Empty(agent_pb2_grpc.AgentsServicer):
    async def Relay(self, _, context):  # noqa: N802
        while (message := await context.read()) is not grpc.aio.EOF:
            await context.write(pb.RelayDirective(acknowledged=message.sequence))


async def serve_empty(address):
    empty = grpc.aio.server(options=SERVER_OPTIONS)
    agent_pb2_grpc.add_AgentsServicer_to_server(Empty(), empty)
    empty.add_insecure_port(address)
    await empty.start()
    await empty.wait_for_termination()


def hellos():
    """Each server's first message. A job's servers are scattered, and make a ring on each rail."""
    fabric = fabric_from_document(FABRIC)
    servers = random.Random(0).sample(list(fabric.servers.values()), SERVERS)
    for index, ours in enumerate(servers):
        job, place = divmod(index, SERVERS_A_JOB)
        peer = servers[job * SERVERS_A_JOB + (place + 1) % SERVERS_A_JOB]
        message = pb.RelayMessage(sequence=1)
        for gpu in range(GPUS):
            hello = pb.Hello(job=f"job{job}", rank=place * GPUS + gpu, ranks=RANKS, gpu=gpu)
            hello.address, hello.steering = ours.name, "STEERING_PORTS"
            hello.reports_connections = True
            said = message.ranks.add(attachment=gpu, hello=hello)
            for port in range(0xC000, 0xC000 + QUEUE_PAIRS):
                said.opened.add(
                    transport=pb.TRANSPORT_ROCE,
                    source=fabric.hosts[ours.nics[gpu]].address,
                    destination=fabric.hosts[peer.nics[gpu]].address,
                    source_port=port,
                    destination_port=4791,
                )
        yield message


@cache
def report(numbers):
    buckets = (("all_reduce", (range(RANKS),)),) * 5
    times = [0.15] * 6, [0] * 5
    steps = [Step(n + 1, 1.0, buckets, *times, [25e6] * 5, "nccl", True) for n in numbers]
    batch = batch_of(steps, life=1)
    ranks = [pb.RankMessage(attachment=gpu, batch=batch) for gpu in range(GPUS)]
    return pb.RelayMessage(sequence=numbers.stop + 1, ranks=ranks)


async def exchange(stream, message):
    await stream.write(message)
    while True:
        directive = await stream.read()
        assert not any(told.HasField("refusal") for told in directive.ranks), directive
        if directive.acknowledged == message.sequence:
            return


async def drive(address, pid, seconds):
    """Returns the CPU time that a second of reports took."""
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    first_messages = list(hellos())
    channels = [grpc.aio.insecure_channel(address, own_connection) for _ in range(SERVERS)]
    streams = [agent_pb2_grpc.AgentsStub(channel).Relay() for channel in channels]
    delays_s = []

    async def each_second(index, stream):
        """As a relay does, it skips its turns while an answer is due, and keeps the last steps."""
        first_at, sent = started + 0.1 + index / SERVERS, 0
        while sent < seconds:
            turn = max(sent, math.ceil(time.monotonic() - first_at))
            await asyncio.sleep(first_at + turn - time.monotonic())
            made = min(turn + 1, seconds)
            numbers, sent = range(max(sent, made - MAX_STEPS), made), made
            await exchange(stream, report(numbers))
            delays_s.extend(time.monotonic() - first_at - number for number in numbers)

    started = time.monotonic()
    await asyncio.gather(*map(exchange, streams, first_messages))
    print(f"  connected in {time.monotonic() - started:.1f} s")
    started, used_s = time.monotonic(), cpu_s(pid)
    await asyncio.gather(*map(each_second, range(SERVERS), streams), return_exceptions=True)
    used_s, percentiles = cpu_s(pid) - used_s, quantiles(delays_s, n=100)
    peak_mb = total(lambda each: memory_mb(each, "VmHWM"), pid)
    print(
        f"  {(SERVERS * seconds - len(delays_s)) * GPUS} of {SERVERS * seconds * GPUS:,} reports "
        f"lost in {time.monotonic() - started:.1f} s, using {used_s:.1f} s of CPU\n"
        f"  acknowledged after {percentiles[49]:.3f} s (median), {percentiles[98]:.2f} s (99%), "
        f"{max(delays_s):.2f} s (worst)\n"
        f"  peak memory {memory_mb(pid, 'VmHWM'):.0f} MB, and {peak_mb:.0f} MB with its workers"
    )
    await asyncio.gather(*(channel.close() for channel in channels))
    return used_s / seconds


async def main():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    address = free_address()
    print("the daemon:")
    with daemon(FABRIC, address) as pid, connect(address) as stub:
        ours_s = await drive(address, pid, SECONDS)
        jobs = stub.GetState(GetStateRequest()).jobs
    print(
        f"  {sum(job.ideal_seconds > 0 for job in jobs)} of {SERVERS // SERVERS_A_JOB} jobs "
        f"learned and routed, on {len({host for job in jobs for host in job.hosts}):,} hosts"
    )
    print("an empty grpc.aio handler:")
    with server([__file__, address], address) as pid:
        bare_s = await drive(address, pid, BASELINE_SECONDS)
    print(f"{ours_s / bare_s:.1f} times the empty handler's CPU")


if __name__ == "__main__":
    asyncio.run(serve_empty(sys.argv[1]) if sys.argv[1:] else main())
