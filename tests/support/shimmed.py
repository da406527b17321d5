"""What the programs that tests run under the shim do. It imports only the standard library."""

import ctypes
import os
import signal
import socket
from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p

UNTOUCHED_ERRNO = 1234
LOCAL_WRITE, REMOTE_WRITE, REMOTE_READ, REMOTE_ATOMIC = 1, 2, 4, 8
RESET, READY_TO_SEND, ERROR = 0, 3, 6

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.dlvsym.argtypes, _LIBC.dlvsym.restype = (c_void_p, c_char_p, c_char_p), c_void_p
held = []


def look_up(library, name, version="IBVERBS_1.1"):
    """A verb's address, found as NCCL finds it."""
    return _LIBC.dlvsym(library._handle, name.encode(), version.encode())


class Verbs:
    """Queue pairs of the model in `model_verbs.c`, with verbs that are looked up in `name`."""

    def __init__(self, name, mode=os.RTLD_LOCAL):
        library = ctypes.CDLL(name, mode)
        scope = _LIBC if mode == os.RTLD_GLOBAL else library
        modify = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, use_errno=True)
        self._modify = modify(look_up(scope, "ibv_modify_qp"))
        self.destroy = CFUNCTYPE(c_int, c_void_p)(look_up(scope, "ibv_destroy_qp"))
        query = CFUNCTYPE(c_int, c_void_p, c_int, c_int, c_void_p)
        self._query_gid = query(look_up(scope, "ibv_query_gid"))
        self._model = ctypes.CDLL("libibverbs.so.1")
        self._model.new_queue_pair.restype = c_void_p
        self.refuses_labels = c_int.in_dll(self._model, "refuses_labels")
        self.timeouts = c_int.in_dll(self._model, "timeouts")
        self.paths_set = c_int.in_dll(self._model, "paths_set")
        self.objects = c_int.in_dll(self._model, "objects")
        self.own_gid = (ctypes.c_char * 46).in_dll(self._model, "own_gid")
        self.close_device = CFUNCTYPE(c_int, c_void_p)(look_up(scope, "ibv_close_device"))
        self.device = c_void_p(ctypes.addressof(c_int.in_dll(self._model, "context")))
        self.queue_pairs = []

    def on_mlx5(self, **knobs):
        """From now on, queue pairs are made on a new device of the model in `model_mlx5.c`."""
        self._mlx5 = ctypes.CDLL("libmlx5.so.1")
        self._mlx5.open_mlx5.restype = c_void_p
        self.device = c_void_p(self._mlx5.open_mlx5())
        self.set(**knobs)
        return self

    def set(self, **knobs):
        for name, value in knobs.items():
            c_int.in_dll(self._mlx5, name).value = value

    def commands_begun(self):
        return c_int.in_dll(self._mlx5, "commands_begun").value

    def ports(self):
        return list(map(self._model.source_port, self.queue_pairs))

    def set_state(self, queue_pair, state):
        attributes = ctypes.create_string_buffer(256)
        return self._modify(queue_pair, attributes, self._model.set_state(attributes, state))

    def start(self, *path, **options):
        """The source port of a new queue pair that is ready to send."""
        port = self.connect(queue_pair := self.create(), *path, **options)
        assert self.set_state(queue_pair, READY_TO_SEND) == 0
        return port

    def query_gid(self):
        assert self._query_gid(self.device, 1, 0, ctypes.create_string_buffer(16)) == 0

    def create(self, access=LOCAL_WRITE | REMOTE_WRITE):
        """A new queue pair, in the state INIT."""
        queue_pair = c_void_p(self._model.new_queue_pair(self.device))
        attributes = ctypes.create_string_buffer(256)
        assert self._modify(queue_pair, attributes, self._model.set_init(attributes, access)) == 0
        self.queue_pairs.append(queue_pair)
        return queue_pair

    def set_path(self, queue_pair, peer="::ffff:10.0.0.2", label=0, psn=0):
        """The result of the step to RTR, errno, and the source port."""
        attributes = ctypes.create_string_buffer(256)
        mask = self._model.set_path(attributes, peer.encode(), label, psn)
        given = attributes.raw
        ctypes.set_errno(UNTOUCHED_ERRNO)
        result = self._modify(queue_pair, attributes, mask)
        assert attributes.raw == given
        return result, ctypes.get_errno(), self._model.source_port(queue_pair)

    def connect(self, queue_pair, *path, **options):
        """The source port of a queue pair, which must connect with no trace in errno."""
        result, errno, port = self.set_path(queue_pair, *path, **options)
        assert (result, errno) == (0, UNTOUCHED_ERRNO)
        return port

    def open(self, *path, **options):
        return self.connect(self.create(), *path, **options)

    def nccl(self, queue_pairs, receivers_access):
        """The ports of a receiver and of a sender, whose calls interleave as in NCCL's proxy.

        The order is that of ncclIbAccept and ncclIbConnect, in NCCL and in the HPC-X plugin.
        """

        def accept():
            self.query_gid()
            ports = [self.connect(self.create(receivers_access)) for _ in range(queue_pairs)]
            self.connect(self.create(LOCAL_WRITE | REMOTE_READ), "::ffff:10.0.0.1")  # The flush.
            return ports

        def send(meanwhile):
            created = [self.create(REMOTE_WRITE) for _ in range(queue_pairs)]
            self.query_gid()
            meanwhile()
            return list(map(self.connect, created))

        received = accept()
        return received, send(list) + send(lambda: received.extend(accept()))


def tick_every(seconds):
    """A timer signal, as a sampling profiler sets one."""
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)


def open_tcp(peer="10.0.0.2", port=5000, own_port=0, timeout_s=None):
    """The source port of a new TCP connection, which stays in `held`."""
    connection = socket.socket(socket.AF_INET6 if ":" in peer else socket.AF_INET)
    held.append(connection)
    connection.settimeout(timeout_s)
    if own_port:
        connection.bind(("", own_port))
    connection.connect((peer, port))
    return connection.getsockname()[1]


def raw_connect(descriptor, port, length=16):
    """The result and errno of C's connect, towards 10.0.0.2."""
    address = bytes([socket.AF_INET, 0, *port.to_bytes(2, "big"), 10, 0, 0, 2, *[0] * 8])
    ctypes.set_errno(UNTOUCHED_ERRNO)
    return _LIBC.connect(descriptor, address, length), ctypes.get_errno()
