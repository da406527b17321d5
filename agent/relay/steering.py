"""Which source port a connection under the shim takes, or why it is not steered."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from hocket.agent.ephemeral_ports import ephemeral_ports
from hocket.agent.nics import source_towards
from hocket.agent.probes.prober import SILENT_CONTROLLER
from hocket.agent.relay.bonds import Interface, interface_of
from hocket.agent.relay.ranks import MAX_CONNECTIONS, Ranks, ShimLaunch
from hocket.agent.shim.processes import Opener
from hocket.agent.shim.server import Choice
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, TCP, UDP, FiveTuple, spread_over_bond
from hocket.proto.framing import PLAIN, Traits
from hocket.proto.v1.probe_pb2 import PortReply

_PORT_NOT_FREE = "a port that probes had found was not free"
_TORCH_VARIABLE = re.compile(rb"(?:^|\0)(RANK|WORLD_SIZE|MASTER_PORT)=(\d{1,9})(?=\0)")


class RelaySteering:
    """Implements the shim server's `Steering`, on its event loop.

    A TCP connection keeps the kernel's choice unless probes have found it a port. A queue pair
    always needs a port from here, since nothing could tell which one its NIC had chosen.
    """

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._interfaces: dict[str, Interface] = {}
        self._queue_pairs: defaultdict[tuple[str, str], dict[int, bool]] = defaultdict(dict)
        self._turns: dict[tuple[str, str], Iterator[int]] = {}

    async def choose(
        self, opener: Opener, connection: FiveTuple, within_s: float, traits: Traits = PLAIN
    ) -> Choice:
        launch, link = self._ranks.launches.get(opener.launch), self._ranks.link
        if not (launch and link):
            return Choice(0, "the relay does not know their `hocket run`, which may have ended")
        if link.fabric_addresses is None:
            return Choice(0, f"{SILENT_CONTROLLER}, or has refused the token")
        if connection.protocol == TCP and launch.prober.probes:
            _hint_rank(launch, opener.pid)
        if not self.follows(opener, connection):
            is_queue_pair = connection.protocol == UDP
            return Choice(0, "a queue pair leads out of the fabric" if is_queue_pair else "")
        if len(launch.connections) >= MAX_CONNECTIONS:
            return Choice(0, f"more than {MAX_CONNECTIONS:,} are open")
        if connection.protocol == UDP:
            return await self._label(launch, connection, within_s, traits)
        return await self._probe_tcp(launch, connection, within_s)

    def follows(self, opener: Opener, connection: FiveTuple) -> bool:
        launch, link = self._ranks.launches.get(opener.launch), self._ranks.link
        _, source, destination, _, port = connection
        is_in_fabric = link and destination in (link.fabric_addresses or ())
        if not (launch and is_in_fabric) or source == destination:
            return False
        if launch.prober.probes and connection.protocol == TCP and _is_store(opener.pid, port):
            return False
        return f"{destination}:{port}" not in launch.settings.controllers

    def listening(self, opener: Opener) -> bool:
        if not ((launch := self._ranks.launches.get(opener.launch)) and launch.prober.probes):
            return False
        _hint_rank(launch, opener.pid)
        return True

    def set_open(
        self, opener: Opener, connection: FiveTuple, is_open: bool, traits: Traits = PLAIN
    ) -> None:
        if connection.protocol == UDP:
            ports = self._ports_of(connection)
            ports.pop(connection.src_port, None)
            if is_open:
                ports[connection.src_port] = traits.light
                traits = self._with_interface(connection, traits)
        self._ranks.set_open(opener, connection, is_open, traits)

    def wants_moves(self, opener: Opener) -> bool:
        launch, link = self._ranks.launches.get(opener.launch), self._ranks.link
        return bool(launch and launch.prober.steers and link and link.fabric_addresses)

    def is_free(self, connection: FiveTuple) -> bool:
        is_taken = connection.src_port in self._ports_of(connection)
        return not is_taken and connection not in self._ranks.inherited

    def moved(self, opener: Opener, connection: FiveTuple, port: int, cause: str = "") -> None:
        if port:
            ports = self._ports_of(connection)
            ports[port] = ports.pop(connection.src_port, False)
        self._ranks.moved(opener, connection, port, cause)

    def _ports_of(self, connection: FiveTuple) -> dict[int, bool]:
        """The ports of the pair's queue pairs, and whether each is light."""
        return self._queue_pairs[connection.src_address, connection.dst_address]

    def _interface_of(self, address: str) -> Interface:
        if address not in self._interfaces:
            self._interfaces[address] = interface_of(address)
        return self._interfaces[address]

    def _with_interface(self, connection: FiveTuple, traits: Traits) -> Traits:
        name, bond = self._interface_of(connection.src_address)
        framing = traits.framing._replace(device=name)
        return traits._replace(framing=framing, bond_ports=bond.ports if bond else 0)

    async def _probe_tcp(
        self, launch: ShimLaunch, connection: FiveTuple, within_s: float
    ) -> Choice:
        if not launch.prober.probes or launch.prober.is_silent:
            return Choice(0, SILENT_CONTROLLER if launch.prober.is_silent else "")
        if connection.src_address == "0.0.0.0":
            with suppress(OSError):
                connection = connection._replace(src_address=source_towards(connection.dst_address))
        reply = await asyncio.wrap_future(launch.prober.ask(connection, within_s))
        for port in reply.source_ports:
            if any(port in ports for ports in ephemeral_ports()):
                return Choice(port)
            return Choice(0, _PORT_NOT_FREE)
        return Choice(0, reply.cause)

    async def _label(
        self, launch: ShimLaunch, connection: FiveTuple, within_s: float, traits: Traits
    ) -> Choice:
        if connection.src_address not in self._interfaces:
            # The tables of GIDs can be slow to read, and a silent relay is soon taken for frozen.
            await asyncio.to_thread(self._interface_of, connection.src_address)
        bond = self._interface_of(connection.src_address).bond
        if bond and not bond.hashes_source_port:
            cause = f"labels would put a pair's queue pairs on one port of {bond.name}"
            return Choice(0, f"{cause}; set its xmit_hash_policy to layer3+4")
        traits, reply = self._with_interface(connection, traits), PortReply()
        if not traits.movable:  # One that can be moved connects at once, and is steered afterwards.
            asking = launch.prober.ask(connection, within_s, traits)
            reply = asking.result() if asking.done() else await asyncio.wrap_future(asking)
        pair = connection.src_address, connection.dst_address
        if pair not in self._turns:
            self._turns[pair] = _round_and_round(connection)
        ports = chain(reply.source_ports, islice(self._turns[pair], len(ROCE_SOURCE_PORTS)))
        alike = (port for port, light in self._queue_pairs[pair].items() if light == traits.light)
        for port in spread_over_bond(ports, alike, traits.bond_ports):
            if self.is_free(connection._replace(src_port=port)):
                is_passed_over = reply.source_ports and port not in reply.source_ports
                return Choice(port, _PORT_NOT_FREE if is_passed_over else reply.cause)
        return Choice(0, "a pair of NICs has used all its ports")


def _round_and_round(connection: FiveTuple) -> Iterator[int]:
    """Ports are given in turn, so that two queue pairs which open at once never share one."""
    while True:
        yield from connection.ports_in_turn()


def _hint_rank(launch: ShimLaunch, pid: int) -> None:
    """Tell the rank and the world size with which a process was started, as torchrun gives them."""
    with suppress(OSError, KeyError):
        found = _torch_variables(pid)
        launch.prober.hint(found[b"RANK"], found[b"WORLD_SIZE"])


def _is_store(pid: int, port: int) -> bool:
    """Whether PyTorch meets its peers at this port, where it sends next to nothing.

    That connection would use up the routers' replies, and bind the busy one to its own path.
    """
    with suppress(OSError):
        if _torch_variables(pid).get(b"MASTER_PORT") == port:
            return b"/libtorch" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def _torch_variables(pid: int) -> dict[bytes, int]:
    environ = Path(f"/proc/{pid}/environ").read_bytes()
    return {name: int(number) for name, number in _TORCH_VARIABLE.findall(environ)}
