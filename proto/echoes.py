"""What a node and the controller must agree on about echoes, beyond their messages.

Thousands of nodes report every circuit, so counts are packed records that are read as arrays.
"""

import hmac

PORTS = 16
TRAIN_PAYLOAD_BYTES = 1400
TRAIN_FRAME_BYTES = TRAIN_PAYLOAD_BYTES + 42
MOST_TRAIN_PACKETS = 40
MOST_CIRCUITS_A_NIC = 48
SILENCE_S = 3.0
"""A leg that is unheard for this long has an outage, which is not counted as loss."""

COUNTS = {
    "leg": "I",
    "received": "H",
    "lost": "H",
    # Each run of lost packets is one gap.
    "gaps": "H",
    "delayed": "H",
    "trains": "B",
    "slow_trains": "B",
    "was_ever_heard": "?",
    # The sum of the slow trains' rates.
    "slow_bps": "f",
    "silent_s": "f",
    # For how long this end has sent without a pause of its own.
    "steady_s": "f",
}
"""The fields of one circuit's record, as `struct` codes. They count from the report before."""
LOADS = {"address": "I", "sent_bps": "f", "received_bps": "f"}


def node_token(operator_token: str) -> str:
    """It is derived, so nothing more is stored, and a server never holds the operator's."""
    return "node-" + hmac.digest(operator_token.encode(), b"node", "sha256").hex()
