"""`hocket job launch`."""

import os
import re
import secrets
import shutil
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli import remote
from hocket.formats.errors import InputError
from hocket.formats.units import format_seconds, parse_seconds

if TYPE_CHECKING:
    from hocket.agent.elastic.starters import Starter
    from hocket.proto.v1.planner_pb2 import Model, ScheduleJobReply, ScheduleJobRequest

_SIZE = re.compile(r"(?:(.+):)?\s*([0-9]{1,9})\s*=\s*([0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)")
_SCHEDULE_S = 300.0
"""Sizing a model for each number of servers, and placing it, can take this long."""


def _option(text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=text, show_default=False, **more)


def launch(
    name: Annotated[str, typer.Argument(help="The job is known by this name.")],
    words: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="Run this command once for each GPU."),
    ],
    steps: Annotated[int, _option("The job must make this many steps.", min=1, max=10**15)],
    deadline: Annotated[
        str | None,
        _option(
            "Finish within this time from now, such as 6h. Without it, the job is best-effort.",
            metavar="TIME",
        ),
    ] = None,
    sizes: Annotated[
        list[str] | None,
        _option(
            "The job makes this many steps a second on each number of GPUs.",
            "--sizes",
            metavar="[TYPE:]GPUS=RATE,...",
        ),
    ] = None,
    model: Annotated[
        Path | None,
        _option(
            "Have the planner size the job by this config.json, in place of --sizes.",
            metavar="CONFIG",
        ),
    ] = None,
    global_batch: Annotated[
        int | None, _option("With --model, a step trains on this many sequences.", min=1, max=2**24)
    ] = None,
    sequence: Annotated[
        int | None, _option("With --model, a sequence has this many tokens.", min=1, max=2**24)
    ] = None,
    precision: Annotated[
        str, _option("With --model, train in this precision, such as fp8. [default: bf16]")
    ] = "",
    framework: Annotated[
        str,
        _option("With --model, add each plan's flags for megatron or torchtitan to the command."),
    ] = "",
    standby: Annotated[
        bool, typer.Option(help="Wait for spare GPUs if the deadline cannot be promised yet.")
    ] = True,
    slurm: Annotated[
        bool, _option("Start the processes with srun, and not on this machine.", "--slurm")
    ] = False,
    srun: Annotated[
        str, _option("Give srun these flags too, such as '-p train -A lab'.", metavar="FLAGS")
    ] = "",
    per_server: Annotated[
        bool, _option("Run it once for each server. torchrun implies this.", "--per-server")
    ] = False,
    signal_name: Annotated[
        str,
        _option("Ask for a checkpoint with this signal, such as USR1, or with none.", "--signal"),
    ] = "TERM",
    progress: Annotated[
        str | None,
        _option(
            "Find the step in the output by this regular expression, in place of 'step "
            "12' or tqdm's bar.",
            metavar="REGEX",
        ),
    ] = None,
    restarts: Annotated[
        int, typer.Option(min=0, help="Start the command again after at most this many failures.")
    ] = 0,
    steering: Annotated[
        str | None,
        _option(
            "Steer by address, port-ranges or ports, as `hocket run` does.",
            envvar="HOCKET_STEERING",
        ),
    ] = None,
    pace: Annotated[
        bool,
        _option("Let the controller hold iterations for a slot.", "--pace", envvar="HOCKET_PACE"),
    ] = False,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
) -> None:
    """Run a command to a deadline, on the GPUs that the planner grants it.

    When the grant changes, the command is asked to save and stop, and is started again at its new
    size. It must resume from its own checkpoint.
    """
    import logging

    from hocket.agent.elastic.follower import Command, Follower, log
    from hocket.agent.elastic.starters import StartError
    from hocket.agent.grants import GrantWatcher
    from hocket.agent.settings import STEERINGS
    from hocket.formats.schema import check_name
    from hocket.proto.v1.planner_pb2 import ScheduleJobRequest

    if steering not in (None, *STEERINGS):
        raise InputError(f"--steering: must be one of {', '.join(STEERINGS)}, not {steering!r}")
    if check_name(name) != name.strip():
        raise InputError("the job's name starts or ends with a space")
    if bool(table := _sizes(sizes or [])) == bool(model):
        raise InputError("give either --model, or --sizes as in --sizes 8=1.9,16=3.4")
    if not model and (global_batch or sequence or precision or framework):
        raise InputError("--global-batch, --sequence, --precision and --framework need --model")
    starter = _starter(slurm, srun, words[0])
    request = ScheduleJobRequest(
        name=name,
        steps=steps,
        deadline_seconds=None if deadline is None else _seconds(deadline),
        model=_model(model, global_batch, sequence, precision, framework) if model else None,
        sizes=table,
        standby=standby,
        refuse_hopeless=True,
        steering=f"STEERING_{(steering or 'address').upper().replace('-', '_')}",
        can_pace=pace,
        request_id=secrets.token_hex(8),
    )
    variables = {
        "HOCKET_CONTROLLER": address,
        "HOCKET_STEERING": steering or "address",
        "HOCKET_PACE": str(int(pace)),
    }
    if ca_file:
        os.environ["HOCKET_CA_FILE"] = str(ca_file.expanduser().absolute())
    stopping = (
        _signal_number(signal_name),
        None if progress is None else _pattern(progress),
        restarts,
    )
    with remote.controller(address, token, ca_file) as stub:
        reply = stub.ScheduleJob(request, timeout=_SCHEDULE_S)
    _print_verdict(request, reply)
    command = Command(words, per_server, *stopping, variables | {"HOCKET_TOKEN": reply.token})
    lines = logging.StreamHandler()
    lines.setFormatter(logging.Formatter("hocket: %(job)s: %(message)s", defaults={"job": name}))
    log.addHandler(lines)
    log.setLevel(logging.INFO)
    with GrantWatcher(name, address, reply.token) as watcher:
        try:
            raise typer.Exit(Follower(command, starter, watcher).run())
        except StartError as error:
            raise InputError(str(error)) from None


