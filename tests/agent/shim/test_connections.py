"""The real shim, under the address and undefined-behaviour sanitizers, and its real server."""

import errno
import socket
import threading
import time
from contextlib import closing, suppress

import pytest

from hocket.agent.shim import server
from hocket.proto.five_tuple import TCP, UDP, FiveTuple
from support import shimmed
from support.reports import eventually
from support.shim import AS_NCCL, ScriptedSteering

pytestmark = pytest.mark.shim


@pytest.mark.parametrize(
    "verbs",
    [AS_NCCL, "Verbs('libibverbs.so')", "Verbs('libibverbs.so.1', os.RTLD_GLOBAL)"],
    ids=["nccl", "older nccl", "linked"],
)
def test_queue_pairs_get_their_ports_however_verbs_are_found(steering, program, verbs):
    steering.ports = [49152, 49153, 65535, 49152]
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


@pytest.mark.parametrize("queue_pairs", [1, 3])
@pytest.mark.parametrize(
    "access",
    ["REMOTE_WRITE", "REMOTE_WRITE | REMOTE_ATOMIC | REMOTE_READ"],
    ids=["2.27 and HPC-X", "2.30"],
)
def test_only_those_of_nccls_queue_pairs_that_carry_data_are_steered(
    steering, program, access, queue_pairs
):
    steering.ports = list(ports := range(50000, 50000 + 2 * queue_pairs))
    assert program(f"{AS_NCCL}.nccl({queue_pairs}, {access})") == ([0] * len(ports), list(ports))
    eventually(lambda: [each.src_port for each in steering.openings] == list(ports))
    assert (len(steering.asked), program.causes()) == (len(ports), [])


def test_another_program_in_the_order_of_nccls_receiver_is_steered(steering, program):
    steering.ports = [50001, 50002]
    program(f"(verbs := {AS_NCCL}).query_gid()")
    assert program("verbs.open(), verbs.connect(verbs.create(REMOTE_WRITE), psn=7)") == (
        50001,
        50002,
    )


def test_a_nic_that_refuses_labels_gets_the_programs_own_call(steering, program):
    steering.ports = [50001, 50002]
    program(f"setattr((verbs := {AS_NCCL}).refuses_labels, 'value', 1)")
    assert program("verbs.open(), verbs.open(), open_tcp()")[:2] == (0, 0)
    assert [each.protocol for each in eventually(lambda: steering.openings)] == [TCP]
    assert program.causes() == ["the NIC refuses flow labels"]


def test_an_error_that_nccl_retries_is_passed_on_and_the_retry_keeps_its_port(steering, program):
    steering.ports = [50001, 50002]
    program(f"setattr((verbs := {AS_NCCL}).timeouts, 'value', 2) or (qp := verbs.create()) and 0")
    assert program("[verbs.set_path(qp) for _ in range(3)], verbs.paths_set.value") == (
        [*[(errno.ETIMEDOUT, errno.ETIMEDOUT, 0)] * 2, (0, shimmed.UNTOUCHED_ERRNO, 50001)],
        3,
    )
    eventually(lambda: [each.src_port for each in steering.openings] == [50001])
    assert len(steering.asked) == 1


def test_tcp_connections_are_reported_with_their_real_ports_until_they_end(steering, program):
    steering.ports = [50001, 5000]
    ports = program("open_tcp(), open_tcp('::ffff:10.0.0.3'), open_tcp(timeout_s=9)")
    assert program.causes() == ["a port that probes had found was not free"]
    assert program("raw_connect(held[0].fileno(), 5000)") == (-1, errno.EISCONN)
    first = FiveTuple(TCP, "10.0.0.1", "10.0.0.2", 50001, 5000)
    eventually(lambda: len(steering.openings) == 3)
    assert {each.src_port for each in steering.openings} == set(ports)
    program("held[0].close()")
    assert eventually(lambda: steering.closings) == [first]
    assert len(steering.asked) == 3


def test_a_connection_that_ends_at_once_goes_no_further_than_the_relay(network, program):
    with closing(ScriptedSteering("relay")) as steering:
        program("[open_tcp() and held.pop().close() for _ in range(200)]")
        port = program("open_tcp(port=5000)")
        eventually(lambda: port in [each.src_port for each in steering.openings])
        assert len(steering.openings) < 20


def test_a_port_that_the_program_chose_is_reported_and_kept(steering, program):
    steering.ports = [50001]
    assert program(f"open_tcp(own_port=6000), {AS_NCCL}.open(label=0x8007)") == (6000, 49157)
    eventually(lambda: {each.src_port for each in steering.openings} == {6000, 49157})


def test_other_connections_are_left_alone_and_an_unseen_queue_pair_is_named(steering, program):
    program("open_tcp('127.0.0.1'), open_tcp('::1')")
    program("socket.socket(type=socket.SOCK_DGRAM).connect(('10.0.0.2', 5000))")
    assert program(f"(verbs := {AS_NCCL}).open('::ffff:10.0.0.1')") == 0
    assert program.causes() == []
    assert program("verbs.open('2001:db8::1'), verbs.open('fe80::1')") == (0, 0)
    (cause,) = program.causes()
    assert "no IPv4 GID" in cause
    assert steering.asked == []


