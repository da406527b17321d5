"""Finding traffic that a rank's reports leave out, or that does not take the NICs it names.

Images carry libraries that a job imports and never uses, so each check looks for signs of use.
"""

import gc
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hocket.agent.nccl_settings import with_nccl_files
from hocket.agent.nics import has_rdma_port, lacks_ipv4_gids

PROCESS = Path("/proc/self")


def find_blind_spots(environ: Mapping[str, str], uses_nccl: bool) -> Iterator[str]:
    if _uses_deep_ep():
        yield "DeepEP sends outside torch.distributed"
    elif b"nvshmem_transport_" in (PROCESS / "maps").read_bytes():
        # NVSHMEM loads a transport when it starts, if it has peers on other servers.
        yield "NVSHMEM sends outside torch.distributed"
    if not uses_nccl or not has_rdma_port():
        return
    environ = with_nccl_files(environ)
    if environ.get("NCCL_NET", "").lower() == "socket" or not _holds_rdma_device():
        yield "NCCL sends over TCP, although the server has RDMA ports"
    elif lacks_ipv4_gids(environ):
        yield "NCCL's RDMA ports use GIDs that are not IPv4, so they cannot be found or steered"


def _uses_deep_ep() -> bool:
    """Whether one of its buffers exists. The search costs about as much as one `gc.collect()`."""
    names = vars(sys.modules["deep_ep"]) if sys.modules.get("deep_ep") else {}
    buffers = tuple(
        each for name, each in names.items() if name.endswith("Buffer") and isinstance(each, type)
    )
    return bool(buffers) and any(type(each) in buffers for each in gc.get_referrers(*buffers))


def _holds_rdma_device() -> bool:
    for descriptor in (PROCESS / "fd").iterdir():
        with suppress(OSError):
            if str(descriptor.readlink()).startswith("/dev/infiniband/uverbs"):
                return True
    return False
