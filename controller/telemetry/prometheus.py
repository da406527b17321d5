"""The switches' counters, from the operator's Prometheus.

Counters are asked for raw, with the time of their scrape, and subtracted here. `rate()` would
spread one burst of errors over its window, and go on giving a rate for a switch that is gone.
"""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import nsmallest
from math import inf

import aiohttp

from hocket.controller.background_errors import BackgroundErrors
from hocket.controller.configuration import prometheus_tls
from hocket.controller.settings import Settings
from hocket.controller.tasks import gently
from hocket.controller.telemetry.labels import SwitchLabels
from hocket.controller.telemetry.promql import EVENTS, Queries, QueryRefusedError, Table
from hocket.controller.telemetry.signals import PortWatch
from hocket.diagnosis.evidence import PortReading, PortSignals
from hocket.diagnosis.incidents import Incident
from hocket.topology.fabric import Fabric, reverse

SHORTEST_STALE_S = 30.0
_SLOWEST_SCRAPE_S = 60.0
_SCRAPES_MISSED = 2.5
_TIMEOUT_S = 30.0
_REST_PER_WORK = 10
_CLOCK_STEP_S = 2.0
_EXAMPLES = 3


@dataclass(slots=True)
class _Port:
    """The last sample of one port."""

    unix_s: float
    reading: PortReading
    events: tuple[float | None, ...]
    was_down: bool
    """Whether the sample before had it down."""


@dataclass
class _Switch:
    label: str = ""
    sent_bytes: Mapping[str, float] = field(default_factory=dict)
    """The counters of all its interfaces, the fabric's or not, when they last changed."""
    sampled_at: float = -inf
    span_s: float = _SLOWEST_SCRAPE_S
    ports: dict[int, _Port] = field(default_factory=dict)
    """By the channel that leaves each. It is empty once they are stale."""
    told_down: dict[int, PortReading] = field(default_factory=dict)


