"""What the commands that ask about the past share."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hocket.cli import remote
from hocket.cli.output import progress_on_stderr
from hocket.formats.errors import InputError
from hocket.formats.timestamps import parse_timestamp

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from hocket.proto.v1.history_pb2 import JobRun

_FORMS = "such as 3am, 'yesterday 23:40', '2025-03-14 03:00' or '90min ago'"

Call = Literal["ExplainAt", "GetLoadAt", "ListRuns", "ListEvents", "ListIncidents"]
At = Annotated[str | None, typer.Option(metavar="TIME", help=f"Answer for a past time, {_FORMS}.")]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help=f"List nothing before this time, {_FORMS}.")
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="List nothing after this time.")]
File = Annotated[
    Path | None,
    typer.Option("--history", help="Read this history file, and ask no controller."),
]


def moment(flag: str, text: str) -> float:
    try:
        return parse_timestamp(text, time.time())
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def window(since: str | None, until: str | None) -> dict[str, Any]:
    """The fields of a request that the two flags give."""
    given = {"since": since, "until": until}
    return {key: moment(f"--{key}", text) for key, text in given.items() if text is not None}


def check_at(at: str | None, file: Path | None) -> None:
    if file and at is None:
        raise InputError("--history needs --at, since a file does not know the present")


@dataclass(frozen=True)
class Source:
    """A history file, or else a running controller."""

    file: Path | None
    address: str
    token: str | None
    ca_file: Path | None

    def ask(self, call: Call, request: "Message") -> Any:
        with progress_on_stderr() as progress:
            progress("reading the history", 0.0)
            if self.file:
                from hocket.controller.api.history_answers import BY_CALL

                return BY_CALL[call](self.file, request)
            with remote.controller(self.address, self.token, self.ca_file) as stub:
                return getattr(stub, call)(request, timeout=remote.ANALYSIS_TIMEOUT_S)


def flattened(reply: "Message", inner: str) -> dict[str, Any]:
    """A past answer with the keys of the present's at its top, so that one script reads both."""
    document = remote.as_document(reply)
    return {**document.pop(inner, {}), **document}


def gpu_hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}" if hours >= 0.01 else f"{hours:.4f}"


def loss_of(run: "JobRun") -> str:
    if not run.HasField("lost_gpu_hours"):
        return "unknown"
    return f"{gpu_hours(run.lost_gpu_hours)} ({run.lost_gpu_hours / run.gpu_hours:.0%})"
