"""Names for jobs whose agents all ask for one, as when every job has the rendezvous id 101."""

from collections.abc import Callable, Mapping
from itertools import count

from hocket.controller.jobs.registry import JobRecord, RunIdentity
from hocket.proto.gangs import GANG_PREFIX

_LONGEST_STEM = 57


def batch_name(scheduler_job: str) -> str:
    """Slurm's ids are numbers, and those of Kubernetes are names already."""
    return scheduler_job if scheduler_job.startswith(GANG_PREFIX) else f"slurm-{scheduler_job}"


def same_run(a: RunIdentity, b: RunIdentity) -> bool:
    """A server that knows its rendezvous only as `localhost` agrees with any."""
    met = a.rendezvous == b.rendezvous or not (a.rendezvous and b.rendezvous)
    return met and (a.name, a.scheduler_job) == (b.name, b.scheduler_job)


def name_for(
    run: RunIdentity, records: Mapping[str, JobRecord], is_running: Callable[[str], bool]
) -> str:
    """The name of the job that a run belongs to: the one asked for, or that with `-2` and so on.

    A run within a job that the batch scheduler has registered joins that job, unless it asks for
    one that was submitted, or another run of that job is under way.

    A new run goes on with a job that has stopped, since that is what a restart looks like. Jobs are
    numbered, and not named after their runs, so that the names come again when they run again.
    """
    asked = records.get(run.name)
    if asked and asked.run == run:
        return run.name
    namesakes = {
        name: record.run
        for name, record in records.items()
        if record.run and record.run.name == run.name and not record.batch
    }
    if same := [name for name, other in namesakes.items() if same_run(run, other)]:
        return min(same)
    own = records.get(batch_name(run.scheduler_job))
    if own and own.batch and not (asked and asked.submission):
        is_taken = own.run and not same_run(run, own.run) and is_running(own.job.name)
        if not is_taken:
            return own.job.name
    stopped = [name for name in namesakes if not is_running(name)]
    if restarted := [n for n in stopped if namesakes[n].scheduler_job == run.scheduler_job]:
        return min(restarted)
    if asked is None or asked.run is None:
        return run.name
    numbered = (f"{run.name[:_LONGEST_STEM]}-{number}" for number in count(2))
    return min(stopped) if stopped else next(name for name in numbered if name not in records)
