"""Host lists as Slurm writes them, such as gpu[01-16,20],login1."""

import math
import re
from collections.abc import Iterable
from itertools import cycle, product

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from ClusterShell.RangeSet import RangeSet, RangeSetException

from hocket.formats.errors import InputError

MAX_NAMES = 131_072

_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGES = re.compile(r"\[([^\]]*)\]")
_SPAN = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")
_PLAIN = re.compile(r"[\w.-]{1,200}", re.ASCII)


def expand(text: str) -> list[str]:
    """The names, each once."""
    return list(dict.fromkeys(expand_in_order(text)))


def expand_in_order(text: str) -> list[str]:
    """The names as they are written, repeats included: `n[3,1-2]` is n3, n1, n2."""
    items = _ITEM.findall(text)
    if _ITEM.sub("", text).replace(",", "").strip():
        raise InputError(f"{text[:60]!r} has a bracket with no partner")
    if sum(map(_count, items)) > MAX_NAMES:
        raise InputError(f"{text[:60]!r} names more than {MAX_NAMES:,} hosts")
    try:
        return [name for item in items for name in _names_in(item)]
    except RangeSetException as error:
        raise InputError(f"{text[:60]!r} is not a host list: {error}") from None


def fold(names: Iterable[str]) -> str:
    """The short form. It has no order, as in Slurm."""
    distinct = list(dict.fromkeys(names))
    plain = NodeSet.fromlist(filter(_PLAIN.fullmatch, distinct), resolver=RESOLVER_NOGROUP)
    plain.fold_axis = [-1]  # Old versions of Slurm take one range a name.
    others = [name for name in distinct if not _PLAIN.fullmatch(name)]
    return ",".join(filter(None, (str(plain), *others)))


def _names_in(item: str) -> Iterable[str]:
    if "[" not in item:
        return [item]
    if not _PLAIN.fullmatch(_RANGES.sub("0", item).replace(":", "")):
        raise InputError(f"{item[:60]!r} is not a host list, such as gpu[01-16,20]")
    # A NodeSet would sort the names, and their order is the ranks' order.
    parts = [
        [number for span in part.split(",") for number in RangeSet(span).striter()]
        if is_range
        else [part]
        for is_range, part in zip(cycle((False, True)), _RANGES.split(item.replace(" ", "")))
    ]
    return map("".join, product(*parts))


def _count(item: str) -> int:
    """Known before anything is expanded."""

    def size(span: str) -> int:
        match = _SPAN.fullmatch(span.strip())
        if not match:
            raise InputError(f"{item[:60]!r} has {span[:20]!r} in place of a range, such as 01-16")
        return abs(int(match[2] or match[1]) - int(match[1])) + 1

    return math.prod(sum(map(size, ranges.split(","))) for ranges in _RANGES.findall(item))
