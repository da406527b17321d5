"""The hooks into PyTorch. They lean on private API, so an error of ours only turns them off."""

import atexit
import logging
import multiprocessing.util
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

from hocket.agent.agent import on_new_agent
from hocket.agent.nics import locate
from hocket.agent.pytorch.operations import OPERATORS, Membership, describe, first_tensor
from hocket.agent.pytorch.watcher import Watcher
from hocket.agent.rank.clocks import Instant
from hocket.agent.rank.recorder import Launch
from hocket.agent.rank.reporter import Reporter
from hocket.agent.rank.steps import runs_of
from hocket.agent.relay.client import RelayedLink
from hocket.agent.settings import read_settings

T = TypeVar("T")

log = logging.getLogger("hocket.agent")

OLDEST_PYTORCH = "2.4"

# A kernel is unregistered when its library is collected.
_libraries: list[Any] = []
_queue_callback = torch.autograd.Variable._execution_engine.queue_callback


def install() -> None:
    if _libraries or not dist.is_available():
        return
    if torch.__version__ < OLDEST_PYTORCH:
        log.warning("hocket: not watching this script, which needs PyTorch %s", OLDEST_PYTORCH)
        return
    hooks = _Hooks()
    on_new_agent.append(hooks.stand_down)
    for name in OPERATORS:
        _register("c10d", name, hooks.collective)
    _register("_c10d_functional", "wait_tensor", hooks.functional_wait)
    dist.Work.wait = hooks.waiting(dist.Work.wait)
    torch._C.Future.wait = hooks.waiting(torch._C.Future.wait)
    dist._broadcast_coalesced = hooks.blocking(dist._broadcast_coalesced)
    torch.cuda.Event.record = hooks.event_recording(torch.cuda.Event.record)
    torch.cuda.Event.wait = hooks.event_waiting(torch.cuda.Event.wait)
    register_optimizer_step_post_hook(hooks.optimizer_stepped)


def _register(namespace: str, name: str, handler: Callable[..., Any]) -> None:
    """Every call passes the `BackendSelect` key, even those that DDP makes from C++."""
    if not hasattr(getattr(torch.ops, namespace), name):
        return
    operator = getattr(getattr(torch.ops, namespace), name).default
    parameters = operator._schema.arguments
    names = [parameter.name for parameter in parameters]
    defaults = {p.name: p.default_value for p in parameters if p.has_default_value()}
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch = operator._handle.redispatch_boxed

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = defaults | kwargs
        arguments.update(zip(names, args))  # noqa: B905  # Defaults are left off the end.
        return handler(name, arguments, partial(redispatch, keys & below, *args, **kwargs))

    _libraries.append(torch.library.Library(namespace, "IMPL"))
    _libraries[-1].impl(name, _uncompiled(kernel), "BackendSelect", with_keyset=True)


