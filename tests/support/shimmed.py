"""What the programs that tests run under the shim do. It imports only the standard library."""

import ctypes
import os
import socket
from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p

UNTOUCHED_ERRNO = 1234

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
        self._model = ctypes.CDLL("libibverbs.so.1")
        self._model.new_queue_pair.restype = c_void_p
        self.refuses_labels = c_int.in_dll(self._model, "refuses_labels")
        self.queue_pairs = []

    def open(self, peer="::ffff:10.0.0.2", label=0):
        """The source port of a new queue pair, which must connect with no trace in errno."""
        queue_pair = c_void_p(self._model.new_queue_pair())
        attributes = ctypes.create_string_buffer(256)
        mask = self._model.set_path(attributes, peer.encode(), label)
        given = attributes.raw
        ctypes.set_errno(UNTOUCHED_ERRNO)
        assert self._modify(queue_pair, attributes, mask) == 0
        assert self._modify(queue_pair, attributes, 1) == 0
        assert (ctypes.get_errno(), attributes.raw) == (UNTOUCHED_ERRNO, given)
        self.queue_pairs.append(queue_pair)
        return self._model.source_port(queue_pair)


def open_tcp(peer="10.0.0.2", port=5000, own_port=0):
    """The source port of a new TCP connection, which stays in `held`."""
    connection = socket.socket(socket.AF_INET6 if ":" in peer else socket.AF_INET)
    held.append(connection)
    if own_port:
        connection.bind(("", own_port))
    connection.connect((peer, port))
    return connection.getsockname()[1]


def raw_connect(descriptor, port, length=16):
    """The result and errno of C's connect, towards 10.0.0.2."""
    address = bytes([socket.AF_INET, 0, *port.to_bytes(2, "big"), 10, 0, 0, 2, *[0] * 8])
    ctypes.set_errno(UNTOUCHED_ERRNO)
    return _LIBC.connect(descriptor, address, length), ctypes.get_errno()
