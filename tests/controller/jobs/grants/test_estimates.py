"""The commands and the RPCs estimate alike."""

import json
from typing import get_args

import pytest
from typer.testing import CliRunner

from hocket.cli.plan import app
from hocket.proto.v1 import planner_pb2 as pb
from hocket.training.job import Precision
from support.daemons import LocalDaemon, refused
from support.lab import leaf_spine
from support.models import DENSE, MODELS

DIMENSIONS = {"num_layers": 12, "hidden_size": 1024, "heads": 16, "vocab_size": 32000}
DIMENSIONS |= {"sequence_length": 512}
FIELDS = {
    "--global-batch": "global_batch_size",
    "--sequence": "sequence_length",
    "--precision": "precision",
    "--launch": "framework",
    "--estimator": "estimator",
    "--server-gpus": "server_gpus",
    "--network-rate": "network_bps",
}
LARGE = json.loads((MODELS / "dense-70b.json").read_text())


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with LocalDaemon(tmp_path_factory.mktemp("daemon"), leaf_spine(), policy="ecmp") as running:
        yield running


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def assert_alike(reply, report):
    assert json.loads(reply.plan)["parallel" if "job" in report else "pipeline_list"]
    assert reply.iteration_seconds == report["iteration_seconds"]
    assert reply.peak_memory_bytes == report["peak_memory_bytes"]
    assert (reply.mfu, reply.parameters) == (report.get("mfu", 0), report.get("parameters", 0))
    assert list(reply.iteration_seconds_range) == report.get("iteration_seconds_range", [])
    assert list(reply.assumptions) == report["assumptions"]


@pytest.mark.parametrize(
    ("keys", "gpus", "flags"),
    [
        (LARGE, {"H100-80": 256}, {"--global-batch": 256, "--sequence": 8192}),
        (DENSE, {"H100@a": 4, "A100-40@b": 8}, {"--launch": "megatron"}),
        (DENSE, {"H100": 8}, {"--server-gpus": 4, "--network-rate": 1e11}),
        *((DENSE, {"B200": 4}, {"--precision": each}) for each in get_args(Precision)),
        (DIMENSIONS, {"A100-40": 8}, {}),
        (DIMENSIONS, {"A100-40@a": 2, "V100-16@b": 2}, {"--estimator": "sailor"}),
    ],
)
def test_a_search_and_the_estimate_of_its_plan(daemon, tmp_path, keys, gpus, flags):
    flags, path = {"--global-batch": 64} | flags, tmp_path / "model.json"
    path.write_text(json.dumps(keys))
    model = keys if keys is DIMENSIONS else {"config": path.read_text()}
    model = model | {FIELDS[flag]: value for flag, value in flags.items()}
    counts = ",".join(f"{name}={count}" for name, count in gpus.items())
    words = (word for pair in flags.items() for word in pair)
    found = daemon.call("SearchPlan", pb.SearchPlanRequest(model=model, gpus=gpus))
    assert found.fits
    assert_alike(found, command("search", "--model", path, "--gpus", counts, *words))

    (tmp_path / "plan.json").write_text(found.plan)
    again = daemon.call("EstimatePlan", pb.EstimatePlanRequest(model=model, plan=found.plan))
    assert again.iteration_seconds == found.iteration_seconds
    assert_alike(again, command("estimate", tmp_path / "plan.json", "--model", path))


def test_a_job_needs_no_model_beside_it_and_may_name_no_file(daemon):
    job = {"model": DENSE, "gpu": "H100", "training": {"global_batch": 8}}
    assert daemon.call("EstimatePlan", pb.EstimatePlanRequest(plan=json.dumps(job))).mfu > 0
    with refused("INVALID_ARGUMENT", "its model is not the one"):
        daemon.call("EstimatePlan", pb.EstimatePlanRequest(model=DIMENSIONS, plan=json.dumps(job)))
    job["model"] = str(MODELS / "dense-70b.json")
    with refused("INVALID_ARGUMENT", "not its path"):
        daemon.call("EstimatePlan", pb.EstimatePlanRequest(plan=json.dumps(job)))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "model.global_batch_size: "),
        ({"global_batch_size": 8, "precision": "int3"}, "model.precision: "),
        ({"global_batch_size": 8, "estimator": "sailor", "framework": "megatron"}, "model.frame"),
        ({"config": "{}"}, "model.num_layers: give either"),
    ],
)
def test_a_bad_model_names_its_field(daemon, fields, cause):
    with refused("INVALID_ARGUMENT", cause):
        daemon.call("SearchPlan", pb.SearchPlanRequest(model=DIMENSIONS | fields, gpus={"H100": 8}))
