"""A model to train, and a staged plan for training it, in Sailor's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hocket.planning.sailor.hardware import Floats, Hardware, Replica
from hocket.planning.sizing.model_file import ModelFile

MAX_LAYERS = 256
MAX_BATCH = 65_536


@dataclass(frozen=True)
class LayerSizes:
    """Bytes for each layer on one GPU; activations and outputs are for one sample."""

    parameters: Floats
    activations: Floats
    outputs: Floats


@dataclass(frozen=True)
class LayerTimes:
    """Seconds for each layer: forward and backward on a microbatch, and the optimiser's step."""

    passes: Floats
    update: Floats


@dataclass(frozen=True)
class Workload:
    """`sizes` is by degree, and `times` by GPU type, degree and microbatch; both are measured."""

    name: str
    layers: int
    global_batch: int | None
    hardware: Hardware = field(default_factory=Hardware)
    dimensions: ModelFile | None = None
    """The layers that nobody has profiled are worked out from this."""
    sizes: Mapping[int, LayerSizes] = field(default_factory=dict)
    times: Mapping[tuple[str, int, int], LayerTimes] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    layers: range
    replicas: tuple[Replica, ...]


@dataclass(frozen=True)
class Plan:
    """Replica r of every stage forms pipeline r."""

    stages: tuple[Stage, ...]
    microbatch: int
    global_batch: int

    @property
    def replicas(self) -> int:
        return len(self.stages[0].replicas)

    @property
    def microbatches(self) -> int:
        return microbatches_each(self.global_batch, self.microbatch, self.replicas)

    @property
    def workers(self) -> list[Replica]:
        """In rank order: stage by stage."""
        return [node for stage in self.stages for node in stage.replicas]

    @property
    def gpus(self) -> int:
        return sum(node.degree for node in self.workers)


def microbatches_each(global_batch: int, microbatch: int, replicas: int) -> int:
    """Where the batch does not divide, the pipelines that take one more set the pace."""
    return -(-global_batch // (microbatch * replicas))
