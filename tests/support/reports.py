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
        self.mute_from_step = None
        self.ahead_s = 12345.678
        self.orders = agent_pb2.Orders()
        self.hellos, self.goodbyes, self.tokens = [], [], []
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

    def Relay(self, messages, context):  # noqa: N802
        hellos, told = {}, {}
        for message in messages:
            directive = agent_pb2.RelayDirective(
                acknowledged=message.sequence, echoed_seconds=message.sent_seconds
            )
            for said in message.ranks:
                try:
                    self._take(said, hellos)
                except InputError as error:
                    del hellos[said.attachment]
                    code = grpc.StatusCode.INVALID_ARGUMENT.value[0]
                    refusal = agent_pb2.Refusal(code=code, details=str(error))
                    directive.ranks.add(attachment=said.attachment, refusal=refusal)
            if self.refusal and hellos:
                context.abort(*self.refusal)
            if not self.mute and self.mute_from_step not in self.steps():
                for number in hellos:
                    if told.get(number) is not self.orders:
                        told[number] = self.orders
                        directive.ranks.add(attachment=number, orders=told[number])
                directive.controller_seconds = self.clock_s()
                yield directive

    def _take(self, said, hellos):
        if said.HasField("hello"):
            hellos[said.attachment] = said.hello
            self.hellos.append(said.hello)
            self.tokens.append(said.token)
            self.learners.setdefault(said.hello.job, ProfileLearner(said.hello.ranks))
        if hello := hellos.get(said.attachment):
            if said.batch.steps:
                records = records_of(said.batch, hello.ranks)
                self.records.setdefault(hello.rank, []).extend(records)
                self.learners[hello.job].add(hello.rank, records)
            if said.departure == agent_pb2.DEPARTURE_FINISHED:
                self.goodbyes.append(hello.rank)