class PrometheusPorts:
    """A `PortSource` for every switch, which also feeds the `PortWatch`."""

    def __init__(self, fabric: Fabric, settings: Settings, ports: PortWatch) -> None:
        self.nodes = fabric.switches.keys()
        self._fabric = fabric
        self._settings = settings
        self._watch = ports
        self._queries = Queries(settings)
        self._labels = SwitchLabels(fabric, settings.prometheus_switches or {})
        self._switches = {name: _Switch() for name in fabric.switches}
        self._offset_s = inf
        """It leads from Prometheus's clock to the monotonic one, so the two need not agree."""
        self._round_s = settings.prometheus_interval
        self._problems: list[str] = []
        self._errors = BackgroundErrors()

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(ssl=prometheus_tls(self._settings))
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT_S)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http:
            while True:
                began = time.monotonic()
                with self._errors.survive("read Prometheus"):
                    await self.read_round(http)
                # A large fabric is asked for less often, which spares both daemons.
                work_s = time.monotonic() - began
                rest_s = min(_REST_PER_WORK * work_s, _SLOWEST_SCRAPE_S)
                rest_s = max(self._settings.prometheus_interval, rest_s)
                self._round_s = work_s + rest_s
                await asyncio.sleep(rest_s)

    async def read_ports(self, node: str) -> Mapping[int, PortReading]:
        switch, channels = self._switches[node], self._fabric.channels
        self._expire(switch, time.monotonic())
        readings = {out: self._reading(out, port) for out, port in switch.ports.items()}
        # A link stays out of use until it is called up, and stale news must not keep it so.
        for out, down in switch.told_down.items():
            if out not in readings or readings[out].is_up is None:
                readings[out] = readings.get(out, down)._replace(is_up=True)
        switch.told_down = {out: each for out, each in readings.items() if each.is_up is False}
        if not readings:
            raise ConnectionError(f"Prometheus has no fresh counters of {node}")
        return {channels[out].src_port: reading for out, reading in readings.items()}

    def refresh_s(self, node: str) -> float:
        return self._switches[node].span_s

    def incidents(self) -> Iterator[Incident]:
        yield from self._errors.incidents()
        if self._problems:
            summary = f"Prometheus at {self._settings.prometheus} {'; '.join(self._problems)}"
            yield Incident("counters_unread", "prometheus", summary)

    async def read_round(self, http: aiohttp.ClientSession) -> None:
        """Ask for everything once. What a failure leaves unread stands until it is stale."""
        try:
            self._problems = await self._read_all(http)
        except ConnectionError as error:
            self._problems = [str(error)]
        async for switch in gently(self._switches.values()):
            self._expire(switch, time.monotonic())

    def _reading(self, out: int, port: _Port) -> PortReading:
        """A port that was down for one scrape has come back, if its peer has since been up."""
        if port.reading.is_up is False and not port.was_down:
            other_end = self._switches.get(self._fabric.channels[out].dst)
            peer = other_end.ports.get(reverse(out)) if other_end else None
            if peer and peer.reading.is_up and peer.unix_s > port.unix_s:
                return port.reading._replace(is_up=None)
        return port.reading

    async def _read_all(self, http: aiohttp.ClientSession) -> list[str]:
        queries, asked_at = self._queries, time.monotonic()
        before, unix_s = await queries.ask(http, "sampled_at", None, by_port=False)
        if unix_s is None:
            advice = "check --prometheus-preset and --prometheus-match"
            return [f"has no series for {queries.texts['sent_bytes']}: {advice}"]
        if abs(asked_at - unix_s - self._offset_s) > _CLOCK_STEP_S:
            self._offset_s = asked_at - unix_s
        tables, problems = dict[str, Table](), []
        for name in queries.texts:
            try:
                tables[name] = (await queries.ask(http, name, unix_s)).table
            except QueryRefusedError as error:
                if name in ("sampled_at", "sent_bytes"):
                    raise
                problems.append(str(error))
        # A scrape bears the time of its start, so it may have appeared between two of the queries.
        after, _ = await queries.ask(http, "sampled_at", unix_s, by_port=False)
        matches = self._labels.match(before)
        async for name, (label, *others) in gently(matches.items()):
            values = {quantity: table.get(label, {}) for quantity, table in tables.items()}
            if not others and after.get(label) == before[label] and values["sampled_at"]:
                self._take(name, label, values)
        return problems + list(self._gaps(matches, tables["sampled_at"]))

    def _take(self, name: str, label: str, values: Table) -> None:
        switch, now, offset_s = self._switches[name], time.monotonic(), self._offset_s
        # A collector that has lost its switch goes on serving the last counters as new.
        if values["sent_bytes"] == switch.sent_bytes:
            return
        self._expire(switch, now)
        earlier = switch.ports if label == switch.label else {}
        sampled_at = max(values["sampled_at"].values()) + offset_s
        has_span = earlier and sampled_at > switch.sampled_at
        switch.span_s = sampled_at - switch.sampled_at if has_span else _SLOWEST_SCRAPE_S
        switch.label, switch.sent_bytes, switch.sampled_at = label, values["sent_bytes"], sampled_at
        times, oldest_unix_s = values["sampled_at"], now - self._stale_after_s(switch) - offset_s
        fresh = {
            port.casefold(): port
            for port in switch.sent_bytes
            if times.get(port, -inf) >= oldest_unix_s
        }
        ports = {}
        for out in self._fabric.outgoing[name]:
            if (port := fresh.get(self._port_name(out))) is None:
                self._watch.forget(out)
            elif out in earlier and times[port] <= earlier[out].unix_s:
                ports[out] = earlier[out]
            else:
                own = {quantity: of[port] for quantity, of in values.items() if port in of}
                ports[out] = self._sample(out, own, earlier.get(out), now)
        switch.ports = ports

    def _sample(
        self, out: int, own: Mapping[str, float], before: _Port | None, now: float
    ) -> _Port:
        unix_s, events = own["sampled_at"], tuple(map(own.get, EVENTS))
        errors = discards = marks = pauses = span_s = None
        # A switch that has restarted has reset all its counters, even one that is higher again.
        if before and own["sent_bytes"] >= before.reading.sent_bytes:
            span_s = unix_s - before.unix_s
            errors, discards, marks, pauses = (
                None if new is None or old is None or new < old else (new - old) / span_s
                for old, new in zip(before.events, events, strict=True)
            )
        is_up = bool(own["is_up"]) if "is_up" in own else None
        changes = own.get("carrier_changes")
        signals = PortSignals(
            errors=errors,
            discards=discards,
            ecn_marks=marks,
            pauses=pauses,
            speed_bps=None if is_up is False else own.get("speed_bps"),
            carrier_changes=None if changes is None else int(changes),
            span_s=span_s,
        )
        self._watch.on_signals(out, signals, now)
        received = int(own["received_bytes"]) if "received_bytes" in own else None
        reading = PortReading(received, int(own["sent_bytes"]), is_up, unix_s + self._offset_s)
        return _Port(unix_s, reading, events, bool(before and before.reading.is_up is False))

    def _gaps(self, matches: Mapping[str, list[str]], series: Table) -> Iterator[str]:
        """Say which switches and ports are unread, and why."""
        fabric, queries, now = self._fabric, self._queries, time.monotonic()
        if missing := fabric.switches.keys() - matches.keys():
            unused = series.keys() - {label for labels in matches.values() for label in labels}
            yield (
                f"has no series for {len(missing):,} of {len(fabric.switches):,} switches "
                f"({_some(missing)}): "
                + (
                    f"are they scraped? Its label {queries.switch_label} also has "
                    f"{_some(set(map(repr, unused)))}, which --prometheus-switches or "
                    "--prometheus-switch-label can place"
                    if unused
                    else "their scrapes fail, or are not set up"
                )
            )
        if twice := {name: labels for name, labels in matches.items() if len(labels) > 1}:
            yield (
                f"has several targets for {_some(twice)}, such as {_some(twice[min(twice)])}: "
                "choose with --prometheus-match"
            )
        stale, unnamed = [], dict[int, str]()
        for name in matches.keys() - twice.keys():
            switch, ports = self._switches[name], series.get(matches[name][0], {})
            self._expire(switch, now)
            if switch.label and len(switch.ports) < len(fabric.outgoing[name]):
                known = {port.casefold() for port in ports}
                unread = [out for out in fabric.outgoing[name] if out not in switch.ports]
                absent = [out for out in unread if self._port_name(out) not in known]
                unnamed |= dict.fromkeys(absent, switch.label)
                stale += [name] * (len(absent) < len(unread))
        if stale:
            yield f"has only stale counters for ports of {_some(stale)}"
        if unnamed:
            first = min(unnamed)
            theirs = _some(set(map(repr, series.get(unnamed[first], ()))))
            yield (
                f"has no series for {len(unnamed):,} ports, such as {fabric.port_label(first)}, "
                f"where its label {queries.port_label} has {theirs}: name the ports in the "
                "fabric's file, or give --prometheus-port-label"
            )

    def _stale_after_s(self, switch: _Switch) -> float:
        return max(SHORTEST_STALE_S, _SCRAPES_MISSED * switch.span_s + self._round_s)

    def _expire(self, switch: _Switch, now: float) -> None:
        if switch.ports and now - switch.sampled_at > self._stale_after_s(switch):
            for out in switch.ports:
                self._watch.forget(out)
            switch.ports = {}

    def _port_name(self, out: int) -> str:
        """A port that the fabric does not name goes by its number."""
        return (self._fabric.port_name(out) or str(self._fabric.channels[out].src_port)).casefold()


def _some(names: Collection[str]) -> str:
    listed = ", ".join(name[:100] for name in nsmallest(_EXAMPLES, names))
    return listed + f" and {len(names) - _EXAMPLES:,} more" * (len(names) > _EXAMPLES)