def test_a_cause_is_printed_once_and_never_into_the_programs_own_file(steering, program, tmp_path):
    steering.cause = "it is so"
    program("open_tcp(), open_tcp()")
    steering.cause, data = "it is otherwise", tmp_path / "data"
    program(f"os.dup2(os.open('{data}', os.O_CREAT | os.O_WRONLY), 2), open_tcp()")
    assert (program.causes(), data.read_text()) == (["it is so"], "")


def test_threads_and_forked_children_all_get_ports_of_their_own(steering, program):
    steering.ports = list(range(50000, 50100))
    burst = "list(ThreadPoolExecutor(4).map(lambda _: verbs.open(), range(12)))"
    program(f"(verbs := {AS_NCCL}).open()")
    program(f"[os.fork() or {burst} and os._exit(0) for _ in range(2)]")
    ports = program(burst)
    assert program("os.wait()[1], os.wait()[1]") == (0, 0)
    eventually(lambda: len(steering.openings) == 1 + 3 * 12)
    own = {c.src_port for c in steering.openings if steering.openers[c].pid == program.process.pid}
    assert own == {50000, *ports}
    assert len(own) == 13


def test_32_threads_wait_their_turn_at_a_slow_relay_whose_queue_holds_ten(
    steering, program, monkeypatch
):
    """The last of the threads waits for longer than a silent relay is given."""
    take, slow_turns = server.ShimServer._take, iter(range(32))

    def slowly(*arguments):
        if next(slow_turns, None) is not None:
            time.sleep(0.025)
        take(*arguments)

    monkeypatch.setattr(server.ShimServer, "_take", slowly)
    monkeypatch.setattr(server, "_REQUESTS_A_TURN", 1)
    steering.ports = list(wanted := range(50000, 50960))
    program(f"(verbs := {AS_NCCL}) and 0")
    ports = program("list(ThreadPoolExecutor(32).map(lambda _: verbs.open(), range(960)))")
    assert (sorted(ports), program.causes()) == (list(wanted), [])
    eventually(lambda: len(steering.openings) == 960)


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


@pytest.mark.parametrize("tick_s", [0, 0.001])
def test_a_frozen_relay_is_waited_for_once_whatever_signals_come(frozen_relay, program, tick_s):
    program(f"(verbs := {AS_NCCL}) and tick_every({tick_s})")
    assert program("[verbs.open() for _ in range(8)], tick_every(0)") == ([0] * 8, None)
    assert program.causes() == ["the relay did not answer in time"]
    frozen_relay.setblocking(False)
    requests = []
    with suppress(BlockingIOError):
        while True:
            requests.append(frozen_relay.recv(256))
    assert requests[0].startswith(b"choose cafe 17 ")
    assert len(requests) < 4


def test_a_relay_that_only_stalled_is_soon_used_again(steering, program):
    steering.ports, thaw = [50001] * 1000, threading.Event()
    steering._loop.call_soon_threadsafe(thaw.wait)
    try:
        assert program(f"(verbs := {AS_NCCL}).open()") == 0
    finally:
        thaw.set()
    eventually(lambda: program("verbs.open()") == 50001, 5)


def test_a_relay_that_has_gone_leaves_connections_alone(network, program):
    with closing(ScriptedSteering("relay")) as steering:
        steering.ports = [50001]
        assert program(f"(verbs := {AS_NCCL}).open()") == 50001
    assert program("open_tcp() and (verbs.open(), verbs.destroy(verbs.queue_pairs[0]))") == (0, 0)
    assert program.causes() == ["the relay cannot be reached"]


def test_answers_that_are_no_usable_port_are_ignored(frozen_relay, program):
    answers = [b"", b"x", b"-50000", b"80", b"5000", b"115536", b"9" * 500]
    program(f"(verbs := {AS_NCCL}) and 0")
    for answer in answers:
        for call in ("verbs.open() == 0", "open_tcp() >= 32768"):
            print(call, file=program.process.stdin, flush=True)
            while not (asked := frozen_relay.recvfrom(256))[0].startswith(b"choose"):
                pass
            with suppress(ConnectionRefusedError):
                frozen_relay.sendto(answer, asked[1])
            assert program.process.stdout.readline() == "True\n", (answer, call)


def test_only_a_blocking_call_waits_for_over_a_second_and_no_signal_ends_it(steering, program):
    steering.ports, steering.delay_s = [50001, 50002], 1.1
    assert program("tick_every(0.001) or open_tcp()") == 50001
    assert program("open_tcp(timeout_s=9), tick_every(0)")[0] != 50002
    assert steering.limits_s[1] < 0.9 < 26 < steering.limits_s[0]
    assert program.causes() == ["the relay did not answer in time"]


def test_stray_datagrams_and_other_users_are_not_answered(steering, program):
    steering.ports = [50001, 50002]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as stray:
        stray.bind("")
        for request in (b"", b"\xff" * 999, b"choose x", b"closed x 1", b"opened x 6 1 2 3 0"):
            stray.sendto(request, "\0relay")
    assert program(f"(verbs := {AS_NCCL}).open()") == 50001
    assert program("os.setuid(65534) or verbs.open()") == 0
    assert len(steering.asked) == 1
