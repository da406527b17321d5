"""What one microbatch costs one GPU in each layer: seconds of compute, and bytes of activations."""

from functools import lru_cache
from typing import NamedTuple

from hocket.training.constants import Constants
from hocket.training.gpus import GpuType
from hocket.training.job import AttentionKernel, Training
from hocket.training.transformer import Layer, Matrix, Transformer

# A product's last wave of 256 by 128 tiles leaves, on average, half of some 120 SMs idle.
IDLE_OUTPUTS = 60 * 256 * 128
# The tail of a narrow product is shortened by smaller tiles and by splitting its inner dimension.
LONGEST_TAIL = 4096
# Starting and finishing a tile takes as long as this much more of a product's inner dimension.
TILE_OVERHEAD = 256
# The share of the memory's peak rate that a kernel reaches when it streams whole tensors.
STREAMING_EFFICIENCY = 0.8
KERNEL_GAP_S = 4e-6
KERNELS_PER_LAYER = 12
# Python cannot launch a layer's forward pass faster than this.
LAUNCH_S_PER_LAYER = 3e-4
# Flash attention computes whole blocks on the diagonal of the causal mask.
FLASH_BLOCK = 128
# Later flash kernels' shares of peak, forward and backward together, from their papers.
LATER_FLASH = {"flash2": (0.55, 0.32), "flash3": (0.55, 0.55)}
# Without flash attention, each score is read or written this often by the products, the softmax
# and the dropout. What is kept of it is the softmax, the dropout's mask and the dropout's output.
SCORE_PASSES = (6.5, 9.5)
SCORES_KEPT = 2.5
# The loss works in fp32. In each direction it moves this many bytes for a logit, and it keeps the
# logits and their gradients.
LOGIT_BYTES = 20
LOGITS_KEPT = 2


class Passes(NamedTuple):
    """Seconds of the forward and the backward pass. The latter includes any recomputation."""

    forward: float
    backward: float


class LayerCost(NamedTuple):
    """`attention` is the part of `seconds` that context parallelism can hide its traffic behind.

    `kept_bytes` lasts until the backward pass, and `scratch_bytes` only during the layer's own.
    """

    seconds: Passes
    attention: Passes
    kept_bytes: float
    scratch_bytes: float


def attention_kernel(model: Transformer, training: Training) -> AttentionKernel:
    """By default, a model runs on the kernels of its time, and rotary positions mark later ones."""
    return training.attention_kernel or ("flash2" if model.rotary else "flash1")


def streaming_s(gpu: GpuType, size_bytes: float) -> float:
    """The time to read or write so many bytes of whole tensors."""
    return 8 * size_bytes / (STREAMING_EFFICIENCY * gpu.memory_bps)


