"""What one microbatch costs one GPU in each layer: seconds of compute, and bytes of activations."""

import math
from functools import lru_cache
from typing import NamedTuple

from hocket.training.activations import activations_of
from hocket.training.constants import Constants
from hocket.training.gpus import GpuType
from hocket.training.job import AttentionKernel, Training, TrainingJob
from hocket.training.rates import flash_efficiency, gemm_flops, product_flops, streaming_s
from hocket.training.transformer import Layer, Matrix, Transformer

KERNEL_GAP_S = 4e-6
KERNELS_PER_LAYER = 12
# Python cannot launch a layer's forward pass faster than this.
LAUNCH_S_PER_LAYER = 3e-4
# Flash attention computes whole blocks on the diagonal of the causal mask.
FLASH_BLOCK = 128
# Without flash attention, the products, the softmax and the dropout read or write each score
# this often, in the forward and in the backward pass.
SCORE_PASSES = (6.5, 9.5)
# In each pass the loss moves this many bytes for a logit: in fp32, or in one fused kernel.
EAGER_LOGIT_BYTES, FUSED_LOGIT_BYTES = 20, 6
# The logits are kept, and so are their gradients.
LOGITS_KEPT = 2
# A fused product reads a weight's fp32 gradient, adds to it and writes it back.
ACCUMULATED_BYTES = 8
# A narrow product's input and its output's gradient are each written in two orientations.
CAST_BYTES = 2
# In each pass, tokens are copied into their experts' order, and back.
PERMUTED_VALUES = 4
# An expert's bias is scaled, added and joined by separate fp32 kernels. Each pass moves this many
# 16-bit values for one of the output's.
BIAS_VALUES = (14, 20)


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


class Sharding(NamedTuple):
    """The degrees that shape a layer's kernels. `pytorch` means its own FSDP and checkpointing."""

    tp: int
    cp: int
    ep: int
    etp: int
    pytorch: bool


