"""A connected switch: what it holds, and changing that."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby, islice, repeat
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages

from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.codec import (
    DATAPATH,
    GROUP_IDS,
    Bundle,
    Group,
    NextHop,
    Target,
)
from hocket.controller.forwarding.openflow.connection import BARRIER, Connection, RefusedError
from hocket.controller.forwarding.openflow.features import GroupLimits, Make, decode_make, text_of
from hocket.controller.forwarding.openflow.matches import MalformedError
from hocket.controller.forwarding.openflow.rules import (
    ROUTES,
    UDP_PRIORITIES,
    UNKNOWN,
    Action,
    RuleKey,
    Table,
    for_udp,
)
from hocket.controller.tasks import gently
from hocket.diagnosis.evidence import PortReading

_DUMP_FLOWS = codec.encode(messages.OFPFlowStatsRequest(DATAPATH, table_id=0))
_DUMP_GROUPS = codec.encode(messages.OFPGroupDescStatsRequest(DATAPATH))
_DESCRIBE = codec.encode(messages.OFPDescStatsRequest(DATAPATH))
_DUMP_PORTS = codec.encode(messages.OFPPortDescStatsRequest(DATAPATH))
_DUMP_PORT_COUNTERS = codec.encode(messages.OFPPortStatsRequest(DATAPATH, 0, ofp.OFPP_ANY))

_NOT_COUNTED = 2**64 - 1
_NOT_TIMED = 2**32 - 1
_TRIAL_GROUP = GROUP_IDS[-1]


class Port(NamedTuple):
    is_up: bool
    mac: bytes
    name: str


class Switch:
    """Implements the reconciler's `Device`. It hides the groups that some actions need."""

    def __init__(self, connection: Connection, dpid: int) -> None:
        self.connection = connection
        self.rules: Table = {}
        self.foreign: Table = {}
        """The rules that others wrote, as far as they can be read."""
        self.writes = 0
        self.ports: dict[int, Port] = {}
        self.make = Make()
        self.limits = GroupLimits()
        self.lease_s = 0
        """How long a rule lasts unless it is written again; 0 for ever."""
        self.counter_refresh_s = 0.0
        """For how long its counters have been seen to stand still, where that is long."""
        self.notes: list[str] = []
        self.suspect = asyncio.Event()
        """Set when its table may not be as it was left."""
        self.recabled = asyncio.Event()
        self.dpid = dpid
        self._bundle_basis: int | None = None
        """What it mixes into its hash of UDP, where that needs a bundle in place of a group."""
        self._groups: dict[int, Group] = {}
        self._number_of: dict[Group, int] = {}
        self._used_groups: set[int] = set()
        """The groups that a rule referred to at the last reading, or has since."""
        self._next_group = GROUP_IDS.start
        self._reports_liveness = False
        self._lock = asyncio.Lock()

    async def ask(self, request: bytes) -> list[bytes]:
        """Ask for a dump that a switch need not support. One that does not gives no pages."""
        try:
            return await self._dump(request)
        except RefusedError:
            return []

    async def read_make(self) -> None:
        self.make = decode_make(await self.ask(_DESCRIBE))
        if self.make.is_open_vswitch:
            self._bundle_basis = crc32(self.dpid.to_bytes(8, "big")) & 0xFFFF

    async def try_group(self, action: Action) -> str | None:
        """Add a group that no rule uses, and delete it again. Returns why it was refused."""
        group, delete = self._on_wire(action), codec.delete_group(_TRIAL_GROUP)
        assert not isinstance(group, Bundle)
        add = codec.add_group(_TRIAL_GROUP, group, self.limits.hashes_watch_ports)
        async with self._lock:
            if self._groups.pop(_TRIAL_GROUP, None):  # A controller died during its trial.
                self._set_groups(self._groups)
                await self.connection.apply([delete])
            error = (await self.connection.apply([add])).get(_TRIAL_GROUP)
            if not error:
                await self.connection.apply([delete])
        return error

    async def claim(self, generation: int) -> None:
        """Become the only controller that may write. RefusedError if a later one has."""
        request = messages.OFPRoleRequest(DATAPATH, ofp.OFPCR_ROLE_MASTER, generation)
        await self.connection.request(codec.encode(request))

    async def read_generation(self) -> int:
        """Read the latest generation with which the switch has been claimed."""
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
            added: dict[int, Group] = {}
            targets = {a: self._target(a, added) for a in dict.fromkeys(rules.values())}
            watches = self.limits.hashes_watch_ports
            frames = [codec.add_group(number, group, watches) for number, group in added.items()]
            frames += _by_priority(
                rules,
                map(codec.add_rule, rules, map(targets.get, rules.values()), repeat(self.lease_s)),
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
        self.ports = {
            number: Port(self._is_up(config, state), mac, text_of(name))
            for number, mac, name, config, state, *_ in ports
        }
        return {number: port.is_up for number, port in self.ports.items()}

    def on_port_status(self, frame: bytes) -> tuple[int, bool]:
        """Returns the port that has changed, and whether it is up."""
        event = codec.decode(frame)
        port = event.desc
        up = event.reason != ofp.OFPPR_DELETE and self._is_up(port.config, port.state)
        mac = bytes.fromhex(port.hw_addr.replace(":", ""))
        self.ports[port.port_no] = Port(up, mac, text_of(port.name))
        return port.port_no, up

    def is_port_up(self, port: int) -> bool:
        return port in self.ports and self.ports[port].is_up

    def _is_up(self, config: int, state: int) -> bool:
        # Losing LIVE is the first sign of a cut, but some switches never set it.
        dead = self._reports_liveness and not state & ofp.OFPPS_LIVE
        return not (dead or state & ofp.OFPPS_LINK_DOWN or config & ofp.OFPPC_PORT_DOWN)

    async def read_port_counters(self) -> dict[int, PortReading]:
        """A port whose counters the switch does not keep is left out."""
        ports = await self._dump_ports(_DUMP_PORT_COUNTERS, ofp.OFP_PORT_STATS_PACK_STR)
        counters = {port[0]: PortReading(*port[3:5]) for port in ports}
        return {port: each for port, each in counters.items() if _NOT_COUNTED not in each}

    async def read_uptime_s(self) -> int:
        """The age of its oldest port, or 0 if it does not say."""
        ports = await self._dump_ports(_DUMP_PORT_COUNTERS, ofp.OFP_PORT_STATS_PACK_STR)
        return max((age_s for *_, age_s, _ in ports if age_s != _NOT_TIMED), default=0)

    async def read_rule_counters(self) -> dict[RuleKey, int]:
        """The bytes that each rule has matched, whoever wrote it."""
        pages = gently(await self._dump(_DUMP_FLOWS))
        return {key: size async for page in pages for key, _, _, size in codec.flow_entries(page)}

    def send_packets(self, packets: Mapping[int, bytes]) -> None:
        """Send an Ethernet frame out of each of these ports."""
        self.connection.send(*map(codec.packet_out, packets, packets.values()))

    def _on_wire(self, action: Action) -> Group | Bundle:
        """The form in which this switch can hold an action."""
        if action.choose == "hash-udp":
            if self._bundle_basis is not None:
                return Bundle(action.ports, self._bundle_basis)
            action = Action("hash", action.ports)
        return self.limits.fit(action)

    def _action_of(self, key: RuleKey, group: Group) -> Action:
        """What a rule of ours that refers to this group stands for."""
        if isinstance(group, NextHop):
            return ROUTES
        if (
            self.limits.most_buckets
            and self._on_wire(held := self.rules.get(key, UNKNOWN)) is group
        ):
            return held
        is_for_udp = key.priority in UDP_PRIORITIES and self._bundle_basis is None
        return for_udp(group) if is_for_udp else group

    def _target(self, action: Action, added: dict[int, Group]) -> Target:
        """A group never changes: rules move to a new one, which takes effect in one step."""
        if action.choose == "only":
            return action
        if isinstance(group := self._on_wire(action), Bundle):
            return group
        if group not in self._number_of:
            number = next(n for n in range(self._next_group, _TRIAL_GROUP) if n not in self._groups)
            self._next_group = number + 1
            self._number_of[group] = number
            self._groups[number] = added[number] = group
        self._used_groups.add(self._number_of[group])
        return self._number_of[group]

    def _set_groups(self, groups: dict[int, Group]) -> None:
        self._groups, self._next_group = groups, GROUP_IDS.start
        self._number_of = {action: number for number, action in groups.items()}

    async def _read_unless_written(self) -> bool:
        writes, rules, used, foreign = self.writes, Table(), set[int](), Table()
        group_pages, flow_pages = await self._dump(_DUMP_GROUPS), await self._dump(_DUMP_FLOWS)
        listed = dict(entry for page in group_pages for entry in codec.group_entries(page))
        groups = {number: group for number, group in listed.items() if number in GROUP_IDS}
        async for page in gently(flow_pages):
            for key, target, is_ours, _ in codec.flow_entries(page):
                if isinstance(target, int):
                    used.add(target)
                    if is_ours:
                        target = self._action_of(key, groups.get(target, UNKNOWN))
                    else:
                        group = listed.get(target, UNKNOWN)
                        target = ROUTES if isinstance(group, NextHop) else group
                elif isinstance(target, Bundle):
                    target = Action("hash-udp", target.ports)
                (rules if is_ours else foreign)[key] = target
        if writes != self.writes:
            return False
        self._set_groups(groups)
        self._used_groups, self.foreign = used, foreign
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
