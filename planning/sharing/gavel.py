"""Reading Gavel's measurements of workloads alone and in pairs."""

import re
from pathlib import Path
from typing import Any

from hocket.formats.documents import load_document
from hocket.formats.errors import FieldError
from hocket.formats.schema import typed
from hocket.planning.sharing.interference import Interference, Speeds
from hocket.planning.sizing.external_schemas import Amount

MAX_WORKLOADS = 500

_ON_ONE_GPU = re.compile(r"\('(.+)', 1\)")
_Rates = dict[str, dict[str, dict[str, Amount | tuple[Amount, Amount]]]]


def load_interference(path: Path) -> Interference:
    return Interference(load_speeds(path))


def load_speeds(path: Path) -> dict[str, Speeds]:
    return load_document(path, _speeds)


def _speeds(data: Any) -> dict[str, Speeds]:
    speeds: dict[str, Speeds] = {}
    for kind, rows in typed(_Rates, data).items():
        if kind.endswith("_unconsolidated"):  # Jobs that span servers.
            continue
        names = {key: match[1] for key in rows if (match := _ON_ONE_GPU.fullmatch(key))}
        if len(names) > MAX_WORKLOADS:
            raise FieldError((kind,), f"more than the limit of {MAX_WORKLOADS} workloads")
        for key in names:
            if not isinstance(rows[key].get("null"), float):
                raise FieldError((kind, key), 'needs its rate alone, under the key "null"')
        pairs = {}
        for a in names:
            for b in filter(names.__contains__, rows[a]):
                if isinstance(rows[a][b], float):
                    raise FieldError((kind, a, b), "expected the rates of both, as [1.5, 2.5]")
                for one, other, rate in zip((a, b), (b, a), rows[a][b], strict=True):
                    alone = rows[one]["null"]
                    pairs[names[one], names[other]] = rate / alone if alone else 0.0
        speeds[kind] = pairs
    if not any(speeds.values()):
        raise FieldError((), "no pair of one-GPU workloads, under keys such as \"('A3C', 1)\"")
    return speeds
