"""NVLink domains: the servers whose GPUs reach each other off the fabric."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from hocket.formats.errors import FieldError
from hocket.formats.natural_order import natural_key
from hocket.topology.server_entries import ServerEntry

_RACK_SCALE = re.compile(r"gb[23]00(?:.*nvl[\W_]?([0-9]{1,3}))?", re.IGNORECASE)
_RACK_GPUS = 72


def domain_size(entry: ServerEntry) -> int | None:
    """The GPUs of a domain as the file gives them, or as its type of GPU is sold."""
    sold = _RACK_SCALE.search(entry.gpu or "")
    return entry.nvlink_gpus or (int(sold[1] or _RACK_GPUS) if sold else None)


def in_racks_of(
    gpu: str, entries: Mapping[str, ServerEntry], servers: Iterable[str]
) -> dict[str, ServerEntry] | None:
    """The servers' entries with this GPU, if it is sold by the rack and they say nothing of it."""
    is_said = any(each.gpu or each.nvlink_gpus or each.nvlink_domain for each in entries.values())
    if is_said or not _RACK_SCALE.match(gpu):
        return None
    unsaid = ServerEntry()
    return {**entries} | {
        n: entries.get(n, unsaid).model_copy(update={"gpu": gpu}) for n in servers
    }


def domains_of(gpus: Mapping[str, int], entries: Mapping[str, ServerEntry]) -> dict[str, str]:
    """The domain of each server, given its count of GPUs. One that stands alone is its own.

    Servers that have a size of domain but no name for it fill domains in the order of their names.
    """
    domains = {name: name for name in gpus}
    unnamed: defaultdict[tuple[str | None, int], list[str]] = defaultdict(list)
    for name, count in gpus.items():
        if (entry := entries.get(name)) is None:
            continue
        if entry.nvlink_gpus and entry.nvlink_gpus % count:
            cause = f"{entry.nvlink_gpus} is not a multiple of the {count} GPUs of {name!r}"
            raise FieldError((), f"`nvlink_gpus`: {cause}")
        if entry.nvlink_domain:
            domains[name] = entry.nvlink_domain
        elif (size := domain_size(entry) or 0) > count:
            unnamed[entry.gpu, size // count].append(name)
    for (_, width), names in unnamed.items():
        names.sort(key=natural_key)
        domains |= {name: names[index - index % width] for index, name in enumerate(names)}
    return domains
