"""A plan or a placement as a script for sbatch, which runs torchrun on each of its nodes."""

import shlex
from collections.abc import Callable, Mapping, Sequence

from hocket.formats.errors import InputError
from hocket.planning.launch import FIRST_PORT, Launch
from hocket.training.frameworks import Framework
from hocket.training.job import TrainingJob

_USAGE = "sbatch [-p PARTITION ...] THIS_FILE SCRIPT [ITS ARGUMENTS]"

ShareOf = Callable[[int, str], tuple[int, int] | None]
"""Gives the CPUs and megabytes that go with so many GPUs on a list of nodes, or on any node."""


def _no_share(gpus: int, node_list: str) -> None:
    return None


def sbatch_for_plan(
    job: TrainingJob, framework: Framework | None, share_of: ShareOf = _no_share
) -> str:
    """Slurm chooses the nodes."""
    if len(set(job.gpu_types)) > 1:
        raise InputError("an sbatch script takes one type of GPU, and this plan has several")
    each = min(job.gpus, job.server.gpus)
    nodes = -(-job.gpus // each)
    settings = [f"--nodes={nodes}", *_resources(each, each == job.server.gpus, "", share_of)]
    variables = framework.variables(job) if framework else {}
    meeting = [
        "export MASTER_ADDR=$SLURMD_NODENAME",
        "# The port follows this job's first GPU here, so jobs that share the node differ in it.",
        "gpus=${SLURM_JOB_GPUS:-0}",
        f"export MASTER_PORT=$(({FIRST_PORT} + ${{gpus%%,*}}))",
    ]
    last = job.gpus - (nodes - 1) * each
    ranks = f"$((SLURM_PROCID == {nodes - 1} ? {last} : {each}))" if last < each else each
    on_node = [
        f'exec hocket run -- torchrun --nnodes={nodes} --node-rank="$SLURM_PROCID" \\',
        '  --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" \\',
        f'  --nproc-per-node={ranks} "$@"',
    ]
    arguments = framework.arguments(job) if framework else []
    return _script(
        settings,
        "hocket order srun" if last == each else "srun",
        variables,
        meeting,
        on_node,
        arguments,
    )


def sbatch_for_placement(launch: Launch, port: int | None, share_of: ShareOf = _no_share) -> str:
    """The nodes and their order are given. Slurm chooses the GPUs of a node that it shares."""
    runs = launch.torchrun(port)
    most = max(launch.servers.count(each.server) for each in runs)
    is_whole = len(launch.nics) < len(runs)
    on_node = ["case $SLURMD_NODENAME in"]
    for each in runs:
        variables = launch.variables_on(each.server)
        if not is_whole:
            variables.pop("CUDA_VISIBLE_DEVICES", None)
        words = [*map("=".join, variables.items()), "exec hocket run --", str(each)]
        on_node.append(f'  {each.server}) {" ".join(words)} "$@" ;;')
    on_node.append("esac")
    settings = [f"--nodes={len(runs)}", f"--nodelist={launch.node_list}"]
    settings += _resources(most, is_whole, launch.node_list, share_of)
    return _script(settings, "srun", {}, [], on_node, [])


def _resources(gpus: int, is_whole: bool, node_list: str, share_of: ShareOf) -> list[str]:
    """Slurm's default is one CPU a node, and --exclusive alone grants no memory."""
    if is_whole:
        return [f"--gres=gpu:{gpus}", "--exclusive", "--mem=0"]
    if not (share := share_of(gpus, node_list)):
        advice = "  # Slurm could not be asked for this job's share: give sbatch -c and --mem."
        return [f"--gres=gpu:{gpus}", f"--cpus-per-task={gpus}{advice}"]
    cpus, memory_mb = share
    memory = [f"--mem={memory_mb}M"] if memory_mb else []
    return [f"--gres=gpu:{gpus}", f"--cpus-per-task={cpus}", *memory]


def _script(
    settings: Sequence[str],
    srun: str,
    variables: Mapping[str, str],
    preamble: Sequence[str],
    on_node: Sequence[str],
    arguments: Sequence[str],
) -> str:
    added = "".join(
        (" \\\n  " if word.startswith("--") else " ") + shlex.quote(word) for word in arguments
    )
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {each}" for each in (*settings, "--ntasks-per-node=1")),
        "set -eu",
        f': "${{1:?submit this as: {_USAGE}}}"',
        "",
        *(f"export {name}={shlex.quote(text)}" for name, text in variables.items()),
        *preamble,
        "on_node() {",
        *(f"  {line}" for line in on_node),
        "}",
        f"{srun} --kill-on-bad-exit=1 \\",
        f'  bash -c "$(declare -f on_node); on_node \\"\\$@\\"" on_node "$@"{added}',
    ]
    return "\n".join(lines) + "\n"
