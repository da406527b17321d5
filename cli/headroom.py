"""`hocket headroom`."""

import shlex
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hocket.cli import remote
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table, progress_on_stderr
from hocket.formats.errors import InputError

if TYPE_CHECKING:
    from hocket.planning.headroom import Question

Document = dict[str, Any]

_TIMEOUT_S = 3600


def headroom(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[SCENARIO]",
            help="Ask about this scenario's jobs. Without one, ask about a running controller's.",
        ),
    ] = None,
    within: Annotated[
        str, typer.Option(help="Slow no job by more than this, given as 1.05 or as 5%.")
    ] = "5%",
    of_now: Annotated[
        bool, typer.Option("--of-now", help="Count from each job's present time, not its ideal.")
    ] = False,
    taper: Annotated[
        bool, typer.Option("--taper", help="Take uplinks from every edge switch, and not spines.")
    ] = False,
    every_step: Annotated[
        bool, typer.Option("--every-step", help="Predict every number, for the whole curve.")
    ] = False,
    policy: Annotated[
        str | None, typer.Option(help="For a scenario, route by this policy. [default: temporal]")
    ] = None,
    max_paths: Annotated[
        int | None,
        typer.Option(
            min=1, max=16, help="For a scenario, split a pair of hosts over up to this many paths."
        ),
    ] = None,
    address: remote.Address = remote.DEFAULT_ADDRESS,
    token: remote.Token = None,
    ca_file: remote.CaFile = None,
    as_json: Json = False,
) -> None:
    """Say how many spines can go, or what taper will do, within a given slowdown."""
    from hocket.planning.headroom import Question
    from hocket.proto.v1.operations_pb2 import HeadroomRequest

    question = Question(_slowdown(within), of_now, taper, every_step)
    if not file and (policy or max_paths):
        raise InputError("--policy and --max-paths need a scenario: a controller has its own")
    with progress_on_stderr() as progress:
        if file:
            from hocket.routing.options import RoutingOptions
            from hocket.simulation.headroom import headroom_of

            options = RoutingOptions(policy or "temporal", max_paths)
            found = asdict(headroom_of(file, question, options, progress))
        else:
            progress("waiting for the controller to replan", 0.0)
            with remote.controller(address, token, ca_file) as stub:
                reply = stub.GetHeadroom(HeadroomRequest(**asdict(question)), timeout=_TIMEOUT_S)
            found = remote.as_document(reply)
    if as_json:
        print_json(found)
        return
    what = "uplinks gone" if taper else "spines gone"
    print_table((what, "taper", "mean slowdown", "worst", "", ""), map(_row, found["steps"]))
    print(f"\n{_verdict(question, found)}")
    if found["switches"] and not file:
        from hocket.formats.hostlists import fold

        print(f"To drain them: hocket drain {shlex.quote(fold(found['switches']))}")
    if left_out := found.get("unmodelled_jobs"):
        print(f"Left out, with no profile or one too fine to model: {', '.join(left_out)}.")


def _slowdown(text: str) -> float:
    with suppress(ValueError):
        number = float(text.strip().removesuffix("%"))
        if (slowdown := 1 + number / 100 if "%" in text else number) >= 1:
            return slowdown
    raise InputError(f"--within: {text[:40]!r} is not a slowdown, such as 1.05 or 5%")


def _ratio(step: Document) -> str:
    return f"{step['taper']:.3g}:1" if step.get("taper") else "-"


def _row(step: Document) -> tuple[object, ...]:
    if step["obstacle"]:
        return step["removed"], _ratio(step), "-", "-", "", step["obstacle"]
    return (
        step["removed"],
        _ratio(step),
        f"{step['mean_slowdown']:.2f}",
        f"{step['slowdowns'][step['worst_job']]:.2f}",
        step["worst_job"],
        "" if step["is_within"] else "too slow",
    )


def _verdict(question: "Question", found: Document) -> str:
    steps = {step["removed"]: step for step in found["steps"]}
    can_go, total, now = found["can_go"], found["total"], steps[0]
    reference = "present" if question.of_now else "ideal"
    limit = f"within {100 * (question.within - 1):.4g}% of its {reference} time"
    if not now["is_within"]:
        return (
            f"Nothing can go: job {now['worst_job']!r} is not {limit} even now. "
            "With --of-now, the limit counts from each job's present time."
        )
    what = f"the {total} uplinks of each edge switch" if question.taper else f"the {total} spines"
    if not can_go:
        return f"None of {what} can go, if every job is to stay {limit}."
    taper = f", for a taper of {_ratio(steps[can_go])}" if steps[can_go].get("taper") else ""
    return f"{can_go} of {what} can go{taper}, and every job is predicted to stay {limit}."
