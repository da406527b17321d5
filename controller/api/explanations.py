"""Explanations and loads as API messages, of the present or of the past."""

from hocket.controller.api.state import route_messages
from hocket.diagnosis.explanation import Explanation
from hocket.diagnosis.usage import ChannelLoad
from hocket.proto.v1 import operations_pb2 as pb
from hocket.topology.fabric import Fabric


def explanation_message(fabric: Fabric, told: Explanation) -> pb.Explanation:
    message = pb.Explanation(
        measured_seconds=told.measured_s,
        predicted_seconds=told.predicted_s,
        ideal_seconds=told.ideal_s,
        candidates=told.candidates,
    )
    for finding in told.findings:
        channel = None if finding.channel is None else fabric.channels[finding.channel]
        message.findings.add(
            cause=finding.cause,
            cost_seconds=finding.cost_s,
            summary=finding.summary,
            link=(channel.src, channel.dst) if channel else (),
            neighbour=finding.neighbour,
            phase=finding.phase,
            rank=finding.rank,
        )
    for option in told.options:
        message.options.add(paths=route_messages(fabric, option.route), seconds=option.seconds)
    return message


def channel_message(fabric: Fabric, load: ChannelLoad) -> pb.Load.Channel:
    channel = fabric.channels[load.channel]
    return pb.Load.Channel(
        src=channel.src,
        src_port=channel.src_port,
        dst=channel.dst,
        rate_bps=channel.rate_bps,
        measured_bps=load.measured_bps,
        unmeasured=load.measured_bps is None,
        predicted_bps=sum(load.predicted_bps_by_job.values()),
        background_bps=load.background_bps,
        slow_bps=load.slow_bps,
        jobs=sorted(load.predicted_bps_by_job),
        predicted_bps_by_job=load.predicted_bps_by_job,
        out_of_use=load.out_of_use,
    )
