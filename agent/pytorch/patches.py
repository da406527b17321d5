"""Where the hooks attach to PyTorch."""

import logging
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

from hocket.agent.agent import on_new_agent
from hocket.agent.pytorch.hooks import Hooks, uncompiled
from hocket.agent.pytorch.operations import OPERATORS

OLDEST_PYTORCH = "2.4"

log = logging.getLogger("hocket.agent")

# A kernel is unregistered when its library is collected.
_libraries: list[Any] = []


def install() -> None:
    if _libraries or not dist.is_available():
        return
    if torch.__version__ < OLDEST_PYTORCH:
        log.warning("hocket: not watching this script, which needs PyTorch %s", OLDEST_PYTORCH)
        return
    hooks = Hooks()
    on_new_agent.append(hooks.stand_down)
    for name in OPERATORS:
        _register("c10d", name, hooks.collective)
    _register("_c10d_functional", "wait_tensor", hooks.functional_wait)
    wrap_methods(hooks, torch)
    register_optimizer_step_post_hook(hooks.optimizer_stepped)


def wrap_methods(hooks: Hooks, library: Any) -> None:
    """`library` is the module `torch`."""
    distributed, cuda = library.distributed, library.cuda
    for owner, name, hook in (
        (distributed.Work, "wait", hooks.handle_wait),
        (distributed.Work, "get_future", hooks.derive_future),
        (library._C.Future, "wait", hooks.handle_wait),
        (library._C.Future, "then", hooks.derive_future),
        (distributed.ProcessGroup, "_start_coalescing", hooks.start_coalescing),
        (distributed.ProcessGroup, "_end_coalescing", hooks.end_coalescing),
        (distributed, "_broadcast_coalesced", hooks.blocking),
        (cuda.Event, "record", hooks.event_record),
        (cuda.Event, "wait", hooks.event_wait),
        (cuda.CUDAGraph, "capture_begin", hooks.capture_begin),
        (cuda.CUDAGraph, "capture_end", hooks.capture_end),
        (cuda.CUDAGraph, "replay", hooks.replay),
    ):
        setattr(owner, name, _wrapped(getattr(owner, name), hook))


def _wrapped(function: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    """The hook is given the call to make, and then the call's own arguments."""

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        return hook(partial(function, *args, **kwargs), *args, **kwargs)

    return uncompiled(watched)


def _register(namespace: str, name: str, handler: Callable[..., Any]) -> None:
    """Every call passes the `BackendSelect` key, even those that DDP makes from C++."""
    if not hasattr(getattr(torch.ops, namespace), name):
        return
    operator = getattr(getattr(torch.ops, namespace), name).default
    parameters = operator._schema.arguments
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch = operator._handle.redispatch_boxed

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = defaults | kwargs
        arguments.update(zip(defaults, args))  # noqa: B905  # Defaults are left off the end.
        return handler(name, arguments, partial(redispatch, keys & below, *args, **kwargs))

    _libraries.append(torch.library.Library(namespace, "IMPL"))
    _libraries[-1].impl(name, uncompiled(kernel), "BackendSelect", with_keyset=True)
