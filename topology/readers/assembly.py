"""From a survey to a fabric: leaving out what is not fabric, and adding what the user gave."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from hocket.formats.errors import FieldError, InputError
from hocket.formats.natural_order import natural_key
from hocket.formats.schema import check_name
from hocket.topology.fabric import NO_DPID, Fabric
from hocket.topology.readers.nics import hardware_of, note_on_other_nics, split_into_nics
from hocket.topology.readers.roles import placeholders
from hocket.topology.readers.survey import Reading, Supplement, Survey, Wire, some_of
from hocket.topology.wiring import MAX_HOSTS, MAX_LINKS, Cable, Endpoint, wire, with_hardware

_UNKNOWN_RATE_BPS = 1.0
_NUMBERED_PORT = re.compile(r"(.*?)([1-9]\d{0,4})")


def assemble(survey: Survey, given: Supplement) -> Reading:
    lacks: dict[str, str] = {}
    _leave_out_management(survey, given)
    if given.hosts:
        survey.hosts = {name: name for name in survey.named("hosts", given.hosts)}
    elif survey.hosts and survey.doubts:
        hosts = [name for name in survey.doubts if name in survey.hosts]
        switches = [name for name in survey.doubts if name not in survey.hosts]
        survey.warnings += (
            f"Nothing says what {some_of(names)} may be, and they are taken as {kind}; see `hosts`."
            for names, kind in ((hosts, "hosts"), (switches, "switches"))
            if names
        )
    elif not survey.hosts:
        degree = Counter(end for each in survey.wires for end in each[:2])
        survey.hosts = {name: name for name, links in degree.items() if links == 1}
        lacks["hosts"] = "to know which nodes are hosts"
        survey.notes.append("The file marks no hosts, so the nodes with one link stand in for now.")
    for name in survey.named("storage", given.storage):
        survey.hosts.setdefault(name, name)
    _leave_out_placeholders(survey)
    _leave_out(survey, "that join no two switches and no host to one", _is_no_fabric(survey))
    if len(survey.hosts) > MAX_HOSTS or len(survey.wires) > MAX_LINKS:
        raise survey.error("", f"larger than {MAX_HOSTS:,} hosts or {MAX_LINKS:,} links")
    _refuse_shared_ports(survey)
    _sort(survey)
    endpoints = split_into_nics(survey, given)
    if not endpoints:
        raise survey.error("", "found no host with a link to a switch; name them with `hosts`")
    cables = _cables(survey, given, lacks)
    fabric = _wire(survey, endpoints, cables)
    host_links = [each for each in survey.wires if each.a in survey.hosts]
    if survey.is_outline and len(fabric.links) > len(host_links) and not given.uplinks:
        lacks["uplinks"] = "the number of links from a switch to each one above it"
    elif given.uplinks:
        fabric = wire(endpoints, _with_uplinks(survey, fabric, cables, given.uplinks))
    try:
        fabric = with_hardware(fabric, hardware_of(survey, given, endpoints))
    except FieldError as error:
        raise survey.error("", error) from None
    if survey.unused:
        survey.warnings.append(f"Values not used: {len(survey.unused)}. First, {survey.unused[0]}.")
    notes = (*survey.notes, *note_on_other_nics(fabric), *_note_on_numbers(survey, endpoints))
    places = {survey.hosts[each.a]: each.place for each in reversed(host_links)}
    warnings = tuple(survey.warnings)
    return Reading(fabric, survey.path, survey.format, lacks, notes, False, places, warnings)


def _note_on_numbers(survey: Survey, endpoints: list[Endpoint]) -> Iterator[str]:
    derived = ["datapath ids"] * all(each.dpid == NO_DPID for each in survey.switches.values())
    derived += ["addresses"] * (not all(each.address for each in endpoints))
    derived += ["port numbers"] * (not any(each.b_port for each in survey.wires))
    if derived:
        yield (
            f"Numbered by Hocket: {', '.join(derived)}. For real switches, put the true ones in "
            "what `hocket fabric convert` writes."
        )


def _sort(survey: Survey) -> None:
    """Put hosts and links in the order of their names, so that the file's order never matters."""
    names = {name for w in survey.wires for name in (w.a, w.b, w.a_port, w.b_port)}
    names.update(survey.hosts, survey.hosts.values())
    rank = {name: index for index, name in enumerate(sorted(names, key=natural_key))}
    hosts = sorted(survey.hosts.items(), key=lambda each: (rank[each[1]], rank[each[0]]))
    survey.hosts = dict(hosts)
    rank |= {name: index - len(hosts) for index, name in enumerate(survey.hosts)}
    survey.wires = sorted(
        (each.reversed() if each.b in survey.hosts else each for each in survey.wires),
        key=lambda w: (rank[w.a], rank[w.a_port], rank[w.b], rank[w.b_port], w.rate_bps or 0),
    )


def _leave_out(survey: Survey, why: str, unwanted: Callable[[Wire], bool]) -> None:
    gone = [f"{each.a} - {each.b}" for each in survey.wires if unwanted(each)]
    if gone:
        survey.wires = [each for each in survey.wires if not unwanted(each)]
        survey.notes.append(f"Left out {len(gone)} links {why}: {some_of(gone)}.")


