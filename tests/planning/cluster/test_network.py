"""The planner on a live fabric: step rates, partitions, and servers that are several nodes."""

import json
import random
from itertools import combinations

import pytest

from hocket.planning.cluster.events import Finished, Placed, Rated, Submitted
from hocket.planning.cluster.inventory import load_inventory
from hocket.planning.cluster.islands import Network, islands_of
from hocket.planning.cluster.ledger import Ledger
from hocket.planning.cluster.models import configurations_of, least_of
from hocket.planning.cluster.placing import choose_hosts
from hocket.planning.cluster.rates import trials_of, tried_sizes
from hocket.planning.cluster.specs import Spec, configurations_of_table
from hocket.planning.cluster.step import step
from hocket.planning.estimators import Question
from hocket.planning.placement import Neighbours
from hocket.planning.sizing.model_file import model_from
from hocket.topology.document import fabric_from_document
from hocket.topology.paths import Paths
from hocket.topology.servers import ServerShape
from hocket.traffic.job import Job
from hocket.traffic.profile import Collective, Compute, Profile
from support.cluster import cluster_file


def two_racks(uplink="8Gbps"):
    """Two hosts of 1 GB/s in each rack, and one spine."""
    hosts = [f"h{number}" for number in range(4)]
    links = [[host, f"l{number // 2}", "8Gbps"] for number, host in enumerate(hosts)]
    links += [[leaf, "s", uplink] for leaf in ("l0", "l1")]
    return fabric_from_document({"hosts": hosts, "links": links})


def rails(servers, spines=2):
    sizes = {"leaves": 8, "spines": spines, "hosts_per_leaf": servers}
    return fabric_from_document({"kind": "leaf-spine", "rails": 8, "link_rate": "400Gbps"} | sizes)


def gather(ranks):
    """A second of compute, and then a second of traffic round a ring of such hosts."""
    size_bytes = 1e9 * ranks / (ranks - 1)
    return Profile(ranks, (Compute(1.0), Collective("all_gather", size_bytes)), jitter=0)


def silent(ranks):
    return Profile(ranks, ())


class Cluster:
    def __init__(self, folder, fabric, nodes=None):
        group = nodes or list(fabric.hosts), "H100-80", 8 if nodes else 1
        self.inventory = load_inventory(cluster_file(folder, group, rescale="10s"), fabric)
        self.fabric, self.state, self.outside = fabric, Ledger.empty(self.inventory), []

    @property
    def network(self):
        return Network(frozenset(h for job in self.outside for h in job.hosts), self.fabric)

    def submit(self, now, name, within_s, *rows, steps=100):
        """Each row is steps a second and a profile. This returns the deadline offered, if any."""
        table = [("H100-80", rate, profile) for rate, profile in rows]
        spec = Spec(steps, 600, configurations_of_table(table, self.inventory))
        trials = trials_of(self.state, self.network, name, spec)
        tried = tried_sizes(Job(name, (), silent(1)), trials, self.fabric, Neighbours(self.outside))
        return self.settle(now, Submitted(name, spec, within_s, tried=tried)).offer_s

    def settle(self, now, *events):
        self.state, first = step(self.state, events, self.network, now)
        changes = first
        while changes.placements:
            due = changes.placements[0]
            placed = Placed(due, choose_hosts(due, self.fabric, Neighbours()))
            self.state, changes = step(self.state, placed, self.network, now)
        return first

    def cut(self, *ends):
        self.fabric = self.fabric.with_down(self.fabric.links_between(*ends) if ends else ())

    def running(self):
        held = self.state.allocations.items()
        return {name: each.hosts for name, each in held if each.free_by is None}


@pytest.mark.parametrize(("uplink", "step_s"), [("8Gbps", 2), ("2Gbps", 5)])
def test_the_deadline_offered_follows_the_fabric_and_is_then_promised(tmp_path, uplink, step_s):
    cluster = Cluster(tmp_path, two_racks(uplink))
    offer_s = cluster.submit(0, "job", 1, (1.0, gather(4)))
    assert offer_s == pytest.approx(10 + 105 * step_s, rel=0.02)
    assert cluster.submit(0, "job", offer_s, (1.0, gather(4))) is None
    assert cluster.state.allocations["job"].size.steps_per_s == pytest.approx(1 / step_s)


