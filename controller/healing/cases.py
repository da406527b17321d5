"""Which faults are open, and when a link has proved itself sound again."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from hocket.diagnosis.echoes.rounds import Fault
from hocket.diagnosis.incidents import Kind
from hocket.planning.healing_limits import Suspects, trusted_share
from hocket.routing.loss import useful_share
from hocket.topology.fabric import Fabric, link_of

REASONS: dict[Kind, str] = {
    "black_hole": "healed: it passes no packets",
    "lossy_link": "healed: it drops packets",
    "slow_link": "healed: it runs slow",
    "flapping_link": "flapping",
}
"""The faults that are healed, each with the reason that its link is given for being out of use."""

PROOF_S = 10.0
"""How long a first offender must be seen sound. Each later offence takes three times as long."""
LONGEST_PROOF_S = 1800.0
FORGIVEN_S = 3600.0
_FRESH_PROOF_S = 90.0
"""The longest that a fault takes to be named. It applies where none was seen to end."""
_FRESH_PROOF_OF_HOLE_S = 20.0
_NOTABLE_CHANGE = 1.25
"""A smaller change in a measured rate is noise, and not worth a new plan."""


class Symptom(NamedTuple):
    fault: Fault
    useful: float
    """The share of its rate that the link is still good for."""
    needs_echoes: bool
    """Whether the fault shows only in traffic, so that an empty link can hide it."""

    @classmethod
    def of(cls, fabric: Fabric, fault: Fault, needs_echoes: bool) -> "Symptom":
        useful = 0.0
        if fault.rate_bps:
            useful = min(1.0, fault.rate_bps / fabric.links[fault.links[0]].rate_bps)
        elif fault.share_lost is not None:
            useful = useful_share(fault.share_lost)
        return cls(fault._replace(links=tuple(sorted(fault.links))), useful, needs_echoes)


@dataclass(frozen=True)
class Case:
    """One fault, and what is done about it."""

    symptom: Symptom
    offences: int = 0
    """How often its links have lately come back, only to fail again."""
    jobs: frozenset[str] | None = None
    """Those that crossed it when it was found, or None until they have been worked out."""
    is_admitted: bool = False
    """Whether it is within the limits of what may be healed."""
    refusal: str = ""
    """Why it is not, once that has been checked."""
    should_leave: bool | None = None
    """What the model says, or None until it has answered."""
    speed_up: float = 1.0
    """What the model expects the worst-hit job to gain."""
    is_bad: bool = True
    sound_since: float | None = None
    was_unwatched: bool = False
    trial: Literal["untried", "open", "failed"] = "untried"
    """Whether routes are loosened, so that echoes can reach it past Hocket's own host routes."""

    @property
    def links(self) -> Suspects:
        return self.symptom.fault.links

    @property
    def kind(self) -> Kind:
        return self.symptom.fault.kind

    @property
    def is_useless(self) -> bool:
        """No job gains by a link that is good for nothing, so the model is not asked."""
        return not self.symptom.useful

    @property
    def is_out(self) -> bool:
        return self.is_admitted and (self.is_useless or bool(self.should_leave))

    def planned_share(self, fabric: Fabric) -> float:
        """The share of its rate that the router should count on, while the link is in use."""
        if self.refusal:
            return trusted_share(fabric, self.links, self.symptom.useful, self.kind == "slow_link")
        return self.symptom.useful if self.is_admitted and not self.is_out else 1.0

    @property
    def proof_s(self) -> float:
        fresh_s = _FRESH_PROOF_OF_HOLE_S if self.kind == "black_hole" else _FRESH_PROOF_S
        damped_s = min(PROOF_S * 3.0 ** min(self.offences, 10), LONGEST_PROOF_S)
        return max(damped_s, fresh_s if self.was_unwatched else 0.0)


