from hocket.proto.v1 import agent_pb2 as _agent_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ProberMessage(_message.Message):
    __slots__ = ("hello", "request", "opened", "closed", "result", "rank", "moved")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    hello: ProberHello
    request: PortRequest
    opened: PortRequest
    closed: _agent_pb2.Connection
    result: ProbeResult
    rank: RankHint
    moved: Move
    def __init__(self, hello: _Optional[_Union[ProberHello, _Mapping]] = ..., request: _Optional[_Union[PortRequest, _Mapping]] = ..., opened: _Optional[_Union[PortRequest, _Mapping]] = ..., closed: _Optional[_Union[_agent_pb2.Connection, _Mapping]] = ..., result: _Optional[_Union[ProbeResult, _Mapping]] = ..., rank: _Optional[_Union[RankHint, _Mapping]] = ..., moved: _Optional[_Union[Move, _Mapping]] = ...) -> None: ...

class ProberHello(_message.Message):
    __slots__ = ("job", "addresses", "raw_sockets", "tcp_ports")
    JOB_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    RAW_SOCKETS_FIELD_NUMBER: _ClassVar[int]
    TCP_PORTS_FIELD_NUMBER: _ClassVar[int]
    job: str
    addresses: _containers.RepeatedScalarFieldContainer[str]
    raw_sockets: bool
    tcp_ports: _containers.RepeatedCompositeFieldContainer[PortRange]
    def __init__(self, job: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., raw_sockets: bool = ..., tcp_ports: _Optional[_Iterable[_Union[PortRange, _Mapping]]] = ...) -> None: ...

class PortRange(_message.Message):
    __slots__ = ("first", "last")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    first: int
    last: int
    def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ...) -> None: ...

class RankHint(_message.Message):
    __slots__ = ("rank", "ranks")
    RANK_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    rank: int
    ranks: int
    def __init__(self, rank: _Optional[int] = ..., ranks: _Optional[int] = ...) -> None: ...

class PortRequest(_message.Message):
    __slots__ = ("id", "connection", "movable", "wait_seconds", "bond_ports", "framing", "light")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    MOVABLE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BOND_PORTS_FIELD_NUMBER: _ClassVar[int]
    FRAMING_FIELD_NUMBER: _ClassVar[int]
    LIGHT_FIELD_NUMBER: _ClassVar[int]
    id: int
    connection: _agent_pb2.Connection
    movable: bool
    wait_seconds: float
    bond_ports: int
    framing: Framing
    light: bool
    def __init__(self, id: _Optional[int] = ..., connection: _Optional[_Union[_agent_pb2.Connection, _Mapping]] = ..., movable: bool = ..., wait_seconds: _Optional[float] = ..., bond_ports: _Optional[int] = ..., framing: _Optional[_Union[Framing, _Mapping]] = ..., light: bool = ...) -> None: ...

class Move(_message.Message):
    __slots__ = ("connection", "source_port", "cause")
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_PORT_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    connection: _agent_pb2.Connection
    source_port: int
    cause: str
    def __init__(self, connection: _Optional[_Union[_agent_pb2.Connection, _Mapping]] = ..., source_port: _Optional[int] = ..., cause: _Optional[str] = ...) -> None: ...

class Framing(_message.Message):
    __slots__ = ("device", "traffic_class", "queue_pair")
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    TRAFFIC_CLASS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PAIR_FIELD_NUMBER: _ClassVar[int]
    device: str
    traffic_class: int
    queue_pair: int
    def __init__(self, device: _Optional[str] = ..., traffic_class: _Optional[int] = ..., queue_pair: _Optional[int] = ...) -> None: ...

class ProbeResult(_message.Message):
    __slots__ = ("id", "outcome", "router")
    class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        OUTCOME_UNSPECIFIED: _ClassVar[ProbeResult.Outcome]
        OUTCOME_EXPIRED: _ClassVar[ProbeResult.Outcome]
        OUTCOME_PORT_IN_USE: _ClassVar[ProbeResult.Outcome]
        OUTCOME_ARRIVED: _ClassVar[ProbeResult.Outcome]
    OUTCOME_UNSPECIFIED: ProbeResult.Outcome
    OUTCOME_EXPIRED: ProbeResult.Outcome
    OUTCOME_PORT_IN_USE: ProbeResult.Outcome
    OUTCOME_ARRIVED: ProbeResult.Outcome
    ID_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    ROUTER_FIELD_NUMBER: _ClassVar[int]
    id: int
    outcome: ProbeResult.Outcome
    router: str
    def __init__(self, id: _Optional[int] = ..., outcome: _Optional[_Union[ProbeResult.Outcome, str]] = ..., router: _Optional[str] = ...) -> None: ...

class ProberDirective(_message.Message):
    __slots__ = ("terms", "probe", "reply", "reopen", "move")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    REOPEN_FIELD_NUMBER: _ClassVar[int]
    MOVE_FIELD_NUMBER: _ClassVar[int]
    terms: ProbingTerms
    probe: Probe
    reply: PortReply
    reopen: str
    move: Move
    def __init__(self, terms: _Optional[_Union[ProbingTerms, _Mapping]] = ..., probe: _Optional[_Union[Probe, _Mapping]] = ..., reply: _Optional[_Union[PortReply, _Mapping]] = ..., reopen: _Optional[str] = ..., move: _Optional[_Union[Move, _Mapping]] = ...) -> None: ...

class ProbingTerms(_message.Message):
    __slots__ = ("probes", "steers", "wait_seconds")
    PROBES_FIELD_NUMBER: _ClassVar[int]
    STEERS_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    probes: bool
    steers: bool
    wait_seconds: float
    def __init__(self, probes: bool = ..., steers: bool = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class Probe(_message.Message):
    __slots__ = ("id", "connection", "ttl", "raw", "framing")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    FRAMING_FIELD_NUMBER: _ClassVar[int]
    id: int
    connection: _agent_pb2.Connection
    ttl: int
    raw: bool
    framing: Framing
    def __init__(self, id: _Optional[int] = ..., connection: _Optional[_Union[_agent_pb2.Connection, _Mapping]] = ..., ttl: _Optional[int] = ..., raw: bool = ..., framing: _Optional[_Union[Framing, _Mapping]] = ...) -> None: ...

class PortReply(_message.Message):
    __slots__ = ("id", "source_ports", "cause")
    ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_PORTS_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    id: int
    source_ports: _containers.RepeatedScalarFieldContainer[int]
    cause: str
    def __init__(self, id: _Optional[int] = ..., source_ports: _Optional[_Iterable[int]] = ..., cause: _Optional[str] = ...) -> None: ...