class Kernels:
    """Prices the layers of one model on one type of GPU."""

    def __init__(
        self,
        model: Transformer,
        gpu: GpuType,
        training: Training,
        sharding: Sharding,
        kernel: AttentionKernel,
        constants: Constants,
    ) -> None:
        self._model, self._gpu, self._training, self._sharding = model, gpu, training, sharding
        self._kernel, self._fused, self._constants = kernel, kernel != "flash1", constants
        self._tokens = training.microbatch * training.sequence / sharding.cp
        self._residual = model.hidden / (sharding.tp if training.sequence_parallel else 1)
        self._byte_s = streaming_s(gpu, 1)
        efficiency = constants.elementwise_fused if self._fused else constants.elementwise_eager
        self._elementwise_byte_s = 8 / (efficiency * gpu.memory_bps)
        self.layers = tuple(map(self._layer, model.kinds))
        self.head = self._head()

    def _linear(
        self, matrices: list[Matrix], rows: float, operand_bytes: float, copies: float = 1
    ) -> Passes:
        """`copies` products of one shape run as one grouped kernel."""
        value_bytes = self._training.value_bytes
        flops = gemm_flops(self._gpu, operand_bytes, self._constants)

        def product_s(rows: float, inner: float, columns: float, result_bytes: int) -> float:
            moved = operand_bytes * inner * (rows + columns) + result_bytes * rows * columns
            arithmetic_s = product_flops(rows, inner, columns, copies) / flops
            # Arithmetic and memory traffic overlap, but not perfectly where they are about equal.
            return math.hypot(arithmetic_s, copies * moved * self._byte_s)

        gradient_bytes = ACCUMULATED_BYTES if self._fused else value_bytes
        cast_s = copies * rows * CAST_BYTES * self._elementwise_byte_s if operand_bytes < 2 else 0
        forward = backward = 0.0
        for inputs, outputs in matrices:
            forward += product_s(rows, inputs, outputs, value_bytes) + cast_s * inputs
            backward += product_s(rows, outputs, inputs, value_bytes) + cast_s * outputs
            backward += product_s(inputs, rows, outputs, gradient_bytes)
        return Passes(forward, backward)

    def _products(self, layer: Layer) -> Passes:
        hidden, operand_bytes = self._model.hidden, self._training.operand_bytes
        tp, _, ep, etp, _ = self._sharding
        dense = self._linear(layer.dense_matrices(hidden, tp), self._tokens, operand_bytes)
        if not (routed := layer.routed):
            return dense
        local = routed.experts / ep
        rows = self._tokens * routed.active * etp / (tp * local)
        experts = self._linear(routed.matrices(hidden, etp), rows, operand_bytes, local)
        return Passes(dense.forward + experts.forward, dense.backward + experts.backward)

    def _attention(self, layer: Layer) -> Passes:
        attention, training, gpu = layer.attention, self._training, self._gpu
        sequence, share = training.sequence, self._tokens / self._sharding.tp
        if training.flash_attention:
            reach = attention.reach(sequence)
            keys = min(sequence, reach * (1 - reach / (2 * sequence)) + FLASH_BLOCK)
            width = attention.key_width + attention.value_width
            efficiency = flash_efficiency(gpu, self._kernel, width, self._constants)
            flops = efficiency * gpu.peak_flops(training.value_bytes)
            forward = share * attention.score_flops(keys) / flops
            # The backward pass has five products to the forward's two, as it rebuilds the scores.
            return Passes(forward, 2.5 * forward)
        flops = gemm_flops(gpu, training.value_bytes, self._constants)
        products_s = share * attention.score_flops(sequence) / flops
        pass_s = share * attention.heads * sequence * training.value_bytes * self._byte_s
        forward, backward = (passes * pass_s for passes in SCORE_PASSES)
        return Passes(products_s + forward, 2 * products_s + backward)

    def _elementwise(self, layer: Layer) -> Passes:
        tp, attention = self._sharding.tp, layer.attention
        # These count values for each token. Two norms and two residual sums come first.
        forward, backward = 10 * self._residual, 12 * self._residual
        for mlp in filter(None, (layer.dense, layer.routed)):
            width = mlp.active * mlp.width / tp
            forward += (2 + mlp.gated) * width
            backward += (3 + 2 * mlp.gated) * width
        both = 2 * (attention.query_values(tp) + attention.kv_values(tp)) * self._model.rotary
        idle_s = 3 * KERNELS_PER_LAYER * KERNEL_GAP_S
        if routed := layer.routed:
            dispatched = routed.active * self._model.hidden * self._sharding.etp / tp
            both += PERMUTED_VALUES * dispatched
            forward += BIAS_VALUES[0] * dispatched * routed.biased
            backward += BIAS_VALUES[1] * dispatched * routed.biased
            idle_s += self._constants.expert_start_s * routed.experts / self._sharding.ep
            if self._training.precision not in ("mxfp8", "nvfp4"):
                idle_s += self._constants.expert_sync_s
        value_s = self._tokens * self._training.value_bytes * self._elementwise_byte_s
        # The backward pass has twice as many kernels.
        return Passes(
            idle_s / 3 + value_s * (forward + both), 2 * idle_s / 3 + value_s * (backward + both)
        )

    def _layer(self, layer: Layer) -> LayerCost:
        hidden, training = self._model.hidden, self._training
        tp, _, _, etp, pytorch = self._sharding
        parts = core, products, elementwise = (
            self._attention(layer),
            self._products(layer),
            self._elementwise(layer),
        )
        forward = max(sum(part.forward for part in parts), LAUNCH_S_PER_LAYER)
        backward = max(sum(part.backward for part in parts), 2 * LAUNCH_S_PER_LAYER)

        held = activations_of(layer, hidden, training, tp, etp)
        kept = whole = sum(held)
        if training.recompute == "full":
            backward, core, kept = backward + forward, Passes(core.forward, sum(core)), held.inputs
            if pytorch and layer.dense and not layer.routed:
                # PyTorch stops recomputing once it has the inputs of the layer's last product.
                last = layer.dense.matrices(hidden, tp)[-1:]
                backward -= self._linear(last, self._tokens, training.operand_bytes).forward
        elif training.recompute == "selective" and held.scores:
            backward, kept = backward + core.forward, whole - held.scores
        elif training.recompute == "selective" and pytorch:
            # torchtitan keeps the results of attention and of every second product.
            backward += products.forward / 2 + elementwise.forward
            kept = held.inputs + held.products / 2
        elif training.recompute == "selective":
            # Megatron repeats the norms, the experts' activation function and up-projections.
            latent = layer.attention.matrices(hidden, tp)[1:-1]
            backward += self._linear(latent, self._tokens, training.operand_bytes).forward
            backward, kept = backward + elementwise.forward / 2, whole - held.derived

        offloaded = training.offload * kept
        # The backward pass holds the gradients of about half of a layer's activations at once.
        scratch = whole / 2 + whole - kept + offloaded
        copy_s = 8 * self._tokens * offloaded / self._gpu.host_bps
        seconds = Passes(max(forward, copy_s), max(backward, copy_s))
        return LayerCost(seconds, core, self._tokens * (kept - offloaded), self._tokens * scratch)

    def _head(self) -> LayerCost:
        """The output projection and the loss, which no narrow format is used for."""
        model, value_bytes = self._model, self._training.value_bytes
        logits = model.vocabulary / self._sharding.tp
        product = self._linear([Matrix(model.embedding_width, logits)], self._tokens, value_bytes)
        logit_bytes = FUSED_LOGIT_BYTES if self._fused else EAGER_LOGIT_BYTES
        loss_s = self._tokens * logits * logit_bytes * self._byte_s
        seconds = Passes(product.forward + loss_s, product.backward + loss_s)
        scratch = self._tokens * value_bytes * (LOGITS_KEPT * logits + 2 * self._residual)
        return LayerCost(seconds, Passes(0, 0), 0.0, scratch)


_kernels = lru_cache(maxsize=8192)(Kernels)


def kernels_for(job: TrainingJob, gpu: GpuType, constants: Constants) -> Kernels:
    """Where no framework is named, a job under FSDP is taken to use PyTorch's own."""
    parallel, framework = job.parallel, job.training.framework
    pytorch = framework == "torchtitan" if framework else job.fsdp
    sharding = Sharding(parallel.tp, parallel.cp, parallel.ep, parallel.expert_tp, pytorch)
    return _kernels(job.model, gpu, job.training, sharding, job.attention_kernel, constants)
