"""Link rates and TCP settings that make veths behave like a lossless fabric.

Every connection keeps a small fixed window, and queues are deep enough to drop nothing, so that
connections on one link share it evenly. Acknowledgements pass queued data; otherwise a busy link
would slow the flows that cross it the other way.
"""

MTU_BYTES = 9000
"""The userspace switch pays by the packet, so large packets let it carry more."""

_WINDOW_PACKETS = 8
_QUEUE_PACKETS = 2000
_BURST_BYTES = MTU_BYTES // 2
# A link loses its turn if its timer is later than its burst lasts.
_SHORTEST_BURST_S = 0.0015
_PURE_ACK = "match u8 6 0xff at 9 match u16 0 0xffc0 at 2 match u8 0x10 0xff at 33"

HOST_SYSCTLS = (
    "net.ipv4.tcp_congestion_control=reno",
    "net.ipv4.tcp_slow_start_after_idle=0",
    "net.ipv4.tcp_no_metrics_save=1",
    # A queue that fills in an instant looks like a lost tail, and the probe would waste a packet.
    "net.ipv4.tcp_early_retrans=0",
    "net.ipv6.conf.all.disable_ipv6=1",
)
"""Each holds for one network namespace only."""

ROUTE_METRICS = f"cwnd lock {_WINDOW_PACKETS} initcwnd {_WINDOW_PACKETS} rto_min 500ms"
"""A route with these gives its connections the fixed window."""


def queues(interface: str, rate_bps: float) -> str:
    """The `tc` commands that set up the queues of `interface`, whatever it had."""
    return (
        f"qdisc replace dev {interface} root handle 9: pfifo\n"
        f"qdisc replace dev {interface} root handle 1: htb default 3\n"
        f"{rates(interface, rate_bps)}"
        f"qdisc add dev {interface} parent 1:3 pfifo limit {_QUEUE_PACKETS}\n"
        f"filter add dev {interface} parent 1: protocol ip u32 {_PURE_ACK} flowid 1:2\n"
    )


def rates(interface: str, rate_bps: float) -> str:
    """The `tc` commands that hold what leaves `interface` to `rate_bps`."""
    rate = f"{max(rate_bps, 1000):.0f}bit"
    burst_bytes = max(_BURST_BYTES, round(rate_bps / 8 * _SHORTEST_BURST_S))
    limits = f"ceil {rate} burst {burst_bytes} cburst {burst_bytes} quantum {MTU_BYTES}"
    start = f"class replace dev {interface} parent"
    return (
        f"{start} 1: classid 1:1 htb rate {rate} {limits}\n"
        f"{start} 1:1 classid 1:2 htb rate {rate} {limits} prio 0\n"
        f"{start} 1:1 classid 1:3 htb rate 8bit {limits} prio 1\n"
    )
