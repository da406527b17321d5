from hocket.proto.v1 import controller_pb2 as _controller_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ExplainRequest(_message.Message):
    __slots__ = ("job", "src", "dst")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SRC_FIELD_NUMBER: _ClassVar[int]
    DST_FIELD_NUMBER: _ClassVar[int]
    job: str
    src: str
    dst: str
    def __init__(self, job: _Optional[str] = ..., src: _Optional[str] = ..., dst: _Optional[str] = ...) -> None: ...

class Explanation(_message.Message):
    __slots__ = ("measured_seconds", "predicted_seconds", "ideal_seconds", "findings", "candidates", "options")
    class Finding(_message.Message):
        __slots__ = ("cause", "cost_seconds", "summary", "link", "neighbour", "phase", "rank")
        CAUSE_FIELD_NUMBER: _ClassVar[int]
        COST_SECONDS_FIELD_NUMBER: _ClassVar[int]
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        LINK_FIELD_NUMBER: _ClassVar[int]
        NEIGHBOUR_FIELD_NUMBER: _ClassVar[int]
        PHASE_FIELD_NUMBER: _ClassVar[int]
        RANK_FIELD_NUMBER: _ClassVar[int]
        cause: str
        cost_seconds: float
        summary: str
        link: _containers.RepeatedScalarFieldContainer[str]
        neighbour: str
        phase: int
        rank: int
        def __init__(self, cause: _Optional[str] = ..., cost_seconds: _Optional[float] = ..., summary: _Optional[str] = ..., link: _Optional[_Iterable[str]] = ..., neighbour: _Optional[str] = ..., phase: _Optional[int] = ..., rank: _Optional[int] = ...) -> None: ...
    class Option(_message.Message):
        __slots__ = ("paths", "seconds")
        class SecondsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        PATHS_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        paths: _containers.RepeatedCompositeFieldContainer[_controller_pb2.FlowState.Path]
        seconds: _containers.ScalarMap[str, float]
        def __init__(self, paths: _Optional[_Iterable[_Union[_controller_pb2.FlowState.Path, _Mapping]]] = ..., seconds: _Optional[_Mapping[str, float]] = ...) -> None: ...
    MEASURED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PREDICTED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    measured_seconds: float
    predicted_seconds: float
    ideal_seconds: float
    findings: _containers.RepeatedCompositeFieldContainer[Explanation.Finding]
    candidates: int
    options: _containers.RepeatedCompositeFieldContainer[Explanation.Option]
    def __init__(self, measured_seconds: _Optional[float] = ..., predicted_seconds: _Optional[float] = ..., ideal_seconds: _Optional[float] = ..., findings: _Optional[_Iterable[_Union[Explanation.Finding, _Mapping]]] = ..., candidates: _Optional[int] = ..., options: _Optional[_Iterable[_Union[Explanation.Option, _Mapping]]] = ...) -> None: ...

class TraceRequest(_message.Message):
    __slots__ = ("src", "dst", "udp", "source_port", "destination_port")
    SRC_FIELD_NUMBER: _ClassVar[int]
    DST_FIELD_NUMBER: _ClassVar[int]
    UDP_FIELD_NUMBER: _ClassVar[int]
    SOURCE_PORT_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_PORT_FIELD_NUMBER: _ClassVar[int]
    src: str
    dst: str
    udp: bool
    source_port: int
    destination_port: int
    def __init__(self, src: _Optional[str] = ..., dst: _Optional[str] = ..., udp: bool = ..., source_port: _Optional[int] = ..., destination_port: _Optional[int] = ...) -> None: ...

class TraceReply(_message.Message):
    __slots__ = ("journeys",)
    class Journey(_message.Message):
        __slots__ = ("ending", "path", "rules")
        ENDING_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        RULES_FIELD_NUMBER: _ClassVar[int]
        ending: str
        path: _controller_pb2.FlowState.Path
        rules: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, ending: _Optional[str] = ..., path: _Optional[_Union[_controller_pb2.FlowState.Path, _Mapping]] = ..., rules: _Optional[_Iterable[str]] = ...) -> None: ...
    JOURNEYS_FIELD_NUMBER: _ClassVar[int]
    journeys: _containers.RepeatedCompositeFieldContainer[TraceReply.Journey]
    def __init__(self, journeys: _Optional[_Iterable[_Union[TraceReply.Journey, _Mapping]]] = ...) -> None: ...