@dataclass
class Caseload:
    """Unless it `acts`, nothing is ever out of use, so a case ends with its symptom."""

    acts: bool
    least_proof_s: float = PROOF_S
    cases: dict[Suspects, Case] = field(default_factory=dict)
    _record: dict[int, tuple[int, float]] = field(default_factory=dict)
    """For each link that has come back, its offences and when it did."""

    def review(
        self,
        symptoms: Iterable[Symptom],
        is_watched: Callable[[int, bool], bool],
        now: float,
    ) -> None:
        """`is_watched` says whether a link's fault would show, given whether that needs echoes."""
        self._record = {k: each for k, each in self._record.items() if now - each[1] < FORGIVEN_S}
        case_of = {link: links for links in self.cases for link in links}
        bad: set[Suspects] = set()
        for symptom in sorted(symptoms, key=lambda each: (len(each.fault.links), each.useful)):
            links = symptom.fault.links
            known = {case_of[link] for link in links if link in case_of}
            if known & bad:
                continue
            if known and not any(set(links) <= set(each) for each in known):
                bad |= known  # A fault that is already known may account for it.
                continue
            before = self.cases.pop(known.pop()) if known else self._new(symptom)
            for link in before.links:  # Sharper evidence acquits the other suspects.
                case_of.pop(link, None)
            self.cases[links] = _renewed(before, symptom)
            case_of |= dict.fromkeys(links, links)
            bad.add(links)
        for links, case in list(self.cases.items()):
            if links in bad:
                self.change(links, is_bad=True, sound_since=None, was_unwatched=False)
                if case.is_useless and case.trial == "open":
                    self.change(links, trial="failed")
            elif not (self.acts and case.is_admitted):
                del self.cases[links]
            elif not all(is_watched(link, case.symptom.needs_echoes) for link in links):
                self._lose_sight_of(case)
            elif case.sound_since is None:
                self.change(links, is_bad=False, sound_since=now)
            elif now - case.sound_since >= self.proof_s(case):
                del self.cases[links]
                self._record |= dict.fromkeys(links, (case.offences + 1, now))

    def on_passing(self, links: Collection[int]) -> None:
        """A probe that passes clears a black hole enough for a trial, but only of a single link."""
        for key, case in self.cases.items():
            is_risky = case.is_useless and (case.is_bad or len(key) > 1)
            if case.trial == "untried" and not is_risky and any(link in links for link in key):
                self.change(key, trial="open")

    def on_trial(self) -> frozenset[int]:
        cases = (case for case in self.cases.values() if case.is_out and case.trial == "open")
        return frozenset(link for case in cases for link in case.links)

    def proof_s(self, case: Case) -> float:
        return max(case.proof_s, self.least_proof_s)

    def change(self, links: Suspects, **changes: Any) -> None:
        """An answer may come for a case that has ended."""
        if links in self.cases:
            self.cases[links] = replace(self.cases[links], **changes)

    def release(self, links: Iterable[int]) -> None:
        """End the cases of these links on an operator's word. A fault that shows opens anew."""
        released = set(links)
        self.cases = {key: case for key, case in self.cases.items() if released.isdisjoint(key)}

    def by_urgency(self) -> list[Case]:
        """Where not all can be healed, those that seem to have mended give way first."""
        return sorted(
            self.cases.values(),
            key=lambda case: (case.sound_since is not None, case.symptom.useful, case.links),
        )

    def out_of_use(self) -> dict[int, str]:
        cases = (case for case in self.cases.values() if self.acts and case.is_out)
        return {link: REASONS[case.kind] for case in cases for link in case.links}

    def planned_rates_bps(self, fabric: Fabric) -> dict[int, float]:
        """The links that stay in use, and that the router is to count on for less."""
        return {
            link: share * fabric.links[link].rate_bps
            for case in self.cases.values()
            if self.acts and (share := case.planned_share(fabric)) < 1
            for link in case.links
        }

    def to_document(self, fabric: Fabric) -> list[dict[str, Any]]:
        """Links are named by their ports, whose numbers outlast a change of the fabric's file."""
        return [
            {
                "ports": [list(fabric.channels[2 * link][:2]) for link in links],
                "kind": case.kind,
                "useful": case.symptom.useful,
                "needs_echoes": case.symptom.needs_echoes,
                "offences": case.offences,
                "is_out": case.is_out,
            }
            for links, case in sorted(self.cases.items())
            if self.acts and case.is_admitted
        ]

    def restore(self, fabric: Fabric, document: Sequence[Mapping[str, Any]]) -> None:
        """Take in what `to_document` gave. A damaged document raises, and changes nothing."""
        cases = {}
        for entry in document:
            kind, useful = entry["kind"], float(entry["useful"])
            if kind not in REASONS or not 0 <= useful <= 1:
                raise ValueError("a healed link has an unknown fault")
            found = (fabric.channel_at(node, port) for node, port in entry["ports"])
            if links := tuple(sorted({link_of(out) for out in found if out is not None})):
                fault = Fault(kind, links, "was faulty before this controller began to lead")
                cases[links] = Case(
                    Symptom(fault, useful, bool(entry["needs_echoes"])),
                    int(entry["offences"]),
                    jobs=frozenset(),
                    is_admitted=True,
                    should_leave=bool(entry["is_out"]),
                    is_bad=False,
                    was_unwatched=True,
                )
        self.cases = cases if self.acts else {}

    def _new(self, symptom: Symptom) -> Case:
        links = symptom.fault.links
        offences = max(self._record.get(link, (0, 0.0))[0] for link in links)
        return Case(symptom, offences)

    def _lose_sight_of(self, case: Case) -> None:
        """A link that stays in use shows its fault by itself, so it need not wait for echoes."""
        if case.is_out:
            self.change(case.links, is_bad=False, sound_since=None, was_unwatched=True)
        else:
            del self.cases[case.links]


def _renewed(case: Case, symptom: Symptom) -> Case:
    """A link that is out of use counts fewer errors, so it keeps its worst reading."""
    before = case.symptom
    if symptom.fault.kind != case.kind:
        return replace(case, symptom=symptom, should_leave=case.is_out or None)
    is_worse = symptom.useful * _NOTABLE_CHANGE < before.useful
    is_better = symptom.useful > before.useful * _NOTABLE_CHANGE and not case.is_out
    useful = symptom.useful if is_worse or is_better else before.useful
    return replace(case, symptom=symptom._replace(useful=useful))
