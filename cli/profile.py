"""`hocket profile`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hocket.cli.files import save_document
from hocket.cli.options import Json
from hocket.cli.output import print_json, progress_on_stderr


def profile(
    traces: Annotated[
        list[Path],
        typer.Argument(
            metavar="TRACE...",
            help="Read these PyTorch profiler traces of some or all ranks, or this folder of them.",
        ),
    ],
    nccl_log: Annotated[
        list[Path] | None,
        typer.Option(
            help="Take the real ring order from this output of NCCL_DEBUG=INFO. Repeat it for "
            "more files."
        ),
    ] = None,
    ranks: Annotated[
        int | None,
        typer.Option(min=1, help="The job has this many ranks, where the traces do not say."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the profile to this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn profiler traces into a profile, which a scenario's job takes as `profile: FILE`."""
    from hocket.formats.documents import as_yaml
    from hocket.traffic.traces.document import traced_to_document
    from hocket.traffic.traces.profiling import profile_traces

    with progress_on_stderr("reading the traces"):
        traced = profile_traces(traces, ranks, nccl_log or ())
    sys.stderr.writelines(f"hocket: {note}\n" for note in traced.notes)
    document = traced_to_document(traced.profile, traced.period_s)
    if output:
        save_document(output, document, (*traced.files, *(nccl_log or ())))
    if as_json:
        print_json(document)
    elif output:
        print(f"wrote {output}, from {len(traced.files)} of {traced.profile.ranks} ranks")
    else:
        sys.stdout.write(as_yaml(document))
