"""The measured part of the cost model. `benchmarks/bench_models.py` refits it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """Each efficiency is a share of the data sheet's peak. None depends on a model's size."""

    # Large matrix products. Hopper's sustained clock is held down by its power limit.
    gemm_ampere: float = 0.85
    gemm_hopper: float = 0.65
    # The first generation of flash attention kernels, counting only unmasked scores.
    flash_ampere: float = 0.35
    flash_hopper: float = 0.2
    # Norms, activations, residuals and the loss, against the least traffic that they could make.
    elementwise: float = 0.5
    # The kernels that stream whole tensors: the optimiser, and attention without flash.
    streaming: float = 0.8
    # Communication behind compute takes SMs and memory bandwidth, and costs this share of its time.
    overlap_cost: float = 0.3
    # The standard deviation of a server's speed. Every step waits for the slowest server.
    straggler_spread: float = 0.01


FITTED = Constants()
