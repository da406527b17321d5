"""A blocking client for the operator's API. It works in the base install."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hocket.formats.errors import InputError
from hocket.proto.leader import LeaderChannel
from hocket.proto.v1.batch_pb2_grpc import BatchSchedulerStub
from hocket.proto.v1.controller_pb2_grpc import ControllerStub
from hocket.proto.v1.history_pb2_grpc import HistoryStub
from hocket.proto.v1.node_pb2_grpc import PreflightStub
from hocket.proto.v1.operations_pb2_grpc import OperationsStub
from hocket.proto.v1.planner_pb2_grpc import PlannerStub


class Client(
    BatchSchedulerStub, ControllerStub, HistoryStub, OperationsStub, PlannerStub, PreflightStub
):
    def __init__(self, channel: object) -> None:
        BatchSchedulerStub.__init__(self, channel)
        ControllerStub.__init__(self, channel)
        HistoryStub.__init__(self, channel)
        OperationsStub.__init__(self, channel)
        PlannerStub.__init__(self, channel)
        PreflightStub.__init__(self, channel)


@contextmanager
def connect(
    address: str, token: str | None = None, ca_file: Path | None = None
) -> Iterator[Client]:
    """A client whose calls and streams follow the leader. `address` lists replicas with commas."""
    if not (addresses := address.replace(",", " ").split()):
        raise InputError("the controller's address is empty")
    try:
        ca_certificates = Path(ca_file).expanduser().read_bytes() if ca_file else None
    except OSError as error:
        raise InputError(f"{ca_file}: {error.strerror}") from None
    with closing(LeaderChannel(addresses, token, ca_certificates)) as channel:
        yield Client(channel)
