"""A lab that keeps running with its page open, while its user plays and mends faults."""

import asyncio
import signal
from pathlib import Path

from hocket.controller.tasks import run_together
from hocket.emulation.network.daemon import Daemon
from hocket.emulation.network.gateway import forward, listen_on_loopback
from hocket.emulation.trials.console import order_of, tour, typed_lines, usage
from hocket.emulation.trials.faults import Faults
from hocket.emulation.trials.lab import Lab, Say, first_jobs, open_lab, with_hashed_connections
from hocket.emulation.trials.trial import Trial
from hocket.formats.errors import InputError
from hocket.proto.v1.controller_pb2 import Incident
from hocket.routing.options import RoutingOptions
from hocket.simulation.scenario import Scenario

# It is in the lab's own network namespace, where nothing else listens.
_INNER_ADDRESS = "127.0.0.1:6680"
_ANNOUNCE_EVERY_S = 1.0


def run_live(
    scenario: Scenario,
    options: RoutingOptions,
    address: str,
    say: Say,
    folder: Path = Path(),
    forwarding: str = "openflow",
    together: bool = False,
    nodes: bool = True,
    heal: bool = True,
) -> None:
    """Run a placed scenario until `quit` or a signal, and serve its page at `address`."""
    with (
        listen_on_loopback(address) as listener,
        open_lab(scenario, say, folder, forwarding=forwarding, nodes=nodes, heal=heal) as lab,
    ):
        say("Planning, and starting the controller")
        running = with_hashed_connections(lab.scenario, options)
        with lab.daemon(options, first_jobs(running), http=_INNER_ADDRESS) as daemon:
            if nodes and not scenario.faults:  # With faults, the lab has waited already.
                daemon.await_echoes()

            async def attend(faults: Faults) -> None:
                stop = asyncio.Event()
                for number in (signal.SIGINT, signal.SIGTERM):
                    asyncio.get_running_loop().add_signal_handler(number, stop.set)
                say(f"\nThe lab is running. Its page is at http://{address}\n")
                say(f"From another terminal, as root: hocket status --controller {daemon.address}")
                page = forward(listener, lab.network.sandbox, _INNER_ADDRESS)
                await run_together(page, _obey(lab, faults), _announce(daemon, say), stop.wait())

            trial = Trial(lab.network, daemon, running, say, folder, seed=0)
            trial.keep_running(attend, {} if together else lab.delays_s(0, 1))
    say("The lab is removed.")


async def _announce(daemon: Daemon, say: Say) -> None:
    """Tell the terminal too when an incident begins or ends, and what is done about it."""
    told: dict[tuple[str, float], Incident] = {}
    while True:
        for incident in await asyncio.to_thread(daemon.incidents):
            before = told.get(key := (incident.id, incident.began_unix_seconds), Incident())
            told[key] = incident
            if not before.id:
                say(f"  > {incident.kind}: {incident.summary}")
            if incident.action and incident.action != before.action:
                say(f"  > {incident.action}")
            if incident.ended_unix_seconds and not before.ended_unix_seconds:
                say(f"  > {incident.kind} of {incident.component} has ended")
        await asyncio.sleep(_ANNOUNCE_EVERY_S)


async def _obey(lab: Lab, faults: Faults) -> None:
    lab.say(f"Type these in turn, and watch the page:\n{tour(lab.scenario)}")
    async for line in typed_lines():
        if line in ("quit", "exit"):
            return
        if line == "help":
            lab.say(usage(lab.scenario))
            continue
        try:
            order = order_of(lab.scenario, line)
            if not await faults.change(order.mends, order.faults):
                lab.say("  That changes nothing.")
        except InputError as error:
            lab.say(f"  {error}")
