"""What random loss leaves of a link's rate."""

RESENT_PACKETS = 256
"""The packets that one loss costs: a megabyte in flight, in RoCE's packets of 4 KB."""


def useful_share(loss: float) -> float:
    """The share of a link's rate that delivers data, if it drops the share `loss` of packets.

    RoCE goes back to a lost packet, and sends all that followed it again. Transports that resend
    selectively do better than this.
    """
    return (1 - loss) / (1 + RESENT_PACKETS * loss)
