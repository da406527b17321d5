"""`hocket job`."""

from pathlib import Path
from typing import Annotated

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_json
from hocket.cli.status import print_jobs
from hocket.formats.errors import InputError

app = typer.Typer(help="Submit, list and finish jobs.", no_args_is_help=True, rich_markup_mode=None)

Wait = Annotated[
    float, typer.Option(min=0, max=3600, help="Seconds to wait for the rules to be installed.")
]


@app.command()
def submit(
    name: Annotated[str, typer.Argument(help="The job's name, which its agents must use too.")],
    hosts: Annotated[
        str, typer.Option(help="A host for each rank, in order, such as h0,h4 or gpu[01-16].")
    ] = "",
    ranks: Annotated[
        int | None, typer.Option(min=1, help="Have the planner choose this many hosts.")
    ] = None,
    profile: Annotated[
        Path | None, typer.Option(help="As `hocket profile` writes; without it, one is learned.")
    ] = None,
    weight: Annotated[float | None, typer.Option(help="By default, its ranks.")] = None,
    steering: Annotated[
        str, typer.Option(help="How finely it can be split: address, port-ranges or ports.")
    ] = "address",
    wait: Wait = 5.0,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Register a job on its hosts, or have it placed."""
    from hocket.controller.api.messages import submit_request
    from hocket.formats.hostlists import expand
    from hocket.formats.schema import validate
    from hocket.simulation.job_document import JobEntry
    from hocket.traffic.job import Job
    from hocket.traffic.profile import Profile
    from hocket.traffic.traces.document import load_profile

    # Ranks may share a host, and a host list would drop the repeats.
    names = expand(hosts) if "[" in hosts else hosts.replace(",", " ").split()
    declared = load_profile(profile, len(names) or ranks) if profile else None
    if not (names or ranks or declared):
        raise InputError("give --hosts, --ranks or --profile")
    fields = {"name": name, "hosts": names, "weight": weight, "steering": steering}
    entry = validate(JobEntry, fields | {"ranks": ranks or (declared and declared.ranks)})
    known = declared or Profile(entry.ranks or 0, ())
    job = Job(name, entry.hosts, known, weight, entry.steering or "address", can_pace=False)
    request = submit_request(job)
    request.wait_seconds = wait
    with remote.controller(address, token, ca_file) as stub:
        reply = stub.SubmitJob(request, timeout=wait + remote.TIMEOUT_S)
    if as_json:
        remote.print_message(reply)
        return
    print(
        f"{name}: {remote.describe(reply.receipt)}\nhosts, in rank order: {' '.join(reply.hosts)}"
    )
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


@app.command()
def finish(
    name: Annotated[str, typer.Argument(help="A job.")],
    wait: Wait = 5.0,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Free a job's hosts and remove its rules. Its processes are not touched."""
    from hocket.proto.v1.controller_pb2 import FinishJobRequest

    with remote.controller(address, token, ca_file) as stub:
        request = FinishJobRequest(job=name, wait_seconds=wait)
        receipt = stub.FinishJob(request, timeout=wait + remote.TIMEOUT_S)
    if as_json:
        remote.print_message(receipt)
    else:
        print(f"{name}: finished, {remote.describe(receipt)}")
