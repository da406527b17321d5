"""The nodes' echoes and trains pass for silence, and a job's traffic does not."""

import time

import pytest

from hocket.controller.network.moves import IDLE_S, shortest_silence_s
from hocket.controller.telemetry.ports import PortMeter, Sample
from hocket.proto.echoes import MOST_TRAIN_PACKETS, TRAIN_FRAME_BYTES
from support.fabrics import generated


class Wire:
    """One channel with chatter, read at a steady pace. A train takes 3% of a slow link."""

    def __init__(self, rate_bps, sender, tick_s):
        fabric = generated("leaf-spine", leaves=2, spines=1, hosts_per_leaf=1, link_rate=rate_bps)
        self.meter, self.channel = PortMeter(fabric, None, 500), fabric.uplinks_of(sender)[0]
        self.rate_bps, self.tick_s = rate_bps, tick_s
        self.echoes_per_s = 100 if sender == "h0" else 500
        self.now, self.sent, self.queued, self.train_due = time.monotonic(), 0, 0, 0

    def run(self, seconds, job_share=0.0):
        """Returns what the meter says after each reading."""
        said, train_bytes = [], MOST_TRAIN_PACKETS * TRAIN_FRAME_BYTES
        for _ in range(round(seconds / self.tick_s)):
            room = self.rate_bps / 8 * self.tick_s
            self.train_due += 0.03 * min(room, 1e7 * self.tick_s)
            trains, self.train_due = divmod(self.train_due, train_bytes)
            self.queued += trains * train_bytes + 75 * self.echoes_per_s * self.tick_s
            chatter = min(self.queued, room)
            self.queued -= chatter
            self.now, self.sent = self.now + self.tick_s, self.sent + chatter + job_share * room
            self.meter._record(self.channel, Sample(self.now, int(self.sent)))
            asked = self.meter.silent_s, self.meter.is_sending, self.meter.sent_lately
            said.append([ask(self.channel) for ask in asked])
        return said


@pytest.mark.parametrize("rate_bps", [4e6, 20e6, 400e9])
@pytest.mark.parametrize("sender", ["h0", "l0"])
def test_a_move_finds_the_gap_after_a_burst_and_never_its_start(rate_bps, sender):
    wire, quiet_s = Wire(rate_bps, sender, 0.005), shortest_silence_s(rate_bps)
    silent_s, sending, lately = zip(*wire.run(10), strict=True)
    assert not any(sending + lately)
    assert sum(each >= IDLE_S for each in silent_s) > 0.8 * len(silent_s)
    silent_s, sending, lately = zip(*wire.run(0.5, job_share=0.9), strict=True)
    assert max(silent_s) < quiet_s
    assert (sending[-1], lately[-1]) == (True, True)
    assert max(silent_s for silent_s, *_ in wire.run(0.2)) >= quiet_s


@pytest.mark.parametrize("rate_bps", [4e6, 20e6, 400e9])
def test_a_stalled_job_does_not_seem_to_send_between_sweeps(rate_bps):
    wire = Wire(rate_bps, "h0", 1.0)
    wire.run(5, job_share=0.15)
    assert wire.meter.are_sending(["h0"]) is True
    assert not any(lately for *_, lately in wire.run(60)[1:])
    assert wire.meter.are_sending(["h0"]) is False
