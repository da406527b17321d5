"""What decides NCCL's traffic, apart from the servers: its variables, its version and the GPU."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from hocket.formats.errors import FieldError, suggest

PROTOCOLS = ("ll", "ll128", "simple")
_ALGORITHMS = ("tree", "ring", "collnetdirect", "collnetchain", "nvls", "nvlstree", "pat")
_FUNCTIONS = ("broadcast", "reduce", "allgather", "reducescatter", "allreduce")
_LISTS = {"NCCL_ALGO": _ALGORITHMS, "NCCL_PROTO": PROTOCOLS}
_NUMBER_DEFAULTS = {
    "NCCL_CROSS_NIC": 2,
    "NCCL_IB_DISABLE": 0,
    "NCCL_NVLS_ENABLE": 2,
    "NCCL_P2P_PXN_LEVEL": 2,
    "NCCL_PAT_ENABLE": 2,
    "NCCL_PXN_DISABLE": 0,
}
_FORMS = {
    "version": (r"\d\.\d{1,3}\.\d{1,3}", "all three numbers of NCCL's version, as in 2.27.5"),
    "compute_capability": (r"\d{1,2}(\.\d)?", "a number such as 9.0"),
    "NCCL_NET": (r"[\w -]{1,40}", "the name of a transport, such as IB or Socket"),
    **dict.fromkeys(_NUMBER_DEFAULTS, (r"-?\d{1,9}", "a whole number")),
}
_KEYS = (*_LISTS, *_FORMS)
_CHECKED_VERSION = "2.30.7"


@dataclass(frozen=True)
class NcclSettings:
    """The keys that a job sets, with their values, in the order of the keys.

    A key is one of NCCL's variables, `version`, or the GPUs' `compute_capability`.
    """

    items: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> "NcclSettings":
        """Read what a user wrote. A key or a value that is not understood is an error."""
        return cls(tuple(sorted(_checked(key, value) for key, value in given.items())))

    @classmethod
    def reported(cls, given: Mapping[str, str]) -> "NcclSettings":
        """Read what an agent found in its rank, and pass over all that is not understood."""
        items = []
        for key, value in given.items():
            with suppress(FieldError):
                items.append(_checked(key, value))
        return cls(tuple(sorted(items)))

    def over(self, defaults: "NcclSettings") -> "NcclSettings":
        """These settings, and those of `defaults` that these do not give."""
        return NcclSettings(tuple(sorted(dict(defaults.items + self.items).items())))

    def number(self, variable: str) -> int:
        return int(dict(self.items).get(variable, _NUMBER_DEFAULTS[variable]))

    def enabled(self, variable: str, collective: str) -> frozenset[str]:
        """What NCCL_ALGO or NCCL_PROTO allows a collective, by NCCL's names in lower case."""
        lists = _lists(variable, dict(self.items).get(variable, ""))
        return lists[collective.replace("_", "")]

    @property
    def uses_tcp(self) -> bool:
        transport = dict(self.items).get("NCCL_NET", "ib").lower()
        return transport == "socket" or (transport == "ib" and self.number("NCCL_IB_DISABLE") != 0)

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, dict(self.items).get("version", _CHECKED_VERSION).split(".")))

    @property
    def compute_capability(self) -> float | None:
        given = dict(self.items).get("compute_capability")
        return float(given) if given else None


def _checked(key: str, value: object) -> tuple[str, str]:
    key = key.lower() if key.lower() in _FORMS else key.upper()
    text = str(int(value) if isinstance(value, bool) else value).strip()
    if key in _LISTS:
        text = ",".join(map(str, value)) if isinstance(value, list) else text
        text = "".join(text.lower().split())
        _lists(key, text)
    elif key == "NCCL_IB_QPS_PER_CONNECTION":
        raise FieldError((key,), "give this as the job's `connections`")
    elif key not in _FORMS:
        hint = suggest(key, _KEYS) or f"; the keys are {', '.join(_KEYS)}"
        raise FieldError((key,), f"Hocket does not model this{hint}")
    elif not re.fullmatch(_FORMS[key][0], text, re.ASCII):
        raise FieldError((key,), f"expected {_FORMS[key][1]}, not {text[:40]!r}")
    return key, text


@lru_cache(maxsize=256)
def _lists(variable: str, text: str) -> Mapping[str, frozenset[str]]:
    """Read a value such as `^tree;allreduce:ring,tree`. A `^` names those that are left out."""
    known = _LISTS[variable]
    lists = dict.fromkeys(_FUNCTIONS, frozenset(known))
    for position, entry in enumerate(filter(None, text.split(";"))):
        function, _, listed = entry.rpartition(":")
        if function not in _FUNCTIONS and (function or position):
            cause = f"{entry[:40]!r} must start with one of {':, '.join(_FUNCTIONS)}:"
            raise FieldError((variable,), cause)
        names = frozenset(filter(None, listed.removeprefix("^").split(",")))
        if unknown := sorted(names.difference(known)):
            raise FieldError((variable,), f"{unknown[0][:40]!r} is none of {', '.join(known)}")
        names = names.symmetric_difference(known) if listed.startswith("^") else names
        lists |= dict.fromkeys([function] if function else _FUNCTIONS, names)
    return lists
