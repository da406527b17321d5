"""Simulated runs as tasks on Dask: in local processes, or on a cluster."""

import logging
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import dask.config
from distributed import Client, KilledWorker, LocalCluster, as_completed
from distributed.client import FutureCancelledError
from distributed.comm.addressing import resolve_address

from hocket.experiments.journal import digest, policy_digest, source_digest
from hocket.experiments.runs import RunResult, simulated
from hocket.formats.errors import InputError
from hocket.routing.options import RoutingOptions
from hocket.simulation.scenario import Scenario

_CONNECT_S = 10
_RESUME = "finished runs are kept, and the same command resumes"
# A run holds the interpreter for long, so its worker must not be taken for dead. Nothing reads the
# profiler, which would cost each worker several percent.
_LOCAL_SETTINGS = {
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


class Task(NamedTuple):
    """`scenario` is the digest of one, and `name` is for messages."""

    key: str
    name: str
    scenario: str
    options: RoutingOptions | None
    seed: int


@contextmanager
def dask_client(scheduler: str | None, workers: int) -> Iterator[Client]:
    """Connect to a scheduler, or else start one with local processes, on loopback."""
    with ExitStack() as stack:
        if scheduler is None:
            stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                memory_limit=None,
                silence_logs=logging.CRITICAL,
            )
            scheduler = stack.enter_context(cluster).scheduler_address
        try:
            client = Client(resolve_address(scheduler), timeout=_CONNECT_S, set_as_default=False)
        except OSError:
            raise InputError(f"no Dask scheduler answers at {scheduler}") from None
        except ValueError:
            raise InputError(
                f"--scheduler {scheduler}: give an address such as tcp://10.0.0.1:8786"
            ) from None
        yield stack.enter_context(client)


def finished_runs(
    client: Client, scenarios: Mapping[str, Scenario], tasks: Sequence[Task]
) -> Iterator[tuple[Task, RunResult]]:
    """The tasks as they finish. Dask gives those of a worker that dies to another."""
    # Scattered data would be lost with its worker, but the scheduler can repeat a task.
    loaded = {
        key: client.submit(pickle.loads, pickle.dumps(scenarios[key]), key=f"scenario-{key}")
        for key in dict.fromkeys(task.scenario for task in tasks)
    }
    code = {options: _code_digest(options) for options in {task.options for task in tasks}}
    futures: list[Any] = client.map(
        _run,
        [loaded[task.scenario] for task in tasks],
        [pickle.dumps(task.options) for task in tasks],
        [task.seed for task in tasks],
        [code[task.options] for task in tasks],
        key=[f"run-{task.key}" for task in tasks],
    )
    task_of = {future.key: task for future, task in zip(futures, tasks, strict=True)}
    for future in as_completed(futures, loop=client.loop):
        task = task_of[future.key]
        try:
            yield task, future.result()
        except InputError as error:
            raise InputError(f"{task.name}: {error}") from None
        except KilledWorker:
            raise InputError(
                f"{task.name}: each worker that ran it died, as when memory runs out; {_RESUME}"
            ) from None
        except FutureCancelledError:
            raise InputError(f"the Dask scheduler went away; {_RESUME}") from None


@cache
def _code_digest(options: RoutingOptions | None) -> str:
    """A worker keeps running the code that it first loaded, so it keeps that digest too."""
    return digest(source_digest(), policy_digest(options, for_reuse=False))


def _run(scenario: Scenario, pickled_options: bytes, seed: int, code: str) -> RunResult:
    options = pickle.loads(pickled_options)
    if _code_digest(options) != code:
        raise InputError("a worker has another version of Hocket, or of the plug-in")
    return simulated(scenario, options, seed)
