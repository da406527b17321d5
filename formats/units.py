"""Times, sizes and rates as people type them. A bare number is seconds, bytes or bits a second."""

import math
import re
from collections.abc import Callable

from hocket.formats.errors import InputError

_QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.DOTALL)
_SIZE = re.compile(r"([kmgtp]?)(i?)(b|bytes?)?", re.IGNORECASE)
_RATE = re.compile(r"([kmgtp]?)(?:(b|bits?|bytes?)(ps|/s|/sec|e)?)?", re.IGNORECASE)
_PREFIXES = ("", "k", "m", "g", "t", "p")
_SECONDS = {
    name: scale
    for scale, names in (
        (1e-9, "ns"),
        (1e-6, "us \N{GREEK SMALL LETTER MU}s usec"),
        (1e-3, "ms msec"),
        (1.0, "s sec secs second seconds"),
        (60.0, "min mins minute minutes"),
        (3600.0, "h hr hour hours"),
        (86400.0, "d day days"),
    )
    for name in names.split()
}


def parse_seconds(value: object) -> float:
    return _parse(value, "a time, such as 300ms", lambda unit: _SECONDS.get(unit.casefold()))


def parse_bytes(value: object) -> float:
    return _parse(value, "a size, such as 64MB or 2GiB", _bytes_in)


def parse_rate(value: object) -> float:
    """Bits a second."""
    return _parse(value, "a rate, such as 100Gbps", _bits_a_second_in)


def _parse(value: object, expected: str, scale_of: Callable[[str], float | None]) -> float:
    text = str(value).strip()
    match = _QUANTITY.fullmatch(text)
    scale = match and (scale_of(match[2]) if match[2] else 1.0)
    if not match or not scale:
        hint = " (write numbers without commas)" if "," in text else ""
        raise InputError(f"{text[:40]!r} is not {expected}{hint}")
    quantity = float(match[1]) * scale
    if quantity < 0 or not math.isfinite(quantity):
        raise InputError(f"{text[:40]!r} must be finite and not negative")
    return quantity


def _bytes_in(unit: str) -> float | None:
    match = _SIZE.fullmatch(unit)
    if not match:
        return None
    prefix, binary, name = match.groups()
    if prefix.isupper() and name == "b":
        raise InputError(f"{unit!r} could mean bits or bytes; write {prefix}{binary}B for bytes")
    return float((1024 if binary else 1000) ** _PREFIXES.index(prefix.lower()))


def _bits_a_second_in(unit: str) -> float | None:
    match = _RATE.fullmatch(unit)
    if not match:
        return None
    prefix, name, per_second = match.groups("")
    if name == "B" and not per_second:
        raise InputError(f"{unit!r} could mean bits or bytes; write {prefix}bps or {prefix}B/s")
    # In GBPS and GBE the capital says nothing, and both are only ever used of bits.
    in_bytes = name.lower().startswith("byte") or (
        name == "B" and per_second not in ("PS", "E", "e")
    )
    return float(1000 ** _PREFIXES.index(prefix.lower()) * (8 if in_bytes else 1))


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:.4g} s"


def format_bytes(size_bytes: float) -> str:
    return _with_prefix(size_bytes, "B")


def format_rate(rate_bps: float) -> str:
    return _with_prefix(rate_bps, "bps")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _with_prefix(quantity: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if quantity < 999.5:
            return f"{quantity:.3g} {prefix}{unit}"
        quantity /= 1000
    return f"{quantity:.3g} P{unit}"
