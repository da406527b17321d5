"""Phases that repeat, recur and write to storage."""

import pytest

from hocket.controller.api.profile_messages import profile_from, profile_message
from hocket.formats.errors import InputError
from hocket.formats.schema import validate
from hocket.routing.flows import job_flows
from hocket.routing.predict import ideal_seconds
from hocket.simulation.document import scenario_from_document
from hocket.traffic.document import ProfileEntry, profile_to_document

LAYER = [{"compute": 0.01}, {"collective": "all_reduce", "size": "1GB", "wait": False}]
STORAGE = {
    "hosts": [
        *({"name": f"{s}{i}", "server": s} for s in "ab" for i in range(2)),
        *({"name": f"{s}-front", "server": s, "role": "front-end"} for s in "ab"),
        *({"name": f"nas{i}", "role": "storage"} for i in range(2)),
    ],
    "link_rate": "8Gbps",
    "links": [
        *([f"{s}{i}", "leaf"] for s in "ab" for i in range(2)),
        *([host, "front"] for host in ("a-front", "b-front", "nas0", "nas1")),
    ],
}


def placed(phases, fabric=None, hosts=("h0", "h4")):
    job = {"name": "j", "hosts": list(hosts), "jitter": 0, "phases": phases}
    fabric = fabric or {"kind": "fat-tree", "k": 4, "link_rate": "8Gbps"}
    scenario = scenario_from_document({"fabric": fabric, "jobs": [job]})
    return scenario.fabric, scenario.jobs[0]


def sent(fabric, job):
    return {flow[1:]: size for flow, size in job_flows(fabric, job).items()}


def test_a_repeat_is_the_same_as_writing_the_phases_out():
    short = placed([{"repeat": 3, "phases": [{"repeat": 2, "phases": LAYER}, {"join": True}]}])
    long = placed([*LAYER, *LAYER, {"join": True}] * 3)
    assert sent(*short) == sent(*long) == {("h0", "h4"): 6e9, ("h4", "h0"): 6e9}
    assert ideal_seconds(*short) == pytest.approx(ideal_seconds(*long))
    assert ideal_seconds(*short) == pytest.approx(3 * 2.01, rel=2e-3)


def test_a_recurring_phase_counts_by_its_share_of_the_iterations():
    evaluation = {"every": 10, "phases": [{"compute": 2}, {"collective": "send", "size": "3GB"}]}
    job = placed([{"compute": 1}, evaluation])
    assert sent(*job) == pytest.approx({("h0", "h4"): 0.3e9})
    assert ideal_seconds(*job) == pytest.approx(1 + (2 + 3) / 10)


def test_a_checkpoint_reaches_storage_by_the_nic_on_its_network():
    job = placed([{"checkpoint": "8GB"}], STORAGE, ["a", "b"])
    assert sent(*job) == {(f"{s}-front", f"nas{i}"): 2e9 for s in "ab" for i in range(2)}
    job = placed([{"checkpoint": "8GB", "storage": "nas[1]", "every": 4}], STORAGE, ["a", "b"])
    assert sent(*job) == {("a-front", "nas1"): 1e9, ("b-front", "nas1"): 1e9}


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        ({"checkpoint": "1GB"}, r"phases\[0\].storage: the fabric has no storage host"),
        (
            {"phases": [{"checkpoint": 1, "storage": "h99"}]},
            r"phases\[0\].phases\[0\].storage: .* no host or server 'h99'",
        ),
        ({"compute": 1, "wait": False}, "wait: does not go with `compute`"),
        ({"repeat": 2}, "a phase is one of"),
        ({"compute": 1, "repeat": 0}, "repeat: expected at least 1; found"),
        ({"repeat": 1000, "phases": [{"compute": 1, "repeat": 1000}]}, "limit is 100,000"),
        ({"every": 10**6, "phases": [{"compute": 1, "every": 2}]}, "limit is 1,000,000"),
        ({"collective": "all_gather", "size": 1, "algorithm": "tree"}, "only an all_reduce"),
        ({"collective": "all_reduce", "size": 1, "nics": [[[0, 0]]]}, "only a ring"),
    ],
)
def test_a_bad_phase_is_named(phase, message):
    with pytest.raises(InputError, match=message):
        placed([phase])


def test_every_kind_of_phase_survives_the_store_and_the_api():
    phases = [
        {"repeat": 4, "every": 2, "phases": [*LAYER, {"join": True}]},
        {"compute": 0},
        {"collective": "all_reduce", "size": 0, "algorithm": "tree", "min_time": "2ms"},
        {"collective": "all_gather", "size": 9, "groups": [[1, 0]], "nics": [[[0, 1], [2, 3]]]},
        {"flows": [[0, 1, 5]], "wait": False},
        {"checkpoint": 7, "storage": "nas[0-1]", "wait": False, "every": 100},
    ]
    document = {"phases": phases, "backend": "nccl", "pxn": False}
    profile = validate(ProfileEntry, document).profile(2)
    assert validate(ProfileEntry, profile_to_document(profile)).profile(2) == profile
    assert profile_from(profile_message(profile), 2) == profile
