from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SyncJobsRequest(_message.Message):
    __slots__ = ("jobs", "unavailable_servers")
    class Server(_message.Message):
        __slots__ = ("name", "gpus")
        NAME_FIELD_NUMBER: _ClassVar[int]
        GPUS_FIELD_NUMBER: _ClassVar[int]
        name: str
        gpus: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., gpus: _Optional[_Iterable[int]] = ...) -> None: ...
    class Job(_message.Message):
        __slots__ = ("id", "series", "servers")
        ID_FIELD_NUMBER: _ClassVar[int]
        SERIES_FIELD_NUMBER: _ClassVar[int]
        SERVERS_FIELD_NUMBER: _ClassVar[int]
        id: str
        series: str
        servers: _containers.RepeatedCompositeFieldContainer[SyncJobsRequest.Server]
        def __init__(self, id: _Optional[str] = ..., series: _Optional[str] = ..., servers: _Optional[_Iterable[_Union[SyncJobsRequest.Server, _Mapping]]] = ...) -> None: ...
    JOBS_FIELD_NUMBER: _ClassVar[int]
    UNAVAILABLE_SERVERS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[SyncJobsRequest.Job]
    unavailable_servers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, jobs: _Optional[_Iterable[_Union[SyncJobsRequest.Job, _Mapping]]] = ..., unavailable_servers: _Optional[_Iterable[str]] = ...) -> None: ...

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

class ChooseServersReply(_message.Message):
    __slots__ = ("servers",)
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    servers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, servers: _Optional[_Iterable[str]] = ...) -> None: ...
