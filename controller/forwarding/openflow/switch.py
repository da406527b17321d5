"""A connected switch: what it holds, and changing that."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby, islice
from operator import attrgetter
from typing import Any
from zlib import crc32

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages

from hocket.controller.forwarding.interface import PortCounters
from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.codec import DATAPATH, GROUP_IDS, Bundle, Target
from hocket.controller.forwarding.openflow.connection import BARRIER, Connection, RefusedError
from hocket.controller.forwarding.openflow.matches import MalformedError
from hocket.controller.forwarding.openflow.rules import (
    UDP_PRIORITIES,
    UNKNOWN,
    Action,
    RuleKey,
    Table,
    for_udp,
)
from hocket.controller.tasks import gently

_DUMP_FLOWS = codec.encode(messages.OFPFlowStatsRequest(DATAPATH, table_id=0))
_DUMP_GROUPS = codec.encode(messages.OFPGroupDescStatsRequest(DATAPATH))
_DESCRIBE = codec.encode(messages.OFPDescStatsRequest(DATAPATH))
_DUMP_PORTS = codec.encode(messages.OFPPortDescStatsRequest(DATAPATH))
_DUMP_PORT_COUNTERS = codec.encode(messages.OFPPortStatsRequest(DATAPATH, 0, ofp.OFPP_ANY))


_HARDWARE_AT = ofp.OFP_MULTIPART_REPLY_SIZE + ofp.DESC_STR_LEN
_NOT_COUNTED = 2**64 - 1


class Switch:
    """Implements the reconciler's `Device`. It hides the groups that some actions need."""

    def __init__(self, connection: Connection, dpid: int) -> None:
        self.connection = connection
        self.rules: Table = {}
        self.foreign_rules = 0
        self.writes = 0
        self._dpid = dpid
        self._bundle_basis: int | None = None
        """What it mixes into its hash of UDP, where that needs a bundle in place of a group."""
        self._groups: dict[int, Action] = {}
        self._number_of: dict[Action, int] = {}
        self._used_groups: set[int] = set()
        """The groups that a rule referred to at the last reading, or has since."""
        self._next_group = GROUP_IDS.start
        self._reports_liveness = False
        self._lock = asyncio.Lock()

    async def read_make(self) -> None:
        with suppress(RefusedError):
            description, *_ = await self._dump(_DESCRIBE)
            if description.startswith(b"Open vSwitch", _HARDWARE_AT):
                self._bundle_basis = crc32(self._dpid.to_bytes(8, "big")) & 0xFFFF

    async def claim(self, generation: int) -> None:
        """Become the only controller that may write. RefusedError if a later one has."""
        request = messages.OFPRoleRequest(DATAPATH, ofp.OFPCR_ROLE_MASTER, generation)
        await self.connection.request(codec.encode(request))

    async def read_generation(self) -> int:
        """The latest that it has been claimed with."""
        request = messages.OFPRoleRequest(DATAPATH, ofp.OFPCR_ROLE_NOCHANGE, 0)
        reply, *_ = await self.connection.request(codec.encode(request))
        if reply[1] != ofp.OFPT_ROLE_REPLY:
            raise MalformedError("a reply of another kind than the request")
        return int(codec.decode(reply).generation_id)

    async def read_table(self) -> None:
        """A write does not wait for the reading, unless one has already spoilt it."""
        if self._lock.locked() or not await self._read_unless_written():
            async with self._lock:
                await self._read_unless_written()

    async def write(self, rules: Table) -> dict[RuleKey, str]:
        async with self._lock:
            self.writes += len(rules)
            added: dict[int, Action] = {}
            targets = {a: self._target(a, added) for a in dict.fromkeys(rules.values())}
            frames = [codec.add_group(number, action) for number, action in added.items()]
            frames += _by_priority(
                rules, map(codec.add_rule, rules, map(targets.get, rules.values()))
            )
            errors = await self.connection.apply(frames)
            for number in added.keys() & errors.keys():
                del self._number_of[self._groups.pop(number)]
            if not errors:
                self.rules.update(rules)
                return {}
            refused = {}
            for key, action in rules.items():
                if error := errors.get(codec.xid_of(key)):
                    group = targets[action]
                    refused[key] = errors.get(group, error) if isinstance(group, int) else error
                else:
                    self.rules[key] = action
            return refused

    async def remove(self, keys: Collection[RuleKey]) -> None:
        async with self._lock:
            self.writes += len(keys)
            for key in keys:
                self.rules.pop(key, None)
            if await self.connection.apply(_by_priority(keys, map(codec.delete_rule, keys))):
                self.connection.close()  # What it holds is no longer known.

    async def remove_unused_groups(self) -> None:
        async with self._lock:
            # Deleting a group deletes the rules that use it, whoever wrote them.
            unused = self._groups.keys() - self._used_groups
            self._set_groups({n: action for n, action in self._groups.items() if n not in unused})
            await self.connection.apply([codec.delete_group(number) for number in unused])

    async def read_ports(self) -> dict[int, bool]:
        """Whether each port is up."""
        ports = await self._dump_ports(_DUMP_PORTS, ofp.OFP_PORT_PACK_STR)
        self._reports_liveness = any(state & ofp.OFPPS_LIVE for _, _, _, _, state, *_ in ports)
        return {number: self.is_up(config, state) for number, _, _, config, state, *_ in ports}

    def is_up(self, config: int, state: int) -> bool:
        # Losing LIVE is the first sign of a cut, but some switches never set it.
        dead = self._reports_liveness and not state & ofp.OFPPS_LIVE
        return not (dead or state & ofp.OFPPS_LINK_DOWN or config & ofp.OFPPC_PORT_DOWN)

    async def read_port_counters(self) -> dict[int, PortCounters]:
        """A port whose counters the switch does not keep is left out."""
        ports = await self._dump_ports(_DUMP_PORT_COUNTERS, ofp.OFP_PORT_STATS_PACK_STR)
        counters = {port[0]: PortCounters(*port[3:5]) for port in ports}
        return {port: each for port, each in counters.items() if _NOT_COUNTED not in each}

    async def read_rule_counters(self) -> dict[RuleKey, int]:
        """The bytes that each rule has matched, whoever wrote it."""
        pages = gently(await self._dump(_DUMP_FLOWS))
        return {key: size async for page in pages for key, _, _, size in codec.flow_entries(page)}

    def send_packets(self, packets: Mapping[int, bytes]) -> None:
        """Send an Ethernet frame out of each of these ports."""
        self.connection.send(*map(codec.packet_out, packets, packets.values()))

    def _target(self, action: Action, added: dict[int, Action]) -> Target:
        """A group never changes: rules move to a new one, which takes effect in one step."""
        if action.choose == "only":
            return action
        if action.choose == "hash-udp":
            if self._bundle_basis is not None:
                return Bundle(action.ports, self._bundle_basis)
            action = Action("hash", action.ports)
        if action not in self._number_of:
            number = next(
                n for n in range(self._next_group, GROUP_IDS.stop) if n not in self._groups
            )
            self._next_group = number + 1
            self._number_of[action] = number
            self._groups[number] = added[number] = action
        self._used_groups.add(self._number_of[action])
        return self._number_of[action]

    def _set_groups(self, groups: dict[int, Action]) -> None:
        self._groups, self._next_group = groups, GROUP_IDS.start
        self._number_of = {action: number for number, action in groups.items()}

    async def _read_unless_written(self) -> bool:
        writes, rules, used, foreign = self.writes, Table(), set[int](), 0
        group_pages, flow_pages = await self._dump(_DUMP_GROUPS), await self._dump(_DUMP_FLOWS)
        listed = (entry for page in group_pages for entry in codec.group_entries(page))
        groups = {number: action for number, action in listed if number in GROUP_IDS}
        async for page in gently(flow_pages):
            for key, target, is_ours, _ in codec.flow_entries(page):
                if isinstance(target, int):
                    used.add(target)
                    target = groups.get(target, UNKNOWN)
                    if key.priority in UDP_PRIORITIES and self._bundle_basis is None:
                        target = for_udp(target)
                elif isinstance(target, Bundle):
                    target = Action("hash-udp", target.ports)
                if is_ours:
                    rules[key] = target
                else:
                    foreign += 1
        if writes != self.writes:
            return False
        self._set_groups(groups)
        self._used_groups, self.foreign_rules = used, foreign
        if rules != self.rules:
            self.rules = rules
        return True

    async def _dump(self, request: bytes) -> list[bytes]:
        pages = await self.connection.request(request)
        if any(
            page[1] != ofp.OFPT_MULTIPART_REPLY or page[8:10] != request[8:10] for page in pages
        ):
            raise MalformedError("a reply of another kind than the request")
        return pages

    async def _dump_ports(self, request: bytes, layout: str) -> list[tuple[Any, ...]]:
        pages = await self._dump(request)
        return [port for page in pages for port in codec.port_entries(page, layout)]


def _by_priority(keys: Iterable[RuleKey], changes: Iterator[bytes]) -> list[bytes]:
    """Put a barrier before each priority's changes, since a switch may reorder what none parts."""
    frames = []
    for _, alike in groupby(keys, attrgetter("priority")):
        frames.append(BARRIER)
        frames += islice(changes, len(list(alike)))
    return frames
