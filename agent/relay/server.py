"""The relay's process: a thread for each rank and each launch, and an event loop for the shim."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Thread
from typing import Any

from hocket.agent.rank.stacks import dump_stack
from hocket.agent.rank.standstills import STILL_AFTER_S, Failure, Standstill
from hocket.agent.rank.steps import new_life
from hocket.agent.relay.link import CLOSE_S, Link
from hocket.agent.relay.ranks import Rank, Ranks
from hocket.agent.relay.steering import RelaySteering
from hocket.agent.relay.wire import Announce, Answer, Join, Peer, fatal_signal, shim_name
from hocket.agent.shim.server import ShimServer
from hocket.proto.v1 import agent_pb2 as pb

IDLE_S = 1.0
"""The relay leaves when it has had no rank and no launch for this long."""
FIRST_ORDERS_S = 2.0
"""The longest that a newcomer waits for the controller, so that its connections find orders."""

_CHECK_EVERY_S = 0.25
# A departure is offered to the controller for this long, though the rank does not wait for it.
_LINGER_S = 3.0


def serve(listener: socket.socket, name: str) -> None:
    try:
        asyncio.run(_accept(listener, name))
    finally:
        # gRPC may be mid-call in another thread, which an orderly shutdown would wait for.
        os._exit(0)


async def _accept(listener: socket.socket, name: str) -> None:
    ranks, threads = Ranks(), list[Thread]()
    shims = ShimServer(shim_name(name), RelaySteering(ranks))
    loop = asyncio.get_running_loop()
    ranks.on_move = lambda *order: loop.call_soon_threadsafe(shims.move, *order)
    listener.setblocking(False)
    needed = asyncio.Event()

    def accept() -> None:
        with suppress(OSError):  # This includes the refusal of another user.
            peer = Peer(listener.accept()[0])
            threads.append(Thread(target=_attend, args=(peer, ranks), daemon=True))
            threads[-1].start()
            needed.set()

    loop.add_reader(listener, accept)
    needed.set()
    while needed.is_set():
        threads[:] = filter(Thread.is_alive, threads)
        if not threads:
            needed.clear()
        await asyncio.sleep(IDLE_S)
    shims.close()


def _attend(peer: Peer, ranks: Ranks) -> None:
    with peer.socket, suppress(OSError):
        first = _next_message(peer)
        if isinstance(first, Join):
            _attend_rank(peer, first, ranks)
        elif isinstance(first, Announce):
            _attend_launch(peer, first, ranks)


def _attend_rank(peer: Peer, join: Join, ranks: Ranks) -> None:
    rank = Rank(join, peer.pid)
    link = ranks.arrive(join.settings, rank)
    try:
        _wait(lambda: _is_settled(rank) or peer.has_spoken(0), FIRST_ORDERS_S)
        while not rank.departure:
            _answer(peer, rank.answer())
            report = _next_message(peer, partial(_speak_for_frozen, rank, peer, join))
            for step in report.steps:
                rank.report(step)
            rank.stand(report.standstill)
            if report.is_last:
                rank.failure = report.failure
                link.depart(rank, pb.DEPARTURE_FINISHED)
        _wait(lambda: rank.departed.is_set() or link.is_failing, CLOSE_S)
        _answer(peer, rank.answer())
    finally:
        if not rank.departure:
            rank.failure = Failure(time.monotonic(), signal=fatal_signal(peer.pid))
        _depart(rank, link, pb.DEPARTURE_LOST)
        ranks.leave(join.settings, rank)


def _attend_launch(peer: Peer, announce: Announce, ranks: Ranks) -> None:
    """The socket closes when the launcher becomes the command, so the process is watched."""
    settings, place = announce.settings, announce.place
    rank = Rank(Join(settings, place, new_life(), frozenset()), None) if place else None
    link = ranks.arrive(settings, rank)
    try:
        prober = ranks.launches[settings.launch].prober

        def is_ready() -> bool:
            is_heard = link.fabric_addresses is not None
            is_settled = _is_settled(rank) if rank else is_heard or link.is_failing
            return is_settled and prober.settled.is_set()

        _wait(is_ready, FIRST_ORDERS_S)
        _answer(peer, rank.answer() if rank else Answer([]))
        while peer.state:
            time.sleep(_CHECK_EVERY_S)
    finally:
        if rank:
            _depart(rank, link, pb.DEPARTURE_FINISHED)
        ranks.leave(settings, rank)


def _next_message(peer: Peer, on_silence: Callable[[float], None] = lambda _: None) -> Any:
    """A rank's forked workers can keep its socket open after it has gone.

    Silence is counted in turns, so that a pause of the whole server blames no rank.
    """
    for turn in count(1):
        if peer.has_spoken(2 * _CHECK_EVERY_S):
            break
        if not peer.state and not peer.has_spoken(0):
            raise ConnectionError("it has gone")
        on_silence(turn * 2 * _CHECK_EVERY_S)
    return peer.receive()


def _speak_for_frozen(rank: Rank, peer: Peer, join: Join, silent_s: float) -> None:
    """A rank that is stopped, or holds the interpreter's lock, cannot say so itself."""
    freeze = "stopped" if peer.state in ("T", "t") else "unresponsive"
    if silent_s < STILL_AFTER_S or (rank.standstill and rank.standstill.freeze == freeze):
        return
    stack: tuple[str, ...] = ()
    if freeze == "unresponsive" and join.stack_descriptor is not None:
        stack = dump_stack(peer.pid, join.stack_descriptor)
    rank.stand(Standstill(time.monotonic() - silent_s, freeze, stack=stack))


def _answer(peer: Peer, answer: Answer) -> None:
    """A rank that has gone may have left reports that are still to be read."""
    with suppress(ConnectionError):
        peer.send(answer)


def _is_settled(rank: Rank) -> bool:
    return rank.ordered.is_set() or bool(rank.warnings)


def _depart(rank: Rank, link: Link, departure: pb.Departure) -> None:
    link.depart(rank, departure)
    rank.departed.wait(_LINGER_S)


def _wait(is_over: Callable[[], bool], seconds: float) -> None:
    give_up_at = time.monotonic() + seconds
    while not is_over() and time.monotonic() < give_up_at:
        time.sleep(0.01)
