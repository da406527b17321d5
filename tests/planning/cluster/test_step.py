"""The planner's decisions, with the time given and no daemon."""

import json
import random
from collections import Counter
from itertools import accumulate

import pytest

from hocket.planning.cluster.document import ledger_from_document, ledger_to_json
from hocket.planning.cluster.events import (
    ClockStepped,
    Finished,
    Placed,
    Reported,
    SharesAsked,
    SharesRenewed,
    Submitted,
)
from hocket.planning.cluster.inventory import Pool, load_inventory
from hocket.planning.cluster.islands import Network
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.placing import Placement, choose_hosts
from hocket.planning.cluster.shares import LeaseEndedError
from hocket.planning.cluster.specs import Configuration, Spec, configurations_of_table
from hocket.planning.cluster.speeds import SpeedMeter
from hocket.planning.cluster.step import step
from hocket.planning.placement import Neighbours, NoRoomError
from hocket.planning.sharing.model import Request as Need
from hocket.topology.document import fabric_from_document
from hocket.traffic.profile import Profile
from support.cluster import cluster_file
from support.lab import leaf_spine


class Cluster:
    """Four nodes of two GPUs. A rescale takes 60 s, of which a job has 30 s to leave."""

    def __init__(self, folder):
        path = cluster_file(folder, ("h[0-3]", "A100-40", 2), rescale="60s")
        self.inventory = load_inventory(path, leaf_spine(3, 2, 2))
        self.state, self.withheld = Ledger.empty(self.inventory), set()

    def job(self, name, steps, within_s, rates):
        table = [("A100-40", rate, Profile(gpus, ())) for gpus, rate in rates.items()]
        spec = Spec(steps, 600, configurations_of_table(table, self.inventory))
        return Submitted(name, spec, within_s)

    def step(self, now, *events):
        before = self.state
        as_it_was = repr((ledger_to_json(before), before.allocations, before.shares))
        self.state, changes = step(before, events, Network(frozenset(self.withheld)), now)
        assert repr((ledger_to_json(before), before.allocations, before.shares)) == as_it_was
        return changes

    def settle(self, now, *events):
        changes = self.step(now, *events)
        while changes.placements:
            changes = self.step(now, first_fit(changes.placements[0]))

    def hosts(self, job):
        return set(self.state.allocations[job].hosts) if job in self.state.allocations else set()


def first_fit(placement):
    hosts = [host for node in placement.idle for host in node.rank_hosts]
    return Placed(placement, tuple(hosts[: placement.configuration.profile.ranks]))


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def test_nodes_change_hands_when_the_time_to_checkpoint_is_up(cluster):
    cluster.settle(0, cluster.job("filler", 1e6, None, {2: 1, 8: 4}))
    changes = cluster.step(100, cluster.job("urgent", 100, 170, {4: 1}))
    assert (changes.regranted, changes.placements) == ({"filler", "urgent"}, ())
    assert cluster.state.next_change() == 130
    assert cluster.step(129.9).placements == ()
    assert [each.job for each in cluster.step(130).placements] == ["urgent", "filler"]


def test_a_placement_that_the_cluster_has_overtaken_is_asked_for_again(cluster):
    cluster.step(0, cluster.job("first", 100, None, {4: 1}))
    first, second = cluster.step(0, cluster.job("second", 100, None, {4: 1})).placements
    cluster.step(1, first_fit(second))
    (again,) = cluster.step(2, first_fit(first)).placements
    assert not cluster.hosts("first")
    cluster.step(3, first_fit(again))
    assert (cluster.hosts("first"), cluster.hosts("second")) == ({"h2", "h3"}, {"h0", "h1"})


@pytest.mark.parametrize("seconds", [86_400, -86_400])
def test_a_step_of_the_clock_takes_no_time_from_a_promise_or_a_lease(cluster, seconds):
    cluster.settle(0, cluster.job("job", 1000, 1200, {4: 1}))
    cluster.step(0, SharesAsked((Need("share", 0.5, 1e9, lease_s=60),)))
    allocation = cluster.state.allocations["job"]
    assert cluster.step(10 + seconds, ClockStepped(seconds)).regranted == {"job"}
    assert cluster.state.is_promised("job")
    assert cluster.state.allocations["job"] == allocation
    assert cluster.state.scheduler.jobs["job"].request.deadline == 1200 + seconds
    assert cluster.state.shares["share"].expires_at == 60 + seconds


def test_a_broken_promise_is_remembered_until_it_is_made_again(cluster):
    cluster.settle(0, cluster.job("job", 1000, 1500, {8: 1}))
    cluster.withheld.add("h0")
    cluster.settle(10)
    cluster.settle(50)
    assert cluster.state.broken_promises == {"job"}
    cluster.withheld.remove("h0")
    cluster.settle(60)
    assert cluster.state.is_promised("job")
    assert not cluster.state.broken_promises


def test_a_renewal_leaves_the_schedule_and_the_other_shares_alone(cluster):
    a, b = Need("a", 0.5, 1e9), Need("b", 0.5, 1e9)
    cluster.step(0, SharesAsked((a, b)))
    before = cluster.state
    assert cluster.step(30, SharesRenewed(("a",))).shares[0].expires_at == 90
    assert cluster.step(40, SharesAsked((a,))).shares[0].expires_at == 100
    assert cluster.state.scheduler is before.scheduler
    assert cluster.state.shares["b"] is before.shares["b"]
    with pytest.raises(LeaseEndedError):
        cluster.step(60, SharesRenewed(("a", "b")))


