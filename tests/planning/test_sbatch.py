import subprocess
from dataclasses import replace

import pytest

from hocket.formats.errors import InputError
from hocket.planning.launch import Launch, launch_of
from hocket.planning.sbatch import sbatch_for_placement, sbatch_for_plan
from hocket.training.gpus import GPU_TYPES
from support.fabrics import generated
from support.models import job_of

RAILS = generated("leaf-spine", leaves=4, spines=2, hosts_per_leaf=2, rails=4)


def on_node(script, node):
    """What the script would run on one node, with srun and hocket standing in."""
    stand_ins = (
        'srun() { shift; "$@"; }; '
        'exec() { echo "${CUDA_VISIBLE_DEVICES-} ${HOCKET_NICS-} $*"; }; export -f exec; '
    )
    command = ["bash", "-c", stand_ins + script, "script", "train.py"]
    env = {"SLURMD_NODENAME": node, "PATH": "/usr/bin:/bin"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def test_a_placement_keeps_its_order_and_its_part_of_a_server():
    whole, part = RAILS.servers["server1"].nics, RAILS.servers["server0"].nics[2:]
    script = sbatch_for_placement(launch_of(RAILS, [*whole, *part]), None)
    assert "#SBATCH --nodelist=server[0-1]\n#SBATCH --gres=gpu:4\n" in script
    assert "--node-rank=0" in on_node(script, "server1")
    nics = ",".join(RAILS.hosts[nic].address for nic in part)
    assert on_node(script, "server0") == (
        f"2,3 {nics} hocket run -- torchrun --nnodes=2 --nproc-per-node=2 --node-rank=1 "
        "--master-addr=server1 --master-port=29500 train.py\n"
    )


def test_jobs_that_share_a_server_have_different_ports_and_do_not_take_it_whole():
    nics = RAILS.servers["server0"].nics
    first, second = (sbatch_for_placement(launch_of(RAILS, p), None) for p in (nics[:2], nics[2:]))
    assert ("--master-port=29500" in first, "--master-port=29502" in second) == (True, True)
    assert "--exclusive" not in first + second


def test_a_script_asks_for_its_share_of_cpus_and_memory():
    def settings(hosts, share):
        script = sbatch_for_placement(
            launch_of(RAILS, hosts), None, lambda *asked: share.get(asked)
        )
        return [line.split()[1] for line in script.splitlines() if line.startswith("#SBATCH")][3:-1]

    nics = RAILS.servers["server0"].nics
    assert settings(nics, {}) == ["--exclusive", "--mem=0"]
    assert settings(nics[:2], {(2, "server0"): (48, 900)}) == ["--cpus-per-task=48", "--mem=900M"]
    assert settings(nics[:2], {}) == ["--cpus-per-task=2"]


def test_what_a_script_cannot_say_is_refused():
    with pytest.raises(InputError, match="would misread"):
        sbatch_for_placement(Launch(("a) reboot;; (b",)), None)
    mixed = replace(job_of(pp=2), gpu_types=(GPU_TYPES["H100-80"], GPU_TYPES["A100-40"]))
    with pytest.raises(InputError, match="one type of GPU"):
        sbatch_for_plan(mixed, None)
