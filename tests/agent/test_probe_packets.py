"""A RoCE probe as it arrives, at a socket of the test's own on the loopback."""

import socket

import pytest

from hocket.agent.probes import sender
from hocket.proto.five_tuple import UDP, FiveTuple
from hocket.proto.framing import Framing


@pytest.fixture
def receiver(monkeypatch):
    with socket.socket(type=socket.SOCK_DGRAM) as listening:
        listening.bind(("127.0.0.1", 0))
        listening.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        listening.setblocking(False)
        monkeypatch.setattr(sender, "ROCE_PORT", listening.getsockname()[1])
        yield listening


def send(receiver, framing):
    headers = FiveTuple(UDP, "127.0.0.1", "127.0.0.1", 0, receiver.getsockname()[1])
    return sender.send_probe(headers, 2, timeout_s=0.05, framing=framing)


def test_it_is_an_empty_write_to_the_queue_pair_in_the_connections_class(receiver):
    send(receiver, Framing("lo", 106, 0x12_3456))
    packet, ((_, _, traffic_class),), _, _ = receiver.recvmsg(100, 100)
    assert packet == bytes.fromhex("0a00ffff 00123456 00000000") + bytes(16 + 4)
    assert traffic_class == bytes([106])


def test_none_is_sent_by_another_interface_when_its_own_is_missing(receiver):
    assert not send(receiver, Framing("missing0")).router
    with pytest.raises(BlockingIOError):
        receiver.recv(100)
