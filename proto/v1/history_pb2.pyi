from hocket.proto.v1 import controller_pb2 as _controller_pb2
from hocket.proto.v1 import operations_pb2 as _operations_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobRun(_message.Message):
    __slots__ = ("job", "gpus", "since", "until", "state", "gpu_hours", "lost_gpu_hours", "stalled_gpu_hours", "unknown_gpu_hours", "worst_slowdown", "worst_at")
    JOB_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    LOST_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    STALLED_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    WORST_SLOWDOWN_FIELD_NUMBER: _ClassVar[int]
    WORST_AT_FIELD_NUMBER: _ClassVar[int]
    job: str
    gpus: int
    since: float
    until: float
    state: str
    gpu_hours: float
    lost_gpu_hours: float
    stalled_gpu_hours: float
    unknown_gpu_hours: float
    worst_slowdown: float
    worst_at: float
    def __init__(self, job: _Optional[str] = ..., gpus: _Optional[int] = ..., since: _Optional[float] = ..., until: _Optional[float] = ..., state: _Optional[str] = ..., gpu_hours: _Optional[float] = ..., lost_gpu_hours: _Optional[float] = ..., stalled_gpu_hours: _Optional[float] = ..., unknown_gpu_hours: _Optional[float] = ..., worst_slowdown: _Optional[float] = ..., worst_at: _Optional[float] = ...) -> None: ...

class ExplainAtRequest(_message.Message):
    __slots__ = ("question", "at")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    question: _operations_pb2.ExplainRequest
    at: float
    def __init__(self, question: _Optional[_Union[_operations_pb2.ExplainRequest, _Mapping]] = ..., at: _Optional[float] = ...) -> None: ...

class PastExplanation(_message.Message):
    __slots__ = ("explanation", "at", "run", "caveat", "hosts", "flows")
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    CAVEAT_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    FLOWS_FIELD_NUMBER: _ClassVar[int]
    explanation: _operations_pb2.Explanation
    at: float
    run: JobRun
    caveat: str
    hosts: _containers.RepeatedScalarFieldContainer[str]
    flows: _containers.RepeatedCompositeFieldContainer[_controller_pb2.FlowState]
    def __init__(self, explanation: _Optional[_Union[_operations_pb2.Explanation, _Mapping]] = ..., at: _Optional[float] = ..., run: _Optional[_Union[JobRun, _Mapping]] = ..., caveat: _Optional[str] = ..., hosts: _Optional[_Iterable[str]] = ..., flows: _Optional[_Iterable[_Union[_controller_pb2.FlowState, _Mapping]]] = ...) -> None: ...

class GetLoadAtRequest(_message.Message):
    __slots__ = ("question", "at")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    question: _operations_pb2.GetLoadRequest
    at: float
    def __init__(self, question: _Optional[_Union[_operations_pb2.GetLoadRequest, _Mapping]] = ..., at: _Optional[float] = ...) -> None: ...

class PastLoad(_message.Message):
    __slots__ = ("load", "at", "since", "until", "caveat")
    LOAD_FIELD_NUMBER: _ClassVar[int]
    AT_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    CAVEAT_FIELD_NUMBER: _ClassVar[int]
    load: _operations_pb2.Load
    at: float
    since: float
    until: float
    caveat: str
    def __init__(self, load: _Optional[_Union[_operations_pb2.Load, _Mapping]] = ..., at: _Optional[float] = ..., since: _Optional[float] = ..., until: _Optional[float] = ..., caveat: _Optional[str] = ...) -> None: ...

