import time
from datetime import datetime

import pytest

from hocket.formats.errors import InputError
from hocket.formats.timestamps import format_timestamp, parse_timestamp


def unix(text):
    return datetime.fromisoformat(text).timestamp()


# The clocks went forward seven hours before this, so yesterday had another offset.
NOW = unix("2025-03-30T09:00+02:00")


@pytest.fixture(autouse=True)
def central_europe(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2025-03-30T09:00+02:00"),
        ("3am", "2025-03-30T03:00+02:00"),
        (" 3:15 AM ", "2025-03-30T03:15+02:00"),
        ("12am", "2025-03-30T00:00+01:00"),
        ("11pm", "2025-03-29T23:00+01:00"),
        ("23:40:05", "2025-03-29T23:40:05+01:00"),
        ("yesterday at 3am", "2025-03-29T03:00+01:00"),
        ("yesterday", "2025-03-29T00:00+01:00"),
        ("03:00 UTC", "2025-03-30T03:00+00:00"),
        ("03:00 UTC+2", "2025-03-30T03:00+02:00"),
        ("2025-03-14 03:00", "2025-03-14T03:00+01:00"),
        ("2025-03-14T02:00:00.5Z", "2025-03-14T02:00:00.500+00:00"),
        ("2025-03-14T02:00-05:30", "2025-03-14T02:00-05:30"),
        ("90min ago", "2025-03-30T07:30+02:00"),
        ("1h30m ago", "2025-03-30T07:30+02:00"),
        ("-2 hours", "2025-03-30T07:00+02:00"),
        ("1741917600", "2025-03-14T02:00+00:00"),
        ("2025-03-14 03:00:00 +0530", "2025-03-14T03:00+05:30"),
    ],
)
def test_times_as_people_type_them(text, meant):
    assert parse_timestamp(text, NOW) == unix(meant)
    assert parse_timestamp(format_timestamp(unix(meant)), NOW) == int(unix(meant))


@pytest.mark.parametrize(
    "text",
    ["", "3", "2h", "13pm", "25:00", "3/4/2025", "3am PST", "2025-02-30", "1741917600000", "-5"],
)
def test_a_time_that_would_need_a_guess_is_refused(text):
    with pytest.raises(InputError, match="is not a time, such as"):
        parse_timestamp(text, NOW)