def _uncompiled(function: Callable[..., T]) -> Callable[..., T]:
    """Keeps `torch.compile` from tracing a hook that is called between its graphs."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


class _Hooks:
    def __init__(self) -> None:
        self._watcher: Watcher | None = None
        self._off = False
        self._groups: WeakKeyDictionary[Any, Membership] = WeakKeyDictionary()
        self._backward: tuple[int, list[Launch]] = (-1, [])
        self._blocking = False

    def stand_down(self) -> None:
        self._off = True
        if self._watcher:
            self._watcher.reporter.close()

    def collective(self, name: str, arguments: dict[str, Any], call: Callable[[], T]) -> T:
        awaited = self._guarded(self._launch, name, arguments)
        if awaited is None or self._watcher is None:
            return call()
        return self._paused(self._watcher, awaited, call)

    def functional_wait(self, name: str, arguments: dict[str, Any], call: Callable[[], T]) -> T:
        return self._wait(call)

    def waiting(self, wait: Callable[..., T]) -> Callable[..., T]:
        @wraps(wait)
        def watched(*args: Any, **kwargs: Any) -> T:
            # Before PyTorch 2.7 or so, an operator is not told `async_op`. A blocking call then
            # shows itself only by this wait, which `torch.distributed` makes on its behalf.
            blocking = sys._getframe(1).f_globals is vars(dist.distributed_c10d)
            return self._wait(lambda: wait(*args, **kwargs), just_made=blocking)

        return _uncompiled(watched)

    def event_recording(self, record: Callable[..., T]) -> Callable[..., T]:
        @wraps(record)
        def watched(event: Any, stream: Any = None) -> T:
            if self._watcher and self._watcher.streams:
                self._guarded(self._watcher.streams.note_recorded, event, stream)
            return record(event, stream)

        return _uncompiled(watched)

    def event_waiting(self, wait: Callable[..., T]) -> Callable[..., T]:
        @wraps(wait)
        def watched(event: Any, stream: Any = None) -> T:
            watcher = self._live_watcher()
            awaited = watcher.streams.behind(event) if watcher and watcher.streams else []
            if watcher and awaited and self._guarded(watcher.holds_compute, awaited, stream):
                return self._paused(watcher, awaited, lambda: wait(event, stream))
            return wait(event, stream)

        return _uncompiled(watched)

    def blocking(self, function: Callable[..., T]) -> Callable[..., T]:
        """For C++ that starts collectives and waits for them, as DDP does to sync buffers."""

        @wraps(function)
        def watched(*args: Any, **kwargs: Any) -> T:
            if (watcher := self._live_watcher()) is None:
                return function(*args, **kwargs)
            self._blocking = True
            try:
                return self._paused(watcher, (), lambda: function(*args, **kwargs))
            finally:
                self._blocking = False
                watcher.settle()

        return _uncompiled(watched)

    @_uncompiled
    def optimizer_stepped(self, optimizer: object, *_: object) -> None:
        if not torch.compiler.is_compiling() and (watcher := self._live_watcher()):
            self._guarded(watcher.optimizer_stepped, id(optimizer))

    def _wait(self, call: Callable[[], T], just_made: bool = False) -> T:
        if (watcher := self._live_watcher()) is None:
            return call()
        awaited = self._guarded(watcher.awaited, just_made) or []
        if not self._guarded(watcher.holds_compute, awaited):
            return call()
        return self._paused(watcher, awaited, call)

    def _paused(self, watcher: Watcher, awaited: Sequence[Launch], call: Callable[[], T]) -> T:
        # Reading a device's clock can fail, so it is guarded apart from the script's own call.
        reporter = watcher.reporter
        try:
            reporter.recorder.pause(reporter.now(), *awaited)
        except Exception as error:
            self._fail(error)
        try:
            return call()
        finally:
            try:
                reporter.recorder.resume(reporter.now())
            except Exception as error:
                self._fail(error)

    def _live_watcher(self) -> Watcher | None:
        watcher = self._watcher
        if not watcher or self._off or not watcher.reporter.active:
            return None
        return watcher if not watcher.streams or self._guarded(watcher.streams.is_live) else None

    def _guarded(self, action: Callable[..., T], *args: object) -> T | None:
        if self._off:
            return None
        try:
            return action(*args)
        except Exception as error:
            self._fail(error)
            return None

    def _fail(self, error: Exception) -> None:
        if not self._off:
            self._off = True
            log.warning("hocket: no longer watching this rank, which trains on: %r", error)

    def _launch(self, name: str, arguments: dict[str, Any]) -> list[Launch] | None:
        """Records a call. Returns the operations that it waits for, or None if it is no pause."""
        tensor = first_tensor(arguments[OPERATORS[name][1]])
        if tensor is None or tensor.is_meta:
            return None
        group = self._membership(arguments["process_group"], tensor)
        if group is None:
            return None
        self._watcher = self._watcher or _start(tensor)
        if not self._watcher.streams and tensor.is_cuda:
            self._watcher.use_device(torch.cuda, tensor.device)
        if (watcher := self._live_watcher()) is None:
            return None
        operations, size_bytes = describe(name, arguments, group)
        if size_bytes:
            watcher.reporter.recorder.backend = group.backend
        asynchronous = arguments.get("async_op", True) and not self._blocking
        launches = watcher.launch(operations, size_bytes, asynchronous)
        if not asynchronous:
            return launches if watcher.holds_compute(launches) else None
        self._note_if_in_backward(watcher, launches)
        # Starting a collective takes the host's time, and none of a GPU's.
        return None if watcher.streams else []

    def _membership(self, boxed: Any, tensor: Any) -> Membership | None:
        """None for a group made outside `torch.distributed`, whose ranks cannot be known."""
        group = dist.ProcessGroup.unbox(boxed)
        membership = self._groups.get(group)
        if membership is None:
            if group not in dist.distributed_c10d._world.pg_group_ranks:
                return None
            members = runs_of(dist.get_process_group_ranks(group))
            backend = "gloo" if dist.get_backend(group) == "gloo" else None
            backend = backend or {"cpu": "gloo", "cuda": "nccl"}.get(tensor.device.type)
            membership = self._groups[group] = Membership(dist.get_rank(), members, backend)
        return membership

    def _note_if_in_backward(self, watcher: Watcher, started: list[Launch]) -> None:
        """DDP waits for its buckets in C++, in a callback at the end of the backward pass.

        It queues that after its last launch. So a callback queued at the first launch runs just
        before the wait, and one which that callback queues runs just after.
        """
        task = torch._C._current_graph_task_id()
        if task == -1:
            return
        if self._backward[0] != task:
            self._backward = task, []
            _queue_callback(partial(self._backward_ends, watcher, self._backward[1]))
        self._backward[1].extend(started)

    @_uncompiled
    def _backward_ends(self, watcher: Watcher, launches: list[Launch]) -> None:
        if (now := self._guarded(watcher.reporter.now)) is not None:
            _queue_callback(partial(self._backward_ended, watcher, launches, now))

    @_uncompiled
    def _backward_ended(
        self, watcher: Watcher, launches: list[Launch], since: float | Instant
    ) -> None:
        self._guarded(watcher.waited, launches, since)


def _start(tensor: Any) -> Watcher:
    """At the first collective, so that torchrun itself and helper processes never report."""
    environ = {**os.environ, "RANK": str(dist.get_rank()), "WORLD_SIZE": str(dist.get_world_size())}
    settings = read_settings(environ)
    on_gpus = dist.get_backend() != "gloo" and (tensor.is_cuda or torch.cuda.is_initialized())
    device = tensor.device.index if tensor.is_cuda else None
    link = RelayedLink(settings, partial(locate, environ, settings.address, on_gpus, device))
    reporter = Reporter(link, settings.pace)
    atexit.register(reporter.close)
    # A rank that `multiprocessing` forked leaves without running `atexit`.
    multiprocessing.util.Finalize(None, reporter.close, exitpriority=0)
    return Watcher(reporter)