class GetLoadRequest(_message.Message):
    __slots__ = ("place",)
    PLACE_FIELD_NUMBER: _ClassVar[int]
    place: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, place: _Optional[_Iterable[str]] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("channels", "unmeasured_channels")
    class Channel(_message.Message):
        __slots__ = ("src", "src_port", "dst", "rate_bps", "measured_bps", "predicted_bps", "background_bps", "slow_bps", "jobs", "unmeasured", "predicted_bps_by_job", "out_of_use", "events_per_second")
        class PredictedBpsByJobEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        class EventsPerSecondEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        SRC_FIELD_NUMBER: _ClassVar[int]
        SRC_PORT_FIELD_NUMBER: _ClassVar[int]
        DST_FIELD_NUMBER: _ClassVar[int]
        RATE_BPS_FIELD_NUMBER: _ClassVar[int]
        MEASURED_BPS_FIELD_NUMBER: _ClassVar[int]
        PREDICTED_BPS_FIELD_NUMBER: _ClassVar[int]
        BACKGROUND_BPS_FIELD_NUMBER: _ClassVar[int]
        SLOW_BPS_FIELD_NUMBER: _ClassVar[int]
        JOBS_FIELD_NUMBER: _ClassVar[int]
        UNMEASURED_FIELD_NUMBER: _ClassVar[int]
        PREDICTED_BPS_BY_JOB_FIELD_NUMBER: _ClassVar[int]
        OUT_OF_USE_FIELD_NUMBER: _ClassVar[int]
        EVENTS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
        src: str
        src_port: int
        dst: str
        rate_bps: float
        measured_bps: float
        predicted_bps: float
        background_bps: float
        slow_bps: float
        jobs: _containers.RepeatedScalarFieldContainer[str]
        unmeasured: bool
        predicted_bps_by_job: _containers.ScalarMap[str, float]
        out_of_use: str
        events_per_second: _containers.ScalarMap[str, float]
        def __init__(self, src: _Optional[str] = ..., src_port: _Optional[int] = ..., dst: _Optional[str] = ..., rate_bps: _Optional[float] = ..., measured_bps: _Optional[float] = ..., predicted_bps: _Optional[float] = ..., background_bps: _Optional[float] = ..., slow_bps: _Optional[float] = ..., jobs: _Optional[_Iterable[str]] = ..., unmeasured: bool = ..., predicted_bps_by_job: _Optional[_Mapping[str, float]] = ..., out_of_use: _Optional[str] = ..., events_per_second: _Optional[_Mapping[str, float]] = ...) -> None: ...
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    UNMEASURED_CHANNELS_FIELD_NUMBER: _ClassVar[int]
    channels: _containers.RepeatedCompositeFieldContainer[Load.Channel]
    unmeasured_channels: int
    def __init__(self, channels: _Optional[_Iterable[_Union[Load.Channel, _Mapping]]] = ..., unmeasured_channels: _Optional[int] = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ("target", "preview", "wait_seconds")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    target: _containers.RepeatedScalarFieldContainer[str]
    preview: bool
    wait_seconds: float
    def __init__(self, target: _Optional[_Iterable[str]] = ..., preview: bool = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class DrainReply(_message.Message):
    __slots__ = ("receipt", "links", "effects", "hosts", "switches", "jobs")
    class Effect(_message.Message):
        __slots__ = ("job", "flows_moved", "before_seconds", "after_seconds", "slowdown_before", "slowdown_after", "hosts_named", "unmodelled")
        JOB_FIELD_NUMBER: _ClassVar[int]
        FLOWS_MOVED_FIELD_NUMBER: _ClassVar[int]
        BEFORE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        AFTER_SECONDS_FIELD_NUMBER: _ClassVar[int]
        SLOWDOWN_BEFORE_FIELD_NUMBER: _ClassVar[int]
        SLOWDOWN_AFTER_FIELD_NUMBER: _ClassVar[int]
        HOSTS_NAMED_FIELD_NUMBER: _ClassVar[int]
        UNMODELLED_FIELD_NUMBER: _ClassVar[int]
        job: str
        flows_moved: int
        before_seconds: float
        after_seconds: float
        slowdown_before: float
        slowdown_after: float
        hosts_named: int
        unmodelled: bool
        def __init__(self, job: _Optional[str] = ..., flows_moved: _Optional[int] = ..., before_seconds: _Optional[float] = ..., after_seconds: _Optional[float] = ..., slowdown_before: _Optional[float] = ..., slowdown_after: _Optional[float] = ..., hosts_named: _Optional[int] = ..., unmodelled: bool = ...) -> None: ...
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    EFFECTS_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    SWITCHES_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    receipt: _controller_pb2.Receipt
    links: int
    effects: _containers.RepeatedCompositeFieldContainer[DrainReply.Effect]
    hosts: _containers.RepeatedScalarFieldContainer[str]
    switches: _containers.RepeatedScalarFieldContainer[str]
    jobs: _containers.RepeatedCompositeFieldContainer[DrainReply.Effect]
    def __init__(self, receipt: _Optional[_Union[_controller_pb2.Receipt, _Mapping]] = ..., links: _Optional[int] = ..., effects: _Optional[_Iterable[_Union[DrainReply.Effect, _Mapping]]] = ..., hosts: _Optional[_Iterable[str]] = ..., switches: _Optional[_Iterable[str]] = ..., jobs: _Optional[_Iterable[_Union[DrainReply.Effect, _Mapping]]] = ...) -> None: ...

class HeadroomRequest(_message.Message):
    __slots__ = ("within", "of_now", "taper", "every_step")
    WITHIN_FIELD_NUMBER: _ClassVar[int]
    OF_NOW_FIELD_NUMBER: _ClassVar[int]
    TAPER_FIELD_NUMBER: _ClassVar[int]
    EVERY_STEP_FIELD_NUMBER: _ClassVar[int]
    within: float
    of_now: bool
    taper: bool
    every_step: bool
    def __init__(self, within: _Optional[float] = ..., of_now: bool = ..., taper: bool = ..., every_step: bool = ...) -> None: ...

class Headroom(_message.Message):
    __slots__ = ("total", "can_go", "switches", "steps", "unmodelled_jobs")
    class Step(_message.Message):
        __slots__ = ("removed", "taper", "slowdowns", "is_within", "mean_slowdown", "worst_job", "obstacle")
        class SlowdownsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: float
            def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
        REMOVED_FIELD_NUMBER: _ClassVar[int]
        TAPER_FIELD_NUMBER: _ClassVar[int]
        SLOWDOWNS_FIELD_NUMBER: _ClassVar[int]
        IS_WITHIN_FIELD_NUMBER: _ClassVar[int]
        MEAN_SLOWDOWN_FIELD_NUMBER: _ClassVar[int]
        WORST_JOB_FIELD_NUMBER: _ClassVar[int]
        OBSTACLE_FIELD_NUMBER: _ClassVar[int]
        removed: int
        taper: float
        slowdowns: _containers.ScalarMap[str, float]
        is_within: bool
        mean_slowdown: float
        worst_job: str
        obstacle: str
        def __init__(self, removed: _Optional[int] = ..., taper: _Optional[float] = ..., slowdowns: _Optional[_Mapping[str, float]] = ..., is_within: bool = ..., mean_slowdown: _Optional[float] = ..., worst_job: _Optional[str] = ..., obstacle: _Optional[str] = ...) -> None: ...
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    CAN_GO_FIELD_NUMBER: _ClassVar[int]
    SWITCHES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    UNMODELLED_JOBS_FIELD_NUMBER: _ClassVar[int]
    total: int
    can_go: int
    switches: _containers.RepeatedScalarFieldContainer[str]
    steps: _containers.RepeatedCompositeFieldContainer[Headroom.Step]
    unmodelled_jobs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, total: _Optional[int] = ..., can_go: _Optional[int] = ..., switches: _Optional[_Iterable[str]] = ..., steps: _Optional[_Iterable[_Union[Headroom.Step, _Mapping]]] = ..., unmodelled_jobs: _Optional[_Iterable[str]] = ...) -> None: ...
