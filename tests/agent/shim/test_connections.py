"""The real shim, under the address and undefined-behaviour sanitizers, and its real server."""

import errno
import socket
import subprocess
import sys
from ast import literal_eval
from contextlib import closing, suppress
from pathlib import Path

import pytest

from hocket.agent.shim import library, server
from hocket.agent.shim.environment import with_shim
from hocket.proto.five_tuple import ROCE_SOURCE_PORTS, TCP, UDP, FiveTuple
from support import shimmed
from support.reports import eventually
from support.shim import ScriptedSteering, build_model_verbs, private_network

pytestmark = pytest.mark.shim

SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
EVALUATE_EACH_LINE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from shimmed import *
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""
AS_NCCL = "Verbs(os.environ['NCCL_IBVERBS_LIB'])"


@pytest.fixture(scope="module")
def environ(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shim")
    library.build(folder / "shim", ["cc", *SANITIZERS])
    build_model_verbs(folder)
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    plain = {
        "LD_PRELOAD": runtime,
        "LD_LIBRARY_PATH": str(folder),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": str(Path(shimmed.__file__).parent),
        "HOCKET_LAUNCH": "cafe",
    }
    return with_shim(plain, folder / "shim", "relay")


@pytest.fixture
def network():
    with private_network():
        options = {"family": socket.AF_INET6, "dualstack_ipv6": True, "backlog": 512}
        with socket.create_server(("", 5000), **options):
            yield


@pytest.fixture
def steering(network, monkeypatch):
    monkeypatch.setattr(server, "SWEEP_EVERY_S", 0.2)
    with closing(ScriptedSteering("relay")) as steering:
        yield steering


@pytest.fixture
def program(network, environ):
    """Evaluates Python in a process that has the shim loaded."""
    command = [sys.executable, "-S", "-c", EVALUATE_EACH_LINE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environ, text=True, **pipes) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return literal_eval(process.stdout.readline())

        evaluate.process = process
        yield evaluate
    assert process.returncode == 0


@pytest.fixture
def frozen_relay(network):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as relay:
        relay.bind("\0relay")
        relay.settimeout(10)
        yield relay


@pytest.mark.parametrize(
    "verbs",
    [AS_NCCL, "Verbs('libibverbs.so')", "Verbs('libibverbs.so.1', os.RTLD_GLOBAL)"],
    ids=["nccl", "older nccl", "linked"],
)
def test_queue_pairs_get_their_ports_however_verbs_are_found(steering, program, verbs):
    steering.ports = [49152, 49153, 80, 65535]
    assert program(f"[(verbs := {verbs}).open(), verbs.open(), verbs.open()]") == [
        49152,
        49153,
        65535,
    ]
    first = FiveTuple(UDP, "10.0.0.1", "10.0.0.2", 49152, 4791)
    assert program("verbs.destroy(verbs.queue_pairs[0])") == 0
    assert eventually(lambda: steering.closings) == [first]
    assert program("verbs.open()") == 49152
    program.process.stdin.close()
    program.process.wait()
    eventually(lambda: len(steering.closings) == 4)
    assert set(steering.closings) == set(steering.openings)


def test_a_nic_that_refuses_labels_gets_the_programs_own_call(steering, program):
    assert program(f"setattr((verbs := {AS_NCCL}).refuses_labels, 'value', 1) or verbs.open()") == 0
    assert eventually(lambda: steering.closings) == steering.openings


def test_tcp_connections_get_free_ports_and_their_ends_are_noticed(steering, program):
    steering.ports = [5000, 50001, 50002]
    assert program("open_tcp(), open_tcp('::ffff:10.0.0.3')") == (50001, 50002)
    first = FiveTuple(TCP, "10.0.0.1", "10.0.0.2", 50001, 5000)
    assert program("raw_connect(held[0].fileno(), 5000)") == (-1, errno.EISCONN)
    program("held[0].close()")
    assert eventually(lambda: steering.closings) == [first]
    assert steering.openings == [first, first._replace(dst_address="10.0.0.3", src_port=50002)]


def test_a_port_that_the_program_chose_is_reported_and_kept(steering, program):
    steering.ports = [50001]
    assert program(f"open_tcp(own_port=6000), {AS_NCCL}.open(label=0x8007)") == (6000, 49157)
    eventually(lambda: [each.src_port for each in steering.openings] == [6000, 49157])


def test_other_connections_are_left_alone(steering, program):
    program("open_tcp('127.0.0.1'), open_tcp('::1'), open_tcp('10.0.0.1')")
    program("socket.socket(type=socket.SOCK_DGRAM).connect(('10.0.0.2', 5000))")
    assert program(f"(verbs := {AS_NCCL}).open('fe80::1'), verbs.open('::ffff:10.0.0.1')") == (0, 0)
    assert steering.asked == []
    steering.ports = None
    assert program("open_tcp() and verbs.open()") == 0
    assert (len(steering.asked), steering.openings) == (2, [])


def test_threads_and_forked_children_all_get_ports_of_their_own(steering, program):
    burst = "list(ThreadPoolExecutor(4).map(lambda _: (open_tcp(), verbs.open()), range(12)))"
    program(f"(verbs := {AS_NCCL}).open()")
    program(f"[os.fork() or {burst} and os._exit(0) for _ in range(2)]")
    ports = program(burst)
    assert program("os.wait()[1], os.wait()[1]") == (0, 0)
    eventually(lambda: len(steering.openings) == 1 + 3 * 24)
    own = {
        (c.protocol, c.src_port)
        for c in steering.openings
        if steering.openers[c].pid == program.process.pid
    }
    told = {each for pair in ports for each in zip((TCP, UDP), pair, strict=True)}
    assert len(told) == 24
    assert told < own


@pytest.mark.parametrize("relay", ["steering", "frozen_relay", "network"])
def test_connect_gives_the_real_result_and_errno(request, program, relay):
    request.getfixturevalue(relay)
    cases = "(5000, 16), (5001, 16), (5000, 3), (5000, 0)"
    calls = f"[raw_connect(socket.socket().detach(), *case) for case in ({cases})]"
    assert program(f"{calls} + [raw_connect(999, 5000), raw_connect(0, 5000)]") == [
        (0, shimmed.UNTOUCHED_ERRNO),
        (-1, errno.ECONNREFUSED),
        (-1, errno.EINVAL),
        (-1, errno.EINVAL),
        (-1, errno.EBADF),
        (-1, errno.ENOTSOCK),
    ]


def test_a_frozen_relay_is_waited_for_once(frozen_relay, program):
    assert program(f"[open_tcp() and {AS_NCCL}.open() for _ in range(20)]") == [0] * 20
    frozen_relay.setblocking(False)
    assert frozen_relay.recv(256).startswith(b"open cafe tcp ")
    with pytest.raises(BlockingIOError):
        frozen_relay.recv(256)


def test_a_relay_that_has_gone_leaves_connections_alone(network, program):
    with closing(ScriptedSteering("relay")):
        assert program(f"(verbs := {AS_NCCL}).open()") in ROCE_SOURCE_PORTS
    assert program("open_tcp() and (verbs.open(), verbs.destroy(verbs.queue_pairs[0]))") == (0, 0)


def test_answers_that_are_no_usable_port_are_ignored(frozen_relay, program):
    answers = [b"", b"x", b"-50000", b"80", b"5000", b"115536", b"9" * 500]
    program(f"(verbs := {AS_NCCL}) and 0")
    for answer in answers:
        for call in ("verbs.open() == 0", "open_tcp() >= 32768"):
            print(call, file=program.process.stdin, flush=True)
            with suppress(ConnectionRefusedError):
                frozen_relay.sendto(answer, frozen_relay.recvfrom(256)[1])
            assert program.process.stdout.readline() == "True\n", (answer, call)


def test_late_orders_give_way_to_any_free_port(steering, program, monkeypatch):
    monkeypatch.setattr(server, "ANSWER_WITHIN_S", 0.01)
    steering.ports, steering.delay_s, steering.answer_within_s = [50001], 60, 0.01
    port = program(f"{AS_NCCL}.open()")
    assert port in ROCE_SOURCE_PORTS
    assert port != 50001


def test_the_shim_waits_longer_while_a_live_relay_asks_it_to(steering, program, monkeypatch):
    monkeypatch.setattr(server, "ANSWER_WITHIN_S", 0.05)
    steering.ports, steering.delay_s, steering.answer_within_s = [50001], 0.6, 20
    assert program("open_tcp()") == 50001


def test_stray_datagrams_and_other_users_are_not_answered(steering, program):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as stray:
        for request in (b"", b"\xff" * 999, b"open x", b"close x 1", b"open x tcp 1 1 2 3 0"):
            stray.sendto(request, "\0relay")
    assert program(f"(verbs := {AS_NCCL}).open()") in ROCE_SOURCE_PORTS
    assert program("os.setuid(65534) or verbs.open()") == 0
    assert len(steering.asked) == 1
