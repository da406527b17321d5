from hocket.proto.v1 import agent_pb2 as _agent_pb2
from hocket.proto.v1 import profile_pb2 as _profile_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Receipt(_message.Message):
    __slots__ = ("installed", "pending")
    INSTALLED_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    installed: bool
    pending: str
    def __init__(self, installed: bool = ..., pending: _Optional[str] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ("name", "hosts", "ranks", "profile", "weight", "steering", "can_pace", "wait_seconds", "connections", "model", "servers")
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    STEERING_FIELD_NUMBER: _ClassVar[int]
    CAN_PACE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    hosts: _containers.RepeatedScalarFieldContainer[str]
    ranks: int
    profile: _profile_pb2.Profile
    weight: float
    steering: _profile_pb2.Steering
    can_pace: bool
    wait_seconds: float
    connections: int
    model: _profile_pb2.TrainingJob
    servers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., hosts: _Optional[_Iterable[str]] = ..., ranks: _Optional[int] = ..., profile: _Optional[_Union[_profile_pb2.Profile, _Mapping]] = ..., weight: _Optional[float] = ..., steering: _Optional[_Union[_profile_pb2.Steering, str]] = ..., can_pace: bool = ..., wait_seconds: _Optional[float] = ..., connections: _Optional[int] = ..., model: _Optional[_Union[_profile_pb2.TrainingJob, _Mapping]] = ..., servers: _Optional[_Iterable[str]] = ...) -> None: ...

