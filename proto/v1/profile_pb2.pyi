from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Algorithm(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ALGORITHM_UNSPECIFIED: _ClassVar[Algorithm]
    ALGORITHM_RING: _ClassVar[Algorithm]
    ALGORITHM_TREE: _ClassVar[Algorithm]
    ALGORITHM_NVLS_TREE: _ClassVar[Algorithm]
    ALGORITHM_PAT: _ClassVar[Algorithm]

class CollectiveKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    COLLECTIVE_KIND_UNSPECIFIED: _ClassVar[CollectiveKind]
    COLLECTIVE_KIND_ALL_REDUCE: _ClassVar[CollectiveKind]
    COLLECTIVE_KIND_ALL_GATHER: _ClassVar[CollectiveKind]
    COLLECTIVE_KIND_REDUCE_SCATTER: _ClassVar[CollectiveKind]
    COLLECTIVE_KIND_ALL_TO_ALL: _ClassVar[CollectiveKind]
    COLLECTIVE_KIND_SEND: _ClassVar[CollectiveKind]
    COLLECTIVE_KIND_BROADCAST: _ClassVar[CollectiveKind]

class Backend(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BACKEND_UNSPECIFIED: _ClassVar[Backend]
    BACKEND_NCCL: _ClassVar[Backend]
    BACKEND_GLOO: _ClassVar[Backend]

class Steering(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STEERING_UNSPECIFIED: _ClassVar[Steering]
    STEERING_ADDRESS: _ClassVar[Steering]
    STEERING_PORT_RANGES: _ClassVar[Steering]
    STEERING_PORTS: _ClassVar[Steering]
ALGORITHM_UNSPECIFIED: Algorithm
ALGORITHM_RING: Algorithm
ALGORITHM_TREE: Algorithm
ALGORITHM_NVLS_TREE: Algorithm
ALGORITHM_PAT: Algorithm
COLLECTIVE_KIND_UNSPECIFIED: CollectiveKind
COLLECTIVE_KIND_ALL_REDUCE: CollectiveKind
COLLECTIVE_KIND_ALL_GATHER: CollectiveKind
COLLECTIVE_KIND_REDUCE_SCATTER: CollectiveKind
COLLECTIVE_KIND_ALL_TO_ALL: CollectiveKind
COLLECTIVE_KIND_SEND: CollectiveKind
COLLECTIVE_KIND_BROADCAST: CollectiveKind
BACKEND_UNSPECIFIED: Backend
BACKEND_NCCL: Backend
BACKEND_GLOO: Backend
STEERING_UNSPECIFIED: Steering
STEERING_ADDRESS: Steering
STEERING_PORT_RANGES: Steering
STEERING_PORTS: Steering

class Profile(_message.Message):
    __slots__ = ("phases", "backend", "jitter", "pxn_disabled", "host_timed", "nccl")
    class NcclEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PHASES_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    JITTER_FIELD_NUMBER: _ClassVar[int]
    PXN_DISABLED_FIELD_NUMBER: _ClassVar[int]
    HOST_TIMED_FIELD_NUMBER: _ClassVar[int]
    NCCL_FIELD_NUMBER: _ClassVar[int]
    phases: _containers.RepeatedCompositeFieldContainer[Phase]
    backend: Backend
    jitter: float
    pxn_disabled: bool
    host_timed: bool
    nccl: _containers.ScalarMap[str, str]
    def __init__(self, phases: _Optional[_Iterable[_Union[Phase, _Mapping]]] = ..., backend: _Optional[_Union[Backend, str]] = ..., jitter: _Optional[float] = ..., pxn_disabled: bool = ..., host_timed: bool = ..., nccl: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Phase(_message.Message):
    __slots__ = ("compute_seconds", "collective", "exchange", "checkpoint", "join", "block", "background")
    COMPUTE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    COLLECTIVE_FIELD_NUMBER: _ClassVar[int]
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    compute_seconds: float
    collective: Collective
    exchange: Exchange
    checkpoint: Checkpoint
    join: Join
    block: Block
    background: bool
    def __init__(self, compute_seconds: _Optional[float] = ..., collective: _Optional[_Union[Collective, _Mapping]] = ..., exchange: _Optional[_Union[Exchange, _Mapping]] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., block: _Optional[_Union[Block, _Mapping]] = ..., background: bool = ...) -> None: ...

class Collective(_message.Message):
    __slots__ = ("kind", "size_bytes", "groups", "min_seconds", "algorithm", "call_bytes")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    MIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    CALL_BYTES_FIELD_NUMBER: _ClassVar[int]
    kind: CollectiveKind
    size_bytes: float
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    min_seconds: float
    algorithm: Algorithm
    call_bytes: float
    def __init__(self, kind: _Optional[_Union[CollectiveKind, str]] = ..., size_bytes: _Optional[float] = ..., groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ..., min_seconds: _Optional[float] = ..., algorithm: _Optional[_Union[Algorithm, str]] = ..., call_bytes: _Optional[float] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("ranks", "nics")
    class Hop(_message.Message):
        __slots__ = ("src_nic", "dst_nic")
        SRC_NIC_FIELD_NUMBER: _ClassVar[int]
        DST_NIC_FIELD_NUMBER: _ClassVar[int]
        src_nic: int
        dst_nic: int
        def __init__(self, src_nic: _Optional[int] = ..., dst_nic: _Optional[int] = ...) -> None: ...
    RANKS_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    ranks: _containers.RepeatedScalarFieldContainer[int]
    nics: _containers.RepeatedCompositeFieldContainer[Group.Hop]
    def __init__(self, ranks: _Optional[_Iterable[int]] = ..., nics: _Optional[_Iterable[_Union[Group.Hop, _Mapping]]] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("size_bytes", "storage")
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORAGE_FIELD_NUMBER: _ClassVar[int]
    size_bytes: float
    storage: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, size_bytes: _Optional[float] = ..., storage: _Optional[_Iterable[str]] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Block(_message.Message):
    __slots__ = ("phases", "repeat", "every")
    PHASES_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    EVERY_FIELD_NUMBER: _ClassVar[int]
    phases: _containers.RepeatedCompositeFieldContainer[Phase]
    repeat: int
    every: int
    def __init__(self, phases: _Optional[_Iterable[_Union[Phase, _Mapping]]] = ..., repeat: _Optional[int] = ..., every: _Optional[int] = ...) -> None: ...

class Exchange(_message.Message):
    __slots__ = ("flows",)
    class Flow(_message.Message):
        __slots__ = ("src_rank", "dst_rank", "size_bytes")
        SRC_RANK_FIELD_NUMBER: _ClassVar[int]
        DST_RANK_FIELD_NUMBER: _ClassVar[int]
        SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
        src_rank: int
        dst_rank: int
        size_bytes: float
        def __init__(self, src_rank: _Optional[int] = ..., dst_rank: _Optional[int] = ..., size_bytes: _Optional[float] = ...) -> None: ...
    FLOWS_FIELD_NUMBER: _ClassVar[int]
    flows: _containers.RepeatedCompositeFieldContainer[Exchange.Flow]
    def __init__(self, flows: _Optional[_Iterable[_Union[Exchange.Flow, _Mapping]]] = ...) -> None: ...

class TrainingJob(_message.Message):
    __slots__ = ("config_json", "gpu", "parallel", "training", "measured_iteration")
    class Parallel(_message.Message):
        __slots__ = ("tp", "pp", "dp", "cp", "ep", "interleave", "zero", "layers", "etp")
        TP_FIELD_NUMBER: _ClassVar[int]
        PP_FIELD_NUMBER: _ClassVar[int]
        DP_FIELD_NUMBER: _ClassVar[int]
        CP_FIELD_NUMBER: _ClassVar[int]
        EP_FIELD_NUMBER: _ClassVar[int]
        INTERLEAVE_FIELD_NUMBER: _ClassVar[int]
        ZERO_FIELD_NUMBER: _ClassVar[int]
        LAYERS_FIELD_NUMBER: _ClassVar[int]
        ETP_FIELD_NUMBER: _ClassVar[int]
        tp: int
        pp: int
        dp: int
        cp: int
        ep: int
        interleave: int
        zero: int
        layers: _containers.RepeatedScalarFieldContainer[int]
        etp: int
        def __init__(self, tp: _Optional[int] = ..., pp: _Optional[int] = ..., dp: _Optional[int] = ..., cp: _Optional[int] = ..., ep: _Optional[int] = ..., interleave: _Optional[int] = ..., zero: _Optional[int] = ..., layers: _Optional[_Iterable[int]] = ..., etp: _Optional[int] = ...) -> None: ...
    class Training(_message.Message):
        __slots__ = ("sequence", "global_batch", "microbatch", "precision", "recompute", "flash_attention", "sequence_parallel", "attention_kernel", "framework", "dispatcher", "gradient_precision", "moment_precision", "offload", "compute_scale")
        SEQUENCE_FIELD_NUMBER: _ClassVar[int]
        GLOBAL_BATCH_FIELD_NUMBER: _ClassVar[int]
        MICROBATCH_FIELD_NUMBER: _ClassVar[int]
        PRECISION_FIELD_NUMBER: _ClassVar[int]
        RECOMPUTE_FIELD_NUMBER: _ClassVar[int]
        FLASH_ATTENTION_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_PARALLEL_FIELD_NUMBER: _ClassVar[int]
        ATTENTION_KERNEL_FIELD_NUMBER: _ClassVar[int]
        FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
        DISPATCHER_FIELD_NUMBER: _ClassVar[int]
        GRADIENT_PRECISION_FIELD_NUMBER: _ClassVar[int]
        MOMENT_PRECISION_FIELD_NUMBER: _ClassVar[int]
        OFFLOAD_FIELD_NUMBER: _ClassVar[int]
        COMPUTE_SCALE_FIELD_NUMBER: _ClassVar[int]
        sequence: int
        global_batch: int
        microbatch: int
        precision: str
        recompute: str
        flash_attention: bool
        sequence_parallel: bool
        attention_kernel: str
        framework: str
        dispatcher: str
        gradient_precision: str
        moment_precision: str
        offload: float
        compute_scale: float
        def __init__(self, sequence: _Optional[int] = ..., global_batch: _Optional[int] = ..., microbatch: _Optional[int] = ..., precision: _Optional[str] = ..., recompute: _Optional[str] = ..., flash_attention: bool = ..., sequence_parallel: bool = ..., attention_kernel: _Optional[str] = ..., framework: _Optional[str] = ..., dispatcher: _Optional[str] = ..., gradient_precision: _Optional[str] = ..., moment_precision: _Optional[str] = ..., offload: _Optional[float] = ..., compute_scale: _Optional[float] = ...) -> None: ...
    CONFIG_JSON_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    PARALLEL_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    MEASURED_ITERATION_FIELD_NUMBER: _ClassVar[int]
    config_json: str
    gpu: _containers.RepeatedScalarFieldContainer[str]
    parallel: TrainingJob.Parallel
    training: TrainingJob.Training
    measured_iteration: float
    def __init__(self, config_json: _Optional[str] = ..., gpu: _Optional[_Iterable[str]] = ..., parallel: _Optional[_Union[TrainingJob.Parallel, _Mapping]] = ..., training: _Optional[_Union[TrainingJob.Training, _Mapping]] = ..., measured_iteration: _Optional[float] = ...) -> None: ...
