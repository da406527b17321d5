"""What the planner keeps of a job's request: each way to run it, in whole hosts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from hocket.controller.jobs.grants.inventory import Inventory, Pool
from hocket.formats.errors import InputError, suggest
from hocket.formats.schema import validate
from hocket.planning.scheduling.jobs import Size
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.profile import Collective, Compute, Phase, Profile


@dataclass(frozen=True)
class Variant:
    """Rank i of `profile` is a worker: `widths[i]` GPUs of one host, in tensor parallel."""

    pool: Pool
    steps_per_s: float
    profile: Profile
    widths: tuple[int, ...]
    plan: str = ""

    @property
    def workers_per_host(self) -> int:
        return self.pool.gpus_per_host // max(self.widths)

    @property
    def size(self) -> Size:
        """The scheduler counts hosts, so that whatever it promises can be placed."""
        return Size(self.pool.name, -(-len(self.widths) // self.workers_per_host), self.steps_per_s)

    def profile_by_gpu(self) -> Profile:
        """With a rank for each GPU, as the job's agents count them. A worker's first one sends."""
        *first, gpus = accumulate(self.widths, initial=0)
        if gpus == len(first):
            return self.profile

        def renumbered(phase: Phase) -> Phase:
            if isinstance(phase, Compute):
                return phase
            if isinstance(phase, Collective):
                groups = phase.groups or [range(len(first))]
                return replace(phase, groups=tuple(tuple(first[r] for r in g) for g in groups))
            return replace(phase, flows=tuple((first[a], first[b], n) for a, b, n in phase.flows))

        return replace(self.profile, ranks=gpus, phases=tuple(map(renumbered, self.profile.phases)))


@dataclass(frozen=True)
class Spec:
    steps: float
    lease_s: float
    variants: tuple[Variant, ...]

    def variant_of(self, size: Size) -> Variant:
        return next(variant for variant in self.variants if variant.size == size)


def variants_of_table(
    table: Sequence[tuple[str, float, Profile]], inventory: Inventory
) -> tuple[Variant, ...]:
    """Rows are (GPU type, steps a second, profile). Those that the cluster cannot hold are left."""
    pools = inventory.pools
    variants = [
        Variant(pool, steps_per_s, profile, (1,) * profile.ranks)
        for gpu_type, steps_per_s, profile in table
        for pool, hosts in pools.items()
        if pool.gpu_type.upper() == gpu_type.upper() and profile.ranks <= hosts * pool.gpus_per_host
    ]
    if not variants:
        has = ", ".join(
            f"{hosts * pool.gpus_per_host} {pool.gpu_type}" for pool, hosts in pools.items()
        )
        types = {pool.gpu_type for pool in pools}
        hint = "" if table[0][0] in types else suggest(table[0][0], types)
        raise InputError(f"sizes: none fits this cluster, which has {has}{hint}")
    return tuple(variants)


def spec_to_document(spec: Spec) -> dict[str, Any]:
    variants = [
        {
            "gpu_type": variant.pool.gpu_type,
            "gpus_per_host": variant.pool.gpus_per_host,
            "steps_per_second": variant.steps_per_s,
            "profile": profile_to_document(variant.profile),
            "widths": variant.widths,
            "plan": variant.plan,
        }
        for variant in spec.variants
    ]
    return {"steps": spec.steps, "lease_seconds": spec.lease_s, "variants": variants}


def spec_from_document(document: dict[str, Any]) -> Spec:
    variants = (
        Variant(
            Pool(kept["gpu_type"], kept["gpus_per_host"]),
            kept["steps_per_second"],
            validate(ProfileEntry, kept["profile"]).profile(len(kept["widths"])),
            tuple(kept["widths"]),
            kept["plan"],
        )
        for kept in document["variants"]
    )
    return Spec(document["steps"], document["lease_seconds"], tuple(variants))
