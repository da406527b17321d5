"""`hocket job launch`."""

import os
import re
import secrets
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli import remote
from hocket.formats.errors import InputError
from hocket.formats.units import format_seconds, parse_seconds

if TYPE_CHECKING:
    from hocket.agent.elastic.follower import Command, Settings
    from hocket.agent.elastic.starters import Starter
    from hocket.controller.api.client import Client
    from hocket.proto.v1.planner_pb2 import Grant, Model, ScheduleJobRequest

_SIZE = re.compile(r"(?:(.+):)?\s*([0-9]{1,9})\s*=\s*([0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)")
_USUAL_PROGRESS = r"(?i)(?<![\w./-])(?:step|iteration):? +(\d+)"
_SCHEDULE_S = 300.0
"""Sizing a model for each number of servers, and placing it, can take this long."""
_CALL_S = 10.0


def _option(text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=text, show_default=False, **more)


def launch(
    name: Annotated[str, typer.Argument(help="The job's name.")],
    words: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="It runs once for each GPU.")
    ],
    steps: Annotated[int, _option("The steps that the job must make.", min=1, max=10**15)],
    deadline: Annotated[
        str | None, _option("A time from now, such as 6h. Without it, best-effort.", metavar="TIME")
    ] = None,
    sizes: Annotated[
        list[str] | None,
        _option("Steps a second at each size.", "--sizes", metavar="[TYPE:]GPUS=RATE,..."),
    ] = None,
    model: Annotated[
        Path | None, _option("Or: a config.json, for the planner to size.", metavar="CONFIG")
    ] = None,
    global_batch: Annotated[
        int | None, _option("With --model: sequences a step.", min=1, max=2**24)
    ] = None,
    sequence: Annotated[
        int | None, _option("With --model: tokens a sequence.", min=1, max=2**24)
    ] = None,
    precision: Annotated[str, _option("With --model: such as fp8; bf16 by default.")] = "",
    framework: Annotated[
        str, _option("With --model: add each plan's flags for megatron or torchtitan.")
    ] = "",
    standby: Annotated[
        bool, _option("If the deadline cannot be promised, run on spare GPUs.", "--standby")
    ] = False,
    slurm: Annotated[
        bool, _option("Start the processes with srun, and not on this machine.", "--slurm")
    ] = False,
    srun: Annotated[
        str, _option("More flags for srun, such as '-p train -A lab'.", metavar="FLAGS")
    ] = "",
    per_server: Annotated[
        bool, _option("Run it once for each server. torchrun implies this.", "--per-server")
    ] = False,
    signal_name: Annotated[
        str, _option("Asks for a checkpoint: TERM (default), USR1, ... or none.", "--signal")
    ] = "TERM",
    progress: Annotated[
        str, _option("Finds the step in its output, as in 'step 12'.", metavar="REGEX")
    ] = _USUAL_PROGRESS,
    restarts: Annotated[int, typer.Option(min=0, help="How often it may fail and go on.")] = 0,
    steering: Annotated[
        str | None, _option("As for `hocket run`.", envvar="HOCKET_STEERING")
    ] = None,
    pace: Annotated[bool, _option("As for `hocket run`.", "--pace", envvar="HOCKET_PACE")] = False,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
) -> None:
    """Run a command to a deadline, on the GPUs that the planner grants it.

    When the grant changes, the command is asked to save and stop, and is started again at its new
    size. It must resume from its own checkpoint.
    """
    from hocket.agent.elastic.follower import Command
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
        standby=standby,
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
    is_torchrun = Path(words[0]).name == "torchrun" or "torch.distributed.run" in words[1:4]
    command = Command(
        words,
        per_server or is_torchrun,
        _signal_number(signal_name),
        _pattern(progress),
        restarts,
        lambda grant: _settings(grant, framework, variables),
    )
    with remote.controller(address, token, ca_file) as stub:
        request.sizes.extend(_typed(table, stub))
        variables["HOCKET_TOKEN"] = _schedule(stub, request)
        status = _follow(stub, request, command, starter, address, variables["HOCKET_TOKEN"])
    raise typer.Exit(status)


def _seconds(deadline: str) -> float:
    try:
        return parse_seconds(deadline)
    except InputError as error:
        raise InputError(f"--deadline: {error}") from None


def _sizes(uses: list[str]) -> list[tuple[str, int, float]]:
    table = []
    for part in filter(None, map(str.strip, ",".join(uses).split(","))):
        if not (found := _SIZE.fullmatch(part)):
            raise InputError(
                f"--sizes: {part[:40]!r} is not GPUS=STEPS_A_SECOND, as in 8=1.9 or A100-40:8=1.9"
            )
        table.append(((found[1] or "").strip(), int(found[2]), float(found[3])))
    return table


