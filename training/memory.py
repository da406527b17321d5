"""The peak memory of a job's GPUs, under Adam."""

from typing import NamedTuple

from hocket.training.job import Training, TrainingJob
from hocket.training.stages import Stage

# The CUDA context, NCCL's buffers and cuBLAS's workspaces.
RUNTIME_BYTES = 2e9
MASTER_WEIGHT_BYTES = 4


class Memory(NamedTuple):
    """Bytes on one GPU at its peak. `working` is the runtime and ZeRO's gathered layers."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    working: float


def least_state_bytes(training: Training) -> float:
    """What a parameter's weight, gradient and optimiser state take at their narrowest."""
    if training.precision in ("fp32", "fp16"):
        return 16
    is_wide = training.framework == "torchtitan"
    gradient_bytes = 4 if is_wide or training.gradient_precision == "fp32" else 2
    moment_bytes = 4 if is_wide or training.moment_precision == "fp32" else 2
    return _weight_bytes(training) + gradient_bytes + 2 * moment_bytes + MASTER_WEIGHT_BYTES


def _weight_bytes(training: Training) -> float:
    """A narrow weight is kept in both orientations."""
    return min(training.value_bytes, 2 * training.operand_bytes)


def sharded_parameters(job: TrainingJob, stage: Stage) -> float:
    """A GPU's share of its stage's parameters, where ZeRO divides them among their replicas."""
    parallel = job.parallel
    routed = stage.routed_parameters and stage.routed_parameters / parallel.expert_replicas
    return stage.dense_parameters / parallel.replicas + routed


def microbatches_in_flight(job: TrainingJob, stage: int) -> float:
    """How many microbatches' activations a stage holds at once under the 1F1B schedule."""
    pp, chunks = job.parallel.pp, job.parallel.interleave
    if chunks == 1:
        return min(job.microbatches, pp - stage)
    return min(job.microbatches, (2 * (pp - stage - 1) + (chunks - 1) * pp + 1) / chunks)


def state_bytes(job: TrainingJob, stage: Stage) -> tuple[float, float, float]:
    """The bytes of weights, of gradients and of optimiser state on one of a stage's GPUs."""
    zero, training = job.parallel.zero, job.training
    whole, shard = stage.parameters, sharded_parameters(job, stage)
    moment_bytes = 2 if training.moment_precision == "bf16" else 4
    adam_bytes = 2 * moment_bytes + MASTER_WEIGHT_BYTES * (training.precision != "fp32")
    return (
        _weight_bytes(training) * (shard if zero >= 3 else whole),
        job.gradient_bytes * (shard if zero >= 2 else whole),
        adam_bytes * (shard if zero >= 1 else whole),
    )


def memory_of(job: TrainingJob, stage: Stage) -> Memory:
    activations = (
        microbatches_in_flight(job, stage.position) * stage.kept_bytes + stage.scratch_bytes
    )
    # A layer's gradient is whole until it is scattered. ZeRO 3 also gathers it and the next layer.
    whole_layers = (0, 0, 1, 3)[job.parallel.zero] * (job.parallel.replicas > 1)
    unsharded = whole_layers * job.training.value_bytes * stage.largest_layer_parameters
    return Memory(*state_bytes(job, stage), activations, RUNTIME_BYTES + unsharded)


def fullest(job: TrainingJob, stages: list[Stage]) -> tuple[Memory, float]:
    """The memory of the GPU that is nearest to its capacity, and that capacity.

    The capacity is the type's size in decimal GB. The hardware has as many GiB, and the 7% between
    the two is left for the allocator's fragmentation.
    """
    each = ((memory_of(job, stage), stage.gpu.memory_bytes) for stage in stages)
    return max(each, key=lambda pair: sum(pair[0]) / pair[1])


def fits(job: TrainingJob, stages: list[Stage]) -> bool:
    return all(sum(memory_of(job, stage)) <= stage.gpu.memory_bytes for stage in stages)
