"""Results as JSON and CSV."""

import math
from collections.abc import Mapping
from typing import Any

from hocket.formats.spreadsheets import as_csv
from hocket.simulation.result import JobResult, Result


def result_to_document(result: Result) -> dict[str, Any]:
    """The figures of a job that is cut off are null, and so are the margins of a single run."""
    return {
        **_means(result),
        "worst_slowdown": _finite(result.worst_slowdown),
        "worst_job": result.worst_job.name if result.worst_job else None,
        "runs": result.runs,
        "simplified": result.simplified,
        "notes": list(result.assumptions),
        "paths_per_pair": result.paths_per_pair,
        "moved_flows": result.moved_flows,
        "jobs": [_job_to_document(result, job) for job in result.jobs],
    }


def results_to_csv(results: Mapping[str, Result]) -> str:
    """A row for each policy and job."""
    rows = [
        {"policy": label} | _job_to_document(result, job) | _means(result)
        for label, result in results.items()
        for job in result.jobs
    ]
    return as_csv(rows)


def _means(result: Result) -> dict[str, Any]:
    return {
        "mean_slowdown": _finite(result.mean_slowdown),
        "mean_slowdown_margin": result.mean_slowdown_margin if result.worst_job else None,
    }


def _job_to_document(result: Result, job: JobResult) -> dict[str, Any]:
    queue = {
        "submitted_seconds": job.submitted_s,
        "queued_seconds": job.queued_s,
        "restarts": job.restarts,
    }
    if job.admission:
        queue |= {
            "deadline_seconds": job.admission.due_s,
            "promised": job.admission.promised,
            "offered_seconds": job.admission.offer_s,
            "deadline_met": job.met_deadline,
        }
    return {
        "name": job.name,
        "ideal_seconds": job.ideal_s,
        "iteration_seconds": _finite(job.iteration_s),
        "slowdown": _finite(job.slowdown),
        "paced": job.paced,
        "cut_off": job.cut_off,
        "slowdown_margin": job.slowdown_margin,
        "started_seconds": job.started_s,
        "finished_seconds": job.finished_s,
        "note": job.cut_off_reason or result.notes.get(job.name),
    } | (queue if job.submitted_s is not None else {})


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
