"""The report on a job given by its model, for `hocket plan estimate` and `hocket plan search`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hocket.agent.elastic.slurm import share_of
from hocket.cli.files import save
from hocket.cli.output import print_json
from hocket.formats.schema import check_name
from hocket.formats.units import format_bytes, format_seconds
from hocket.planning.sbatch import sbatch_for_plan
from hocket.planning.sizing.job_file import LoadedJob, job_report
from hocket.training.document import job_to_document
from hocket.training.frameworks import Framework
from hocket.training.gpus import GpuType
from hocket.training.job import TrainingJob

_PARTS = {
    "tensor": "tensor traffic",
    "context": "context traffic",
    "expert": "expert traffic",
    "pipeline": "pipeline traffic",
    "data": "data traffic",
    "optimizer": "optimiser",
}
# Smaller parts of an iteration are left to --json.
_LEAST_SHARE = 0.002


def print_job(
    loaded: LoadedJob,
    gpu_types: Mapping[str, GpuType],
    name: str | None,
    framework: Framework | None,
    as_json: bool,
    extra: dict[str, Any],
) -> None:
    """With a `name`, only a scenario's entry is printed. A `framework` adds its settings."""
    job = framework.adopt(loaded.job) if framework else loaded.job
    entry = job_to_document(job, loaded.model, gpu_types)
    if name is not None:
        print_entry({"name": check_name(name)} | entry, as_json)
        return
    report = job_report(job, loaded.notes) | {"job": entry}
    if framework:
        report["launch"] = framework.settings(job)
    if as_json:
        print_json(report | extra)
        return
    # Beside the settings, the report is in comments, so that the output can be saved and used.
    for label, text in _lines(report):
        print(f"{'# ' if framework else ''}{label:<10} {text}")
    if framework:
        print(framework.text_of(report["launch"]))


def save_sbatch(
    path: Path | None, job: TrainingJob, framework: Framework | None, *inputs: object
) -> None:
    """`inputs` are what the job was read from, of which those that are paths are kept safe."""
    if path:
        files = [Path(each) for each in inputs if isinstance(each, str | Path)]
        save(path, sbatch_for_plan(job, framework, share_of), files)


def print_entry(entry: dict[str, Any], as_json: bool) -> None:
    import yaml

    if as_json:
        print_json(entry)
    else:
        print(yaml.safe_dump([entry], sort_keys=False, default_flow_style=None, width=100), end="")


def _lines(report: dict[str, Any]) -> list[tuple[str, str]]:
    entry, seconds = report["job"], report["iteration_seconds"]
    training = entry["training"]
    parallel = entry["parallel"]
    usual = {"zero": None, "etp": parallel["tp"]}
    degrees = (f"{key} {value}" for key, value in parallel.items() if value != usual.get(key, 1))
    types = (
        entry["gpu"] if isinstance(entry["gpu"], str) else f"({', '.join(entry['gpu'])} by stage)"
    )
    times = (
        f"{_PARTS.get(part, part)} {part_s / seconds:.1%}"
        for part, part_s in report["breakdown_seconds"].items()
        if part_s > _LEAST_SHARE * seconds
    )
    sizes = (
        f"{_PARTS.get(p, p)} {format_bytes(size)}" for p, size in report["memory_bytes"].items()
    )
    peak, capacity = (format_bytes(report[key]) for key in ("peak_memory_bytes", "capacity_bytes"))
    shortest, longest = map(format_seconds, report["iteration_seconds_range"])
    cost = f"{report['gpu_hours']:.3g} GPU hours an iteration"
    lines = [
        ("model", f"{report['parameters'] / 1e9:.3g} B parameters"),
        ("GPUs", f"{report['gpus']:,} {types}: {', '.join(degrees)}"),
        (
            "batch",
            f"{training['global_batch']:,} sequences of {training['sequence']:,} tokens, in "
            f"microbatches of {training['microbatch']}, {training['precision']}, "
            f"recompute {training['recompute']}",
        ),
        ("iteration", f"{format_seconds(seconds)}: {', '.join(times)}"),
        ("range", f"{shortest} to {longest}, in nine real runs of ten"),
        ("speed", f"{report['tokens_per_second']:,.0f} tokens a second, MFU {report['mfu']:.1%}"),
        ("memory", f"{peak} of {capacity}: {', '.join(sizes)}"),
        ("cost", cost if report["dollars"] is None else f"${report['dollars']:.3g}: {cost}"),
    ]
    if not report["fits"]:
        lines.append(("warning", "this plan is likely to run out of memory"))
    return lines + [("note", note) for note in report["assumptions"]]
