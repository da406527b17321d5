"""A plan or a placement as a script for sbatch, which runs torchrun on each of its nodes."""

import shlex
from collections.abc import Mapping, Sequence

from hocket.formats.errors import InputError
from hocket.planning.launch import FIRST_PORT, Launch
from hocket.training.frameworks import Framework
from hocket.training.job import TrainingJob

_USAGE = "sbatch [-p PARTITION ...] THIS_FILE SCRIPT [ITS ARGUMENTS]"


def sbatch_for_plan(job: TrainingJob, framework: Framework | None) -> str:
    """Slurm chooses the nodes."""
    if len(set(job.gpu_types)) > 1:
        raise InputError("an sbatch script takes one type of GPU, and this plan has several")
    each = min(job.gpus, job.server.gpus)
    nodes = -(-job.gpus // each)
    settings = [f"--nodes={nodes}", f"--gres=gpu:{each}"]
    variables = framework.variables(job) if framework else {}
    meeting = [
        "export MASTER_ADDR=$SLURMD_NODENAME",
        "# The port follows this job's first GPU here, so jobs that share the node differ in it.",
        "gpus=${SLURM_JOB_GPUS:-0}",
        f"export MASTER_PORT=$(({FIRST_PORT} + ${{gpus%%,*}}))",
    ]
    last = job.gpus - (nodes - 1) * each
    ranks = f"$((SLURM_NODEID == {nodes - 1} ? {last} : {each}))" if last < each else each
    on_node = [
        f'exec hocket run -- torchrun --nnodes={nodes} --node-rank="$SLURM_NODEID" \\',
        '  --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" \\',
        f'  --nproc-per-node={ranks} "$@"',
    ]
    arguments = framework.arguments(job) if framework else []
    return _script(settings, each == job.server.gpus, variables, meeting, on_node, arguments)


def sbatch_for_placement(launch: Launch, port: int | None) -> str:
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
    settings = [f"--nodes={len(runs)}", f"--nodelist={launch.node_list}", f"--gres=gpu:{most}"]
    return _script(settings, is_whole, {}, [], on_node, [])


def _script(
    settings: Sequence[str],
    is_whole: bool,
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
        *(["#SBATCH --exclusive"] if is_whole else []),
        "set -eu",
        f': "${{1:?submit this as: {_USAGE}}}"',
        "",
        *(f"export {name}={shlex.quote(text)}" for name, text in variables.items()),
        *preamble,
        "on_node() {",
        *(f"  {line}" for line in on_node),
        "}",
        'srun --kill-on-bad-exit=1 bash -c "$(declare -f on_node); on_node \\"\\$@\\"" on_node \\',
        f'  "$@"{added}',
    ]
    return "\n".join(lines) + "\n"
