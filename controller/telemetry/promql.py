"""Asking Prometheus for one quantity of every port at once."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Mapping
from math import isfinite
from typing import Any, NamedTuple

import aiohttp

from hocket.controller.configuration import prometheus_authorization
from hocket.controller.settings import Quantity, Settings
from hocket.formats.errors import InputError

EVENTS: tuple[Quantity, ...] = ("errors", "discards", "ecn_marks", "pauses")
_LONGEST_QUOTE = 200

Table = Mapping[str, Mapping[str, float]]
"""Values by the switch's label, and then by the port's."""


class Preset(NamedTuple):
    """In a query, `$match` and `$port` stand for the operator's matchers and the port's label."""

    switch_label: str
    port_label: str
    queries: Mapping[str, str]


def _named(pattern: str, *matchers: str) -> str:
    return "{" + ",".join([f'__name__=~"{pattern}"', *matchers, "$match"]) + "}"


def _openconfig(path: str, *matchers: str) -> str:
    """gnmic may put a prefix and the subscription's name before the path."""
    return _named(f".*interfaces_interface_{path}", *matchers)


def _openconfig_speed(leaf: str) -> str:
    speeds = (
        _openconfig(f"ethernet_state_{leaf}", f'{leaf}=~".*SPEED_{gigabits}GB"')
        + f" * {gigabits}e9"
        for gigabits in (1, 10, 25, 40, 50, 100, 200, 400, 800)
    )
    return f"({' or '.join(speeds)})"


PRESETS = {
    "node_exporter": Preset(
        "instance",
        "device",
        {
            "sent_bytes": "node_network_transmit_bytes_total{$match}",
            "received_bytes": "node_network_receive_bytes_total{$match}",
            # A driver that gives no state leaves node_network_up at 0, as if its port were down.
            "is_up": "node_network_up{$match} == 1 or "
            '0 * node_network_info{operstate=~"down|lowerlayerdown",$match}',
            "speed_bps": "8 * node_network_speed_bytes{$match}",
            "carrier_changes": "node_network_carrier_changes_total{$match}",
            "errors": "node_network_receive_errs_total{$match}",
            "discards": "node_network_transmit_drop_total{$match}",
            "ecn_marks": "node_ethtool_ecn_marked{$match}",
            "pauses": _named("node_ethtool_received_(pause_prio_[0-7]|prio[0-7]_pause)"),
        },
    ),
    "openconfig": Preset(
        "source",
        "interface_name",
        {
            "sent_bytes": _openconfig("state_counters_out_octets"),
            "received_bytes": _openconfig("state_counters_in_octets"),
            "is_up": _openconfig("state_oper_status", 'oper_status="UP"')
            + " or 0 * "
            + _openconfig("state_oper_status", 'oper_status=~"DOWN|LOWER_LAYER_DOWN|NOT_PRESENT"'),
            "speed_bps": _openconfig_speed("negotiated_port_speed")
            + " or ignoring (negotiated_port_speed, port_speed) "
            + _openconfig_speed("port_speed"),
            "carrier_changes": _openconfig("state_counters_carrier_transitions"),
            "errors": _openconfig("state_counters_in_errors"),
            "discards": _openconfig("state_counters_out_discards"),
            "ecn_marks": "label_replace("
            + _openconfig("output_queues_queue_state_ecn_marked_pkts")
            + ', "$port", "$1", "interface_interface_id", "(.+)")',
            "pauses": _openconfig("ethernet_state_counters_in_mac_pause_frames"),
        },
    ),
}


class QueryRefusedError(ConnectionError):
    """Prometheus is there, and other queries may work."""


class Answer(NamedTuple):
    table: Table
    at_unix_s: float | None
    """The time for which it holds, on Prometheus's clock. An empty answer does not say."""


class Queries:
    """The preset's queries, as the settings amend them. A failure raises ConnectionError."""

    def __init__(self, settings: Settings) -> None:
        preset = PRESETS[settings.prometheus_preset]
        self.switch_label = settings.prometheus_switch_label or preset.switch_label
        self.port_label = settings.prometheus_port_label or preset.port_label
        self._settings = settings
        match = settings.prometheus_match.removeprefix("{").removesuffix("}")
        texts = {**preset.queries, **(settings.prometheus_queries or {})}
        texts.setdefault("sampled_at", f"timestamp({texts['sent_bytes']})")
        self.texts: dict[str, str] = {
            name: text.replace("$port", self.port_label).replace("$match", match)
            for name, text in texts.items()
            if text
        }

    async def ask(
        self, http: aiohttp.ClientSession, name: str, at_unix_s: float | None, by_port: bool = True
    ) -> Answer:
        """Events add up over queues and priorities. Anything else may be scraped twice."""
        labels = f"{self.switch_label}, {self.port_label}" if by_port else self.switch_label
        form = {"query": f"{'sum' if name in EVENTS else 'max'} by ({labels}) ({self.texts[name]})"}
        if at_unix_s is not None:
            form["time"] = f"{at_unix_s:.3f}"
        try:
            secret = prometheus_authorization(self._settings)
            async with http.post(
                f"{self._settings.prometheus}/api/v1/query",
                data=form,
                headers={"Authorization": secret} if secret else {},
                allow_redirects=False,
            ) as response:
                status, body = response.status, await response.read()
        except asyncio.TimeoutError:
            raise ConnectionError(f"took too long over the query {name}") from None
        except (aiohttp.ClientConnectorError, InputError) as error:
            raise ConnectionError(f"cannot be asked: {error}") from None
        except aiohttp.ClientError as error:  # Its text may quote the request's headers.
            raise ConnectionError(f"broke off its answer ({type(error).__name__})") from None
        if status != 200:
            raise _refusal(name, status, body, secret)
        try:
            return await asyncio.to_thread(self._parse, body)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ConnectionError("does not answer as Prometheus's API does") from None

    def _parse(self, body: bytes) -> Answer:
        table: defaultdict[str, dict[str, float]] = defaultdict(dict)
        at_unix_s = None

        # A hook in Python lets the event loop run meanwhile, and no tree of series is kept.
        def take(part: dict[str, Any]) -> dict[str, Any] | None:
            nonlocal at_unix_s
            if not isinstance(labels := part.get("metric"), dict):
                return part
            at_unix_s, value = map(float, part["value"])
            if isfinite(value):
                table[labels.get(self.switch_label, "")][labels.get(self.port_label, "")] = value
            return None

        if json.loads(body, object_hook=take)["data"]["resultType"] != "vector":
            raise ValueError
        return Answer(dict(table), at_unix_s)


def _refusal(name: str, status: int, body: bytes, secret: str | None) -> ConnectionError:
    if status in (401, 403):
        advice = "check" if secret else "give"
        flags = "--prometheus-token-file or --prometheus-user"
        return ConnectionError(f"answers HTTP {status}: {advice} {flags}")
    try:
        cause = str(json.loads(body)["error"])
    except (ValueError, LookupError, TypeError):
        return ConnectionError(f"answers HTTP {status}")
    cause = cause.replace(secret.partition(" ")[2], "[hidden]") if secret else cause
    return QueryRefusedError(f"refuses the query {name}: {cause[:_LONGEST_QUOTE]}")
