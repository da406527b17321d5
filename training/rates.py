"""How fast one GPU multiplies matrices, attends and streams tensors."""

import math

from hocket.training.constants import Constants
from hocket.training.gpus import GpuType
from hocket.training.job import AttentionKernel

# A product's last wave of 256 by 128 tiles leaves, on average, half of some 120 SMs idle.
IDLE_OUTPUTS = 60 * 256 * 128
# The tail of a narrow product is shortened by smaller tiles and by splitting its inner dimension.
LONGEST_TAIL = 4096
# Starting and finishing a tile takes as long as this much more of a product's inner dimension.
TILE_OVERHEAD = 256
# The share of the memory's peak rate that a kernel reaches when it streams whole tensors.
STREAMING_EFFICIENCY = 0.8
# The shares of peak that later flash kernels reach, both passes together, from their papers.
FLASH2_AMPERE, FLASH2_HOPPER, FLASH3_HOPPER = 0.55, 0.32, 0.55
# Those shares are for keys and values of this width together.
USUAL_HEAD_WIDTH = 256
# A score's softmax takes as long as this much more of that width, so narrow heads are slower.
SOFTMAX_WIDTH = 128


def streaming_s(gpu: GpuType, size_bytes: float) -> float:
    """The time to read or write so many bytes of whole tensors."""
    return 8 * size_bytes / (STREAMING_EFFICIENCY * gpu.memory_bps)


def gemm_flops(gpu: GpuType, operand_bytes: float, constants: Constants) -> float:
    """What large products sustain. A narrow format gains less than its peak, for want of power."""
    efficiency = {
        "ampere": constants.gemm_ampere,
        "hopper": constants.gemm_hopper,
        "blackwell": constants.gemm_blackwell,
        "blackwell_ultra": constants.gemm_blackwell_ultra,
    }[gpu.generation]
    wide_flops = gpu.peak_flops(max(2, operand_bytes))
    doublings = math.log2(gpu.peak_flops(operand_bytes) / wide_flops)
    return efficiency * wide_flops * math.pow(constants.narrow_gain, doublings)


def product_flops(rows: float, inner: float, columns: float, copies: float) -> float:
    """The FLOPs that `copies` products of one shape cost as one kernel, with its idle time."""
    idle = IDLE_OUTPUTS * min(inner, LONGEST_TAIL)
    return 2 * (copies * rows * columns * (inner + TILE_OVERHEAD) + idle)


def flash_efficiency(
    gpu: GpuType, kernel: AttentionKernel, head_width: float, constants: Constants
) -> float:
    """`flash3` also stands for cuDNN's kernels, and for whatever is best on a later GPU."""
    if kernel == "flash1":
        return constants.flash1_ampere if gpu.generation == "ampere" else constants.flash1_hopper
    best = {
        "ampere": FLASH2_AMPERE,
        "hopper": FLASH3_HOPPER,
        "blackwell": constants.flash_blackwell,
        "blackwell_ultra": constants.flash_blackwell_ultra,
    }[gpu.generation]
    if kernel == "flash2" and gpu.generation != "ampere":
        best *= FLASH2_HOPPER / FLASH3_HOPPER
    return best * (1 + SOFTMAX_WIDTH / USUAL_HEAD_WIDTH) / (1 + SOFTMAX_WIDTH / head_width)