def test_time_that_a_profile_leaves_out_is_kept_and_the_network_s_delay_is_added(tmp_path):
    cluster = Cluster(tmp_path, two_racks("2Gbps"))
    assert cluster.submit(0, "job", 1, (0.1, gather(4))) == pytest.approx(10 + 105 * 13, rel=0.02)


def test_a_size_that_the_fabric_slows_loses_to_one_inside_a_rack(tmp_path):
    cluster = Cluster(tmp_path, two_racks("2Gbps"))
    cluster.submit(0, "job", None, (0.4, gather(2)), (0.5, gather(4)))
    assert len(cluster.running()["job"]) == 2


def test_a_neighbour_on_the_same_uplink_lengthens_the_offer(tmp_path):
    cluster = Cluster(tmp_path, two_racks())
    cluster.outside = [Job("quiet", ("h0", "h2"), Profile(2, (Compute(1.0),)))]
    alone_s = cluster.submit(0, "job", 1, (1.0, gather(2)))
    cluster.outside = [Job("loud", ("h0", "h2"), Profile(2, (Collective("all_reduce", 1e9),)))]
    beside_s = cluster.submit(0, "job", 1, (1.0, gather(2)))
    assert (alone_s, beside_s) == pytest.approx((10 + 105 * 2, 10 + 105 * 3), rel=0.03)


def test_a_new_rate_stops_no_job_and_breaks_only_a_promise_that_cannot_be_kept(tmp_path):
    cluster = Cluster(tmp_path, two_racks())
    cluster.submit(0, "job", 300, (1.0, silent(4)))
    spec, held = cluster.state.specs["job"], cluster.state.allocations["job"]
    for now, rate, is_promised in [(20, 0.5, True), (30, 0.1, False), (40, 2.0, True)]:
        cluster.settle(now, Rated("job", spec, (held.size._replace(steps_per_s=rate),)))
        now_held = cluster.state.allocations["job"]
        assert (now_held.generation, now_held.free_by) == (held.generation, None)
        assert (now_held.size.steps_per_s, cluster.state.is_promised("job")) == (rate, is_promised)
        assert ("job" in cluster.state.broken_promises) != is_promised


def test_nothing_is_promised_across_a_partition_and_both_sides_are_used(tmp_path):
    cluster = Cluster(tmp_path, two_racks())
    cluster.cut("l0", "s")
    for name, profile in [("plain", silent(3)), ("known", gather(3))]:
        assert cluster.submit(0, name, 1e6, (1.0, profile)) is None
    assert not cluster.state.specs
    cluster.submit(0, "patient", None, (1.0, gather(4)))
    for name in "ab":
        cluster.submit(0, name, 120, (1.0, silent(2)))
    assert sorted(map(sorted, cluster.running().values())) == [["h0", "h1"], ["h2", "h3"]]
    before = cluster.running()
    cluster.cut()
    cluster.settle(50)
    assert cluster.running() == before
    assert cluster.state.scheduler.reservations.keys() == {"a", "b"}
    cluster.settle(110, Finished("a"), Finished("b"))
    assert cluster.state.allocations["patient"].size.steps_per_s == pytest.approx(0.5)


