"""A link on trial is opened to the echoes, and to none of a job's own pairs."""

from hocket.controller.forwarding.bgp.beacons import Beacons
from hocket.controller.forwarding.bgp.shunning import Shunning
from hocket.controller.settings import Settings
from hocket.topology.paths import Paths
from support.fabrics import generated
from support.jobs import ring

FABRIC = generated("leaf-spine", leaves=4, spines=3, hosts_per_leaf=1)
BEACONS = Beacons(FABRIC, Settings().bgp_beacons)


def test_only_the_pairs_that_the_profile_lacks_may_cross_it_and_only_that_link():
    (tried,), (other,) = FABRIC.links_between("l0", "s0"), FABRIC.links_between("l1", "s1")
    job, shunned = ring("gpt", "h0 h1 h2 h3"), frozenset({tried, other})
    shunning = Shunning(BEACONS, Paths(FABRIC), shunned, on_trial=frozenset({tried}))
    strict, loose = shunning.allowed(job.hosts), shunning.allowed_to(job.hosts, job, 100)
    assert dict(loose.items() ^ strict.items()).keys() == {("l0", "h2"), ("l2", "h0")}
    assert shunning.allowed_to(job.hosts, None, 100) == strict