def _seconds(deadline: str) -> float:
    try:
        return parse_seconds(deadline)
    except InputError as error:
        raise InputError(f"--deadline: {error}") from None


def _sizes(uses: list[str]) -> list[dict[str, Any]]:
    table = []
    for part in filter(None, map(str.strip, ",".join(uses).split(","))):
        if not (found := _SIZE.fullmatch(part)):
            raise InputError(
                f"--sizes: {part[:40]!r} is not GPUS=STEPS_A_SECOND, as in 8=1.9 or A100-40:8=1.9"
            )
        table.append(
            {"gpu_type": found[1], "gpus": int(found[2]), "steps_per_second": float(found[3])}
        )
    return table


def _model(
    path: Path, global_batch: int | None, sequence: int | None, precision: str, framework: str
) -> "Model":
    import json

    from hocket.formats.documents import load_document
    from hocket.proto.v1.planner_pb2 import Model
    from hocket.training.huggingface import load_transformer

    if not global_batch:
        raise InputError("--model needs --global-batch")
    load_transformer(path)  # A fault in the config is named here, with its file.
    return Model(
        config=json.dumps(load_document(path, dict), default=str),
        global_batch_size=global_batch,
        sequence_length=sequence,
        precision=precision,
        framework=framework,
    )


def _signal_number(name: str) -> int:
    plain = name.strip().upper().removeprefix("SIG")
    if plain == "NONE":
        return 0
    if plain not in (known := ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2")):
        raise InputError(f"--signal: must be none or one of {', '.join(known)}, not {name[:40]!r}")
    return signal.Signals[f"SIG{plain}"].value


def _pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise InputError(f"--progress: {error}") from None
    if pattern.groups != 1:
        raise InputError(r"--progress: needs one group, round the step, as in 'step (\d+)'")
    return pattern


def _starter(slurm: bool, srun: str, program: str) -> "Starter":
    import shlex

    from hocket.agent.elastic.starters import locally, through_slurm

    if srun and not slurm:
        raise InputError("--srun needs --slurm")
    if not shutil.which(needed := "srun" if slurm else program):
        raise InputError(f"cannot start {needed}: no such program, or it is not executable")
    try:
        return partial(through_slurm, shlex.split(srun)) if slurm else locally
    except ValueError as error:
        raise InputError(f"--srun: {str(error).lower()}") from None


def _print_verdict(request: "ScheduleJobRequest", reply: "ScheduleJobReply") -> None:
    """Exits if the job was refused."""
    if request.HasField("deadline_seconds") and not reply.grant.promised:
        state = "is not promised yet" if reply.accepted else "cannot be promised"
        verdict = f"{request.name}: {format_seconds(request.deadline_seconds)} {state}"
        if reply.HasField("earliest_deadline_seconds"):
            verdict += f"; --deadline {int(reply.earliest_deadline_seconds) + 1}s could be"
        if not reply.accepted:
            why = "No size could meet it" if request.standby else "It was told not to stand by"
            sys.exit(f"hocket: {verdict}. {why}, so it is refused.")
        print(f"hocket: {verdict}. It stands by, and runs when there is room.", file=sys.stderr)
    elif not reply.accepted:
        sys.exit(f"hocket: {request.name}: the job was ended before it started")
