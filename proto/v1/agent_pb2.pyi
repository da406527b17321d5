from hocket.proto.v1 import profile_pb2 as _profile_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Departure(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DEPARTURE_UNSPECIFIED: _ClassVar[Departure]
    DEPARTURE_FINISHED: _ClassVar[Departure]
    DEPARTURE_LOST: _ClassVar[Departure]

class Transport(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TRANSPORT_UNSPECIFIED: _ClassVar[Transport]
    TRANSPORT_TCP: _ClassVar[Transport]
    TRANSPORT_ROCE: _ClassVar[Transport]
DEPARTURE_UNSPECIFIED: Departure
DEPARTURE_FINISHED: Departure
DEPARTURE_LOST: Departure
TRANSPORT_UNSPECIFIED: Transport
TRANSPORT_TCP: Transport
TRANSPORT_ROCE: Transport

class RelayMessage(_message.Message):
    __slots__ = ("sequence", "sent_seconds", "ranks", "address_request")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SENT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_REQUEST_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    sent_seconds: float
    ranks: _containers.RepeatedCompositeFieldContainer[RankMessage]
    address_request: AddressRequest
    def __init__(self, sequence: _Optional[int] = ..., sent_seconds: _Optional[float] = ..., ranks: _Optional[_Iterable[_Union[RankMessage, _Mapping]]] = ..., address_request: _Optional[_Union[AddressRequest, _Mapping]] = ...) -> None: ...

class RankMessage(_message.Message):
    __slots__ = ("attachment", "token", "hello", "closed", "opened", "batch", "standstill", "failure", "departure")
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    STANDSTILL_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    DEPARTURE_FIELD_NUMBER: _ClassVar[int]
    attachment: int
    token: str
    hello: Hello
    closed: _containers.RepeatedCompositeFieldContainer[Connection]
    opened: _containers.RepeatedCompositeFieldContainer[Connection]
    batch: Batch
    standstill: Standstill
    failure: Failure
    departure: Departure
    def __init__(self, attachment: _Optional[int] = ..., token: _Optional[str] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., closed: _Optional[_Iterable[_Union[Connection, _Mapping]]] = ..., opened: _Optional[_Iterable[_Union[Connection, _Mapping]]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., standstill: _Optional[_Union[Standstill, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., departure: _Optional[_Union[Departure, str]] = ...) -> None: ...

class Standstill(_message.Message):
    __slots__ = ("seconds", "freeze", "groups", "calls", "stack", "is_busy", "on_device", "is_vague", "ras_unresponsive", "ras_behind")
    class Freeze(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FREEZE_UNSPECIFIED: _ClassVar[Standstill.Freeze]
        FREEZE_STOPPED: _ClassVar[Standstill.Freeze]
        FREEZE_UNRESPONSIVE: _ClassVar[Standstill.Freeze]
    FREEZE_UNSPECIFIED: Standstill.Freeze
    FREEZE_STOPPED: Standstill.Freeze
    FREEZE_UNRESPONSIVE: Standstill.Freeze
    class Group(_message.Message):
        __slots__ = ("name", "ranks", "entered")
        NAME_FIELD_NUMBER: _ClassVar[int]
        RANKS_FIELD_NUMBER: _ClassVar[int]
        ENTERED_FIELD_NUMBER: _ClassVar[int]
        name: str
        ranks: RankRuns
        entered: int
        def __init__(self, name: _Optional[str] = ..., ranks: _Optional[_Union[RankRuns, _Mapping]] = ..., entered: _Optional[int] = ...) -> None: ...
    class Call(_message.Message):
        __slots__ = ("group_index", "sequence", "name", "peer", "size_bytes", "is_started", "is_finished")
        GROUP_INDEX_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        PEER_FIELD_NUMBER: _ClassVar[int]
        SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
        IS_STARTED_FIELD_NUMBER: _ClassVar[int]
        IS_FINISHED_FIELD_NUMBER: _ClassVar[int]
        group_index: int
        sequence: int
        name: str
        peer: int
        size_bytes: int
        is_started: bool
        is_finished: bool
        def __init__(self, group_index: _Optional[int] = ..., sequence: _Optional[int] = ..., name: _Optional[str] = ..., peer: _Optional[int] = ..., size_bytes: _Optional[int] = ..., is_started: bool = ..., is_finished: bool = ...) -> None: ...
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    FREEZE_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    IS_BUSY_FIELD_NUMBER: _ClassVar[int]
    ON_DEVICE_FIELD_NUMBER: _ClassVar[int]
    IS_VAGUE_FIELD_NUMBER: _ClassVar[int]
    RAS_UNRESPONSIVE_FIELD_NUMBER: _ClassVar[int]
    RAS_BEHIND_FIELD_NUMBER: _ClassVar[int]
    seconds: float
    freeze: Standstill.Freeze
    groups: _containers.RepeatedCompositeFieldContainer[Standstill.Group]
    calls: _containers.RepeatedCompositeFieldContainer[Standstill.Call]
    stack: _containers.RepeatedScalarFieldContainer[str]
    is_busy: bool
    on_device: bool
    is_vague: bool
    ras_unresponsive: _containers.RepeatedScalarFieldContainer[int]
    ras_behind: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, seconds: _Optional[float] = ..., freeze: _Optional[_Union[Standstill.Freeze, str]] = ..., groups: _Optional[_Iterable[_Union[Standstill.Group, _Mapping]]] = ..., calls: _Optional[_Iterable[_Union[Standstill.Call, _Mapping]]] = ..., stack: _Optional[_Iterable[str]] = ..., is_busy: bool = ..., on_device: bool = ..., is_vague: bool = ..., ras_unresponsive: _Optional[_Iterable[int]] = ..., ras_behind: _Optional[_Iterable[int]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("seconds_ago", "error", "signal", "stack")
    SECONDS_AGO_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    seconds_ago: float
    error: str
    signal: int
    stack: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, seconds_ago: _Optional[float] = ..., error: _Optional[str] = ..., signal: _Optional[int] = ..., stack: _Optional[_Iterable[str]] = ...) -> None: ...

class Connection(_message.Message):
    __slots__ = ("transport", "source", "destination", "source_port", "destination_port")
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_PORT_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_PORT_FIELD_NUMBER: _ClassVar[int]
    transport: Transport
    source: str
    destination: str
    source_port: int
    destination_port: int
    def __init__(self, transport: _Optional[_Union[Transport, str]] = ..., source: _Optional[str] = ..., destination: _Optional[str] = ..., source_port: _Optional[int] = ..., destination_port: _Optional[int] = ...) -> None: ...

class AddressRequest(_message.Message):
    __slots__ = ("job", "token")
    JOB_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    job: str
    token: str
    def __init__(self, job: _Optional[str] = ..., token: _Optional[str] = ...) -> None: ...

class RelayDirective(_message.Message):
    __slots__ = ("acknowledged", "echoed_seconds", "controller_seconds", "ranks", "fabric_addresses")
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    ECHOED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CONTROLLER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    FABRIC_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    acknowledged: int
    echoed_seconds: float
    controller_seconds: float
    ranks: _containers.RepeatedCompositeFieldContainer[RankDirective]
    fabric_addresses: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, acknowledged: _Optional[int] = ..., echoed_seconds: _Optional[float] = ..., controller_seconds: _Optional[float] = ..., ranks: _Optional[_Iterable[_Union[RankDirective, _Mapping]]] = ..., fabric_addresses: _Optional[_Iterable[int]] = ...) -> None: ...

class RankDirective(_message.Message):
    __slots__ = ("attachment", "orders", "refusal")
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    attachment: int
    orders: Orders
    refusal: Refusal
    def __init__(self, attachment: _Optional[int] = ..., orders: _Optional[_Union[Orders, _Mapping]] = ..., refusal: _Optional[_Union[Refusal, _Mapping]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("code", "details")
    CODE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    code: int
    details: str
    def __init__(self, code: _Optional[int] = ..., details: _Optional[str] = ...) -> None: ...

class AgentMessage(_message.Message):
    __slots__ = ("sequence", "sent_seconds", "hello", "batch", "goodbye")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SENT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    sent_seconds: float
    hello: Hello
    batch: Batch
    goodbye: Goodbye
    def __init__(self, sequence: _Optional[int] = ..., sent_seconds: _Optional[float] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("job", "rank", "ranks", "address", "steering", "can_pace", "nics", "gpu", "host_name", "run", "life", "reports_connections", "series", "queue_pairs", "node")
    JOB_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STEERING_FIELD_NUMBER: _ClassVar[int]
    CAN_PACE_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    HOST_NAME_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    LIFE_FIELD_NUMBER: _ClassVar[int]
    REPORTS_CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PAIRS_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    job: str
    rank: int
    ranks: int
    address: str
    steering: _profile_pb2.Steering
    can_pace: bool
    nics: _containers.RepeatedScalarFieldContainer[str]
    gpu: int
    host_name: str
    run: Run
    life: int
    reports_connections: bool
    series: str
    queue_pairs: int
    node: str
    def __init__(self, job: _Optional[str] = ..., rank: _Optional[int] = ..., ranks: _Optional[int] = ..., address: _Optional[str] = ..., steering: _Optional[_Union[_profile_pb2.Steering, str]] = ..., can_pace: bool = ..., nics: _Optional[_Iterable[str]] = ..., gpu: _Optional[int] = ..., host_name: _Optional[str] = ..., run: _Optional[_Union[Run, _Mapping]] = ..., life: _Optional[int] = ..., reports_connections: bool = ..., series: _Optional[str] = ..., queue_pairs: _Optional[int] = ..., node: _Optional[str] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("scheduler_job", "rendezvous")
    SCHEDULER_JOB_FIELD_NUMBER: _ClassVar[int]
    RENDEZVOUS_FIELD_NUMBER: _ClassVar[int]
    scheduler_job: str
    rendezvous: str
    def __init__(self, scheduler_job: _Optional[str] = ..., rendezvous: _Optional[str] = ...) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Batch(_message.Message):
    __slots__ = ("steps", "patterns", "backend", "life", "device_timed", "nccl", "blind_spots")
    class NcclEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STEPS_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    LIFE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_TIMED_FIELD_NUMBER: _ClassVar[int]
    NCCL_FIELD_NUMBER: _ClassVar[int]
    BLIND_SPOTS_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[StepReport]
    patterns: _containers.RepeatedCompositeFieldContainer[Pattern]
    backend: _profile_pb2.Backend
    life: int
    device_timed: bool
    nccl: _containers.ScalarMap[str, str]
    blind_spots: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, steps: _Optional[_Iterable[_Union[StepReport, _Mapping]]] = ..., patterns: _Optional[_Iterable[_Union[Pattern, _Mapping]]] = ..., backend: _Optional[_Union[_profile_pb2.Backend, str]] = ..., life: _Optional[int] = ..., device_timed: bool = ..., nccl: _Optional[_Mapping[str, str]] = ..., blind_spots: _Optional[_Iterable[str]] = ...) -> None: ...

class Pattern(_message.Message):
    __slots__ = ("kinds", "group_indexes", "groups", "scaled")
    KINDS_FIELD_NUMBER: _ClassVar[int]
    GROUP_INDEXES_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    SCALED_FIELD_NUMBER: _ClassVar[int]
    kinds: _containers.RepeatedScalarFieldContainer[_profile_pb2.CollectiveKind]
    group_indexes: _containers.RepeatedScalarFieldContainer[int]
    groups: _containers.RepeatedCompositeFieldContainer[RankRuns]
    scaled: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, kinds: _Optional[_Iterable[_Union[_profile_pb2.CollectiveKind, str]]] = ..., group_indexes: _Optional[_Iterable[int]] = ..., groups: _Optional[_Iterable[_Union[RankRuns, _Mapping]]] = ..., scaled: _Optional[_Iterable[int]] = ...) -> None: ...

class RankRuns(_message.Message):
    __slots__ = ("runs",)
    class Run(_message.Message):
        __slots__ = ("first", "count", "stride")
        FIRST_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        STRIDE_FIELD_NUMBER: _ClassVar[int]
        first: int
        count: int
        stride: int
        def __init__(self, first: _Optional[int] = ..., count: _Optional[int] = ..., stride: _Optional[int] = ...) -> None: ...
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[RankRuns.Run]
    def __init__(self, runs: _Optional[_Iterable[_Union[RankRuns.Run, _Mapping]]] = ...) -> None: ...

class StepReport(_message.Message):
    __slots__ = ("step", "pattern_index", "seconds", "compute_seconds", "overlap_seconds", "size_bytes", "calls", "largest_bytes", "length_only")
    STEP_FIELD_NUMBER: _ClassVar[int]
    PATTERN_INDEX_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    LARGEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    LENGTH_ONLY_FIELD_NUMBER: _ClassVar[int]
    step: int
    pattern_index: int
    seconds: float
    compute_seconds: _containers.RepeatedScalarFieldContainer[float]
    overlap_seconds: _containers.RepeatedScalarFieldContainer[float]
    size_bytes: _containers.RepeatedScalarFieldContainer[float]
    calls: _containers.RepeatedScalarFieldContainer[int]
    largest_bytes: _containers.RepeatedScalarFieldContainer[float]
    length_only: bool
    def __init__(self, step: _Optional[int] = ..., pattern_index: _Optional[int] = ..., seconds: _Optional[float] = ..., compute_seconds: _Optional[_Iterable[float]] = ..., overlap_seconds: _Optional[_Iterable[float]] = ..., size_bytes: _Optional[_Iterable[float]] = ..., calls: _Optional[_Iterable[int]] = ..., largest_bytes: _Optional[_Iterable[float]] = ..., length_only: bool = ...) -> None: ...

class Directive(_message.Message):
    __slots__ = ("acknowledged", "echoed_seconds", "controller_seconds", "orders")
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    ECHOED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CONTROLLER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    acknowledged: int
    echoed_seconds: float
    controller_seconds: float
    orders: Orders
    def __init__(self, acknowledged: _Optional[int] = ..., echoed_seconds: _Optional[float] = ..., controller_seconds: _Optional[float] = ..., orders: _Optional[_Union[Orders, _Mapping]] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("slot", "peers")
    SLOT_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    slot: Slot
    peers: _containers.RepeatedCompositeFieldContainer[PeerPorts]
    def __init__(self, slot: _Optional[_Union[Slot, _Mapping]] = ..., peers: _Optional[_Iterable[_Union[PeerPorts, _Mapping]]] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("period_seconds", "offset_seconds")
    PERIOD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OFFSET_SECONDS_FIELD_NUMBER: _ClassVar[int]
    period_seconds: float
    offset_seconds: float
    def __init__(self, period_seconds: _Optional[float] = ..., offset_seconds: _Optional[float] = ...) -> None: ...

class PeerPorts(_message.Message):
    __slots__ = ("address", "classes")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    address: str
    classes: _containers.RepeatedCompositeFieldContainer[PortClass]
    def __init__(self, address: _Optional[str] = ..., classes: _Optional[_Iterable[_Union[PortClass, _Mapping]]] = ...) -> None: ...

class PortClass(_message.Message):
    __slots__ = ("value", "mask", "connections")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    value: int
    mask: int
    connections: int
    def __init__(self, value: _Optional[int] = ..., mask: _Optional[int] = ..., connections: _Optional[int] = ...) -> None: ...
