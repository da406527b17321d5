"""The real hooks in a rank of a model of PyTorch, whose process group behaves as NCCL's does.

The rules are those of `collective`, `pointToPoint` and `endCoalescing` in ProcessGroupNCCL.cpp:

- A blocking collective runs on the current stream, and has no Work.
- Any other, and every send, runs on the group's stream once the current one has reached it.
- `Work.wait` makes the current stream wait, and never the host.
- While coalescing, nothing runs and a send has no Work. The end runs all, and gives one Work, or
  none if the last call was a blocking one.

`process_group_rules.py` asserts which calls have a Work, here and, in the GPU tests, on real NCCL.
"""

import time
from types import SimpleNamespace

from hocket.traffic.learning import ProfileLearner
from support.model_cuda import Cuda, Event, Stream, gpu
from support.steps import report

CPU = SimpleNamespace(type="cpu", index=None)
SUM, AVG = 0, 1


class Tensor:
    is_meta = is_sparse = False

    def __init__(self, nbytes, device):
        self.nbytes, self.device = nbytes, device
        self.is_cuda, self.is_cpu = device.type == "cuda", device.type == "cpu"


class Rank:
    """Rank 0 of two, on GPU 3. Each of its calls on NCCL takes `network_s`."""

    def __init__(self, monkeypatch, network_s, slot=None):
        from hocket.agent.pytorch import handles, hooks, joining, patches

        self.cuda = cuda = Cuda(gpu=3)
        self.network_s, self.nccl, self.coalesced = network_s, Stream(cuda), None
        self.steps, self.starts_s, self.places = [], [], []
        self.torch = self._torch()
        self.hooks = hooks.Hooks()
        patches.wrap_methods(self.hooks, self.torch)

        def link(settings, find_place):
            self.places.append(find_place)
            return SimpleNamespace(report=self.steps.append, slot=slot, close=lambda failure: None)

        for module in (handles, hooks, joining):
            monkeypatch.setattr(module, "torch", self.torch)
            monkeypatch.setattr(module, "dist", self.torch.distributed)
        monkeypatch.setattr(joining, "RelayedLink", link)
        monkeypatch.setattr(joining, "locate", lambda environ, address, *found: found)
        monkeypatch.setenv("HOCKET_PACE", str(int(bool(slot))))
        monkeypatch.setattr(time, "monotonic", lambda: cuda.host_s)
        monkeypatch.setattr(time, "sleep", lambda s: setattr(cuda, "host_s", cuda.host_s + s))

    def _torch(rank):  # noqa: N805
        class Future:
            def __init__(self, event):
                self.event = event

            def wait(self):
                self.event.wait()

            def then(self, callback):
                return Future(self.event)

        class Work:
            unbox = staticmethod(lambda boxed: boxed.work)

            def __init__(self):
                self.event = Event(rank.cuda)
                self.event.record(rank.nccl)

            def wait(self):
                self.event.wait()

            def get_future(self):
                return Future(self.event)

        class ProcessGroup:
            unbox = staticmethod(lambda boxed: boxed)
            group_name = "0"

            def _start_coalescing(self, device):
                rank.coalesced = []

            def _end_coalescing(self, device):
                calls, rank.coalesced = rank.coalesced, None
                return rank._run(calls[-1]) if calls else None

        rank.group = ProcessGroup()
        distributed = SimpleNamespace(
            Work=Work,
            ProcessGroup=ProcessGroup,
            _broadcast_coalesced=lambda: None,
            distributed_c10d=SimpleNamespace(_world=SimpleNamespace(pg_group_ranks=[rank.group])),
            get_backend=lambda: "undefined",
            get_backend_config=lambda group: "cpu:gloo,cuda:nccl",
            get_process_group_ranks=lambda group: [0, 1],
            get_rank=lambda: 0,
            get_world_size=lambda: 2,
            is_nccl_available=lambda: True,
        )
        native = SimpleNamespace(
            Future=Future, _storage_address=id, _current_graph_task_id=lambda: -1
        )
        compiler = SimpleNamespace(is_compiling=lambda: False)
        return SimpleNamespace(
            cuda=rank.cuda, distributed=distributed, _C=native, compiler=compiler
        )

    def _run(self, async_op):
        if not async_op:
            return self.cuda.current.run(self.network_s)
        (reached := Event(self.cuda)).record()
        reached.wait(self.nccl)
        self.nccl.run(self.network_s)
        return self.torch.distributed.Work()

    def call(self, name, **arguments):
        """Through the hooks, as the dispatcher does. It boxes even a Work that is null."""
        (tensor, *_), async_op = arguments.values(), arguments.get("async_op", True)
        on_gpu = (tensor[0] if isinstance(tensor, list) else tensor).is_cuda

        def kernel():
            if not on_gpu:
                return SimpleNamespace(work=None)
            if self.coalesced is None:
                return SimpleNamespace(work=self._run(async_op))
            self.coalesced.append(async_op)
            has_work = async_op and "async_op" in arguments
            return SimpleNamespace(work=self.torch.distributed.Work() if has_work else None)

        return self.hooks.collective(name, arguments | {"process_group": self.group}, kernel).work

    def tensor(self, size_bytes=2000):
        return Tensor(size_bytes, gpu(self.cuda.gpu))

    def all_reduce(self, size_bytes=2000, async_op=False, device=None):
        tensor = Tensor(size_bytes, device) if device else self.tensor(size_bytes)
        return self.call("allreduce_", tensors=[tensor], async_op=async_op)

    def reduce_scatter(self, size_bytes, op):
        reduce_op = SimpleNamespace(_has_method=lambda name: True, op=lambda: op)
        tensors = {"output_tensor": self.tensor(1), "input_tensor": self.tensor(size_bytes)}
        self.call("_reduce_scatter_base_", **tensors, reduce_op=reduce_op, async_op=False)

    def isend(self, size_bytes=2000):
        return self.call("send", tensors=[self.tensor(size_bytes)], dst=1)

    def irecv(self, size_bytes=2000):
        return self.call("recv_", tensors=[self.tensor(size_bytes)], src=1)

    def functional_all_reduce(self, size_bytes):
        """Returns what waits for it, which is found by its output and not by its Work."""
        output = self.tensor(size_bytes)
        event = self.call("allreduce_", tensors=[output], async_op=True).event
        return lambda: self.hooks.functional_wait("wait_tensor", {"tensor": output}, event.wait)

    def compute(self, seconds):
        self.cuda.current.run(seconds)

    def step(self):
        self.hooks.optimizer_stepped(self)

    def train(self, iteration, steps=12, reads_loss=True):
        for _ in range(steps):
            self.starts_s.append(max(self.cuda.host_s, self.cuda.compute.free_at))
            iteration(self)
            self.step()
            if reads_loss:
                self.cuda.finish()
        return self

    def learner(self):
        learner = ProfileLearner(2)
        for rank in range(2):
            report(learner, rank, 2, self.steps)
        return learner

    def learn(self, iteration, **options):
        return self.train(iteration, **options).learner().profile()
