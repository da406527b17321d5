from hocket.proto.v1 import profile_pb2 as _profile_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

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
    __slots__ = ("job", "rank", "ranks", "address", "steering", "can_pace")
    JOB_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STEERING_FIELD_NUMBER: _ClassVar[int]
    CAN_PACE_FIELD_NUMBER: _ClassVar[int]
    job: str
    rank: int
    ranks: int
    address: str
    steering: _profile_pb2.Steering
    can_pace: bool
    def __init__(self, job: _Optional[str] = ..., rank: _Optional[int] = ..., ranks: _Optional[int] = ..., address: _Optional[str] = ..., steering: _Optional[_Union[_profile_pb2.Steering, str]] = ..., can_pace: bool = ...) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Batch(_message.Message):
    __slots__ = ("steps", "patterns", "backend", "life", "device_timed")
    STEPS_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    LIFE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_TIMED_FIELD_NUMBER: _ClassVar[int]
    steps: _containers.RepeatedCompositeFieldContainer[StepReport]
    patterns: _containers.RepeatedCompositeFieldContainer[Pattern]
    backend: _profile_pb2.Backend
    life: int
    device_timed: bool
    def __init__(self, steps: _Optional[_Iterable[_Union[StepReport, _Mapping]]] = ..., patterns: _Optional[_Iterable[_Union[Pattern, _Mapping]]] = ..., backend: _Optional[_Union[_profile_pb2.Backend, str]] = ..., life: _Optional[int] = ..., device_timed: bool = ...) -> None: ...

class Pattern(_message.Message):
    __slots__ = ("kinds", "group_indexes", "groups")
    KINDS_FIELD_NUMBER: _ClassVar[int]
    GROUP_INDEXES_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    kinds: _containers.RepeatedScalarFieldContainer[_profile_pb2.CollectiveKind]
    group_indexes: _containers.RepeatedScalarFieldContainer[int]
    groups: _containers.RepeatedCompositeFieldContainer[RankRuns]
    def __init__(self, kinds: _Optional[_Iterable[_Union[_profile_pb2.CollectiveKind, str]]] = ..., group_indexes: _Optional[_Iterable[int]] = ..., groups: _Optional[_Iterable[_Union[RankRuns, _Mapping]]] = ...) -> None: ...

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
    __slots__ = ("step", "pattern_index", "seconds", "compute_seconds", "overlap_seconds", "size_bytes")
    STEP_FIELD_NUMBER: _ClassVar[int]
    PATTERN_INDEX_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    step: int
    pattern_index: int
    seconds: float
    compute_seconds: _containers.RepeatedScalarFieldContainer[float]
    overlap_seconds: _containers.RepeatedScalarFieldContainer[float]
    size_bytes: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, step: _Optional[int] = ..., pattern_index: _Optional[int] = ..., seconds: _Optional[float] = ..., compute_seconds: _Optional[_Iterable[float]] = ..., overlap_seconds: _Optional[_Iterable[float]] = ..., size_bytes: _Optional[_Iterable[float]] = ...) -> None: ...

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