def _typed(table: list[tuple[str, int, float]], stub: "Client") -> "list[ScheduleJobRequest.Size]":
    """A size with no GPU type has the cluster's, if it has only one."""
    from hocket.proto.v1.planner_pb2 import ListGrantsRequest, ScheduleJobRequest

    types: list[str] = []
    if not all(gpu_type for gpu_type, _, _ in table):
        pools = stub.ListGrants(ListGrantsRequest(), timeout=remote.TIMEOUT_S).pools
        if len(types := sorted({pool.gpu_type for pool in pools})) > 1:
            raise InputError(f"--sizes: say which of {', '.join(types)}, as in {types[0]}:8=1.9")
    return [
        ScheduleJobRequest.Size(gpu_type=kind or "".join(types), gpus=gpus, steps_per_second=rate)
        for kind, gpus, rate in table
    ]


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


def _settings(grant: "Grant", framework_name: str, variables: dict[str, str]) -> "Settings":
    if not framework_name:
        return (), variables
    import json

    from hocket.formats.schema import validate
    from hocket.training.document import TrainingEntry
    from hocket.training.frameworks import framework_named

    framework = framework_named(framework_name)
    job = validate(TrainingEntry, json.loads(grant.plan)).training_job()
    assert job
    return framework.arguments(job), variables | framework.variables(job)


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

    from hocket.agent.elastic.starters import Local, Slurm

    if srun and not slurm:
        raise InputError("--srun needs --slurm")
    if not shutil.which(needed := "srun" if slurm else program):
        raise InputError(f"cannot start {needed}: no such program, or it is not executable")
    try:
        return Slurm(shlex.split(srun)) if slurm else Local()
    except ValueError as error:
        raise InputError(f"--srun: {str(error).lower()}") from None


def _schedule(stub: "Client", request: "ScheduleJobRequest") -> str:
    """Returns the job's token."""
    reply = stub.ScheduleJob(request, timeout=_SCHEDULE_S)
    if request.HasField("deadline_seconds") and not reply.grant.promised:
        verdict = f"{request.name}: {format_seconds(request.deadline_seconds)} cannot be promised"
        if reply.HasField("earliest_deadline_seconds"):
            verdict += f"; --deadline {int(reply.earliest_deadline_seconds) + 1}s could be"
        if not reply.accepted:
            sys.exit(f"hocket: {verdict}. With --standby it would run on spare GPUs.")
        print(f"hocket: {verdict}. It runs on spare GPUs.", file=sys.stderr)
    elif not reply.accepted:
        sys.exit(f"hocket: {request.name}: the job was ended before it started")
    return str(reply.token)


def _follow(
    stub: "Client",
    request: "ScheduleJobRequest",
    command: "Command",
    starter: "Starter",
    address: str,
    job_token: str,
) -> int:
    import logging

    import grpc

    from hocket.agent.elastic.follower import Follower, log
    from hocket.agent.elastic.starters import StartError
    from hocket.agent.grants import GrantWatcher
    from hocket.proto.v1.planner_pb2 import GrantRequest

    def ask_grant() -> "Grant | None":
        with suppress(grpc.RpcError):
            grant: Grant = stub.GetGrant(GrantRequest(job=request.name), timeout=_CALL_S)
            return grant
        return None

    lines, job = logging.StreamHandler(), {"job": request.name}
    lines.setFormatter(logging.Formatter("hocket: %(job)s: %(message)s", defaults=job))
    log.addHandler(lines)
    log.setLevel(logging.INFO)
    with GrantWatcher(request.name, address, job_token) as watcher:
        follower = Follower(command, starter, watcher, ask_grant)
        _on_signals(follower.interrupt)
        try:
            status = follower.run()
        except StartError as error:
            raise InputError(str(error)) from None
        finally:
            _finish(stub, request.name, watcher.grant)
    at = "" if follower.steps_done is None else f" at step {follower.steps_done}"
    log.info("%s%s", f"ended with status {status}" if status else "finished", at)
    return status


def _on_signals(interrupt: Callable[[int], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
            signal.signal(number, lambda number, _: interrupt(number))


def _finish(stub: "Client", name: str, last: "Grant | None") -> None:
    import grpc

    from hocket.proto.v1.controller_pb2 import FinishJobRequest
    from hocket.proto.v1.planner_pb2 import Grant

    if last and last.state == Grant.STATE_ENDED:
        return  # Its name may be another job's by now.
    try:
        stub.FinishJob(FinishJobRequest(job=name), timeout=_CALL_S)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.NOT_FOUND:
            cause = "the controller did not hear that it ended, and frees its GPUs after its lease"
            print(f"hocket: {name}: {cause}", file=sys.stderr)
