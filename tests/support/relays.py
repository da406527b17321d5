"""A job's ranks as a relay would report them, with the connections that a test names."""

import queue
from contextlib import contextmanager

import grpc

from hocket.proto.v1 import agent_pb2 as pb
from hocket.proto.v1.agent_pb2_grpc import AgentsStub


def queue_pair(fabric, src, dst, port):
    source, destination = fabric.hosts[src].address, fabric.hosts[dst].address
    return pb.Connection(
        transport=pb.TRANSPORT_ROCE,
        source=source,
        destination=destination,
        source_port=port,
        destination_port=4791,
    )


@contextmanager
def relayed(daemon, job, opened):
    """`opened` has each rank's host, with its connections. Yields a way to say more for a rank."""
    outbox = queue.Queue()
    with grpc.insecure_channel(daemon.address) as channel:
        directives = AgentsStub(channel).Relay(iter(outbox.get, None), 120)

        def say(rank, **fields):
            said = pb.RankMessage(attachment=rank + 1, **fields)
            outbox.put(pb.RelayMessage(sequence=1, ranks=[said]))
            answer = next(each for each in directives if each.acknowledged)
            assert not any(each.HasField("refusal") for each in answer.ranks), answer

        try:
            for rank, (host, connections) in enumerate(opened.items()):
                hello = pb.Hello(job=job, rank=rank, ranks=len(opened), address=host)
                hello.MergeFrom(pb.Hello(steering="STEERING_PORTS", reports_connections=True))
                say(rank, hello=hello, opened=connections)
            yield say
        finally:
            outbox.put(None)
