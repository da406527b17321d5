"""What the headings of a fabric's table mean, in the words that people and tools have for them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hocket.formats.tables import letters_of


def _words(**meanings: str) -> dict[str, str]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split()}


LEVELS = (
    ("asw", "leaf", "tor", "edge", "switch", "rack"),
    ("psw", "agg", "aggregation", "pod"),
    ("spine",),
    ("dsw", "core", "superspine"),
)
"""The headings of the switches' columns in a host table, from the hosts up."""

_HOST_NAMES = ("host", "hostname", "node", "nodename", "server", "name", "device")
HOSTS = (*_HOST_NAMES, "ip", "address")

STATES = (
    *("oper", "operstate", "operstatus", "operationalstatus", "admin", "adminstate", "adminstatus"),
    *("active", "connected", "reachable", "inservice"),
)
"""Headings that may stand beside `Status`, and also take a row out of service."""

_ENDS = _words(
    a="a 1 src source from start local near left",
    b="b z 2 dst dest destination target to remote peer far right neighbor neighbour",
)
_DEVICES = {"device", "node", "host", "hostname", "server", "system", "sysname", "switch"}
_TYPES = ("type", "kind", "nodetype", "hosttype")
_OF_A_HOST = ("port", "rate", "status", "role", "network")
_FILLERS = {"side", "end", "name", "link", "cable", "in", "s", "of", "label", "connected"}
_FIELDS = _words(
    rate="speed rate bandwidth bw capacity",
    status="status state enabled",
    role="role type function kind",
    network="network fabric purpose usage",
    address="ip address",
    port="port interface iface intf if nic hca termination portid ifname",
    count="count quantity qty links cables",
)
_KNOWN = {*_ENDS, *_DEVICES, *_FIELDS, *_FILLERS} - {"s"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ONE_WORD = re.compile(r"[kmg]b(it(/s)?|ps|/s)|band[ _-]?width|ipv4|(?-i:ToR)", re.IGNORECASE)
_INSIDE = {
    letters_of(heading): key
    for key, headings in {
        "gpus": (
            *("gpus", "num gpus", "ngpus", "n gpu", "num gpu", "gpu num", "gpu count", "gpu qty"),
            *("gpus per node", "gpus/node", "gpus per server", "# of gpus", "number of gpus"),
        ),
        "gpu": ("gpu", "gpu type", "gpu model"),
        "nvlink_domain": ("nvlink domain", "nvl domain", "clique"),
        "gateway": ("gateway",),
        "uplink_rate": ("uplink rate", "uplink speed"),
    }.items()
    for heading in headings
}


class Meaning(NamedTuple):
    """A heading says a `field`, such as `port`, of the `end` a or b, or of the `owner` it names."""

    field: str
    end: str = ""
    owner: str = ""


def meaning_of(heading: str, levels: Sequence[str] = ()) -> Meaning | None:
    """None for a heading with a word that says nothing of cables, as in `Rack A`."""
    words = [word.lower() for word in _WORD.findall(_ONE_WORD.sub(_spaced, heading))]
    words = [part for word in words for part in _parted(word)]
    if "".join(words) in STATES:
        return Meaning("".join(words))
    ends = {_ENDS[word] for word in words if word in _ENDS}
    ends = ends or {"b" for word in words if word in ("end", "connected")}
    owners = [word for word in words if word in _DEVICES or word in levels]
    # NetBox's `termination_a_device` is no port.
    fields = {_FIELDS[w] for w in words if w in _FIELDS and not (owners and w == "termination")}
    known = _ENDS.keys() | _FIELDS.keys() | _FILLERS | {*owners, "number", "id"}
    if "".join(words).isdigit() or not words or len(ends) > 1 or not known.issuperset(words):
        return None
    if not (field := next((each for each in _FIELDS.values() if each in fields), None)):
        if "id" in words or not (ends or owners):
            return None
        field = "device" if owners or "name" not in words else "name"
    return Meaning(field, min(ends, default=""), owners[0] if owners else "")


def _spaced(word: re.Match[str]) -> str:
    """Capitals and digits part other words, as in `StartDevice`, but not these."""
    return " speed " if word[1] else f" {letters_of(word[0]).removesuffix('v4')} "


def _parted(word: str) -> tuple[str, ...]:
    """In one letter case, nothing shows where `startdevice` parts."""
    parts = ((word[:cut], word[cut:]) for cut in range(1, min(len(word), 12)))
    return (word,) if word in _KNOWN else next(filter(_KNOWN.issuperset, parts), (word,))


def cable_columns(header: Sequence[str]) -> list[str | None] | None:
    """The columns' names, such as `a_device`, `b_port` and `rate`, if a header gives two ends."""
    meanings = _with_ends([meaning_of(heading) for heading in header])
    if any(each and each.owner and each[:2] == ("device", "") for each in meanings):
        return None  # As in Host, Switch 1, Switch 2, which are not the two ends of one cable.
    has_devices = any(each and each.field == "device" for each in meanings)
    for end in "ab":
        own = {each.field: i for i, each in enumerate(meanings) if each and each.end == end}
        # NetBox calls a port `side_a_name`, and a lone `Termination A` holds `device:port`.
        if "name" in own and "port" not in own and "device" in own:
            meanings[own["name"]] = Meaning("port", end)
        elif "device" not in own:
            if (index := own.get("name", None if has_devices else own.get("port"))) is None:
                return None
            meanings[index] = Meaning("device", end)
    # NetBox has the kind of a termination and the type of its device, and neither is the role.
    roles = any("role" in heading.lower() for heading in header)
    names = [each and "_".join(filter(None, (each.end, each.field))) for each in meanings]
    return [
        name.replace("role", "kind") if name and roles and "role" not in heading.lower() else name
        for name, heading in zip(names, header, strict=True)
    ]


def _with_ends(meanings: list[Meaning | None]) -> list[Meaning | None]:
    """Beside `Peer Port`, a plain `Port` is the first end's. So is the first of two `Device`s."""
    if not any(each and each.end for each in meanings):
        devices = [i for i, each in enumerate(meanings) if each and each.field == "device"]
        if len(devices) != 2 or meanings[devices[0]] != meanings[devices[1]]:
            return meanings
        meanings = [
            each._replace(end="b") if each and each.field != "status" and i >= devices[1] else each
            for i, each in enumerate(meanings)
        ]
    taken = {each[:2] for each in meanings if each}
    return [
        each._replace(end="a")
        if each and not each.end and (each.field, "b") in taken and (each.field, "a") not in taken
        else each
        for each in meanings
    ]


def host_columns(header: Sequence[str], levels: Sequence[str] = ()) -> list[str | None] | None:
    """The columns' names, such as `a_port` for a host's port, if a header has a column of hosts.

    `levels` are the switches' headings where the user gives them.
    """
    kept = {letters_of(level): level for level in levels} or {w: w for ws in LEVELS for w in ws}
    letters = _shortened(list(map(letters_of, header)), {*kept, *HOSTS})
    if not set(HOSTS) & set(letters) or sum(map(bool, header)) < 2:
        return None
    lowest = (*LEVELS[0], *map(letters_of, levels[:1]))
    switches = set(lowest) - {"rack"}
    kept |= {heading: heading for heading in (*HOSTS, *STATES, "ipaddress")} | _INSIDE | kept
    meanings = [meaning_of(heading, lowest) for heading in header]
    has_edge_port = any(m and m.field == "port" and m.owner in lowest for m in meanings)
    names: list[str | None] = []
    for meaning, plain in zip(meanings, letters, strict=True):
        follows_switch = not switches.isdisjoint(names[-1:])
        if plain in kept or not meaning or meaning.field not in _OF_A_HOST:
            names.append(kept.get(plain))
        elif meaning.field == "role":
            is_role = re.search("role|function", plain) and meaning.owner not in lowest
            names.append("role" if is_role else "type" if plain in _TYPES else None)
        else:
            is_edge = meaning.owner in lowest or meaning.end == "b"
            is_edge |= meaning == Meaning("port") and follows_switch and not has_edge_port
            end = "b_" if is_edge else "a_" * (meaning.field == "port" or bool(meaning.owner))
            names.append(end + meaning.field)
    return names


def _shortened(letters: list[str], known: set[str]) -> list[str]:
    """`GPU Node` is `Node` and `Leaf Switch` is `Leaf`, unless the header has that as well."""
    has_hosts = not set(letters).isdisjoint(_HOST_NAMES)
    free = known - set(letters) - (set(HOSTS) if has_hosts else set())
    shorter = (re.sub(r"^gpu(?=node|server|host)|(?<=.)(switch)?(name)?$", "", e) for e in letters)
    return [
        short if short in free and whole not in known else whole
        for whole, short in zip(letters, shorter, strict=True)
    ]
