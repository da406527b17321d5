"""What fabric files say of the inside of servers."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hocket.formats.schema import Name, Rate, Schema, listed

MAX_GPUS_PER_SERVER = 1024
MAX_NVLINK_GPUS = 4096


class _Inside(Schema):
    gpu: Name | None = None
    """A server's GPUs are of this type, such as `H100-80`."""
    interconnect_rate: Rate | None = None
    """A GPU sends over NVLink at this rate, in one direction."""
    nvlink_gpus: Annotated[int, Field(ge=1, le=MAX_NVLINK_GPUS)] | None = None
    """An NVLink domain has this many GPUs, which is 72 for `GB200` and `GB300`. Servers fill
    domains in the order of their names, or by a table's `rack` or a Slurm block."""
    gpu_nics: (
        Annotated[
            tuple[Name, ...],
            Field(min_length=1, max_length=MAX_GPUS_PER_SERVER),
            BeforeValidator(listed, json_schema_input_type=str | list[str]),
        ]
        | None
    ) = None
    """These are the NICs beside each GPU, as `nvidia-smi topo -m` shows them. The end of a host's
    name will do, and `mlx5_0+mlx5_1` gives a GPU two. By default GPUs and NICs pair up in order."""


class ServerEntry(_Inside):
    """What a fabric file says of a server."""

    gpus: Annotated[int, Field(ge=0, le=MAX_GPUS_PER_SERVER)] | None = None
    """The server has this many GPUs, by default one for each back-end NIC. 0 marks a machine with
    none."""
    nvlink_domain: Name | None = None
    """The server is in the NVLink domain of this name, such as its rack's."""


class EveryServer(_Inside):
    """The keys by which a generator, or the user of another tool's file, describes all servers."""

    gpus_per_server: Annotated[int, Field(ge=1, le=MAX_GPUS_PER_SERVER)] | None = None
    """A server has this many GPUs, by default one for each back-end NIC."""

    def server_keys(self) -> dict[str, Any]:
        """Those that are given, as the keys of a `ServerEntry`."""
        keys = self.model_dump(include=set(_Inside.model_fields), exclude_none=True)
        return keys | ({"gpus": self.gpus_per_server} if self.gpus_per_server else {})
