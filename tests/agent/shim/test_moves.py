"""Moving open queue pairs: the real shim and its server, on a model of libmlx5. No NIC is run."""

import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from hocket.proto.framing import Framing, Traits
from support.reports import eventually
from support.shim import AS_NCCL, ScriptedSteering

pytestmark = pytest.mark.shim

FRAMING = Framing("", traffic_class=106, queue_pair=0xABCDEF)


@pytest.fixture
def steering(steering):
    steering.moves_are_wanted, steering.ports = True, list(range(50000, 50400))
    return steering


def start(program, steering, count=1, **knobs):
    program(f"(verbs := {AS_NCCL}.on_mlx5(**{knobs})) and 0")
    program(f"[verbs.start() for _ in range({count})]")
    eventually(lambda: len(steering.openings) == count)
    return list(steering.openings)


def move(steering, queue_pair, port):
    """The port that the queue pair is said to have taken, and the cause if it is 0."""
    before = len(steering.answers)
    steering.move(queue_pair, port)
    return eventually(lambda: steering.answers[before:])[0][1:]


def threads_of(program):
    tasks = Path(f"/proc/{program.process.pid}/task").iterdir()
    return {(task / "comm").read_text().strip(): task for task in tasks}


@pytest.mark.parametrize("verbs", [AS_NCCL, "Verbs('libibverbs.so.1', os.RTLD_GLOBAL)"])
def test_an_open_queue_pair_takes_each_port_that_it_is_given(steering, program, verbs):
    program(f"[(verbs := {verbs}.on_mlx5()).start(), verbs.start()]")
    first, second = eventually(lambda: steering.openings[1:] and steering.openings)
    assert steering.traits[first] == Traits(FRAMING, movable=True)
    assert move(steering, second, 60000) == (60000, "")
    assert move(steering, second._replace(src_port=60000), 49152) == (49152, "")
    assert program("verbs.ports()") == [50000, 49152]
    # The trial was made once, on a queue pair of its own, and has left nothing behind.
    assert program("verbs.commands_begun(), verbs.objects.value") == (3, 2)
    program("verbs.destroy(verbs.queue_pairs[1])")
    assert eventually(lambda: steering.closings) == [second._replace(src_port=49152)]


@pytest.mark.parametrize("lack", ["capability", "mlx5", "demand", "label"])
def test_what_cannot_be_moved_is_steered_as_it_opens_and_starts_no_thread(steering, program, lack):
    steering.moves_are_wanted = lack != "demand"
    device = "" if lack == "mlx5" else f".on_mlx5(has_capability={lack != 'capability'})"
    port = program(f"(verbs := {AS_NCCL}{device}).start(label={0x8007 * (lack == 'label')})")
    (opened,) = eventually(lambda: steering.openings)
    assert port == opened.src_port == (49157 if lack == "label" else 50000)
    assert steering.traits[opened] == Traits(FRAMING)
    assert (len(threads_of(program)), program("verbs.objects.value")) == (1, 1)
    assert program.causes() == []


def test_nccls_receivers_are_followed_as_light_where_they_can_be_moved(steering, program):
    received, sent = program(f"{AS_NCCL}.on_mlx5().nccl(2, REMOTE_WRITE)")
    eventually(lambda: len(steering.openings) == 8)
    light = {each.src_port: steering.traits[each].light for each in steering.openings}
    assert light == dict.fromkeys(received, True) | dict.fromkeys(sent, False)


def test_a_failed_move_leaves_the_port_as_it_was_and_the_next_can_succeed(steering, program):
    (queue_pair,) = start(program, steering)
    program("verbs.set(timeouts_after_effect=1)")
    assert move(steering, queue_pair, 60000) == (0, "the NIC refused: Connection timed out")
    assert program("verbs.ports()") == [50000]
    assert move(steering, queue_pair, 60000) == (60000, "")
    program("verbs.open()")
    (unready,) = eventually(lambda: steering.openings[1:])
    assert move(steering, unready, 60001) == (0, "it is not ready to send")


@pytest.mark.parametrize(
    "call",
    [
        "verbs.destroy(verbs.queue_pairs[0])",
        "verbs.set_state(verbs.queue_pairs[0], RESET)",
        "verbs.set_state(verbs.queue_pairs[0], ERROR)",
        "verbs.close_device(verbs.device)",
    ],
)
def test_a_call_that_ends_a_queue_pair_lets_its_move_finish_and_none_follows(
    steering, program, call
):
    """The model aborts if the two overlap."""
    (queue_pair,) = start(program, steering)
    program("verbs.set(command_us=200_000)")
    steering.move(queue_pair, 60000)
    eventually(lambda: program("verbs.commands_begun()") == 2)
    steering.move(queue_pair, 60001)
    assert program(call) == 0
    assert eventually(lambda: steering.closings) == [queue_pair._replace(src_port=60000)]
    assert program("verbs.commands_begun()") == 2


