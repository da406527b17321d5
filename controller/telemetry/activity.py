"""Whether a job's hosts are sending, as a sign of life where it has no agent."""

from hocket.controller.telemetry.ports import PortMeter
from hocket.topology.fabric import Fabric
from hocket.traffic.job import Job

_HOSTS_SAMPLED = 8


def is_sending(fabric: Fabric, meter: PortMeter, job: Job) -> bool | None:
    """Look at a few hosts from all over the job. Returns None if their counters do not tell."""
    sample = job.hosts[:: max(1, len(job.hosts) // _HOSTS_SAMPLED)]
    channels = [out for host in sample for out in fabric.outgoing.get(host, ())]
    if any(map(meter.sent_lately, channels)):
        return True
    return False if channels and None not in map(meter.rate_bps, channels) else None
