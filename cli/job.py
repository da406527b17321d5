"""`hocket job`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli import job_launch, job_submit, remote
from hocket.cli.files import save_document
from hocket.cli.options import Json
from hocket.cli.output import print_json
from hocket.cli.status import print_jobs

if TYPE_CHECKING:
    from hocket.controller.api.client import Client

app = typer.Typer(
    help="Submit, launch, list and finish jobs, and export their profiles.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.command()(job_launch.launch)
app.command()(job_submit.submit)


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
    name: Annotated[
        str, typer.Argument(help="Export the profile of this job, which may have ended.")
    ],
    ranks: Annotated[
        int | None,
        typer.Option(
            min=1, max=2**31, help="Choose the run that had this many ranks, in place of the last."
        ),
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
    wait: remote.Wait = 5.0,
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
