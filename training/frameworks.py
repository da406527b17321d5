"""The frameworks that can run a job's plan, and the limits that they share.

The model, the data and the optimiser's rates are left to the user's own script.
"""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hocket.formats.errors import InputError
from hocket.training import megatron, torchtitan
from hocket.training.constants import FITTED
from hocket.training.job import FrameworkName, TrainingJob
from hocket.training.savings import with_states_that_fit
from hocket.training.stages import stages_of


@dataclass(frozen=True)
class Framework:
    """`own_fault` names a thing that a job asks for and that this framework alone cannot do."""

    key: FrameworkName
    name: str
    own_fault: Callable[[TrainingJob], str | None]
    settings_of: Callable[[TrainingJob], Any]
    text_of: Callable[[Any], str]
    words_of: Callable[[Any], list[str]]
    variables: Callable[[TrainingJob], dict[str, str]] = lambda job: {}

    def adopt(self, job: TrainingJob) -> TrainingJob:
        """The job with this framework's gradients, recomputation and overlap."""
        if job.training.framework == self.key:
            return job
        return replace(job, training=replace(job.training, framework=self.key), is_measured=False)

    def fault(self, job: TrainingJob) -> str | None:
        return self.own_fault(job) or _shared_fault(job)

    def settings(self, job: TrainingJob) -> Any:
        job = self.adopt(job)
        if fault := self.fault(job):
            raise InputError(f"{self.name} cannot run {fault}")
        return self.settings_of(with_states_that_fit(job, stages_of(job, FITTED)) or job)

    def arguments(self, job: TrainingJob) -> list[str]:
        """The settings as the end of a command line, where they override the script's own."""
        return self.words_of(self.settings(job))


def _shared_fault(job: TrainingJob) -> str | None:
    parallel, training = job.parallel, job.training
    # A causal mask is balanced by giving each GPU two pieces of the sequence.
    pieces = 2 * parallel.cp if parallel.cp > 1 else 1
    if job.model.kinds[0].attention.kv_heads % parallel.tp:
        return "a tensor degree that does not divide the key heads"
    for kind in job.model.kinds:
        for mlp, degree in ((kind.dense, parallel.tp), (kind.routed, parallel.expert_tp)):
            if mlp and mlp.width % degree:
                return "a tensor degree that does not divide the width of an MLP"
    if parallel.interleave > 1 and job.microbatches % parallel.pp:
        return "interleaving unless `pp` divides the count of microbatches"
    if training.sequence % pieces:
        return "context parallelism unless twice `cp` divides the sequence"
    if training.sequence_parallel and training.sequence % (pieces * parallel.tp):
        return "sequence parallelism unless `tp` divides each piece of the sequence"
    return None


FRAMEWORKS: Mapping[str, Framework] = {
    "megatron": Framework(
        key="megatron",
        name="Megatron-LM",
        own_fault=megatron.fault,
        settings_of=megatron.arguments,
        text_of=shlex.join,
        words_of=list,
        variables=megatron.variables,
    ),
    "torchtitan": Framework(
        key="torchtitan",
        name="torchtitan",
        own_fault=torchtitan.fault,
        settings_of=torchtitan.fields,
        text_of=torchtitan.as_recipe,
        words_of=torchtitan.as_flags,
    ),
}


def is_runnable(job: TrainingJob) -> bool:
    """Whether the job's framework can run it as it is priced. With none named, that is Megatron.

    Selective recomputation under FSDP is priced as torchtitan's, so it needs a framework's name.
    """
    training = job.training
    if not training.framework and job.fsdp and training.recompute == "selective":
        return False
    return not FRAMEWORKS[training.framework or "megatron"].fault(job)


def framework_named(name: str) -> Framework:
    framework = FRAMEWORKS.get(name.strip().lower().removesuffix("-lm"))
    if framework is None:
        raise InputError(f"the framework is {' or '.join(FRAMEWORKS)}, not {name[:40]!r}")
    return framework