class Kernels:
    """Prices layers on one type of GPU, at one tensor, context and expert degree.

    With `fsdp`, the job is taken to run on PyTorch's own sharding and checkpointing.
    """

    def __init__(
        self,
        model: Transformer,
        gpu: GpuType,
        training: Training,
        degrees: tuple[int, int, int],
        fsdp: bool,
        constants: Constants,
    ) -> None:
        self._model, self._training, self._fsdp = model, training, fsdp
        self._tp, cp, self._ep = degrees
        self._tokens = training.microbatch * training.sequence / cp
        # Norms and residuals are repeated on every GPU unless the sequence is divided too.
        self._residual = model.hidden / (self._tp if training.sequence_parallel else 1)

        hopper = gpu.like_hopper
        peak = gpu.peak_flops(training.value_bytes)
        first = (constants.flash_ampere, constants.flash_hopper)
        self._flash_flops = peak * LATER_FLASH.get(attention_kernel(model, training), first)[hopper]
        self._gemm_flops = peak * (constants.gemm_hopper if hopper else constants.gemm_ampere)
        self._elementwise_per_s = constants.elementwise * gpu.memory_bps / 8 / training.value_bytes
        self._streamed_per_s = 1 / streaming_s(gpu, training.value_bytes)

        self.layers = tuple(map(self._layer, model.kinds))
        self.head = self._head()

    def _product_s(self, rows: float, inner: float, columns: float, copies: float) -> float:
        """`copies` products of one shape run as one grouped kernel."""
        depth = inner + TILE_OVERHEAD
        flops = 2 * (copies * rows * columns * depth + IDLE_OUTPUTS * min(inner, LONGEST_TAIL))
        values = copies * (rows * inner + inner * columns + rows * columns)
        # Arithmetic and memory traffic overlap, but not perfectly where they are about equal.
        arithmetic_s, memory_s = flops / self._gemm_flops, values / self._streamed_per_s
        return float((arithmetic_s**2 + memory_s**2) ** 0.5)

    def _linear(self, matrices: list[Matrix], rows: float, copies: float = 1) -> Passes:
        forward = backward = 0.0
        for inputs, outputs in matrices:
            forward += self._product_s(rows, inputs, outputs, copies)
            backward += self._product_s(rows, outputs, inputs, copies)
            backward += self._product_s(inputs, rows, outputs, copies)
        return Passes(forward, backward)

    def _attention(self, layer: Layer) -> tuple[Passes, float]:
        """Its seconds, and the values that it keeps for each token beyond its inputs."""
        attention, sequence = layer.attention, self._training.sequence
        share = self._tokens / self._tp
        if self._training.flash_attention:
            reach = attention.reach(sequence)
            keys = min(sequence, reach * (1 - reach / (2 * sequence)) + FLASH_BLOCK)
            forward = share * attention.score_flops(keys) / self._flash_flops
            # The backward pass has five products to the forward's two, as it rebuilds the scores.
            return Passes(forward, 2.5 * forward), 0.0
        products_s = share * attention.score_flops(sequence) / self._gemm_flops
        pass_s = share * attention.heads * sequence / self._streamed_per_s
        forward, backward = (passes * pass_s for passes in SCORE_PASSES)
        kept = SCORES_KEPT * attention.heads * sequence / self._tp
        return Passes(products_s + forward, 2 * products_s + backward), kept

    def _layer(self, layer: Layer) -> LayerCost:
        hidden, tp, tokens = self._model.hidden, self._tp, self._tokens
        core, scores = self._attention(layer)
        parts = [core, self._linear(layer.dense_matrices(hidden, tp), tokens)]

        # These count values for each token. Two norms and two residual sums come first.
        moved_forward, moved_backward = 10 * self._residual, 12 * self._residual
        attention = layer.attention
        qkv = attention.query_values(tp) + attention.kv_values(tp)
        kept = 4 * self._residual + qkv + attention.output_values(tp)
        kept += 2 * (attention.kv_rank + attention.query_rank) * self._residual / hidden
        rotated = 2 * qkv * self._model.rotary
        for mlp in filter(None, (layer.dense, layer.routed)):
            width = mlp.active * mlp.width / tp
            moved_forward += (2 + mlp.gated) * width
            moved_backward += (3 + 2 * mlp.gated) * width
            kept += (2 + mlp.gated) * width
        shuffled = 0.0
        if routed := layer.routed:
            local = routed.experts / self._ep
            rows = tokens * routed.active / local
            parts.append(self._linear(routed.matrices(hidden, tp), rows, local))
            # Tokens are copied into their experts' order, and back.
            shuffled = 4 * routed.active * hidden
            kept += routed.active * (hidden + self._residual)

        gaps_s = KERNELS_PER_LAYER * KERNEL_GAP_S
        value_s = tokens / self._elementwise_per_s
        forward = gaps_s + value_s * (moved_forward + rotated + shuffled)
        backward = 2 * gaps_s + value_s * (moved_backward + rotated + shuffled)
        forward = max(forward + sum(part.forward for part in parts), LAUNCH_S_PER_LAYER)
        backward = max(backward + sum(part.backward for part in parts), 2 * LAUNCH_S_PER_LAYER)

        # The backward pass holds the gradients of about half of a layer's activations at once.
        scratch = (kept + scores) / 2
        if self._training.recompute == "full":
            backward, core = backward + forward, Passes(core.forward, sum(core))
            if self._fsdp and layer.dense and not layer.routed:
                # PyTorch stops recomputing once it has the inputs of the layer's last product.
                backward -= self._linear(layer.dense.matrices(hidden, tp)[-1:], tokens).forward
            kept, scratch = self._residual, scratch + kept + scores
        elif self._training.recompute == "selective" and scores:
            backward, scratch = backward + core.forward, scratch + scores
        else:
            kept += scores
        size = tokens * self._training.value_bytes
        return LayerCost(Passes(forward, backward), core, size * kept, size * scratch)

    def _head(self) -> LayerCost:
        """The output projection and the loss."""
        model = self._model
        logits = model.vocabulary / self._tp
        product = self._linear([Matrix(model.embedding_width, logits)], self._tokens)
        passes = LOGIT_BYTES / self._training.value_bytes
        loss_s = passes * self._tokens * logits / self._streamed_per_s
        seconds = Passes(product.forward + loss_s, product.backward + loss_s)
        size = self._tokens * self._training.value_bytes
        scratch = size * (LOGITS_KEPT * logits + 2 * self._residual)
        return LayerCost(seconds, Passes(0, 0), 0.0, scratch)


kernels_of = lru_cache(maxsize=4096)(Kernels)