class ListRunsRequest(_message.Message):
    __slots__ = ("since", "until", "job", "limit")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    since: float
    until: float
    job: str
    limit: int
    def __init__(self, since: _Optional[float] = ..., until: _Optional[float] = ..., job: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class JobRuns(_message.Message):
    __slots__ = ("runs", "count", "lost_gpu_hours", "kept_since", "kept_until")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    LOST_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    KEPT_SINCE_FIELD_NUMBER: _ClassVar[int]
    KEPT_UNTIL_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[JobRun]
    count: int
    lost_gpu_hours: float
    kept_since: float
    kept_until: float
    def __init__(self, runs: _Optional[_Iterable[_Union[JobRun, _Mapping]]] = ..., count: _Optional[int] = ..., lost_gpu_hours: _Optional[float] = ..., kept_since: _Optional[float] = ..., kept_until: _Optional[float] = ...) -> None: ...

class ListEventsRequest(_message.Message):
    __slots__ = ("since", "until", "job", "place", "limit")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    since: float
    until: float
    job: str
    place: _containers.RepeatedScalarFieldContainer[str]
    limit: int
    def __init__(self, since: _Optional[float] = ..., until: _Optional[float] = ..., job: _Optional[str] = ..., place: _Optional[_Iterable[str]] = ..., limit: _Optional[int] = ...) -> None: ...

class PastEvents(_message.Message):
    __slots__ = ("events", "more")
    class Move(_message.Message):
        __slots__ = ("src", "dst", "before", "after")
        SRC_FIELD_NUMBER: _ClassVar[int]
        DST_FIELD_NUMBER: _ClassVar[int]
        BEFORE_FIELD_NUMBER: _ClassVar[int]
        AFTER_FIELD_NUMBER: _ClassVar[int]
        src: str
        dst: str
        before: _containers.RepeatedCompositeFieldContainer[_controller_pb2.FlowState.Path]
        after: _containers.RepeatedCompositeFieldContainer[_controller_pb2.FlowState.Path]
        def __init__(self, src: _Optional[str] = ..., dst: _Optional[str] = ..., before: _Optional[_Iterable[_Union[_controller_pb2.FlowState.Path, _Mapping]]] = ..., after: _Optional[_Iterable[_Union[_controller_pb2.FlowState.Path, _Mapping]]] = ...) -> None: ...
    class Event(_message.Message):
        __slots__ = ("at", "kind", "summary", "job", "link", "moves", "move_count")
        AT_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        JOB_FIELD_NUMBER: _ClassVar[int]
        LINK_FIELD_NUMBER: _ClassVar[int]
        MOVES_FIELD_NUMBER: _ClassVar[int]
        MOVE_COUNT_FIELD_NUMBER: _ClassVar[int]
        at: float
        kind: str
        summary: str
        job: str
        link: _containers.RepeatedScalarFieldContainer[str]
        moves: _containers.RepeatedCompositeFieldContainer[PastEvents.Move]
        move_count: int
        def __init__(self, at: _Optional[float] = ..., kind: _Optional[str] = ..., summary: _Optional[str] = ..., job: _Optional[str] = ..., link: _Optional[_Iterable[str]] = ..., moves: _Optional[_Iterable[_Union[PastEvents.Move, _Mapping]]] = ..., move_count: _Optional[int] = ...) -> None: ...
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[PastEvents.Event]
    more: bool
    def __init__(self, events: _Optional[_Iterable[_Union[PastEvents.Event, _Mapping]]] = ..., more: bool = ...) -> None: ...

class ListIncidentsRequest(_message.Message):
    __slots__ = ("since", "until", "job", "place", "limit")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    since: float
    until: float
    job: str
    place: _containers.RepeatedScalarFieldContainer[str]
    limit: int
    def __init__(self, since: _Optional[float] = ..., until: _Optional[float] = ..., job: _Optional[str] = ..., place: _Optional[_Iterable[str]] = ..., limit: _Optional[int] = ...) -> None: ...

class PastIncidents(_message.Message):
    __slots__ = ("incidents", "more")
    class Report(_message.Message):
        __slots__ = ("incident", "until", "state")
        INCIDENT_FIELD_NUMBER: _ClassVar[int]
        UNTIL_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        incident: _controller_pb2.Incident
        until: float
        state: str
        def __init__(self, incident: _Optional[_Union[_controller_pb2.Incident, _Mapping]] = ..., until: _Optional[float] = ..., state: _Optional[str] = ...) -> None: ...
    INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    incidents: _containers.RepeatedCompositeFieldContainer[PastIncidents.Report]
    more: bool
    def __init__(self, incidents: _Optional[_Iterable[_Union[PastIncidents.Report, _Mapping]]] = ..., more: bool = ...) -> None: ...
