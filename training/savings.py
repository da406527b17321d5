"""How a job saves memory where it must: by the choices that it leaves open, and then by others."""

from collections.abc import Iterator
from dataclasses import replace

from hocket.training.constants import Constants
from hocket.training.gpus import PCIE_BPS
from hocket.training.job import Training, TrainingJob
from hocket.training.memory import fits
from hocket.training.stages import Stage, stages_of

OFFLOAD_SHARES = (0.25, 0.5, 0.75)


def narrower_states(job: TrainingJob) -> Iterator[Training]:
    """The job's settings with bf16 for the gradients and then Adam's moments, where they are open.

    torchtitan reduces its gradients in fp32 and offers nothing else. Megatron has narrow moments
    only in the optimiser that it shards.
    """
    training, parallel = job.training, job.parallel
    if training.precision in ("fp32", "fp16") or training.framework == "torchtitan":
        return
    if not training.gradient_precision and job.gradient_bytes > 2:
        yield (training := replace(training, gradient_precision="bf16"))
    if not training.moment_precision and (parallel.zero or parallel.replicas == 1):
        yield replace(training, moment_precision="bf16")


def narrowest(job: TrainingJob) -> TrainingJob:
    """The job with the smallest gradients and moments that it allows."""
    *_, training = job.training, *narrower_states(job)
    return replace(job, training=training)


def with_states_that_fit(job: TrainingJob, stages: list[Stage]) -> TrainingJob | None:
    """The job with the widest gradients and moments that fit, if any do."""
    if fits(job, stages):
        return job
    narrower = (replace(job, training=training) for training in narrower_states(job))
    return next((each for each in narrower if fits(each, stages)), None)


def has_narrowed_states(written: TrainingJob, fitting: TrainingJob) -> bool:
    """Whether gradients or moments are in bf16 as it runs, without the job's asking for that."""
    training = written.training
    if training.precision in ("fp32", "fp16"):
        return False
    narrow_gradients = fitting.gradient_bytes == 2 and not training.gradient_precision
    return narrow_gradients or fitting.training.moment_precision != training.moment_precision


def nearest_that_fits(job: TrainingJob, constants: Constants) -> TrainingJob | None:
    """The job with the cheapest saving of activations that makes it fit, if one does."""
    for training in _fewer_activations(job):
        leaner = replace(job, training=training)
        if fitting := with_states_that_fit(leaner, stages_of(leaner, constants)):
            return fitting
    return None


def _fewer_activations(job: TrainingJob) -> Iterator[Training]:
    """Offloading costs next to nothing where the CPU's memory is on a faster link than PCIe."""
    training = job.training
    is_offered = job.parallel.pp == 1 and training.framework != "torchtitan"
    is_cheap = all(gpu.host_bps > PCIE_BPS for gpu in job.gpu_types)
    if is_offered and is_cheap and training.recompute == "none":
        yield from (replace(training, offload=s) for s in OFFLOAD_SHARES if s > training.offload)
    if training.recompute == "none":
        if job.fsdp and not training.framework:
            # Megatron's selective recomputation saves less than PyTorch's, and costs far less.
            yield replace(training, recompute="selective", framework="megatron")
        yield replace(training, recompute="selective")
    if training.recompute != "full":
        yield replace(training, recompute="full")