@pytest.mark.parametrize("seed", range(10))
def test_no_node_has_two_holders_however_late_the_placements_come(cluster, seed):
    draw, now, answers = random.Random(seed), 0.0, []
    for index in range(120):
        now += draw.expovariate(1 / 10)
        name = draw.choice([*cluster.state.specs, "nobody"])
        held = cluster.state.allocations.get(name)
        rates = {gpus: gpus**0.9 for gpus in draw.sample([1, 2, 4, 6], 2)}
        if draw.random() < 0.1:
            cluster.withheld ^= {"h0"}
        event = draw.choice(
            [
                cluster.job(f"job{index}", 500, draw.choice([None, 300, 900]), rates),
                Finished(name),
                Reported(name, held.generation if held else 0, 1, released=True),
                SharesAsked((Need(f"share{index}", 0.6, 1e9, lease_s=20),)),
                *answers[-6:],
            ]
        )
        try:
            answers += map(first_fit, cluster.step(now, event).placements)
        except NoRoomError:
            continue
        holders = Counter(host for job in cluster.state.specs for host in cluster.hosts(job))
        holders.update({share.gpu.host for share in cluster.state.shares.values()})
        assert max(holders.values(), default=0) <= 1
    assert cluster.state.generation >= 3


LEDGER_OF_NODES = """{"version": 2, "steps_done": {}, "generation": 1, "broken_promises": [],
"holdings": {"job": [["2 A100-40", 2, 1], ["h0", "h0", "h1", "h1"], 1, null]},
"scheduler": {"version": 1, "capacity": {"2 A100-40": 4}, "rescale_seconds": 60.0, "now": 0,
  "review_due": false, "arrivals": [["job", 0, {"2 A100-40": [2, 1050.0]}]],
  "itineraries": [["job", [[0.0, 1110.0, ["2 A100-40", 2, 1]]]]],
  "jobs": [{"name": "job", "steps": 1050.0, "sizes": [["2 A100-40", 2, 1]], "deadline": 1200,
    "steps_left": 1050.0, "size": ["2 A100-40", 2, 1], "working_from": 60.0,
    "first_start_pauses": true}]}}"""


def test_a_ledger_that_counted_nodes_keeps_its_grants_and_promises(cluster):
    spec = cluster.job("job", 1000, 1200, {4: 1}).spec
    cluster.state = ledger = ledger_from_document(json.loads(LEDGER_OF_NODES), cluster.inventory)
    ledger.specs["job"], ledger.sizes["job"] = spec, spec.sizes
    assert ledger.scheduler.capacity == {"2 A100-40": 8}
    assert cluster.step(10).regranted == set()
    assert cluster.state.is_promised("job")
    assert cluster.state.allocations["job"].size.gpus == 4
    assert cluster.step(10, cluster.job("wide", 100, 200, {6: 1})).offer_s > 1100


def test_tensor_parallel_workers_lie_within_whole_servers(tmp_path):
    keys = {"kind": "leaf-spine", "leaves": 8, "spines": 2, "hosts_per_leaf": 4, "rails": 8}
    fabric = fabric_from_document(keys)
    inventory = load_inventory(cluster_file(tmp_path, ("server[0-3]", "H100-80", 8)), fabric)
    configuration = Configuration(Pool("H100-80", 8), 1, Profile(4, ()), widths=(4,) * 4)
    placement = Placement("job", configuration, tuple(inventory.nodes.values()))
    hosts = choose_hosts(placement, fabric, Neighbours())
    servers = [fabric.hosts[host].server for host in hosts]
    assert len(set(hosts)) == 16
    assert servers == [servers[0]] * 8 + [servers[8]] * 8


def test_a_slow_job_grows_if_that_keeps_its_promise_and_else_loses_it_at_once(cluster):
    def report(now, steps_done, rate):
        held = cluster.state.allocations["job"]
        cluster.settle(now, Reported("job", held.generation, steps_done, steps_per_s=rate))
        return cluster.state.is_promised("job"), cluster.state.allocations["job"].size[1:]

    cluster.withheld = {"h1", "h2", "h3"}
    cluster.settle(0, cluster.job("job", 9000, 12_000, {2: 1, 8: 3}))
    assert report(100, 40, 5.0) == report(200, 136, 0.96) == (True, (2, 1))
    assert report(300, 200, 0.5) == (False, (2, 0.5))
    stored = json.loads(ledger_to_json(cluster.state))
    assert ledger_from_document(stored, cluster.inventory).paces == cluster.state.paces != {}
    del stored["paces"]
    assert ledger_from_document(stored, cluster.inventory).paces == {}

    cluster.withheld = set()
    cluster.settle(310)
    cluster.settle(400)
    assert report(500, 260, None) == (True, (8, 1.5))
    assert report(600, 560, 3.0) == (True, (8, 3))
    assert [pace[1:] for pace in cluster.state.paces["job"]] == [(2, 0.5), (8, 1)]


def test_neither_a_slow_start_nor_one_pause_passes_for_a_slow_job():
    def rates(seconds_by_step):
        meter, times = SpeedMeter(), accumulate(seconds_by_step)
        return [meter.measure(step, now, 400) for step, now in enumerate(times, 1)]

    assert set(rates([1, 90, *[1] * 40, 300, *[1] * 40])) == {None, 1}
    slowing = rates([1] * 100 + [3] * 12)
    assert (slowing[99], slowing[-1]) == (1, pytest.approx(1 / 3))
