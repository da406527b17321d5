"""A DDP job and an FSDP2 job on servers of two NICs, which share the uplinks of four leaves."""

from contextlib import ExitStack, contextmanager
from operator import ge

from hocket.emulation.waiting import wait_for
from hocket.emulation.workloads.command import CommandJob
from hocket.emulation.workloads.ddp import SCRIPT, TIMEOUT_S, line_up, steps_of
from hocket.proto.v1.controller_pb2 import JobState
from hocket.traffic.job import Job
from hocket.traffic.profile import Profile
from support.lab import leaf_spine

FABRIC = leaf_spine(leaves=4, rails=2, link_rate=16e6)
HOSTS = {"ddp": ("h0", "h1", "h4", "h5"), "fsdp": ("h2", "h3", "h6", "h7")}
FLAGS = {"ddp": (), "fsdp": ("--shard",)}


@contextmanager
def training(network, names, controller=None):
    """Yields the jobs by name, which train until the block ends. None of them is submitted."""
    with ExitStack() as stack:
        jobs = {}
        for number, name in enumerate(names):
            job = Job(name, HOSTS[name], Profile(len(HOSTS[name]), ()), steering="ports")
            command = (*SCRIPT, "--steps", "100000", *FLAGS[name])
            jobs[name] = stack.enter_context(CommandJob(network, job, command, controller, number))
        line_up(list(jobs.values()))
        yield jobs


def next_steps(jobs, count):
    """Waits for `count` whole steps of each job, and returns all that it made in that time."""
    firsts = [len(steps_of(ranks)) + 1 for ranks in jobs.values()]

    def have_been_made():
        made = [len(steps_of(ranks)) - count for ranks in jobs.values() if ranks.is_running()]
        return all(map(ge, made, firsts))

    wait_for(have_been_made, f"{count} steps", TIMEOUT_S)
    return {name: steps_of(jobs[name])[first:] for name, first in zip(jobs, firsts, strict=True)}


def await_steered(daemon, jobs):
    """The jobs' states, once their profiles are learned and their rules are installed."""

    def states_if_steered():
        assert all(ranks.is_running() for ranks in jobs.values())
        states = {
            job.name: job
            for job in daemon.state().jobs
            if job.profile_source == JobState.PROFILE_SOURCE_LEARNED and job.installed and job.flows
        }
        return states if states.keys() == jobs.keys() else None

    return wait_for(states_if_steered, "both jobs to be steered", 180)


def losses(ranks):
    return [step.loss for step in steps_of(ranks)]
