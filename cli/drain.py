"""`hocket drain` and `hocket undrain`."""

from collections.abc import Callable
from typing import Annotated, Literal

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_table
from hocket.formats.units import format_seconds

_WAIT_S = 40


def _command(method: Literal["Drain", "Undrain"], summary: str) -> Callable[..., None]:
    def change(
        target: Annotated[
            list[str],
            typer.Argument(
                help="A switch, the two ends of a link, or hosts, servers and ranges of them."
            ),
        ],
        preview: Annotated[
            bool, typer.Option("--preview", help="Say what would happen, and change nothing.")
        ] = False,
        address: remote.Address = remote.DEFAULT_ADDRESS,
        token: remote.Token = None,
        ca_file: remote.CaFile = None,
        as_json: Json = False,
    ) -> None:
        from hocket.proto.v1.operations_pb2 import DrainRequest

        request = DrainRequest(target=target, preview=preview, wait_seconds=_WAIT_S)
        with remote.controller(address, token, ca_file) as stub:
            reply = getattr(stub, method)(request, timeout=_WAIT_S + remote.TIMEOUT_S)
        if as_json:
            remote.print_message(reply)
            return
        outcome = "preview only" if preview else remote.describe(reply.receipt)
        count = f"{len(reply.hosts)} hosts" if reply.hosts else f"{reply.links} links"
        print(
            f"{method.lower()} {(' ' if reply.hosts else ' - ').join(target)} ({count}): {outcome}"
        )
        if reply.effects:
            rows = (
                (
                    e.job,
                    e.flows_moved,
                    *(format_seconds(s) if s else "-" for s in (e.before_seconds, e.after_seconds)),
                )
                for e in reply.effects
            )
            print_table(("job", "flows moved", "predicted before", "after"), rows)

    change.__doc__ = summary
    return change


drain = _command("Drain", "Move traffic off a link or switch, or keep new jobs off a host.")
undrain = _command("Undrain", "Put a drained link, switch or host back in use.")
