"""What fabric files say of the inside of servers."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hocket.formats.schema import Name, Rate, Schema, listed

MAX_GPUS_PER_SERVER = 1024
MAX_NVLINK_GPUS = 4096


class _Inside(Schema):
    gpu: Name | None = None
    interconnect_rate: Rate | None = None
    nvlink_gpus: Annotated[int, Field(ge=1, le=MAX_NVLINK_GPUS)] | None = None
    gpu_nics: (
        Annotated[
            tuple[Name, ...],
            Field(min_length=1, max_length=MAX_GPUS_PER_SERVER),
            BeforeValidator(listed, json_schema_input_type=str | list[str]),
        ]
        | None
    ) = None


class ServerEntry(_Inside):
    """What a fabric file says of a server. With no `gpus`, it has one for each back-end NIC.

    `gpu_nics` names the NIC beside each GPU, in full or by the end of its name.
    """

    gpus: Annotated[int, Field(ge=0, le=MAX_GPUS_PER_SERVER)] | None = None
    nvlink_domain: Name | None = None


class EveryServer(_Inside):
    """The keys by which a generator, or the user of another tool's file, describes all servers."""

    gpus_per_server: Annotated[int, Field(ge=1, le=MAX_GPUS_PER_SERVER)] | None = None

    def server_keys(self) -> dict[str, Any]:
        """Those that are given, as the keys of a `ServerEntry`."""
        keys = self.model_dump(include=set(_Inside.model_fields), exclude_none=True)
        return keys | ({"gpus": self.gpus_per_server} if self.gpus_per_server else {})
