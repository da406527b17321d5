"""`hocket drain` and `hocket undrain`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_table, progress_on_stderr
from hocket.formats.units import format_seconds

if TYPE_CHECKING:
    from hocket.proto.v1.operations_pb2 import DrainReply

_WAIT_S = 40


def _command(method: Literal["Drain", "Undrain"], summary: str) -> Callable[..., None]:
    def change(
        target: Annotated[
            list[str],
            typer.Argument(
                help="Name the two ends of a link, or ports such as l0:swp17, switches, hosts, "
                "servers and ranges of them."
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
        with remote.controller(address, token, ca_file) as stub, progress_on_stderr() as progress:
            progress("waiting for the controller to replan", 0.0)
            reply = getattr(stub, method)(request, timeout=_WAIT_S + remote.ANALYSIS_TIMEOUT_S)
        if as_json:
            remote.print_message(reply)
            return
        outcome = "preview only" if preview else remote.describe(reply.receipt)
        print(f"{method.lower()} {_describe(target, reply)}: {outcome}")
        if jobs := reply.jobs if preview else reply.effects:
            headings = ("job", "flows moved", "predicted before", "after", "slowdown", "change", "")
            print_table(headings, map(_row, jobs))

    change.__doc__ = summary
    return change


def _describe(target: list[str], reply: "DrainReply") -> str:
    counts = (
        (len(reply.switches), "switch", "switches"),
        (reply.links, "link", "links"),
        (len(reply.hosts), "host", "hosts"),
    )
    counted = ", ".join(f"{n:,} {one if n == 1 else many}" for n, one, many in counts if n)
    return f"{(' ' if reply.hosts or reply.switches else ' - ').join(target)} ({counted})"


def _row(effect: "DrainReply.Effect") -> tuple[object, ...]:
    note = f"runs on {effect.hosts_named:,} of these hosts" if effect.hosts_named else ""
    if effect.unmodelled:
        reason = "it has no profile, or one too fine to model"
        return effect.job, "", "unknown", "unknown", "", "", "; ".join(filter(None, (note, reason)))
    before, after = effect.slowdown_before, effect.slowdown_after
    return (
        effect.job,
        effect.flows_moved,
        *(
            format_seconds(s) if s else "cut off"
            for s in (effect.before_seconds, effect.after_seconds)
        ),
        " to ".join(f"{each:.2f}" if each else "-" for each in (before, after)),
        f"{round(100 * (after / before - 1)):+}%" if before and after else "",
        note,
    )


drain = _command("Drain", "Move traffic off cables, links or switches, or keep new jobs off hosts.")
undrain = _command("Undrain", "Put drained or healed links, switches or hosts back in use.")
