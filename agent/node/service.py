"""A node's life: one stream to the controller, whose orders it carries out while that lasts."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from queue import SimpleQueue
from threading import Event, Thread

import grpc

from hocket.agent.nics import interfaces_by_address
from hocket.agent.node.counters import Nic
from hocket.agent.node.echoer import Echoer
from hocket.agent.node.pcie import nearest_gpus
from hocket.proto.leader import LeaderChannel, Replica
from hocket.proto.v1 import node_pb2 as pb
from hocket.proto.v1.node_pb2_grpc import NodesStub

_TICK_S = 0.05
_TERMS_WITHIN_S = 30.0
_GOODBYE_S = 1.0
_ADDRESSES_EVERY_S = 30.0
# A quick flap is over before the next report, so traces go ahead of it unless the fabric is large.
_TRACES_EVERY_S, _PROMPT_BELOW_S = 0.3, 1.0
# A controller that has stopped reading is left, and its orders end with its stream.
_MOST_UNSENT = 30

log = logging.getLogger("hocket.node")

_Outbox = SimpleQueue[pb.NodeMessage | None]
_Inbox = SimpleQueue[pb.NodeDirective]


class Node:
    """`run` returns soon after `stopping` is set."""

    def __init__(self, leader: LeaderChannel) -> None:
        self.stopping = Event()
        self._leader = leader
        self._last_said = ""

    def run(self) -> None:
        with closing(self._leader):
            self._leader.follow(self._attend, lambda seconds: not self.stopping.wait(seconds))

    def _say(self, text: str) -> None:
        """A controller that stays away fills no log."""
        if text != self._last_said:
            self._last_said = text
            log.warning("%s", text)

    def _attend(self, replica: Replica) -> bool:
        """Returns whether the replica answered."""
        outbox, inbox, interfaces = _Outbox(), _Inbox(), interfaces_by_address()
        outbox.put(pb.NodeMessage(addresses=list(interfaces)))
        call = NodesStub(replica.channel).Attend(
            iter(outbox.get, None), metadata=self._leader.metadata
        )
        reader = Thread(target=self._read, args=(call, inbox, replica.address), daemon=True)
        reader.start()
        give_up_at = time.monotonic() + _TERMS_WITHIN_S
        while inbox.empty() and reader.is_alive() and time.monotonic() < give_up_at:
            if self.stopping.wait(_TICK_S):
                break
        if has_terms := not inbox.empty():
            terms = inbox.get().terms
            with closing(Echoer(terms, time.monotonic())) as echoer:
                nics = self._listen(
                    echoer, {a: interfaces[a] for a in terms.addresses if a in interfaces}
                )
                for _ in self._work(echoer, nics, terms.report_seconds, inbox, outbox, interfaces):
                    if not reader.is_alive() or outbox.qsize() > _MOST_UNSENT:
                        break
            outbox.put(pb.NodeMessage(goodbye=True))
        outbox.put(None)
        reader.join(_GOODBYE_S)
        call.cancel()
        return has_terms

    def _read(self, directives: Iterator[pb.NodeDirective], inbox: _Inbox, address: str) -> None:
        try:
            for directive in directives:
                inbox.put(directive)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                self._say("no controller answers, so no echoes are sent until one does")
            elif error.code() != grpc.StatusCode.CANCELLED:
                self._say(f"the controller at {address} refuses this node: {error.details()}")

    def _listen(self, echoer: Echoer, interfaces: dict[str, list[str]]) -> list[Nic]:
        nics = [Nic(address, names) for address, names in interfaces.items()]
        for nic, gpus in zip(nics, nearest_gpus([nic.device for nic in nics]), strict=True):
            nic.gpus = gpus
            try:
                echoer.listen(nic.address, nic.index)
            except OSError as error:
                nic.problem = f"its node cannot open its UDP ports: {error.strerror}"
        self._say("; ".join(f"{nic.address}: {nic.problem or 'watching it'}" for nic in nics))
        return nics

    def _work(
        self,
        echoer: Echoer,
        nics: list[Nic],
        report_s: float,
        inbox: _Inbox,
        outbox: _Outbox,
        interfaces: dict[str, list[str]],
    ) -> Iterator[None]:
        """Yield after each tick. It ends on a stop, or when the server has a new address."""
        told: dict[str, pb.NicState] = {}
        report_at, traced_at, check_at = 0.0, 0.0, time.monotonic() + _ADDRESSES_EVERY_S
        while not self.stopping.is_set():
            echoer.tick(now := time.monotonic())
            while not inbox.empty():
                echoer.obey(inbox.get(), now)
            if now >= report_at:
                report_at = now + report_s - _TICK_S / 2
                states = {nic.address: nic.state(now) for nic in nics}
                report = pb.NodeMessage(
                    nics=[state for address, state in states.items() if state != told.get(address)],
                    counts=echoer.take_counts(now),
                    loads=b"".join(nic.take_loads(now) for nic in nics),
                    traces=echoer.take_traces(),
                )
                outbox.put(report)
                told, traced_at = states, now
            is_due = report_s <= _PROMPT_BELOW_S and now - traced_at >= _TRACES_EVERY_S
            if is_due and (traces := echoer.take_traces()):
                outbox.put(pb.NodeMessage(traces=traces))
                traced_at = now
            if now >= check_at:
                check_at = now + _ADDRESSES_EVERY_S
                if interfaces_by_address().keys() - interfaces.keys():
                    return
            yield
            time.sleep(_TICK_S)
