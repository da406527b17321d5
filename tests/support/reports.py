"""A real gRPC server for agents to report to, which learns as the controller does."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from hocket.formats.errors import InputError
from hocket.proto.v1 import agent_pb2, agent_pb2_grpc
from hocket.traffic.learning import ProfileLearner
from support.steps import records_of


def eventually(probe, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


class Listener(agent_pb2_grpc.AgentsServicer):
    """`refusal` is a status code and details to end streams with. A `mute` one never answers."""

    def __init__(self, address="127.0.0.1:0", *, credentials=None, refusal=None, mute=False):
        self.refusal, self.mute = refusal, mute
        self.ahead_s = 12345.678
        self.orders = agent_pb2.Orders()
        self.hellos, self.goodbyes, self.metadata = [], [], []
        self.records, self.learners = {}, {}
        self._server = grpc.server(ThreadPoolExecutor(16))
        agent_pb2_grpc.add_AgentsServicer_to_server(self, self._server)
        if credentials:
            port = self._server.add_secure_port(address, credentials)
        else:
            port = self._server.add_insecure_port(address)
        self.address = address if address.startswith("unix:") else f"127.0.0.1:{port}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._server.stop(None).wait()

    def clock_s(self):
        return time.monotonic() + self.ahead_s

    def steps(self, rank=0):
        return [record.step for record in self.records.get(rank, [])]

    def profile(self):
        (learner,) = self.learners.values()
        return learner.profile()

    def Attach(self, messages, context):  # noqa: N802
        self.metadata.append(dict(context.invocation_metadata()))
        orders = None
        for message in messages:
            if message.HasField("hello"):
                hello = message.hello
                self.hellos.append(hello)
                learner = self.learners.setdefault(hello.job, ProfileLearner(hello.ranks))
            elif message.HasField("goodbye"):
                self.goodbyes.append(hello.rank)
            else:
                try:
                    records = records_of(message.batch, hello.ranks)
                except InputError as error:
                    context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
                self.records.setdefault(hello.rank, []).extend(records)
                learner.add(hello.rank, records)
            if self.refusal:
                context.abort(*self.refusal)
            if not self.mute:
                changed, orders = orders is not self.orders, self.orders
                yield agent_pb2.Directive(
                    acknowledged=message.sequence,
                    echoed_seconds=message.sent_seconds,
                    controller_seconds=self.clock_s(),
                    orders=orders if changed else None,
                )
