"""`hocket explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli import past, remote
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table
from hocket.formats.errors import InputError
from hocket.formats.timestamps import format_timestamp
from hocket.formats.units import format_seconds

if TYPE_CHECKING:
    from hocket.proto.v1.controller_pb2 import FlowState
    from hocket.proto.v1.operations_pb2 import Explanation


def explain(
    job: Annotated[
        str, typer.Argument(help="Explain this running job, or with --at one that ran.")
    ] = "",
    src: Annotated[
        str, typer.Option(help="Justify the path of the flow from this host to --dst.")
    ] = "",
    dst: Annotated[
        str, typer.Option(help="Justify the path of the flow from --src to this host.")
    ] = "",
    dumps: Annotated[
        Path | None,
        typer.Option(
            help="Read this folder of PyTorch's flight-recorder dumps, and ask no controller."
        ),
    ] = None,
    at: past.At = None,
    file: past.File = None,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Say where a job's time goes, why a flow takes its path, or which rank hung."""
    if dumps:
        if src or dst or at or file:
            raise InputError(
                "--dumps reads only that folder, so it has no --src, --dst, --at or --history"
            )
        _explain_dumps(dumps, job, as_json)
        return
    if not job:
        raise InputError("name a job, or give --dumps a folder of flight-recorder dumps")
    from hocket.proto.v1.history_pb2 import ExplainAtRequest
    from hocket.proto.v1.operations_pb2 import ExplainRequest

    past.check_at(at, file)
    question, then = ExplainRequest(job=job, src=src, dst=dst), None
    if at is None:
        with remote.controller(address, token, ca_file) as stub:
            told = stub.Explain(question, timeout=remote.ANALYSIS_TIMEOUT_S)
    else:
        request = ExplainAtRequest(question=question, at=past.moment("--at", at))
        then = past.Source(file, address, token, ca_file).ask("ExplainAt", request)
        told = then.explanation
    if as_json:
        print_json(past.flattened(then, "explanation") if then else remote.as_document(told))
        return
    if then:
        print(f"At {format_timestamp(then.at)}. {then.caveat}".rstrip())
    _print_findings(job, told)
    if told.options:
        _print_options(job, told)
    if then:
        total = f"Of the {past.gpu_hours(then.run.gpu_hours)} GPU-hours of this run"
        print(f"\n{total}, lost to the network: {past.loss_of(then.run)}.")


def _explain_dumps(folder: Path, job: str, as_json: bool) -> None:
    from hocket.diagnosis.flight_recorder import read_dumps
    from hocket.diagnosis.hangs import find_hangs

    positions, notes = read_dumps(folder)
    incidents = find_hangs(positions)
    if as_json:
        listed = [
            {"kind": i.kind, "ranks": i.ranks, "jobs": [job] if job else [], "summary": i.summary}
            for i in incidents
        ]
        print_json({"incidents": listed, "dumps": len(positions.ranks), "notes": notes})
        return
    waiting = sum(bool(position.pending) for position in positions.ranks.values())
    print(f"Ranks with a dump: {len(positions.ranks):,}. With calls pending: {waiting:,}.")
    for note in notes:
        print(f"note: {note}")
    for incident in incidents:
        print(f"{incident.kind}: {incident.summary}.")
    if not incidents:
        print("They show no rank that holds the others up.")


def _print_findings(job: str, told: "Explanation") -> None:
    times = (
        (told.measured_seconds, "measured"),
        (told.predicted_seconds, "predicted"),
        (told.ideal_seconds, "on a fabric that never congests"),
    )
    known = ", ".join(f"{format_seconds(seconds)} {what}" for seconds, what in times if seconds)
    print(f"An iteration of {job}: {known or 'its time is unknown'}.\n")
    if told.findings:
        rows = (
            (f"+{format_seconds(f.cost_seconds)}" if f.cost_seconds else "", f.summary)
            for f in told.findings
        )
        print_table(("costs", "cause"), rows)
    else:
        print("No link, neighbour or late rank was found to slow it down.")


def _path_text(path: "FlowState.Path") -> str:
    ports = ", ".join(str(connection.source_port) for connection in path.connections)
    return " > ".join(path.nodes[1:-1]) + (f" (from port {ports})" if ports else "")


def _print_options(job: str, told: "Explanation") -> None:
    own, *rivals = told.options
    nodes = own.paths[0].nodes
    print(f"\nFrom {nodes[0]} to {nodes[-1]}, of {told.candidates} possible paths, predicted:")
    rows = []
    for option in (own, *rivals):
        changes = (
            f"{other} {seconds / own.seconds[other] - 1:+.0%}"
            for other, seconds in sorted(option.seconds.items())
            if other != job and abs(seconds / own.seconds[other] - 1) >= 0.01
        )
        rows.append(
            (
                "taken" if option is own else "rival",
                "\n".join(map(_path_text, option.paths)),
                format_seconds(option.seconds[job]),
                ", ".join(changes),
            )
        )
    print_table(("", "path", "iteration", "neighbours"), rows)