def test_a_partition_stops_only_the_job_that_it_divides(tmp_path):
    fabric = fabric_from_document(
        {"kind": "leaf-spine", "leaves": 3, "spines": 1, "hosts_per_leaf": 2}
    )
    cluster = Cluster(tmp_path, fabric)
    cluster.submit(0, "small", 120, (1.0, silent(2)))
    cluster.submit(0, "wide", 120, (1.0, silent(4)))
    before = cluster.running()
    cluster.fabric = fabric.with_down(out // 2 for out in fabric.outgoing["s0"])
    cluster.settle(20)
    assert cluster.running() == {"small": before["small"]}
    assert cluster.state.broken_promises == {"wide"}


@pytest.mark.parametrize("seed", range(8))
def test_every_two_servers_of_an_island_have_a_path(seed):
    fabric, draw = fabric_from_document({"kind": "fat-tree", "k": 4}), random.Random(seed)
    inner = [i for i, link in enumerate(fabric.links) if not {link.a, link.b} & fabric.hosts.keys()]
    fabric = fabric.with_down(draw.sample(inner, 2 * seed))
    islands, paths = islands_of(fabric), Paths(fabric)
    apart = [pair for pair in combinations(fabric.hosts, 2) if not paths.connected(*pair)]
    assert bool(islands) == bool(apart)
    assert all(islands.get(a, 0) != islands.get(b, 0) for a, b in apart)


def test_rails_that_no_switch_joins_are_one_island():
    fabric = rails(2, spines=1)
    assert not islands_of(fabric.with_down(out // 2 for out in fabric.outgoing["s0"]))


def test_small_jobs_are_moved_aside_for_one_that_needs_a_whole_server(tmp_path):
    cluster = Cluster(tmp_path, rails(2))
    for name in "abcd":
        cluster.submit(0, name, 1e4, (1.0, silent(4)))
    server_of = {job: cluster.fabric.hosts[h[0]].server for job, h in cluster.running().items()}
    kept = dict(zip(server_of.values(), server_of, strict=True)).values()
    cluster.settle(20, *(Finished(name) for name in server_of if name not in kept))
    tensor_parallel = Profile(8, (Compute(1.0),), backend="nccl")
    cluster.submit(20, "tp", 200, (1.0, tensor_parallel))
    assert len(cluster.running()) == 1
    cluster.settle(25)
    assert cluster.running().keys() == cluster.state.scheduler.reservations.keys() == {"tp", *kept}
    assert len({cluster.fabric.hosts[host].server for host in cluster.running()["tp"]}) == 1


def test_gpus_that_lie_scattered_for_good_are_not_promised_as_a_server(tmp_path):
    cluster = Cluster(tmp_path, rails(2))
    ends = tuple(server.nics[0] for server in cluster.fabric.servers.values())
    cluster.outside = [Job("outside", ends, silent(2))]
    assert cluster.submit(0, "tp", 1e6, (1.0, Profile(8, (Compute(1.0),), backend="nccl"))) is None
    assert not cluster.state.specs


def test_a_model_gets_the_same_plans_whether_servers_or_their_nics_are_listed(
    tmp_path, pytestconfig
):
    config = json.loads((pytestconfig.rootpath / "examples/models/dense-8b.json").read_text())
    fabric = rails(3)

    def plans(nodes):
        inventory = Cluster(tmp_path, fabric, nodes).inventory
        question = Question(model_from(config, "model"), global_batch=24, sequence=4096)
        found = configurations_of(question, inventory, fabric)
        return {each.size.gpus: (each.plan, each.steps_per_s) for each in found}

    by_server, by_nic = plans("server[0-2]"), plans(None)
    assert list(by_server) == [24, 16, 8]
    assert by_server.items() < by_nic.items()
    assert json.loads(by_nic[24][0])["server"] == {"gpus": 8, "network_rate": 3.2e12}


@pytest.mark.parametrize(
    ("said", "domain_gpus"),
    [({"nvlink_gpus": 8}, 8), ({"nvlink_gpus": 4}, 4), ({"gpu": "GB200"}, 16), ({}, None)],
)
def test_a_model_is_sized_for_the_nvlink_domains_that_the_fabric_gives(
    tmp_path, pytestconfig, said, domain_gpus
):
    config = json.loads((pytestconfig.rootpath / "examples/models/dense-8b.json").read_text())
    sizes = {"leaves": 4, "spines": 2, "hosts_per_leaf": 4, "rails": 4}
    fabric = fabric_from_document({"kind": "leaf-spine", "link_rate": "400Gbps"} | sizes | said)
    inventory = load_inventory(cluster_file(tmp_path, ("server[0-3]", "GB200", 4)), fabric)
    question = Question(model_from(config, "model"), global_batch=16, sequence=4096)
    largest = configurations_of(question, inventory, fabric)[0]
    assert json.loads(largest.plan)["server"].get("nvlink_gpus") == domain_gpus


def test_one_pool_s_nvlink_domains_are_not_lent_to_the_gpus_of_another():
    rack, box = ServerShape(4, 1.6e12, nvlink_gpus=36), ServerShape(8, 3.2e12)
    assert least_of([rack]) == rack
    assert least_of([box, rack]) == ServerShape(4, 1.6e12)
