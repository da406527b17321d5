"""A model of `torch.cuda`: streams that run queued work behind the host, in made-up time."""

from contextlib import contextmanager


class Stream:
    def __init__(self, cuda):
        self.cuda, self.free_at = cuda, 0.0

    def run(self, seconds):
        """Queue a kernel. That takes the host 5 microseconds."""
        self.cuda.host_s += 5e-6
        self.free_at = max(self.free_at, self.cuda.host_s) + seconds

    def wait_until(self, moment_s):
        self.free_at = max(self.free_at, moment_s)


class Cuda:
    """It has no way to synchronise but `finish`, which only a script calls."""

    def __init__(cuda):  # noqa: N805
        cuda.host_s, cuda.capturing = 0.0, False
        cuda.compute = cuda.current = Stream(cuda)

        class Event:
            def __init__(self, enable_timing=False):
                self.at_s = None

            def record(self, stream=None):
                (stream or cuda.current).run(0)
                self.at_s = (stream or cuda.current).free_at

            def wait(self, stream=None):
                (stream or cuda.current).wait_until(self.at_s)

            def query(self):
                assert not cuda.capturing
                return self.at_s <= cuda.host_s

            def elapsed_time(self, other):
                assert max(self.at_s, other.at_s) <= cuda.host_s, "an event is not ready"
                return 1000 * (other.at_s - self.at_s)

        cuda.Event = Event

    def default_stream(self, device=None):
        return self.compute

    def current_stream(self, device=None):
        return self.current

    def is_current_stream_capturing(self):
        return self.capturing

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def finish(self):
        """Block the host until the compute stream is idle, as `loss.item()` does."""
        self.host_s = max(self.host_s, self.compute.free_at)
