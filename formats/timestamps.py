"""Times as people type them, such as `3am` or `2h ago`, and as Hocket prints them."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from dateutil import parser

from hocket.formats.errors import InputError
from hocket.formats.units import parse_seconds

LATEST = 2.0**33
"""No Unix time is past this, in the year 2242. A larger number is probably in milliseconds."""

_EXAMPLES = "03:00, 3am, 'yesterday 23:40', '2025-03-14 03:00', 2025-03-14T02:00Z or '90min ago'"
_UNIX = re.compile(r"@?(\d{9,10}(?:\.\d+)?)")
_AGO = re.compile(r"-(.+)|(.+?) ?ago")
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+) ?")
# A bare number could be an hour or a day, and 3/4/2025 could be in March or in April.
_UNAMBIGUOUS = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d|(0?[1-9]|1[0-2]) ?[ap]m")


def parse_timestamp(text: str, now: float) -> float:
    """Give Unix seconds. A time with no zone is local, and one with no day is its latest so far."""
    plain = " ".join(text[:80].casefold().split())
    with suppress(ValueError, OverflowError):
        if unix := _UNIX.fullmatch(plain):
            unix_s = float(unix[1])
        elif ago := _AGO.fullmatch(plain):
            unix_s = now - _span_s(ago[1] or ago[2])
        else:
            unix_s = now if plain == "now" else _on_the_clock(plain, now)
        if 0 <= unix_s < LATEST:
            return unix_s
    raise InputError(f"{text[:40]!r} is not a time, such as {_EXAMPLES}")


def _span_s(text: str) -> float:
    if _SPAN.sub("", text):
        raise ValueError(text)
    parts = _SPAN.findall(text)
    return sum(parse_seconds(number + ("min" if unit == "m" else unit)) for number, unit in parts)


def _on_the_clock(text: str, now: float) -> float:
    day = next((word for word in ("today", "yesterday") if text.startswith(word)), "")
    clock = text.removeprefix(day).removeprefix(" at").strip() or "00:00" * bool(day)
    if not _UNAMBIGUOUS.match(clock) or "/" in clock:
        raise ValueError(text)
    # The library reads UTC+2 as POSIX does, two hours behind, and people mean two hours ahead.
    clock = re.sub(r"(utc|gmt)(?=[+-])", "", clock).upper()
    today = datetime.fromtimestamp(now, parser.parse(clock, tzinfos=offset_of_zone).tzinfo).date()
    latest, before = (
        parser.parse(
            clock, default=datetime.combine(each, time()), tzinfos=offset_of_zone
        ).timestamp()
        for each in (today, today - timedelta(days=1))
    )
    return before if day == "yesterday" or (not day and latest > now) else latest


def offset_of_zone(zone: str | None, offset_s: int | None) -> int | None:
    """A name such as CST stands for several zones, so only UTC and offsets are taken."""
    if zone and offset_s is None:
        raise ValueError(zone)
    return offset_s


def format_timestamp(unix_s: float, with_zone: bool = True) -> str:
    """In local time, to the second, and in a form that `parse_timestamp` reads."""
    local = datetime.fromtimestamp(unix_s).astimezone()
    return local.strftime("%Y-%m-%d %H:%M:%S" + " %z" * with_zone)
