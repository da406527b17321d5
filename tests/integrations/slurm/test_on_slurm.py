"""Launching, the hook and the bridge, on real Slurm with real PyTorch."""

import json
import re
import shlex
import signal
import struct
import sys
from contextlib import contextmanager

import pytest

from hocket.emulation.waiting import wait_for
from hocket.proto.v1.planner_pb2 import GrantRequest, ListGrantsRequest
from hocket.topology.document import fabric_from_document
from support.cluster import cluster_file
from support.commands import HOCKET
from support.daemons import LocalDaemon
from support.lab import EXAMPLES
from support.launches import STAND_IN
from support.scripted_switch import ScriptedSwitch, frame
from support.slurm import LEAF_OF, Slurm, fabric_document

pytestmark = [pytest.mark.slow, pytest.mark.slurm, pytest.mark.xdist_group("lab")]
TRAIN = EXAMPLES / "train_elastic.py"
STEP = r"step (\d+) ranks (\d+) loss (\S+)"
PORT_STATUS, MODIFIED, LINK_DOWN, LIVE = 12, 2, 1, 4
TELL = """
import json, os, sys
with open(f"{sys.argv[1]}.{os.environ['RANK']}.json", "w") as file:
    json.dump({"arguments": sys.argv[2:], **os.environ}, file)
"""


@pytest.fixture
def slurm():
    with Slurm() as running:
        yield running


@contextmanager
def bridge(slurm, every, *flags):
    process = slurm.spawn(*HOCKET, "slurm", "--every", every, *flags, log="bridge")
    yield
    process.kill()
    process.wait()


def three_nodes(folder):
    return "--cluster", cluster_file(folder, ("n[1-3]", "A100-40", 2), rescale="120s")


def servers_of(slurm, job):
    return {server.name for server in slurm.call("GetGrant", GrantRequest(job=job)).servers}


def nodes_in_slurm(slurm, name):
    listed = slurm.run("squeue", "--noheader", "--states=running", f"--name={name}", "-o%N")
    return set(slurm.run("scontrol", "show", "hostnames", listed).split())


def until(file):
    return f"--wrap=until [ -e {file} ]; do sleep 0.1; done"


@pytest.mark.torch
def test_a_job_is_moved_by_a_drain_shrunk_by_an_urgent_job_and_loses_no_step(slurm, tmp_path):
    slurm.serve(tmp_path, *three_nodes(tmp_path))
    # Steps are slow until the last start, so that the job cannot finish before its turn.
    (work := tmp_path / "work").write_text("4")
    train = "sh", "-c", f'exec {shlex.join([sys.executable, str(TRAIN)])} --work "$(cat work)"'
    terms = "--steps", 200, "--deadline", "4h", "--sizes", "2=0.1,4=0.2"
    with bridge(slurm, "1h"), slurm.launch(tmp_path, "gpt", *terms, "--", *train) as job:
        job.wait_for("step 2 ranks 4")
        first = servers_of(slurm, "gpt")
        assert nodes_in_slurm(slurm, "gpt") == first
        wait_for(lambda: slurm.jobs()["gpt"].agents_connected == 4, "its agents")
        assert list(slurm.jobs()) == ["gpt"]

        slurm.run(*HOCKET, "drain", min(first))
        job.wait_for("stopped in")
        job.wait_for(STEP, len(re.findall(STEP, job.output)) + 1)
        assert nodes_in_slurm(slurm, "gpt") == {"n1", "n2", "n3"} - {min(first)}

        work.write_text("0")
        terms = "--steps", 1000, "--deadline", "1300s", "--sizes", "2=1"
        with slurm.launch(tmp_path, "urgent", *terms, "--", *STAND_IN) as urgent:
            urgent.wait_for("is ready", 2)
            assert job.status() == 0
            (tmp_path / "urgent.done").touch()
            assert urgent.status() == 0
    assert "killing" not in job.output
    assert "no promise" not in job.output
    assert not slurm.call("ListGrants", ListGrantsRequest()).grants

    steps, ranks, losses = zip(*re.findall(STEP, job.output), strict=True)
    assert list(map(int, steps)) == list(range(1, 201))
    assert (ranks[0], ranks[-1]) == ("4", "2")
    alone = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29400"}
    flags = "--steps", 200, "--work", 0, "--checkpoint", tmp_path / "alone.pt"
    unbroken = slurm.sandbox.run([sys.executable, TRAIN, *flags], env=alone, timeout_s=120).stdout
    expected = [float(loss) for _, _, loss in re.findall(STEP, unbroken)]
    assert list(map(float, losses)) == pytest.approx(expected, abs=1e-3)


