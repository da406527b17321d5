"""A connected switch: what it holds, and changing that."""

import asyncio
from collections.abc import Collection
from itertools import groupby
from typing import Any

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages

from hocket.controller.forwarding.interface import PortCounters
from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.codec import DATAPATH, GROUP_IDS, GroupId, MalformedError
from hocket.controller.forwarding.openflow.connection import BARRIER, Connection
from hocket.controller.forwarding.openflow.rules import UNKNOWN, Action, RuleKey, Table

_DUMP_FLOWS = codec.encode(messages.OFPFlowStatsRequest(DATAPATH, table_id=0))
_DUMP_GROUPS = codec.encode(messages.OFPGroupDescStatsRequest(DATAPATH))
_DUMP_PORTS = codec.encode(messages.OFPPortDescStatsRequest(DATAPATH))
_DUMP_PORT_COUNTERS = codec.encode(messages.OFPPortStatsRequest(DATAPATH, 0, ofp.OFPP_ANY))


class Switch:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.rules: Table = {}
        self.foreign_rules = 0
        self.writes = 0
        self._groups: dict[int, Action] = {}
        self._group_of_rule: dict[RuleKey, int] = {}
        self._groups_of_others: set[int] = set()
        self._reports_liveness = False
        self._lock = asyncio.Lock()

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
        async with self._lock:
            group_pages = await self._dump(_DUMP_GROUPS)
            flow_pages = await self._dump(_DUMP_FLOWS)
            groups = dict(entry for page in group_pages for entry in codec.group_entries(page))
            entries = [entry for page in flow_pages for entry in codec.flow_entries(page)]
            self._groups = {number: groups[number] for number in groups if number in GROUP_IDS}
            self.rules, self._group_of_rule, self._groups_of_others = {}, {}, set()
            for key, target, is_ours, _ in entries:
                if is_ours and isinstance(target, GroupId):
                    self.rules[key] = self._groups.get(target.number, UNKNOWN)
                    self._group_of_rule[key] = target.number
                elif isinstance(target, GroupId):
                    self._groups_of_others.add(target.number)
                elif is_ours:
                    self.rules[key] = target
            self.foreign_rules = len(entries) - len(self.rules)

    async def write(self, rules: Table) -> dict[RuleKey, str]:
        async with self._lock:
            numbers = {action: number for number, action in self._groups.items()}
            unused = (number for number in GROUP_IDS if number not in self._groups)
            # A group never changes: rules move to a new one, which takes effect in one step.
            added = {
                action: next(unused)
                for action in dict.fromkeys(rules.values())
                if action.needs_group and action not in numbers
            }
            numbers |= added
            frames = [codec.add_group(number, action) for action, number in added.items()]
            position = []
            # A switch may reorder what no barrier parts.
            for _, keys in groupby(rules, lambda key: key.priority):
                frames.append(BARRIER)
                for key in keys:
                    action = rules[key]
                    target = GroupId(numbers[action]) if action.needs_group else action
                    position.append(len(frames))
                    frames.append(codec.add_rule(key, target))
            errors = await self.connection.apply(frames)
            group_errors = dict(zip(added, errors, strict=False))
            self._groups |= {added[action]: action for action in added if not group_errors[action]}

            refused = {}
            for (key, action), index in zip(rules.items(), position, strict=True):
                if error := errors[index]:
                    refused[key] = group_errors.get(action) or error
                    continue
                self.rules[key] = action
                self._group_of_rule.pop(key, None)
                if action.needs_group:
                    self._group_of_rule[key] = numbers[action]
            self.writes += len(rules)
            return refused

    async def remove(self, keys: Collection[RuleKey]) -> None:
        async with self._lock:
            for key in keys:
                self.rules.pop(key, None)
                self._group_of_rule.pop(key, None)
            self.writes += len(keys)
            if any(await self.connection.apply([codec.delete_rule(key) for key in keys])):
                self.connection.close()  # What it holds is no longer known.

    async def remove_unused_groups(self) -> None:
        async with self._lock:
            # Deleting a group deletes the rules that use it, whoever wrote them.
            unused = self._groups.keys() - self._group_of_rule.values() - self._groups_of_others
            await self.connection.apply([codec.delete_group(number) for number in unused])
            for number in unused:
                del self._groups[number]

    async def read_ports(self) -> dict[int, bool]:
        """Whether each port is up."""
        ports = await self._dump_items(_DUMP_PORTS)
        self._reports_liveness = any(port.state & ofp.OFPPS_LIVE for port in ports)
        return {port.port_no: self.is_up(port) for port in ports}

    def is_up(self, port: Any) -> bool:
        # Losing LIVE is the first sign of a cut, but some switches never set it.
        dead = self._reports_liveness and not port.state & ofp.OFPPS_LIVE
        return not (dead or port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN)

    async def read_port_counters(self) -> dict[int, PortCounters]:
        ports = await self._dump_items(_DUMP_PORT_COUNTERS)
        return {port.port_no: PortCounters(port.rx_bytes, port.tx_bytes) for port in ports}

    async def read_rule_counters(self) -> dict[RuleKey, int]:
        """The bytes that each rule has matched, whoever wrote it."""
        pages = await self._dump(_DUMP_FLOWS)
        entries = (entry for page in pages for entry in codec.flow_entries(page))
        return {entry.key: entry.bytes_seen for entry in entries}

    def send_packets(self, packets: dict[int, bytes]) -> None:
        """Send an Ethernet frame out of each of these ports."""
        requests = (
            messages.OFPPacketOut(
                DATAPATH,
                ofp.OFP_NO_BUFFER,
                ofp.OFPP_CONTROLLER,
                [messages.OFPActionOutput(port)],
                packet,
            )
            for port, packet in packets.items()
        )
        self.connection.send(*map(codec.encode, requests))

    async def _dump(self, request: bytes) -> list[bytes]:
        pages = await self.connection.request(request)
        if any(
            page[1] != ofp.OFPT_MULTIPART_REPLY or page[8:10] != request[8:10] for page in pages
        ):
            raise MalformedError("a reply of another kind than the request")
        return pages

    async def _dump_items(self, request: bytes) -> list[Any]:
        return [item for page in await self._dump(request) for item in codec.decode(page).body]
