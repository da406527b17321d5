"""The survey as it lives in a worker, which also reads the nodes' counts and writes the orders."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hocket.controller.forwarding.interface import ECHOES, ConnectionRoute
from hocket.diagnosis.echoes.rounds import RECORD, Findings, Floats, Headers, News, Terms
from hocket.diagnosis.echoes.survey import Survey
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.proto.v1 import node_pb2 as pb
from hocket.routing.plan import Flow, PathShare, Route
from hocket.topology.fabric import Fabric, Path


class Review(NamedTuple):
    directives: dict[int, bytes]
    """Each NIC's `NodeDirective`. Those of one node may be joined as they are."""
    pins: dict[Flow, Route | None]
    findings: Findings


class Surveyor:
    def __init__(self, fabric: Fabric, terms: Terms, first_port: int) -> None:
        self._survey = Survey(fabric, terms, secrets.randbits(128))
        self._hosts = list(fabric.hosts.values())
        self._first_port = first_port

    def review(self, news: News, counts: Sequence[tuple[float, bytes]]) -> Review:
        """`counts` has the records of each report, with the time at which it came."""
        records = np.frombuffer(b"".join(packed for _, packed in counts), RECORD)
        lengths = np.array([len(packed) // RECORD.itemsize for _, packed in counts], np.int64)
        reported_s = np.repeat([at_s for at_s, _ in counts], lengths)
        is_sound = np.isfinite(records["slow_bps"] + records["silent_s"] + records["steady_s"])
        is_sound &= records["slow_trains"] <= records["trains"]
        news = replace(news, records=records[is_sound], reported_s=reported_s[is_sound])
        orders, findings = self._survey.review(news)
        directives: defaultdict[int, pb.NodeDirective] = defaultdict(pb.NodeDirective)
        for nic, leg in orders.closed:
            directives[nic].closed.append(leg)
        for order in orders.circuits:
            fields = order._asdict() | {"headers": self._message(order.headers)}
            directives[order.headers.src].circuits.add(leg=fields.pop("received_leg"), **fields)
        for number, headers, ttls, to_gateway in orders.traces:
            message = self._message(headers)
            if to_gateway:
                message.peer = self._hosts[headers.dst].gateway or message.peer
            directives[headers.src].traces.add(id=number, headers=message, ttls=ttls)
        pins = {
            Flow(ECHOES, self._hosts[src].name, self._hosts[dst].name): self._route(legs)
            for (src, dst), legs in orders.pins.items()
        }
        packed = {nic: each.SerializeToString() for nic, each in directives.items()}
        return Review(packed, pins, findings)

    def tested(self) -> tuple[Floats, Floats]:
        """The echoes and the trains that each link passed in the last test, on its worse side."""
        survey, twins = self._survey, self._survey.mesh.terrain.twins
        echoes, trains = (
            np.minimum(each[::2], each[1::2])
            for each in (survey.echoes_in_test, survey.trains_in_test)
        )
        for first, links in twins.items():
            echoes[list(links)], trains[list(links)] = echoes[first] / len(links), trains[first]
        return echoes, trains

    def _message(self, headers: Headers) -> pb.EchoHeaders:
        address, peer = self._hosts[headers.src].address, self._hosts[headers.dst].address
        return pb.EchoHeaders(
            address=address, port=headers.src_port, peer=peer, peer_port=headers.dst_port
        )

    def _route(self, legs: Sequence[tuple[Headers, Path]]) -> Route | None:
        hosts, first = self._hosts, self._first_port
        connections = [
            [FiveTuple(UDP, hosts[src].address, hosts[dst].address, first + port, first + peer)]
            for (src, dst, port, peer), _ in legs
        ]
        route = tuple(PathShare(path, 1 / len(legs)) for _, path in legs)
        return ConnectionRoute(route, connections) if legs else None
