"""`hocket job submit`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_json
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.controller.api.job_files import Submission
    from hocket.proto.v1.controller_pb2 import SubmitJobReply


def submit(
    name: Annotated[
        str,
        typer.Argument(
            help="Give a job file, a scenario, or the job's name, which its agents must use too."
        ),
    ],
    file: Annotated[
        Path | None,
        typer.Option(help="Submit this job file under NAME, or the job NAME of this scenario."),
    ] = None,
    jobs: Annotated[
        list[str] | None,
        typer.Option(
            "--job", metavar="NAME", help="Submit only this job of a scenario. Repeat it for more."
        ),
    ] = None,
    hosts: Annotated[
        str,
        typer.Option(help="Use these hosts or servers in rank order, such as h0,h4 or gpu[01-16]."),
    ] = "",
    ranks: Annotated[
        int | None, typer.Option(min=1, help="Have the planner choose this many hosts.")
    ] = None,
    profile: Annotated[
        Path | None,
        typer.Option(help="Read the job's profile from this file. Without it, one is learned."),
    ] = None,
    weight: Annotated[
        float | None,
        typer.Option(help="Count the job as this important. [default: its number of ranks]"),
    ] = None,
    steering: Annotated[
        str | None,
        typer.Option(
            help="Split its traffic by address, port-ranges or ports. By default it is ports if "
            "the job has several connections."
        ),
    ] = None,
    connections: Annotated[
        int | None, typer.Option(min=1, help="It opens this many queue pairs between two NICs.")
    ] = None,
    wait: remote.Wait = 5.0,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Register a job, or a scenario's jobs, on their hosts, or have them placed.

    A job file holds one job of a scenario, given by its model or its phases. Flags override the
    file. A scenario's jobs are all registered now, on the controller's own fabric. If one is
    refused, those before it stay, and the command is safe to repeat.
    """
    from hocket.controller.api.job_files import Submission, job_request, read_submission
    from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest

    # The daemon reads ranges, and takes an address only as an item of its own.
    names = hosts if "[" in hosts else hosts.replace(",", " ").split()
    flags: dict[str, object] = {"hosts": names, "ranks": ranks, "weight": weight}
    flags |= {"steering": steering, "connections": connections}
    flags |= {"profile": profile and str(profile.absolute())}
    given = {key: value for key, value in flags.items() if value not in (None, [])}
    if file and jobs:
        raise InputError("with --job, give the scenario in place of a name, and no --file")
    if file:
        submission = read_submission(file, (), given | {"name": name})
    elif not jobs and (hosts or ranks or profile):
        submission = Submission([job_request({"name": name}, given)])
    elif jobs or Path(name).is_file():
        submission = read_submission(Path(name), jobs or (), given)
    else:
        raise InputError(
            f"there is no file {name!r}: give a job file or a scenario, or a name with --hosts, "
            "--ranks or --profile"
        )

    replies: dict[str, SubmitJobReply] = {}
    timeout_s = wait + remote.TIMEOUT_S
    try:
        with remote.controller(address, token, ca_file) as stub:
            for request in submission.requests:
                # A scenario's jobs wait together, at the end.
                request.wait_seconds = 0 if submission.is_scenario else wait
                replies[request.name] = stub.SubmitJob(request, timeout=timeout_s)
            if submission.is_scenario:
                receipt = stub.AwaitInstalled(AwaitInstalledRequest(wait_seconds=wait), timeout_s)
                for reply in replies.values():
                    reply.receipt.CopyFrom(receipt)
    finally:
        # Whatever stopped the rest, these jobs now hold hosts, and their agents need the tokens.
        if submission.is_scenario:
            _report_scenario(submission, replies, as_json)
    if not submission.is_scenario:
        ((job, reply),) = replies.items()
        if as_json:
            remote.print_message(reply)
        else:
            _print_reply(job, reply)


def _report_scenario(
    submission: "Submission", replies: Mapping[str, "SubmitJobReply"], as_json: bool
) -> None:
    left = [request.name for request in submission.requests if request.name not in replies]
    if as_json:
        jobs = [{"name": name} | remote.as_document(reply) for name, reply in replies.items()]
        print_json({"jobs": jobs, "not_submitted": left, "ignored": submission.ignored})
    else:
        for name, reply in replies.items():
            _print_reply(name, reply)
        sys.stdout.flush()
    if replies and submission.ignored:
        keys = ", ".join(f"`{key}`" for key in submission.ignored)
        print(f"hocket: ignored, as only simulations and the lab use them: {keys}", file=sys.stderr)
    if left:
        print(
            f"hocket: stopped at job {left[0]!r}, with {len(replies):,} of "
            f"{len(submission.requests):,} submitted. Those stay, and the command is safe to "
            f"repeat. Not submitted: {', '.join(left)}",
            file=sys.stderr,
        )


def _print_reply(name: str, reply: "SubmitJobReply") -> None:
    print(f"{name}: {remote.describe(reply.receipt)}", *reply.notes, sep="\n")
    print(f"hosts, in rank order: {' '.join(reply.hosts)}")
    if reply.token:
        print(f"for its agents: HOCKET_TOKEN={reply.token}")
