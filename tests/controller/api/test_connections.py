from hocket.emulation.waiting import wait_for
from hocket.proto.v1.controller_pb2 import AwaitInstalledRequest, FinishJobRequest
from hocket.proto.v1.operations_pb2 import DrainRequest, ExplainRequest, TraceRequest
from support.daemons import LocalDaemon
from support.fabrics import generated
from support.jobs import ring_request
from support.relays import queue_pair, relayed
from support.web import counting_switches

FABRIC = generated("leaf-spine", leaves=2, spines=4, hosts_per_leaf=2, uplink_rate="2Mbps")
PORTS = (50001, 50002, 62003, 62004)
OPENED = {
    src: [queue_pair(FABRIC, src, dst, port) for port in PORTS]
    for src, dst in (("h0", "h2"), ("h2", "h0"))
}


def spines(paths):
    return {each.source_port: path.nodes[2] for path in paths for each in path.connections}


def planned(daemon):
    flows = daemon.job("gpt").flows
    return spines(path for flow in flows if flow.src == "h0" for path in flow.paths)


def traced(daemon):
    def spine(port):
        request = TraceRequest(src="h0", dst="h2", udp=True, source_port=port)
        (journey,) = daemon.call("Trace", request).journeys
        return journey.path.nodes[2]

    assert daemon.call("AwaitInstalled", AwaitInstalledRequest(wait_seconds=50)).installed
    return {port: spine(port) for port in PORTS}


def test_queue_pairs_are_placed_and_moved_singly_and_a_restart_moves_none(tmp_path):
    with LocalDaemon(tmp_path, FABRIC, max_paths=4) as daemon, counting_switches(daemon, {}):
        daemon.call("SubmitJob", ring_request("gpt", "h0 h2", size_bytes=1e6))
        with relayed(daemon, "gpt", OPENED):
            wait_for(lambda: len(planned(daemon)) == 4, "its connections' paths", 120)
            first = traced(daemon)
            assert first == planned(daemon)
            assert len(set(first.values())) == 4
            told = daemon.call("Explain", ExplainRequest(job="gpt", src="h0", dst="h2"))
            assert spines(told.options[0].paths) == first

            daemon.call("Drain", DrainRequest(target=[first[50001]]))
            drained = traced(daemon)
            assert [port for port in PORTS if drained[port] != first[port]] == [50001]
        live = dict(daemon.pipeline.mover.queue.live)

    with LocalDaemon(tmp_path, FABRIC, max_paths=4) as daemon, counting_switches(daemon, {}):
        assert traced(daemon) == drained
        with relayed(daemon, "gpt", OPENED) as say:
            assert traced(daemon) == drained
            assert (daemon.pipeline.mover.queue.live, daemon.pipeline.mover.queue.moves) == (
                live,
                0,
            )
            say(0, closed=OPENED["h0"])
            wait_for(lambda: not planned(daemon), "the closed connections to go")
            assert "reported no connection" in daemon.job("gpt").note
        daemon.call("FinishJob", FinishJobRequest(job="gpt"))
        wait_for(lambda: not daemon.pipeline.connections.by_job, "the record to go")
