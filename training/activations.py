"""The bytes that a layer keeps of each token, on one GPU, for its backward pass."""

from typing import NamedTuple

from hocket.training.job import Training
from hocket.training.transformer import Layer

# Without flash attention, a score's softmax is kept, with the dropout's mask and its output.
SCORES_KEPT = 2.5


class Activations(NamedTuple):
    """What a layer would keep, by how it could be recomputed.

    `derived` comes cheaply from the rest: the outputs of norms, of the experts' activation
    function and of latent attention's up-projections. `inputs` is all that full recomputation
    keeps.
    """

    inputs: float
    products: float
    derived: float
    scores: float


def activations_of(layer: Layer, hidden: int, training: Training, tp: int, etp: int) -> Activations:
    """A product keeps its input in its own format, and everything else is kept in full."""
    value, operand, attention = training.value_bytes, training.operand_bytes, layer.attention
    # Norms and residuals are repeated on every GPU unless the sequence is divided too.
    share = 1 / tp if training.sequence_parallel else 1
    inputs = value * share * hidden
    latent = share * (attention.kv_rank + attention.query_rank)
    # Attention needs its output in full, so a narrow product keeps a second copy.
    products = inputs + value * latent + attention.output_values(tp) * (value + operand % value)
    derived = operand * (2 * share * hidden + latent)
    qkv = value * (attention.query_values(tp) + attention.kv_values(tp))
    if attention.kv_rank:
        derived += qkv
    else:
        products += qkv
    for mlp in filter(None, (layer.dense, layer.routed)):
        width = mlp.active * mlp.width / tp
        products += value * (1 + mlp.gated) * width
        if mlp is layer.routed:
            derived += operand * width
        else:
            products += operand * width
    if layer.routed:
        # The router keeps its input. An expert's tensor ranks each get all of its tokens.
        products += inputs + operand * layer.routed.active * hidden * etp / tp
    scores = SCORES_KEPT * value * attention.heads * training.sequence / tp
    return Activations(inputs, products, derived, 0.0 if training.flash_attention else scores)