def test_plain_jobs_are_registered_and_finished_and_never_wait_for_hocket(slurm, tmp_path):
    daemon = slurm.serve(tmp_path)

    def known(job):
        return slurm.jobs().get(f"slurm-{job}")

    # With so long a period, only the hook can tell the bridge of these jobs.
    with bridge(slurm, "1h"):
        odd = "--job-name=a|b\n$(c)"
        first = slurm.sbatch(tmp_path, "--nodelist=n1", "--gres=gpu:1", odd, until("a"))
        assert wait_for(lambda: known(first), "the first job", 60).hosts == ["n1-0"]
        program = "from hocket.agent import Agent; import time; a = Agent(); time.sleep(200)"
        run = shlex.join(["srun", *HOCKET, "run", "--", sys.executable, "-c", program])
        # Agents that came before the bridge would register the job under their own name.
        script = f"{until('go')}; {run}"
        second = slurm.sbatch(tmp_path, "--nodelist=n[1-2]", "--gres=gpu:1", script)
        assert wait_for(lambda: known(second), "the second job").hosts == ["n1-1", "n2-0"]
        (tmp_path / "go").touch()
        wait_for(lambda: known(second).agents_connected == 2, "its agents to join it", 60)
        assert len(slurm.jobs()) == 2
        slurm.run("scancel", second)
        wait_for(lambda: not known(second), "the second job to be finished")

    # These start and end while the controller is frozen, and then while nothing of Hocket runs.
    with bridge(slurm, "1s"):
        daemon.send_signal(signal.SIGSTOP)
        (tmp_path / "a").touch()
        slurm.wait_for_state(first, "COMPLETED")
        held = slurm.sbatch(tmp_path, "--hold", "--comment=hocket:place", until("b"))
        slurm.wait_for_state(held, "RUNNING")
        assert slurm.field(held, "k") == "hocket:unplaced"
    daemon.kill()
    daemon.wait()
    slurm.run("rm", "-r", "/run/hocket-slurm")
    slurm.wait_for_state(slurm.sbatch(tmp_path, "--wrap=true"), "COMPLETED")
    assert slurm.sandbox.run([*HOCKET, "slurm", "--once"], env=slurm.env, check=False).returncode

    slurm.serve(tmp_path)
    slurm.run(*HOCKET, "slurm", "--once")
    assert list(slurm.jobs()) == [f"slurm-{held}"]


def test_held_jobs_are_placed_and_grants_avoid_what_slurm_has_drained(slurm, tmp_path):
    slurm.serve(tmp_path, *three_nodes(tmp_path))
    flags = "--hold", "--comment=hocket:place", "--nodes=2", "--gres=gpu:2", until("a")
    held = [slurm.sbatch(tmp_path, *flags) for _ in range(2)]
    users_own = slurm.sbatch(tmp_path, "--hold", "--wrap=true")
    with bridge(slurm, "1s"):
        for job in held:
            slurm.wait_for_state(job, "RUNNING")
            nodes = slurm.run("scontrol", "show", "hostnames", slurm.field(job, "N")).split()
            assert len({LEAF_OF[node] for node in nodes}) == 1
        assert slurm.field(users_own, "r") == "JobHeldUser"

        terms = "--steps", 1000, "--sizes", "2=1"
        with slurm.launch(tmp_path, "gpt", *terms, "--", *STAND_IN) as job:
            job.wait_for("waiting for GPUs")
            (tmp_path / "a").touch()
            job.wait_for("step: 10.* is ready", 2)
            (before,) = servers_of(slurm, "gpt")
            slurm.run("scontrol", "update", f"NodeName={before}", "State=drain", "Reason=test")
            job.wait_for("step: 20.* is ready", 2)
            assert before not in nodes_in_slurm(slurm, "gpt")
            told = json.loads(max(tmp_path.glob("gpt.*.1.json")).read_text())
            assert told["CUDA_VISIBLE_DEVICES"] == "0,1"

            job.process.kill()
            running = "squeue", "--noheader", "--name=gpt"
            wait_for(lambda: not slurm.run(*running), "Slurm's job to end with its launcher", 60)


