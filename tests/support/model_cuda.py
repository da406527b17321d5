"""A model of `torch.cuda`: streams that run queued work behind the host, in made-up time."""

from contextlib import contextmanager
from types import SimpleNamespace


def gpu(index):
    return SimpleNamespace(type="cuda", index=index)


class Stream:
    def __init__(self, cuda):
        self.cuda, self.device, self.free_at = cuda, gpu(cuda.gpu), 0.0

    def run(self, seconds):
        self.queue(lambda stream: setattr(stream, "free_at", stream.free_at + seconds))

    def query(self):
        assert not self.cuda.graph, "a query spoils the capture"
        return self.free_at <= self.cuda.host_s

    def wait_stream(self, other):
        (event := self.cuda.Event()).record(other)
        event.wait(self)

    def queue(self, command):
        """That takes the host 5 microseconds. A stream that is being captured runs nothing."""
        self.cuda.host_s += 5e-6
        if self in self.cuda.captured:
            self.cuda.graph.commands.append((self, command))
        else:
            self.free_at = max(self.free_at, self.cuda.host_s)
            command(self)


class Event:
    """PyTorch's C++ uses these directly, and scripts use a subclass that the hooks may wrap."""

    def __init__(self, cuda, enable_timing=False):
        self.cuda, self.is_timing, self.at_s, self.is_captured = cuda, enable_timing, 0.0, False

    def record(self, stream=None):
        stream = stream or self.cuda.current
        self.is_captured = stream in self.cuda.captured
        assert not (self.is_timing and self.is_captured), "a timing event in a graph"
        self.cuda.timing_events += self.is_timing
        stream.queue(lambda stream: setattr(self, "at_s", stream.free_at))

    def wait(self, stream=None):
        stream = stream or self.cuda.current
        if self.is_captured and self.cuda.graph:
            self.cuda.captured.add(stream)
        stream.queue(lambda stream: setattr(stream, "free_at", max(stream.free_at, self.at_s)))

    def query(self):
        assert not self.cuda.graph, "a query spoils the capture"
        return self.at_s <= self.cuda.host_s

    def elapsed_time(self, other):
        assert max(self.at_s, other.at_s) <= self.cuda.host_s, "an event is not ready"
        return 1000 * (other.at_s - self.at_s)


class Graph:
    def __init__(self, cuda):
        self.cuda, self.commands, self.origin = cuda, [], None

    def capture_begin(self):
        self.origin = self.cuda.current
        self.cuda.graph, self.cuda.captured = self, {self.origin}

    def capture_end(self):
        self.cuda.graph, self.cuda.captured = None, set()

    def replay(self):
        """No Python runs again, and the current stream takes the place of the captured one."""
        self.cuda.current.run(0)
        for stream, command in self.commands:
            command(self.cuda.current if stream is self.origin else stream)


class Cuda:
    """It has no way to synchronise but `finish`, which only a script calls."""

    def __init__(self, gpu=0):
        self.gpu, self.host_s, self.timing_events = gpu, 0.0, 0
        self.graph, self.captured = None, set()
        self.compute = self.current = Stream(self)
        self.nccl = SimpleNamespace(version=lambda: (2, 27, 5))
        self.Event, self.CUDAGraph = self._subclass(Event), self._subclass(Graph)

    def _subclass(self, base):
        def init(instance, **options):
            base.__init__(instance, self, **options)

        return type(base.__name__, (base,), {"__init__": init})

    def default_stream(self, device):
        assert device.index == self.gpu, "this makes a context on another rank's GPU"
        return self.compute

    def current_stream(self, device=None):
        return self.current

    def device_count(self):
        return 8

    def get_device_capability(self, device):
        return 9, 0

    def is_current_stream_capturing(self):
        return self.current in self.captured

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def finish(self):
        """Block the host until the compute stream is idle, as `loss.item()` does."""
        self.host_s = max(self.host_s, self.compute.free_at)
