"""The profile file: the keys of a job that say what it sends."""

from pathlib import Path
from typing import Any

from hocket.formats.documents import keys_of, load_document, path_from, plain_key
from hocket.formats.errors import FieldError
from hocket.formats.schema import FORMAT_VERSION, Seconds, Version, validate
from hocket.traffic.document import ProfileEntry, RankCount, profile_to_document
from hocket.traffic.profile import Profile


class ProfileFile(ProfileEntry):
    """What a job sends, apart from where it runs, as `hocket profile` writes it."""

    version: Version = 1
    """The file is written in this version of the format."""
    ranks: RankCount | None = None
    """The job has this many ranks. In a scenario, a job that names no hosts is placed on as
    many."""
    period: Seconds | None = None
    """An iteration was measured to take this long. It changes nothing."""

    def sized(self, ranks: int | None) -> Profile:
        """The profile for a job of this many ranks, or of as many as the file says."""
        if not (count := ranks or self.ranks):
            raise FieldError(("ranks",), "say how many ranks the job has")
        if self.ranks not in (None, count):
            raise FieldError(("ranks",), f"this profile is of {self.ranks} ranks, not of {count}")
        return self.profile(count)


def traced_to_document(profile: Profile, period_s: float) -> dict[str, Any]:
    written = profile_to_document(profile)
    return {
        "version": FORMAT_VERSION,
        "ranks": profile.ranks,
        "period": round(period_s, 6),
        "backend": written["backend"],
        **({"nccl": written["nccl"]} if "nccl" in written else {}),
        "phases": written["phases"],
    }


def load_profile(path: Path, ranks: int | None = None) -> Profile:
    """`ranks` is the job's size, where the caller knows it."""
    return load_document(path, lambda data: validate(ProfileFile, data).sized(ranks))


def profile_keys(path: Path, ranks: object = None) -> dict[str, Any]:
    """A profile's keys, for a job to take. It is checked here if the job's size is known by now."""
    size = validate(ProfileFile, {"ranks": ranks}).ranks

    def check(data: Any) -> dict[str, Any]:
        file = validate(ProfileFile, data)
        if size or file.ranks:
            file.sized(size)
        return dict(keys_of(data))

    return load_document(path, check)


def with_profile_files(scenario: Any, folder: Path) -> Any:
    """A scenario in which each job's `profile: FILE` is replaced by that file's keys."""
    jobs = keys_of(scenario).get("jobs")
    if not isinstance(jobs, list) or not any("profile" in keys_of(job) for job in jobs):
        return scenario
    filled = []
    for index, job in enumerate(jobs):
        try:
            filled.append(with_profile_file(job, folder))
        except FieldError as error:
            raise error.within("jobs", index) from None
    return {key: filled if plain_key(key) == "jobs" else own for key, own in scenario.items()}


def with_profile_file(job: Any, folder: Path) -> Any:
    own = keys_of(job)
    if "profile" not in own:
        return job
    if not isinstance(own["profile"], str) or "phases" in own:
        raise FieldError(("profile",), "takes the path of a profile, in place of `phases`")
    from_file = profile_keys(path_from(folder, own["profile"]), own.get("ranks"))
    given = {key: value for key, value in job.items() if plain_key(key) != "profile"}
    return {key: value for key, value in from_file.items() if key not in own} | given
