"""Finding out what a switch can do and what it is doing, before Hocket gives it any rule."""

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as messages

from hocket.controller.forwarding.openflow import codec
from hocket.controller.forwarding.openflow.codec import DATAPATH
from hocket.controller.forwarding.openflow.features import (
    GroupLimits,
    Needs,
    TableFeatures,
    decode_group_features,
    decode_table_features,
    shortfalls,
)
from hocket.controller.forwarding.openflow.rules import ROUTES, Action, output
from hocket.controller.forwarding.openflow.switch import Switch

SLOW_REFRESH_S = 0.05
"""Counters that stand still for longer while a port sends cannot show a flow's pauses."""

_TABLE_FEATURES = codec.encode(messages.OFPTableFeaturesStatsRequest(DATAPATH, body=[]))
_GROUP_FEATURES = codec.encode(messages.OFPGroupFeaturesStatsRequest(DATAPATH))
_BGP_PORT = 179
_FIRST_POLL_S, _LONGEST_POLL_S = 0.01, 0.1
_LONGEST_REFRESH_S = 15.0
_CHANGES_AWAITED = 3


class UnfitError(Exception):
    """The switch cannot do what Hocket needs of it."""


class Examiner:
    """Asks switches for their features, and tries a group where no answer covers it."""

    def __init__(self) -> None:
        self._open_vswitch: dict[str, TableFeatures] = {}
        self._asking_open_vswitch = asyncio.Lock()

    async def examine(self, switch: Switch, needs: Needs) -> list[str]:
        """Set the switch's limits, and return notes on what they cost. Raises `UnfitError`."""
        table = await self._table_features(switch)
        groups = decode_group_features(await switch.ask(_GROUP_FEATURES))
        if reasons := list(shortfalls(needs, table, groups)):
            raise UnfitError("; ".join(reasons))
        if needs.sample:
            await _find_limits(switch, needs.sample)
        if switch.limits.hashes_watch_ports:
            return []
        return ["cannot watch ports in a select group, so only the controller repairs a cut link"]

    async def _table_features(self, switch: Switch) -> TableFeatures:
        if not switch.make.is_open_vswitch:
            return decode_table_features(await switch.ask(_TABLE_FEATURES))
        # It answers in megabytes, for 254 tables, and alike for every bridge of one version.
        async with self._asking_open_vswitch:
            if switch.make.software not in self._open_vswitch:
                table = decode_table_features(await switch.ask(_TABLE_FEATURES))
                self._open_vswitch[switch.make.software] = replace(table, most_rules=None)
        return self._open_vswitch[switch.make.software]


async def _find_limits(switch: Switch, widest: Action) -> None:
    """Try groups that no rule uses, from the widest down, until the switch takes one."""
    fewest = len(set(widest.ports)) if widest.choose == "hash" else 2
    first_error = None
    for watches in (True, False) if widest.choose == "hash" else (True,):
        switch.limits = GroupLimits(None, watches)
        while error := await switch.try_group(widest):
            if "OUT_OF_GROUPS" in error:
                return  # It may be full of Hocket's own, and then the trial shows nothing.
            first_error = first_error or error
            buckets = switch.limits.most_buckets or len(widest.ports)
            if buckets <= fewest:
                break
            switch.limits = GroupLimits(max(fewest, buckets // 2), watches)
        else:
            return
    raise UnfitError(f"it refuses a group of {fewest} buckets: {first_error}")


def sign_of_routing(switch: Switch, fabric_ports: Collection[int]) -> str | None:
    """Describe a rule, written by someone else, which suggests that the switch routes."""
    for key, action in switch.foreign.items():
        match = dict(key.match)
        if action in (output(ofp.OFPP_NORMAL), output(ofp.OFPP_LOCAL)):
            return f"its rule {key} hands packets to its own forwarding"
        if action is ROUTES:
            return f"its rule {key} decrements the TTL"
        if action.ports and _BGP_PORT in (match.get("tcp_src"), match.get("tcp_dst")):
            return f"its rule {key} carries BGP"
        is_patch = match.keys() == {"in_port"} and match["in_port"] in fabric_ports
        if is_patch and any(p < ofp.OFPP_MAX and p not in fabric_ports for p in action.ports):
            return f"its rule {key} hands a whole port to one that is not in the fabric"
    return None


async def time_counters(switch: Switch, frames: Mapping[int, bytes]) -> None:
    """Send frames, and see for how long the counters of their ports stand still all the same."""
    last, changes, poll_s, longest_s = None, -1, _FIRST_POLL_S, 0.0
    changed_at = time.monotonic()
    while changes < _CHANGES_AWAITED and longest_s < _LONGEST_REFRESH_S:
        asked_at = time.monotonic()
        counters = await switch.read_port_counters()
        sent = [counters[port].sent_bytes for port in frames if port in counters]
        if not sent or not all(map(switch.is_port_up, frames)):
            return
        if sent != last:
            last, changes, changed_at = sent, changes + 1, time.monotonic()
        else:
            longest_s = max(longest_s, asked_at - changed_at)
            switch.counter_refresh_s = max(switch.counter_refresh_s, _if_slow(longest_s))
            poll_s = min(1.5 * poll_s, _LONGEST_POLL_S)
        switch.send_packets(frames)
        await asyncio.sleep(poll_s)
    switch.counter_refresh_s = _if_slow(longest_s)


def _if_slow(refresh_s: float) -> float:
    return refresh_s if refresh_s > SLOW_REFRESH_S else 0.0
