import json
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hocket.formats.errors import InputError
from hocket.planning.cluster.document import share_from_document, to_json
from hocket.planning.sharing.allocator import Allocator
from hocket.planning.sharing.interference import Interference
from hocket.planning.sharing.model import Gpu, Grant, Request

GPUS = [Gpu(host, index, "V100-16", 16e9) for host in "ab" for index in range(2)]
SPEEDS = {("x", "x"): 0.9, ("x", "y"): 0.95, ("y", "x"): 0.5, ("y", "y"): 0.0}
TABLE = Interference({"v100": SPEEDS})


def ask(allocator, name, compute=0.3, memory=2e9, now=0, **keys):
    grants = allocator.acquire([Request(name, compute, memory, **keys)], now)
    return grants and grants[0].gpu


@pytest.fixture
def allocator():
    return Allocator(GPUS, TABLE)


def test_functions_share_until_compute_or_memory_runs_out(allocator):
    first = ask(allocator, "a", 0.7, 4e9)
    assert ask(allocator, "b", 0.1, 4e9) == ask(allocator, "c", 0.1, 4e9) == first
    assert ask(allocator, "too much memory", 0.1, 5e9) != first
    assert ask(allocator, "too much compute", 0.11, 1e9) != first
    assert ask(allocator, "exactly the rest", 0.1, 4e9) == first


def test_a_pair_is_kept_apart_whichever_of_them_would_suffer(allocator):
    sufferer = ask(allocator, "y", workload="y")
    culprit = ask(allocator, "x", workload="x")
    assert sufferer != culprit
    assert ask(allocator, "second x", workload="x") == culprit
    assert ask(allocator, "second y", workload="y") not in (sufferer, culprit)


def test_the_delays_of_several_neighbours_add(allocator):
    gpus = [ask(allocator, f"x{n}", 0.1, workload="x") for n in range(4)]
    assert gpus[0] == gpus[1] == gpus[2] != gpus[3]


def test_a_workflow_stays_on_its_host_though_another_has_room(allocator):
    ask(allocator, "fills one", 1.0)
    other = ask(allocator, "half", 0.5)
    step = ask(allocator, "step", 0.9, workflow="w")
    assert step.host != other.host
    assert ask(allocator, "next step", 0.5, workflow="w").host == step.host


def test_steps_asked_for_together_get_one_host(allocator):
    ask(allocator, "other", 1.0)
    grants = allocator.acquire([Request(name, 0.8, 2e9) for name in "pq"], 0)
    assert {grant.gpu.host for grant in grants} == {"b"}


def test_a_batch_that_does_not_fit_changes_nothing():
    allocator = Allocator(GPUS)
    assert allocator.acquire([Request(str(n), 0.6, 2e9) for n in range(5)], 0) is None
    assert (allocator.grants, allocator.in_use) == ({}, {})


def test_asking_again_is_safe_but_not_with_other_needs(allocator):
    assert ask(allocator, "a") == ask(allocator, "a", now=5)
    assert (len(allocator.tenants[GPUS[0]]), allocator.grants["a"].expires_at) == (1, 65)
    with pytest.raises(InputError, match="other needs"):
        ask(allocator, "a", 0.9)


def test_a_request_keeps_to_its_gpu_types():
    allocator = Allocator([*GPUS, Gpu("c", 0, "A100-40", 40e9)])
    assert ask(allocator, "a", kinds=("a100-40",)).host == "c"
    assert ask(allocator, "b", kinds=("H100-80",)) is None


def test_a_grant_carries_its_mps_settings():
    assert Grant(Request("a", 0.07, 2 * 2**30), GPUS[1], 0).environment() == {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": "1",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "7",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=2048M",
    }


def test_a_state_that_overcommits_is_refused():
    grants = [Grant(Request(name, 0.1, 9e9), GPUS[0], 0) for name in "ab"]
    with pytest.raises(InputError, match="overcommitted"):
        Allocator(GPUS, grants=grants)


names = st.sampled_from(["a", "b", "c", "d", "e", " f ", "007", "no"])
requests = st.builds(
    Request,
    names,
    st.floats(0.01, 1),
    st.floats(1e8, 17e9),
    st.floats(1, 8),
    st.sampled_from([None, "x", "y"]),
    st.sampled_from([None, "w"]),
)
batches = st.lists(requests, min_size=1, max_size=3, unique_by=lambda request: request.name)
steps = st.one_of(batches, names, st.none())


@settings(max_examples=60)
@given(st.lists(steps, min_size=5, max_size=25))
def test_no_history_overcommits_a_gpu_or_loses_one(history):
    allocator = Allocator(GPUS, TABLE)
    for now, step in enumerate(history):
        if isinstance(step, list):
            allocator.acquire([each for each in step if each.name not in allocator.grants], now)
        elif isinstance(step, str):
            allocator.release(step)
        else:
            before = allocator.grants
            stored = (share_from_document(json.loads(to_json(each))) for each in before.values())
            allocator = Allocator(GPUS, TABLE, grants=stored)
            assert allocator.grants == before

        tenants = defaultdict(list)
        for grant in allocator.grants.values():
            tenants[grant.gpu].append(grant.request)
        assert tenants == allocator.in_use
        for gpu, present in tenants.items():
            assert sum(each.memory_bytes for each in present) <= gpu.memory_bytes
            assert sum(each.compute for each in present) <= 1 + 1e-6
            known = [each.workload for each in present if each.workload]
            assert "y" not in known or known == ["y"]
