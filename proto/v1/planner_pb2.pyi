from hocket.proto.v1 import profile_pb2 as _profile_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ScheduleJobRequest(_message.Message):
    __slots__ = ("name", "steps", "deadline_seconds", "sizes", "model", "standby", "refuse_hopeless", "lease_seconds", "steering", "can_pace", "connections", "weight", "request_id")
    class Size(_message.Message):
        __slots__ = ("gpu_type", "gpus", "steps_per_second", "profile")
        GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
        GPUS_FIELD_NUMBER: _ClassVar[int]
        STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
        PROFILE_FIELD_NUMBER: _ClassVar[int]
        gpu_type: str
        gpus: int
        steps_per_second: float
        profile: _profile_pb2.Profile
        def __init__(self, gpu_type: _Optional[str] = ..., gpus: _Optional[int] = ..., steps_per_second: _Optional[float] = ..., profile: _Optional[_Union[_profile_pb2.Profile, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    STANDBY_FIELD_NUMBER: _ClassVar[int]
    REFUSE_HOPELESS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEERING_FIELD_NUMBER: _ClassVar[int]
    CAN_PACE_FIELD_NUMBER: _ClassVar[int]
    CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    steps: float
    deadline_seconds: float
    sizes: _containers.RepeatedCompositeFieldContainer[ScheduleJobRequest.Size]
    model: Model
    standby: bool
    refuse_hopeless: bool
    lease_seconds: float
    steering: _profile_pb2.Steering
    can_pace: bool
    connections: int
    weight: float
    request_id: str
    def __init__(self, name: _Optional[str] = ..., steps: _Optional[float] = ..., deadline_seconds: _Optional[float] = ..., sizes: _Optional[_Iterable[_Union[ScheduleJobRequest.Size, _Mapping]]] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., standby: bool = ..., refuse_hopeless: bool = ..., lease_seconds: _Optional[float] = ..., steering: _Optional[_Union[_profile_pb2.Steering, str]] = ..., can_pace: bool = ..., connections: _Optional[int] = ..., weight: _Optional[float] = ..., request_id: _Optional[str] = ...) -> None: ...

class ScheduleJobReply(_message.Message):
    __slots__ = ("accepted", "grant", "token", "earliest_deadline_seconds")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    EARLIEST_DEADLINE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    accepted: bool
    grant: Grant
    token: str
    earliest_deadline_seconds: float
    def __init__(self, accepted: bool = ..., grant: _Optional[_Union[Grant, _Mapping]] = ..., token: _Optional[str] = ..., earliest_deadline_seconds: _Optional[float] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "global_batch_size", "num_layers", "hidden_size", "heads", "sequence_length", "vocab_size", "config", "precision", "framework", "estimator", "server_gpus", "network_bps")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    NUM_LAYERS_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_SIZE_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_LENGTH_FIELD_NUMBER: _ClassVar[int]
    VOCAB_SIZE_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    ESTIMATOR_FIELD_NUMBER: _ClassVar[int]
    SERVER_GPUS_FIELD_NUMBER: _ClassVar[int]
    NETWORK_BPS_FIELD_NUMBER: _ClassVar[int]
    name: str
    global_batch_size: int
    num_layers: int
    hidden_size: int
    heads: int
    sequence_length: int
    vocab_size: int
    config: str
    precision: str
    framework: str
    estimator: str
    server_gpus: int
    network_bps: float
    def __init__(self, name: _Optional[str] = ..., global_batch_size: _Optional[int] = ..., num_layers: _Optional[int] = ..., hidden_size: _Optional[int] = ..., heads: _Optional[int] = ..., sequence_length: _Optional[int] = ..., vocab_size: _Optional[int] = ..., config: _Optional[str] = ..., precision: _Optional[str] = ..., framework: _Optional[str] = ..., estimator: _Optional[str] = ..., server_gpus: _Optional[int] = ..., network_bps: _Optional[float] = ...) -> None: ...

class GrantRequest(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    def __init__(self, job: _Optional[str] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("job", "state", "generation", "promised", "deadline", "steps", "steps_done", "gpu_type", "hosts", "addresses", "hostfile", "slurm_node_list", "servers", "plan", "steps_per_second", "master_port", "checkpoint_seconds", "arguments", "variables", "splits_blocks")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Grant.State]
        STATE_WAITING: _ClassVar[Grant.State]
        STATE_RUNNING: _ClassVar[Grant.State]
        STATE_CHECKPOINT: _ClassVar[Grant.State]
        STATE_ENDED: _ClassVar[Grant.State]
    STATE_UNSPECIFIED: Grant.State
    STATE_WAITING: Grant.State
    STATE_RUNNING: Grant.State
    STATE_CHECKPOINT: Grant.State
    STATE_ENDED: Grant.State
    class Server(_message.Message):
        __slots__ = ("name", "devices", "torchrun_arguments", "nic_addresses", "whole")
        NAME_FIELD_NUMBER: _ClassVar[int]
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        TORCHRUN_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
        NIC_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
        WHOLE_FIELD_NUMBER: _ClassVar[int]
        name: str
        devices: _containers.RepeatedScalarFieldContainer[int]
        torchrun_arguments: _containers.RepeatedScalarFieldContainer[str]
        nic_addresses: _containers.RepeatedScalarFieldContainer[str]
        whole: bool
        def __init__(self, name: _Optional[str] = ..., devices: _Optional[_Iterable[int]] = ..., torchrun_arguments: _Optional[_Iterable[str]] = ..., nic_addresses: _Optional[_Iterable[str]] = ..., whole: bool = ...) -> None: ...
    class VariablesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    JOB_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    PROMISED_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    STEPS_DONE_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    HOSTFILE_FIELD_NUMBER: _ClassVar[int]
    SLURM_NODE_LIST_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    MASTER_PORT_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    SPLITS_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    job: str
    state: Grant.State
    generation: int
    promised: bool
    deadline: float
    steps: float
    steps_done: float
    gpu_type: str
    hosts: _containers.RepeatedScalarFieldContainer[str]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    hostfile: str
    slurm_node_list: str
    servers: _containers.RepeatedCompositeFieldContainer[Grant.Server]
    plan: str
    steps_per_second: float
    master_port: int
    checkpoint_seconds: float
    arguments: _containers.RepeatedScalarFieldContainer[str]
    variables: _containers.ScalarMap[str, str]
    splits_blocks: bool
    def __init__(self, job: _Optional[str] = ..., state: _Optional[_Union[Grant.State, str]] = ..., generation: _Optional[int] = ..., promised: bool = ..., deadline: _Optional[float] = ..., steps: _Optional[float] = ..., steps_done: _Optional[float] = ..., gpu_type: _Optional[str] = ..., hosts: _Optional[_Iterable[str]] = ..., addresses: _Optional[_Iterable[str]] = ..., hostfile: _Optional[str] = ..., slurm_node_list: _Optional[str] = ..., servers: _Optional[_Iterable[_Union[Grant.Server, _Mapping]]] = ..., plan: _Optional[str] = ..., steps_per_second: _Optional[float] = ..., master_port: _Optional[int] = ..., checkpoint_seconds: _Optional[float] = ..., arguments: _Optional[_Iterable[str]] = ..., variables: _Optional[_Mapping[str, str]] = ..., splits_blocks: bool = ...) -> None: ...

class ProgressReport(_message.Message):
    __slots__ = ("job", "generation", "steps_done", "released")
    JOB_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    STEPS_DONE_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    job: str
    generation: int
    steps_done: float
    released: bool
    def __init__(self, job: _Optional[str] = ..., generation: _Optional[int] = ..., steps_done: _Optional[float] = ..., released: bool = ...) -> None: ...

class ListGrantsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GrantList(_message.Message):
    __slots__ = ("grants", "shares", "pools")
    class Pool(_message.Message):
        __slots__ = ("gpu_type", "gpus_per_host", "hosts", "idle_hosts")
        GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
        GPUS_PER_HOST_FIELD_NUMBER: _ClassVar[int]
        HOSTS_FIELD_NUMBER: _ClassVar[int]
        IDLE_HOSTS_FIELD_NUMBER: _ClassVar[int]
        gpu_type: str
        gpus_per_host: int
        hosts: int
        idle_hosts: int
        def __init__(self, gpu_type: _Optional[str] = ..., gpus_per_host: _Optional[int] = ..., hosts: _Optional[int] = ..., idle_hosts: _Optional[int] = ...) -> None: ...
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    POOLS_FIELD_NUMBER: _ClassVar[int]
    grants: _containers.RepeatedCompositeFieldContainer[Grant]
    shares: _containers.RepeatedCompositeFieldContainer[Share]
    pools: _containers.RepeatedCompositeFieldContainer[GrantList.Pool]
    def __init__(self, grants: _Optional[_Iterable[_Union[Grant, _Mapping]]] = ..., shares: _Optional[_Iterable[_Union[Share, _Mapping]]] = ..., pools: _Optional[_Iterable[_Union[GrantList.Pool, _Mapping]]] = ...) -> None: ...

class EstimatePlanRequest(_message.Message):
    __slots__ = ("model", "plan")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    model: Model
    plan: str
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., plan: _Optional[str] = ...) -> None: ...

class SearchPlanRequest(_message.Message):
    __slots__ = ("model", "gpus", "cheapest", "budget_dollars", "least_steps_per_second")
    class GpusEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    CHEAPEST_FIELD_NUMBER: _ClassVar[int]
    BUDGET_DOLLARS_FIELD_NUMBER: _ClassVar[int]
    LEAST_STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    model: Model
    gpus: _containers.ScalarMap[str, int]
    cheapest: bool
    budget_dollars: float
    least_steps_per_second: float
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., gpus: _Optional[_Mapping[str, int]] = ..., cheapest: bool = ..., budget_dollars: _Optional[float] = ..., least_steps_per_second: _Optional[float] = ...) -> None: ...

class PlanEstimate(_message.Message):
    __slots__ = ("plan", "iteration_seconds", "peak_memory_bytes", "fits", "dollars", "assumptions", "iteration_seconds_range", "parameters", "mfu", "zone")
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ITERATION_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    FITS_FIELD_NUMBER: _ClassVar[int]
    DOLLARS_FIELD_NUMBER: _ClassVar[int]
    ASSUMPTIONS_FIELD_NUMBER: _ClassVar[int]
    ITERATION_SECONDS_RANGE_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    MFU_FIELD_NUMBER: _ClassVar[int]
    ZONE_FIELD_NUMBER: _ClassVar[int]
    plan: str
    iteration_seconds: float
    peak_memory_bytes: float
    fits: bool
    dollars: float
    assumptions: _containers.RepeatedScalarFieldContainer[str]
    iteration_seconds_range: _containers.RepeatedScalarFieldContainer[float]
    parameters: float
    mfu: float
    zone: str
    def __init__(self, plan: _Optional[str] = ..., iteration_seconds: _Optional[float] = ..., peak_memory_bytes: _Optional[float] = ..., fits: bool = ..., dollars: _Optional[float] = ..., assumptions: _Optional[_Iterable[str]] = ..., iteration_seconds_range: _Optional[_Iterable[float]] = ..., parameters: _Optional[float] = ..., mfu: _Optional[float] = ..., zone: _Optional[str] = ...) -> None: ...

class AcquireSharesRequest(_message.Message):
    __slots__ = ("needs",)
    class Need(_message.Message):
        __slots__ = ("name", "compute", "memory_bytes", "lease_seconds", "workload", "workflow", "gpu_types")
        NAME_FIELD_NUMBER: _ClassVar[int]
        COMPUTE_FIELD_NUMBER: _ClassVar[int]
        MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
        LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        WORKLOAD_FIELD_NUMBER: _ClassVar[int]
        WORKFLOW_FIELD_NUMBER: _ClassVar[int]
        GPU_TYPES_FIELD_NUMBER: _ClassVar[int]
        name: str
        compute: float
        memory_bytes: float
        lease_seconds: float
        workload: str
        workflow: str
        gpu_types: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., compute: _Optional[float] = ..., memory_bytes: _Optional[float] = ..., lease_seconds: _Optional[float] = ..., workload: _Optional[str] = ..., workflow: _Optional[str] = ..., gpu_types: _Optional[_Iterable[str]] = ...) -> None: ...
    NEEDS_FIELD_NUMBER: _ClassVar[int]
    needs: _containers.RepeatedCompositeFieldContainer[AcquireSharesRequest.Need]
    def __init__(self, needs: _Optional[_Iterable[_Union[AcquireSharesRequest.Need, _Mapping]]] = ...) -> None: ...

class ShareNames(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class Share(_message.Message):
    __slots__ = ("name", "host", "device", "environment", "expires_at")
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    host: str
    device: int
    environment: _containers.ScalarMap[str, str]
    expires_at: float
    def __init__(self, name: _Optional[str] = ..., host: _Optional[str] = ..., device: _Optional[int] = ..., environment: _Optional[_Mapping[str, str]] = ..., expires_at: _Optional[float] = ...) -> None: ...

class ShareList(_message.Message):
    __slots__ = ("shares",)
    SHARES_FIELD_NUMBER: _ClassVar[int]
    shares: _containers.RepeatedCompositeFieldContainer[Share]
    def __init__(self, shares: _Optional[_Iterable[_Union[Share, _Mapping]]] = ...) -> None: ...
