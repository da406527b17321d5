"""A simulation's results as tables."""

from statistics import fmean

from hocket.cli.output import print_table
from hocket.experiments.comparison import Comparison
from hocket.experiments.paired import Estimate
from hocket.formats.units import format_seconds
from hocket.simulation.result import JobResult, Result

_HOUR_S = 3600


def print_jobs(found: Comparison) -> None:
    label, result = found.chosen, found.results[found.chosen]
    timed = any(job.started_s is not None for job in result.jobs)
    queues = any(job.submitted_s is not None for job in result.jobs)
    admitted = [job for job in result.jobs if job.admission]
    rows = [
        (
            job.name,
            format_seconds(job.ideal_s),
            ("cut off" if job.started_s is not None or not queues else "never starts")
            if job.cut_off
            else format_seconds(job.iteration_s),
            "" if job.cut_off else _with_margin(job.slowdown, job.slowdown_margin),
            "yes" if job.paced else "no",
            *(_moment(time_s) for time_s in (job.submitted_s, job.queued_s) if queues),
            *(_moment(time_s) for time_s in (job.started_s, job.finished_s) if timed),
            *([_deadline(job)] if admitted else ()),
        )
        for job in result.jobs
    ]
    times = ("submitted", "queued") * queues + ("started", "finished") * timed
    times += ("deadline",) * bool(admitted)
    print_table(("job", "ideal", "iteration", "slowdown", "paced", *times), rows)
    if waits := [job.queued_s for job in result.jobs if job.queued_s is not None]:
        restarts = sum(job.restarts for job in result.jobs)
        print(
            f"\nTime in the queue: {_moment(fmean(waits))} on average, and {_moment(max(waits))} "
            f"at most. Restarts: {restarts:,}."
        )
    if admitted:
        promised = [job for job in admitted if job.admission and job.admission.promised]
        print(
            f"Deadlines met: {sum(job.met_deadline for job in admitted):,} of {len(admitted):,}. "
            f"Promises kept: {sum(job.met_deadline for job in promised):,} of {len(promised):,}."
        )
    if result.worst_job is None:
        print("\nThere is no mean slowdown: every job is cut off.")
        return
    runs = "one simulated run" if result.runs == 1 else f"{result.runs:,} simulated runs"
    mean = _with_margin(result.mean_slowdown, result.mean_slowdown_margin)
    sure = " (95%)" * (result.mean_slowdown_margin is not None)
    print(f"\nMean slowdown under {label}: {mean}{sure}, over {runs}.")
    if label in found.assumed:
        print(found.assumed[label])
    for sentence in result.assumptions:
        print(sentence)
    if result.simplified:
        print(f"Simplified, beyond the margin: {result.simplified}.")


def print_comparison(found: Comparison) -> None:
    rows = [_row(found, label) for label in found.results]
    if found.bound is not None and found.results[found.chosen].worst_job:
        rows.append(("lower bound", f"{found.bound:.3f}"))
    print()
    headings = ("policy", "mean", "worst job", "saves", "on", "needs")
    print_table((*headings, "paths a pair", "paced", "moved"), rows)
    for reason in dict.fromkeys(found.skipped.values()):
        labels = (label for label, each in found.skipped.items() if each == reason)
        print(f"Left out: {', '.join(labels)} ({reason}).")
    if sentences := found.verdict():
        print("", *sentences, sep="\n")
    if found.levers:
        print()
        levers = [(each.name, *_means(each.result), f"{each.saving:.1%}") for each in found.levers]
        print_table(("lever", "mean", "worst job", "saves, by itself"), levers)
    if sentence := found.first_step():
        print(f"\n{sentence}")


def _row(found: Comparison, label: str) -> tuple[object, ...]:
    result, saving = found.results[label], found.saving(label)
    if result.worst_job is None:
        return label, "all cut off"
    return (
        label,
        *_means(result),
        *((f"{saving._replace(margin=None):.1%}", found.baselines[label]) if saving else ("", "")),
        "the shim" * (label in found.assumed),
        f"{result.paths_per_pair:.2f}" if result.paths_per_pair else "",
        sum(job.paced for job in result.jobs) or "",
        result.moved_flows or "",
    )


def _means(result: Result) -> tuple[str, str]:
    worst = result.worst_job
    assert worst
    mean = _with_margin(result.mean_slowdown, result.mean_slowdown_margin)
    return mean, f"{_with_margin(worst.slowdown, worst.slowdown_margin)} {worst.name}"


def _with_margin(value: float, margin: float | None) -> str:
    return f"{Estimate(value, margin):.3f}"


def _deadline(job: JobResult) -> str:
    if not job.admission:
        return ""
    due_s, promised, offer_s = job.admission
    offered = "refused" if offer_s is None else f"offered {_moment(offer_s)}"
    outcome = "met" if job.met_deadline else "missed"
    return f"{_moment(due_s)}: {'promised' if promised else offered}, {outcome}"


def _moment(time_s: float | None) -> str:
    if time_s is None:
        return ""
    return format_seconds(time_s) if time_s < _HOUR_S else f"{time_s / _HOUR_S:,.2f} h"