@pytest.mark.torch
def test_the_scripts_of_a_plan_and_of_a_placement_run(slurm, tmp_path):
    def run_script(name, *command):
        slurm.run(*HOCKET, "plan", *command, "--sbatch", tmp_path / f"{name}.sh")
        return slurm.sbatch(tmp_path, tmp_path / f"{name}.sh", "tell.py", name, "a '$b")

    def told(name):
        return [json.loads(path.read_text()) for path in sorted(tmp_path.glob(f"{name}.*.json"))]

    (tmp_path / "tell.py").write_text(TELL)
    (fabric := tmp_path / "fabric.json").write_text(json.dumps(fabric_document()))
    placed = run_script("placed", "place", fabric, "--ranks", 1, "--busy", "n[1-3],n4-0")
    job = {"model": str(EXAMPLES / "models/dense-8b.json"), "gpu": "H100-80", "server": {"gpus": 2}}
    job |= {"parallel": {"pp": 3}, "training": {"global_batch": 6, "sequence": 1024}}
    (file := tmp_path / "job.json").write_text(json.dumps(job))
    planned = run_script("planned", "estimate", file, "--launch", "megatron")
    for each in (placed, planned):
        slurm.wait_for_state(each, "COMPLETED")

    (rank,) = told("placed")
    assert (rank["SLURMD_NODENAME"], rank["MASTER_PORT"]) == ("n4", "29501")
    assert rank["HOCKET_NICS"] == fabric_from_document(fabric_document()).hosts["n4-1"].address
    assert (rank["SLURM_CPUS_ON_NODE"], rank["SLURM_MEM_PER_NODE"]) == ("2", "2000")
    ranks = told("planned")
    assert {rank["SLURM_CPUS_ON_NODE"] for rank in ranks} == {"4"}
    assert [rank["LOCAL_WORLD_SIZE"] for rank in ranks] == ["2", "2", "1"]
    assert ranks[2]["arguments"][:3] == ["a '$b", "--tensor-model-parallel-size", "1"]
    assert "Et*11|t*11|t*10L" in ranks[2]["arguments"]

    slurm.serve(tmp_path)
    file.write_text(json.dumps(job | {"parallel": {"pp": 4}, "server": {"gpus": 1}}))
    slurm.wait_for_state(run_script("ordered", "estimate", file), "COMPLETED")
    assert [rank["SLURMD_NODENAME"] for rank in told("ordered")] == ["n1", "n3", "n2", "n4"]


def set_nic(switch, fabric, nic, state):
    (uplink,) = fabric.outgoing[nic]
    port = struct.pack("!B7xI32xI24x", MODIFIED, fabric.channels[uplink].dst_port, state)
    switch.socket.sendall(frame(PORT_STATUS, port))


def test_a_bad_nic_drains_its_node_and_a_batch_job_gets_hockets_order(slurm, tmp_path):
    def reasons():
        rows = slurm.run("sinfo", "--noheader", "--Node", "--states=drain", "-o%N %E")
        return dict(row.split(" ", 1) for row in rows.splitlines())

    def ranks_of_a_batch_job():
        say = "sh -c 'echo rank $SLURM_PROCID on $SLURMD_NODENAME'"
        script = f"--wrap={shlex.join(HOCKET)} order srun {say}"
        job = slurm.sbatch(tmp_path, "--nodes=4", "--ntasks-per-node=2", "--gres=gpu:2", script)
        slurm.wait_for_state(job, "COMPLETED")
        output = (tmp_path / f"slurm-{job}.out").read_text()
        return [node for _, node in sorted(re.findall(r"rank (\d) on (\w+)", output))], output

    ranks, output = ranks_of_a_batch_job()
    assert (ranks, "Slurm's order is kept" in output) == (sorted(2 * [*LEAF_OF]), True)

    fabric = fabric_from_document(fabric_document())
    flags = "--drain", "--max-out", "1", "--confirm-after", "0.1s", "--recover-after", "1s"
    with (
        LocalDaemon(tmp_path, fabric, listen=slurm.controller, policy="ecmp") as daemon,
        ScriptedSwitch(daemon.openflow, fabric.switches["left"].dpid) as left,
        ScriptedSwitch(daemon.openflow, fabric.switches["right"].dpid) as right,
    ):
        ranks, output = ranks_of_a_batch_job()
        assert ranks[::2] == ranks[1::2] == re.search(r"ranks go to (\S+)", output)[1].split(",")
        leaves = [LEAF_OF[node] for node in ranks]
        crossings = sum(a != b for a, b in zip(leaves, leaves[1:] + leaves[:1], strict=True))
        assert (ranks[0], crossings) == ("n1", 2)

        slurm.run("scontrol", "update", "NodeName=n4", "State=drain", "Reason=new disk")
        set_nic(right, fabric, "n4-0", LINK_DOWN)
        set_nic(left, fabric, "n3-1", LINK_DOWN)
        with bridge(slurm, "0.5s", *flags):
            assert re.match(
                "hocket: link_down: .*n3-1", wait_for(lambda: reasons().get("n3"), "n3")
            )
        set_nic(left, fabric, "n1-0", LINK_DOWN)
        with bridge(slurm, "0.5s", *flags):
            log = slurm.folder / "bridge.log"
            wait_for(lambda: "n1 at fault and not drained" in log.read_text(), "the cap to hold")
            assert reasons().keys() == {"n3", "n4"}
            set_nic(right, fabric, "n4-0", LIVE)
            set_nic(left, fabric, "n3-1", LIVE)
            wait_for(lambda: reasons().keys() == {"n1", "n4"}, "n1 to take the place of n3")
            assert reasons()["n4"] == "new disk"


