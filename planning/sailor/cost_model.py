"""What the parts of an iteration take. The estimate and the search both build on these.

Layer indices may be arrays, so that the search can price every stage at once.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hocket.planning.sailor.hardware import Floats, Replica
from hocket.planning.sailor.layers import launch_seconds, layer_sizes, layer_times
from hocket.planning.sailor.model import Workload
from hocket.training.segments import STRAGGLER_SPREAD

Index = int | NDArray[np.intp]

STATE_COPIES = 4  # Weights, gradients and Adam's two moments.
GRADIENT_BUCKET_BYTES = 2e9  # Gradients are flattened into one buffer of at most this size.
SEND_BUFFER_BYTES = 4 * 2**20  # NCCL's: a GPU's send that fits returns before it is received.
USABLE_MEMORY = 0.95


@dataclass(frozen=True)
class Constants:
    """The fitted part of the model; benchmarks/bench_sizing.py refits it."""

    # A profiler waits for the GPU after each layer; in training, this much launching runs ahead.
    hidden_launch_share: float = 0.1
    # The standard deviation of a node's time, relative to that time.
    straggler_spread: float = STRAGGLER_SPREAD
    # How much of a buffered exchange with the next stage still holds a stage up.
    buffered_share: float = 0.15
    # The CUDA context, NCCL's buffers and workspaces: above the best fit, to err on the safe side.
    runtime_bytes: float = 4.3e9
    # Gradients and temporaries in the backward pass, as copies of the largest layer's activations.
    scratch_layers: float = 2.5


def between(per_layer: Floats, start: Index, stop: Index) -> Floats:
    totals = np.concatenate(([0.0], np.cumsum(per_layer)))
    return np.asarray(totals[stop] - totals[start])


@dataclass(frozen=True)
class CostModel:
    workload: Workload
    microbatch: int
    constants: Constants = Constants()

    def pass_seconds(self, node: Replica) -> Floats:
        """For each layer, forward and backward."""
        passes = layer_times(self.workload, node.gpu, node.degree, self.microbatch).passes
        launch_s = launch_seconds(self.workload, node.gpu, node.degree, self.microbatch)
        return passes - self.constants.hidden_launch_share * launch_s

    def update_seconds(self, node: Replica, start: Index, stop: Index) -> Floats:
        times = layer_times(self.workload, node.gpu, node.degree, self.microbatch)
        return between(times.update, start, stop)

    def message_bytes(self, sender: Replica, stop: Index) -> Floats:
        """The activations that leave a stage; their gradients come back at the same size."""
        outputs = layer_sizes(self.workload, sender.degree).outputs
        return np.asarray(outputs[stop - 1] * self.microbatch)

    def exchange_seconds(self, sender: Replica, receiver: Replica, stop: Index) -> Floats:
        """One microbatch over a stage boundary and back, which the later stage waits for."""
        size = self.message_bytes(sender, stop)
        return 2 * size / self.workload.hardware.curve(sender, receiver, 1).bytes_per_s(size)

    def sender_share(self, sender: Replica, stop: Index) -> Floats:
        """The part of an exchange that the earlier stage waits for too."""
        buffered = self.message_bytes(sender, stop) <= SEND_BUFFER_BYTES * sender.degree
        return np.where(buffered, self.constants.buffered_share, 1.0)

    def straggling(self, nodes: ArrayLike) -> Floats:
        """The expected slowest of a job's nodes, over the mean."""
        return np.asarray(1 + self.constants.straggler_spread * np.sqrt(2 * np.log(nodes)))

    def gradient_bytes(self, nodes: Collection[Replica], start: Index, stop: Index) -> Floats:
        """What one replica of a stage holds, over all its GPUs."""
        degree = max(node.degree for node in nodes)
        return degree * between(layer_sizes(self.workload, degree).parameters, start, stop)

    def sync_seconds(
        self, nodes: Collection[Replica], replicas: ArrayLike, start: Index, stop: Index
    ) -> Floats:
        """A stage's ring all-reduce, which runs at the pace of its slowest link."""
        size = self.gradient_bytes(nodes, start, stop)
        kinds = sorted(set(nodes))
        rate = np.array(np.inf)
        for a, b in list(combinations(kinds, 2)) or [(kinds[0], kinds[0])]:
            senders = min(a.degree, b.degree)
            curve = self.workload.hardware.curve(a, b, senders)
            rate = np.minimum(rate, curve.bytes_per_s(np.divide(size / senders, replicas)))
        return np.asarray(ring_share(replicas) * size / rate)

    def sync_dollars(
        self, nodes: Collection[Replica], replicas: ArrayLike, start: Index, stop: Index
    ) -> Floats:
        """A ring that keeps each zone's replicas together leaves each zone once."""
        zones = sorted({node.zone for node in nodes})
        hops = zip(zones, zones[1:] + zones[:1], strict=True)
        price = sum(self.workload.hardware.dollars_per_byte(a, b) for a, b in hops if a != b)
        return np.asarray(price * ring_share(replicas) * self.gradient_bytes(nodes, start, stop))

    def exchange_dollars(self, sender: Replica, receiver: Replica, stop: Index) -> Floats:
        price = self.workload.hardware.dollars_per_byte(sender.zone, receiver.zone)
        return 2 * price * self.message_bytes(sender, stop)

    def fixed_bytes(self, node: Replica, start: Index, stop: Index) -> Floats:
        """A GPU's memory apart from the microbatches in flight."""
        sizes = layer_sizes(self.workload, node.degree)
        parameters = between(sizes.parameters, start, stop)
        count = len(sizes.activations)
        largest = np.maximum.accumulate(np.triu(np.tile(sizes.activations, (count, 1))), axis=1)
        return np.asarray(
            self.constants.runtime_bytes
            + STATE_COPIES * parameters
            + np.minimum(parameters, GRADIENT_BUCKET_BYTES)
            + self.constants.scratch_layers * self.microbatch * largest[start, stop - 1]
        )

    def in_flight_bytes(self, node: Replica, start: Index, stop: Index) -> Floats:
        """What each microbatch holds between its forward and its backward pass."""
        activations = layer_sizes(self.workload, node.degree).activations
        return self.microbatch * between(activations, start, stop)

    def usable_bytes(self, node: Replica) -> float:
        return USABLE_MEMORY * self.workload.hardware.gpus[node.gpu].memory_bytes


def ring_share(replicas: ArrayLike) -> Floats:
    return np.asarray(2 - np.divide(2, replicas))
