"""Where NICs and GPUs sit on PCIe, and what a NIC's slot carries."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hocket.agent.node.sysfs import read_number, read_text

PCI_DEVICES = Path("/sys/bus/pci/devices")

# NVIDIA's and AMD's display controllers and accelerators. A server's own VGA chip is neither's.
_GPU_VENDORS = ("0x10de", "0x1002")
_GPU_CLASSES = ("0x03", "0x12")
# Up to 5 GT/s a lane sends 10 bits for each 8, and above that 130 for each 128.
_OLD_CODING_UP_TO = 5.0


def link_bps(device: Path) -> float | None:
    """What the link that it has negotiated can carry in one direction."""
    speed = re.match(r"[0-9]+(\.[0-9]+)?", read_text(device / "current_link_speed"))
    lanes = read_number(device / "current_link_width")
    if not (speed and lanes):
        return None
    transfers = float(speed[0])
    return transfers * 1e9 * lanes * (8 / 10 if transfers <= _OLD_CODING_UP_TO else 128 / 130)


def nearest_gpus(nics: Sequence[Path]) -> list[list[int]]:
    """For each NIC's device, the GPUs that no other of these NICs is nearer to."""
    gpus = [
        device.resolve()
        for device in sorted(PCI_DEVICES.glob("*"))
        if read_text(device / "vendor") in _GPU_VENDORS
        and read_text(device / "class").startswith(_GPU_CLASSES)
    ]
    found: list[list[int]] = [[] for _ in nics]
    for number, gpu in enumerate(gpus):
        shared = [len(Path(os.path.commonpath([gpu, nic.resolve()])).parts) for nic in nics]
        for own, depth in zip(found, shared, strict=True):
            own += [number] * (depth == max(shared))
    return found
