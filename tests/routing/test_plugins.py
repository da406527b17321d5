import pytest

from hocket.formats.errors import InputError
from hocket.planning.job_spec import JobSpec
from hocket.routing.options import installed_policies
from hocket.routing.router import RoutingOptions, route
from hocket.simulation.faults import LinkFault
from hocket.simulation.scenario import Scenario
from hocket.simulation.simulator import simulate
from support.routing import checked_route, leaf_spine, sender

FABRIC, JOBS = leaf_spine(2, 2, 2), [sender("a", 0, 2), sender("b", 1, 3)]
FAULTY = """
from hocket.routing.plan import Flow, PathShare, Plan

def lazy(fabric, jobs): return Plan()
def silent(fabric, jobs): pass
def lost(fabric, jobs): return Plan({Flow("a", "h0", "h2"): (PathShare((0, 999), 1.0),)})
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, pytestconfig):
    """The example and some faulty policies, laid out as pip leaves a package."""
    example = pytestconfig.rootpath / "examples" / "plugin"
    declared = (example / "pyproject.toml").read_text().split("[project.entry-points.")[1]
    faulty = "".join(f"{name} = faulty:{name}\n" for name in ("lazy", "silent", "lost"))
    metadata = tmp_path / "plugins-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugins\n")
    (metadata / "entry_points.txt").write_text("[" + declared.replace('"', "") + faulty)
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.syspath_prepend(example)
    monkeypatch.syspath_prepend(tmp_path)
    installed_policies.cache_clear()
    yield
    installed_policies.cache_clear()


def test_the_example_routes_under_a_budget_and_through_a_failure():
    assert len(checked_route(FABRIC, JOBS, policy="fewest-bytes", rule_budget=1).routes) == 1
    options, entries = RoutingOptions("fewest-bytes"), tuple(map(JobSpec, JOBS))
    assert simulate(Scenario(FABRIC, entries), options).mean_slowdown == pytest.approx(1, abs=0.005)
    fault = LinkFault(5, tuple(FABRIC.links_between("l0", "s0")))
    assert simulate(Scenario(FABRIC, entries, (fault,)), options).moved_flows == 1


def test_a_misspelt_plugin_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'fewest-bytes'"):
        RoutingOptions("fewest-byte")


@pytest.mark.parametrize(
    ("policy", "cause"),
    [("lazy", "has no route"), ("silent", "not a Plan"), ("lost", "no candidate path")],
)
def test_a_faulty_plan_is_refused(policy, cause):
    with pytest.raises(InputError, match=f"policy '{policy}'.*{cause}"):
        route(FABRIC, JOBS, RoutingOptions(policy))
