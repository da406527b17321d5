import asyncio
import socket

import pytest

from hocket.emulation.workloads.streams import Connection


@pytest.fixture
def ends():
    """A connection's two ends and, between them, the two ends of a link that the test works."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sockets = []
        for _ in range(2):
            sockets += [socket.create_connection(listener.getsockname()), listener.accept()[0]]
    yield sockets
    for each in sockets:
        each.close()


async def test_transfers_that_overlap_share_a_connection_evenly(ends):
    sender, link_in, link_out, receiver = ends
    connection = Connection(sender, receiver)
    long = connection.start(9000)
    link_out.sendall(link_in.recv(1000, socket.MSG_WAITALL))
    short = connection.start(2000)

    # In the order of sending, the short one would end last. Shared, it ends after 4,000 more.
    link_out.sendall(link_in.recv(4000, socket.MSG_WAITALL))
    await asyncio.wait_for(short, 10)
    link_out.sendall(link_in.recv(5999, socket.MSG_WAITALL))
    await asyncio.wait([long], timeout=0.05)
    assert not long.done()
    link_out.sendall(link_in.recv(1))
    await asyncio.wait_for(long, 10)


async def test_a_broken_connection_fails_its_transfers(ends):
    sender, _, link_out, receiver = ends
    arrived = Connection(sender, receiver).start(1000)
    link_out.close()
    with pytest.raises(ConnectionError):
        await asyncio.wait_for(arrived, 10)


async def test_a_stuck_transfer_goes_on_over_new_ends_with_what_has_not_arrived(ends):
    sender, link_in, link_out, receiver = ends
    connection = Connection(sender, receiver)
    arrived = connection.start(3000)
    await asyncio.wait([arrived], timeout=0.05)
    assert connection.is_stuck(0.04)
    assert link_in.recv(3000, socket.MSG_WAITALL)

    connection.take_ends_of(Connection(link_out, receiver))
    await asyncio.wait_for(arrived, 10)
    assert not connection.is_stuck(0)
    with pytest.raises(BlockingIOError):
        receiver.recv(1)
