"""Finding a fabric's cables from its switches: LLDP between them, and ARP to the declared hosts.

It gives no rates: the speed that a port advertises is not taken for its link's.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from os_ken.ofproto import ofproto_v1_3 as ofp

from hocket.controller.forwarding.openflow import arp, cabling, codec
from hocket.controller.forwarding.openflow.one_shot import one_shot_session
from hocket.controller.forwarding.openflow.rules import (
    CONTROLLER_PORT,
    LLDP,
    RuleKey,
    Table,
    output,
)
from hocket.controller.forwarding.openflow.switch import Switch
from hocket.controller.settings import Settings
from hocket.controller.tasks import all_of
from hocket.formats.errors import InputError
from hocket.topology.discovery.seen import Discovery, SeenLink, SeenSwitch
from hocket.topology.readers.survey import some_of
from hocket.topology.wiring import MAX_PORTS

FRAMES_PER_S = 10_000
_ROUNDS = 2
_LAST_ANSWERS_S = 0.5
_HOSTS_AT_ONCE = 16
_LEASE_S = 3600
# These rules match only frames with our own MAC addresses, so they can safely outrank all others.
_PRIORITY = 65_000
_OUR_LLDP = RuleKey.of(_PRIORITY, eth_type=LLDP, eth_src=cabling.SOURCE_MAC)

End = tuple[int, int]
"""A datapath id and a port."""


async def discover_from_switches(
    hosts: Mapping[str, str], settings: Settings, wait_s: float
) -> Discovery:
    """`hosts` has each declared host's address. No other address is asked for."""
    async with one_shot_session(settings, wait_s) as switches:
        if not switches:
            raise InputError(f"no switch connected to {settings.openflow} within {wait_s:g} s")
        try:
            return await _Exploration(switches, hosts).run()
        except ConnectionError as error:
            raise InputError(f"a switch was lost during discovery ({error}); try again") from None
        finally:
            await all_of(*map(_remove_catchers, switches.values()))


def _catchers(switch: Switch) -> Table:
    return {_OUR_LLDP: output(CONTROLLER_PORT)} | arp.catching_rule(switch.dpid, _PRIORITY)


async def _remove_catchers(switch: Switch) -> None:
    with suppress(ConnectionError):
        await switch.remove(_catchers(switch))


class _Exploration:
    def __init__(self, switches: Mapping[int, Switch], hosts: Mapping[str, str]) -> None:
        self._switches = switches
        self._hosts = hosts
        self._ends = [
            (dpid, number)
            for dpid, switch in sorted(switches.items())
            for number, port in sorted(switch.ports.items())
            if port.is_up and number < ofp.OFPP_MAX
        ]
        self._frames = {end: cabling.lldp_frame(*end) for end in self._ends}
        self._senders = {frame: end for end, frame in self._frames.items()}
        self._heard: set[tuple[End, End]] = set()
        self._answers: defaultdict[str, dict[End, bytes]] = defaultdict(dict)
        self._notes: list[str] = []

    async def run(self) -> Discovery:
        for dpid, switch in self._switches.items():
            switch.lease_s = _LEASE_S
            switch.connection.on_event = partial(self._on_event, dpid)
            if refused := await switch.write(_catchers(switch)):
                why = next(iter(refused.values()))
                self._notes.append(f"Switch {dpid:#x} cannot show what it hears: {why}.")
        for _ in range(_ROUNDS):
            await self._send(self._frames)
            await asyncio.sleep(_LAST_ANSWERS_S)
        for _ in range(_ROUNDS):
            await self._ask_hosts()
        return self._result()

    def _on_event(self, dpid: int, frame: bytes) -> None:
        if frame[1] == ofp.OFPT_PACKET_IN:
            port, packet = codec.packet_in(frame)
            if answer := arp.answer_in(packet):
                self._answers[answer[0]][dpid, port] = answer[1]
            elif sender := self._senders.get(packet[: cabling.frame_bytes()]):
                self._heard.add((min(sender, (dpid, port)), max(sender, (dpid, port))))

    async def _send(self, frames: Mapping[End, bytes]) -> None:
        by_switch: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
        for (dpid, port), frame in frames.items():
            by_switch[dpid][port] = frame
        for dpid, packets in by_switch.items():
            self._switches[dpid].send_packets(packets)
        await asyncio.sleep(len(frames) / FRAMES_PER_S)

    async def _ask_hosts(self) -> None:
        """Ask for each host at every port that nothing has been found on."""
        cabled = {end for ends in self._heard for end in ends}
        missing = [address for address in self._hosts.values() if address not in self._answers]
        for start in range(0, len(missing), _HOSTS_AT_ONCE):
            taken = cabled.union(*filter(_is_one_nic, self._answers.values()))
            free = [end for end in self._ends if end not in taken]
            for address in missing[start : start + _HOSTS_AT_ONCE]:
                await self._send({end: arp.question(end[0], address) for end in free})
        await asyncio.sleep(_LAST_ANSWERS_S if missing else 0)

    def _result(self) -> Discovery:
        switches = {
            hex(dpid): SeenSwitch(switch.make.name, dpid)
            for dpid, switch in sorted(self._switches.items())
        }
        answers = {host: self._answers.get(address, {}) for host, address in self._hosts.items()}
        uses = Counter(end for ends in (*self._heard, *answers.values()) for end in ends)
        links: list[SeenLink] = []
        unclear = []
        for host, ends in answers.items():
            if _is_one_nic(ends) and all(uses[end] == 1 for end in ends):
                links += (SeenLink(host, hex(dpid), b_port=port) for dpid, port in sorted(ends))
            elif ends:
                unclear.append(host)
        if unclear:
            self._notes.append(
                f"Other ports answer for {some_of(unclear)} too, or their ports for others, so "
                "they cannot be placed. On Linux, set net.ipv4.conf.all.arp_ignore=1."
            )
        shared = []
        for a, b in sorted(self._heard):
            if a[0] != b[0] and uses[a] == uses[b] == 1:
                links.append(SeenLink(hex(a[0]), hex(b[0]), a[1], b[1]))
            else:
                shared.append(f"{a[0]:#x}:{a[1]} - {b[0]:#x}:{b[1]}")
        if shared:
            self._notes.append(f"Left out, as loops or shared segments: {some_of(shared)}.")
        if silent := [self._port_name(end) for end in self._ends if end not in uses]:
            self._notes.append(f"Nothing answered on {len(silent)} live ports: {some_of(silent)}.")
        self._notes.append("OpenFlow does not show the switches' own addresses.")
        return Discovery(switches, links, self._notes)

    def _port_name(self, end: End) -> str:
        return f"{end[0]:#x}:{end[1]} ({self._switches[end[0]].ports[end[1]].name})"


def _is_one_nic(answers: Mapping[End, bytes]) -> bool:
    return len(answers) <= MAX_PORTS and len(set(answers.values())) == 1
