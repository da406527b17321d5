"""The profiles of jobs that have ended, so that a job which runs again is routed from its start."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hocket.controller.store.records import StoredRecords
from hocket.formats.errors import InputError
from hocket.formats.schema import validate
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile

MAX_PROFILES = 1000
MAX_PROFILE_BYTES = 1_000_000
MAX_TOTAL_BYTES = 16_000_000
_PREFIX = "profiles/"

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    serial: int
    """It is higher for a job that ended later."""
    job: str
    ranks: int
    text: str


class RememberedProfiles:
    """One profile for each name and number of ranks. The oldest are forgotten first."""

    def __init__(self, stored: StoredRecords) -> None:
        self._entries = {_PREFIX + key: e for key, e in stored.read_all(_PREFIX, _entry).items()}

    def recall(self, job: str, ranks: int | None = None) -> Profile | None:
        """Without `ranks`, the profile of the last run of that name."""
        if ranks:
            entry = self._entries.get(_key(job, ranks))
        else:
            entry = max((e for e in self._entries.values() if e.job == job), default=None)
        if entry is None:
            return None
        try:
            return validate(ProfileEntry, json.loads(entry.text).get("profile")).profile(
                entry.ranks
            )
        except InputError as error:
            log.warning("the remembered profile of job %r is damaged, and not used: %s", job, error)
            return None

    def names(self) -> set[str]:
        return {entry.job for entry in self._entries.values()}

    def writes_for(self, jobs: Iterable[Job]) -> dict[str, str | None]:
        """What to store in order to remember these jobs' profiles. It changes nothing here."""
        kept = dict(self._entries)
        latest = max((entry.serial for entry in kept.values()), default=0)
        for serial, job in enumerate(jobs, latest + 1):
            key, ranks = _key(job.name, job.profile.ranks), job.profile.ranks
            text = json.dumps({"serial": serial, "profile": profile_to_document(job.profile)})
            kept[key] = _Entry(serial, job.name, ranks, text)
            if len(text) > MAX_PROFILE_BYTES:
                log.info("the profile of job %r is too large to be remembered", job.name)
                del kept[key]
        size = sum(len(entry.text) for entry in kept.values())
        for key in sorted(kept, key=kept.__getitem__):
            if len(kept) > MAX_PROFILES or size > MAX_TOTAL_BYTES:
                size -= len(kept.pop(key).text)
        new = {
            key: entry.text for key, entry in kept.items() if self._entries.get(key) is not entry
        }
        return {**dict.fromkeys(self._entries.keys() - kept.keys()), **new}

    def on_stored(self, writes: Mapping[str, str | None]) -> None:
        for key, text in writes.items():
            if text is None:
                del self._entries[key]
            else:
                self._entries[key] = _entry(key.removeprefix(_PREFIX), text)


def _key(job: str, ranks: int) -> str:
    return f"{_PREFIX}{ranks}/{job}"


def _entry(key: str, text: str) -> _Entry:
    """The phases are checked only when they are recalled, which keeps a takeover quick."""
    ranks, job = key.split("/", 1)
    return _Entry(int(json.loads(text)["serial"]), job, int(ranks), text)