def test_arrays_heterogeneous_and_stopped_jobs_are_read(slurm, tmp_path):
    slurm.serve(tmp_path)
    array = slurm.sbatch(tmp_path, "--array=1-2", "--nodelist=n1", "--gres=gpu:1", until("a"))
    parts = "--nodelist=n2", "--gres=gpu:1", until("a"), ":", "--nodelist=n3", "--gres=gpu:2"
    mixed = slurm.sbatch(tmp_path, *parts)
    stopped = slurm.sbatch(tmp_path, "--nodelist=n4", "--gres=gpu:2", until("a"))
    wait_for(lambda: not slurm.run("squeue", "--noheader", "--states=pending"), "all to start", 60)
    slurm.run("scancel", "--full", "--signal=STOP", stopped)
    slurm.wait_for_state(stopped, "STOPPED")
    slurm.run(*HOCKET, "slurm", "--once")
    hosts = {name.removeprefix("slurm-"): job.hosts for name, job in slurm.jobs().items()}
    assert (hosts.pop(mixed), hosts.pop(stopped)) == (["n2-0", "n3-0", "n3-1"], ["n4-0", "n4-1"])
    assert (hosts.pop(array), *hosts.values()) == (["n1-1"], ["n1-0"])


def test_a_launched_job_has_its_share_and_outlasts_all_but_its_own_failure(slurm, tmp_path):
    def in_slurm():
        return slurm.run("squeue", "--noheader", "--states=running", "--name=gpt", "-o%A")

    def reserve(name, nodes, start):
        terms = f"Nodes={nodes}", f"StartTime={start}", "Duration=60", "Users=nobody"
        slurm.run("scontrol", "create", "reservation", f"ReservationName={name}", *terms)

    slurm.serve(tmp_path, *three_nodes(tmp_path))
    reserve("now", "n[1-2]", "now")
    reserve("later", "n3", "now+1hour")
    slurm.run(*HOCKET, "slurm", "--once")
    terms = "--steps", 1000, "--deadline", "1h", "--sizes", "2=1"
    with bridge(slurm, "0.5s"), slurm.launch(tmp_path, "gpt", *terms, "--", *STAND_IN) as job:
        job.wait_for("step: 10.* is ready", 2)
        assert re.fullmatch("5[0-9]:00", slurm.field(in_slurm(), "l"))
        step = slurm.run("scontrol", "show", "step", in_slurm())
        assert ("NodeList=n3" in step, "TRES=cpu=4,mem=4000M" in step) == (True, True)
        slurm.sbatch(tmp_path, "--hold", "--comment=hocket:placed", "--nodelist=n3", "--wrap=true")
        slurm.run(*HOCKET, "slurm", "--once")
        assert list(slurm.jobs()) == ["gpt"]

        slurm.sbatch(tmp_path, "--partition=urgent", "--nodelist=n3", "--time=1", "--wrap=true")
        job.wait_for("was preempted; it starts again")
        job.wait_for("step: 20.* is ready", 2)
        slurm.run("scontrol", "update", f"JobId={in_slurm()}", "EndTime=now+1")
        job.wait_for("reached its time limit; it starts again")
        job.wait_for("step: 30.* is ready", 2)
        slurm.run("scancel", in_slurm())
        assert job.status() > 128
