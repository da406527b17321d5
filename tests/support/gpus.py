"""Whether this machine can run NCCL."""

import importlib.util
import shutil
import subprocess
import sys
from functools import cache

_COUNT = "import torch; print(torch.distributed.is_nccl_available() * torch.cuda.device_count())"


@cache
def count_gpus():
    """Another process asks, so that the tests' own never starts CUDA before it forks."""
    if not (shutil.which("nvidia-smi") and importlib.util.find_spec("torch")):
        return 0
    return int(subprocess.check_output([sys.executable, "-c", _COUNT]))
