"""What the commands that talk to a running controller share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli.output import print_json
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from hocket.controller.api.client import Client
    from hocket.proto.v1.controller_pb2 import Receipt

TIMEOUT_S = 30.0
ANALYSIS_TIMEOUT_S = 300.0
"""For a call that runs the router or the fluid model."""

Address = Annotated[
    str,
    typer.Option(
        "--controller",
        envvar="HOCKET_CONTROLLER",
        help="Ask the controller at this address, or its replicas at these, with commas between.",
    ),
]
Token = Annotated[
    str | None,
    typer.Option(
        envvar="HOCKET_TOKEN",
        help="Show the controller this token. Other users can see a flag, but not a variable.",
    ),
]
CaFile = Annotated[
    Path | None,
    typer.Option(
        envvar="HOCKET_CA_FILE", help="Use TLS, and trust only the certificates in this PEM file."
    ),
]
Wait = Annotated[
    float,
    typer.Option(min=0, max=3600, help="Wait this many seconds for the rules to be installed."),
]
DEFAULT_ADDRESS = "127.0.0.1:6650"


@contextmanager
def controller(address: str, token: str | None, ca_file: Path | None) -> Iterator["Client"]:
    import grpc

    from hocket.controller.api.client import connect
    from hocket.proto.leader import Failure, failure_of

    try:
        with connect(address, token, ca_file) as stub:
            yield stub
    except grpc.RpcError as error:
        if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            raise InputError(error.details()) from None
        found = f"the controller at {address}"
        complaints = {
            Failure.ABSENT: f"no answer from a controller at {address}; is `hocket serve` running?",
            Failure.SILENT: f"{found} does not respond: it is frozen, or its packets are dropped",
            Failure.SLOW: f"{found} is running but did not answer in time; it may still do this",
            Failure.REFUSED: f"{found} is running but refused the call",
        }
        sys.exit(f"hocket: {complaints[failure_of(error)]}\n{error.details()}")


def as_document(message: "Message") -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def print_message(message: "Message") -> None:
    print_json(as_document(message))


def describe(receipt: "Receipt") -> str:
    return "installed" if receipt.installed else f"accepted; {receipt.pending}"
