"""The measured part of the cost model. `benchmarks/bench_models.py` refits it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """Each efficiency is a share of the data sheet's peak. None depends on the model."""

    # Large 16-bit matrix products. From Hopper on, the power limit holds the clock down.
    gemm_ampere: float = 0.862
    gemm_hopper: float = 0.688
    gemm_blackwell: float = 0.553
    gemm_blackwell_ultra: float = 0.681
    # What those products gain each time that a narrower format doubles the peak.
    narrow_gain: float = 1.85
    # The first generation of flash attention kernels, counting only unmasked scores.
    flash1_ampere: float = 0.314
    flash1_hopper: float = 0.182
    # Today's attention on Blackwell, whose Ultra computes exponentials twice as fast.
    flash_blackwell: float = 0.484
    flash_blackwell_ultra: float = 0.536
    # Norms, activations and residuals, against the least traffic that they could make.
    elementwise_eager: float = 0.38
    elementwise_fused: float = 0.571
    # How often ZeRO 3 reads or writes each weight in each pass, to cast, gather and unpack it.
    fsdp_passes: float = 7.86
    # The share of hidden traffic's time by which it slows compute, whose SMs it takes.
    overlap_cost: float = 0.141
    # The share of tensor traffic that is waited for, although it is overlapped with products.
    tensor_exposed: float = 0.278
    # The same for the tokens that go to experts, beside another microbatch's compute.
    expert_exposed: float = 0.25
    # What each of a GPU's experts adds to a layer's two passes, for kernels that start and end.
    expert_start_s: float = 9.52e-5
    # How long the GPU idles in those passes while the CPU reads each expert's count of tokens, and
    # catches up. The grouped kernels of MXFP8 and NVFP4 read the counts on the GPU.
    expert_sync_s: float = 3.55e-3


FITTED = Constants()
