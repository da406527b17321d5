"""What the planner keeps of a job's request: each way to run it, in whole nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from hocket.formats.errors import InputError, suggest
from hocket.formats.schema import validate
from hocket.planning.cluster.blocks import blocks_of
from hocket.planning.cluster.inventory import Inventory, Pool, ServerSlice
from hocket.planning.cluster.islands import whole_pool
from hocket.planning.placement.groups import ranks_kept_together
from hocket.planning.scheduling.jobs import Size
from hocket.traffic.document import ProfileEntry, profile_to_document
from hocket.traffic.profile import Block, Collective, Exchange, Phase, Profile


def _profile_to_store(profile: Profile) -> dict[str, Any]:
    return profile_to_document(profile) | {"ranks": profile.ranks}


def _stored_profile(document: dict[str, Any]) -> Profile:
    ranks = document.pop("ranks")
    return validate(ProfileEntry, document).profile(ranks)


@dataclass(frozen=True)
class Configuration:
    """Rank i of `profile` is a worker: `widths[i]` GPUs of one server, in tensor parallel.

    `steps_per_s` is what its table or its plan says, whatever the fabric.
    """

    pool: Pool
    steps_per_s: float
    profile: Annotated[Profile, PlainValidator(_stored_profile), PlainSerializer(_profile_to_store)]
    widths: tuple[int, ...]
    plan: str = ""
    together: int = 1
    """Each run of this many workers belongs on one server."""
    arguments: tuple[str, ...] = ()
    """The framework's flags for this plan. `variables` is its environment."""
    variables: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def nodes_a_block(self) -> int:
        """A job takes its nodes in blocks, each of which lies in one server."""
        return -(-self.together * max(self.widths) // self.pool.gpus_per_node)

    @cached_property
    def workers_a_block(self) -> int:
        gpus = self.nodes_a_block * self.pool.gpus_per_node
        return gpus // (self.together * max(self.widths)) * self.together

    @property
    def blocks(self) -> int:
        return -(-len(self.widths) // self.workers_a_block)

    @property
    def nodes(self) -> int:
        return self.blocks * self.nodes_a_block

    @property
    def size(self) -> Size:
        """A size counts all the GPUs of its nodes, so that whatever is promised can be placed."""
        return Size(self.pool.name, self.nodes * self.pool.gpus_per_node, self.steps_per_s)

    def fits_on(self, nodes: Iterable[ServerSlice]) -> bool:
        return len(blocks_of(nodes, self.nodes_a_block)) >= self.blocks

    def profile_by_gpu(self) -> Profile:
        """The profile with a rank for each GPU, as agents count.

        A worker's GPUs share its collectives, and its first sends the pipeline's messages.
        """
        *first, gpus = accumulate(self.widths, initial=0)
        if gpus == len(first):
            return self.profile

        def renumbered(phase: Phase) -> Phase:
            if isinstance(phase, Block):
                return replace(phase, phases=tuple(map(renumbered, phase.phases)))
            if isinstance(phase, Collective):
                groups = phase.groups or [range(len(first))]
                width = min(self.widths[rank] for group in groups for rank in group)
                shared = tuple(tuple(first[r] + i for r in g) for g in groups for i in range(width))
                return replace(phase, size_bytes=phase.size_bytes / width, groups=shared)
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

    @cached_property
    def fastest(self) -> Mapping[tuple[str, int], Configuration]:
        """The best configuration for each pool and number of GPUs."""
        fastest: dict[tuple[str, int], Configuration] = {}
        for each in sorted(self.configurations, key=lambda each: -each.steps_per_s):
            fastest.setdefault(each.size[:2], each)
        return fastest

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(configuration.size for configuration in self.fastest.values())

    def configuration_of(self, size: Size) -> Configuration:
        return self.fastest[whole_pool(size.gpu_type), size.gpus]


def configuration_in(
    pool: Pool, steps_per_s: float, profile: Profile, inventory: Inventory
) -> Configuration:
    """A profile with a rank for each GPU. NCCL's tensor-parallel groups stay inside servers."""
    width, is_nccl = inventory.gpus_a_server(pool), profile.backend == "nccl"
    together = ranks_kept_together(profile, width) if is_nccl else 1
    return Configuration(pool, steps_per_s, profile, (1,) * profile.ranks, together=together)


def configurations_of_table(
    table: Sequence[tuple[str, float, Profile]], inventory: Inventory
) -> tuple[Configuration, ...]:
    """Rows are (GPU type, steps a second, profile). Those that the cluster cannot hold are left."""
    pools = inventory.pools
    types = sorted({pool.gpu_type for pool in pools})
    if len(types) > 1 and not all(gpu_type for gpu_type, _, _ in table):
        raise InputError(f"sizes: say which GPU type each is for, of {', '.join(types)}")
    configurations = [
        configuration_in(pool, steps_per_s, profile, inventory)
        for gpu_type, steps_per_s, profile in table
        for pool, nodes in pools.items()
        if gpu_type.upper() in ("", pool.gpu_type.upper())
        and profile.ranks <= nodes * pool.gpus_per_node
    ]
    if not configurations:
        has = ", ".join(
            f"{nodes * pool.gpus_per_node} {pool.gpu_type}" for pool, nodes in pools.items()
        )
        hint = "" if table[0][0] in types else suggest(table[0][0], types)
        raise InputError(f"sizes: none fits this cluster, which has {has}{hint}")
    return tuple(configurations)
