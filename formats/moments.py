"""Moments as people type them, such as `3am` or `2h ago`, and as Hocket prints them."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone

from hocket.formats.errors import InputError
from hocket.formats.units import parse_seconds

LATEST = 2.0**33
"""No Unix time is past this, in the year 2242. A larger number is probably in milliseconds."""

_EXAMPLES = "03:00, 3am, 'yesterday 23:40', '2025-03-14 03:00', 2025-03-14T02:00Z or '90min ago'"
_UNIX = re.compile(r"@?(\d{9,10}(?:\.\d+)?)")
_AGO = re.compile(r"-(.+)|(.+?) ?ago")
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+) ?")
_CLOCK = re.compile(
    r"(?:(?P<day>today|yesterday|\d{4}-\d\d-\d\d)(?:t| at | |$))?"
    r"(?:(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?)? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?)?)?"
)


def parse_moment(text: str, now: float) -> float:
    """Give Unix seconds. A time with no zone is local, and one with no day is its latest so far."""
    plain = " ".join(text[:80].casefold().split())
    with suppress(ValueError, OverflowError):
        if plain == "now":
            moment: float | None = now
        elif unix := _UNIX.fullmatch(plain):
            moment = float(unix[1])
        elif ago := _AGO.fullmatch(plain):
            moment = now - _span_s(ago[1] or ago[2])
        else:
            moment = _on_the_clock(plain, now)
        if moment is not None and 0 <= moment < LATEST:
            return moment
    raise InputError(f"{text[:40]!r} is not a time, such as {_EXAMPLES}")


def _span_s(text: str) -> float:
    if _SPAN.sub("", text):
        raise ValueError(text)
    parts = _SPAN.findall(text)
    return sum(parse_seconds(number + ("min" if unit == "m" else unit)) for number, unit in parts)


def _on_the_clock(text: str, now: float) -> float | None:
    found = _CLOCK.fullmatch(text)
    # A bare number could be an hour, a day or an age.
    if not found or not (found["minute"] or found["half"] if found["hour"] else found["day"]):
        return None
    hour, zone = int(found["hour"] or 0), _zone(found["zone"]) if found["zone"] else None
    if found["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (found["half"] == "pm")
    second, part = divmod(float(found["second"] or 0), 1)
    clock = time(hour, int(found["minute"] or 0), int(second), tzinfo=zone)

    def on(day: date) -> float:
        return datetime.combine(day, clock).timestamp() + part

    today = datetime.fromtimestamp(now, zone).date()
    if found["day"] == "yesterday" or (not found["day"] and on(today) > now):
        return on(today - timedelta(days=1))
    return on(today if found["day"] in (None, "today") else date.fromisoformat(found["day"]))


def _zone(text: str) -> timezone:
    offset = re.search(r"([+-])(\d\d??)(?::?(\d\d))?$", text)
    if not offset:
        return timezone.utc
    ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
    return timezone(ahead if offset[1] == "+" else -ahead)


def format_moment(unix_s: float, with_zone: bool = True) -> str:
    """In local time, to the second, and in a form that `parse_moment` reads."""
    local = datetime.fromtimestamp(unix_s).astimezone()
    return local.strftime("%Y-%m-%d %H:%M:%S" + " %z" * with_zone)
