"""Stand-ins for missing layer profiles, of the unfused fp32 layers that Sailor profiles."""

from collections.abc import Sequence

import numpy as np

from hocket.planning.sailor.hardware import Floats
from hocket.planning.sailor.model import LayerSizes, LayerTimes
from hocket.planning.sizing.model_file import ModelFile
from hocket.training.gpus import GpuType
from hocket.training.transformer import Layer, Transformer

FLOAT_BYTES = 4
# The biases of a layer's products and norms, in multiples of the hidden size.
BIASES = 11
# Unfused softmax, dropout and norms read and write each stored activation this often.
ACTIVATION_PASSES = 28
# Adam reads weights, gradients and two moments, and writes three of them back.
UPDATE_PASSES = 7
ALL_REDUCES_PER_BLOCK = 4
LAUNCH_SECONDS_PER_BLOCK = 3e-3


def _by_layer(
    model: Transformer, embedding: float, block: float | Sequence[float], head: float
) -> Floats:
    """`block` is one value for every layer, or one for each kind of layer."""
    blocks = np.broadcast_to(block, len(model.kinds))[list(model.order)]
    return np.array([embedding, *blocks, head], np.float64)


def _stored_values(layer: Layer, hidden: int, tokens: int, degree: int) -> float:
    """What a layer keeps of one token for its backward pass, attention's scores included."""
    attention = layer.attention
    divided = attention.heads * tokens + attention.query_values() + attention.kv_values()
    divided += attention.output_values()
    for mlp in filter(None, (layer.dense, layer.routed)):
        divided += mlp.active * (1 + mlp.gated) * mlp.width
    return 3 * hidden + divided / degree


def rough_sizes(dimensions: ModelFile, degree: int) -> LayerSizes:
    model, tokens = dimensions.transformer, dimensions.sequence
    hidden = model.hidden
    state = tokens * hidden
    table = model.table_parameters / degree
    logits = tokens * model.vocabulary / degree
    weights = [
        kind.dense_parameters(hidden, degree)
        + kind.routed_parameters(hidden, degree)
        + BIASES * hidden
        for kind in model.kinds
    ]
    stored = [tokens * _stored_values(kind, hidden, tokens, degree) for kind in model.kinds]
    parameters = _by_layer(model, table + model.positions * hidden, weights, table)
    activations = _by_layer(model, state, stored, 2 * logits + state)
    outputs = _by_layer(model, state, state, logits)
    return LayerSizes(*(FLOAT_BYTES * floats for floats in (parameters, activations, outputs)))


def rough_times(dimensions: ModelFile, gpu: GpuType, degree: int, microbatch: int) -> LayerTimes:
    model, tokens = dimensions.transformer, dimensions.sequence
    hidden = model.hidden
    sizes = rough_sizes(dimensions, degree)
    blocks = [
        2 * kind.active_weights(hidden) + kind.attention.score_flops(tokens) for kind in model.kinds
    ]
    forward_flops = tokens * _by_layer(model, 0, blocks, 2 * model.table_parameters) / degree
    ring_bits = 8 * FLOAT_BYTES * tokens * hidden * 2 * (degree - 1) / degree
    sample_s = (
        3 * forward_flops / gpu.flops
        + _by_layer(model, 2, ACTIVATION_PASSES, 8) * 8 * sizes.activations / gpu.memory_bps
        + _by_layer(model, 1, ALL_REDUCES_PER_BLOCK, 1) * ring_bits / gpu.peer_bps
    )
    launch_s = _by_layer(model, 0, LAUNCH_SECONDS_PER_BLOCK, LAUNCH_SECONDS_PER_BLOCK)
    update_s = UPDATE_PASSES * 8 * sizes.parameters / gpu.memory_bps
    return LayerTimes(np.maximum(microbatch * sample_s, launch_s), update_s)
