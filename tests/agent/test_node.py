"""One end of a circuit, and what a node reads from a server's files."""

import numpy as np
import pytest

from hocket.agent.node import counters, pcie
from hocket.agent.node.circuit import PACKET, Circuit
from hocket.diagnosis.echoes.rounds import RECORD
from hocket.proto.echoes import TRAIN_FRAME_BYTES
from hocket.proto.v1.node_pb2 import EchoCircuit
from support.commands import hocket

ORDER = EchoCircuit(leg=7, key=1, echoes_per_second=10, train_packets=11, slow_bps=7e6)


def counts_after(packets):
    """Each packet is the sender's life, its number, and when it arrives."""
    circuit = Circuit(ORDER, lambda _: True, 0.0)
    for life, number, now in packets:
        circuit.receive((1, life, number, 0, 0, 0), 0, now, 1.0)
    (record,) = np.frombuffer(circuit.take_counts(now), RECORD)
    return record["received"], record["lost"], record["gaps"]


@pytest.mark.parametrize(
    ("packets", "counts"),
    [
        ([(1, 1, 0.1), (1, 2, 0.2), (1, 6, 0.6), (1, 8, 0.8)], (4, 4, 2)),
        ([(1, 1, 0.1), (1, 3, 0.3), (1, 2, 0.3)], (3, 0, 0)),
        ([(1, 1, 0.1), (2, 50, 0.2)], (2, 0, 0)),
        ([(1, 1, 0.1), (1, 90, 9.0)], (2, 0, 0)),
    ],
    ids=["gaps", "overtaken", "the sender paused", "an outage"],
)
def test_loss_is_counted_from_the_numbers(packets, counts):
    assert counts_after(packets) == counts


@pytest.mark.parametrize(
    ("sent_bps", "arrived_bps", "counts"),
    [(1e9, 10e6, (1, 0)), (1e9, 2e6, (1, 1)), (2e6, 2e6, (0, 0))],
)
def test_a_train_is_slow_only_if_its_sender_was_not(sent_bps, arrived_bps, counts):
    circuit = Circuit(ORDER, lambda _: True, 0.0)
    for place in range(1, 12):
        sent_ns, arrived_ns = (
            int(place * 8e9 * TRAIN_FRAME_BYTES / r) for r in (sent_bps, arrived_bps)
        )
        circuit.receive((1, 1, 1, place, sent_ns, 0), arrived_ns, 0.1, 1.0)
    (record,) = np.frombuffer(circuit.take_counts(0.2), RECORD)
    assert (record["trains"], record["slow_trains"]) == counts


def test_no_order_makes_a_node_flood():
    sent = []
    order = EchoCircuit(echoes_per_second=1e9, trains_per_second=1e9, train_packets=10**6)
    circuit = Circuit(order, lambda packet: sent.append(packet) is None, 0.0)
    for _ in range(20):
        circuit.send_due(0.05)
    assert 90 <= sum(len(packet) == PACKET.size for packet in sent) <= 101
    assert len(sent) < 250


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def test_a_nic_is_read_below_its_vlan(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "INTERFACES", tmp_path)
    port, rdma = tmp_path / "lo" / "lower_eth0", "device/infiniband/mlx5_0/ports/1"
    link = {"device/current_link_speed": "16.0 GT/s PCIe", "device/current_link_width": 8}
    write(port, {"operstate": "up", "speed": 200000, "carrier_changes": 4} | link)
    events = "statistics/rx_crc_errors", f"{rdma}/hw_counters/packet_seq_err"
    write(port, dict.fromkeys((*events, f"{rdma}/counters/port_xmit_data"), 0))
    nic = counters.Nic("10.0.0.1", ["lo"])
    assert not nic.state(1.0).HasField("errors")
    nic.take_loads(1.0)
    write(port, dict.fromkeys((*events, f"{rdma}/counters/port_xmit_data"), 1000))
    state = nic.state(11.0)
    assert (state.is_up, state.speed_bps, state.carrier_changes) == (True, 200e9, 4)
    assert (state.errors, state.retransmits, state.HasField("ecn_marks")) == (100, 100, False)
    assert state.pcie_bps == pytest.approx(126e9, rel=0.001)
    assert np.frombuffer(nic.take_loads(11.0), "<f4")[1] == 3200


def test_gpus_pair_with_the_nics_on_their_pcie_switch(tmp_path, monkeypatch):
    monkeypatch.setattr(pcie, "PCI_DEVICES", listed := tmp_path / "listed")
    listed.mkdir()
    devices = {"a/gpu": "0x10de", "b/gpu": "0x10de", "a/vga": "0x1a03"}
    for number, (name, vendor) in enumerate(devices.items()):
        write(tmp_path / name, {"vendor": vendor, "class": "0x030200"})
        (listed / f"0000:0{number}").symlink_to(tmp_path / name)
    assert pcie.nearest_gpus([tmp_path / "b/nic", tmp_path / "a/nic"]) == [[1], [0]]


def test_a_missing_token_file_is_named(tmp_path):
    result = hocket("node", "--token-file", tmp_path / "token")
    assert (result.returncode, result.stderr) == (
        2,
        f"hocket: {tmp_path}/token: No such file or directory\n",
    )
