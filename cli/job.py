"""`hocket job`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli import job_launch, remote
from hocket.cli.files import save_document
from hocket.cli.options import Json
from hocket.cli.output import print_json
from hocket.cli.status import print_jobs
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.controller.api.client import Client

app = typer.Typer(
    help="Submit, launch, list and finish jobs, and export their profiles.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.command()(job_launch.launch)

Wait = Annotated[
    float,
    typer.Option(min=0, max=3600, help="Wait this many seconds for the rules to be installed."),
]


@app.command()
def submit(
    name: Annotated[
        str, typer.Argument(help="The job's name, which its agents must use too; or a job file.")
    ],
    file: Annotated[Path | None, typer.Option(help="A job file, to submit under NAME.")] = None,
    hosts: Annotated[
        str, typer.Option(help="Hosts or servers in rank order, such as h0,h4 or gpu[01-16].")
    ] = "",
    ranks: Annotated[
        int | None, typer.Option(min=1, help="Have the planner choose this many hosts.")
    ] = None,
    profile: Annotated[
        Path | None, typer.Option(help="As `hocket profile` writes; without it, one is learned.")
    ] = None,
    weight: Annotated[
        float | None,
        typer.Option(
            help="Count the job as this important. By default its weight is its number of ranks."
        ),
    ] = None,
    steering: Annotated[
        str | None,
        typer.Option(
            help="How finely it can be split: address, port-ranges or ports. By default, ports if "
            "it has several connections."
        ),
    ] = None,
    connections: Annotated[
        int | None, typer.Option(min=1, help="The queue pairs between two of its NICs.")
    ] = None,
    wait: Wait = 5.0,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Register a job on its hosts, or have it placed.

    A job file holds one job of a scenario, given by its model or its phases. Flags override it.
    """
    from hocket.controller.api.messages import entry_request
    from hocket.formats.documents import keys_of, load_document
    from hocket.formats.schema import validate
    from hocket.planning.job_spec import JobEntry
    from hocket.proto.v1.controller_pb2 import SubmitJobRequest
    from hocket.traffic.traces.document import with_profile_file

    # The daemon reads ranges, and takes an address only as an item of its own.
    names = hosts if "[" in hosts else hosts.replace(",", " ").split()
    flags: dict[str, object] = {
        "hosts": names,
        "ranks": ranks,
        "weight": weight,
        "steering": steering,
    }
    flags |= {"connections": connections, "profile": profile and str(profile.absolute())}
    given = {key: value for key, value in flags.items() if value not in (None, [])}
    if not (file or hosts or ranks or profile):
        if not Path(name).is_file():
            raise InputError("give a job file, or a name with --hosts, --ranks or --profile")
        file = Path(name)
    else:
        given["name"] = name
    folder = file.parent if file else Path()

    def request_of(data: object) -> SubmitJobRequest:
        keys: dict[str, object] = {"name": file.stem} if file else {}
        keys |= keys_of(data) | ({"servers": None} if hosts else {}) | given
        return entry_request(validate(JobEntry, with_profile_file(keys, folder)), folder)

    request = load_document(file, request_of) if file else request_of({})
    request.wait_seconds = wait
    with remote.controller(address, token, ca_file) as stub:
        reply = stub.SubmitJob(request, timeout=wait + remote.TIMEOUT_S)
    if as_json:
        remote.print_message(reply)
        return
    print(f"{request.name}: {remote.describe(reply.receipt)}", *reply.notes, sep="\n")
    print(f"hosts, in rank order: {' '.join(reply.hosts)}")
    if reply.token:
        print(f"for its agents: HOCKET_TOKEN={reply.token}")


@app.command("list")
def list_jobs(
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """List the jobs, with their iteration times."""
    from hocket.proto.v1.controller_pb2 import GetStateRequest

    with remote.controller(address, token, ca_file) as stub:
        jobs = stub.GetState(GetStateRequest(), timeout=remote.TIMEOUT_S).jobs
    if as_json:
        print_json({"jobs": [remote.as_document(job) for job in jobs]})
    else:
        print_jobs(jobs)


@app.command("profile")
def export_profile(
    name: Annotated[str, typer.Argument(help="A job that runs, or one that has ended.")],
    ranks: Annotated[
        int | None,
        typer.Option(min=1, max=2**31, help="The size of the run, if not the last one's."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the profile to this file.")
    ] = None,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Export a job's profile, which a scenario's job takes as `profile: FILE`."""
    from hocket.controller.api.profile_messages import profile_from
    from hocket.formats.documents import as_yaml
    from hocket.formats.schema import FORMAT_VERSION
    from hocket.proto.v1.controller_pb2 import GetProfileRequest
    from hocket.traffic.document import profile_to_document

    with remote.controller(address, token, ca_file) as stub:
        reply = stub.GetProfile(GetProfileRequest(job=name, ranks=ranks), timeout=remote.TIMEOUT_S)
    keys = profile_to_document(profile_from(reply.profile, reply.ranks))
    document = {"version": FORMAT_VERSION, "ranks": reply.ranks, **keys}
    if output:
        save_document(output, document)
    if as_json:
        print_json(document)
    elif output:
        print(f"wrote {output}, for {reply.ranks} ranks")
    else:
        sys.stdout.write(as_yaml(document))


@app.command()
def finish(
    name: Annotated[str, typer.Argument(help="Finish the job that has this name.")],
    wait: Wait = 5.0,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Free a job's hosts and remove its rules.

    A job that follows a grant is first given its time to checkpoint. No other job's processes are
    touched.
    """
    from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest, FinishJobRequest

    with remote.controller(address, token, ca_file) as stub:
        timeout_s = wait + remote.TIMEOUT_S
        if _stop(stub, name):
            receipt = stub.AwaitInstalled(AwaitInstalledRequest(wait_seconds=wait), timeout_s)
        else:
            receipt = stub.FinishJob(FinishJobRequest(job=name, wait_seconds=wait), timeout_s)
    if as_json:
        remote.print_message(receipt)
    else:
        print(f"{name}: finished, {remote.describe(receipt)}")


def _stop(stub: "Client", name: str) -> bool:
    """End a job that holds a grant, after its checkpoint. Returns whether it was such a job."""
    import grpc

    from hocket.proto.leader import Failure, failure_of
    from hocket.proto.v1.planner_pb2 import GrantRequest

    try:
        grant = stub.GetGrant(GrantRequest(job=name), timeout=remote.TIMEOUT_S)
    except grpc.RpcError as error:
        if failure_of(error) != Failure.REFUSED:
            raise
        return False
    if grant.generation:
        stub.StopJob(GrantRequest(job=name), timeout=grant.checkpoint_seconds + remote.TIMEOUT_S)
    return bool(grant.generation)
