"""The file of one job given by its model, and the report on such a job."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hocket.formats.documents import keys_of, load_document
from hocket.formats.errors import FieldError
from hocket.formats.schema import FORMAT_VERSION, Name, Version, validate
from hocket.planning.job_spec import JobEntry
from hocket.training.document import TrainingEntry
from hocket.training.estimate import Estimate, estimate, is_checked
from hocket.training.frameworks import FRAMEWORKS
from hocket.training.gpus import GpuType
from hocket.training.job import TrainingJob
from hocket.training.torchtitan import CONVERTERS

# These say where and when a scenario's job runs, which its estimate does not depend on.
_SCENARIO_KEYS = JobEntry.model_fields.keys() - {
    *TrainingEntry.model_fields,
    *("version", "name", "servers", "connections", "phases", "backend"),
}


class JobFile(TrainingEntry):
    """A job given by its model, for `hocket plan estimate`."""

    version: Version = FORMAT_VERSION
    """The file is written in this version of the format."""
    name: Name | None = None
    """The job is known by this name."""
    servers: str | tuple[str, ...] | None = None
    """The job runs on these servers when it is submitted or put in a scenario."""
    connections: Annotated[int, Field(ge=1)] | None = None
    """The job opens this many queue pairs between two of its NICs."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """The whole output of `hocket plan search`, with --json or --job, will do as a job."""
        if isinstance(data, list) and len(data) == 1:
            data = data[0]
        keys = keys_of(data)
        if "model" not in keys:
            keys = keys_of(keys.get("job")) or keys
            if keys.keys() & {"pipeline_list", "plan"}:
                raise FieldError((), "this is a staged plan, which needs --model")
        return {key: value for key, value in keys.items() if key not in _SCENARIO_KEYS} or data


@dataclass(frozen=True)
class LoadedJob:
    """`model` is the config's keys, or its path from the working folder."""

    job: TrainingJob
    model: object
    notes: tuple[str, ...]


def load_job(path: Path, gpu_types: Mapping[str, GpuType]) -> LoadedJob:
    return load_document(path, lambda data: job_from_document(data, gpu_types, path.parent))


def job_from_document(
    data: Any, gpu_types: Mapping[str, GpuType], folder: Path = Path()
) -> LoadedJob:
    entry = validate(JobFile, data)
    job = entry.training_job(folder, gpu_types=gpu_types)
    if job is None:
        raise FieldError(("model",), "this is required")
    sequence = entry.training and entry.training.sequence
    network = entry.server and entry.server.network_rate
    model = str(folder / entry.model) if isinstance(entry.model, str) else entry.model
    return LoadedJob(job, model, assumptions(job, bool(sequence), bool(network)))


def assumptions(job: TrainingJob, sequence_given: bool, network_given: bool) -> tuple[str, ...]:
    """What the estimate had to take for granted."""
    model, training, server = job.model, job.training, job.server
    notes = list(model.notes)
    if not sequence_given:
        notes.append(f"no sequence was given, so it is taken as {training.sequence:,} tokens")
    if not network_given and job.gpus > server.gpus:
        rate = f"{server.network_bps / 1e9:g} Gbps"
        notes.append(f"a server is taken to have {server.gpus} GPUs and {rate} of network")
    if training.flash_attention and not training.attention_kernel:
        notes.append(f"attention is priced as {job.attention_kernel}")
    if model.experts > 1:
        notes.append("tokens are taken to spread evenly over the experts")
    if job.parallel.interleave > 1 and job.microbatches % job.parallel.pp:
        notes.append(
            "interleaving gains nothing, as `pp` does not divide the count of microbatches"
        )
    return tuple(notes)


def _notes_on(job: TrainingJob, result: Estimate, changes: Mapping[str, object]) -> list[str]:
    """What depends on the job's framework, or on its estimate."""
    notes, training = [], job.training
    listed = " and ".join(f"`{key}: {value}`" for key, value in changes.items())
    if changes and result.fits:
        notes.append(f"it fits only with {listed}, which the memory and the time assume")
    elif changes:
        notes.append(f"it would fit with {listed}, and the time is for that")
    is_open = not (training.framework or training.gradient_precision)
    if is_open and job.gradient_bytes == 2 and training.precision != "fp16":
        notes.append("gradients are sharded in bf16, and with `framework: torchtitan` in fp32")
    if job.parallel.ep > 1 and not training.dispatcher:
        notes.append(f"tokens are taken to reach their experts by {job.dispatcher}")
    framework = FRAMEWORKS.get(training.framework or "")
    if framework and (fault := framework.fault(job)):
        notes.append(f"{framework.name} cannot run {fault}")
    if training.framework == "torchtitan" and training.precision in CONVERTERS:
        notes.append(f"the recipe's model needs torchtitan's {CONVERTERS[training.precision]}")
    if training.compute_scale != 1:
        notes.append(f"kernels are calibrated to take {training.compute_scale:.3g} times as long")
    elif not is_checked(job):
        notes.append("no measured run has this GPU type with such software, so the range is wide")
    return notes


def job_report(job: TrainingJob, notes: tuple[str, ...]) -> dict[str, Any]:
    result = estimate(job)
    hours, hourly = result.iteration_s / 3600, job.dollars_per_hour
    written, timed = asdict(job.training), asdict(result.timed.training)
    changes = {key: value for key, value in timed.items() if value != written[key]}
    return {
        "iteration_seconds": result.iteration_s,
        "iteration_seconds_range": list(result.iteration_range_s),
        "peak_memory_bytes": round(result.peak_memory_bytes),
        "parameters": result.parameters,
        "mfu": result.mfu,
        "fits": result.fits,
        "fits_with": changes,
        "active_parameters": job.model.active_parameters,
        "tokens_per_second": job.training.global_batch * job.training.sequence / result.iteration_s,
        "breakdown_seconds": dict(result.breakdown_s),
        "memory_bytes": {part: round(size) for part, size in result.memory._asdict().items()},
        "capacity_bytes": round(result.capacity_bytes),
        "gpus": job.gpus,
        "gpu_hours": job.gpus * hours,
        "dollars": None if hourly is None else hourly * hours,
        "assumptions": [*notes, *_notes_on(job, result, changes)],
    }
