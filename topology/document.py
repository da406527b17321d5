"""Hocket's own fabric format: a generator's numbers, every link spelled out, or another file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from hocket.formats.documents import keys_of, load_document, path_from, read_bytes
from hocket.formats.errors import FieldError, InputError
from hocket.formats.schema import FORMAT_VERSION, Schema, one_of, validate
from hocket.topology.fabric import NO_DPID, Fabric, Host, Link, Switch
from hocket.topology.generators import GENERATORS
from hocket.topology.nvlink import in_racks_of
from hocket.topology.readers.assembly import assemble
from hocket.topology.readers.containerlab import survey_containerlab
from hocket.topology.readers.detection import UNKNOWN, survey_text
from hocket.topology.readers.survey import ForeignFile, Reading, Supplement
from hocket.topology.server_entries import ServerEntry
from hocket.topology.spelled_out import SpelledOut

_OWN_FORMS: list[type[Schema]] = [SpelledOut, ForeignFile, *GENERATORS.values()]
_OWN_KEYS = {key for form in _OWN_FORMS for key in form.model_fields} - {"version"}
_MOST_REFERRALS = 4


class _Kind(Schema):
    kind: Annotated[str, one_of(*GENERATORS)]


def fabric_from_document(data: Any) -> Fabric:
    keys = keys_of(data)
    if not keys or keys.keys() & {"hosts", "links"}:
        return validate(SpelledOut, data).build()
    kind = validate(_Kind, {"kind": keys.get("kind")}).kind
    return validate(GENERATORS[kind], data).build()


def load_fabric(path: str | Path) -> Fabric:
    """Read a fabric file in any format, or the fabric of a scenario file, ready for routing."""
    return read_fabric(Path(path)).complete()


def fabric_of_scenario(data: Any, folder: Path) -> Fabric:
    """The value of a scenario's `fabric` key: a fabric, or the path of one from `folder`."""
    return _read_scenario(keys_of(data), folder, Supplement(), 0).complete()


def read_fabric(path: Path, given: Supplement | None = None, depth: int = 0) -> Reading:
    """As `load_fabric`, but content with a file that gives only the fabric's shape."""
    if depth > _MOST_REFERRALS:
        raise InputError(f"{path}: fabric files refer to one another in a circle")
    given = given or Supplement()

    def build(data: Any) -> Reading:
        keys = keys_of(data)
        if isinstance(data, list) and data and "topology" in keys_of(data[0]):
            from hocket.topology.readers.slurm_yaml import survey_slurm_yaml

            return assemble(survey_slurm_yaml(path, data, given.slurm_topology), given)
        if "topology" in keys:
            return assemble(survey_containerlab(path, data), given)
        if "fabric" in keys:
            reading = _read_scenario(keys, path.parent, given, depth)
            return replace(reading, has_jobs="jobs" in keys and not depth)
        if keys.keys().isdisjoint(_OWN_KEYS):
            raise InputError(f"{path}: {UNKNOWN}")
        return _read_own(data, path.parent, given, depth)

    content = read_bytes(path)  # Only once, since it may be a pipe.
    survey = survey_text(path, content, given)
    return assemble(survey, given) if survey else load_document(path, build, content)


def _read_scenario(keys: dict[str, Any], folder: Path, given: Supplement, depth: int) -> Reading:
    """Where only the jobs name a GPU that is sold by the rack, the fabric is made of such racks."""
    try:
        value = keys.get("fabric")
        data = {"file": value} if isinstance(value, str) else value
        reading = _read_own(data, folder, given, depth)
    except FieldError as error:
        raise error.within("fabric") from None
    lists = keys.get("jobs"), keys_of(keys.get("arrivals")).get("mix")
    named = [keys_of(job).get("gpu") for jobs in lists if isinstance(jobs, list) for job in jobs]
    gpus = {str(gpu).upper() for gpu in named if gpu}
    fabric = reading.fabric
    if len(gpus) != 1 or not (racks := in_racks_of(min(gpus), fabric.hardware, fabric.servers)):
        return reading
    said = (
        f"The fabric names no GPU, so it is taken to have the jobs' {min(gpus)}, and its servers "
        "to fill NVLink domains in order. Its `gpu` or `nvlink_gpus` can say otherwise."
    )
    fabric = replace(fabric, hardware=racks)
    return replace(reading, fabric=fabric, warnings=(*reading.warnings, said))


def _read_own(data: Any, folder: Path, given: Supplement, depth: int) -> Reading:
    overrides = given.model_dump(include=given.model_fields_set - {"file", "version"})
    if "file" in keys_of(data):
        source = validate(ForeignFile, data).model_copy(update=overrides)
        return read_fabric(path_from(folder, source.file), source, depth + 1)
    if overrides:
        raise FieldError((), f"`{min(overrides)}` is only for a file in another tool's format")
    return Reading(fabric_from_document(data))


def fabric_to_document(fabric: Fabric) -> dict[str, Any]:
    """The spelled-out form, with nothing left to derive."""
    return without_blanks(
        version=FORMAT_VERSION,
        hosts=list(map(_host_entry, fabric.hosts.values())),
        servers=[{"name": name} | server_entry(each) for name, each in fabric.hardware.items()],
        switches=list(map(switch_entry, fabric.switches.values())),
        links=list(map(link_entry, fabric.links)),
    )


def without_blanks(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None and value != []}


def exact_rate(rate_bps: float | None) -> str | float | None:
    for unit, scale in (("Gbps", 1e9), ("Mbps", 1e6)):
        if rate_bps and (rate_bps / scale).is_integer():
            return f"{rate_bps / scale:.0f}{unit}"
    return rate_bps or None


def server_entry(entry: ServerEntry) -> dict[str, Any]:
    keys = entry.model_dump(mode="json", exclude={"name"})
    return without_blanks(**keys | {"interconnect_rate": exact_rate(entry.interconnect_rate)})


def _host_entry(host: Host) -> dict[str, Any]:
    return without_blanks(
        name=host.name,
        address=host.interface,
        server=host.server,
        role=host.role,
        gateway=host.gateway,
        addresses=list(host.other_addresses),
    )


def switch_entry(switch: Switch) -> dict[str, Any]:
    return without_blanks(
        name=switch.name,
        dpid=None if switch.dpid == NO_DPID else hex(switch.dpid),
        tier=switch.tier,
        loopback=switch.loopback,
        addresses=list(switch.addresses),
    )


def link_entry(link: Link) -> dict[str, Any]:
    addresses, names = [link.a_address, link.b_address], [link.a_port_name, link.b_port_name]
    return without_blanks(
        between=[link.a, link.b],
        ports=[link.a_port, link.b_port] if link.a_port or link.b_port else None,
        port_names=names if any(names) else None,
        rate=exact_rate(link.rate_bps),
        addresses=addresses if any(addresses) else None,
    )
