"""The ports' errors, speeds and carriers, from whichever source reads each port."""

import time
from collections.abc import Collection, Iterator, Mapping

from hocket.diagnosis.echoes.rounds import Fault
from hocket.diagnosis.echoes.verdicts import incident_of
from hocket.diagnosis.evidence import PortSignals
from hocket.diagnosis.incidents import Incident
from hocket.diagnosis.links import JobsOn
from hocket.diagnosis.ports import CarrierChanges, ErrorRun, has_errors, is_slow
from hocket.formats.units import format_rate
from hocket.topology.fabric import Fabric, link_of, reverse

_UNREAD = PortSignals()
_FRAME_BITS = 4096 * 8


class PortWatch:
    """A port is named by the channel that leaves it. Only ports in trouble cost a review time."""

    def __init__(self, fabric: Fabric, jobs_on: JobsOn) -> None:
        self._fabric = fabric
        self._jobs_on = jobs_on
        self._latest: dict[int, PortSignals] = {}
        self._errors: dict[int, ErrorRun] = {}
        self._changes: dict[int, CarrierChanges] = {}
        self._low_speeds_bps: dict[int, float] = {}

    def on_signals(self, out_channel: int, signals: PortSignals, now: float) -> None:
        """The reading stands until the next, or until it is forgotten."""
        out, rate_bps = out_channel, self._fabric.links[link_of(out_channel)].rate_bps
        before, self._latest[out] = self._latest.get(out, _UNREAD), signals
        if has_errors(signals, rate_bps):
            self._errors[out] = self._errors.get(out, ErrorRun(now)).with_errors(signals, now)
        elif out in self._errors:
            self._errors[out] = self._errors[out].without_errors(now)
        if signals.speed_bps and is_slow(signals, rate_bps):
            self._low_speeds_bps[out] = signals.speed_bps
        else:
            self._low_speeds_bps.pop(out, None)
        earlier, later = before.carrier_changes, signals.carrier_changes
        if earlier is not None and later is not None and later > earlier:
            known = self._changes.get(out, CarrierChanges())
            self._changes[out] = known.with_more(later - earlier, signals.span_s, now)

    def forget(self, out_channel: int) -> None:
        """The port is no longer read, so nothing is known of it."""
        for kept in (self._latest, self._errors, self._changes, self._low_speeds_bps):
            kept.pop(out_channel, None)

    @property
    def slow_bps(self) -> Mapping[int, float]:
        """The negotiated rate of each link where that is below the fabric's."""
        fastest_first = sorted(self._low_speeds_bps.items(), key=lambda each: -each[1])
        return {link_of(out): speed_bps for out, speed_bps in fastest_first}

    @property
    def flapping(self) -> Collection[int]:
        """The links whose carrier keeps changing."""
        return set(self.flaps(time.monotonic()))

    def events_per_second(self, channel: int) -> dict[str, float]:
        """What befalls the packets of one direction, by the counters at both of its ends."""
        if channel not in self._latest and reverse(channel) not in self._latest:
            return {}
        sender, receiver = (self._latest.get(out, _UNREAD) for out in (channel, reverse(channel)))
        src, _, dst, _, _ = self._fabric.channels[channel]
        queues = [sender] * (src in self._fabric.switches)
        queues += [receiver] * (dst in self._fabric.hosts)
        discards = [port.discards for port in queues if port.discards is not None]
        marks = (port.ecn_marks for port in queues if port.ecn_marks is not None)
        events = {
            "errors": receiver.errors,
            "discards": sum(discards) if discards else None,
            # The NIC counts again what the switch has marked.
            "ecn_marks": max(marks, default=None),
            "pauses": sender.pauses,
            "retransmits": sender.retransmits,
        }
        return {name: rate for name, rate in events.items() if rate is not None}

    def errors(self, now: float) -> Iterator[Fault]:
        """The share that is lost is the least that it can be: that of a link full of frames."""
        self._errors = {out: run for out, run in self._errors.items() if not run.is_over(now)}
        for out, run in self._errors.items():
            if run.is_steady(now):
                port, rate = self._fabric.port_label(out), run.errors_per_second
                count = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
                state = f"damages frames: {port} counts {count} receive errors a second"
                share = min(0.5, rate * _FRAME_BITS / self._fabric.channels[out].rate_bps)
                yield Fault("lossy_link", (link_of(out),), state, share)

    def low_speeds(self) -> Iterator[Fault]:
        for link, speed_bps in self.slow_bps.items():
            declared = format_rate(self._fabric.links[link].rate_bps)
            state = f"has negotiated {format_rate(speed_bps)}, where the fabric says {declared}"
            yield Fault("slow_link", (link,), state, rate_bps=speed_bps)

    def flaps(self, now: float) -> dict[int, CarrierChanges]:
        self._changes = {out: seen for out, seen in self._changes.items() if not seen.is_over(now)}
        return {link_of(out): seen for out, seen in self._changes.items() if seen.is_flapping(now)}

    def incidents(self) -> Iterator[Incident]:
        now = time.monotonic()
        faults = [*self.errors(now), *self.low_speeds()]
        for link, seen in self.flaps(now).items():
            state = f"flaps: its carrier has lately changed {len(seen.times)} times"
            faults.append(Fault("flapping_link", (link,), state))
        return (incident_of(self._fabric, each, self._jobs_on, {}) for each in faults)