def _leave_out_management(survey: Survey, given: Supplement) -> None:
    ignored = set(survey.named("ignore", given.ignore))
    _leave_out(survey, "of ignored nodes", lambda each: not ignored.isdisjoint(each[:2]))

    def is_management(each: Wire) -> bool:
        ends = (each.a, each.b, f"{each.a}:{each.a_port}", f"{each.b}:{each.b_port}")
        return not survey.management.isdisjoint(ends)

    _leave_out(survey, "of the management network", is_management)
    gone = ignored | survey.management
    survey.hosts = {name: server for name, server in survey.hosts.items() if name not in gone}


def _leave_out_placeholders(survey: Survey) -> None:
    """Taken for a switch, such a node would offer paths that do not exist."""
    nodes = placeholders(survey)
    _leave_out(survey, "of nodes that are no switch or host", lambda w: not nodes.isdisjoint(w[:2]))


def _is_no_fabric(survey: Survey) -> Callable[[Wire], bool]:
    return lambda each: each.a == each.b or (each.a in survey.hosts and each.b in survey.hosts)


def _cables(survey: Survey, given: Supplement, lacks: dict[str, str]) -> list[Cable]:
    """A rate in the file stands; those given are for the links that have none."""
    numbers, cables = _port_numbers(survey), []
    for a, b, _, rate_bps, a_port, b_port, a_address, b_address, _ in survey.wires:
        rate_bps = rate_bps or (None if a in survey.hosts else given.uplink_rate) or given.link_rate
        if not rate_bps:
            lacks["link_rate"] = "the links' speed"
        ports = numbers.get((a, a_port)), numbers.get((b, b_port))
        names = (a_port or None, b_port or None) if survey.has_port_names else (None, None)
        rate_bps = rate_bps or _UNKNOWN_RATE_BPS
        cables.append(Cable(a, b, rate_bps, *ports, a_address, b_address, *names))
    if (given.link_rate or given.uplink_rate) and (own := sum(bool(w[3]) for w in survey.wires)):
        survey.notes.append(f"{own} links keep the rate that the file gives them.")
    return cables


def _port_numbers(survey: Survey) -> dict[tuple[str, str], int]:
    """Port swp7 is number 7, on a switch whose ports are all named alike."""
    ports_of: defaultdict[str, dict[str, re.Match[str] | None]] = defaultdict(dict)
    for each in survey.wires:
        for node, port in ((each.a, each.a_port), (each.b, each.b_port)):
            if port and node not in survey.hosts:
                ports_of[node][port] = _NUMBERED_PORT.fullmatch(port)
    numbers: dict[tuple[str, str], int] = {}
    renumbered = []
    for node, ports in ports_of.items():
        if len({match and match[1] for match in ports.values()}) > 1 or None in ports.values():
            renumbered.append(node)
            numbers |= {(node, p): n for n, p in enumerate(sorted(ports, key=natural_key), 1)}
        else:
            numbers |= {(node, port): int(match[2]) for port, match in ports.items() if match}
    if renumbered:
        survey.notes.append(f"Ports are numbered in the order of names on {some_of(renumbered)}.")
    return numbers


def _refuse_shared_ports(survey: Survey) -> None:
    places: dict[tuple[str, str], Wire] = {}
    for each in survey.wires:
        for node, port in ((each.a, each.a_port), (each.b, each.b_port)):
            if port and (first := places.setdefault((node, port), each)) is not each:
                cause = f"port {port} of {node!r} has two links, here and at {first.place}"
                raise survey.error(each.place, cause)


def _wire(survey: Survey, endpoints: list[Endpoint], cables: list[Cable]) -> Fabric:
    for each in survey.wires:
        try:
            for name in (each.a, each.b, *filter(None, (each.a_port, each.b_port))):
                check_name(name)
        except InputError as error:
            raise survey.error(each.place, error) from None
    try:
        cabled = {end for cable in cables for end in cable[:2]} - survey.hosts.keys()
        return wire(endpoints, cables, [s for s in survey.switches.values() if s.name in cabled])
    except FieldError as error:
        key, index, *_ = error.location
        if key == "hosts":
            name = endpoints[int(index)].name
            place = next(each.place for each in survey.wires if each.a == name)
        else:
            place = survey.wires[int(index)].place if key == "links" else ""
        raise survey.error(place, error.cause) from None


def _with_uplinks(
    survey: Survey, fabric: Fabric, cables: list[Cable], uplinks: tuple[int, ...]
) -> list[Cable]:
    if not survey.is_outline:
        raise survey.error("", "this file lists every link, so `uplinks` does not apply")
    tiers = fabric.tiers
    below_top = max(max(tiers.values()) - 1, 1)
    if len(uplinks) not in (1, below_top):
        cause = f"`uplinks` takes one number, or one for each tier below the top: {below_top}"
        raise survey.error("", cause)
    by_tier = (1, *(uplinks * below_top)[:below_top], uplinks[-1])
    counts = [by_tier[min(tiers[link.a], tiers[link.b])] for link in fabric.links]
    if sum(counts) > MAX_LINKS:
        raise survey.error("", f"with these `uplinks`, larger than {MAX_LINKS:,} links")
    return [cable for cable, count in zip(cables, counts, strict=True) for _ in range(count)]
