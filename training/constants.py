"""The measured part of the cost model. `benchmarks/bench_models.py` refits it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """Each efficiency is a share of the data sheet's peak. None depends on a model's size."""

    # Large matrix products. Hopper's sustained clock is held down by its power limit.
    gemm_ampere: float = 0.857
    gemm_hopper: float = 0.679
    # The first generation of flash attention kernels, counting only unmasked scores.
    flash_ampere: float = 0.317
    flash_hopper: float = 0.182
    # Norms, activations and residuals, against the least traffic that they could make.
    elementwise: float = 0.399
    # How often ZeRO 3 reads or writes each weight in each pass, to cast, gather and unpack it.
    fsdp_passes: float = 6.55


FITTED = Constants()
