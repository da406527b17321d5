from hocket.proto.v1 import controller_pb2 as _controller_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class NodeMessage(_message.Message):
    __slots__ = ("addresses", "nics", "counts", "loads", "traces", "goodbye")
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    LOADS_FIELD_NUMBER: _ClassVar[int]
    TRACES_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    nics: _containers.RepeatedCompositeFieldContainer[NicState]
    counts: bytes
    loads: bytes
    traces: _containers.RepeatedCompositeFieldContainer[TraceResult]
    goodbye: bool
    def __init__(self, addresses: _Optional[_Iterable[str]] = ..., nics: _Optional[_Iterable[_Union[NicState, _Mapping]]] = ..., counts: _Optional[bytes] = ..., loads: _Optional[bytes] = ..., traces: _Optional[_Iterable[_Union[TraceResult, _Mapping]]] = ..., goodbye: bool = ...) -> None: ...

class NicState(_message.Message):
    __slots__ = ("address", "interface", "problem", "is_up", "carrier_changes", "speed_bps", "pcie_bps", "errors", "discards", "ecn_marks", "retransmits", "gpus")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    INTERFACE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    IS_UP_FIELD_NUMBER: _ClassVar[int]
    CARRIER_CHANGES_FIELD_NUMBER: _ClassVar[int]
    SPEED_BPS_FIELD_NUMBER: _ClassVar[int]
    PCIE_BPS_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    DISCARDS_FIELD_NUMBER: _ClassVar[int]
    ECN_MARKS_FIELD_NUMBER: _ClassVar[int]
    RETRANSMITS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    address: str
    interface: str
    problem: str
    is_up: bool
    carrier_changes: int
    speed_bps: float
    pcie_bps: float
    errors: float
    discards: float
    ecn_marks: float
    retransmits: float
    gpus: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, address: _Optional[str] = ..., interface: _Optional[str] = ..., problem: _Optional[str] = ..., is_up: bool = ..., carrier_changes: _Optional[int] = ..., speed_bps: _Optional[float] = ..., pcie_bps: _Optional[float] = ..., errors: _Optional[float] = ..., discards: _Optional[float] = ..., ecn_marks: _Optional[float] = ..., retransmits: _Optional[float] = ..., gpus: _Optional[_Iterable[int]] = ...) -> None: ...

class TraceResult(_message.Message):
    __slots__ = ("id", "routers")
    ID_FIELD_NUMBER: _ClassVar[int]
    ROUTERS_FIELD_NUMBER: _ClassVar[int]
    id: int
    routers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[int] = ..., routers: _Optional[_Iterable[str]] = ...) -> None: ...

class NodeDirective(_message.Message):
    __slots__ = ("terms", "circuits", "closed", "traces")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    CIRCUITS_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    TRACES_FIELD_NUMBER: _ClassVar[int]
    terms: NodeTerms
    circuits: _containers.RepeatedCompositeFieldContainer[EchoCircuit]
    closed: _containers.RepeatedScalarFieldContainer[int]
    traces: _containers.RepeatedCompositeFieldContainer[TraceOrder]
    def __init__(self, terms: _Optional[_Union[NodeTerms, _Mapping]] = ..., circuits: _Optional[_Iterable[_Union[EchoCircuit, _Mapping]]] = ..., closed: _Optional[_Iterable[int]] = ..., traces: _Optional[_Iterable[_Union[TraceOrder, _Mapping]]] = ...) -> None: ...

class NodeTerms(_message.Message):
    __slots__ = ("addresses", "first_port", "dscp", "report_seconds")
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    FIRST_PORT_FIELD_NUMBER: _ClassVar[int]
    DSCP_FIELD_NUMBER: _ClassVar[int]
    REPORT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    first_port: int
    dscp: int
    report_seconds: float
    def __init__(self, addresses: _Optional[_Iterable[str]] = ..., first_port: _Optional[int] = ..., dscp: _Optional[int] = ..., report_seconds: _Optional[float] = ...) -> None: ...

class EchoHeaders(_message.Message):
    __slots__ = ("address", "port", "peer", "peer_port")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    PEER_PORT_FIELD_NUMBER: _ClassVar[int]
    address: str
    port: int
    peer: str
    peer_port: int
    def __init__(self, address: _Optional[str] = ..., port: _Optional[int] = ..., peer: _Optional[str] = ..., peer_port: _Optional[int] = ...) -> None: ...

class EchoCircuit(_message.Message):
    __slots__ = ("leg", "headers", "key", "echoes_per_second", "queue_seconds", "trains_per_second", "train_packets", "slow_bps")
    LEG_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ECHOES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    QUEUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TRAINS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    TRAIN_PACKETS_FIELD_NUMBER: _ClassVar[int]
    SLOW_BPS_FIELD_NUMBER: _ClassVar[int]
    leg: int
    headers: EchoHeaders
    key: int
    echoes_per_second: float
    queue_seconds: float
    trains_per_second: float
    train_packets: int
    slow_bps: float
    def __init__(self, leg: _Optional[int] = ..., headers: _Optional[_Union[EchoHeaders, _Mapping]] = ..., key: _Optional[int] = ..., echoes_per_second: _Optional[float] = ..., queue_seconds: _Optional[float] = ..., trains_per_second: _Optional[float] = ..., train_packets: _Optional[int] = ..., slow_bps: _Optional[float] = ...) -> None: ...

class TraceOrder(_message.Message):
    __slots__ = ("id", "headers", "ttls")
    ID_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    TTLS_FIELD_NUMBER: _ClassVar[int]
    id: int
    headers: EchoHeaders
    ttls: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., headers: _Optional[_Union[EchoHeaders, _Mapping]] = ..., ttls: _Optional[_Iterable[int]] = ...) -> None: ...

class TestFabricRequest(_message.Message):
    __slots__ = ("seconds",)
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    seconds: float
    def __init__(self, seconds: _Optional[float] = ...) -> None: ...

class FabricTest(_message.Message):
    __slots__ = ("incidents", "untested", "links", "links_in_use", "fewest_echoes", "rates_measured", "speeds_read")
    class Untested(_message.Message):
        __slots__ = ("link", "reason")
        LINK_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        link: str
        reason: str
        def __init__(self, link: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...
    INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    UNTESTED_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    LINKS_IN_USE_FIELD_NUMBER: _ClassVar[int]
    FEWEST_ECHOES_FIELD_NUMBER: _ClassVar[int]
    RATES_MEASURED_FIELD_NUMBER: _ClassVar[int]
    SPEEDS_READ_FIELD_NUMBER: _ClassVar[int]
    incidents: _containers.RepeatedCompositeFieldContainer[_controller_pb2.Incident]
    untested: _containers.RepeatedCompositeFieldContainer[FabricTest.Untested]
    links: int
    links_in_use: int
    fewest_echoes: int
    rates_measured: int
    speeds_read: int
    def __init__(self, incidents: _Optional[_Iterable[_Union[_controller_pb2.Incident, _Mapping]]] = ..., untested: _Optional[_Iterable[_Union[FabricTest.Untested, _Mapping]]] = ..., links: _Optional[int] = ..., links_in_use: _Optional[int] = ..., fewest_echoes: _Optional[int] = ..., rates_measured: _Optional[int] = ..., speeds_read: _Optional[int] = ...) -> None: ...
