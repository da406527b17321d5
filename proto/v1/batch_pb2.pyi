from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SyncJobsRequest(_message.Message):
    __slots__ = ("jobs", "unavailable_servers", "blocks")
    class Server(_message.Message):
        __slots__ = ("name", "gpus")
        NAME_FIELD_NUMBER: _ClassVar[int]
        GPUS_FIELD_NUMBER: _ClassVar[int]
        name: str
        gpus: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., gpus: _Optional[_Iterable[int]] = ...) -> None: ...
    class Job(_message.Message):
        __slots__ = ("id", "series", "servers", "gpus_unknown", "claims_grant")
        ID_FIELD_NUMBER: _ClassVar[int]
        SERIES_FIELD_NUMBER: _ClassVar[int]
        SERVERS_FIELD_NUMBER: _ClassVar[int]
        GPUS_UNKNOWN_FIELD_NUMBER: _ClassVar[int]
        CLAIMS_GRANT_FIELD_NUMBER: _ClassVar[int]
        id: str
        series: str
        servers: _containers.RepeatedCompositeFieldContainer[SyncJobsRequest.Server]
        gpus_unknown: bool
        claims_grant: bool
        def __init__(self, id: _Optional[str] = ..., series: _Optional[str] = ..., servers: _Optional[_Iterable[_Union[SyncJobsRequest.Server, _Mapping]]] = ..., gpus_unknown: bool = ..., claims_grant: bool = ...) -> None: ...
    class Blocks(_message.Message):
        __slots__ = ("blocks", "sizes")
        class Block(_message.Message):
            __slots__ = ("servers",)
            SERVERS_FIELD_NUMBER: _ClassVar[int]
            servers: _containers.RepeatedScalarFieldContainer[str]
            def __init__(self, servers: _Optional[_Iterable[str]] = ...) -> None: ...
        BLOCKS_FIELD_NUMBER: _ClassVar[int]
        SIZES_FIELD_NUMBER: _ClassVar[int]
        blocks: _containers.RepeatedCompositeFieldContainer[SyncJobsRequest.Blocks.Block]
        sizes: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, blocks: _Optional[_Iterable[_Union[SyncJobsRequest.Blocks.Block, _Mapping]]] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...
    JOBS_FIELD_NUMBER: _ClassVar[int]
    UNAVAILABLE_SERVERS_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[SyncJobsRequest.Job]
    unavailable_servers: _containers.RepeatedScalarFieldContainer[str]
    blocks: SyncJobsRequest.Blocks
    def __init__(self, jobs: _Optional[_Iterable[_Union[SyncJobsRequest.Job, _Mapping]]] = ..., unavailable_servers: _Optional[_Iterable[str]] = ..., blocks: _Optional[_Union[SyncJobsRequest.Blocks, _Mapping]] = ...) -> None: ...

class SyncJobsReply(_message.Message):
    __slots__ = ("registered", "finished", "unknown_servers", "fabric_digest")
    REGISTERED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_SERVERS_FIELD_NUMBER: _ClassVar[int]
    FABRIC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    registered: _containers.RepeatedScalarFieldContainer[str]
    finished: _containers.RepeatedScalarFieldContainer[str]
    unknown_servers: _containers.RepeatedScalarFieldContainer[str]
    fabric_digest: str
    def __init__(self, registered: _Optional[_Iterable[str]] = ..., finished: _Optional[_Iterable[str]] = ..., unknown_servers: _Optional[_Iterable[str]] = ..., fabric_digest: _Optional[str] = ...) -> None: ...

class GetFabricRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetFabricReply(_message.Message):
    __slots__ = ("document", "digest")
    DOCUMENT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    document: str
    digest: str
    def __init__(self, document: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class ChooseServersRequest(_message.Message):
    __slots__ = ("series", "servers", "gpus_per_server", "candidates")
    SERIES_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    GPUS_PER_SERVER_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    series: str
    servers: int
    gpus_per_server: int
    candidates: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, series: _Optional[str] = ..., servers: _Optional[int] = ..., gpus_per_server: _Optional[int] = ..., candidates: _Optional[_Iterable[str]] = ...) -> None: ...

class OrderServersRequest(_message.Message):
    __slots__ = ("series", "servers", "gpus_per_server")
    SERIES_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    GPUS_PER_SERVER_FIELD_NUMBER: _ClassVar[int]
    series: str
    servers: _containers.RepeatedScalarFieldContainer[str]
    gpus_per_server: int
    def __init__(self, series: _Optional[str] = ..., servers: _Optional[_Iterable[str]] = ..., gpus_per_server: _Optional[int] = ...) -> None: ...

class NameAttemptRequest(_message.Message):
    __slots__ = ("job", "scheduler_job")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SCHEDULER_JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    scheduler_job: str
    def __init__(self, job: _Optional[str] = ..., scheduler_job: _Optional[str] = ...) -> None: ...

class NameAttemptReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ChooseServersReply(_message.Message):
    __slots__ = ("servers",)
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    servers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, servers: _Optional[_Iterable[str]] = ...) -> None: ...
