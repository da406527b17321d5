"""Which calls a wait is for, found by the handle that is waited on."""

from collections import OrderedDict
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from hocket.agent.rank.folding import Launch

_MOST_OUTPUTS = 4096


class Handles:
    """A handle is a `Work`, a future made from one, or the output of a functional collective.

    On NCCL a blocking call has no `Work`. Nor has a send between the start and the end of
    coalescing, and the end gives one for all of them. A handle keeps the script's tensors alive,
    so only the newest is held here, and only until the script has had time to take it.
    """

    def __init__(self) -> None:
        self._launches: WeakKeyDictionary[Any, list[Launch]] = WeakKeyDictionary()
        self._by_output: OrderedDict[int, list[Launch]] = OrderedDict()
        self._waits_by_output = False
        """Outputs are noted only from a script's first functional wait, since that is dear."""
        self._coalesced: dict[Any, list[Launch]] = {}
        self._newest: Any = None

    def note_call(self, launches: list[Launch], group: Any, outputs: Any, result: Any) -> Any:
        """Take what an operator returned for an asynchronous call. Returns its `Work`, if any."""
        if self._waits_by_output:
            self._note_outputs(launches, outputs)
        if self._coalesced and group in self._coalesced:
            self._coalesced[group].extend(launches)
        # While this Python object lives, the script is given the same one for the same `Work`.
        boxed = result[-1] if isinstance(result, tuple) else result
        self._newest = work = None if boxed is None else dist.Work.unbox(boxed)
        if work is not None:
            self._launches[work] = launches
        return work

    def start_coalescing(self, group: Any) -> None:
        self._coalesced[group] = []

    def end_coalescing(self, group: Any, work: Any) -> None:
        launches = self._coalesced.pop(group, None)
        if launches and work is not None:
            self._launches[work] = launches

    def derive(self, handle: Any, future: Any) -> None:
        if future is not None and (launches := self._launches.get(handle)):
            self._launches[future] = launches

    def of_handle(self, handle: Any) -> list[Launch]:
        self.release()
        return self._launches.get(handle, [])

    def of_output(self, tensor: Any) -> list[Launch]:
        """PyTorch, too, finds a functional collective by its output's storage."""
        self.release()
        self._waits_by_output = True
        return (
            [] if tensor.is_sparse else self._by_output.pop(torch._C._storage_address(tensor), [])
        )

    def release(self) -> None:
        self._newest = None

    def _note_outputs(self, launches: list[Launch], outputs: Any) -> None:
        for output in outputs if isinstance(outputs, list) else [outputs]:
            if not isinstance(output, list) and not output.is_sparse:
                self._by_output[torch._C._storage_address(output)] = launches
        while len(self._by_output) > _MOST_OUTPUTS:
            self._by_output.popitem(last=False)
