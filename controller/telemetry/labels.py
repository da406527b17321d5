"""Which switch a label of Prometheus's stands for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from hocket.topology.fabric import Fabric


class SwitchLabels:
    """A label may be a name, a full domain name or an address, with a port or inside a URL."""

    def __init__(self, fabric: Fabric, aliases: Mapping[str, str]) -> None:
        self._aliases = {label.casefold(): switch for label, switch in aliases.items()}
        self._exact = {**fabric.switch_by_address, **{name: name for name in fabric.switches}}
        self._folded = _unique((name.casefold(), name) for name in fabric.switches)
        self._short = _unique((_short(name), name) for name in fabric.switches if "." in name)

    def match(self, labels: Iterable[str]) -> dict[str, list[str]]:
        """Each switch's labels that fit it best. If there are several, any may be another's."""
        fits: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        for label in labels:
            host = _host_of(label)
            guesses = (
                self._aliases.get(label.casefold()) or self._aliases.get(host),
                self._exact.get(label) or self._exact.get(host) or self._folded.get(host),
                self._folded.get(_short(host)) or self._short.get(host),
            )
            for rank, switch in enumerate(guesses):
                if switch:
                    fits[switch].append((rank, label))
                    break
        return {
            switch: sorted(label for rank, label in found if rank == min(found)[0])
            for switch, found in fits.items()
        }


def _host_of(label: str) -> str:
    with suppress(ValueError):
        if host := urlsplit(label if "://" in label else f"//{label}").hostname:
            return host.rstrip(".")
    return label.casefold()


def _short(host: str) -> str:
    """An address has no short form."""
    return host if host.replace(".", "").isdecimal() else host.partition(".")[0].casefold()


def _unique(pairs: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for key, name in pairs:
        found[key] = None if key in found else name
    return found
