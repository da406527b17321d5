"""Reading a daemon over HTTP, and giving it something to show."""

import http.client
import json
import struct
import time
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from hocket.emulation.waiting import wait_for
from support.daemons import LocalDaemon, free_address
from support.scripted_switch import PORT_DUMP, ScriptedSwitch, frame, page

_PORT_COUNTERS = 4
_PORT_STATUS, _MODIFIED = 12, 2
_LIVE, _LINK_DOWN = 4, 1


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


def fetch(address, path, headers=(), tls=None, method="GET"):
    connection = (
        http.client.HTTPSConnection(address, context=tls, timeout=60)
        if tls
        else http.client.HTTPConnection(address, timeout=60)
    )
    with closing(connection):
        connection.request(method, path, headers=dict(headers))
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


class WebDaemon(LocalDaemon):
    def __init__(self, folder, fabric, **flags):
        super().__init__(folder, fabric, **{"http": free_address()} | flags)
        self.http = self.flags["http"]

    def data(self, path):
        answer = fetch(self.http, f"/data/{path}")
        assert answer.status == 200, answer.text
        return json.loads(answer.text)

    def samples(self):
        families = text_string_to_metric_families(fetch(self.http, "/metrics").text)
        return [sample for family in families for sample in family.samples]

    def series(self, name, **labels):
        """The values of a metric that have these labels."""
        return [
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def submit(self, request):
        self.call("SubmitJob", request)
        wait_for(lambda: request.name in self.pipeline.replanner.outcome.jobs, "a plan", 120)

    def measure(self, **periods_s):
        """Have these jobs, and no others, seem to run with these iteration times."""
        self.pipeline.progress.period_s = periods_s.get

    def find(self, *incidents):
        """Have one more detector find these incidents, in place of those it found before."""
        log = self.pipeline.network_status.incidents
        own = [each for each in log._detectors if each.__name__ != "<lambda>"]
        log._detectors = [*own, lambda: incidents]

    def in_loop(self, function, *arguments):
        self.loop.call_soon_threadsafe(function, *arguments)


@contextmanager
def counting_switches(daemon, rates_bps, dead_links=()):
    """All the fabric's switches, scripted. `rates_bps` says what each channel seems to carry.

    It gives a function that cuts the link between two nodes, as the switch at its end reports it.
    """
    fabric, totals, scripted, dead_links = daemon.pipeline.fabric, {}, {}, set(dead_links)

    def cut(switch, other):
        (link,) = fabric.links_between(switch, other)
        dead_links.add(link)
        (port,) = (c.src_port for c in fabric.channels[2 * link : 2 * link + 2] if c.src == switch)
        status = struct.pack("!B7xI32xI24x", _MODIFIED, port, _LINK_DOWN)
        scripted[switch].socket.sendall(frame(_PORT_STATUS, status))

    def total_bytes(channel):
        now = time.monotonic()
        then, total = totals.get(channel, (now, 0))
        totals[channel] = now, total + (now - then) * rates_bps.get(channel, 0) / 8
        # A counter that stood still while its port sent probes would be taken for a slow one.
        src, port, *_ = fabric.channels[channel]
        probes = scripted[src].frames_sent[port] if src in scripted else 0
        return int(totals[channel][1]) + probes

    def dumps(name):
        ports = {fabric.channels[out].src_port: out for out in fabric.outgoing[name]}

        def states(xid):
            entries = (
                struct.pack("!I32xI24x", port, _LINK_DOWN if out // 2 in dead_links else _LIVE)
                for port, out in ports.items()
            )
            return page(PORT_DUMP, b"".join(entries), xid)

        def counters(xid):
            entries = (
                struct.pack("!I20xQQ72x", port, total_bytes(out ^ 1), total_bytes(out))
                for port, out in ports.items()
            )
            return page(_PORT_COUNTERS, b"".join(entries), xid)

        return {PORT_DUMP: states, _PORT_COUNTERS: counters}

    with ExitStack() as stack:
        for name, switch in fabric.switches.items():
            scripted[name] = ScriptedSwitch(daemon.openflow, switch.dpid, dumps(name))
            stack.enter_context(scripted[name])
        switches = daemon.pipeline.forwarding.switches
        wait_for(lambda: all(s.connected for s in switches().values()), "the switches", 120)
        yield cut
