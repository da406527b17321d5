"""What the planner keeps of a job's request: each way to run it, in whole nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from hocket.formats.errors import InputError, suggest
from hocket.formats.schema import validate
from hocket.planning.cluster.inventory import Inventory, Pool
from hocket.planning.scheduling.jobs import Size
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.profile import Block, Collective, Exchange, Phase, Profile


@dataclass(frozen=True)
class Configuration:
    """Rank i of `profile` is a worker: `widths[i]` GPUs of one node, in tensor parallel."""

    pool: Pool
    steps_per_s: float
    profile: Profile
    widths: tuple[int, ...]
    plan: str = ""

    @property
    def workers_per_node(self) -> int:
        return self.pool.gpus_per_node // max(self.widths)

    @property
    def size(self) -> Size:
        """The scheduler counts nodes, so that whatever it promises can be placed."""
        return Size(self.pool.name, -(-len(self.widths) // self.workers_per_node), self.steps_per_s)

    def profile_by_gpu(self) -> Profile:
        """The profile with a rank for each GPU, as agents count. A worker's first GPU sends."""
        *first, gpus = accumulate(self.widths, initial=0)
        if gpus == len(first):
            return self.profile

        def renumbered(phase: Phase) -> Phase:
            if isinstance(phase, Block):
                return replace(phase, phases=tuple(map(renumbered, phase.phases)))
            if isinstance(phase, Collective):
                groups = phase.groups or [range(len(first))]
                return replace(phase, groups=tuple(tuple(first[r] for r in g) for g in groups))
            if isinstance(phase, Exchange):
                flows = tuple((first[a], first[b], size) for a, b, size in phase.flows)
                return replace(phase, flows=flows)
            return phase  # The other kinds name no rank.

        return replace(self.profile, ranks=gpus, phases=tuple(map(renumbered, self.profile.phases)))


@dataclass(frozen=True)
class Spec:
    """How many steps a job must make, how long it may be silent, and the ways to run it."""

    steps: float
    lease_s: float
    configurations: tuple[Configuration, ...]

    def configuration_of(self, size: Size) -> Configuration:
        return next(
            configuration for configuration in self.configurations if configuration.size == size
        )


def configurations_of_table(
    table: Sequence[tuple[str, float, Profile]], inventory: Inventory
) -> tuple[Configuration, ...]:
    """Rows are (GPU type, steps a second, profile). Those that the cluster cannot hold are left."""
    pools = inventory.pools
    configurations = [
        Configuration(pool, steps_per_s, profile, (1,) * profile.ranks)
        for gpu_type, steps_per_s, profile in table
        for pool, nodes in pools.items()
        if pool.gpu_type.upper() == gpu_type.upper() and profile.ranks <= nodes * pool.gpus_per_node
    ]
    if not configurations:
        has = ", ".join(
            f"{nodes * pool.gpus_per_node} {pool.gpu_type}" for pool, nodes in pools.items()
        )
        types = {pool.gpu_type for pool in pools}
        hint = "" if table[0][0] in types else suggest(table[0][0], types)
        raise InputError(f"sizes: none fits this cluster, which has {has}{hint}")
    return tuple(configurations)


def spec_to_document(spec: Spec) -> dict[str, Any]:
    """The keys are those of the store's version 1, which had other names for these things."""
    configurations = [
        {
            "gpu_type": configuration.pool.gpu_type,
            "gpus_per_host": configuration.pool.gpus_per_node,
            "steps_per_second": configuration.steps_per_s,
            "profile": profile_to_document(configuration.profile),
            "widths": configuration.widths,
            "plan": configuration.plan,
        }
        for configuration in spec.configurations
    ]
    return {"steps": spec.steps, "lease_seconds": spec.lease_s, "variants": configurations}


def spec_from_document(document: dict[str, Any]) -> Spec:
    configurations = (
        Configuration(
            Pool(kept["gpu_type"], kept["gpus_per_host"]),
            kept["steps_per_second"],
            validate(ProfileEntry, kept["profile"]).profile(len(kept["widths"])),
            tuple(kept["widths"]),
            kept["plan"],
        )
        for kept in document["variants"]
    )
    return Spec(float(document["steps"]), float(document["lease_seconds"]), tuple(configurations))
