"""Modelled agents whose queue pairs can be moved, among routers that may have a black hole."""

import asyncio

from hocket.proto.framing import Framing, Traits
from hocket.proto.v1.probe_pb2 import ProbeResult
from hocket.topology.fabric import link_of
from support import hashing_routers
from support.hashing_routers import HashingRouters, ModelProber


class RoutersWithHoles(HashingRouters):
    """Routing still uses the links in `holes`, which lose whatever is sent into them."""

    holes = frozenset()

    async def answer(self, headers, ttl, framing):
        if self.holes and self.holes & set(map(link_of, self.path_of(headers, framing)[:ttl])):
            await asyncio.sleep(hashing_routers.TIMEOUT_S)
            return ProbeResult()
        return await super().answer(headers, ttl, framing)


class MovingProber(ModelProber):
    """`queue_pairs` has each one's present headers, by its number."""

    def __init__(self, routers, job, host, steering):
        super().__init__(routers, job, host)
        self.queue_pairs, self.next_number = {}, 2
        self.refusal, self.answer_s, self.orders = "", hashing_routers.ROUND_TRIP_S, 0
        self._steering = steering

    def start(self, queue_pair, movable=True, **traits):
        """Open a queue pair on the port that it has, and return its number."""
        number = self.next_number
        self.next_number += 1
        self.queue_pairs[number] = queue_pair
        self._steering.opened(self, queue_pair, Traits(framing_of(number), movable, **traits))
        return number

    def path_of(self, number):
        return self._routers.path_of(self.queue_pairs[number], framing_of(number))

    def move(self, queue_pair, port):
        self.orders += 1
        asyncio.get_running_loop().call_later(self.answer_s, self._answer, queue_pair, port)

    def _answer(self, queue_pair, port):
        numbers = [number for number, each in self.queue_pairs.items() if each == queue_pair]
        if cause := self.refusal or ("" if numbers else "its port had changed meanwhile"):
            self._steering.moved(self, queue_pair, 0, cause)
        else:
            self.queue_pairs[numbers[0]] = queue_pair._replace(src_port=port)
            self._steering.moved(self, queue_pair, port, "")


def framing_of(number):
    return Framing("eth0", 106, number)