def test_a_move_that_hangs_holds_up_no_other_queue_pair_no_fork_and_no_exit(steering, program):
    stuck, _ = start(program, steering, 2)
    program("verbs.set(command_us=2_000_000_000)")
    steering.move(stuck, 60000)
    eventually(lambda: program("verbs.commands_begun()") == 2)
    assert program("verbs.destroy(verbs.queue_pairs[1]), verbs.start()") == (0, 50002)
    # The child has no thread that could ever end the move.
    program("os.fork() or os._exit(verbs.close_device(verbs.device))")
    assert program("os.wait()[1]") == 0
    program.process.stdin.close()
    assert program.process.wait(20) == 0


def test_moves_race_with_threads_that_open_reset_and_destroy(steering, program):
    start(program, steering, command_us=300)
    original = steering.set_open

    def move_at_once(opener, connection, is_open, *traits):
        original(opener, connection, is_open, *traits)
        if is_open:
            steering._server.move(opener, connection, connection.src_port + 10000)

    eventually(lambda: steering._server._movers)
    steering.set_open = move_at_once
    life = (
        "(verbs.connect(qp := verbs.create()), verbs.set_state(qp, READY_TO_SEND), "
        "time.sleep(n % 7 / 2000), n % 2 and verbs.set_state(qp, RESET), verbs.destroy(qp))[-1]"
    )
    program("tick_every(0.001)")
    assert program(f"set(ThreadPoolExecutor(8).map(lambda n: {life}, range(300)))") == {0}
    program("tick_every(0)")
    eventually(lambda: len(steering.closings) == 300)
    assert len(steering._server._open) == len(steering._server._movable) == 1


def test_a_forked_child_moves_its_own_queue_pairs_and_not_its_parents(steering, program):
    (parents,) = start(program, steering)
    wait = "next(0 for _ in iter(int, 1) if os.sched_yield() or verbs.ports() == [50000, 60001])"
    program(f"os.fork() or (signal.alarm(20), verbs.start(), os._exit({wait}))")
    (childs,) = eventually(lambda: steering.openings[1:])
    assert move(steering, parents, 60000) == (60000, "")
    steering.move(childs, 60001)
    assert program("os.wait()[1], verbs.ports()") == (0, [60000])


def test_the_thread_takes_none_of_the_programs_signals(steering, program):
    start(program, steering)
    status = (eventually(lambda: threads_of(program).get("hocket-mover")) / "status").read_text()
    blocked = int(status.split("SigBlk:")[1].split()[0], 16)
    catchable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    assert all(blocked >> (number - 1) & 1 for number in catchable)
    assert program("signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()")


def test_the_thread_does_not_keep_a_process_whose_main_thread_has_left(steering, program):
    start(program, steering)
    print("ctypes.CDLL(None).pthread_exit(None)", file=program.process.stdin, flush=True)
    try:
        assert program.process.wait(20) == 0
    except subprocess.TimeoutExpired:
        program.process.kill()
        raise


def test_a_program_that_reuses_the_threads_descriptor_keeps_its_data(steering, program):
    (queue_pair,) = start(program, steering)
    before = eventually(lambda: dict(steering._server._movers))
    program("[os.dup2((ends := socket.socketpair())[0].fileno(), n) for n in [3]] and 0")
    program("ends[1].send(b'data')")
    eventually(lambda: steering._server._movers != before)
    assert move(steering, queue_pair, 60000) == (60000, "")
    assert program("os.read(3, 9), select.select([ends[1]], [], [], 0)[0]") == (b"data", [])


def test_a_new_relay_learns_the_present_ports_and_can_move_them(network, program):
    with closing(ScriptedSteering("relay")) as dying:
        dying.moves_are_wanted, dying.ports = True, list(range(50000, 50100))
        first, *_ = start(program, dying, 100)
        assert move(dying, first, 60000) == (60000, "")
    assert program("verbs.destroy(verbs.queue_pairs.pop())") == 0
    with closing(ScriptedSteering("relay")) as steering:
        steering.moves_are_wanted = True
        ports = set(program("verbs.ports()"))
        eventually(lambda: {each.src_port for each in steering.openings} == ports)
        assert move(steering, first._replace(src_port=60000), 60001) == (60001, "")
        assert len(steering.openings) == 99