class SubmitJobReply(_message.Message):
    __slots__ = ("receipt", "hosts", "addresses", "token", "notes")
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    receipt: Receipt
    hosts: _containers.RepeatedScalarFieldContainer[str]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    token: str
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, receipt: _Optional[_Union[Receipt, _Mapping]] = ..., hosts: _Optional[_Iterable[str]] = ..., addresses: _Optional[_Iterable[str]] = ..., token: _Optional[str] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class DeclareProfileRequest(_message.Message):
    __slots__ = ("job", "profile", "wait_seconds")
    JOB_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    job: str
    profile: _profile_pb2.Profile
    wait_seconds: float
    def __init__(self, job: _Optional[str] = ..., profile: _Optional[_Union[_profile_pb2.Profile, _Mapping]] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class FinishJobRequest(_message.Message):
    __slots__ = ("job", "wait_seconds")
    JOB_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    job: str
    wait_seconds: float
    def __init__(self, job: _Optional[str] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class AwaitInstalledRequest(_message.Message):
    __slots__ = ("wait_seconds",)
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    wait_seconds: float
    def __init__(self, wait_seconds: _Optional[float] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    def __init__(self, job: _Optional[str] = ...) -> None: ...

class GetProfileRequest(_message.Message):
    __slots__ = ("job", "ranks")
    JOB_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    job: str
    ranks: int
    def __init__(self, job: _Optional[str] = ..., ranks: _Optional[int] = ...) -> None: ...

class GetProfileReply(_message.Message):
    __slots__ = ("profile", "ranks")
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    profile: _profile_pb2.Profile
    ranks: int
    def __init__(self, profile: _Optional[_Union[_profile_pb2.Profile, _Mapping]] = ..., ranks: _Optional[int] = ...) -> None: ...

class GetStateRequest(_message.Message):
    __slots__ = ("with_paths", "with_ended_incidents")
    WITH_PATHS_FIELD_NUMBER: _ClassVar[int]
    WITH_ENDED_INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    with_paths: bool
    with_ended_incidents: bool
    def __init__(self, with_paths: bool = ..., with_ended_incidents: bool = ...) -> None: ...

class State(_message.Message):
    __slots__ = ("policy", "receipt", "switches", "jobs", "links_down", "alarms", "shadow", "drained", "links_unknown", "forwarding", "observation", "incidents", "ended_incidents", "echoes")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    SWITCHES_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    LINKS_DOWN_FIELD_NUMBER: _ClassVar[int]
    ALARMS_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    LINKS_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    FORWARDING_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    ENDED_INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    ECHOES_FIELD_NUMBER: _ClassVar[int]
    policy: str
    receipt: Receipt
    switches: _containers.RepeatedCompositeFieldContainer[SwitchState]
    jobs: _containers.RepeatedCompositeFieldContainer[JobState]
    links_down: _containers.RepeatedCompositeFieldContainer[LinkState]
    alarms: _containers.RepeatedScalarFieldContainer[str]
    shadow: bool
    drained: _containers.RepeatedScalarFieldContainer[str]
    links_unknown: int
    forwarding: str
    observation: Observation
    incidents: _containers.RepeatedCompositeFieldContainer[Incident]
    ended_incidents: _containers.RepeatedCompositeFieldContainer[Incident]
    echoes: EchoCoverage
    def __init__(self, policy: _Optional[str] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., switches: _Optional[_Iterable[_Union[SwitchState, _Mapping]]] = ..., jobs: _Optional[_Iterable[_Union[JobState, _Mapping]]] = ..., links_down: _Optional[_Iterable[_Union[LinkState, _Mapping]]] = ..., alarms: _Optional[_Iterable[str]] = ..., shadow: bool = ..., drained: _Optional[_Iterable[str]] = ..., links_unknown: _Optional[int] = ..., forwarding: _Optional[str] = ..., observation: _Optional[_Union[Observation, _Mapping]] = ..., incidents: _Optional[_Iterable[_Union[Incident, _Mapping]]] = ..., ended_incidents: _Optional[_Iterable[_Union[Incident, _Mapping]]] = ..., echoes: _Optional[_Union[EchoCoverage, _Mapping]] = ...) -> None: ...

class EchoCoverage(_message.Message):
    __slots__ = ("nodes", "nics", "links_covered", "links")
    NODES_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    LINKS_COVERED_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    nodes: int
    nics: int
    links_covered: int
    links: int
    def __init__(self, nodes: _Optional[int] = ..., nics: _Optional[int] = ..., links_covered: _Optional[int] = ..., links: _Optional[int] = ...) -> None: ...

class Incident(_message.Message):
    __slots__ = ("id", "kind", "component", "summary", "link", "ports", "switches", "hosts", "ranks", "jobs", "began_unix_seconds", "ended_unix_seconds", "stack", "action", "advice", "severity", "costs")
    class Cost(_message.Message):
        __slots__ = ("job", "basis", "summary", "usual_seconds", "delay_seconds", "stopped_seconds", "lost_gpu_hours", "shared")
        JOB_FIELD_NUMBER: _ClassVar[int]
        BASIS_FIELD_NUMBER: _ClassVar[int]
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        USUAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
        DELAY_SECONDS_FIELD_NUMBER: _ClassVar[int]
        STOPPED_SECONDS_FIELD_NUMBER: _ClassVar[int]
        LOST_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
        SHARED_FIELD_NUMBER: _ClassVar[int]
        job: str
        basis: str
        summary: str
        usual_seconds: float
        delay_seconds: float
        stopped_seconds: float
        lost_gpu_hours: float
        shared: bool
        def __init__(self, job: _Optional[str] = ..., basis: _Optional[str] = ..., summary: _Optional[str] = ..., usual_seconds: _Optional[float] = ..., delay_seconds: _Optional[float] = ..., stopped_seconds: _Optional[float] = ..., lost_gpu_hours: _Optional[float] = ..., shared: bool = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    PORTS_FIELD_NUMBER: _ClassVar[int]
    SWITCHES_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    BEGAN_UNIX_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ENDED_UNIX_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    SEVERITY_FIELD_NUMBER: _ClassVar[int]
    COSTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: str
    component: str
    summary: str
    link: _containers.RepeatedScalarFieldContainer[str]
    ports: _containers.RepeatedScalarFieldContainer[int]
    switches: _containers.RepeatedScalarFieldContainer[str]
    hosts: _containers.RepeatedScalarFieldContainer[str]
    ranks: _containers.RepeatedScalarFieldContainer[int]
    jobs: _containers.RepeatedScalarFieldContainer[str]
    began_unix_seconds: float
    ended_unix_seconds: float
    stack: _containers.RepeatedScalarFieldContainer[str]
    action: str
    advice: str
    severity: str
    costs: _containers.RepeatedCompositeFieldContainer[Incident.Cost]
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[str] = ..., component: _Optional[str] = ..., summary: _Optional[str] = ..., link: _Optional[_Iterable[str]] = ..., ports: _Optional[_Iterable[int]] = ..., switches: _Optional[_Iterable[str]] = ..., hosts: _Optional[_Iterable[str]] = ..., ranks: _Optional[_Iterable[int]] = ..., jobs: _Optional[_Iterable[str]] = ..., began_unix_seconds: _Optional[float] = ..., ended_unix_seconds: _Optional[float] = ..., stack: _Optional[_Iterable[str]] = ..., action: _Optional[str] = ..., advice: _Optional[str] = ..., severity: _Optional[str] = ..., costs: _Optional[_Iterable[_Union[Incident.Cost, _Mapping]]] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("probes", "flows_known", "flows_unknown", "collisions", "gains", "probes_sent", "probes_unanswered", "path_changes", "assessing", "queue_pairs_movable", "queue_pairs_fixed", "queue_pair_moves", "queue_pair_moves_failed")
    class Collision(_message.Message):
        __slots__ = ("src", "src_port", "dst", "jobs", "flows")
        SRC_FIELD_NUMBER: _ClassVar[int]
        SRC_PORT_FIELD_NUMBER: _ClassVar[int]
        DST_FIELD_NUMBER: _ClassVar[int]
        JOBS_FIELD_NUMBER: _ClassVar[int]
        FLOWS_FIELD_NUMBER: _ClassVar[int]
        src: str
        src_port: int
        dst: str
        jobs: _containers.RepeatedScalarFieldContainer[str]
        flows: int
        def __init__(self, src: _Optional[str] = ..., src_port: _Optional[int] = ..., dst: _Optional[str] = ..., jobs: _Optional[_Iterable[str]] = ..., flows: _Optional[int] = ...) -> None: ...
    class Gain(_message.Message):
        __slots__ = ("job", "current_seconds", "steered_seconds", "modelled")
        JOB_FIELD_NUMBER: _ClassVar[int]
        CURRENT_SECONDS_FIELD_NUMBER: _ClassVar[int]
        STEERED_SECONDS_FIELD_NUMBER: _ClassVar[int]
        MODELLED_FIELD_NUMBER: _ClassVar[int]
        job: str
        current_seconds: float
        steered_seconds: float
        modelled: bool
        def __init__(self, job: _Optional[str] = ..., current_seconds: _Optional[float] = ..., steered_seconds: _Optional[float] = ..., modelled: bool = ...) -> None: ...
    PROBES_FIELD_NUMBER: _ClassVar[int]
    FLOWS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    FLOWS_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    COLLISIONS_FIELD_NUMBER: _ClassVar[int]
    GAINS_FIELD_NUMBER: _ClassVar[int]
    PROBES_SENT_FIELD_NUMBER: _ClassVar[int]
    PROBES_UNANSWERED_FIELD_NUMBER: _ClassVar[int]
    PATH_CHANGES_FIELD_NUMBER: _ClassVar[int]
    ASSESSING_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PAIRS_MOVABLE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PAIRS_FIXED_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PAIR_MOVES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PAIR_MOVES_FAILED_FIELD_NUMBER: _ClassVar[int]
    probes: bool
    flows_known: int
    flows_unknown: int
    collisions: _containers.RepeatedCompositeFieldContainer[Observation.Collision]
    gains: _containers.RepeatedCompositeFieldContainer[Observation.Gain]
    probes_sent: int
    probes_unanswered: int
    path_changes: int
    assessing: bool
    queue_pairs_movable: int
    queue_pairs_fixed: int
    queue_pair_moves: int
    queue_pair_moves_failed: int
    def __init__(self, probes: bool = ..., flows_known: _Optional[int] = ..., flows_unknown: _Optional[int] = ..., collisions: _Optional[_Iterable[_Union[Observation.Collision, _Mapping]]] = ..., gains: _Optional[_Iterable[_Union[Observation.Gain, _Mapping]]] = ..., probes_sent: _Optional[int] = ..., probes_unanswered: _Optional[int] = ..., path_changes: _Optional[int] = ..., assessing: bool = ..., queue_pairs_movable: _Optional[int] = ..., queue_pairs_fixed: _Optional[int] = ..., queue_pair_moves: _Optional[int] = ..., queue_pair_moves_failed: _Optional[int] = ...) -> None: ...

class SwitchState(_message.Message):
    __slots__ = ("name", "dpid", "connected", "in_sync", "rules", "rules_written")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DPID_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    IN_SYNC_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    RULES_WRITTEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    dpid: int
    connected: bool
    in_sync: bool
    rules: int
    rules_written: int
    def __init__(self, name: _Optional[str] = ..., dpid: _Optional[int] = ..., connected: bool = ..., in_sync: bool = ..., rules: _Optional[int] = ..., rules_written: _Optional[int] = ...) -> None: ...

class LinkState(_message.Message):
    __slots__ = ("a", "a_port", "b", "b_port", "reason")
    A_FIELD_NUMBER: _ClassVar[int]
    A_PORT_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    B_PORT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    a: str
    a_port: int
    b: str
    b_port: int
    reason: str
    def __init__(self, a: _Optional[str] = ..., a_port: _Optional[int] = ..., b: _Optional[str] = ..., b_port: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class JobState(_message.Message):
    __slots__ = ("name", "hosts", "agents_connected", "profile_source", "profile", "installed", "measured_seconds", "ideal_seconds", "flows", "slot", "stalled_seconds", "note")
    class ProfileSource(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        PROFILE_SOURCE_UNSPECIFIED: _ClassVar[JobState.ProfileSource]
        PROFILE_SOURCE_DECLARED: _ClassVar[JobState.ProfileSource]
        PROFILE_SOURCE_LEARNED: _ClassVar[JobState.ProfileSource]
        PROFILE_SOURCE_COUNTERS: _ClassVar[JobState.ProfileSource]
        PROFILE_SOURCE_REMEMBERED: _ClassVar[JobState.ProfileSource]
    PROFILE_SOURCE_UNSPECIFIED: JobState.ProfileSource
    PROFILE_SOURCE_DECLARED: JobState.ProfileSource
    PROFILE_SOURCE_LEARNED: JobState.ProfileSource
    PROFILE_SOURCE_COUNTERS: JobState.ProfileSource
    PROFILE_SOURCE_REMEMBERED: JobState.ProfileSource
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    AGENTS_CONNECTED_FIELD_NUMBER: _ClassVar[int]
    PROFILE_SOURCE_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    INSTALLED_FIELD_NUMBER: _ClassVar[int]
    MEASURED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDEAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FLOWS_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    STALLED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    name: str
    hosts: _containers.RepeatedScalarFieldContainer[str]
    agents_connected: int
    profile_source: JobState.ProfileSource
    profile: _profile_pb2.Profile
    installed: bool
    measured_seconds: float
    ideal_seconds: float
    flows: _containers.RepeatedCompositeFieldContainer[FlowState]
    slot: _agent_pb2.Slot
    stalled_seconds: float
    note: str
    def __init__(self, name: _Optional[str] = ..., hosts: _Optional[_Iterable[str]] = ..., agents_connected: _Optional[int] = ..., profile_source: _Optional[_Union[JobState.ProfileSource, str]] = ..., profile: _Optional[_Union[_profile_pb2.Profile, _Mapping]] = ..., installed: bool = ..., measured_seconds: _Optional[float] = ..., ideal_seconds: _Optional[float] = ..., flows: _Optional[_Iterable[_Union[FlowState, _Mapping]]] = ..., slot: _Optional[_Union[_agent_pb2.Slot, _Mapping]] = ..., stalled_seconds: _Optional[float] = ..., note: _Optional[str] = ...) -> None: ...

class FlowState(_message.Message):
    __slots__ = ("src", "dst", "paths")
    class Path(_message.Message):
        __slots__ = ("nodes", "ports", "share", "connections")
        NODES_FIELD_NUMBER: _ClassVar[int]
        PORTS_FIELD_NUMBER: _ClassVar[int]
        SHARE_FIELD_NUMBER: _ClassVar[int]
        CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
        nodes: _containers.RepeatedScalarFieldContainer[str]
        ports: _containers.RepeatedScalarFieldContainer[int]
        share: float
        connections: _containers.RepeatedCompositeFieldContainer[_agent_pb2.Connection]
        def __init__(self, nodes: _Optional[_Iterable[str]] = ..., ports: _Optional[_Iterable[int]] = ..., share: _Optional[float] = ..., connections: _Optional[_Iterable[_Union[_agent_pb2.Connection, _Mapping]]] = ...) -> None: ...
    SRC_FIELD_NUMBER: _ClassVar[int]
    DST_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    src: str
    dst: str
    paths: _containers.RepeatedCompositeFieldContainer[FlowState.Path]
    def __init__(self, src: _Optional[str] = ..., dst: _Optional[str] = ..., paths: _Optional[_Iterable[_Union[FlowState.Path, _Mapping]]] = ...) -> None: ...
