"""When a flow takes its new route, with counters and a clock that the tests set."""

import pytest

from hocket.controller.network.moves import IDLE_S, MoveQueue
from hocket.routing.plan import Flow, PathShare
from hocket.topology.fabric import link_of, reverse
from hocket.topology.paths import Paths
from support.fabrics import generated

FABRIC = generated("leaf-spine", leaves=2, spines=2, hosts_per_leaf=2)
FLOW = Flow("gpt", "h0", "h2")
OLD, NEW = ((PathShare(path, 1.0),) for path in Paths(FABRIC).between("h0", "h2"))
SENDING, RECEIVING = FABRIC.outgoing["h0"][0], reverse(FABRIC.outgoing["h2"][0])


class Meter(dict):
    """For how long each channel has been silent. Any that is not listed is sending."""

    def silent_s(self, channel):
        return self.get(channel, 0.0)

    def is_sending(self, channel):
        return channel not in self


@pytest.fixture
def meter():
    return Meter()


@pytest.fixture
def down():
    return set()


@pytest.fixture
def queue(meter, down):
    queue = MoveQueue(FABRIC, meter, down.__contains__, {FLOW: OLD})
    assert queue.aim({FLOW: NEW}, 3, 2.0, now=0) == {}
    assert (queue.oldest_waiting(), queue.has_waiting("gpt")) == (3, True)
    return queue


def test_a_flow_moves_just_after_a_burst_once_both_its_ends_are_silent(queue, meter):
    assert queue.release([FLOW], 0.1) == {}
    meter[SENDING] = 0.1
    assert queue.release([FLOW], 0.2) == {}
    meter[RECEIVING] = 0.1
    assert queue.release([FLOW], 0.3) == {FLOW: NEW}
    assert (queue.moves, queue.forced_moves, queue.oldest_waiting()) == (1, 0, None)


def test_a_silence_whose_start_was_not_seen_may_be_about_to_end(queue, meter):
    meter.update({SENDING: 0.5, RECEIVING: 0.5})
    assert queue.release([FLOW], 0.1) == {}
    meter.update({SENDING: IDLE_S, RECEIVING: IDLE_S})
    assert queue.release([FLOW], 0.6) == {FLOW: NEW}


def test_a_flow_that_is_never_quiet_moves_at_its_first_deadline(queue):
    queue.aim({FLOW: NEW}, 4, 2.0, now=1.5)
    assert (queue.release([FLOW], 1.9), queue.oldest_waiting()) == ({}, 3)
    assert (queue.release([FLOW], 2.0), queue.forced_moves) == ({FLOW: NEW}, 1)


def test_a_flow_whose_path_breaks_while_it_waits_moves_at_once(queue, down):
    down.add(link_of(OLD[0].path[1]))
    assert (queue.release([FLOW], 0.1), queue.forced_moves) == ({FLOW: NEW}, 0)


@pytest.mark.parametrize("route", [OLD, None])
def test_a_move_is_dropped_when_the_plan_turns_back_or_the_flow_ends(queue, route):
    assert queue.aim({FLOW: route}, 4, 2.0, now=1) == {FLOW: route}
    assert (queue.live.get(FLOW), queue.oldest_waiting()) == (route, None)
    assert not queue.has_waiting("gpt")


def test_a_flow_within_one_switch_or_with_no_patience_does_not_wait(queue):
    local = {Flow("t5", "h0", "h1"): (PathShare(next(Paths(FABRIC).between("h0", "h1")), 1.0),)}
    assert queue.aim(local, 4, 2.0, now=1) == local
    assert queue.aim({FLOW: NEW}, 5, 0.0, now=1) == {FLOW: NEW}
