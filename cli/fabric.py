"""`hocket fabric`."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hocket.cli import discover, preflight
from hocket.cli.fabric_options import FabricPath, with_fabric_flags
from hocket.cli.files import save
from hocket.cli.options import Json
from hocket.cli.output import print_json, print_table, progress_on_stderr
from hocket.cli.switches import StandIn
from hocket.formats.errors import InputError
from hocket.formats.units import format_rate

if TYPE_CHECKING:
    from hocket.topology.readers.survey import Reading, Supplement

app = typer.Typer(
    help="Show, check, test, draw, convert or discover a fabric.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_FORMAT_OF_ENDING = {".json": "json", ".dot": "dot", ".gv": "dot", ".conf": "slurm"}
_PICTURES = ("svg", "png", "pdf")


def _read(file: Path, given: "Supplement") -> "Reading":
    from hocket.topology.document import read_fabric

    with progress_on_stderr(f"reading {file}"):
        return read_fabric(file, given)


@app.command()
@with_fabric_flags
def show(given: "Supplement", file: FabricPath, as_json: Json = False) -> None:
    """Count a fabric's hosts, switches and links, and say what its file lacks."""
    from hocket.topology.inspection import summary_of, tiers_of

    reading = _read(file, given)
    fabric, notes = reading.fabric, (*reading.warnings, *reading.notes)
    counts = {
        "hosts": len(fabric.hosts),
        "switches": len(fabric.switches),
        "links": len(fabric.links),
    }
    if as_json:
        inside = {
            "servers": len(fabric.nics_by_server),
            "gpus": sum(server.gpus for server in fabric.servers.values()),
            "nvlink_domains": len({server.nvlink_domain for server in fabric.servers.values()}),
            "storage_hosts": len(fabric.storage),
            "networks": len(set(fabric.network_of_switch.values())),
            "tiers": max(fabric.tiers.values()),
            "routed": fabric.is_routed,
        }
        how = {"format": reading.format, "lacks": list(reading.lacks), "notes": notes}
        print_json(counts | inside | how)
        return
    print(", ".join(f"{count} {name}" for name, count in counts.items()))
    print(*summary_of(fabric), sep="\n", end="\n\n")
    rows = []
    for tier in tiers_of(fabric):
        links = ", ".join(
            f"{count} at {'an unknown rate' if 'link_rate' in reading.lacks else format_rate(rate)}"
            for rate, count in tier.uplinks_by_rate_bps.items()
        )
        ratio = f"{tier.oversubscription:.3g}:1" if tier.oversubscription else ""
        rows.append((tier.number or "hosts", tier.nodes, links, "" if reading.lacks else ratio))
    print_table(("tier", "nodes", "links upward", "down:up, at worst"), rows)
    for note in notes:
        print(f"\n{note}")
    if reading.lacks:
        print(f"\nThis is enough for placing jobs, but {reading.request()}")


@app.command()
@with_fabric_flags
def check(given: "Supplement", file: FabricPath, as_json: Json = False) -> None:
    """Check a fabric's cabling. Exits 1 for servers with no path, or cables on the wrong rail."""
    from hocket.topology.inspection import faults_of, verdict_of, warnings_of

    reading = _read(file, given)
    fabric = reading.complete()
    faults, warnings = faults_of(fabric), [*reading.warnings, *warnings_of(fabric)]
    if as_json:
        print_json({"faults": faults, "warnings": warnings, "notes": reading.notes})
    else:
        for kind, lines in (("note", reading.notes), ("warning", warnings), ("fault", faults)):
            sys.stdout.writelines(f"{kind}: {line}\n" for line in lines)
        if not faults:
            print(f"good: {verdict_of(fabric)}")
    raise typer.Exit(1 if faults else 0)


@app.command()
@with_fabric_flags
def draw(
    given: "Supplement",
    file: FabricPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Write this SVG, PNG or PDF file.")
    ] = Path("fabric.svg"),
) -> None:
    """Draw a fabric, tier over tier."""
    kind = output.suffix.lower().removeprefix(".")
    if kind not in _PICTURES:
        raise InputError(f"{output}: a picture's name ends in .{', .'.join(_PICTURES)}")

    from hocket.topology import drawing

    reading = _read(file, given)
    picture = io.BytesIO()
    with progress_on_stderr("drawing"):
        with_rates = "link_rate" not in reading.lacks
        drawing.draw(reading.fabric, file.name, with_rates=with_rates).savefig(picture, format=kind)
    save(output, picture.getvalue(), (file, reading.path))
    print(f"wrote {output}")


@app.command()
@with_fabric_flags
def convert(
    given: "Supplement",
    file: FabricPath,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write to this file, in place of standard output."),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(help="Write yaml, json, dot or slurm. [default: by the ending, or yaml]"),
    ] = None,
) -> None:
    """Write a fabric in Hocket's format, with every port, address and id, or in another."""
    from hocket.topology.writers import WRITERS

    kind = (to or _FORMAT_OF_ENDING.get(output.suffix.lower() if output else "", "yaml")).lower()
    if kind not in WRITERS:
        raise InputError(f"--to: {to!r} is not one of {', '.join(WRITERS)}")
    reading = _read(file, given)
    with progress_on_stderr(f"writing {kind}"):
        text = WRITERS[kind](reading)
    sys.stderr.writelines(f"hocket: {note}\n" for note in reading.notes)
    if output:
        save(output, text, (file, reading.path))
    else:
        sys.stdout.write(text)


app.command(cls=StandIn)(discover.discover)
app.command()(discover.probe)
app.command("test")(preflight.preflight)
