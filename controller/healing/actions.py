"""The sentences that say what Hocket does about a faulty link."""

from typing import NamedTuple

from hocket.controller.forwarding.interface import Capabilities
from hocket.controller.healing.cases import Case
from hocket.controller.settings import Settings
from hocket.diagnosis.incidents import Incident
from hocket.formats.units import format_rate, format_seconds
from hocket.topology.fabric import Fabric

_NOTABLE_SPEED_UP = 1.02


class Reach(NamedTuple):
    """What healing can do under the way of forwarding."""

    steers: bool
    held_back_by: str
    """Why it only says what it would do. It is empty where it acts."""
    moves_all: bool
    """Whether switches move the traffic, so that it takes no help from the senders."""

    @classmethod
    def of(cls, settings: Settings, can: Capabilities) -> "Reach":
        if not can.steers:
            return cls(False, "since the controller only observes", True)
        return cls(True, "" if settings.heal else "since healing is turned off", can.writes_rules)


def action_of(fabric: Fabric, case: Case, proof_s: float, reach: Reach, is_down: bool) -> str:
    held_back_by = reach.held_back_by
    it = "it" if len(case.links) == 1 else f"all {len(case.links)} links"
    if is_down and reach.steers and held_back_by:
        return f"Healing is turned off, but Hocket plans no route over {it} while out of use"
    share = case.planned_share(fabric)
    rate = format_rate(float(f"{share * fabric.links[case.links[0]].rate_bps:.2g}"))
    if case.refusal:
        plans = f", and plans for {rate} on it" if share < 1 and not held_back_by else ""
        return f"Hocket does not take {it} out of use{plans}: {case.refusal}"
    if not case.is_admitted:
        return f"Hocket is checking whether traffic can leave {it}"
    if case.is_out:
        deed = f"{'would keep' if held_back_by else 'keeps'} traffic off {it}"
    else:
        deed = f"{'would plan' if held_back_by else 'plans'} for only {rate} on {it}"
        if case.should_leave is not None:
            deed += ", since the jobs would not gain by leaving it altogether"
    if not reach.moves_all:
        deed += ", for the connections whose source ports it can change"
    if case.speed_up >= _NOTABLE_SPEED_UP:
        deed += f". The model says that this makes a job {case.speed_up:.2f} times as fast"
    if held_back_by:
        return f"Nothing is moved, {held_back_by}. Otherwise Hocket {deed}"
    return f"Hocket {deed}. {_way_back(case, proof_s)}"


def action_with_no_case(incident: Incident, reach: Reach, is_derated: bool) -> str:
    """These faults are left to the link states, which need no diagnosis."""
    if incident.kind not in ("link_down", "flapping_link", "congestion"):
        return ""
    if not reach.steers:
        return f"Nothing is moved, {reach.held_back_by}"
    if incident.kind == "congestion":
        return "Hocket plans for only the rate that is left" if is_derated else "Nothing is moved"
    if incident.hosts:
        return "No route can avoid a NIC's own link, unless the NIC has a second port"
    deed = "Hocket plans no route over it"
    if incident.kind == "link_down":
        return f"{deed}, and uses it again when it is up"
    later = "" if reach.held_back_by else ". A third failure keeps it out until it has settled"
    return f"{deed} for a few seconds after each failure{later}"


def _way_back(case: Case, proof_s: float) -> str:
    proof = format_seconds(proof_s) + (", as it has failed before" if case.offences else "")
    if case.is_bad:
        return f"It returns to full use once it has been seen sound for {proof}"
    if case.sound_since is not None:
        return f"It now seems sound, and returns to full use when that has lasted {proof}"
    blind = "No echo crosses it" if case.symptom.needs_echoes else "It is down"
    return f"{blind}, so it cannot be shown sound yet. `hocket undrain` puts it back in use"
