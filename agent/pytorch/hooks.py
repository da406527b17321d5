"""The hooks into PyTorch. They lean on private API, so an error of ours only turns them off."""

import logging
import signal
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from hocket.agent.pytorch.graphs import Capture, Graph
from hocket.agent.pytorch.handles import Handles
from hocket.agent.pytorch.joining import may_use_nccl, membership_of, nccl_facts, start_reporter
from hocket.agent.pytorch.operations import (
    EQUAL_SIZES,
    OPERATORS,
    TRANSFERS,
    Call,
    Membership,
    describe,
    first_tensor,
    identify,
)
from hocket.agent.pytorch.streams import launches_behind
from hocket.agent.pytorch.watcher import Watcher
from hocket.agent.rank.clocks import Instant
from hocket.agent.rank.folding import MAX_ENTRIES, Launch

T = TypeVar("T")

# A process that has GPUs is taken not to use NCCL after this many other calls, or one step.
_CALLS_BEFORE_NCCL = 256

log = logging.getLogger("hocket.agent")

_BackwardCalls = deque[tuple[list[Launch], "weakref.ref[Any]"]]
_queue_callback = torch.autograd.Variable._execution_engine.queue_callback


def uncompiled(function: Callable[..., T]) -> Callable[..., T]:
    """Keeps `torch.compile` from tracing a hook that is called between its graphs."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


class Hooks:
    """Each hook is handed the script's `call`, and makes it exactly once, whatever else fails."""

    def __init__(self) -> None:
        self._watcher: Watcher | None = None
        self._off = False
        self._calls_before_nccl = _CALLS_BEFORE_NCCL
        self._uses_nccl = False
        self._groups: WeakKeyDictionary[Any, Membership | None] = WeakKeyDictionary()
        self._handles = Handles()
        self._capture: Capture | None = None
        self._graphs: WeakKeyDictionary[Any, Graph | None] = WeakKeyDictionary()
        self._backward: tuple[int, _BackwardCalls] = (-1, deque())
        self._blocking = False

    def stand_down(self) -> None:
        self._off = True
        if self._watcher:
            self._watcher.reporter.close()

    def collective(self, name: str, arguments: dict[str, Any], call: Callable[[], T]) -> T:
        """The first of an operator's `arguments` is its output."""
        started = self._guarded(self._launch, name, arguments)
        if started is None:
            return call()
        launches, paused, group, blocks = started
        result = self._resuming(call) if paused else call()
        if launches and not blocks:
            outputs = next(iter(arguments.values()))
            self._guarded(self._note_handle, launches, group, outputs, result)
        return result

    def functional_wait(self, name: str, arguments: dict[str, Any], call: Callable[[], T]) -> T:
        launches = self._guarded(self._handles.of_output, arguments["tensor"])
        return self._wait(call, launches) if launches else call()

    def handle_wait(self, call: Callable[[], T], handle: Any, *_: Any, **__: Any) -> T:
        return self._wait(call, self._guarded(self._handles.of_handle, handle) or [])

    def derive_future(self, call: Callable[[], T], handle: Any, *_: Any, **__: Any) -> T:
        future = call()
        self._guarded(self._handles.derive, handle, future)
        return future

    def start_coalescing(self, call: Callable[[], T], group: Any, *_: Any, **__: Any) -> T:
        result = call()
        self._guarded(self._handles.start_coalescing, group)
        return result

    def end_coalescing(self, call: Callable[[], T], group: Any, *_: Any, **__: Any) -> T:
        """NCCL queues the kernels only now, and those of blocking calls on the current stream."""
        work = self._wait(call, [])
        self._guarded(self._handles.end_coalescing, group, work)
        return work

    def blocking(self, call: Callable[[], T], *_: Any, **__: Any) -> T:
        """For C++ that starts collectives and waits for them, as DDP does to sync buffers."""
        self._blocking = True
        try:
            return self._wait(call, [])
        finally:
            self._blocking = False

    def event_record(self, call: Callable[[], T], event: Any, stream: Any = None) -> T:
        if (observer := self._capture or self._watcher) and observer.streams:
            self._guarded(observer.streams.note_recorded, event, stream)
        return call()

    def event_wait(self, call: Callable[[], T], event: Any, stream: Any = None) -> T:
        launches = launches_behind(event)
        return self._wait(call, launches, stream) if launches else call()

    def capture_begin(self, call: Callable[[], T], *_: Any, **__: Any) -> T:
        if self._watcher:
            self._watcher.set_capturing(True)
        result = call()
        self._capture = self._guarded(Capture, torch.cuda)
        return result

    def capture_end(self, call: Callable[[], T], graph: Any, *_: Any, **__: Any) -> T:
        capture, self._capture = self._capture, None
        if capture:
            self._guarded(lambda: self._graphs.update({graph: capture.graph()}))
        result = call()
        if self._watcher:
            self._watcher.set_capturing(False)
        return result

    def replay(self, call: Callable[[], T], graph: Any, *_: Any, **__: Any) -> T:
        captured = self._guarded(self._graphs.get, graph)
        if not captured or not isinstance(watcher := self._observer(), Watcher):
            return call()
        self._guarded(watcher.begin_replay, captured)
        result = call()
        self._guarded(watcher.end_replay, captured)
        return result

    @uncompiled
    def optimizer_stepped(self, optimizer: object, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._calls_before_nccl = 0
            self._handles.release()
            if observer := self._observer():
                self._guarded(observer.optimizer_stepped, id(optimizer))

    def _observer(self) -> Watcher | Capture | None:
        """While any stream is captured, to read an event would spoil the capture."""
        watcher = self._watcher
        if not watcher or self._off or not watcher.reporter.active:
            return None
        if watcher.streams and self._guarded(torch.cuda.is_current_stream_capturing):
            return self._capture
        return None if self._capture else watcher

    def _wait(self, call: Callable[[], T], launches: list[Launch], stream: Any = None) -> T:
        observer = self._observer()
        paused = observer and self._guarded(observer.wait, launches, stream)
        return self._resuming(call) if paused else call()

    def _resuming(self, call: Callable[[], T]) -> T:
        try:
            return call()
        finally:
            if self._watcher:
                self._guarded(self._watcher.resume)

    def _guarded(self, action: Callable[..., T], *args: object) -> T | None:
        if self._off:
            return None
        try:
            return action(*args)
        except Exception as error:
            self._off = True
            self._handles.release()
            log.warning("hocket: no longer watching this rank, which trains on: %r", error)
            if _is_from_signal_handler(error):
                raise
            return None

    def _launch(
        self, name: str, arguments: dict[str, Any]
    ) -> tuple[list[Launch], bool, Any, bool] | None:
        """Records a call. Gives its launches, whether the rank paused, its group, and `blocks`."""
        kind, buffer = OPERATORS[name]
        tensor = first_tensor(arguments[buffer])
        if tensor is None or tensor.is_meta:
            return None
        group = dist.ProcessGroup.unbox(arguments["process_group"])
        if (membership := self._groups.get(group)) is None:
            membership = self._groups[group] = membership_of(group)
        if membership is None:
            self._note_blind_spot("a process group was made outside torch.distributed")
            return None
        called, peer = identify(kind, arguments, membership) if kind in TRANSFERS else (kind, None)
        number = membership.track.count(called, peer)
        # Every call passes here, and to ask for the device costs several times as much.
        on_gpu = tensor.is_cuda
        device_type = "cuda" if on_gpu else "cpu" if tensor.is_cpu else tensor.device.type
        backend = membership.backends.get(device_type)
        # Before `set_device`, a barrier's tensor is on the first GPU in every rank.
        if kind != "barrier" and (on_gpu or self._watcher is None):
            self._learn_how_it_sends(tensor, backend)
        if (observer := self._observer()) is None:
            if not self._capture:
                self._note_blind_spot("a CUDA graph was captured outside torch.cuda")
            return None
        operations, size_bytes = describe(name, arguments, membership, backend)
        # Sends and older operators have no `async_op`, and block by waiting on their `Work`.
        blocks = self._blocking or not arguments.get("async_op", name != "monitored_barrier_")
        launches, paused = observer.launch(Call(operations, size_bytes, backend, blocks, on_gpu))
        if isinstance(observer, Watcher):
            payload = size_bytes if kind in EQUAL_SIZES and not tensor.is_sparse else None
            observer.trail.enter((membership.track, number, called, peer, payload, launches))
        return launches, paused, group, blocks

    def _learn_how_it_sends(self, tensor: Any, backend: str | None) -> None:
        """Reporting starts at a call, so that torchrun itself and helper processes never report."""
        if self._watcher is None:
            # A job on NCCL may well begin with a few calls on Gloo.
            self._calls_before_nccl -= 1
            if backend != "nccl" and self._calls_before_nccl > 0 and may_use_nccl():
                return
            self._watcher = Watcher(start_reporter(tensor, backend))
        if tensor.is_cuda and not self._watcher.streams:
            self._watcher.use_device(torch.cuda, tensor.device)
        if backend == "nccl" and not self._uses_nccl:
            self._uses_nccl = True
            self._watcher.reporter.note_nccl(**nccl_facts(tensor.device))

    def _note_blind_spot(self, what: str) -> None:
        if self._watcher and self._watcher.reporter.active:
            self._watcher.reporter.note_blind_spot(what)

    def _note_handle(self, launches: list[Launch], group: Any, outputs: Any, result: Any) -> None:
        """DDP waits for its buckets in C++, in a callback at the end of the backward pass.

        It queues that after its last launch. So a callback queued at the first launch runs just
        before the wait, and one which that callback queues runs just after.
        """
        work = self._handles.note_call(launches, group, outputs, result)
        if work is None or (task := torch._C._current_graph_task_id()) == -1:
            return
        if self._backward[0] != task:
            self._backward = task, deque(maxlen=MAX_ENTRIES)
            _queue_callback(partial(self._guarded_callback, self._backward_ends, self._backward[1]))
        self._backward[1].append((launches, weakref.ref(work)))

    @uncompiled
    def _guarded_callback(self, action: Callable[..., None], *args: object) -> None:
        self._guarded(action, *args)

    def _backward_ends(self, calls: _BackwardCalls) -> None:
        """A `Work` that the script still holds is one that it will wait for by itself."""
        self._handles.release()
        unclaimed = (launches for launches, work in calls if work() is None)
        launches = [launch for each in unclaimed for launch in each if not launch.is_awaited]
        observer = self._observer()
        if launches and isinstance(observer, Watcher):
            since, observer.trail.awaits_unseen = observer.reporter.now(), True
            _queue_callback(partial(self._guarded_callback, _waited, observer, launches, since))
        elif launches and observer:
            observer.wait(launches)


def _is_from_signal_handler(error: Exception) -> bool:
    """Python runs a handler wherever the script is, as in a hold. What it raises is not ours."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in handlers]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _waited(watcher: Watcher, launches: list[Launch], since: float | Instant) -> None:
    """The rank has been waiting for these, out of our sight, until now."""
    watcher.trail.awaits_unseen = False
    if watcher.wait(launches, watcher.streams and watcher.streams.compute, since):
        watcher.resume()
